//! Runs the client commands as a user would, and checks how they end.

use std::{
    io::Write,
    process::{Output, Stdio},
};

use serde_json::Value;

use crate::harness::{Server, nearby};

pub trait Shell {
    /// Runs a command line, with this on standard input. Double quotes keep words together.
    fn fed(&self, line: &str, input: &[u8]) -> Output;

    /// The standard output of a command that must succeed.
    #[track_caller]
    fn ok(&self, line: &str) -> String {
        succeeded(self.fed(line, b""))
    }

    /// The standard error of a command that must fail.
    #[track_caller]
    fn fails(&self, line: &str) -> String {
        let output = self.fed(line, b"");
        assert!(
            matches!(output.status.code(), Some(1 | 2)),
            "{line}: {output:?}"
        );
        text(&output.stderr)
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --format json"))).unwrap()
    }

    /// The ids that a command lists, with spaces between.
    #[track_caller]
    fn ids(&self, line: &str) -> String {
        let rows = self.json(line);
        let ids = rows
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["id"].as_str().unwrap());
        ids.collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn import(&self, arguments: &str, file: &str) -> String {
        succeeded(self.fed(&format!("import {arguments} -"), file.as_bytes()))
    }
}

/// A router's gRPC address.
impl Shell for str {
    fn fed(&self, line: &str, input: &[u8]) -> Output {
        let mut words = csv::ReaderBuilder::new()
            .delimiter(b' ')
            .has_headers(false)
            .from_reader(line.as_bytes());
        let mut child = nearby()
            .args(&words.records().next().unwrap().unwrap())
            .env("NEARBY_SERVER", self)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // A command that refuses its input need not read it.
        let _ = child.stdin.take().unwrap().write_all(input);
        child.wait_with_output().unwrap()
    }
}

impl Shell for Server {
    fn fed(&self, line: &str, input: &[u8]) -> Output {
        self.grpc.fed(line, input)
    }
}

#[track_caller]
pub fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", text(&output.stderr));
    text(&output.stdout)
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

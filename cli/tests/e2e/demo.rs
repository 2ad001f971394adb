//! `nearby demo`, by following its own advice.

use std::{
    fs,
    io::{BufRead, BufReader},
    net::TcpStream,
    process::{Child, Command, Stdio},
};

use crate::{
    harness::{eventually, nearby},
    shell::{Shell, assert_says, succeeded},
};

/// Its servers follow it, so a failed test leaves nothing running.
struct Demo(Child);

impl Drop for Demo {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn sh(line: &str) -> String {
    succeeded(Command::new("sh").args(["-c", line]).output().unwrap())
}

#[tokio::test]
async fn the_demo_serves_outlives_a_node_and_cleans_up() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = nearby();
    command
        .args(["demo", "--first-port", "0", "--restart-after", "1s"])
        .env("TMPDIR", folder.path());
    let mut demo = Demo(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(demo.0.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let told: Vec<_> = lines
        .by_ref()
        .take_while(|line| !line.starts_with("Ctrl-C"))
        .collect();
    for part in ["12,325 places (from GeoNames", "Paris", "See the map"] {
        assert_says(&told.join("\n"), part);
    }
    let advice = |part| told.iter().find(|line| line.contains(part)).unwrap();
    let address = advice(" status --server").rsplit(' ').next().unwrap();
    assert_says(&sh(advice("search places")), "Sydney");

    sh(advice("kill -9"));
    assert_eq!(lines.next().unwrap(), "node 1 is down");
    let position = || address.json("get cabs cab:0 --timeout 30s")[0]["lat"].clone();
    let before = position();
    eventually("a cab moves", async || (position() != before).then_some(())).await;
    assert_says(&sh(advice("search cabs")), "free");
    assert_says(&lines.next().unwrap(), "node 1 is back");

    sh(&format!("kill -INT {}", demo.0.id()));
    assert!(demo.0.wait().unwrap().success());
    assert!(TcpStream::connect(address).is_err());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

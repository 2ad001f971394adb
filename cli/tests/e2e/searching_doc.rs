//! Runs the examples of `docs/searching.md` in order, and compares what they print.

use std::{env, path::Path, process::Command};

use crate::harness::{Server, nearby};

const PAGE: &str = include_str!("../../../docs/searching.md");

#[test]
fn the_examples_print_what_the_page_shows() {
    let (server, dir) = (Server::serve(&[]), tempfile::tempdir().unwrap());
    let binary = nearby().get_program().to_owned();
    let path = format!(
        "{}:{}",
        Path::new(&binary).parent().unwrap().display(),
        env::var("PATH").unwrap()
    );
    let blocks = PAGE
        .split("```console")
        .skip(1)
        .map(|rest| rest.split_once("\n```").unwrap().0);
    let examples = Vec::from_iter(blocks.flat_map(|block| block.split("\n$ ").skip(1)));
    assert!(examples.len() > 15);
    for example in examples {
        let lines = Vec::from_iter(example.lines());
        let continued = lines[1..]
            .iter()
            .take_while(|line| line.starts_with("> "))
            .count();
        let (command, shown) = lines.split_at(1 + continued);
        let command = command.join("\n").replace("\n> ", "\n");
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("exec 2>&1; {command}")])
            .current_dir(&dir);
        shell
            .env_clear()
            .env("PATH", &path)
            .env("NEARBY_SERVER", &server.grpc);
        let printed = String::from_utf8(shell.output().unwrap().stdout).unwrap();
        assert_eq!(
            Vec::from_iter(printed.lines().map(str::trim_end)),
            shown,
            "{command}"
        );
    }
}

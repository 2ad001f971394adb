//! How servers start, refuse to start, and stop.

use std::{fs, net::TcpListener};

use nearby_client::{ErrorKind, Point, Write};

use crate::harness::{Cluster, Server, eventually, free_address, nearby};

/// Runs a server that must exit by itself, and returns what it said.
fn refusal(server: &Server, changes: &[(&str, &str)]) -> String {
    let mut args = server.args.clone();
    for (flag, value) in changes {
        match args.iter().position(|arg| arg == flag) {
            Some(at) => args[at + 1] = value.to_string(),
            None => args.push(format!("{flag}={value}")),
        }
    }
    let output = nearby().args(args).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[track_caller]
fn says(text: String, expected: &str) {
    assert!(text.contains(expected), "{text}");
}

#[tokio::test]
async fn serve_keeps_its_data_and_answers_probes() {
    let mut server = Server::serve(&["--log-format", "json"]);
    let (grpc, http, resp) = (&server.grpc, &server.http, &server.resp);
    let announced = format!("listening grpc={grpc} http={http} resp={resp}\nready\n");
    assert_eq!(server.output(), announced);
    assert_eq!(
        (server.get("/healthz").0, server.get("/readyz").0),
        (200, 200)
    );
    says(server.get("/metrics").1, "nearby_node_memory_bytes");

    let paris = Point::new(48.85, 2.35).unwrap();
    let places = server.client().await.collection("places");
    places.put("paris", paris).await.unwrap();
    server.restart();
    assert_eq!(places.get("paris").await.unwrap().unwrap().point, paris);
    server.terminate();
    for line in server.log().lines() {
        serde_json::from_str::<serde_json::Value>(line).unwrap();
    }
}

#[test]
fn serve_refuses_what_it_cannot_use() {
    let mut server = Server::serve(&["--shards", "2"]);
    let data_dir = server.data_dir();
    let data_dir = [("--data-dir", data_dir.to_str().unwrap())];
    let other = Server::new("serve", &[]);
    says(refusal(&other, &data_dir), "in use by another process");
    let taken = TcpListener::bind(&other.resp).unwrap();
    says(refusal(&other, &[]), "give --resp another port");
    assert!(!other.data_dir().exists());
    drop(taken);

    fs::create_dir(other.data_dir()).unwrap();
    fs::write(other.data_dir().join("holiday.jpg"), "").unwrap();
    says(refusal(&other, &[]), "not a nearby data directory");

    server.terminate();
    says(
        refusal(&server, &[("--shards", "3")]),
        "--grid h3:4 --shards 2",
    );
    let node = Server::new("node", &["--seeds", &free_address()]);
    says(refusal(&node, &data_dir), "made by `nearby serve`");
    fs::write(server.data_dir().join("identity.json"), r#"{"format":99}"#).unwrap();
    says(refusal(&server, &[]), "run a newer release");
}

#[test]
fn a_node_refuses_another_cluster() {
    let [mut ours, theirs] = [(); 2].map(|()| Cluster::start(1, &["--shards", "1"]));
    let node = &mut ours.nodes[0];
    node.terminate();
    says(
        refusal(node, &[("--cluster-id", "1f")]),
        "not to 000000000000001f",
    );
    says(
        refusal(node, &[("--seeds", &theirs.nodes[0].grpc)]),
        "correct --seeds",
    );
    let joiner = Server::new("node", &["--seeds", &theirs.nodes[0].grpc]);
    says(refusal(&joiner, &[("--grid", "h3:5")]), "--grid h3:4");
}

#[tokio::test]
async fn nothing_is_founded_until_every_founder_answers() {
    let mut nodes = [(); 2].map(|()| Server::new("node", &["--shards", "1"]));
    let seeds = format!("--seeds={},{}", nodes[0].grpc, nodes[1].grpc);
    nodes
        .iter_mut()
        .for_each(|node| node.args.push(seeds.clone()));
    let mut router = Server::new("router", &[&seeds]);
    router.spawn();
    nodes[0].spawn();
    for server in [&nodes[0], &router] {
        eventually("a complaint", async || server.log().find("waiting")).await;
        assert_eq!(
            (server.get("/healthz").0, server.get("/readyz").0),
            (200, 503)
        );
    }
    assert!(!nodes[0].data_dir().join("record.json").exists());
    nodes[1].restart();
    router.wait_ready();
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn new_objects_are_refused_at_the_memory_limit() {
    let mut server = Server::serve(&[]);
    let client = server.client().await;
    let put = |id, lat| client.write(Write::put("cabs", id, Point::new(lat, 2.0).unwrap()));
    put("old", 48.0).await.unwrap();
    server.args.push("--memory-limit=1MiB".to_owned());
    server.restart();
    eventually("the warning", async || server.log().find("memory is full")).await;
    assert_eq!(put("new", 48.0).await.unwrap_err().kind(), ErrorKind::Full);
    put("old", 48.0001).await.unwrap();
}

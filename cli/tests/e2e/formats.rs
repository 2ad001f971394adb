//! A data directory and a backup that an earlier build wrote, which every later one must open.
//!
//! After a deliberate change of format, write a set for the new version and keep the old:
//!
//! ```sh
//! cargo test -p nearby --test e2e formats::write -- --ignored
//! ```

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;

use crate::{
    harness::{Server, eventually},
    shell::{Shell, succeeded},
};

const CURRENT: &str = "v1";
/// Small segments make the server write checkpoints as well as a log.
const FLAGS: &[&str] = &["--shards", "2", "--log-segment-bytes", "16384"];
const PLACES: u32 = 600;
/// In the year 2096.
const FAR_OFF_MS: u64 = 4_000_000_000_000;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats")
}

/// As Git would, this leaves out empty folders.
fn copy_files(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_files(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::create_dir_all(to).unwrap();
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

#[tokio::test]
#[ignore = "rewrites the checked-in files"]
async fn write() {
    let mut server = Server::serve(FLAGS);
    let rows =
        (0..PLACES).map(|n| format!("p{n},{},{},{n}\n", f64::from(n) / 8.0, f64::from(n) / 4.0));
    let file = format!("id,lat,lon,number\n{}", rows.collect::<String>());
    let checkpoints = server.data_dir().join("checkpoints");
    eventually("checkpoints of the shards and the metadata", async || {
        server.import("places", &file);
        (fs::read_dir(&checkpoints).ok()?.count() >= 3).then_some(())
    })
    .await;
    server.ok("delete places p0");
    server.ok("put cabs ada 1,2 --request-id first");
    server.ok(
        "put cabs ada -33.87,151.21 name=Ada seats=4 free=true --observed-at 1700000000 --ttl 90y",
    );
    let client = server.client().await;
    client
        .expire_collection("cabs", Some(FAR_OFF_MS))
        .await
        .unwrap();
    check(&server);

    let folder = fixtures().join(CURRENT);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    succeeded(server.cli(&["backup", folder.join("backup.nearby").to_str().unwrap()]));
    server.terminate();
    copy_files(&server.data_dir(), &folder.join("data"));
}

fn check(server: &Server) {
    assert_eq!(server.ok("count places"), format!("{}\n", PLACES - 1));
    let nearest = &server.json("search places --near 50.01,100 --limit 1")[0];
    assert_eq!(
        (&nearest["id"], &nearest["attributes"]),
        (&json!("p400"), &json!({"number": 400}))
    );
    let ada = &server.json("get cabs ada")[0];
    assert_eq!((&ada["lat"], &ada["lon"]), (&json!(-33.87), &json!(151.21)));
    assert_eq!(
        ada["attributes"],
        json!({"name": "Ada", "seats": 4, "free": true})
    );
    assert_eq!(ada["observed_at_ms"], 1_700_000_000_000_u64);
    assert!(ada["expires_at_ms"].as_u64() > Some(FAR_OFF_MS));
    assert_eq!(server.json("collections")[0]["expires_at_ms"], FAR_OFF_MS);
}

#[test]
fn every_checked_in_set_opens() {
    assert!(fixtures().join(CURRENT).is_dir());
    for set in fs::read_dir(fixtures())
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let mut server = Server::new("serve", FLAGS);
        copy_files(&set.join("data"), &server.data_dir());
        server.restart();
        check(&server);
        server.ok("drop places");
        server.ok("drop cabs");
        succeeded(server.cli(&["restore", set.join("backup.nearby").to_str().unwrap()]));
        check(&server);
    }
}

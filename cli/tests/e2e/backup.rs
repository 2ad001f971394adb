//! Backups, taken while serving and from data directories, and their restoring.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
};

use nearby_client::{Client, Point, Write};
use tempfile::tempdir;

use crate::{
    harness::{Cluster, Server, nearby},
    shell::{Shell, assert_says, succeeded, text},
};

const OBJECTS: u32 = 400;

/// Spread over the world, and so over the shards.
fn place(number: u32, round: u32) -> Point {
    let n = f64::from(number + 7 * round);
    Point::new(n * 1.7 % 160.0 - 80.0, n * 13.0 % 360.0 - 180.0).unwrap()
}

async fn put_all(client: &Client, round: u32) {
    let writes =
        (0..OBJECTS).map(|number| Write::put("cabs", number.to_string(), place(number, round)));
    for answer in client.write_many(writes.collect()).await {
        answer.unwrap();
    }
}

/// Every field of every object.
fn dump(server: &Server, collection: &str) -> Vec<String> {
    let lines = server.ok(&format!("export {collection} --format geojsonl"));
    let mut lines: Vec<_> = lines.lines().map(String::from).collect();
    lines.sort();
    lines
}

#[tokio::test]
async fn a_backup_moves_everything_to_a_cluster_of_another_shape() {
    let (old, folder) = (Server::serve(&[]), tempdir().unwrap());
    let (client, path) = (old.client().await, folder.path().join("all.nearby"));
    put_all(&client, 0).await;
    old.ok("put visits v1 1,2 note=first --ttl 1h --request-id r1");
    old.ok("put visits v3 1,2 --observed-at 1600000000");
    old.ok("delete visits v3 --observed-at 1700000000");
    client
        .expire_collection("visits", Some(4_000_000_000_000))
        .await
        .unwrap();
    let file = path.display();
    old.ok(&format!("backup {file}"));
    assert_says(&old.fails(&format!("backup {file}")), "--force");
    assert_says(
        &old.fails(&format!("restore {file}")),
        "not empty: cabs, visits",
    );

    let new = Server::serve(&["--grid", "geohash:3", "--shards", "5"]);
    let bytes = fs::read(&path).unwrap();
    let mut flipped = bytes.clone();
    flipped[bytes.len() - 30] ^= 1;
    for (bad, cause) in [
        (&bytes[..bytes.len() - 1], "cut off"),
        (&flipped, "damaged"),
        (b"id,lat", "nearby import"),
    ] {
        assert_says(&text(&new.fed("restore -", bad).stderr), cause);
    }
    assert_eq!(new.ok("collections"), "");

    assert_says(
        &new.ok(&format!("restore {file} --collection cabs")),
        "400 objects in 1 collection",
    );
    succeeded(new.fed("restore - --collection visits", &bytes));
    assert_eq!(dump(&new, "cabs"), dump(&old, "cabs"));
    assert_eq!(dump(&new, "visits"), dump(&old, "visits"));
    let collections = new.json("collections");
    assert_eq!(collections.as_array().unwrap().len(), 2);
    assert_eq!(collections[1]["expires_at_ms"], 4_000_000_000_000_u64);
    assert_eq!(
        new.ok("put visits v1 1,2 note=first --ttl 1h --request-id r1"),
        "created v1\n"
    );
    assert_says(
        &new.ok("put visits v3 1,2 --observed-at 1650000000"),
        "later observation",
    );
}

#[tokio::test]
async fn an_interrupted_restore_goes_on_and_undoes_nothing() {
    let (server, folder) = (Server::serve(&[]), tempdir().unwrap());
    let path = folder.path().join("all.nearby");
    put_all(&server.client().await, 0).await;
    server.ok(&format!("backup {}", path.display()));

    // What a restore leaves when it is stopped: some of the objects, and its marker.
    let bytes = fs::read(&path).unwrap();
    let digest = u64::from_le_bytes(*bytes.last_chunk().unwrap());
    server.ok("drop cabs");
    server.ok(&format!("put nearby:restoring {digest:016x} 0,0"));
    server.ok("put cabs 7 1,1 moved=since");

    server.ok(&format!("restore {}", path.display()));
    assert_eq!(server.ok("count cabs"), format!("{OBJECTS}\n"));
    assert_eq!(server.json("get cabs 7")[0]["attributes"]["moved"], "since");
    assert_says(
        &server.fails(&format!("restore {}", path.display())),
        "not empty",
    );
}

#[tokio::test]
async fn objects_that_keep_changing_shard_are_saved_exactly_once() {
    let server = Server::serve(&[]);
    let (client, is_done) = (server.client().await, AtomicBool::new(false));
    put_all(&client, 0).await;
    let moving = async {
        for round in (1..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
            put_all(&client, round).await;
        }
    };
    let address = server.grpc.clone();
    let saving = async {
        let backups = move || {
            (0..5)
                .map(|_| address.fed("backup -", b"").stdout)
                .collect::<Vec<_>>()
        };
        let backups = tokio::task::spawn_blocking(backups).await;
        is_done.store(true, Ordering::Relaxed);
        backups.unwrap()
    };
    for backup in tokio::join!(moving, saving).1 {
        server.ok("drop cabs");
        assert_says(
            &succeeded(server.fed("restore -", &backup)),
            "restored 400 objects",
        );
        assert_eq!(server.ok("count cabs"), format!("{OBJECTS}\n"));
    }
}

#[tokio::test]
async fn data_directories_give_a_backup_and_say_what_it_lacks() {
    let folder = tempdir().unwrap();
    let mut cluster = Cluster::start(2, &["--replication", "1", "--shards", "4"]);
    put_all(&cluster.router.client().await, 0).await;
    let expected = dump(&cluster.router, "cabs");
    let directories: Vec<_> = cluster
        .nodes
        .iter()
        .map(|node| node.data_dir().display().to_string())
        .collect();
    let server = Server::serve(&[]);
    let backup = |name, directories: &[String]| {
        format!(
            "backup {} --offline {}",
            folder.path().join(name).display(),
            directories.join(" ")
        )
    };
    assert_says(
        &server.fails(&backup("busy", &directories)),
        "stop its node",
    );
    cluster.nodes.iter_mut().for_each(Server::kill);

    assert_says(
        &server.fails(&backup("half", &directories[..1])),
        "lacks 2 shards",
    );
    let checked = server.fed(
        &format!("restore {} --dry-run", folder.path().join("half").display()),
        b"",
    );
    assert_says(&text(&checked.stderr), "no readable copy");

    server.ok(&backup("whole", &directories));
    server.ok(&format!(
        "restore {}",
        folder.path().join("whole").display()
    ));
    assert_eq!(dump(&server, "cabs"), expected);
    assert!(!folder.path().join("busy").exists());
}

#[tokio::test]
async fn a_minority_or_a_damaged_directory_is_warned_of() {
    let mut cluster = Cluster::start(3, &["--shards", "2"]);
    put_all(&cluster.router.client().await, 0).await;
    cluster.nodes.iter_mut().for_each(Server::kill);
    let warnings = |nodes: &[Server]| {
        let directories = nodes.iter().map(Server::data_dir);
        let output = nearby()
            .args(["backup", "-", "--offline"])
            .args(directories)
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", text(&output.stderr));
        text(&output.stderr)
    };
    assert_says(
        &warnings(&cluster.nodes[..1]),
        "2 of 2 shards had no majority",
    );

    fs::write(cluster.nodes[0].data_dir().join("record.json"), "{").unwrap();
    assert_says(&warnings(&cluster.nodes), "backed up 400 objects");

    let logs = fs::read_dir(cluster.nodes[0].data_dir().join("log")).unwrap();
    let log = logs.map(|entry| entry.unwrap().path()).min().unwrap();
    let mut bytes = fs::read(&log).unwrap();
    bytes[..64].fill(7);
    fs::write(&log, bytes).unwrap();
    let said = warnings(&cluster.nodes);
    assert_says(&said, &format!("passed over: {} is damaged", log.display()));
    assert_says(&said, "backed up 400 objects");
    assert!(!said.contains("majority"), "{said}");
}

//! `import` and `export` against a server. The importer's own tests cover the forms of files.

use std::fs;

use crate::{
    harness::Server,
    shell::{Shell, assert_says, succeeded, text},
};

#[test]
fn reports_rows_by_line_and_can_run_again() {
    let server = Server::serve(&[]);
    let file = format!(
        "id,lat,lon\na,1,2\n\nb,95,200\n{},1,2\na,3,4\nc,5,6\n",
        "x".repeat(5000)
    );
    assert_says(&server.import("shops --dry-run", &file), "would import");
    assert_eq!(server.ok("count shops"), "0\n");

    let output = server.fed("import shops -", file.as_bytes());
    for part in [
        "line 4: latitude 95",
        "line 5: id: it takes 5000 bytes",
        "line 6: as line 2",
    ] {
        assert_says(&text(&output.stderr), part);
    }
    assert_says(
        &succeeded(output),
        "2 new, 1 superseded in the file, 2 more skipped",
    );
    assert_says(&server.import("shops", &file), ": 2 updated");
    assert_eq!(server.json("get shops a")[0]["lat"], 3.0);
    assert_eq!(
        server
            .fed("import shops - --strict", file.as_bytes())
            .status
            .code(),
        Some(1)
    );
}

#[test]
fn of_one_id_the_last_row_or_the_latest_time_stands() {
    let server = Server::serve(&[]);
    let rows = (0..20_000).map(|row| format!("{},1,{}\n", row % 1000, f64::from(row) / 1e5));
    server.import("many", &format!("id,lat,lon\n{}", rows.collect::<String>()));
    assert_eq!(server.ok("count many --bbox 0.19,0,1,2"), "1000\n");

    let trace = "id,time,lat,lon\ntug,2020-12-01 10:00,2,2\ntug,2020-12-01 09:00,1,1\n";
    assert_says(&server.import("ships", trace), "1 new, 1 superseded");
    assert_says(
        &server.import("ships --time time", &trace.replace("10:00", "09:30")),
        "1 outdated",
    );
    assert_eq!(server.json("get ships tug")[0]["lat"], 2.0);
}

#[test]
fn an_export_imports_as_the_same_collection() {
    let (server, folder) = (Server::serve(&[]), tempfile::tempdir().unwrap());
    server.ok("put shops 007 48.123456789012,2.5 code:text=12 note==1+1 --observed-at 1700000000");
    server.ok("put shops b -1,-2 code=12 lat=north --ttl 1h");
    let described = |collection| {
        let mut objects = server.json(&format!("get {collection} 007 b"));
        for object in objects.as_array_mut().unwrap() {
            let written_at_ms = object["written_at_ms"].take().as_u64().unwrap();
            let ttl_ms = object["expires_at_ms"]
                .as_u64()
                .map(|at_ms| at_ms - written_at_ms);
            object["expires_at_ms"] = ttl_ms.map(|ms| ms.div_ceil(600_000).min(6)).into();
        }
        objects
    };
    for name in ["a.csv", "b.geojson", "c.ndjson", "d.csv.gz"] {
        let path = folder.path().join(name);
        server.ok(&format!("export shops {}", path.display()));
        server.ok(&format!("import {name} {}", path.display()));
        assert_eq!(described(name), described("shops"), "{name}");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
}

#[test]
fn imports_a_redis_key() {
    let (source, server) = (Server::serve(&[]), Server::serve(&[]));
    let rows = (0..2500).map(|row| format!("m{row},{},2\n", f64::from(row) / 100.0));
    source.import(
        "fleet/1",
        &format!("id,lat,lon\n{}", rows.collect::<String>()),
    );
    assert_says(
        &server.ok(&format!("import cabs redis://{}/fleet/1", source.resp)),
        "2,500 new",
    );
    assert_eq!(server.ids("search cabs --near 7.77,2 --radius 1m"), "m777");
    let refusal = server.fails(&format!(
        "import cabs redis://:se/cret@{}/fleet",
        source.resp
    ));
    assert!(
        refusal.contains("%2F") && !refusal.contains("cret"),
        "{refusal}"
    );
    let refusal = server.fails(&format!("import cabs redis://{}/absent", source.resp));
    assert_says(&refusal, "no such key");
}

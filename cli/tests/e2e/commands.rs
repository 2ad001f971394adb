//! The client commands against a server.

use serde_json::json;

use crate::{
    harness::Server,
    shell::{Shell, assert_says, succeeded, text},
};

/// Eastwards from the Opera House: about 0.1, 1, 3 and 10 km.
const CABS: &str = "id,lat,lon,status,seats
a,-33.857,151.216,free,4
b,-33.857,151.226,busy,4
c,-33.857,151.247,free,7
d,-33.857,151.323,=free,4
";
const NEAR: &str = "cabs --near -33.857,151.215";

fn with_cabs() -> Server {
    let server = Server::serve(&[]);
    assert_says(&server.import("cabs", CABS), "imported 4 rows into cabs");
    server
}

#[test]
fn searches_every_kind_of_area() {
    let server = with_cabs();
    for (flags, ids) in [
        ("", "a b c d"),
        (" --radius 2km", "a b"),
        (" --radius 2mi --inner-radius 500m", "b c"),
        (" --box 3km,100m", "a b"),
        (" --bbox 151.22,-34,151.25,-33", "b c"),
        (" --limit 2 --farthest", "d c"),
        (
            " --where \"status = 'free' and seats >= 5\" --max-age 1h",
            "c",
        ),
        (
            " --radius 2km --ellipsoid --consistency quorum --partial",
            "a b",
        ),
        (" --near -33.857, 151.33 --limit 1", "a d"),
    ] {
        assert_eq!(server.ids(&format!("search {NEAR}{flags}")), ids, "{flags}");
    }
    assert_eq!(server.ids("search cabs --near-id b --limit 2"), "a c");

    let heat = server.json("heatmap cabs --grid h3:9 --where \"seats = 7\"");
    let cell = heat[0]["cell"].as_str().unwrap();
    assert_eq!(server.ids(&format!("search cabs --cell {cell}")), "c");
    assert_eq!(
        server.ids(&format!("search cabs --cell {cell} --k-ring 14")),
        "c b a"
    );
    let ring = [
        [151.2, -34.0],
        [151.22, -34.0],
        [151.22, -33.0],
        [151.2, -33.0],
        [151.2, -34.0],
    ];
    let polygon = json!({"type": "Polygon", "coordinates": [ring]}).to_string();
    assert_eq!(
        succeeded(server.fed("count cabs --within -", polygon.as_bytes())),
        "1\n"
    );
}

#[test]
fn prints_each_format_and_pages() {
    let server = with_cabs();
    assert_eq!(
        server.ok(&format!("search {NEAR} --limit 2")),
        "id  distance      lat      lon  seats  status\n\
         a     92.3 m  -33.857  151.216      4  free\n\
         b    1.02 km  -33.857  151.226      4  busy\n"
    );
    let hit = &server.json(&format!("search {NEAR} --attributes seats"))[0];
    assert_eq!(
        (&hit["lat"], &hit["attributes"]),
        (&json!(-33.857), &json!({"seats": 4}))
    );
    assert_says(
        &server.ok(&format!("search {NEAR} --format csv")),
        ",4,'=free\n",
    );
    let features: serde_json::Value = server
        .ok(&format!("search {NEAR} --format geojson"))
        .parse()
        .unwrap();
    assert_eq!(
        features["features"][0]["geometry"]["coordinates"],
        json!([151.216, -33.857])
    );
    assert_eq!(
        server.ok("count cabs --group-by seats --format csv"),
        "seats,count\n4,3\n7,1\n"
    );

    let said = text(
        &server
            .fed(&format!("search {NEAR} --limit 3 --explain"), b"")
            .stderr,
    );
    assert_says(&said, "candidates");
    let (_, cursor) = said.trim().split_once("next page: ").unwrap();
    assert_eq!(
        server.ids(&format!("search {NEAR} --limit 3 {cursor}")),
        "d"
    );
}

#[test]
fn changes_one_object() {
    let server = with_cabs();
    assert_eq!(
        server.ok("put cabs e -1.5,-2.5 code=007 seats=2 --ttl 1h"),
        "created e\n"
    );
    assert_eq!(
        server.ok("put cabs e 0,0 --if-present"),
        "updated e, which was at -1.5,-2.5\n"
    );
    server.ok("update cabs e free=true --remove seats");
    let object = &server.json("get cabs e")[0];
    assert_eq!(object["attributes"], json!({"code": "007", "free": true}));
    assert!(object["expires_at_ms"].is_u64());
    assert_says(&server.fails("put cabs e 1,1 --if-absent"), "e exists");

    for _ in 0..2 {
        assert_eq!(
            server.ok("put cabs f 0,1 --request-id r1 --observed-at 2024-05-01T10:00Z"),
            "created f\n"
        );
    }
    assert_says(
        &server.ok("put cabs f 5,5 --observed-at 2024-05-01T09:00Z"),
        "later observation",
    );
    assert_eq!(server.ok("distance cabs e f"), "111.20 km\n");
    assert_eq!(server.ok("distance cabs e f --ellipsoid"), "111.32 km\n");

    assert_says(&server.ok("delete cabs e"), "deleted e");
    assert_says(&server.fails("get cabs a e"), "cabs has no object e");
    assert_says(&server.fails("update cabs e x=1"), "no object e");
    assert_eq!(server.json("collections")[0]["objects"], 5);
    assert_eq!(server.ok("drop cabs"), "dropped cabs\n");
    assert_eq!(server.json("collections"), json!([]));
}

#[test]
fn converts_chinese_coordinates_both_ways() {
    let server = Server::serve(&[]);
    server.import("shops --crs gcj02", "id,lat,lon\ngate,39.90872,116.39748");
    server.ok("put shops wgs 39.90872,116.39748");
    let offset_m = server.json("distance shops gate wgs")["distance_m"]
        .as_f64()
        .unwrap();
    assert!((500.0..600.0).contains(&offset_m), "{offset_m}");
    let hits = server.json("search shops --near 39.90872,116.39748 --radius 0.01 --crs gcj02");
    assert_eq!(hits[0]["id"], "gate");
    assert!((hits[0]["lon"].as_f64().unwrap() - 116.39748).abs() < 1e-9);
}

#[test]
fn errors_say_what_to_do() {
    let server = with_cabs();
    for (line, advice) in [
        ("search cabs --near 151.2,-33.8", "look swapped"),
        ("search cabs --near NaN,0", "latitude NaN"),
        (
            "search cabs --near 0,0 --radius -5km",
            "such as 500m or 2km",
        ),
        ("search cabs --radius 2km", "--near"),
        ("search cabs", "say where to search"),
        (
            "search cabs --near 0,0 --where \"seats >\"",
            "seats ><HERE>",
        ),
        ("search cabs --near 0,0 --cursor nonsense", "not a cursor"),
        ("put cabs a 1,2 --ttl 15", "such as 500ms"),
        ("export cbas", "nearby collections"),
    ] {
        assert_says(&server.fails(line), advice);
    }
    assert_says(
        &text(&server.fed("search cbas --near 0,0", b"").stderr),
        "cbas has no objects",
    );

    let status = server.ok("status");
    assert_says(&status, "healthy\n4 objects in ");
    let address = server.grpc.clone();
    drop(server);
    assert_says(&address.fails("status"), "nearby serve");
}

#[test]
fn connects_with_a_token_and_tls() {
    const SECRET: &str = "the-secret-of-the-writer";
    let folder = tempfile::tempdir().unwrap();
    let flag = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        format!("--{name}={}", folder.path().join(name).display())
    };
    let made = rcgen::generate_simple_self_signed(["nearby.test".into()]).unwrap();
    let server = Server::serve(&[
        &flag("tokens-file", &format!("writer write {SECRET}")),
        &flag("tls-cert", &made.cert.pem()),
        &flag("tls-key", &made.signing_key.serialize_pem()),
    ]);
    let tls = format!(
        "{} --tls-server-name nearby.test",
        flag("tls-ca", &made.cert.pem())
    );
    let token = flag("token-file", &format!("{SECRET}\r\n"));
    assert_says(&server.fails(&format!("count cabs {token}")), "--tls-ca");
    assert_says(&server.fails(&format!("count cabs {tls}")), "NEARBY_TOKEN");
    server.import(&format!("cabs {tls} {token}"), CABS);
    assert_eq!(
        server.ok(&format!("count cabs {tls} --token {SECRET}")),
        "4\n"
    );
    assert_says(&server.fails(&format!("backup - {tls} {token}")), "admin");
}

//! The HTTP API as `curl` uses it. CI also fuzzes it against its OpenAPI document.

use serde_json::{Value, json};

use crate::{harness::Server, web::Peer};

const CABS: &str = "/v1/collections/cabs";

fn ids(list: &Value) -> Vec<&str> {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item["id"].as_str().unwrap()).collect()
}

#[test]
fn writes_searches_and_counts() {
    let server = Server::serve(&[]);
    let ask = |method: &str, path: &str, body: Value| {
        let line = format!("{method} {CABS}{path}");
        let response = Peer::plain(&server.http).http(&line, &[], &body.to_string());
        assert_eq!(response.status, 200, "{line}: {response:?}");
        response.json()
    };
    let get = |path: &str| ask("GET", path, json!({}));

    let ada = json!({"lat": 48.8584, "lon": 2.2945, "attributes": {"seats": 4, "note": "<b>"}});
    assert_eq!(ask("PUT", "/objects/a%2Fda", ada)["outcome"], "created");
    let writes = json!({"writes": [
        {"id": "bob", "put": {"lat": 48.8606, "lon": 2.3376, "attributes": {"seats": 2}}},
        {"id": "eve", "put": {"lat": -33.87, "lon": 151.21}},
        {"id": "ian", "delete": {}},
    ]});
    let written = ask("POST", "/objects", writes);
    assert_eq!(written["results"][2]["outcome"], "missing");
    let change = json!({"attributes": {"note": null, "free": true}});
    ask("PATCH", "/objects/a%2Fda", change);
    let attributes = &get("/objects/a%2Fda")["attributes"];
    assert_eq!(*attributes, json!({"free": true, "seats": 4}));

    for (query, expected) in [
        ("lat=48.86&lon=2.29&radius=5km", &["a/da", "bob"][..]),
        ("lat=48.86&lon=2.29&where=seats+%3C+3", &["bob"]),
        ("lat=48.86&lon=2.29&radius=5000&inner_radius=1km", &["bob"]),
        ("near_id=bob&order=farthest", &["eve", "a/da"]),
        ("bbox=150,-40,-170,-30", &["eve"]),
        ("cells=geohash:u09tu", &["a/da"]),
    ] {
        assert_eq!(ids(&get(&format!("/search?{query}"))["hits"]), expected);
    }
    let first = get("/search?lat=48.86&lon=2.29&limit=2&format=geojson");
    let position = &first["features"][0]["geometry"]["coordinates"];
    assert_eq!(*position, json!([2.2945, 48.8584]));
    let next = json!({"lat": 48.86, "lon": 2.29, "limit": 2, "cursor": first["next"]});
    let ring = [[2.3, 48.8], [2.4, 48.8], [2.3, 49.0], [2.3, 48.8]];
    let within = json!({"within": {"type": "Polygon", "coordinates": [ring]}});
    let searches = json!({"searches": [next, within, {"near_id": "ian"}]});
    let results = &ask("POST", "/searches", searches)["results"];
    assert_eq!(ids(&results[0]["hits"]), ["eve"]);
    assert_eq!(ids(&results[1]["hits"]), ["bob"]);
    assert_eq!(results[2]["error"]["kind"], "not_found");

    let bins = json!([{"cell": "geohash:r", "count": 1}, {"cell": "geohash:u", "count": 2}]);
    assert_eq!(get("/count?grid=geohash:1")["bins"], bins);
    let apart = get("/distance?from=a%2Fda&to=bob")["distance_m"].as_f64();
    assert_eq!(apart.unwrap().round(), 3163.0);
    let found = ask("POST", "/lookup", json!({"ids": ["ian", "eve"]}));
    assert!(found["results"][0].is_null() && found["results"][1]["lat"] == -33.87);
    assert_eq!(get("")["objects"], 3);
    assert_eq!(ask("DELETE", "", json!({}))["existed"], true);
    assert_eq!(get("/count")["count"], 0);
}

#[test]
fn an_error_names_the_field() {
    let server = Server::serve(&[]);
    let peer = Peer::plain(&server.http);
    let batch = r#"{"writes": [{"id": "a", "put": {"lat": 1, "lon": 2}},
                               {"id": "b", "put": {"lat": 151, "lon": -33}}]}"#;
    for (line, body, status, field) in [
        ("GET /search?lat=north&lon=2", "", 400, "lat"),
        ("GET /search?lat=1&lon=2&raduis=5", "", 400, "raduis"),
        ("GET /search?lat=NaN&lon=2", "", 422, "lat"),
        ("GET /search?lat=1", "", 422, "lon"),
        ("GET /search?lat=1&lon=2&radius=-5", "", 422, "radius"),
        ("GET /search?lat=1&lon=2&where=a+%3D", "", 422, "where"),
        ("GET /search?lat=1&lon=2&cursor=AAAA", "", 422, "cursor"),
        ("GET /objects/nobody", "", 404, "id"),
        ("PUT /objects/a", r#"{"lat": 1, "lon": "2"}"#, 400, "lon"),
        ("PUT /objects/a", "lat=1&lon=2", 400, "body"),
        ("POST /objects", batch, 422, "writes[1].put.lat"),
    ] {
        let response = peer.http(&line.replacen(' ', &format!(" {CABS}"), 1), &[], body);
        assert_eq!(response.status, status, "{line}: {response:?}");
        assert_eq!(response.json()["error"]["field"], field, "{line}");
    }
    let hasty = peer.http("GET /v1/status", &["Nearby-Timeout-Ms: 0"], "");
    assert_eq!(hasty.json()["error"]["field"], "Nearby-Timeout-Ms");
    let collections = peer.http("GET /v1/collections", &[], "").json();
    assert_eq!(collections["collections"], json!([]));
}

#[test]
fn a_request_whose_answer_would_fill_the_memory_is_refused() {
    let server = Server::serve(&[]);
    let peer = Peer::plain(&server.http);
    let large = json!({"lat": 1, "lon": 2, "attributes": {"note": "x".repeat(250_000)}});
    let put = peer.http(&format!("PUT {CABS}/objects/a"), &[], &large.to_string());
    assert_eq!(put.status, 200);
    let search = json!({"lat": 1, "lon": 2});
    for (path, field, item) in [
        ("lookup", "ids", json!("a")),
        ("searches", "searches", search),
    ] {
        let line = format!("POST {CABS}/{path}");
        let ask = |items| peer.http(&line, &[], &json!({field: vec![&item; items]}).to_string());
        assert_eq!(ask(2).status, 200);
        assert_eq!(ask(2000).json()["error"]["field"], field);
    }
    let small = peer.http(
        &format!("PUT {CABS}/objects/b"),
        &[],
        r#"{"lat": 3, "lon": 4}"#,
    );
    assert_eq!(small.status, 200);
    let repeated = json!({"ids": (["b", "nobody", "b"].repeat(100))}).to_string();
    let found = peer
        .http(&format!("POST {CABS}/lookup"), &[], &repeated)
        .json();
    let exist = found["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(Value::is_object);
    assert_eq!(Vec::from_iter(exist), [true, false, true].repeat(100));

    let line = format!("GET /v1/collections/{}/count", "c".repeat(5000));
    assert_eq!(
        peer.http(&line, &[], "").json()["error"]["field"],
        "collection"
    );
}

//! The Rust SDK against a server: each kind of write, long answers, bad input, and the example.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use nearby_client::{
    Area, Change, Client, Config, Consistency, Earth, Error, ErrorKind, Id, Key, Outcome, Point,
    ValueRef, Write, Written, attr,
};

use crate::harness::Server;

#[allow(dead_code, reason = "its `main` is not run here")]
#[path = "../../../client/examples/dispatch.rs"]
mod dispatch;

fn at(lat: f64, lon: f64) -> Point {
    Point::new(lat, lon).unwrap()
}

fn did(outcome: Outcome, previous: impl Into<Option<Point>>) -> Result<Written, Error> {
    Ok(Written {
        outcome,
        previous: previous.into(),
    })
}

#[tokio::test]
async fn writes_say_what_they_did() {
    let server = Server::serve(&[]);
    let client = server.client().await;
    let (cabs, paris, lima) = (
        client.collection("cabs"),
        at(48.85, 2.35),
        at(-12.05, -77.04),
    );

    assert_eq!(
        cabs.put("a", paris).if_present().await,
        did(Outcome::Missing, None)
    );
    let put = cabs
        .put("a", paris)
        .attribute("seats", 4)
        .attribute("note", "new");
    assert_eq!(
        put.ttl(Duration::from_secs(60)).await,
        did(Outcome::Created, None)
    );
    assert_eq!(
        cabs.put("a", lima).if_absent().await,
        did(Outcome::Exists, paris)
    );
    assert_eq!(cabs.put("a", lima).await, did(Outcome::Updated, paris));
    let moved = cabs.get("a").await.unwrap().unwrap();
    assert_eq!(moved.attributes.get("seats"), Some(ValueRef::Number(4.0)));
    assert!(moved.expires_at_ms.is_some());

    let update = cabs
        .update("a")
        .attribute("free", true)
        .remove("note")
        .persist();
    assert_eq!(update.await, did(Outcome::Updated, lima));
    let updated = cabs.get("a").await.unwrap().unwrap();
    assert_eq!(
        Vec::from_iter(updated.attributes.iter().map(|a| a.0)),
        ["free", "seats"]
    );
    assert_eq!((updated.point, updated.expires_at_ms), (lima, None));
    cabs.put("a", lima).clear_attributes().await.unwrap();
    assert!(cabs.get("a").await.unwrap().unwrap().attributes.is_empty());

    let binary = Id::new(b"\x00\xff\xf4");
    cabs.put(&binary, paris).await.unwrap();
    assert_eq!(cabs.get(&binary).await.unwrap().unwrap().id, binary);
    let apart = client.distance("cabs", "a", &binary, Earth::Wgs84, Consistency::Lease);
    assert_eq!(apart.await, Ok(Earth::Wgs84.distance_m(lima, paris)));
    assert_eq!(
        cabs.near_object(&binary).first().await.unwrap().unwrap().id,
        "a".into()
    );

    assert_eq!(cabs.delete("a").await, did(Outcome::Deleted, lima));
    assert_eq!(cabs.update("a").await, did(Outcome::Missing, None));
    assert_eq!(client.collections().await, Ok(vec!["cabs".into()]));
    let at_ms = Some(client.now_ms().await.unwrap() + 60_000);
    client.expire_collection("cabs", at_ms).await.unwrap();
    let info = client.describe_collection("cabs").await.unwrap();
    assert_eq!((info.objects, info.expires_at_ms), (1, at_ms));
    assert_eq!(client.drop_collection("cabs").await, Ok(true));
    assert_eq!(client.drop_collection("cabs").await, Ok(false));
}

#[tokio::test]
async fn a_replayed_queue_changes_nothing_even_after_a_crash() {
    let mut server = Server::serve(&[]);
    let client = server.client().await.with_timeout(Duration::from_secs(20));
    let (phones, home, work) = (client.collection("phones"), at(52.5, 13.4), at(35.7, 139.7));
    let now_ms = client.now_ms().await.unwrap();

    let first = phones.put("p", home).request_id("r1");
    assert_eq!(first.clone().await, did(Outcome::Created, None));
    assert_eq!(
        phones.put("p", work).observed_at_ms(now_ms).await,
        did(Outcome::Updated, home)
    );
    phones
        .put("q", home)
        .observed_at_ms(now_ms - 10)
        .await
        .unwrap();
    phones.delete("q").observed_at_ms(now_ms).await.unwrap();
    server.kill();
    server.restart();

    assert_eq!(first.await, did(Outcome::Created, None));
    for id in ["p", "q"] {
        let late = phones.put(id, home).observed_at_ms(now_ms - 1).await;
        assert_eq!(late.unwrap().outcome, Outcome::Outdated);
    }
    assert_eq!(phones.get("p").await.unwrap().unwrap().point, work);
    assert_eq!(phones.get("q").await, Ok(None));
    let reused = phones.put("p", work).request_id("r1").await.unwrap_err();
    assert_eq!(
        (reused.kind(), reused.field()),
        (ErrorKind::Conflict, Some("request_id"))
    );
    assert_eq!(
        phones.put("r", home).request_id("r1").await,
        did(Outcome::Created, None)
    );

    // What a backup holds has the same effect on another server.
    let other = Server::serve(&[]);
    let copy = other.client().await;
    let object = phones.get("p").await.unwrap().unwrap();
    let restore = Write::new(
        Key::new("phones", "p"),
        Change::Restore(object.clone().into()),
    );
    copy.write(restore).await.unwrap();
    let memos = client.memos(None, 100).await.unwrap();
    assert_eq!(
        client.memos(Some(memos[0].0.clone()), 100).await.unwrap(),
        memos[1..]
    );
    for (key, memo) in memos {
        let write = Write::new(key.key, Change::Remember(memo.into()));
        copy.write(Write {
            request_id: key.request_id,
            ..write
        })
        .await
        .unwrap();
    }
    let phones = copy.collection("phones");
    assert_eq!(
        phones.put("p", home).request_id("r1").await,
        did(Outcome::Created, None)
    );
    assert_eq!(phones.get("p").await, Ok(Some(object)));
}

#[tokio::test]
async fn requests_and_answers_of_any_size_arrive_whole() {
    let server = Server::serve(&[]);
    let client = server.client().await.with_timeout(Duration::from_secs(20));
    let (notes, text) = (client.collection("notes"), "x".repeat(200_000));
    let put = |n: i32| {
        notes
            .put(format!("{n:02}"), at(n.into(), 0.0))
            .attribute("text", &*text)
    };
    // Together they are over the limit of one request.
    for written in join_all((0..90).map(|n| put(n).into_future())).await {
        assert_eq!(written, did(Outcome::Created, None));
    }

    let hits = notes.near(at(0.0, 0.0)).await.unwrap().hits;
    let ids = Vec::from_iter((0..90).map(|n| Id::from(format!("{n:02}"))));
    assert!(hits.iter().map(|hit| &hit.id).eq(&ids));
    assert_eq!(hits[89].attributes.get("text"), Some(ValueRef::Text(&text)));
    let scanned: Vec<_> = notes.objects().try_collect().await.unwrap();
    assert_eq!(scanned.len(), 90);
    let keys = (0..10_100).map(|n| Key::new("notes", format!("{n:02}")));
    let got = client.get_many(keys.collect(), Consistency::Lease).await;
    assert!(
        got.into_iter()
            .map(|got| got.unwrap().is_some())
            .eq((0..10_100).map(|n| n < 90))
    );
}

#[tokio::test]
async fn batches_in_flight_keep_each_objects_order() {
    let server = Server::serve(&[]);
    let client = server.client().await;
    let place = |step: i32| at(step.into(), (step * 9).into());
    let batch = |step| {
        (0..100)
            .map(|n| Write::put("c", format!("{}:{n}", step % 2), place(step)))
            .collect()
    };
    let results: Vec<_> = client
        .write_batches(stream::iter((0..12).map(batch)))
        .collect()
        .await;
    assert_eq!(results.len(), 12);
    for (step, results) in (0..).zip(results) {
        let previous = (step >= 2).then(|| place(step - 2));
        assert!(
            results
                .into_iter()
                .all(|written| written.unwrap().previous == previous)
        );
    }
}

#[tokio::test]
async fn bad_input_names_its_cause_and_changes_nothing() {
    let server = Server::serve(&[]);
    let client = server.client().await;
    let (c, here) = (client.collection("c"), at(1.0, 2.0));
    #[track_caller]
    fn check<T: std::fmt::Debug>(result: Result<T, Error>, field: &str, says: &str) {
        let error = result.unwrap_err();
        assert_eq!(
            (error.kind(), error.field()),
            (ErrorKind::Invalid, Some(field)),
            "{error}"
        );
        assert!(error.message().contains(says), "{error}");
    }

    // The good write shares a batch with the bad ones.
    let (good, long, huge, instant, future, nan) = tokio::join!(
        c.put("good", here),
        c.put("x".repeat(5000), here),
        c.put("x".repeat(17 << 20), here),
        c.put("a", here).ttl(Duration::ZERO),
        c.put("a", here).observed_at_ms(u64::MAX),
        c.put("a", here).attribute("speed", f64::NAN),
    );
    assert_eq!(good, did(Outcome::Created, None));
    check(long, "id", "5000 bytes");
    check(huge, "request", "the limit is 16777216");
    check(instant, "ttl", "0 ms");
    check(future, "observed_at", "ahead of the cluster's clock");
    check(nan, "attributes", "NaN");

    for (radius_m, says) in [(f64::NAN, "NaN"), (f64::INFINITY, "inf"), (-1.0, "-1")] {
        check(c.near(here).radius_m(radius_m).await, "radius", says);
    }
    check(c.near(here).ring_m(2.0, 1.0).await, "ring", "greater");
    check(c.near(here).limit(0).await, "limit", "at least 1");
    check(c.all().await, "from", "measure from");
    let deep = (0..100).fold(attr("a").exists(), |filter, _| !filter);
    check(c.near(here).filter(deep).await, "filter", "32");
    let elsewhere = Area::circle(at(3.0, 4.0), 5.0).unwrap();
    check(c.near(here).within(elsewhere).await, "region", "centred");
    let cursor = c.near(here).limit(1).await.unwrap().next.unwrap();
    check(
        c.near(at(3.0, 4.0)).after(cursor).await,
        "cursor",
        "another search",
    );
    assert_eq!(
        c.near_object("nobody").await.unwrap_err().kind(),
        ErrorKind::NotFound
    );
    assert_eq!(c.all().count().await, Ok(1));

    check(
        Client::new(Config::new("localhost")),
        "routers",
        "HOST:PORT",
    );
    let wrong_port = Client::connect(&server.resp).await.unwrap_err();
    assert!(wrong_port.message().contains("gRPC port"), "{wrong_port}");
}

#[tokio::test]
async fn the_dispatch_example_runs() {
    let server = Server::serve(&[]);
    let mut printed = Vec::new();
    dispatch::dispatch(&server.client().await, &mut printed)
        .await
        .unwrap();
    let expected = [
        "party-1 gets cab-2, 2635 m away",
        "party-2 gets cab-1, 3829 m away",
        "party-3 must wait",
        "party-4 must wait",
        "party-5 gets cab-3, 248 m away",
        "h3:871fb4644ffffff: 2 waiting, 0 free, fares x2.0",
        "h3:871fb4666ffffff: 0 waiting, 1 free, fares x1.0",
        "h3:871fb4671ffffff: 0 waiting, 1 free, fares x1.0",
    ];
    assert_eq!(
        Vec::from_iter(str::from_utf8(&printed).unwrap().lines()),
        expected
    );
}

#[tokio::test]
async fn a_box_lists_what_it_holds_in_either_order() {
    let server = Server::serve(&[]);
    let client = server.client().await;
    let cabs = client.collection("cabs");
    for (id, lat, lon) in [
        ("near", 0.0, 0.001),
        ("east", 0.0, 0.008),
        ("north", 0.008, 0.0),
    ] {
        cabs.put(id, at(lat, lon)).await.unwrap();
    }
    let wide = || cabs.near(at(0.0, 0.0)).box_m(2000.0, 500.0);
    for (search, expected) in [
        (wide(), ["near", "east"]),
        (wide().farthest_first(), ["east", "near"]),
    ] {
        let hits = search.await.unwrap().hits;
        assert_eq!(
            Vec::from_iter(hits.iter().map(|hit| hit.id.to_text())),
            expected
        );
    }
}

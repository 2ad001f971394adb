//! Every kind of search and count equals a scan, on both grids and at the awkward places.

use std::{sync::Arc, time::Duration};

use futures::TryStreamExt;
use nearby_bench::{
    fleet,
    oracle::{Kind, Oracle, awkward_points},
};
use nearby_client::{
    Client, Consistency, Earth, Filter, Object, Order, Outcome, Point, Query, Search, Select,
    Tally, attr, cluster,
};
use rand::{Rng, RngExt, seq::IndexedRandom};

use crate::harness::{Cluster, Server, eventually};

const OBJECTS: usize = 1500;
const FILTERS: [&str; 6] = [
    "status = 'free'",
    "status != 'free' and seats >= 4",
    "seats in (1, 7) or not exists status",
    "not (seats < 3 or seats > 5) and electric = true",
    "seats <= 2 or status > 'c'",
    "seats = 'four'",
];

#[tokio::test]
async fn answers_equal_a_scan_on_h3() {
    equal_a_scan("h3:4", 1).await;
}

#[tokio::test]
async fn answers_equal_a_scan_on_geohash() {
    equal_a_scan("geohash:4", 2).await;
}

async fn equal_a_scan(grid: &str, seed: u64) {
    let server = Server::serve(&["--grid", grid, "--shards", "16"]);
    let (client, rng) = (server.client().await, &mut fleet::rng(seed));
    let oracle = populate(&client, grid, rng).await;
    let mut hits = 0;
    for round in 0..20 {
        for kind in Kind::ALL {
            let query = query(&oracle, kind, rng);
            let search = Search {
                query: query.clone(),
                limit: rng
                    .random_bool(0.7)
                    .then(|| 200f64.powf(rng.random()) as u32),
                order: if rng.random_ratio(1, 5) {
                    Order::Farthest
                } else {
                    Order::Nearest
                },
                select: match rng.random_range(0..4) {
                    0 => Select::None,
                    1 => Select::Only(vec!["seats".into(), "absent".into()]),
                    _ => Select::All,
                },
                ..Search::default()
            };
            let found = client.search(&search).await.unwrap();
            oracle.check_search(&search, &found.hits).unwrap();
            hits += found.hits.len();
            if round % 4 == 0 {
                check_pages(&client, search, &found.hits).await;
            }

            let tally = Tally {
                query,
                grid: rng.random_bool(0.7).then(|| Oracle::grid(rng)),
                group_by: [None, Some("status"), Some("seats")]
                    .choose(rng)
                    .unwrap()
                    .map(Into::into),
            };
            oracle
                .check_tally(&tally, &client.tally(&tally).await.unwrap())
                .unwrap();
        }
    }
    assert!(hits > OBJECTS, "only {hits} hits were compared");
}

/// Puts objects and moves each once. A tenth more have expired on return.
async fn populate(client: &Client, grid: &str, rng: &mut impl Rng) -> Oracle {
    let things = client.collection("things");
    let [first, last] = [(); 2].map(|()| awkward_points(OBJECTS, grid.parse().unwrap(), rng));
    let (mut puts, mut moves, mut objects) = (Vec::new(), Vec::new(), Vec::new());
    for (n, (first, last)) in first.into_iter().zip(last).enumerate() {
        let id = format!("{n}");
        let mut put = things
            .put(&id, first)
            .attribute("seats", rng.random_range(1..8));
        if let Some(status) = [None, Some("free"), Some("busy")].choose(rng).unwrap() {
            put = put
                .attribute("status", *status)
                .attribute("electric", rng.random::<bool>());
        }
        let put = put.build().unwrap();
        let nearby_client::Change::Put(contents) = &put.change else {
            unreachable!()
        };
        let attributes = contents.attributes.clone().unwrap();
        objects.push(Object {
            attributes,
            ..Object::new(id.as_str().into(), last, 0)
        });
        puts.push(put);
        moves.push(things.put(&id, last).build().unwrap());
        if n % 10 == 0 {
            let fleeting = things
                .put(format!("gone{n}"), last)
                .ttl(Duration::from_millis(1));
            puts.push(fleeting.build().unwrap());
        }
    }
    for (writes, outcome) in [(puts, Outcome::Created), (moves, Outcome::Updated)] {
        for written in client.write_many(writes).await {
            assert_eq!(written.unwrap().outcome, outcome);
        }
    }
    let expired = async || (things.all().count().await.unwrap() == OBJECTS as u64).then_some(());
    eventually("the fleeting objects expire", expired).await;
    Oracle::new("things", objects)
}

fn query(oracle: &Oracle, kind: Kind, rng: &mut impl Rng) -> Query {
    let filter = FILTERS.choose(rng).filter(|_| rng.random_bool(0.4));
    let mut query = Query {
        filter: filter.map(|text| Arc::new(text.parse::<Filter>().unwrap())),
        earth: if rng.random_ratio(1, 4) {
            Earth::Wgs84
        } else {
            Earth::Sphere
        },
        ..oracle.query(kind, rng.random_ratio(1, 4), rng)
    };
    if matches!(query.region, nearby_client::Region::Area(_)) && rng.random() {
        query.from = None;
    }
    query
}

/// Small pages add up to the one long answer.
async fn check_pages(client: &Client, mut search: Search, whole: &[nearby_client::Hit]) {
    let is_cut = search.limit == Some(whole.len() as u32);
    search.limit = Some(whole.len() as u32 / 6 + 1);
    let mut paged = Vec::new();
    loop {
        let page = client.search(&search).await.unwrap();
        paged.extend(page.hits);
        search.after = page.next;
        if is_cut && paged.len() >= whole.len() {
            paged.truncate(whole.len());
            break;
        } else if search.after.is_none() {
            break;
        }
    }
    assert_eq!(paged, whole, "{search:?}");
}

fn at(lat: f64, lon: f64) -> Point {
    Point::new(lat, lon).unwrap()
}

#[tokio::test]
async fn filters_and_expiry_apply_inside_the_search() {
    let server = Server::serve(&[]);
    let client = server.client().await;
    let (cabs, centre) = (client.collection("cabs"), at(48.85, 2.35));
    let put = |n| {
        let (place, is_free) = if n < 1000 {
            (centre, false)
        } else {
            (at(48.95, 2.35), true)
        };
        cabs.put(format!("{n}"), place)
            .attribute("free", is_free)
            .build()
            .unwrap()
    };
    assert!(
        client
            .write_many((0..1010).map(put).collect())
            .await
            .iter()
            .all(Result::is_ok)
    );
    let found = cabs
        .near(centre)
        .filter(attr("free").eq(true))
        .limit(10)
        .await
        .unwrap();
    let ids = Vec::from_iter(found.hits.iter().map(|hit| hit.id.to_string()));
    assert_eq!(ids, Vec::from_iter((1000..1010).map(|n| n.to_string())));

    let pins = client.collection("pins");
    pins.put("lasting", at(48.859, 2.35)).await.unwrap();
    let put = pins.put("fleeting", centre).ttl(Duration::from_millis(500));
    let is_seen = async || {
        put.clone().await.unwrap();
        let hit = pins.near(centre).first().await.unwrap()?;
        (hit.id == "fleeting".into()).then_some(hit.written_at_ms)
    };
    let written_at_ms = eventually("it is found in time", is_seen).await;
    let is_due = async || (client.now_ms().await.unwrap() > written_at_ms + 500).then_some(());
    eventually("its time is up", is_due).await;
    let nearest = pins.near(centre).first().await.unwrap();
    assert_eq!(nearest.unwrap().id, "lasting".into());
    assert_eq!(pins.all().count().await, Ok(1));

    let recent = async || {
        pins.put("fresh", at(49.0, 2.35)).await.unwrap();
        let recent = pins.near(centre).max_age(Duration::from_millis(400));
        recent.first().await.unwrap()
    };
    assert_eq!(
        eventually("a recent one is found", recent).await.id,
        "fresh".into()
    );
}

#[tokio::test]
async fn ties_and_a_cell_outside_its_parent_hold_on_every_replica_and_across_splits() {
    let cluster = Cluster::start(3, &["--grid", "h3:7", "--shards", "4"]);
    let client = cluster.router.client().await;
    // The parent of its cell at resolution 10 is not the cell that holds it at resolution 7.
    let place = at(44.83484888199552, 20.402415688610017);
    for (name, order) in [("ab", ["a", "b"]), ("ba", ["b", "a"])] {
        for id in order {
            client.collection(name).put(id, place).await.unwrap();
        }
    }
    let listed = async |name, consistency| {
        let ties = client.collection(name);
        let pages = ties
            .near(place)
            .radius_m(0.0)
            .consistency(consistency)
            .pages(1);
        let pages: Vec<_> = pages.try_collect().await.unwrap();
        Vec::from_iter(pages.iter().map(|page| page.hits[0].id.to_string()))
    };

    for resolution in 7..10 {
        let cell = format!("h3:{resolution}")
            .parse::<nearby_client::Grid>()
            .unwrap()
            .cell(place);
        let split = async || {
            let progress = client
                .administer(cluster::Order::Split(cell))
                .await
                .unwrap();
            assert_eq!(listed("ab", Consistency::Lease).await, ["a", "b"]);
            assert_eq!(listed("ba", Consistency::Quorum).await, ["a", "b"]);
            progress.done.then_some(())
        };
        eventually("the split ends", split).await;
    }

    let agreed = async || {
        let shards = client.audit().await.unwrap().shards;
        let is_alike = |shard: &cluster::ShardStatus| {
            let digest = &shard.replicas[0].digest;
            digest.is_some()
                && shard
                    .replicas
                    .iter()
                    .all(|replica| replica.digest == *digest)
        };
        shards.iter().all(is_alike).then_some(())
    };
    eventually("the replicas agree", agreed).await;
    for name in ["ab", "ba"].repeat(6) {
        assert_eq!(listed(name, Consistency::Stale).await, ["a", "b"]);
    }
}

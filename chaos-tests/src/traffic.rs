//! Writes that stay out of the history: they probe the cluster, fill its logs, or saturate it.

use std::convert::Infallible;

use anyhow::Result;
use futures::future::try_join_all;
use nearby_client::Client;
use nearby_geo::Point;
use nearby_proto::model::{
    Attributes, Change, Error, Key, Origin, Put, Query, Search, ValueRef, Write,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::spot::World;

/// So many probes that each of 16 shards is almost surely the home or the owner of one.
pub const EVERY_SHARD: usize = 64;
const BALLAST_OBJECTS: usize = 8;
const BALLAST_BYTES: usize = 4 << 10;
const FLOOD_WRITERS: u64 = 4;
const FLOOD_SEARCHERS: u64 = 32;
const FLOOD_BATCH: usize = 2000;

/// Moves some objects to anywhere on Earth.
pub async fn probe(client: &Client, objects: usize) -> Result<(), Error> {
    let put = |id: usize| Write::put("probes", id.to_string(), anywhere());
    write_all(client, (0..objects).map(put).collect()).await
}

/// Adds some 64 KiB to the logs, and nothing to the state.
pub async fn ballast(client: &Client) -> Result<(), Error> {
    let text = "x".repeat(BALLAST_BYTES);
    let attributes = Attributes::new([("ballast", ValueRef::Text(&text))])?;
    let put = |id: usize| {
        let put = Put {
            attributes: Some(attributes.clone()),
            ..Put::new(anywhere())
        };
        Write::new(Key::new("ballast", id.to_string()), Change::Put(put))
    };
    write_all(client, (0..BALLAST_OBJECTS).map(put).collect()).await
}

/// Moves and searches as fast as the cluster answers, until a request fails.
pub async fn flood(client: &Client, world: World, done: &impl Fn(usize)) -> Result<Infallible> {
    let flow = async |seed: u64| -> Result<()> {
        let rng = &mut StdRng::seed_from_u64(seed);
        let bases: Vec<_> = (0..FLOOD_BATCH).map(|_| world.anywhere(rng)).collect();
        loop {
            if seed < FLOOD_WRITERS {
                let moves = bases.iter().enumerate().map(|(id, base)| {
                    Write::put("flood", format!("{seed}:{id}"), base.nearby(rng).point())
                });
                write_all(client, moves.collect()).await?;
                done(FLOOD_BATCH);
            } else {
                let search = Search {
                    query: Query {
                        from: Some(Origin::Point(world.anywhere(rng).point())),
                        ..Query::all("flood")
                    },
                    limit: Some(20),
                    ..Search::default()
                };
                client.search(&search).await?;
                done(1);
            }
        }
    };
    try_join_all((0..FLOOD_WRITERS + FLOOD_SEARCHERS).map(flow)).await?;
    unreachable!("a flow ends only in an error")
}

async fn write_all(client: &Client, writes: Vec<Write>) -> Result<(), Error> {
    let answers = client.write_many(writes).await;
    answers.into_iter().try_for_each(|answer| answer.map(drop))
}

fn anywhere() -> Point {
    let mut rng = rand::rng();
    let (lat, lon) = (
        rng.random_range(-60.0..60.0),
        rng.random_range(-180.0..180.0),
    );
    Point::new(lat, lon).expect("a point in range")
}

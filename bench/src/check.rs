//! Compares a server's answers with a scan of the dataset, so that all servers agree.

use std::{collections::HashSet, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use nearby_client::{Attributes, Id, Key, Point, Search};
use nearby_geo::EARTH_RADIUS_M;

use crate::{
    dataset::Dataset,
    fleet::{self, shift},
    lane::{Interface, Lanes},
    load::Shape,
    request::{Answer, Circle, Request},
    server::Server,
};

const SAMPLES: usize = 50;
/// Redis rounds positions to 0.6 m, and its sphere is 0.03% larger.
const SLACK_M: f64 = 1.0;
const SLACK_RATIO: f64 = 0.0003;

/// Checks the first searches or gets of a list. No object may have moved since it was loaded.
pub async fn reads(lanes: &mut Lanes, requests: &[Request], data: &Dataset) -> Result<()> {
    let samples = (SAMPLES * 1_000_000 / data.size()).clamp(5, SAMPLES);
    for (index, request) in requests.iter().enumerate().take(samples) {
        match request {
            Request::Search(search) => match lanes.ask(index).await? {
                Answer::Ids(ids) => hits(search, &ids, data)
                    .with_context(|| format!("wrong answer to {:?}", search.query))?,
                other => bail!("a search gave {other:?}"),
            },
            Request::Get(key) => {
                let stored = data.objects.iter().find(|object| object.0 == *key);
                position(
                    key,
                    stored.expect("a loaded object").1,
                    lanes.ask(index).await?,
                )?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// Moves some objects, and reads them back.
pub async fn writes(server: &Server, interface: Interface, data: &Dataset) -> Result<()> {
    let rng = &mut fleet::rng(4);
    for (key, point) in data.objects.iter().take(SAMPLES) {
        let to = shift(*point, 20.0, rng);
        let put = Request::Put(key.clone(), to, Attributes::default());
        let requests = Arc::from([put, Request::Get(key.clone())]);
        let mut lanes = Lanes::open(server, interface, &requests, Shape(1, 1)).await?;
        lanes.ask(0).await?;
        position(key, to, lanes.ask(1).await?)?;
    }
    Ok(())
}

fn position(key: &Key, expected: Point, answer: Answer) -> Result<()> {
    ensure!(
        matches!(answer, Answer::Position(point) if point.distance_m(expected) <= SLACK_M),
        "{} is at {expected}, but the server says {answer:?}",
        key.id
    );
    Ok(())
}

/// The hits must be distinct, within reach, and include every object that is clearly so.
fn hits(search: &Search, ids: &[Id], data: &Dataset) -> Result<()> {
    let circle = Circle::of(&search.query).context("not a circle")?;
    let slack_m = |distance_m: f64| SLACK_M + SLACK_RATIO * distance_m;
    let outer_m = circle.reach_m() + slack_m(circle.reach_m());
    let band = (outer_m / EARTH_RADIUS_M).to_degrees();
    let mut near = Vec::from_iter(
        (data.objects.iter())
            .filter(|(_, point)| (point.lat() - circle.centre.lat()).abs() <= band)
            .filter(|(key, _)| key.collection == *circle.collection)
            .map(|(key, point)| (circle.centre.distance_m(*point), &key.id))
            .filter(|(distance_m, _)| *distance_m <= outer_m),
    );
    let limit = search.limit.map_or(usize::MAX, |limit| limit as usize);
    let mut reach_m = circle.reach_m();
    if near.len() >= limit {
        let (_, last, _) = near.select_nth_unstable_by(limit - 1, |a, b| a.0.total_cmp(&b.0));
        reach_m = reach_m.min(last.0);
    }
    let clearly_in_radius = |distance_m: f64| distance_m + slack_m(distance_m) < circle.reach_m();
    let least = near
        .iter()
        .filter(|hit| clearly_in_radius(hit.0))
        .count()
        .min(limit);
    ensure!(
        (least..=limit).contains(&ids.len()),
        "{} hits, not {least}",
        ids.len()
    );

    let mut given: HashSet<&Id> = ids.iter().collect();
    ensure!(given.len() == ids.len(), "an object is listed twice");
    for (distance_m, id) in near {
        let listed = distance_m <= reach_m + slack_m(reach_m) && given.remove(id);
        ensure!(
            listed || distance_m >= reach_m - slack_m(reach_m),
            "{id} is missing"
        );
    }
    ensure!(given.is_empty(), "{given:?} should not be listed");
    Ok(())
}

#[test]
fn wrong_hits_are_caught() {
    let data = Dataset::fleet(2000);
    let (key, centre) = &data.objects[0];
    let circle = Circle {
        collection: &key.collection,
        centre: *centre,
        radius_m: None,
    };
    let search = Search {
        query: circle.query(),
        limit: Some(3),
        ..Search::default()
    };
    let mut ranked = data.objects.clone();
    ranked.sort_by(|a, b| centre.distance_m(a.1).total_cmp(&centre.distance_m(b.1)));
    let passes = |ranks: &[usize]| {
        let ids = Vec::from_iter(ranks.iter().map(|&rank| ranked[rank].0.id.clone()));
        hits(&search, &ids, &data).is_ok()
    };
    assert!(passes(&[0, 1, 2]));
    for wrong in [
        &[0, 1][..],
        &[0, 1, 1],
        &[0, 1, 9],
        &[1, 2, 3],
        &[0, 1, 2, 3],
    ] {
        assert!(!passes(wrong), "{wrong:?}");
    }
}

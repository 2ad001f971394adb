//! Long lists over many shards, where a search narrows its area and sets quotas.

use std::{collections::BTreeSet, sync::Arc};

use nearby_geo::{Earth, Partition, Point};
use nearby_proto::{
    map::{CellMap, Homes},
    model::*,
};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use crate::world::{World, never};

const OBJECTS: usize = 3000;

/// Spread over the Earth, or crowded into a few places with many ties.
fn point(random: &mut SmallRng, crowded: bool) -> Point {
    let [lat, lon] = [(); 2].map(|()| match crowded {
        true => f64::from(random.random_range(0..3) * 2000 + random.random_range(0..9)) / 100.0,
        false => random.random_range(-90.0..90.0),
    });
    Point::new(lat, lon * 2.0).unwrap()
}

#[test]
fn every_way_of_widening_equals_a_scan() {
    let (mut rounds_seen, mut some_quota_sufficed) = (BTreeSet::new(), false);
    for seed in 0..4 {
        let (mut random, crowded) = (SmallRng::seed_from_u64(seed), seed % 2 == 1);
        let homes = Homes {
            shards: 16,
            salt: seed,
        };
        let partition = Partition::new("geohash:3".parse().unwrap()).unwrap();
        let mut world = World::new(&Arc::new(CellMap::new(homes, partition)));
        let place = |n: usize| (Id::from(n.to_string()), point(&mut random, crowded));
        let objects = Vec::from_iter((0..OBJECTS).map(place));
        let puts = objects.iter().map(|(id, at)| Write::put("all", id, *at));
        let (router, puts) = (world.routers[0].clone(), puts.collect());
        world.finish(async move { router.write(puts, None, never()).await });

        for _ in 0..60 {
            let near_a_crowd = random.random();
            let from = point(&mut random, near_a_crowd);
            let radius_m = [3e6, 9e6, 21e6, f64::MAX][random.random_range(0..4)];
            let earth = match random.random_bool(0.1) {
                true => Earth::Wgs84,
                false => Earth::Sphere,
            };
            let limit = [40, 100, 400, OBJECTS][random.random_range(0..4)];
            let farthest = random.random_bool(0.2);
            let search = Search {
                query: Query {
                    from: Some(Origin::Point(from)),
                    region: match radius_m {
                        f64::MAX => Region::Everywhere,
                        _ => Region::Radius { radius_m },
                    },
                    earth,
                    ..Query::all("all")
                },
                order: [Order::Nearest, Order::Farthest][usize::from(farthest)],
                limit: Some(limit as u32),
                explain: true,
                ..Search::default()
            };
            let mut page = |after| {
                let (router, search) = (
                    world.routers[0].clone(),
                    Search {
                        after,
                        ..search.clone()
                    },
                );
                world.finish(async move { router.search(search, never()).await.unwrap() })
            };
            let answer = page(None);
            let second = answer.next.map(|next| page(Some(next)).hits);

            let measure = |(id, at): &(Id, Point)| (earth.distance_m(from, *at), id.clone());
            let mut scan = Vec::from_iter(objects.iter().map(measure).filter(|o| o.0 <= radius_m));
            let sign = if farthest { -1.0 } else { 1.0 };
            scan.sort_by(|a, b| f64::total_cmp(&(sign * a.0), &(sign * b.0)).then(a.1.cmp(&b.1)));
            scan.truncate(2 * limit);
            let found = answer.hits.into_iter().chain(second.into_iter().flatten());
            let found = Vec::from_iter(found.map(|hit| (hit.distance_m, hit.id)));
            assert_eq!(found, scan, "seed {seed}");

            let asked = answer.explanation.unwrap().asked;
            rounds_seen.insert(asked.last().unwrap().round);
            let sent: u64 = asked.iter().map(|asked| asked.hits).sum();
            some_quota_sufficed |= farthest && (limit, scan.len()) == (100, 200) && sent <= 400;
        }
    }
    assert_eq!(rounds_seen, [1, 2, 3].into());
    assert!(some_quota_sufficed);
}

//! The kinds of request, and seeded lists of them for a dataset.

use std::sync::Arc;

use nearby_client::{Attributes, Search, Tally};
use rand::seq::IndexedRandom;

use crate::{
    dataset::Dataset,
    fleet::{self, shift},
    request::{Circle, Request},
};

/// Lists are replayed in a loop. These lengths make each loop touch more than the caches hold.
const SEARCHES: usize = 200_000;
const KEYS: std::ops::RangeInclusive<usize> = 10_000..=2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// Puts each object, once.
    Load,
    /// The nearest 20 within 2 km, 100 m from an object.
    Near20,
    /// Everything within 300 m, 100 m from an object.
    All300,
    /// The nearest 20 within 2 km, scattered around an object with a sigma of 60 km.
    Sparse,
    /// The same at exactly 60 km, where there is next to nothing.
    Empty,
    /// The nearest k at any distance, 100 m from an object.
    Nearest(u32),
    /// How many are within 2 km.
    Count,
    Get,
    Distance,
    Scan,
    /// Shifts an object by about 40 m.
    Move,
    /// Moves an object beside a random other one, which in a cluster mostly changes its shard.
    Jump,
    /// Deletes an object, then puts it back.
    Recreate,
}

impl Operation {
    pub fn name(self) -> String {
        match self {
            Self::Nearest(k) => format!("k={k}"),
            other => format!("{other:?}").to_lowercase(),
        }
    }

    pub fn requests(self, data: &Dataset) -> Arc<[Request]> {
        let rng = &mut fleet::rng(2);
        let picks = |count| {
            let mut rng = fleet::rng(3);
            (0..count).map(move |_| data.objects.choose(&mut rng).expect("not empty"))
        };
        let keys = data.size().clamp(*KEYS.start(), *KEYS.end());
        let mut queries = |away_m, radius_m| {
            Vec::from_iter(picks(SEARCHES.min(keys)).map(|(key, point)| {
                let circle = Circle {
                    collection: &key.collection,
                    centre: match self {
                        Self::Sparse => fleet::scatter(*point, away_m, rng),
                        _ => shift(*point, away_m, rng),
                    },
                    radius_m,
                };
                circle.query()
            }))
        };
        let mut searches = |away_m, radius_m, limit| {
            let search = |query| Search {
                query,
                limit,
                ..Search::default()
            };
            let searches = queries(away_m, radius_m).into_iter().map(search);
            searches
                .map(|search| Request::Search(search.into()))
                .collect()
        };
        let put = |(key, point): &(_, _)| {
            Request::Put(Clone::clone(key), *point, data.attributes.clone())
        };
        match self {
            Self::Load => data.objects.iter().map(put).collect(),
            Self::Near20 => searches(100.0, Some(2000.0), Some(20)),
            Self::All300 => searches(100.0, Some(300.0), None),
            Self::Sparse | Self::Empty => searches(60_000.0, Some(2000.0), Some(20)),
            Self::Nearest(k) => searches(100.0, None, Some(k)),
            Self::Count => {
                let tally = |query| Tally {
                    query,
                    ..Tally::default()
                };
                let tallies = queries(100.0, Some(2000.0)).into_iter().map(tally);
                tallies.map(|tally| Request::Count(tally.into())).collect()
            }
            Self::Get => picks(keys)
                .map(|(key, _)| Request::Get(key.clone()))
                .collect(),
            Self::Distance => {
                let pairs = data.objects.windows(2).take(keys);
                let pairs = pairs.filter(|pair| pair[0].0.collection == pair[1].0.collection);
                pairs
                    .map(|pair| Request::Distance(pair[0].0.clone(), pair[1].0.id.clone()))
                    .collect()
            }
            Self::Scan => picks(keys)
                .map(|(key, _)| Request::Scan(key.collection.clone()))
                .collect(),
            // Each object comes twice, so that no replayed move finds it already in place: Redis
            // would skip the write.
            Self::Move | Self::Jump => (picks(keys).chain(picks(keys)))
                .map(|object| {
                    let (_, beside) = match self {
                        Self::Jump => data.objects.choose(rng).expect("not empty"),
                        _ => object,
                    };
                    Request::Put(
                        object.0.clone(),
                        shift(*beside, 40.0, rng),
                        Attributes::default(),
                    )
                })
                .collect(),
            Self::Recreate => picks(keys)
                .flat_map(|object| [Request::Delete(object.0.clone()), put(object)])
                .collect(),
        }
    }
}

//! What a plain scan answers, for a cluster's answers to be compared with, bit for bit.
//!
//! It shares the distance, `Area::contains` and `Filter::passes` with the cluster, and nothing that
//! routes, prunes, ranks or merges.

mod questions;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use nearby_client::{
    Area, Counts, Hit, Id, Object, Order, Origin, Point, Query, Region, Search, Select, Tally,
};
use nearby_geo::EARTH_RADIUS_M;

pub use self::questions::{Kind, awkward_points};

/// Less than a degree of latitude is anywhere, on the sphere or the ellipsoid.
const DEGREE_MIN_M: f64 = 0.99 * EARTH_RADIUS_M * std::f64::consts::PI / 180.0;

/// A copy of one collection.
pub struct Oracle {
    collection: Id,
    /// From south to north.
    objects: Vec<Object>,
    points: HashMap<Id, Point>,
}

impl Oracle {
    pub fn new(collection: impl Into<Id>, mut objects: Vec<Object>) -> Self {
        objects.sort_by(|a, b| a.point.lat().total_cmp(&b.point.lat()));
        Self {
            collection: collection.into(),
            points: objects.iter().map(|o| (o.id.clone(), o.point)).collect(),
            objects,
        }
    }

    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    /// Fails unless these are the search's hits, in order. Write times are not compared.
    pub fn check_search(&self, search: &Search, hits: &[Hit]) -> Result<()> {
        let query = &search.query;
        let (from, area) = self.resolve(query)?;
        let from = from.or(area.centre()).context("nowhere to measure from")?;
        let limit = search.limit.map_or(usize::MAX, |limit| limit as usize);

        // Nothing beyond the radius or the last hit of a full list can be missing, and most of
        // that is told by its latitude alone.
        let reach_m = match (hits.get(limit - 1), search.order, &query.region) {
            (Some(last), Order::Nearest, _) => last.distance_m,
            (.., Region::Radius { radius_m }) => *radius_m,
            (.., Region::Box { height_m, .. }) => height_m / 2.0,
            _ => f64::INFINITY,
        };
        let band = reach_m / DEGREE_MIN_M + 1e-9;
        let south_of = |lat| self.objects.partition_point(|o| o.point.lat() < lat);
        let near = &self.objects[south_of(from.lat() - band)..south_of(from.lat() + band)];

        let measured = |object: &'_ Object| query.earth.distance_m(from, object.point);
        let mut ranked = Vec::from_iter(matching(near, query, &area).map(|o| (measured(o), o)));
        let rank = |a: &(f64, &Object), b: &(f64, &Object)| {
            let by_distance = match search.order {
                Order::Nearest => a.0.total_cmp(&b.0),
                Order::Farthest => b.0.total_cmp(&a.0),
            };
            by_distance.then_with(|| a.1.id.cmp(&b.1.id))
        };
        if ranked.len() > limit {
            ranked.select_nth_unstable_by(limit, rank);
            ranked.truncate(limit);
        }
        ranked.sort_unstable_by(rank);

        for (place, (hit, (distance_m, object))) in hits.iter().zip(&ranked).enumerate() {
            let expected = Hit {
                id: object.id.clone(),
                point: object.point,
                distance_m: *distance_m,
                attributes: match &search.select {
                    Select::All => object.attributes.clone(),
                    Select::None => Default::default(),
                    Select::Only(names) => object.attributes.only(|n| names.iter().any(|m| m == n)),
                },
                written_at_ms: hit.written_at_ms,
            };
            ensure!(
                *hit == expected,
                "hit {place} is {hit:?}, not {expected:?}, in {search:?}"
            );
        }
        let (found, expected) = (hits.len(), ranked.len());
        ensure!(
            found == expected,
            "{found} hits, not {expected}, in {search:?}"
        );
        Ok(())
    }

    /// Fails unless these are the tally's bins.
    pub fn check_tally(&self, tally: &Tally, counts: &Counts) -> Result<()> {
        let (_, area) = self.resolve(&tally.query)?;
        let mut expected = BTreeMap::new();
        for object in matching(&self.objects, &tally.query, &area) {
            let cell = tally.grid.map(|grid| grid.cell(object.point));
            let group = (tally.group_by.as_ref()).and_then(|name| object.attributes.get(name));
            let group = group.map(|group| format!("{group:?}"));
            *expected.entry((cell, group)).or_default() += 1;
        }
        let found = BTreeMap::from_iter(counts.bins.iter().map(|bin| {
            let group = (bin.group.as_ref()).map(|group| format!("{:?}", group.as_ref()));
            ((bin.cell, group), bin.count)
        }));
        ensure!(
            found == expected && found.len() == counts.bins.len(),
            "the bins are {:?}, not {expected:?}, in {tally:?}",
            counts.bins
        );
        Ok(())
    }

    fn resolve(&self, query: &Query) -> Result<(Option<Point>, Area)> {
        let from = query.from.as_ref().map(|from| match from {
            Origin::Point(point) => *point,
            Origin::Object(id) => self.points[id],
        });
        let centre = || from.context("the region has no centre");
        let area = match query.region {
            Region::Everywhere => Area::Everywhere,
            Region::Radius { radius_m } => Area::circle(centre()?, radius_m)?,
            Region::Ring { inner_m, outer_m } => Area::ring(centre()?, inner_m, outer_m)?,
            Region::Box { width_m, height_m } => Area::rect(centre()?, width_m, height_m)?,
            Region::Area(ref area) => area.clone(),
        };
        Ok((from, area))
    }
}

fn matching<'a>(
    objects: &'a [Object],
    query: &'a Query,
    area: &'a Area,
) -> impl Iterator<Item = &'a Object> {
    objects.iter().filter(|object| {
        !matches!(&query.from, Some(Origin::Object(id)) if *id == object.id)
            && (query.filter.as_ref()).is_none_or(|filter| filter.passes(&object.attributes))
            && area.contains(object.point, query.earth)
    })
}

#[test]
fn a_gap_a_double_and_a_wrong_order_are_caught() {
    let at = |lat| Point::new(lat, 0.0).unwrap();
    let objects =
        [("a", 1.0), ("b", 1.0), ("c", 2.0)].map(|(id, lat)| Object::new(id.into(), at(lat), 0));
    let oracle = Oracle::new("c", objects.to_vec());
    let search = Search {
        query: Query {
            from: Some(Origin::Point(at(0.0))),
            ..Query::all("c")
        },
        limit: Some(2),
        ..Search::default()
    };
    let passes = |places: &[usize]| {
        let hits = places.iter().map(|&place| Hit {
            id: objects[place].id.clone(),
            point: objects[place].point,
            distance_m: at(0.0).distance_m(objects[place].point),
            attributes: Default::default(),
            written_at_ms: 1,
        });
        oracle.check_search(&search, &Vec::from_iter(hits)).is_ok()
    };
    assert!(passes(&[0, 1]));
    for wrong in [&[0][..], &[0, 2], &[1, 0], &[0, 0], &[0, 1, 2]] {
        assert!(!passes(wrong), "{wrong:?}");
    }
}

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use nearby_geo::{Area, EARTH_RADIUS_M, Earth, Found, Grid, Index, Nearest, Point};
use rand::RngExt;

use crate::awkward::{Awkward, for_seeds};
use crate::lon_lat;

/// An index, and the same objects in a plain map.
#[derive(Default)]
struct Pair {
    index: Index,
    plain: BTreeMap<u32, Point>,
}

impl Pair {
    fn put(&mut self, slot: u32, point: Point) {
        match self.plain.insert(slot, point) {
            Some(_) => self.index.update(slot, point),
            None => self.index.insert(slot, point),
        }
    }

    fn remove(&mut self, slot: u32) {
        if self.plain.remove(&slot).is_some() {
            self.index.remove(slot);
        }
    }

    fn nearest(&self, query: &Nearest, accept: impl FnMut(u32, f64) -> bool) -> Vec<Found> {
        let mut found = Vec::new();
        self.index
            .nearest(query, accept, |a, b| a.cmp(&b), &mut found);
        found
    }

    fn scan(&self, query: &Nearest, accept: impl Fn(u32) -> bool) -> Vec<Found> {
        let sign = if query.farthest { -1.0 } else { 1.0 };
        let mut found: Vec<Found> = (self.plain.iter())
            .filter(|&(slot, point)| accept(*slot) && query.area.contains(*point, query.earth))
            .map(|(&slot, &point)| Found {
                slot,
                point,
                distance_m: query.earth.distance_m(query.from, point),
            })
            .filter(|found| {
                query
                    .start_m
                    .is_none_or(|start_m| sign * found.distance_m >= sign * start_m)
            })
            .collect();
        found.sort_by(|a, b| (sign * a.distance_m).total_cmp(&(sign * b.distance_m)));
        found.truncate(query.limit);
        found
    }

    fn check_area(&self, area: &Area, earth: Earth) {
        let mut visited = Vec::new();
        self.index.for_each_in(area, earth, |slot, point| {
            visited.push((slot, point));
            ControlFlow::Continue(())
        });
        visited.sort_by_key(|entry| entry.0);
        let expected = self.plain.iter().map(|(slot, point)| (*slot, *point));
        let expected = Vec::from_iter(expected.filter(|entry| area.contains(entry.1, earth)));
        assert!(
            visited == expected,
            "{} of {} in {area:?} on {earth:?}",
            visited.len(),
            expected.len()
        );
    }

    fn check_a_search(&self, awkward: &mut Awkward, place: Point, spread_m: f64) {
        let (centre, size_m) = (
            awkward.near(place, spread_m),
            spread_m * awkward.scale(0.01, 3.0),
        );
        let (earth, any) = (awkward.earth(), awkward.place());
        let member = self
            .plain
            .range(awkward.rng.random_range(0..500)..)
            .next()
            .map_or(any, |entry| *entry.1);
        let area = match awkward.rng.random_range(0..6) {
            0 => Area::Everywhere,
            1 => Area::circle(centre, earth.distance_m(centre, member)).unwrap(),
            _ => awkward.area(centre, size_m),
        };
        self.check_area(&area, earth);

        let antipode = awkward.at_distance(centre, EARTH_RADIUS_M * std::f64::consts::PI);
        let from = awkward.pick(&[centre, centre, centre, member, any, antipode]);
        let query = Nearest {
            from,
            area: &area,
            earth,
            limit: awkward.pick(&[0, 1, 2, 20, 20, 127, 300, usize::MAX]),
            farthest: awkward.one_in(4),
            start_m: awkward.one_in(3).then(|| earth.distance_m(from, member)),
            warm: None,
        };
        let every = awkward.pick(&[1, 1, 10]);
        let accept = |slot: u32| slot.is_multiple_of(every);
        assert!(
            self.nearest(&query, |slot, _| accept(slot)) == self.scan(&query, accept),
            "{query:?}"
        );
    }
}

fn query(from: Point, area: &Area, limit: usize) -> Nearest<'_> {
    Nearest {
        from,
        area,
        earth: Earth::Sphere,
        limit,
        farthest: false,
        start_m: None,
        warm: None,
    }
}

/// Checks that crowds at these places, deep in the tree, are not pruned from the area.
pub fn check_pruning(area: &Area, places: &[(f64, f64)]) {
    for &(lon, lat) in places {
        let mut pair = Pair::default();
        (0..200).for_each(|slot| pair.put(slot, lon_lat(if slot == 0 { 33.0 } else { lon }, lat)));
        pair.check_area(area, Earth::Sphere);
    }
}

#[test]
fn searches_equal_a_scan_while_objects_come_move_and_go() {
    for_seeds(120, |awkward| {
        let (place, spread_m) = (awkward.place(), awkward.scale(0.1, 4e7));
        let slots = awkward.pick(&[20, 60, 600, 2000]);
        let mut pair = Pair::default();
        for removing in [0.0, 0.2, 0.97, 0.1] {
            for _ in 0..2 * slots {
                let slot = awkward.rng.random_range(0..slots);
                let point = match (awkward.rng.random_range(0..40), pair.plain.get(&slot)) {
                    (0, _) => awkward.place(),
                    (1..6, _) => place,
                    (6..20, Some(&old)) => awkward.near(old, spread_m / 20.0),
                    _ => awkward.near(place, spread_m),
                };
                if awkward.rng.random_bool(removing) {
                    pair.remove(slot)
                } else {
                    pair.put(slot, point)
                }
            }
            assert_eq!(pair.index.len(), pair.plain.len());
            assert!(
                pair.plain
                    .iter()
                    .all(|(slot, point)| pair.index.position(*slot) == *point)
            );
            (0..10).for_each(|_| pair.check_a_search(awkward, place, spread_m));
        }
    });
}

#[test]
fn a_loaded_index_equals_a_scan_before_and_after_it_settles() {
    for_seeds(60, |awkward| {
        let (place, spread_m) = (awkward.place(), awkward.scale(0.001, 4e7));
        let slots = awkward.pick(&[20, 100, 1500]);
        let mut pair = Pair::default();
        for slot in 0..slots {
            let (near, any) = (awkward.near(place, spread_m), awkward.place());
            let point = awkward.pick(&[near, near, near, place, any]);
            pair.index.append(point);
            pair.plain.insert(slot, point);
            pair.put(slot / 2, awkward.near(place, spread_m));
        }
        pair.put(slots, place);
        pair.remove(slots);
        (0..3).for_each(|_| pair.check_a_search(awkward, place, spread_m));
        match awkward.rng.random_range(0..3) {
            0 => pair.index.settle(),
            1 => pair.put(2 * slots, place),
            _ => pair.remove(0),
        }
        for step in [3, 2, 1] {
            (0..4).for_each(|_| pair.check_a_search(awkward, place, spread_m));
            assert_eq!(pair.index.len(), pair.plain.len());
            for slot in (0..slots).step_by(step) {
                pair.remove(slot);
                pair.put(slot / 3, awkward.near(place, spread_m));
            }
        }
    });
}

#[test]
fn pages_list_each_object_once_among_ties_and_filters() {
    for_seeds(60, |awkward| {
        let (place, spread_m) = (awkward.place(), awkward.scale(1.0, 5e5));
        let mut pair = Pair::default();
        let mut point = place;
        for at in 0..1500 {
            // Some crowd on one coordinate, and all arrive out of order.
            if !(200..500).contains(&at) && !awkward.one_in(5) {
                point = awkward.near(place, spread_m);
            }
            pair.put(at * 7919 % 1500, point);
        }
        let (from, every) = (awkward.near(place, spread_m), awkward.pick(&[1, 10]));
        let area = Area::circle(from, spread_m * awkward.scale(0.1, 3.0)).unwrap();
        let passes = |slot: u32| slot.is_multiple_of(every);
        let mut page = query(from, &area, usize::MAX);
        let expected = pair.scan(&page, passes);

        page.limit = awkward.pick(&[1, 20, 150]);
        let mut listed: Vec<Found> = Vec::new();
        loop {
            let last = listed.last().map(|last| (last.distance_m, last.slot));
            page.start_m = last.map(|last| last.0);
            let mut offered = BTreeSet::new();
            let found = pair.nearest(&page, |slot, distance_m| {
                assert!(offered.insert(slot), "{slot} was offered twice");
                passes(slot) && Some((distance_m, slot)) > last
            });
            listed.extend(&found);
            if found.len() < page.limit {
                break;
            }
        }
        assert!(listed == expected, "{page:?}");
    });
}

#[test]
fn reported_searches_find_what_they_should() {
    let slots = |points: &[(f64, f64)], (lon, lat), radius_m, limit| {
        let area = Area::circle(lon_lat(lon, lat), radius_m).unwrap();
        let mut pair = Pair::default();
        (0..)
            .zip(points)
            .for_each(|(slot, &(lon, lat))| pair.put(slot, lon_lat(lon, lat)));
        Vec::from_iter(
            pair.nearest(&query(lon_lat(lon, lat), &area, limit), |_, _| true)
                .iter()
                .map(|found| found.slot),
        )
    };
    assert_eq!(slots(&[(-78.45, 38.13)], (72.8, 19.13), 5e7, 10), [0]);
    let arctic = [(-4.95211958885, 85.0), (11.25, 85.0511)];
    assert_eq!(slots(&arctic, arctic[0], 156_544.0, 10), [0, 1]);
    assert_eq!(
        slots(&[(139.2669926, -89.98289386)], (0.0, -90.0), 2000.0, 10),
        [0]
    );
    let two = [(-122.4194, 37.7749), (-122.4133, 37.7765)];
    assert_eq!(slots(&two, (-122.4074, 37.7879), 5000.0, 10), [1, 0]);
    assert_eq!(slots(&two, (-122.4074, 37.7879), 5000.0, 1), [1]);
    let sicily = [(13.361389, 38.115556), (15.0, 37.0)];
    assert_eq!(slots(&sicily, sicily[0], 0.0, 10), [0]);
}

#[test]
fn refused_objects_do_not_use_up_the_limit() {
    let mut pair = Pair::default();
    (0..1010).for_each(|slot| pair.put(slot, lon_lat(0.0, if slot < 1000 { 0.0 } else { 0.1 })));
    let found = pair.nearest(
        &query(lon_lat(0.0, 0.0), &Area::Everywhere, 10),
        |slot, _| slot >= 1000,
    );
    assert!(found.iter().map(|found| found.slot).eq(1000..1010));
}

#[test]
fn a_search_looks_at_few_objects_even_on_a_late_page_or_from_afar() {
    for_seeds(1, |awkward| {
        let (mut pair, paris) = (Pair::default(), lon_lat(2.35, 48.85));
        (0..30_000).for_each(|slot| {
            pair.put(
                slot,
                awkward.at_distance(paris, f64::from(slot).sqrt() * 50.0),
            )
        });
        let first = query(paris, &Area::Everywhere, 20);
        let afar = Nearest {
            from: lon_lat(-177.65, -48.85),
            ..first
        };
        for query in [
            first,
            afar,
            Nearest {
                start_m: Some(7000.0),
                ..first
            },
            Nearest {
                farthest: true,
                ..first
            },
        ] {
            let mut offered = 0;
            let found = pair.nearest(&query, |_, _| {
                offered += 1;
                true
            });
            assert_eq!(found, pair.scan(&query, |_| true));
            assert!(offered < 500, "{offered} for {query:?}");
        }
    });
}

#[test]
fn cells_are_those_of_the_grid() {
    for_seeds(300, |awkward| {
        // Squares of every size, on and around the edge of a cell.
        let (mut pair, grid) = (Pair::default(), awkward.grid());
        let cell = grid.cell(awkward.place());
        let place = awkward.on_boundary(cell);
        let spread_m = place.distance_m(cell.centre()) * awkward.scale(0.001, 5.0);
        (0..1500).for_each(|slot| pair.put(slot, awkward.near(place, spread_m)));
        let area = match awkward.rng.random_range(0..3) {
            0 => Area::Everywhere,
            1 => Area::cells([cell]).unwrap(),
            _ => awkward.area(place, spread_m),
        };
        let mut cells = BTreeMap::new();
        pair.index
            .for_each_cell(&area, Earth::Sphere, grid, |slot, cell| {
                assert!(cells.insert(slot, cell).is_none())
            });
        for (slot, &point) in &pair.plain {
            let expected = area
                .contains(point, Earth::Sphere)
                .then(|| grid.cell(point));
            assert_eq!(cells.get(slot).copied(), expected, "{point} in {area:?}");
        }
    });
}

#[test]
fn a_crowd_on_the_antimeridian_has_the_cell_of_its_own_side() {
    for (lon, grid) in [(180.0, "s2:25"), (-180.0, "s2:25"), (180.0, "geohash:5")] {
        let (mut index, point) = (Index::default(), lon_lat(lon, 53.9655));
        let grid: Grid = grid.parse().unwrap();
        (0..200).for_each(|slot| index.insert(slot, point));
        let mut cells = BTreeSet::new();
        index.for_each_cell(&Area::Everywhere, Earth::Sphere, grid, |_, cell| {
            _ = cells.insert(cell)
        });
        assert_eq!(cells, [grid.cell(point)].into());
    }
}

#[test]
fn memory_follows_the_number_of_objects() {
    for_seeds(1, |awkward| {
        let (mut index, paris) = (Index::default(), lon_lat(2.35, 48.85));
        assert_eq!(index.memory_bytes(), 0);
        index.insert(0, paris);
        assert!(size_of::<Index>() + index.memory_bytes() <= 48);
        (1..50_000).for_each(|slot| {
            index.insert(
                slot,
                awkward.at_distance(paris, f64::from(slot).sqrt() * 50.0),
            )
        });
        assert!(
            index.memory_bytes() < 50_000 * 32,
            "{}",
            index.memory_bytes()
        );
        (1000..50_000).rev().for_each(|slot| index.remove(slot));
        assert!(
            index.memory_bytes() < 1000 * 200,
            "{}",
            index.memory_bytes()
        );
        (0..1000).for_each(|slot| index.remove(slot));
        assert_eq!(index.memory_bytes(), 0);
    });
}

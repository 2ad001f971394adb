//! Keeps the best candidates of one search, and the range of distances that can still rank.

use std::cmp::Ordering;

use smallvec::SmallVec;

use super::kernels::{self, BATCH};
use super::{Found, Nearest};
use crate::sphere::{Origin, haversine_above, haversine_below};
use crate::{Area, Earth, Point};

pub(super) struct Ranking<'a, Accept, Tie> {
    pub query: &'a Nearest<'a>,
    pub origin: Origin,
    /// Whether the area is no more than a range of distances, so that it needs no test of its own.
    pub concentric: bool,
    /// No object outside these haversines can rank.
    pub haversine_min: f64,
    pub haversine_max: f64,
    min_m: f64,
    max_m: f64,
    /// The number of candidates at which it pays to drop the worst.
    trim_at: usize,
    /// How many candidates there were when they were last in order.
    sorted_len: usize,
    accept: Accept,
    tie: Tie,
    found: &'a mut Vec<Found>,
}

impl<'a, Accept: FnMut(u32, f64) -> bool, Tie: Fn(u32, u32) -> Ordering> Ranking<'a, Accept, Tie> {
    pub fn new(query: &'a Nearest, accept: Accept, tie: Tie, found: &'a mut Vec<Found>) -> Self {
        let range_m = match *query.area {
            Area::Everywhere => Some((0.0, f64::INFINITY)),
            Area::Circle { centre, radius_m } if centre == query.from => Some((0.0, radius_m)),
            Area::Ring {
                centre,
                inner_m,
                outer_m,
            } if centre == query.from => Some((inner_m, outer_m)),
            _ => None,
        };
        let (mut min_m, mut max_m) = range_m.unwrap_or((0.0, f64::INFINITY));
        match query.start_m {
            Some(start_m) if query.farthest => max_m = max_m.min(start_m),
            Some(start_m) => min_m = min_m.max(start_m),
            None => {}
        }
        Ranking {
            query,
            origin: Origin::new(query.from),
            concentric: range_m.is_some(),
            haversine_min: haversine_below(query.earth.sphere_min_m(min_m)),
            haversine_max: haversine_above(query.earth.sphere_max_m(max_m)),
            min_m,
            max_m,
            trim_at: query.limit,
            sorted_len: 0,
            accept,
            tie,
            found,
        }
    }

    /// Offers an object of which nothing is known yet.
    pub fn consider(&mut self, slot: u32, point: Point) {
        let haversine = self.origin.haversine(point.lat, point.lon);
        if (self.haversine_min..=self.haversine_max).contains(&haversine) {
            self.offer(slot, point, haversine, self.concentric);
        }
    }

    #[inline(always)]
    pub fn offer(&mut self, slot: u32, point: Point, haversine: f64, surely_in_area: bool) {
        let Nearest {
            from, area, earth, ..
        } = *self.query;
        if !surely_in_area && !area.contains(point, earth) {
            return;
        }
        let distance_m = match earth {
            Earth::Sphere => self.origin.finish_m(point, haversine),
            _ => earth.distance_m(from, point),
        };
        if (self.min_m..=self.max_m).contains(&distance_m) && (self.accept)(slot, distance_m) {
            self.found.push(Found {
                slot,
                point,
                distance_m,
            });
        }
    }

    /// Once the limit is reached, narrows the range to the worst candidate that is kept. Objects at
    /// that very distance stay in range, since they may win the tie.
    #[inline]
    pub fn trim(&mut self) {
        if self.found.len() < self.trim_at {
            return;
        }
        let Nearest {
            limit,
            earth,
            farthest,
            ..
        } = *self.query;
        self.keep_best();
        self.trim_at = limit + limit / 4 + 1;
        let worst_m = self.found[limit - 1].distance_m;
        if farthest {
            (self.min_m, self.haversine_min) =
                (worst_m, haversine_below(earth.sphere_min_m(worst_m)));
        } else {
            (self.max_m, self.haversine_max) =
                (worst_m, haversine_above(earth.sphere_max_m(worst_m)));
        }
    }

    pub fn finish(mut self) {
        if self.found.len() > self.query.limit {
            self.keep_best();
        }
        if self.found.len() != self.sorted_len {
            sort(self.found, usize::MAX, self.query.farthest, &self.tie);
        }
    }

    /// Leaves `limit` candidates, with the worst one last.
    fn keep_best(&mut self) {
        let Nearest {
            limit, farthest, ..
        } = *self.query;
        if self.found.len() <= BATCH {
            sort(self.found, limit, farthest, &self.tie);
            self.sorted_len = limit;
        } else {
            self.found
                .select_nth_unstable_by(limit - 1, |a, b| order(a, b, farthest, &self.tie));
            self.sorted_len = 0;
        }
        self.found.truncate(limit);
    }
}

#[inline]
fn order(a: &Found, b: &Found, farthest: bool, tie: &impl Fn(u32, u32) -> Ordering) -> Ordering {
    let by_distance = a.distance_m.total_cmp(&b.distance_m);
    (if farthest {
        by_distance.reverse()
    } else {
        by_distance
    })
    .then_with(|| tie(a.slot, b.slot))
}

/// Puts the best `limit` first, in order, and may drop the rest.
fn sort(found: &mut Vec<Found>, limit: usize, farthest: bool, tie: &impl Fn(u32, u32) -> Ordering) {
    const POSITION: i32 = BATCH as i32 - 1;
    let len = found.len();
    if !(2..=BATCH).contains(&len) {
        return found.sort_unstable_by(|a, b| order(a, b, farthest, tie));
    }
    // A key is the top bits of a distance and then a position. Keys settle nearly every comparison.
    let (mut keys, mut sorted) = ([0; BATCH], [0; BATCH]);
    for ((key, candidate), position) in keys.iter_mut().zip(&*found).zip(0..) {
        let rough = (candidate.distance_m.to_bits() >> 32) as i32 ^ -i32::from(farthest);
        *key = rough & !POSITION | position;
    }
    kernels::sort(&keys, len, &mut sorted);

    let candidate = |key: &i32| &found[(key & POSITION) as usize];
    let mut done = 0;
    for run in sorted[..len].chunk_by_mut(|a, b| a | POSITION == b | POSITION) {
        if run.len() > 1 {
            run.sort_unstable_by(|a, b| order(candidate(a), candidate(b), farthest, tie));
        }
        done += run.len();
        if done >= limit {
            break;
        }
    }
    let best: SmallVec<[Found; BATCH]> = sorted[..len.min(limit)]
        .iter()
        .map(|key| *candidate(key))
        .collect();
    found.clear();
    found.extend_from_slice(&best);
}

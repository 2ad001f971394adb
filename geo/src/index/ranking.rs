//! Keeps the best candidates of one search, and the range of distances that can still rank.

use std::cmp::Ordering;

use super::kernels::{self, Batch, RANKED_MAX};
use super::{Found, Nearest, Warm};
use crate::sphere::{Origin, haversine_above, haversine_below};
use crate::{Area, Earth};

/// The candidates that a thread keeps room for between searches.
const RETAINED_MAX: usize = 1 << 15;

/// Objects that may rank, and room to sort them.
#[derive(Default)]
pub(super) struct Candidates {
    found: Vec<Found>,
    keys: Vec<i64>,
}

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
    /// The last candidate that ranks, once the limit is reached.
    worst: Option<Found>,
    accept: Accept,
    tie: Tie,
    candidates: &'a mut Candidates,
    /// The best so far, in order. `candidates` holds those that came since.
    best: &'a mut Vec<Found>,
}

impl<'a, Accept: FnMut(u32, f64) -> bool, Tie: Fn(u32, u32) -> Ordering> Ranking<'a, Accept, Tie> {
    #[inline]
    pub fn new(
        query: &'a Nearest,
        accept: Accept,
        tie: Tie,
        candidates: &'a mut Candidates,
        best: &'a mut Vec<Found>,
    ) -> Self {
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
            worst: None,
            accept,
            tie,
            candidates,
            best,
        }
    }

    /// How many objects have been accepted and not yet dropped.
    pub fn len(&self) -> usize {
        self.best.len() + self.candidates.found.len()
    }

    /// Leaves out the objects whose haversines are above `end`.
    #[inline]
    pub fn offer(&mut self, batch: &mut Batch, end: f64, surely_in_area: bool) {
        let Nearest {
            from, area, earth, ..
        } = *self.query;
        let haversines = self.haversine_min..=self.haversine_max.min(end);
        if let Some(Warm(warm)) = self.query.warm {
            warm(batch.slots());
        }
        kernels::measure(&self.origin, batch);
        for (slot, point, haversine) in batch.iter() {
            if !haversines.contains(&haversine) || !surely_in_area && !area.contains(point, earth) {
                continue;
            }
            let distance_m = match earth {
                Earth::Sphere => self.origin.finish_m(point, haversine),
                _ => earth.distance_m(from, point),
            };
            let loses_tie = |worst: Found| {
                worst.distance_m == distance_m && (self.tie)(slot, worst.slot).is_gt()
            };
            if (self.min_m..=self.max_m).contains(&distance_m)
                && !self.worst.is_some_and(loses_tie)
                && (self.accept)(slot, distance_m)
            {
                self.candidates.found.push(Found {
                    slot,
                    point,
                    distance_m,
                });
            }
        }
    }

    /// Once the limit is reached, narrows the range to the worst candidate that ranks. Objects at that
    /// very distance stay in range, since they may win the tie.
    #[inline]
    pub fn trim(&mut self) {
        if self.len() < self.trim_at {
            return;
        }
        let Nearest {
            limit,
            earth,
            farthest,
            ..
        } = *self.query;
        self.keep_best();
        self.trim_at = limit + limit / 2 + 1;
        let worst = *self.worst.insert(self.best[limit - 1]);
        if farthest {
            self.min_m = worst.distance_m;
            self.haversine_min = haversine_below(earth.sphere_min_m(self.min_m));
        } else {
            self.max_m = worst.distance_m;
            self.haversine_max = haversine_above(earth.sphere_max_m(self.max_m));
        }
    }

    pub fn finish(mut self) {
        if !self.candidates.found.is_empty() {
            self.keep_best();
        }
        if self.candidates.found.capacity() > RETAINED_MAX {
            *self.candidates = Candidates::default();
        }
    }

    /// Merges the candidates into `best`.
    fn keep_best(&mut self) {
        const POSITION: i64 = u32::MAX as i64;
        let Nearest {
            limit, farthest, ..
        } = *self.query;
        let Candidates { found, keys } = self.candidates;
        found.append(self.best);

        // A key is the top half of a distance and then a position. Keys settle nearly every comparison.
        keys.clear();
        keys.extend(found.iter().zip(0..).map(|(found, position)| {
            let rough = found.distance_m.to_bits() as i64 ^ -i64::from(farthest);
            rough & !POSITION | position
        }));
        if keys.len() > RANKED_MAX && keys.len() > limit {
            let last = *keys.select_nth_unstable(limit - 1).1 | POSITION;
            keys.retain(|key| *key <= last);
        }
        if keys.len() > RANKED_MAX {
            keys.sort_unstable();
        } else {
            kernels::sort(keys);
        }

        let candidate = |key: &i64| &found[(key & POSITION) as usize];
        let order = |a: &i64, b: &i64| {
            let (a, b) = (candidate(a), candidate(b));
            let nearer = a.distance_m.total_cmp(&b.distance_m);
            (if farthest { nearer.reverse() } else { nearer })
                .then_with(|| (self.tie)(a.slot, b.slot))
        };
        let mut left = limit;
        for run in keys.chunk_by_mut(|a, b| a | POSITION == b | POSITION) {
            let kept = run.len().min(left);
            if run.len() > 1 {
                run.select_nth_unstable_by(kept - 1, order)
                    .0
                    .sort_unstable_by(order);
            }
            left -= kept;
            if left == 0 {
                break;
            }
        }
        self.best
            .extend(keys.iter().take(limit).map(|key| *candidate(key)));
        found.clear();
    }
}

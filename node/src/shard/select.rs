//! Searches and counts within one store. Filters and expiry apply inside the index's walk.

use std::{
    cell::Cell,
    hint::black_box,
    ops::{BitXor, ControlFlow},
    time::Instant,
};

use foldhash::HashSet;
use nearby_geo::{Area, Found, Nearest, Warm};
use nearby_proto::{
    model::{Hit, Order},
    shard::{Bins, Counting, Ranking, Selection},
};

use super::store::Store;

/// A brief read returns, and passes over, at most about this many objects: some 100 µs of work.
pub const BRIEF_OBJECTS: usize = 2048;
/// And its filter makes at most this many comparisons for each.
const BRIEF_COMPARISONS: usize = 32;

/// How long a read may hold its shard.
#[derive(Clone, Copy)]
pub enum Effort {
    /// Briefly enough for an async thread.
    Brief,
    Until(Instant),
}

impl Effort {
    /// Whether a read that has done this much must give up. Call it for each count in turn.
    #[inline]
    fn is_spent(self, objects: usize) -> bool {
        objects.is_multiple_of(BRIEF_OBJECTS)
            && match self {
                Self::Brief => true,
                Self::Until(deadline) => Instant::now() >= deadline,
            }
    }

    pub fn allows(self, objects: usize) -> bool {
        matches!(self, Self::Until(_)) || objects <= BRIEF_OBJECTS
    }

    fn allows_filter(self, selection: &Selection) -> bool {
        let filter = selection.filter.as_ref();
        matches!(self, Self::Until(_))
            || filter.is_none_or(|f| f.comparisons() <= BRIEF_COMPARISONS)
    }
}

thread_local! {
    /// Kept between brief searches, so that they allocate only their hits.
    static FOUND: Cell<Vec<Found>> = const { Cell::new(Vec::new()) };
}

/// The best hits and how many objects were weighed, or `None` if the effort did not suffice.
pub fn search(
    store: &Store,
    ranking: &Ranking,
    now_ms: u64,
    effort: Effort,
) -> Option<(Vec<Hit>, u64)> {
    let selection = &ranking.selection;
    if !effort.allows_filter(selection) {
        return None;
    }
    let wanted = ranking.limit.map_or(usize::MAX, |limit| limit as usize);
    let sieve = Sieve::new(store, selection, now_ms);
    let warm = |slots: &[u32]| sieve.warm(slots);
    let query = Nearest {
        from: ranking.from,
        area: &selection.area,
        earth: selection.earth,
        limit: match effort.allows(wanted) {
            true => wanted,
            false => BRIEF_OBJECTS,
        },
        farthest: ranking.order == Order::Farthest,
        start_m: ranking.after.as_ref().map(|after| after.0),
        warm: (!sieve.passes_all).then_some(Warm(&warm)),
    };
    let takes_all = sieve.passes_all && ranking.after.is_none();
    let (mut weighed, mut refused, mut gave_up) = (0, 0, false);
    let accept = |slot, distance_m| {
        weighed += 1;
        if takes_all {
            return true;
        }
        if gave_up {
            // The quickest way out is to fill a short list, or to leave an endless one empty.
            return query.limit != usize::MAX;
        }
        let passes = sieve.passes(slot)
            && (ranking.after.is_none() || ranking.is_on_page(distance_m, &store.row(slot).id));
        refused += usize::from(!passes);
        gave_up = !passes && effort.is_spent(refused);
        passes
    };
    let by_id = |a, b| store.row(a).id.cmp(&store.row(b).id);
    let mut found = FOUND.take();
    store.index().nearest(&query, accept, by_id, &mut found);

    let is_cut_short = found.len() == query.limit && query.limit < wanted;
    let hits = (!gave_up && !is_cut_short).then(|| {
        // A loop this short has all the rows' cache misses in flight at once.
        black_box(
            found
                .iter()
                .map(|found| store.row(found.slot).written_at_ms)
                .fold(0, BitXor::bitxor),
        );
        let hits = found.iter().map(|found| {
            let row = store.row(found.slot);
            Hit {
                id: row.id.clone(),
                point: found.point,
                distance_m: found.distance_m,
                attributes: ranking.chosen(store.attributes(found.slot)),
                written_at_ms: row.written_at_ms,
            }
        });
        (hits.collect(), weighed)
    });
    if matches!(effort, Effort::Brief) {
        FOUND.set(found);
    }
    hits
}

/// Counts the selected objects but for those in the given slots, unless the effort does not suffice.
pub fn count<'a>(
    store: &'a Store,
    counting: &Counting,
    except: &HashSet<u32>,
    now_ms: u64,
    effort: Effort,
) -> Option<Bins<'a>> {
    if !effort.allows_filter(&counting.selection) {
        return None;
    }
    let Selection { area, earth, .. } = &counting.selection;
    let sieve = Sieve::new(store, &counting.selection, now_ms);
    let mut bins = Bins::default();
    let is_plain = sieve.passes_all && counting.grid.is_none() && counting.group_by.is_none();
    if is_plain && matches!(area, Area::Everywhere) {
        bins.add(None, None, u64::from(store.len()) - except.len() as u64);
        return Some(bins);
    }

    let mut add = |slot, cell| {
        if sieve.passes(slot) && (except.is_empty() || !except.contains(&slot)) {
            bins.add(cell, counting.group(store.attributes(slot)), 1);
        }
    };
    let mut finished = true;
    match counting.grid {
        Some(_) if !effort.allows(store.len() as usize) => return None,
        Some(grid) => {
            (store.index()).for_each_cell(area, *earth, grid, |slot, cell| add(slot, Some(cell)));
        }
        None => {
            let mut visited = 0;
            store.index().for_each_in(area, *earth, |slot, _| {
                add(slot, None);
                visited += 1;
                finished = !effort.is_spent(visited);
                match finished {
                    true => ControlFlow::Continue(()),
                    false => ControlFlow::Break(()),
                }
            });
        }
    }
    finished.then_some(bins)
}

/// Decides on objects that lie in a selection's area.
struct Sieve<'a> {
    store: &'a Store,
    selection: &'a Selection,
    now_ms: u64,
    any_expired: bool,
    passes_all: bool,
}

impl<'a> Sieve<'a> {
    #[inline]
    fn new(store: &'a Store, selection: &'a Selection, now_ms: u64) -> Self {
        let any_expired = store.has_expired(now_ms);
        Self {
            store,
            selection,
            now_ms,
            any_expired,
            passes_all: !any_expired && selection.admits_all(),
        }
    }

    /// Reads what [`passes`](Self::passes) will, in loops so short that the cache misses overlap.
    fn warm(&self, slots: &[u32]) {
        let (store, slots) = (self.store, slots.iter());
        if self.selection.filter.is_some() {
            let packed = slots.clone().map(|&slot| store.attributes(slot).bytes());
            black_box(packed.clone().map(<[u8]>::len).sum::<usize>());
            black_box(packed.filter_map(<[u8]>::last).fold(0, BitXor::bitxor));
        }
        if self.selection.written_since_ms > 0 {
            let times = slots.map(|&slot| store.row(slot).written_at_ms);
            black_box(times.fold(0, BitXor::bitxor));
        }
    }

    #[inline]
    fn passes(&self, slot: u32) -> bool {
        if self.passes_all {
            return true;
        }
        let row = self.store.row(slot);
        let written_at_ms = || row.written_at_ms;
        (self.selection).admits(&row.id, written_at_ms, self.store.attributes(slot))
            && !(self.any_expired && self.store.is_expired(slot, self.now_ms))
    }
}

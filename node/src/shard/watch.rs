//! Notes which objects come and go while a count runs over several shards.
//!
//! A watch belongs to one replica and is not replicated. A count whose watch is lost starts again.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use nearby_proto::{model::Id, shard::Mark};
use parking_lot::Mutex;

/// The most events that one watch keeps.
const EVENTS_MAX: usize = 1 << 19;

#[derive(Default)]
pub struct Watches(Mutex<HashMap<Id, Watch>>);

struct Watch {
    id: u64,
    until_ms: u64,
    /// The longest that any count has asked for.
    keep_ms: u64,
    /// The position of the first event.
    first: u64,
    events: VecDeque<Event>,
}

struct Event {
    id: Id,
    motion: Motion,
    at_ms: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Motion {
    Came,
    Left,
}

impl Watches {
    pub fn start(&self, collection: &Id, for_ms: u64, now_ms: u64) -> Mark {
        let mut watches = self.0.lock();
        if watches.len() == watches.capacity() {
            watches.retain(|_, watch| now_ms <= watch.until_ms);
        }
        let watch = watches.entry(collection.clone()).or_insert_with(|| Watch {
            id: rand::random(),
            until_ms: 0,
            keep_ms: 0,
            first: 0,
            events: VecDeque::new(),
        });
        watch.until_ms = watch.until_ms.max(now_ms + for_ms);
        watch.keep_ms = watch.keep_ms.max(for_ms);
        watch.mark()
    }

    #[inline]
    pub fn note(&mut self, collection: &Id, id: &Id, motion: Motion, now_ms: u64) {
        let watches = self.0.get_mut();
        let Some(watch) = watches.get_mut(collection) else {
            return;
        };
        if watch.until_ms < now_ms {
            watches.remove(collection);
            return;
        }
        watch.events.push_back(Event {
            id: id.clone(),
            motion,
            at_ms: now_ms,
        });
        while watch.events.len() > EVENTS_MAX || watch.events[0].at_ms + watch.keep_ms < now_ms {
            watch.events.pop_front();
            watch.first += 1;
        }
    }

    /// Ends the watch of a collection whose objects all go at once.
    pub fn end(&mut self, collection: &Id) {
        self.0.get_mut().remove(collection);
    }

    pub fn sweep(&mut self, now_ms: u64) {
        self.0.get_mut().retain(|_, watch| now_ms <= watch.until_ms);
    }

    /// The objects that came since a mark, and the present mark.
    pub fn came(&self, collection: &Id, since: Mark) -> Option<(HashSet<Id>, Mark)> {
        let watches = self.0.lock();
        let watch = watches.get(collection)?;
        let came = watch.since(since)?.filter(|e| e.motion == Motion::Came);
        Some((came.map(|event| event.id.clone()).collect(), watch.mark()))
    }

    /// The objects that were here from one mark to the other, and have left since.
    pub fn left(&self, collection: &Id, from: Mark, to: Mark) -> Option<Vec<Id>> {
        let watches = self.0.lock();
        let events = watches.get(collection)?.since(from)?;
        let mut seen = HashSet::default();
        let firsts = (from.position..)
            .zip(events)
            .filter(|(_, e)| seen.insert(&e.id));
        let left = firsts.filter(|(at, event)| *at >= to.position && event.motion == Motion::Left);
        Some(left.map(|(_, event)| event.id.clone()).collect())
    }
}

impl Watch {
    fn mark(&self) -> Mark {
        Mark {
            watch: self.id,
            position: self.first + self.events.len() as u64,
        }
    }

    fn since(&self, mark: Mark) -> Option<impl Iterator<Item = &Event>> {
        let skipped = mark.position.checked_sub(self.first)? as usize;
        (mark.watch == self.id).then(|| self.events.range(skipped..))
    }
}

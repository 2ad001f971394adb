//! Each shard's part in a change to a whole collection, and the collection's expiry.
//!
//! A frozen home starts no task for the collection. Once all homes have seen their running tasks
//! end, no object of it is in transit, so clearing every shard leaves nothing to come back.

use std::collections::BTreeMap;

use nearby_proto::{
    map::ShardId,
    model::{Change, Id, Key, Object, Write},
    shard::{Task, Verdict},
};
use serde::{Deserialize, Serialize};

use super::{
    Shard,
    home::{Errand, Stage},
    message::{Direction, Message},
    receipts::Stub,
};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Freezes {
    phases: BTreeMap<Id, Phase>,
    /// Verdicts that callers get at the collection's next thaw.
    withheld: BTreeMap<Id, Vec<(Stub, Verdict)>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Phase {
    /// This many errands are still running.
    Frozen(usize),
    /// Thawed, with this many of the new objects still to place.
    Refilling(usize),
}

impl Shard {
    /// Whether the collection has expired, and only waits to be cleared.
    #[inline]
    pub(super) fn has_expired(&self, collection: &Id, now_ms: u64) -> bool {
        let expiry = self.collection_expiries.get(collection);
        expiry.is_some_and(|&at_ms| at_ms <= now_ms)
    }

    /// Whether writes to the collection must wait for a thaw.
    #[inline]
    pub(super) fn is_held_up(&self, collection: &Id) -> bool {
        matches!(self.freezes.phases.get(collection), Some(Phase::Frozen(_)))
            || self.has_expired(collection, self.now_ms)
    }

    pub(super) fn follow(&mut self, collection: &Id, direction: Direction) {
        match direction {
            Direction::Freeze => {
                let lines = self.home.lines().filter(|(line, _)| line.1 == *collection);
                let running = lines.filter(|(_, queue)| queue[0].stage != Stage::Waiting);
                self.enter_phase(collection, Phase::Frozen(running.count()));
            }
            Direction::Clear => {
                let had_objects = self.stores.take(collection).has_live(self.now_ms);
                self.home.directories.remove(collection);
                self.memos.clear(collection);
                self.watches.end(collection);
                self.tell_coordinator(collection, had_objects);
            }
            Direction::Thaw {
                expires_at_ms,
                epoch,
                objects,
            } => {
                match expires_at_ms {
                    Some(at_ms) => self.collection_expiries.insert(collection.clone(), at_ms),
                    None => self.collection_expiries.remove(collection),
                };
                self.thaw(collection, epoch, objects);
            }
        }
    }

    /// An errand that other shards took part in has ended.
    pub(super) fn errand_ended(&mut self, collection: &Id) {
        if let Some(&Phase::Frozen(running)) = self.freezes.phases.get(collection) {
            self.enter_phase(collection, Phase::Frozen(running - 1));
        }
    }

    pub(super) fn refill_ended(&mut self, collection: &Id) {
        if let Some(&Phase::Refilling(left)) = self.freezes.phases.get(collection) {
            self.enter_phase(collection, Phase::Refilling(left - 1));
        }
    }

    /// A collection's expiry goes with its last object, as in Redis. Says whether the coordinator
    /// has been asked to look into that.
    pub(super) fn report_if_emptied(&mut self, collection: &Id) -> bool {
        let emptied = self.collection_expiries.contains_key(collection)
            && !self.home.directories.contains_key(collection);
        if emptied {
            let coordinator = self.homes.coordinator(collection);
            (self.post).send(coordinator, Message::Emptied(collection.clone()));
        }
        emptied
    }

    pub(super) fn answer_at_thaw(&mut self, collection: &Id, stub: Stub, verdict: Verdict) {
        let withheld = self.freezes.withheld.entry(collection.clone());
        withheld.or_default().push((stub, verdict));
    }

    fn thaw(&mut self, collection: &Id, epoch: u64, objects: Vec<(ShardId, Object)>) {
        self.enter_phase(collection, Phase::Refilling(objects.len()));
        for (stub, verdict) in self.freezes.withheld.remove(collection).unwrap_or_default() {
            self.receipts.settle(stub, verdict);
        }
        for (to, object) in objects {
            let key = Key::new(collection, &object.id);
            let line = self.line(&key);
            let errand = Errand {
                stub: None,
                epoch,
                to,
                task: Task::Write(Write::new(key, Change::Restore(Box::new(object)))),
                stage: Stage::Waiting,
            };
            self.home.join(line, errand);
        }
        if !self.is_held_up(collection) {
            let lines = self.home.lines().map(|(line, _)| line);
            let lines: Vec<_> = lines
                .filter(|line| line.1 == *collection)
                .cloned()
                .collect();
            lines.iter().for_each(|line| self.advance(line));
        }
    }

    /// Answers the coordinator as soon as the phase has nothing left to wait for.
    fn enter_phase(&mut self, collection: &Id, phase: Phase) {
        match phase {
            Phase::Refilling(0) => self.freezes.phases.remove(collection),
            _ => self.freezes.phases.insert(collection.clone(), phase),
        };
        if let Phase::Frozen(0) | Phase::Refilling(0) = phase {
            let has_objects = self.home.directories.contains_key(collection);
            self.tell_coordinator(collection, has_objects);
        }
    }

    fn tell_coordinator(&mut self, collection: &Id, found_objects: bool) {
        let followed = Message::Followed(collection.clone(), found_objects);
        self.post.send(self.homes.coordinator(collection), followed);
    }
}

//! What a shard knows as the home of objects: their owners, and the tasks that wait for them.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
};

use foldhash::HashMap;
use nearby_proto::{
    map::{Fingerprint, ShardId},
    model::Id,
    shard::Task,
};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    directory::{self, Directory},
    receipts::Stub,
};

/// Room for this many lines is kept when they have ended.
const LINES_ROOM: usize = 1024;

/// The tasks for one fingerprint of one collection run in order.
pub type Line = (Fingerprint, Id);

#[derive(Default)]
pub struct Home {
    /// None is empty.
    pub directories: BTreeMap<Id, Directory>,
    /// None is empty. Only the first errands of a line may be running, and the very first has their stage.
    lines: HashMap<Line, VecDeque<Errand>>,
    errands: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Errand {
    /// `None` for an object that refills a collection.
    pub stub: Option<Stub>,
    /// The map that chose `to`.
    pub epoch: u64,
    pub to: ShardId,
    pub task: Task,
    pub stage: Stage,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Waiting,
    /// One shard is being asked to do this many errands. These others may own the object if it does not.
    Visiting(usize, SmallVec<ShardId, 2>),
    /// A new object is on its way to its owner, which may serve it before the home hears back.
    Creating,
}

impl Home {
    pub fn errands(&self) -> usize {
        self.errands
    }

    /// In order, which is the same on every replica.
    pub fn lines(&self) -> impl Iterator<Item = (&Line, &VecDeque<Errand>)> {
        let mut lines = Vec::from_iter(&self.lines);
        lines.sort_unstable_by_key(|(line, _)| *line);
        lines.into_iter()
    }

    /// The shards that may own an object, each once.
    pub fn owners(&self, (fingerprint, collection): &Line) -> SmallVec<ShardId, 2> {
        let directory = self.directories.get(collection).into_iter();
        let mut owners: SmallVec<_, _> = directory.flat_map(|d| d.owners(*fingerprint)).collect();
        owners.dedup();
        owners
    }

    /// The shard most likely to own an object. With `None`, it is absent.
    #[inline]
    pub fn guess(&self, collection: &Id, fingerprint: Fingerprint) -> Option<ShardId> {
        let directory = self.directories.get(collection);
        let owner = directory.and_then(|directory| directory.owners(fingerprint).next());
        owner.or_else(|| {
            // A waiting errand's shard may hold an object that a drop has yet to clear there.
            let errand = &self.lines.get(&(fingerprint, collection.clone()))?[0];
            (errand.stage == Stage::Creating).then_some(errand.to)
        })
    }

    #[inline]
    pub fn warm(&self, collection: &Id, fingerprint: Fingerprint) {
        if let Some(directory) = self.directories.get(collection) {
            directory.warm(fingerprint);
        }
    }

    /// Whether an object is absent, and no task is about it.
    #[inline]
    pub fn is_vacant(&self, collection: &Id, fingerprint: Fingerprint) -> bool {
        !self.lines.contains_key(&(fingerprint, collection.clone()))
            && self.guess(collection, fingerprint).is_none()
    }

    /// At least `limit` entries from a fingerprint on, and the fingerprint to go on from.
    pub fn page(
        &self,
        collection: &Id,
        from: Fingerprint,
        limit: usize,
    ) -> (Vec<(Fingerprint, ShardId)>, Option<Fingerprint>) {
        let directory = self.directories.get(collection).into_iter();
        let mut rest = directory.flat_map(|d| d.from(from)).peekable();
        let mut page: Vec<_> = rest.by_ref().take(limit.max(1)).collect();
        while let Some(tie) = rest.next_if(|next| page.last().is_some_and(|l| l.0 == next.0)) {
            page.push(tie);
        }
        let next = rest.next().map(|entry| entry.0);
        let on_page = |fingerprint| from <= fingerprint && next.is_none_or(|n| fingerprint < n);
        let new = self
            .creations()
            .filter(|(line, _)| line.1 == *collection && on_page(line.0));
        page.extend(new.map(|(line, owner)| (line.0, owner)));
        page.sort();
        (page, next)
    }

    /// The first names after the given one of the collections that have objects at home here.
    pub fn collections(
        &self,
        after: Option<&Id>,
        limit: usize,
        is_listed: impl Fn(&Id) -> bool,
    ) -> Vec<Id> {
        let first = after.map_or(Bound::Unbounded, Bound::Excluded);
        let settled = self.directories.range((first, Bound::Unbounded));
        let settled = settled.map(|entry| entry.0).filter(|name| is_listed(name));
        let new = self.creations().map(|(line, _)| &line.1);
        let new = new.filter(|&name| Some(name) > after && is_listed(name));
        let mut names: Vec<Id> = settled.take(limit).chain(new).cloned().collect();
        names.sort();
        names.dedup();
        names.truncate(limit);
        names
    }

    pub fn enter(&mut self, collection: &Id, fingerprint: Fingerprint, owner: ShardId) {
        let directory = self.directories.entry(collection.clone()).or_default();
        directory.insert(directory::entry(fingerprint, owner));
    }

    /// Removes an entry, and says whether there was one.
    pub fn strike(&mut self, collection: &Id, fingerprint: Fingerprint, owner: ShardId) -> bool {
        let Some(directory) = self.directories.get_mut(collection) else {
            return false;
        };
        let found = directory.remove(directory::entry(fingerprint, owner));
        if directory.len() == 0 {
            self.directories.remove(collection);
        }
        found
    }

    /// An errand that refills a collection goes before those that waited for the refill.
    pub fn join(&mut self, line: Line, errand: Errand) {
        let queue = self.lines.entry(line).or_default();
        if queue.is_empty() {
            queue.reserve_exact(1);
        }
        let refills = || queue.iter().take_while(|e| e.stub.is_none()).count();
        queue.insert(errand.stub.map_or_else(refills, |_| queue.len()), errand);
        self.errands += 1;
    }

    pub fn queue(&mut self, line: &Line) -> Option<&mut VecDeque<Errand>> {
        self.lines.get_mut(line)
    }

    pub fn leave(&mut self, line: &Line) -> Errand {
        let queue = self.lines.get_mut(line).expect("an errand is running");
        let errand = queue.pop_front().expect("no line is empty");
        if queue.is_empty() {
            self.lines.remove(line);
            if self.lines.capacity() > LINES_ROOM.max(16 * self.lines.len()) {
                self.lines.shrink_to(2 * self.lines.len());
            }
        }
        self.errands -= 1;
        errand
    }

    fn creations(&self) -> impl Iterator<Item = (&Line, ShardId)> {
        let firsts = self.lines.iter().map(|(line, queue)| (line, &queue[0]));
        let creating = firsts.filter(|(_, errand)| errand.stage == Stage::Creating);
        creating.map(|(line, errand)| (line, errand.to))
    }
}

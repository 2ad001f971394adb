//! Answers the questions that change nothing.

use std::{ops::Bound, time::Instant};

use foldhash::HashSet;
use nearby_proto::{
    map::{Fingerprint, ShardSet},
    model::{CollectionInfo, Id, Key, Object},
    shard::{
        Bins, Counted, Counting, Flow, Found, Located, Mark, Misplaced, Progress, Ranking, Read,
        Reply, Selection, Span, Spot,
    },
};
use smallvec::SmallVec;

use super::{
    Shard,
    select::{self, BRIEF_OBJECTS, Effort},
    store::Store,
};

impl Shard {
    /// The reply, or `None` if the effort does not suffice. What has expired by the later of
    /// `clock_ms` and the last entry's time is hidden.
    pub fn read(&self, read: &Read, clock_ms: u64, effort: Effort) -> Option<Reply> {
        let now_ms = clock_ms.max(self.now_ms);
        if let Read::Search { epoch, .. } | Read::Count { epoch, .. } | Read::Recall { epoch, .. } =
            read
            && let Some(refusal) = self.refuse_stale(*epoch)
        {
            return Some(refusal);
        }
        Some(match read {
            Read::Search { ranking, peers, .. } => {
                Reply::Found(self.search(ranking, peers, now_ms, effort)?)
            }
            Read::Departures(selection, spans) => (self.departures(selection, spans, now_ms))
                .map_or(Reply::Forgotten, Reply::Departures),
            Read::Watch { collection, for_ms } => {
                Reply::Mark(self.watches.start(collection, *for_ms, now_ms))
            }
            Read::Count {
                counting,
                since,
                peers,
                ..
            } => self.count(counting, *since, peers, now_ms, effort)?,
            Read::Left {
                collection,
                from,
                to,
            } => (self.watches.left(collection, *from, *to)).map_or(Reply::Forgotten, Reply::Ids),
            Read::Locate(keys) | Read::Get(keys) | Read::Peek(keys)
                if !effort.allows(keys.len()) =>
            {
                return None;
            }
            Read::Locate(keys) => Reply::Located(self.locate(keys)),
            Read::Get(keys) => Reply::Objects(self.get(keys, now_ms, |_| true)),
            Read::Peek(keys) => {
                Reply::Objects(self.get(keys, now_ms, |name| !self.is_held_up(name)))
            }
            Read::Directory {
                collection,
                from,
                limit,
            } => {
                let (entries, next) = self.home.page(collection, *from, *limit as usize);
                Reply::Directory(entries, next)
            }
            Read::Fetch(_, fingerprints) if !effort.allows(fingerprints.len()) => return None,
            Read::Fetch(collection, fingerprints) => {
                Reply::Objects(self.fetch(collection, fingerprints, now_ms))
            }
            Read::Recall { epoch, .. } if *epoch > self.epoch() => Reply::Unfenced,
            Read::Recall {
                attempt, indexes, ..
            } => Reply::Recalled(self.receipts.recall(*attempt, indexes, self.now_ms)),
            Read::Collections { after, limit } => {
                let is_listed = |name: &Id| !self.has_expired(name, now_ms);
                Reply::Ids((self.home).collections(after.as_ref(), *limit as usize, is_listed))
            }
            Read::Collection(name) => Reply::Collection(self.collection(name, now_ms)),
            Read::Memos { after, limit } => {
                let memos = self.memos.after(after.as_ref());
                let live = memos.filter(|(_, memo)| now_ms < memo.until_ms());
                let page = live.take(*limit as usize);
                Reply::Memos(page.map(|(key, memo)| (key.clone(), *memo)).collect())
            }
            Read::Progress => Reply::Progress(self.progress(now_ms)),
            Read::Misplaced(spot) => Reply::Misplaced(self.misplaced(spot.as_ref())),
            Read::Load if !effort.allows(self.stores.len() + self.home.directories.len()) => {
                return None;
            }
            Read::Load => Reply::Load(self.load_report()),
        })
    }

    #[inline]
    fn visible(&self, collection: &Id, now_ms: u64) -> Option<&Store> {
        (self.stores.get(collection)).filter(|_| !self.has_expired(collection, now_ms))
    }

    #[inline]
    fn flows(&self, peers: &ShardSet) -> SmallVec<Flow, 2> {
        peers.iter().map(|&peer| self.post.flow(peer)).collect()
    }

    fn search(
        &self,
        ranking: &Ranking,
        peers: &ShardSet,
        now_ms: u64,
        effort: Effort,
    ) -> Option<Found> {
        let started = ranking.timed.then(Instant::now);
        let (hits, candidates) = match self.visible(&ranking.selection.collection, now_ms) {
            Some(store) => select::search(store, ranking, now_ms, effort)?,
            None => (Vec::new(), 0),
        };
        self.activity.note(1, |_| Some(ranking.from));
        Some(Found {
            hits,
            flows: self.flows(peers),
            candidates,
            took: started.map(|at| at.elapsed()).unwrap_or_default(),
        })
    }

    fn departures(
        &self,
        selection: &Selection,
        spans: &[Span],
        now_ms: u64,
    ) -> Option<Vec<Object>> {
        let mut selected = Vec::new();
        for &span in spans {
            let departures = self.post.departures(span)?.filter(|(collection, object)| {
                **collection == selection.collection
                    && self.is_live(collection, object, now_ms)
                    && selection.holds(object)
            });
            selected.extend(departures.map(|(_, object)| object.clone()));
        }
        Some(selected)
    }

    fn count(
        &self,
        counting: &Counting,
        since: Option<Mark>,
        peers: &ShardSet,
        now_ms: u64,
        effort: Effort,
    ) -> Option<Reply> {
        let selection = &counting.selection;
        let came = since.map(|since| self.watches.came(&selection.collection, since));
        let Some((came, mark)) = came.unwrap_or_else(|| Some(Default::default())) else {
            return Some(Reply::Forgotten);
        };
        let (mut bins, mut arrivals) = (Bins::default(), Vec::new());
        if let Some(store) = self.visible(&selection.collection, now_ms) {
            let slots: HashSet<u32> = came.iter().filter_map(|id| store.find(id)).collect();
            bins = select::count(store, counting, &slots, now_ms, effort)?;
            arrivals.extend(slots.into_iter().map(|slot| store.object(slot)));
            arrivals.retain(|object| !object.is_expired(now_ms) && selection.holds(object));
        }
        Some(bins.finish().map_or(Reply::TooManyBins, |bins| {
            Reply::Counted(Counted {
                bins,
                arrivals,
                mark,
                flows: self.flows(peers),
            })
        }))
    }

    fn locate(&self, keys: &[Key]) -> Vec<Located> {
        let lines = keys
            .iter()
            .map(|key| (&key.collection, self.homes.fingerprint(key)));
        let warmed: SmallVec<_, 8> = lines
            .inspect(|line| self.home.warm(line.0, line.1))
            .collect();
        let guesses = warmed.iter().map(|line| self.home.guess(line.0, line.1));
        (guesses.map(|guess| guess.map_or(Located::Absent, Located::Try))).collect()
    }

    fn get(&self, keys: &[Key], now_ms: u64, is_open: impl Fn(&Id) -> bool) -> Vec<Option<Object>> {
        let mut objects = Vec::with_capacity(keys.len());
        for run in keys.chunk_by(|a, b| a.collection == b.collection) {
            let name = &run[0].collection;
            let Some(store) = self.stores.get(name).filter(|_| is_open(name)) else {
                objects.extend(run.iter().map(|_| None));
                continue;
            };
            let hidden = self.has_expired(name, now_ms);
            for keys in run.chunks(Store::LOOKAHEAD) {
                let slots = store.find_each(keys.iter().map(|key| &key.id));
                let found = slots[..keys.len()].iter();
                objects.extend(found.map(|&slot| Some(shown(store, slot?, hidden, now_ms))));
            }
        }
        objects
    }

    fn fetch(&self, name: &Id, fingerprints: &[Fingerprint], now_ms: u64) -> Vec<Option<Object>> {
        let Some(store) = self.stores.get(name) else {
            return Vec::new();
        };
        let hidden = self.has_expired(name, now_ms);
        let slots = fingerprints.iter().flat_map(|&f| store.find_all(f));
        (slots.map(|slot| Some(shown(store, slot, hidden, now_ms)))).collect()
    }

    fn collection(&self, name: &Id, now_ms: u64) -> CollectionInfo {
        if self.has_expired(name, now_ms) {
            return CollectionInfo::default();
        }
        let (store, directory) = (self.stores.get(name), self.home.directories.get(name));
        let bytes =
            store.map_or(0, Store::memory_bytes) + directory.map_or(0, |d| d.memory_bytes());
        CollectionInfo {
            objects: store.map_or(0, |store| store.len().into()),
            memory_bytes: bytes as u64,
            expires_at_ms: self.collection_expiries.get(name).copied(),
        }
    }

    fn progress(&self, now_ms: u64) -> Progress {
        let errands = self.home.lines().flat_map(|(_, queue)| queue);
        let orders = self.coordinator.orders().filter_map(|order| order.epoch());
        Progress {
            oldest_placing: errands.map(|errand| errand.epoch).chain(orders).min(),
            oldest_retryable: self.receipts.oldest_retryable(now_ms),
            flows: self.homes.all().map(|peer| self.post.flow(peer)).collect(),
        }
    }

    /// Goes through slots downwards: a removal then moves only an object that has been looked at.
    fn misplaced(&self, spot: Option<&Spot>) -> Misplaced {
        let mut misplaced = Misplaced::default();
        let Some(map) = &self.map else {
            return misplaced;
        };
        let mut budget = BRIEF_OBJECTS as u32 / 4;
        let first = spot.map_or(Bound::Unbounded, |spot| Bound::Included(&spot.0));
        for (name, store) in self.stores.from(first) {
            let resumed = spot.filter(|spot| spot.0 == *name);
            let end = resumed.map_or(store.len(), |spot| spot.1.min(store.len()));
            let start = end.saturating_sub(budget);
            for slot in start..end {
                let point = store.index().position(slot);
                if map.owner(point) != self.id {
                    let key = Key::new(name, &store.row(slot).id);
                    misplaced.objects.push((key, point));
                }
            }
            budget -= end - start;
            if budget == 0 {
                misplaced.next = Some(Spot(name.clone(), start));
                break;
            }
        }
        misplaced
    }
}

/// The object, with an expiry of 0 if it has expired: the router's clock has no say in that.
#[inline]
fn shown(store: &Store, slot: u32, hidden: bool, now_ms: u64) -> Object {
    let mut object = store.object(slot);
    if hidden || object.is_expired(now_ms) {
        object.expires_at_ms = Some(0);
    }
    object
}

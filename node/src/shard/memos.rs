//! What a home remembers for a day: answers to request ids, and removed objects' last observations.

use std::{collections::BTreeMap, ops::Bound};

use nearby_proto::{
    model::{
        Id, Key, Memo, MemoKey, Write, Written,
        limits::{MEMO_LIFE_MS, REQUEST_ID_BYTES_PER_SHARD_MAX, REQUEST_IDS_PER_SHARD_MAX},
    },
    shard::{Refusal, Verdict},
};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// A sweep visits every memo, so it runs seldom: more often only when the table is full.
const SWEEP_EVERY_MS: u64 = 60 * 60 * 1000;
const SWEEP_WHEN_FULL_EVERY_MS: u64 = 10_000;

#[derive(Default)]
pub struct Memos {
    by_key: BTreeMap<MemoKey, Memo>,
    request_ids: usize,
    /// What the names of those take on the heap.
    name_bytes: usize,
    pub schedule: Schedule,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Schedule {
    swept_ms: u64,
    /// No memo ends before this.
    first_end_ms: Option<u64>,
}

impl Memos {
    /// The verdict of a write that must not run, because of its request id.
    pub fn forestall(&self, write: &Write, now_ms: u64) -> Option<Verdict> {
        let request_id = Some(write.request_id.clone()?);
        match self.get(&write.key, request_id, now_ms) {
            Some(Memo::Answered {
                digest: first,
                written,
                ..
            }) if *first == digest(write) => Some(Verdict::Written(*written)),
            Some(_) => Some(Verdict::Refused(Refusal::RequestIdReused)),
            None => (self.is_full()).then_some(Verdict::Refused(Refusal::RequestIdsFull)),
        }
    }

    pub fn note_answer(&mut self, write: &Write, written: Written, now_ms: u64) {
        if write.request_id.is_some() {
            let memo = Memo::Answered {
                digest: digest(write),
                written,
                until_ms: now_ms + MEMO_LIFE_MS,
            };
            self.insert(write.key.clone(), write.request_id.clone(), memo);
        }
    }

    /// The last observation of an object that has been removed.
    #[inline]
    pub fn observed_at_ms(&self, key: &Key, now_ms: u64) -> Option<u64> {
        if self.by_key.len() == self.request_ids {
            return None;
        }
        match self.get(key, None, now_ms)? {
            Memo::Removed { observed_at_ms, .. } => Some(*observed_at_ms),
            Memo::Answered { .. } => None,
        }
    }

    pub fn note_removal(&mut self, key: &Key, observed_at_ms: Option<u64>, now_ms: u64) {
        if let Some(observed_at_ms) = observed_at_ms {
            let until_ms = now_ms + MEMO_LIFE_MS;
            let memo = Memo::Removed {
                observed_at_ms,
                until_ms,
            };
            self.insert(key.clone(), None, memo);
        }
    }

    pub fn insert(&mut self, key: Key, request_id: Option<Id>, memo: Memo) {
        let first_end_ms = self.schedule.first_end_ms.get_or_insert(u64::MAX);
        *first_end_ms = memo.until_ms().min(*first_end_ms);
        let key = MemoKey { key, request_id };
        let bytes = name_bytes(&key);
        if let (None, Some(bytes)) = (self.by_key.insert(key, memo), bytes) {
            self.request_ids += 1;
            self.name_bytes += bytes;
        }
    }

    /// Forgets a collection's observations. Its request ids stay: a replay must not refill it.
    pub fn clear(&mut self, collection: &Id) {
        let first = MemoKey {
            key: Key::new(collection, Id::default()),
            request_id: None,
        };
        let keys = self.by_key.range(first..).map(|(key, _)| key);
        let keys = keys.take_while(|key| key.key.collection == *collection);
        let removals: Vec<_> = keys.filter(|k| k.request_id.is_none()).cloned().collect();
        for key in removals {
            self.by_key.remove(&key);
        }
    }

    /// In order of key, those that have ended included.
    pub fn after(
        &self,
        key: Option<&MemoKey>,
    ) -> impl Iterator<Item = (&MemoKey, &Memo)> + use<'_> {
        let first = key.map_or(Bound::Unbounded, Bound::Excluded);
        self.by_key.range((first, Bound::Unbounded))
    }

    pub fn memory_bytes(&self) -> usize {
        self.by_key.len() * size_of::<(MemoKey, Memo)>() + self.name_bytes
    }

    pub fn sweep_at_ms(&self) -> Option<u64> {
        let every_ms = match self.is_full() {
            true => SWEEP_WHEN_FULL_EVERY_MS,
            false => SWEEP_EVERY_MS,
        };
        Some((self.schedule.first_end_ms?).max(self.schedule.swept_ms + every_ms))
    }

    pub fn sweep(&mut self, now_ms: u64) {
        if self.sweep_at_ms().is_none_or(|at_ms| now_ms < at_ms) {
            return;
        }
        self.by_key.retain(|key, memo| {
            let ended = memo.until_ms() <= now_ms;
            if ended && let Some(bytes) = name_bytes(key) {
                self.request_ids -= 1;
                self.name_bytes -= bytes;
            }
            !ended
        });
        self.schedule = Schedule {
            swept_ms: now_ms,
            first_end_ms: self.by_key.values().map(Memo::until_ms).min(),
        };
    }

    fn is_full(&self) -> bool {
        self.request_ids >= REQUEST_IDS_PER_SHARD_MAX
            || self.name_bytes >= REQUEST_ID_BYTES_PER_SHARD_MAX
    }

    fn get(&self, key: &Key, request_id: Option<Id>, now_ms: u64) -> Option<&Memo> {
        let key = key.clone();
        let memo = self.by_key.get(&MemoKey { key, request_id });
        memo.filter(|memo| now_ms < memo.until_ms())
    }
}

/// `None` for a memo that is not of a request id.
fn name_bytes(MemoKey { key, request_id }: &MemoKey) -> Option<usize> {
    Some(request_id.as_ref()?.heap_bytes() + key.collection.heap_bytes() + key.id.heap_bytes())
}

fn digest(write: &Write) -> u64 {
    let payload = postcard::to_vec(&(&write.change, write.observed_at_ms));
    xxh3_64(&payload.expect("a write has an encoding"))
}

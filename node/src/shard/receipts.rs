//! What became of each batch that may yet be sent again.
//!
//! A batch is remembered until its deadline, or until its sender says that it is done with it.
//! From then on it is refused, so forgetting it can never let a write be applied twice.

use std::collections::BTreeMap;

use nearby_proto::{
    model::Attempt,
    shard::{Refusal, Station, Verdict},
};
use serde::{Deserialize, Serialize};

/// A receipt outlives its deadline by this much, for the retry that was sent just in time. It also
/// covers the difference between two shards' views of cluster time.
const GRACE_MS: u64 = 1000;

const LATE: Verdict = Verdict::Refused(Refusal::Late);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Receipts {
    senders: BTreeMap<u64, Sender>,
    /// For each map under which the fast path was taken, when its last retry may come.
    retryable_until_ms: BTreeMap<u64, u64>,
    sweep_at_ms: Option<u64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Sender {
    done_below: u64,
    until_ms: u64,
    receipts: BTreeMap<(u64, Station), Receipt>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Receipt {
    until_ms: u64,
    /// In order of index. A job that has not ended has no verdict.
    jobs: Vec<(u32, Option<Verdict>)>,
    open: u32,
}

/// Where the verdict of a job at the home belongs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stub {
    sender: u64,
    sequence: u64,
    index: u32,
}

impl Stub {
    pub fn new(attempt: Attempt, index: u32) -> Self {
        Self {
            sender: attempt.sender,
            sequence: attempt.sequence,
            index,
        }
    }
}

impl Receipts {
    /// Whether jobs of the batch may still be taken on.
    pub fn admits(&self, attempt: Attempt, now_ms: u64) -> bool {
        let sender = self.senders.get(&attempt.sender);
        now_ms <= attempt.deadline_ms && sender.is_none_or(|s| s.done_below <= attempt.sequence)
    }

    /// For an index, `None` if the job has never come, and `Some(None)` if it has not ended.
    #[inline]
    pub fn lookup(
        &self,
        attempt: Attempt,
        station: Station,
    ) -> impl Fn(u32) -> Option<Option<Verdict>> {
        let jobs = self.get(attempt, station).map_or(&[][..], |r| &r.jobs);
        |index| Some(jobs[jobs.binary_search_by_key(&index, |job| job.0).ok()?].1)
    }

    /// The verdicts of jobs that have been offered, once all have ended.
    pub fn verdicts(
        &self,
        attempt: Attempt,
        station: Station,
        indexes: impl Iterator<Item = u32>,
    ) -> Option<Vec<Verdict>> {
        if self.get(attempt, station).is_some_and(|r| r.open > 0) {
            return None;
        }
        let lookup = self.lookup(attempt, station);
        Some(
            indexes
                .map(|i| lookup(i).flatten().unwrap_or(LATE))
                .collect(),
        )
    }

    /// What the fast path made of jobs: `None` for one that it has surely never met.
    pub fn recall(&self, attempt: Attempt, indexes: &[u32], now_ms: u64) -> Vec<Option<Verdict>> {
        let unknown = (!self.admits(attempt, now_ms)).then_some(LATE);
        let lookup = self.lookup(attempt, Station::Owner);
        (indexes
            .iter()
            .map(|&index| lookup(index).unwrap_or(unknown)))
        .collect()
    }

    /// Notes new jobs of a batch that is admitted.
    pub fn add(
        &mut self,
        attempt: Attempt,
        epoch: u64,
        station: Station,
        jobs: impl Iterator<Item = (u32, Option<Verdict>)>,
    ) {
        let until_ms = attempt.deadline_ms.saturating_add(GRACE_MS);
        self.sweep_at_ms.get_or_insert(until_ms);
        if station == Station::Owner {
            let retryable = self.retryable_until_ms.entry(epoch).or_default();
            *retryable = until_ms.max(*retryable);
        }
        let sender = self.senders.entry(attempt.sender).or_default();
        sender.until_ms = until_ms.max(sender.until_ms);
        sender.done_below = (attempt.done_below.min(attempt.sequence)).max(sender.done_below);
        while let Some(oldest) = sender.receipts.first_entry()
            && oldest.key().0 < sender.done_below
        {
            oldest.remove();
        }

        let receipt = sender.receipts.entry((attempt.sequence, station));
        let receipt = receipt.or_default();
        let known = receipt.jobs.len();
        receipt.until_ms = until_ms;
        receipt.jobs.extend(jobs);
        let open = receipt.jobs[known..].iter().filter(|job| job.1.is_none());
        receipt.open += open.count() as u32;
        if known > 0 {
            receipt.jobs.sort_by_key(|job| job.0);
        }
    }

    pub fn settle(&mut self, stub: Stub, verdict: Verdict) {
        if let Some(sender) = self.senders.get_mut(&stub.sender)
            && let Some(receipt) = sender.receipts.get_mut(&(stub.sequence, Station::Home))
            && let Ok(at) = receipt.jobs.binary_search_by_key(&stub.index, |job| job.0)
            && receipt.jobs[at].1.is_none()
        {
            receipt.jobs[at].1 = Some(verdict);
            receipt.open -= 1;
        }
    }

    /// The oldest map under which a batch came that may still be retried.
    pub fn oldest_retryable(&self, now_ms: u64) -> Option<u64> {
        let mut maps = self.retryable_until_ms.iter();
        Some(*maps.find(|(_, until_ms)| now_ms <= **until_ms)?.0)
    }

    pub fn sweep_at_ms(&self) -> Option<u64> {
        self.sweep_at_ms
    }

    /// Forgets what can no longer be retried.
    pub fn sweep(&mut self, now_ms: u64) {
        if self.sweep_at_ms.is_none_or(|at_ms| now_ms < at_ms) {
            return;
        }
        self.retryable_until_ms.retain(|_, until| now_ms < *until);
        self.senders.retain(|_, sender| {
            sender.receipts.retain(|_, r| now_ms < r.until_ms);
            now_ms < sender.until_ms
        });
        self.sweep_at_ms = (!self.senders.is_empty()).then_some(now_ms + GRACE_MS);
    }

    #[inline]
    fn get(&self, attempt: Attempt, station: Station) -> Option<&Receipt> {
        let sender = self.senders.get(&attempt.sender)?;
        sender.receipts.get(&(attempt.sequence, station))
    }
}

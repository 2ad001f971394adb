//! Chooses each write's route, and turns verdicts into answers.
//!
//! A retry must take the same route. So for a batch that its caller numbers, the route depends on
//! the batch alone, and never on the map or on what the shards hold.

use std::{collections::hash_map::Entry, sync::atomic::Ordering::Relaxed, time::Instant};

use foldhash::{HashMap, HashMapExt};
use nearby_geo::Point;
use nearby_proto::{
    model::{
        Attempt, Change, Condition, Error, ErrorKind, Outcome, Ticket, Write, Written,
        limits::{
            ATTRIBUTES_BYTES_MAX, BATCH_WRITES_MAX, REQUEST_IDS_PER_SHARD_MAX, WRITE_TIMEOUT_MAX,
        },
    },
    shard::{Refusal, Task, Verdict},
};

use super::{
    Core,
    dispatch::{Errand, Route},
    scatter::unexpected_reply,
};

/// The most bytes of writes that go into one log entry of a batch that the router numbers.
const BATCH_BYTES_MAX: usize = 2 << 20;
/// From this many writes on, a batch shows whether a load is under way.
const LONG_BATCH: usize = 16;
/// How far a caller's idea of cluster time may run ahead of this router's.
const CLOCK_SLACK_MS: u64 = 5000;

impl Core {
    pub(super) async fn write(
        &self,
        mut writes: Vec<Write>,
        attempt: Option<Attempt>,
        deadline: Instant,
    ) -> Vec<Result<Written, Error>> {
        if let Some(attempt) = attempt {
            return match self.check(attempt, writes.len()) {
                Ok(()) => self.write_batch(writes, attempt, false, deadline).await,
                Err(error) => vec![Err(error); writes.len()],
            };
        }
        if batch_len(&writes) == writes.len() {
            return self.write_own_batch(writes, deadline).await;
        }
        let mut results = Vec::with_capacity(writes.len());
        let mut rest = writes.drain(..);
        while rest.len() > 0 {
            let len = batch_len(rest.as_slice());
            let batch = rest.by_ref().take(len).collect();
            results.extend(self.write_own_batch(batch, deadline).await);
        }
        results
    }

    /// Numbers a batch that only this router will retry.
    pub(super) fn ticket(&self, deadline: Instant) -> Ticket {
        let left = deadline.saturating_duration_since(Instant::now());
        let left_ms = left.min(WRITE_TIMEOUT_MAX).as_millis() as u64;
        self.sender.begin(self.shards.now_ms() + left_ms)
    }

    /// Refuses an attempt that shards would have to remember for too long.
    pub(super) fn check(&self, attempt: Attempt, writes: usize) -> Result<(), Error> {
        let window_ms = WRITE_TIMEOUT_MAX.as_millis() as u64;
        if attempt.deadline_ms > self.shards.now_ms() + window_ms + CLOCK_SLACK_MS {
            let message = format!("its deadline is over {window_ms} ms away");
            return Err(Error::invalid("attempt", message));
        }
        if writes > BATCH_WRITES_MAX {
            let message = format!("it has {writes} writes; the limit is {BATCH_WRITES_MAX}");
            return Err(Error::invalid("attempt", message));
        }
        Ok(())
    }

    /// New objects would only bounce off their owners, so during a load they go straight home.
    async fn write_own_batch(
        &self,
        writes: Vec<Write>,
        deadline: Instant,
    ) -> Vec<Result<Written, Error>> {
        let is_long = writes.len() >= LONG_BATCH && self.shards.map().homes().shards > 1;
        let are_new = is_long
            && self.is_loading.load(Relaxed)
            && Box::pin(self.seem_new(&writes, deadline)).await;
        let ticket = self.ticket(deadline);
        let results = self
            .write_batch(writes, ticket.attempt, are_new, deadline)
            .await;
        if is_long {
            let written = results.iter().flatten();
            let created = written.filter(|w| w.outcome == Outcome::Created).count();
            self.is_loading.store(2 * created > results.len(), Relaxed);
        }
        results
    }

    /// Goes by a sample. A silent home leaves most of the time for the other homes' writes.
    async fn seem_new(&self, writes: &[Write], deadline: Instant) -> bool {
        let sample = [0, writes.len() / 2, writes.len() - 1].map(|at| writes[at].key.clone());
        let now = Instant::now();
        let patience = deadline.saturating_duration_since(now) / 8;
        self.are_absent(&sample, now + patience).await
    }

    async fn write_batch(
        &self,
        writes: Vec<Write>,
        attempt: Attempt,
        are_new: bool,
        deadline: Instant,
    ) -> Vec<Result<Written, Error>> {
        let now_ms = self.shards.now_ms();
        let routes = routes(&writes, now_ms);
        let errands = writes.into_iter().zip(routes).map(|(write, route)| {
            route.map(|route| Errand {
                task: Task::Write(write),
                route: if are_new { Route::Home } else { route },
            })
        });
        let verdicts = self.dispatch(errands, attempt, deadline).await;
        verdicts.into_iter().map(|v| written(v?)).collect()
    }
}

/// How many of the writes make the next batch.
pub(super) fn batch_len(writes: &[Write]) -> usize {
    let mut bytes = 0;
    let fits = |write: &&Write| {
        let room = bytes < BATCH_BYTES_MAX;
        bytes += write.size_bytes();
        room
    };
    writes
        .iter()
        .take(BATCH_WRITES_MAX)
        .take_while(fits)
        .count()
}

/// All writes to one object take one route, which keeps them in order.
///
/// Several plain puts go together to the shard of the last. It applies them in one step, so the
/// positions before the last, which may belong elsewhere, are never seen. Any other mixture goes
/// through the home.
fn routes(writes: &[Write], now_ms: u64) -> Vec<Result<Route, Error>> {
    let alone = |write: &Write| {
        write.validate(now_ms)?;
        Ok(fast_point(write).map_or(Route::Home, Route::Owner))
    };
    let mut routes: Vec<_> = writes.iter().map(alone).collect();
    if writes.len() == 1 {
        return routes;
    }

    // From the back, so that each object's first sighting is its last write.
    let mut last_of = HashMap::with_capacity(writes.len());
    let mut repeats = Vec::new();
    for (index, write) in writes.iter().enumerate().rev() {
        if routes[index].is_err() {
            continue;
        }
        match last_of.entry(&write.key) {
            Entry::Vacant(entry) => _ = entry.insert(index),
            Entry::Occupied(entry) => {
                let last = *entry.get();
                if !(is_plain(write) && is_plain(&writes[last])) {
                    routes[last] = Ok(Route::Home);
                }
                repeats.push((index, last));
            }
        }
    }
    for (index, last) in repeats {
        routes[index] = routes[last].clone();
    }
    routes
}

/// The position of a write that the object's owner can settle alone.
fn fast_point(write: &Write) -> Option<Point> {
    match &write.change {
        Change::Put(put) if write.request_id.is_none() => Some(put.point),
        _ => None,
    }
}

/// Whether a write always moves an object that exists.
fn is_plain(write: &Write) -> bool {
    matches!(&write.change, Change::Put(put) if put.condition != Condition::IfAbsent)
        && write.request_id.is_none()
        && write.observed_at_ms.is_none()
}

pub(super) fn written(verdict: Verdict) -> Result<Written, Error> {
    match verdict {
        Verdict::Written(written) => Ok(written),
        Verdict::Refused(refusal) => Err(refused(refusal)),
        Verdict::Bounced | Verdict::Located(_) => Err(unexpected_reply()),
    }
}

pub(super) fn refused(refusal: Refusal) -> Error {
    let not_applied = |kind, cause: &str| Error::new(kind, format!("not applied: {cause}"));
    match refusal {
        Refusal::Late => Error::new(
            ErrorKind::OutcomeUnknown,
            "outcome unknown: the write reached its shard after its deadline",
        ),
        Refusal::Busy => not_applied(ErrorKind::Overloaded, "too many handoffs are waiting")
            .with_retry_after(std::time::Duration::from_millis(100)),
        Refusal::MemoryFull => not_applied(
            ErrorKind::Full,
            "a node is at its memory limit and takes no new objects",
        ),
        Refusal::RequestIdsFull => not_applied(
            ErrorKind::Full,
            &format!(
                "the shard keeps no more request ids: {REQUEST_IDS_PER_SHARD_MAX} at most, and fewer if they are long"
            ),
        ),
        Refusal::RequestIdReused => not_applied(
            ErrorKind::Conflict,
            "this request id was used for a different write to the object",
        )
        .with_field("request_id"),
        Refusal::AttributesTooLarge => not_applied(
            ErrorKind::Invalid,
            &format!("the attributes would take over {ATTRIBUTES_BYTES_MAX} bytes"),
        )
        .with_field("attributes"),
    }
}

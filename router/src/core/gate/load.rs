//! Bounds the work that waits for shards, and decides what to shed.
//!
//! All waiting work counts towards one budget. Dear reads are refused once half of it is used,
//! other reads at three quarters, and writes only when it is all used. Dear reads also take turns,
//! which bounds the memory of their answers. Work that never waits is never counted.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use nearby_proto::model::{Error, ErrorKind};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use super::metrics;

const DEAR_READS_AT_ONCE: usize = 16;
const TURN_WAIT_MAX: Duration = Duration::from_secs(1);

/// In the order in which work is shed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    DearRead,
    Read,
    Write,
}

pub struct Load {
    pending: AtomicUsize,
    pending_max: usize,
    turns: Semaphore,
}

/// Work that is waiting. Dropping this ends the wait.
pub struct Pending<'a> {
    load: &'a Load,
    cost: usize,
}

impl Load {
    pub fn new(pending_max: usize) -> Self {
        Self {
            pending: AtomicUsize::new(0),
            pending_max,
            turns: Semaphore::new(DEAR_READS_AT_ONCE),
        }
    }

    pub fn unlimited() -> Self {
        Self {
            turns: Semaphore::new(Semaphore::MAX_PERMITS),
            ..Self::new(usize::MAX)
        }
    }

    /// While there is any room, work of any size passes, so that a large batch is never starved.
    #[inline]
    pub fn admit(&self, urgency: Urgency) -> Result<(), Error> {
        let reserved = match urgency {
            Urgency::DearRead => self.pending_max / 2,
            Urgency::Read => self.pending_max / 4,
            Urgency::Write => 0,
        };
        if self.pending.load(Relaxed) < self.pending_max - reserved {
            return Ok(());
        }
        Err(shed(urgency))
    }

    #[inline]
    pub fn wait(&self, cost: usize) -> Pending<'_> {
        self.pending.fetch_add(cost, Relaxed);
        metrics::add_pending(cost as i64);
        Pending { load: self, cost }
    }

    /// A dear read's turn. It waits for at most half its time, so that it is not begun too late.
    pub async fn turn(&self, cost: usize, deadline: Instant) -> Result<SemaphorePermit<'_>, Error> {
        if let Ok(turn) = self.turns.try_acquire() {
            return Ok(turn);
        }
        let _pending = self.wait(cost);
        let patience = deadline.saturating_duration_since(Instant::now()) / 2;
        // Boxed, to keep the timer out of every search's future.
        let turn = Box::pin(timeout(patience.min(TURN_WAIT_MAX), self.turns.acquire())).await;
        (turn.ok().and_then(Result::ok)).ok_or_else(|| shed(Urgency::DearRead))
    }
}

impl Drop for Pending<'_> {
    #[inline]
    fn drop(&mut self) {
        self.load.pending.fetch_sub(self.cost, Relaxed);
        metrics::add_pending(-(self.cost as i64));
    }
}

#[cold]
fn shed(urgency: Urgency) -> Error {
    let (message, wait_ms) = match urgency {
        Urgency::DearRead => (
            "the router is too busy for a wide read; give a limit or a smaller area, or retry",
            500,
        ),
        Urgency::Read => ("the router is overloaded", 100),
        Urgency::Write => ("not applied: the router is overloaded", 50),
    };
    Error::new(ErrorKind::Overloaded, message).with_retry_after(Duration::from_millis(wait_ms))
}

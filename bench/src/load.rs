//! Drives lanes and times their replies.
//!
//! A closed loop sends a lane its next requests when it has answered the last. An open loop sends
//! by the clock and counts latency from when a request was due, so a stall hides no slow request.

use std::{
    cell::{Cell, RefCell},
    fmt,
    ops::Range,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::future::try_join_all;
use hdrhistogram::Histogram;
use tokio::sync::{Mutex, mpsc};

use crate::lane::{Lanes, Replies};

/// An open loop's requests fall due together, this often.
const TICK: Duration = Duration::from_micros(500);
/// An open loop is measured in windows of this length.
pub const WINDOW: Duration = Duration::from_millis(250);

/// Connections, and the requests that each sends at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shape(pub usize, pub usize);

#[derive(Clone, Copy)]
pub enum Until {
    Elapsed(Duration),
    Sent(usize),
}

/// A stretch of an open loop.
#[derive(Clone, Copy)]
pub struct Phase {
    pub length: Duration,
    pub per_s: f64,
}

#[derive(Clone)]
pub struct Measure {
    pub elapsed: Duration,
    pub failed: u64,
    pub first_error: Option<String>,
    /// The requests that found no free lane in time.
    pub unsent: u64,
    /// Of the requests that succeeded.
    latency_us: Histogram<u64>,
}

impl Lanes {
    pub async fn closed_loop(&mut self, until: Until) -> Result<Measure> {
        let measure = RefCell::new(Measure::new(Duration::ZERO));
        let (started, sent) = (Instant::now(), Cell::new(0));
        let (cursor, depth) = (&self.cursor, self.depth);
        try_join_all(self.lanes.iter_mut().map(async |lane| {
            loop {
                let now = Instant::now();
                let count = match until {
                    Until::Elapsed(length) if now < started + length => depth,
                    Until::Sent(total) if sent.get() < total => depth.min(total - sent.get()),
                    _ => return anyhow::Ok(()),
                };
                let requests = cursor.take(count);
                sent.set(sent.get() + requests.len());
                let record = |replies| measure.borrow_mut().record(now.elapsed(), replies);
                lane.exchange(requests, record).await?;
            }
        }))
        .await?;
        Ok(Measure {
            elapsed: started.elapsed(),
            ..measure.into_inner()
        })
    }

    /// Gives a measure for each [`WINDOW`], of the replies that arrived in it. A request that waits
    /// longer than `patience` for a lane is not sent.
    pub async fn open_loop(
        &mut self,
        phases: &[Phase],
        patience: Duration,
    ) -> Result<Vec<Measure>> {
        let (started, cursor, depth) = (Instant::now(), &self.cursor, self.depth);
        let due = Mutex::new(schedule(started, phases.to_vec(), depth));
        let windows = RefCell::new(Vec::new());
        let now = || {
            let at = started.elapsed().div_duration_f64(WINDOW) as usize;
            std::cell::RefMut::map(windows.borrow_mut(), |windows| {
                if windows.len() <= at {
                    windows.resize(at + 1, Measure::new(WINDOW));
                }
                &mut windows[at]
            })
        };
        try_join_all(self.lanes.iter_mut().map(async |lane| {
            loop {
                let Some((due_at, mut count)) = due.lock().await.recv().await else {
                    return anyhow::Ok(());
                };
                if due_at.elapsed() > patience {
                    now().unsent += count as u64;
                    continue;
                }
                while count > 0 {
                    let requests = cursor.take(count);
                    count -= requests.len();
                    let record = |replies| now().record(due_at.elapsed(), replies);
                    lane.exchange(requests, record).await?;
                }
            }
        }))
        .await?;
        Ok(windows.into_inner())
    }
}

/// When requests fall due, and how many. A thread keeps the time, as tokio's timer is too coarse.
fn schedule(
    mut due_at: Instant,
    phases: Vec<Phase>,
    depth: usize,
) -> mpsc::UnboundedReceiver<(Instant, usize)> {
    let (sender, receiver) = mpsc::unbounded_channel();
    thread::spawn(move || {
        let mut owed = 0.0;
        for phase in phases {
            for _ in 0..phase.length.div_duration_f64(TICK) as u64 {
                due_at += TICK;
                thread::sleep(due_at.saturating_duration_since(Instant::now()));
                owed += phase.per_s * TICK.as_secs_f64();
                while owed >= 1.0 {
                    let count = depth.min(owed as usize);
                    owed -= count as f64;
                    if sender.send((due_at, count)).is_err() {
                        return;
                    }
                }
            }
        }
    });
    receiver
}

/// Deals out a list of requests, over and over.
pub struct Cursor {
    next: Cell<usize>,
    len: usize,
}

impl Cursor {
    pub fn new(len: usize) -> Self {
        Self {
            next: Cell::new(0),
            len,
        }
    }

    /// The next `count` requests, or fewer at the end of the list.
    fn take(&self, count: usize) -> Range<usize> {
        let taken = self.next.get()..self.len.min(self.next.get() + count);
        self.next.set(taken.end % self.len);
        taken
    }
}

impl Measure {
    fn new(elapsed: Duration) -> Self {
        Self {
            elapsed,
            failed: 0,
            first_error: None,
            unsent: 0,
            latency_us: Histogram::new(2).expect("2 digits are allowed"),
        }
    }

    /// The windows as one.
    pub fn sum(windows: &[Self]) -> Self {
        let mut sum = Self::new(Duration::ZERO);
        for window in windows {
            sum.elapsed += window.elapsed;
            sum.failed += window.failed;
            sum.unsent += window.unsent;
            sum.latency_us += &window.latency_us;
            sum.first_error = sum.first_error.or(window.first_error.clone());
        }
        sum
    }

    pub fn succeeded(&self) -> u64 {
        self.latency_us.len()
    }

    pub fn per_s(&self) -> f64 {
        self.succeeded() as f64 / self.elapsed.as_secs_f64()
    }

    pub fn latency(&self, quantile: f64) -> Duration {
        Duration::from_micros(self.latency_us.value_at_quantile(quantile))
    }

    /// # Errors
    /// A request failed.
    pub fn flawless(self) -> Result<Self> {
        match &self.first_error {
            Some(error) => {
                anyhow::bail!("{} requests failed, the first with: {error}", self.failed)
            }
            None => Ok(self),
        }
    }

    fn record(&mut self, latency: Duration, replies: Replies) {
        if replies.succeeded > 0 {
            let recorded = self
                .latency_us
                .record_n(latency.as_micros() as u64, replies.succeeded);
            recorded.expect("the histogram grows");
        }
        self.failed += replies.failed;
        self.first_error = self.first_error.take().or(replies.first_error);
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}×{}", self.0, self.1)
    }
}

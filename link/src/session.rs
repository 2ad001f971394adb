//! The requests on one stream to one node.
//!
//! A request counts as sent from the moment that it is encoded. One that is taken back before
//! then is known to have had no effect.
//!
//! A frame costs more than the few reads in it. A node answers a frame with reads at once, if only
//! with a [`RECEIPT`], so until it has, further requests gather for the next.

use std::{
    collections::VecDeque,
    mem,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Instant,
};

use foldhash::HashMap;
use futures::Stream;
use nearby_proto::{
    map::ShardId,
    pb::cluster::Frame,
    shard::{Answer, Failure, Request, Trouble},
    trace::SpanId,
};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use crate::frames::Outbox;

/// The most requests that wait for one node. More are refused as overload.
const FLIGHTS_MAX: usize = 16_384;

/// This many requests make a frame without waiting for an answer.
const AMPLE_FLIGHTS: usize = 64;
/// The number of an answer to no request, which a node sends when a read will take a while.
pub const RECEIPT: u64 = 0;

/// A request on the wire: its shard, the milliseconds left to answer it, its trace, and itself.
pub type Envelope<R> = (ShardId, u32, Option<SpanId>, R);

/// A request that has not been answered yet.
#[derive(Debug)]
pub struct Flight {
    pub shard: ShardId,
    pub request: Request,
    pub deadline: Instant,
    pub trace: Option<SpanId>,
    /// An earlier sending may have changed the shard.
    pub maybe_applied: bool,
    /// How many times it has been sent again.
    pub retries: u32,
    pub reply: oneshot::Sender<Answer>,
}

/// A request that a node did not take, or gave no answer to.
pub type Returned = Box<(Flight, Trouble)>;

#[derive(Debug, Default)]
pub struct Session(Mutex<Traffic>);

#[derive(Debug, Default)]
struct Traffic {
    closed: bool,
    waiting: VecDeque<Flight>,
    sent: HashMap<u64, Flight>,
    last_number: u64,
    /// Whether a frame with reads has been made since the last answer.
    is_gathering: bool,
    sender: Option<Waker>,
}

impl Flight {
    pub fn finish(self, answer: Answer) {
        // The caller may have lost interest.
        self.reply.send(answer).ok();
    }

    pub fn fail(self, trouble: Trouble) {
        let maybe_applied = self.maybe_applied;
        self.finish(Err(Failure {
            trouble,
            maybe_applied,
        }));
    }

    /// Notes that a sending may have had its effect.
    pub fn doubted(mut self, doubt: bool) -> Self {
        self.maybe_applied |= doubt && self.request.is_change();
        self
    }
}

impl Session {
    pub fn send(&self, flight: Flight) -> Result<(), Returned> {
        let mut traffic = self.0.lock();
        if traffic.closed {
            return Err(Box::new((flight, Trouble::NotLeader(None))));
        }
        if traffic.waiting.len() + traffic.sent.len() >= FLIGHTS_MAX {
            return Err(Box::new((flight, Trouble::Overloaded)));
        }
        traffic.waiting.push_back(flight);
        wake_if_due(traffic);
        Ok(())
    }

    /// The request that an answer is for, unless it has been taken back.
    pub fn answered(&self, number: u64) -> Option<Flight> {
        let mut traffic = self.0.lock();
        traffic.is_gathering = false;
        let flight = traffic.sent.remove(&number);
        wake_if_due(traffic);
        flight
    }

    /// Takes requests back. Their answers, if any come, are dropped.
    pub fn recall(&self, mut unwanted: impl FnMut(&Flight) -> bool) -> Vec<Flight> {
        let mut traffic = self.0.lock();
        let sent = traffic.sent.extract_if(|_, flight| unwanted(flight));
        let mut recalled: Vec<_> = sent.map(|(_, flight)| flight.doubted(true)).collect();
        for flight in mem::take(&mut traffic.waiting) {
            if unwanted(&flight) {
                recalled.push(flight);
            } else {
                traffic.waiting.push_back(flight);
            }
        }
        recalled
    }

    /// Ends the stream, and takes every request back.
    pub fn close(&self) -> Vec<Flight> {
        let mut traffic = self.0.lock();
        traffic.closed = true;
        if let Some(sender) = traffic.sender.take() {
            sender.wake();
        }
        drop(traffic);
        self.recall(|_| true)
    }

    /// Each frame holds what was waiting when the connection had room for it.
    pub fn frames(self: Arc<Self>, cluster_id: u64) -> impl Stream<Item = Frame> + Send + 'static {
        let mut outbox = Outbox::new(cluster_id);
        futures::stream::poll_fn(move |context| {
            if self.0.lock().encode_waiting(&mut outbox, context) {
                outbox.poll_frame(context).map(Some)
            } else {
                Poll::Ready(None)
            }
        })
    }
}

fn wake_if_due(mut traffic: MutexGuard<'_, Traffic>) {
    if traffic.is_due()
        && let Some(sender) = traffic.sender.take()
    {
        drop(traffic);
        sender.wake();
    }
}

impl Traffic {
    fn is_due(&self) -> bool {
        self.waiting.len() >= if self.is_gathering { AMPLE_FLIGHTS } else { 1 }
    }

    /// Returns whether the stream goes on.
    fn encode_waiting(&mut self, outbox: &mut Outbox, context: &Context<'_>) -> bool {
        if self.closed {
            return false;
        }
        self.sender = Some(context.waker().clone());
        if !self.is_due() {
            return true;
        }
        let now = Instant::now();
        while !outbox.is_full()
            && let Some(flight) = self.waiting.pop_front()
        {
            let Some(left) = flight.deadline.checked_duration_since(now) else {
                flight.fail(Trouble::TimedOut);
                continue;
            };
            let left_ms = u32::try_from(left.as_millis() + 1).unwrap_or(u32::MAX);
            self.last_number += 1;
            let envelope: Envelope<_> = (flight.shard, left_ms, flight.trace, &flight.request);
            if outbox.push_small(self.last_number, &envelope) {
                self.is_gathering |= !flight.request.is_change();
            } else {
                let envelope = (flight.shard, left_ms, flight.trace, flight.request.clone());
                outbox.push_large(self.last_number, envelope);
            }
            self.sent.insert(self.last_number, flight);
        }
        true
    }
}

//! What a link believes about one shard, and the requests that wait for it to have a leader.
//!
//! Beliefs are only hints: a node that is asked in error refuses.

use std::{
    mem,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use nearby_proto::cluster::NodeId;
use parking_lot::Mutex;

use crate::session::Flight;

/// Requests wait out a failover. Once a shard has had no leader for this long, they fail at once.
const PATIENCE: Duration = Duration::from_secs(3);
/// The most requests that wait for one shard's leader.
const PARKED_MAX: usize = 4096;

#[derive(Default)]
pub struct Route {
    pub leader: Hint,
    /// Where stale reads go. They stay with one replica, since a count takes several of them.
    pub reader: Hint,
    parking: Mutex<Parking>,
}

/// A node, or none. Node ids are random, so 0 is as good as unused.
#[derive(Default)]
pub struct Hint(AtomicU64);

#[derive(Default)]
struct Parking {
    /// The highest term in which a node has said that it leads.
    term: u64,
    flights: Vec<Flight>,
    leaderless_since: Option<Instant>,
}

impl Hint {
    #[inline]
    pub fn get(&self) -> Option<NodeId> {
        Some(NodeId(self.0.load(Relaxed))).filter(|node| node.0 != 0)
    }

    pub fn set(&self, node: NodeId) {
        self.0.store(node.0, Relaxed);
    }

    /// Has no effect if the hint has already moved on from `wrong`.
    pub fn correct(&self, wrong: NodeId, better: Option<NodeId>) {
        let better = better.map_or(0, |node| node.0);
        let _ = self.0.compare_exchange(wrong.0, better, Relaxed, Relaxed);
    }
}

impl Route {
    /// Holds a request until [`release`](Self::release) or [`expire`](Self::expire), or gives it back.
    #[must_use]
    pub fn park(&self, flight: Flight) -> Option<Flight> {
        let mut parking = self.parking.lock();
        let since = parking.leaderless_since.get_or_insert_with(Instant::now);
        if since.elapsed() > PATIENCE || parking.flights.len() >= PARKED_MAX {
            return Some(flight);
        }
        parking.flights.push(flight);
        None
    }

    pub fn has_parked(&self) -> bool {
        !self.parking.lock().flights.is_empty()
    }

    /// Takes a node's word that it holds the shard, and leads it if there is a term. Returns the
    /// requests that can go now.
    pub fn release(&self, node: NodeId, term: Option<u64>) -> Vec<Flight> {
        let mut parking = self.parking.lock();
        match term {
            Some(term) if term >= parking.term => {
                self.leader.set(node);
                parking.term = term;
                parking.leaderless_since = None;
                mem::take(&mut parking.flights)
            }
            _ => {
                self.leader.correct(node, None);
                let any_will_do = |flight: &mut Flight| flight.request.is_stale_read();
                parking.flights.extract_if(.., any_will_do).collect()
            }
        }
    }

    /// The requests that have waited in vain.
    pub fn expire(&self, now: Instant) -> Vec<Flight> {
        let mut parking = self.parking.lock();
        let since = parking.leaderless_since;
        let hopeless = since.is_some_and(|since| now > since + PATIENCE);
        let over = |flight: &mut Flight| hopeless || flight.deadline <= now;
        parking.flights.extract_if(.., over).collect()
    }
}

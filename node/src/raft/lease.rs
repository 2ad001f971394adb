//! Says when a leader may serve reads from its own memory.
//!
//! The lease rests on a majority's promise not to elect another leader, and the leader is part of
//! that majority. So it ends, before anyone can learn of it, whenever the leader withdraws its own
//! part (by changing its vote) or frees the others of theirs (by handing over). It is measured on
//! the monotonic clock, which runs on while a process is stopped.
//!
//! A read needs no wait for the commit index: a write is acknowledged only once its leader has
//! applied it, and a new leader starts by applying all that its predecessors committed.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use nearby_proto::fault;
use openraft::{Instant as _, RaftMetrics, ServerState, TokioInstant as Instant};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{ReplicaId, timing::LEASE};
use crate::storage::types::{LeaderId, Types, Vote};

pub struct Lease {
    id: ReplicaId,
    origin: Instant,
    /// Nanoseconds after `origin`. Changed only under the lock of `standing`.
    until_ns: AtomicU64,
    alone: AtomicBool,
    standing: Mutex<Standing>,
    leading: watch::Sender<Option<u64>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    NotLeading,
    /// It has yet to apply the first entry of its term.
    Elected(Vote),
    Leading(Vote),
    Stopped,
}

impl Lease {
    pub fn new(id: ReplicaId) -> Lease {
        Lease {
            id,
            origin: Instant::now(),
            until_ns: AtomicU64::new(0),
            alone: AtomicBool::new(false),
            standing: Mutex::new(Standing::NotLeading),
            leading: watch::Sender::new(None),
        }
    }

    /// The term, while this replica leads and has applied an entry of it.
    pub fn leading(&self) -> &watch::Sender<Option<u64>> {
        &self.leading
    }

    /// Whether the lease held when it was last renewed, and still does.
    #[inline]
    pub fn is_held(&self) -> bool {
        self.nanos(Instant::now()) < self.until_ns.load(SeqCst)
    }

    /// Whether this replica was the only voter when the lease was last renewed.
    #[inline]
    pub fn is_alone(&self) -> bool {
        self.alone.load(SeqCst)
    }

    /// Extends the lease as far as `metrics`, read after `asked_at`, allow.
    pub fn renew(&self, asked_at: Instant, metrics: &RaftMetrics<Types>) {
        let mut standing = self.standing.lock();
        if *standing != Standing::Leading(metrics.vote) {
            return;
        }
        if metrics.state != ServerState::Leader {
            return self.change(&mut standing, Standing::NotLeading);
        }
        let mut voters = metrics
            .membership_config
            .get_joint_config()
            .iter()
            .flatten();
        let alone = voters.all(|voter| *voter == self.id);
        self.alone.store(alone, SeqCst);
        let confirmed_at = if alone || fault::planted("no-lease") {
            Some(asked_at)
        } else {
            (metrics.last_quorum_acked).map(|at| at.into_inner())
        };
        let until_ns = confirmed_at.map_or(0, |at| self.nanos(at + LEASE));
        self.until_ns.store(until_ns, SeqCst);
    }

    /// Must be called before a new vote is stored.
    pub fn voted(&self, vote: &Vote) {
        let next = if vote.committed && vote.leader_id.node_id == self.id {
            Standing::Elected(*vote)
        } else {
            Standing::NotLeading
        };
        self.change(&mut self.standing.lock(), next);
    }

    /// Notes that the entry that opens a leader's term has been applied.
    pub fn term_opened(&self, leader: &LeaderId) {
        let mut standing = self.standing.lock();
        if let Standing::Elected(vote) = *standing
            && vote.leader_id == *leader
        {
            self.change(&mut standing, Standing::Leading(vote));
        }
    }

    /// Must be called before anyone is asked to take over from `vote`.
    pub fn resign(&self, vote: &Vote) {
        let mut standing = self.standing.lock();
        if matches!(*standing, Standing::Elected(held) | Standing::Leading(held) if held == *vote) {
            self.change(&mut standing, Standing::NotLeading);
        }
    }

    pub fn stop(&self) {
        self.change(&mut self.standing.lock(), Standing::Stopped);
    }

    fn change(&self, standing: &mut Standing, next: Standing) {
        if *standing == Standing::Stopped {
            return;
        }
        *standing = next;
        self.until_ns.store(0, SeqCst);
        let term = match next {
            Standing::Leading(vote) => Some(vote.leader_id.term),
            _ => None,
        };
        (self.leading).send_if_modified(|leading| std::mem::replace(leading, term) != term);
    }

    #[inline]
    fn nanos(&self, at: Instant) -> u64 {
        at.saturating_duration_since(self.origin).as_nanos() as u64
    }
}

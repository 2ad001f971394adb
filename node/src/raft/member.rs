//! One replica with its consensus: how it starts, keeps time and stops.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};

use nearby_proto::shard::{Failure, Trouble};
use openraft::{
    Instant, RaftMetrics, ReadPolicy, ServerState, TokioInstant,
    async_runtime::WatchReceiver,
    errors::{Fatal, LinearizableReadError, RaftError},
    type_config::alias::WatchReceiverOf,
};

use super::{
    Raft, ReplicaId,
    applier::{Applier, Core},
    blocking,
    log_store::LogStore,
    network::Network,
    peer::Peers,
    timing::{self, BUSY_TICKS, IDLE_HEARTBEAT_TICKS, LAPSED_TICKS_MAX, LOYALTY, READ_WAIT_MAX},
};
use crate::storage::types::Types;

pub struct Member {
    pub core: Arc<Core>,
    pub raft: Raft,
    metrics: WatchReceiverOf<Types, RaftMetrics<Types>>,
    /// It is meant to be the group's first leader.
    first: bool,
    lapsed_ticks: AtomicU32,
    ticks_since_request: AtomicU32,
    followers_are_full: AtomicBool,
}

impl Member {
    /// Replays what the log is known to have committed, and joins the group.
    pub async fn start(core: Arc<Core>, peers: Arc<Peers>, first: bool) -> Result<Member, String> {
        let network = Network::new(core.clone(), peers);
        let (log, applier) = (LogStore(core.clone()), Applier(core.clone()));
        let raft = Raft::new(core.id, timing::config(), network, log, applier).await;
        let raft = raft.map_err(|error| error.to_string())?;
        core.settle().await;
        core.machine.set_raft(Some(raft.clone()));
        Ok(Member {
            core,
            metrics: raft.metrics(),
            raft,
            first,
            lapsed_ticks: AtomicU32::new(0),
            ticks_since_request: AtomicU32::new(0),
            followers_are_full: AtomicBool::new(false),
        })
    }

    /// Looks at openraft's latest figures. Its core waits meanwhile.
    pub fn inspect<T>(&self, look: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        look(&self.metrics.borrow_watched())
    }

    /// Whether this replica leads, and its lease holds.
    #[inline]
    pub fn is_serving(&self) -> bool {
        self.core.lease.is_held() || self.renew_lease()
    }

    #[inline]
    pub fn note_request(&self) {
        if self.ticks_since_request.load(Relaxed) != 0 {
            self.ticks_since_request.store(0, Relaxed);
        }
    }

    /// Whether this node or too many of the others have no room, so that no entry could commit.
    #[inline]
    pub fn lacks_room(&self) -> bool {
        self.core.log.is_full() || self.followers_are_full.load(Relaxed)
    }

    #[cold]
    fn renew_lease(&self) -> bool {
        let asked_at = TokioInstant::now();
        self.inspect(|metrics| self.core.lease.renew(asked_at, metrics));
        self.core.lease.is_held()
    }

    pub fn leader(&self) -> Option<ReplicaId> {
        self.inspect(|metrics| {
            let leads = metrics.state == ServerState::Leader;
            (metrics.current_leader).filter(|leader| leads || *leader != self.core.id)
        })
    }

    pub fn not_leader(&self) -> Failure {
        let other = self.leader().filter(|leader| *leader != self.core.id);
        Failure::refused(Trouble::NotLeader(other.map(|leader| leader.node)))
    }

    /// Hears from a majority, and applies all that was committed before the call.
    pub async fn confirm_leadership(&self) -> Result<(), Failure> {
        if self.leader() != Some(self.core.id) {
            return Err(self.not_leader());
        }
        let confirm = self.raft.ensure_linearizable(ReadPolicy::ReadIndex);
        match tokio::time::timeout(READ_WAIT_MAX, confirm).await {
            Ok(Ok(_)) if !self.core.has_ended() => Ok(()),
            Ok(Err(RaftError::APIError(LinearizableReadError::ForwardToLeader(to)))) => {
                let leader = to.leader_id.map(|leader| leader.node);
                Err(Failure::refused(Trouble::NotLeader(leader)))
            }
            Ok(_) => Err(self.not_leader()),
            Err(_) => Err(Failure::refused(Trouble::TimedOut)),
        }
    }

    /// Sends heartbeats, or campaigns early where waiting would gain nothing.
    pub async fn tick(&self, number: u64, peers: &Peers) {
        let (running, leads, impatient) = self.inspect(|metrics| {
            let leads = metrics.state == ServerState::Leader;
            let are_full = leads && lacks_majority_with_room(metrics, peers);
            self.followers_are_full.store(are_full, Relaxed);
            let unfounded = self.first && metrics.current_term == 0;
            let impatient = unfounded || has_dead_leader(metrics, peers);
            (metrics.running_state.clone(), leads, impatient)
        });
        let has_lease = self.renew_lease();
        if has_lease {
            self.lapsed_ticks.store(0, Relaxed);
        } else if self.lapsed_ticks.fetch_add(1, Relaxed) >= LAPSED_TICKS_MAX {
            self.core.machine.abandon(&Trouble::NotLeader(None));
        }
        let is_idle = self.ticks_since_request.fetch_add(1, Relaxed) >= BUSY_TICKS && has_lease;
        let outcome = match running {
            Ok(()) if is_idle && !number.is_multiple_of(IDLE_HEARTBEAT_TICKS) => Ok(()),
            Ok(()) if leads => self.raft.trigger().heartbeat().await,
            Ok(()) if impatient => self.raft.trigger().elect(true).await,
            running => running,
        };
        if let Err(fatal) = outcome {
            self.died(&fatal);
        }
    }

    pub fn died(&self, fatal: &Fatal<Types>) {
        self.core.end(Some(fatal.to_string()));
    }

    pub async fn stop(&self) {
        self.core.end(None);
        self.raft.shutdown().await.ok();
        let core = self.core.clone();
        blocking(move || core.checkpoints.close()).await;
    }
}

fn lacks_majority_with_room(metrics: &RaftMetrics<Types>, peers: &Peers) -> bool {
    let mut sets = metrics.membership_config.get_joint_config().iter();
    sets.any(|voters| {
        let full = voters.iter().filter(|voter| peers.is_full(voter.node));
        2 * full.count() >= voters.len()
    })
}

/// Whether the promise to the leader has run out, and its node refuses connections. A leader that
/// is merely silent gets the rest of the election timeout.
fn has_dead_leader(metrics: &RaftMetrics<Types>, peers: &Peers) -> bool {
    let contact = metrics.last_leader_contact;
    contact.is_some_and(|at| at.into_inner().elapsed() > LOYALTY)
        && (metrics.current_leader).is_some_and(|leader| peers.is_gone(leader.node))
}

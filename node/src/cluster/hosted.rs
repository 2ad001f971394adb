//! One replica that runs on this node, of a shard or of the metadata.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use nearby_proto::{
    cluster::NodeId,
    model::Consistency,
    shard::{Call, Failure, Load, Read, Reply, Request, Trouble},
};
use parking_lot::Mutex;
use tokio::time::timeout_at;

use super::register::Register;
use crate::{
    raft::{ChangeError, Group, ReplicaId, Report},
    shard::{Replica, Shard, ShardContext},
};

/// The shortest time over which a rate of operations is taken.
const RATE_WINDOW: Duration = Duration::from_secs(1);

pub enum Hosted {
    Shard(HostedShard),
    Metadata(Group<Register>),
}

pub struct HostedShard {
    group: Group<Shard>,
    replica: Replica,
    /// A node that holds this shard is out of memory.
    pub memory_full: Arc<AtomicBool>,
    /// It has caught up once, so it has something to show to a stale read.
    pub established: AtomicBool,
    rate: Mutex<Rate>,
}

struct Rate {
    since: Instant,
    operations: u64,
    per_s: f64,
}

/// Evaluates an expression with the replica's group, whichever machine that has.
macro_rules! with_group {
    ($hosted:expr, $group:ident => $body:expr) => {
        match $hosted {
            Hosted::Shard(HostedShard { group: $group, .. }) => $body,
            Hosted::Metadata($group) => $body,
        }
    };
}

impl Hosted {
    pub fn shard(&self) -> Option<&HostedShard> {
        match self {
            Self::Shard(shard) => Some(shard),
            Self::Metadata(_) => None,
        }
    }

    pub fn id(&self) -> ReplicaId {
        with_group!(self, group => group.id())
    }

    pub fn report(&self) -> Report {
        with_group!(self, group => group.report())
    }

    pub fn failure(&self) -> Option<String> {
        with_group!(self, group => group.failure())
    }

    /// Its term, while it leads and holds its lease.
    pub fn serving(&self) -> Option<u64> {
        with_group!(self, group => {
            let term = *group.leading().borrow();
            term.filter(|_| group.is_readable(Consistency::Lease))
        })
    }

    /// The applied index, and the digest of the state there.
    pub async fn digest(&self) -> (u64, u64) {
        with_group!(self, group => group.digest().await)
    }

    pub async fn transfer(&self, to: NodeId) -> Result<(), ChangeError> {
        with_group!(self, group => group.transfer_leader(to).await)
    }

    /// On the leader, takes one step towards these voters: learner, catch-up, promote, remove.
    /// They come from metadata of this `version`.
    pub async fn reconfigure(
        &self,
        version: u64,
        voters: BTreeSet<ReplicaId>,
    ) -> Result<(), ChangeError> {
        let now = self.report();
        let members = &now.voters | &now.learners;
        // A member that a later version added shows that the order is from a deposed controller.
        if members.iter().any(|id| id.incarnation > version) {
            return Ok(());
        }
        if let Some(&stray) = now.learners.difference(&voters).next() {
            return with_group!(self, group => group.remove_learner(stray).await);
        }
        if let Some(&new) = voters.difference(&members).next() {
            return with_group!(self, group => group.add_learner(new).await);
        }
        let caught_up = |id: &&ReplicaId| now.followers.iter().any(|f| f.id == **id && f.caught_up);
        let is_there = now.voters == voters && !now.joint;
        if is_there || !now.learners.iter().all(|id| caught_up(&id)) {
            return Ok(());
        }
        // A leader that removed itself would leave the group to wait for an election.
        match voters.intersection(&now.voters).find(caught_up) {
            Some(successor) if !voters.contains(&now.id) => self.transfer(successor.node).await,
            _ => with_group!(self, group => group.set_voters(voters).await),
        }
    }

    /// Stops what the replica does of its own accord. Its group is the host's to stop.
    pub async fn stop(&self) {
        if let Self::Shard(shard) = self {
            shard.replica.stop().await;
        }
    }
}

impl HostedShard {
    pub fn start(group: Group<Shard>, context: ShardContext) -> Self {
        Self {
            memory_full: context.memory_full.clone(),
            replica: Replica::start(group.clone(), context),
            group,
            established: AtomicBool::new(false),
            rate: Mutex::new(Rate {
                since: Instant::now(),
                operations: 0,
                per_s: 0.0,
            }),
        }
    }

    #[inline]
    pub fn call(&self, request: Request, deadline: Instant) -> Call {
        if request.is_stale_read() && !self.is_readable() {
            return Call::ready(Err(Failure::refused(Trouble::NotLeader(None))));
        }
        self.replica.call(request, deadline)
    }

    /// The time of its last entry.
    pub fn time_ms(&self) -> u64 {
        self.group.machine().time_ms()
    }

    /// Whether it may answer a stale read.
    pub fn is_readable(&self) -> bool {
        self.group
            .is_readable(match self.established.load(Relaxed) {
                true => Consistency::Stale,
                false => Consistency::Lease,
            })
    }

    /// What it holds, and its recent operations a second.
    pub async fn load(&self, deadline: Instant) -> Option<(Load, f64)> {
        let call = self.call(Request::Read(Consistency::Stale, Read::Load), deadline);
        let Ok(Ok(Reply::Load(load))) = timeout_at(deadline.into(), call).await else {
            return None;
        };
        let mut rate = self.rate.lock();
        let window = rate.since.elapsed();
        if window >= RATE_WINDOW {
            *rate = Rate {
                since: Instant::now(),
                operations: load.operations,
                per_s: load.operations.saturating_sub(rate.operations) as f64
                    / window.as_secs_f64(),
            };
        }
        Some((load, rate.per_s))
    }
}

//! The replicas of one data directory, and all that they share.

use std::{io, sync::Arc};

use foldhash::HashMap;
use nearby_proto::pb::cluster::raft_server::{self, RaftServer};
use openraft::{EntryPayload, LogIdOptionExt, Membership};
use parking_lot::RwLock;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Group, GroupId, Machine, ReplicaId, Surroundings,
    applier::{Core, Hosted},
    blocking,
    convoy::Convoy,
    group::Seat,
    member::Member,
    peer::Peers,
    service::Service,
    upkeep,
    wire::{Address, FRAME_BYTES_MAX},
};
use crate::storage::{
    At, DataDir, StorageError,
    checkpoint::Shelf,
    log::Log,
    types::{Entry, LeaderId, LogId},
};

/// The usual size of one file of the log.
pub const SEGMENT_BYTES: usize = 4 << 20;

/// Runs Raft groups until [`stop`](Self::stop). Calls about one group must not overlap.
#[derive(Clone)]
pub struct Host(Arc<Inner>);

pub(super) struct Inner {
    pub dir: DataDir,
    pub log: Arc<Log>,
    pub segment_bytes: u64,
    pub peers: Arc<Peers>,
    pub stop: CancellationToken,
    surroundings: Arc<dyn Surroundings>,
    convoy: Convoy,
    members: RwLock<HashMap<GroupId, Arc<Member>>>,
    tasks: TaskTracker,
}

impl Host {
    /// Recovers the log. Peers are refused until the directory is bound to a cluster.
    ///
    /// # Errors
    ///
    /// After [`StorageError::Damaged`], no replica here can be trusted.
    pub async fn open(
        dir: DataDir,
        segment_bytes: usize,
        surroundings: Arc<dyn Surroundings>,
    ) -> Result<Host, StorageError> {
        let opened = dir.clone();
        let log = blocking(move || {
            let log = Log::open(&opened, segment_bytes)?;
            Shelf::sweep(&opened, &log.replicas()).inspect_err(|_| log.close())?;
            Ok(log)
        });
        let stop = CancellationToken::new();
        let (convoy, convoying) = Convoy::new();
        let inner = Arc::new(Inner {
            log: log.await?,
            segment_bytes: segment_bytes as u64,
            peers: Arc::new(Peers::new(dir.clone(), surroundings.clone(), stop.clone())),
            dir,
            stop,
            surroundings,
            convoy,
            members: RwLock::default(),
            tasks: TaskTracker::new(),
        });
        inner.tasks.spawn(upkeep::run(inner.clone()));
        (inner.tasks).spawn(inner.stop.clone().run_until_cancelled_owned(convoying));
        Ok(Host(inner))
    }

    /// The replicas on disk, running or not, each with its incarnation.
    pub fn stored(&self) -> Vec<(GroupId, u64)> {
        self.0.log.replicas()
    }

    /// Runs a replica: the stored one, or else a new one, in place of any older incarnation.
    ///
    /// `founders` are a new group's first voters, the same set on each of them; the first one
    /// campaigns at once. With none, a new replica waits to be added as a learner.
    ///
    /// # Errors
    ///
    /// After [`StorageError::DamagedCheckpoint`], only this replica is lost.
    pub async fn start<M: Machine>(
        &self,
        group: GroupId,
        incarnation: u64,
        blank: M,
        founders: &[ReplicaId],
    ) -> Result<Group<M>, StorageError> {
        let seat = Seat::new(
            group,
            blank,
            self.0.log.clone(),
            self.0.convoy.clone(),
            self.0.surroundings.clone(),
        );
        let member = self.start_member(group, incarnation, seat.clone(), founders);
        let member = member.await?;
        Ok(Group { member, seat })
    }

    async fn start_member(
        &self,
        group: GroupId,
        incarnation: u64,
        machine: Arc<dyn Hosted>,
        founders: &[ReplicaId],
    ) -> Result<Arc<Member>, StorageError> {
        let Inner {
            dir, log, peers, ..
        } = &*self.0;
        let stored = log.hard_state(group);
        let purged = match stored.filter(|hard| hard.incarnation >= incarnation) {
            Some(hard) if hard.retired || hard.incarnation > incarnation => {
                return Err(StorageError::Retired { group, incarnation });
            }
            Some(hard) => {
                self.halt(group).await;
                hard.purged.next_index()
            }
            None => {
                self.remove(group).await?;
                (log.create(group, incarnation, founding_entry(founders))).at(dir.path())?;
                log.flush().await.at(dir.path())?;
                0
            }
        };
        let node = dir.node_id();
        let id = ReplicaId { node, incarnation };
        let shelf = Shelf::new(dir.clone(), group, incarnation);
        let core = Core::new(group, id, log.clone(), machine, shelf);
        core.recover(purged).await?;
        // A task of its own, so that the groups of a node replay their logs in parallel.
        let first = founders.first() == Some(&id);
        let started = tokio::spawn(Member::start(core, peers.clone(), first)).await;
        let member = started.at(dir.path())?.map_err(io::Error::other);
        let member = Arc::new(member.at(dir.path())?);
        self.0.members.write().insert(group, member.clone());
        if self.0.stop.is_cancelled() {
            self.halt(group).await;
        }
        member.tick(0, peers).await;
        Ok(member)
    }

    async fn halt(&self, group: GroupId) {
        let member = self.0.members.write().remove(&group);
        if let Some(member) = member {
            member.stop().await;
        }
    }

    /// Stops the group's replica, deletes its data and retires its incarnation.
    pub async fn remove(&self, group: GroupId) -> Result<(), StorageError> {
        let Inner { dir, log, .. } = &*self.0;
        self.halt(group).await;
        let Some(hard) = log.hard_state(group).filter(|hard| !hard.retired) else {
            return Ok(());
        };
        log.retire(group).at(dir.path())?;
        log.flush().await.at(dir.path())?;
        let shelf = Shelf::new(dir.clone(), group, hard.incarnation);
        blocking(move || shelf.clear()).await
    }

    /// What the node's peers call. Its streams end when the host stops.
    pub fn service(&self) -> RaftServer<impl raft_server::Raft + use<>> {
        RaftServer::new(Service(self.0.clone())).max_decoding_message_size(FRAME_BYTES_MAX)
    }

    /// Whether proposals are being refused for lack of room.
    pub fn is_disk_full(&self) -> bool {
        self.0.log.is_full()
    }

    /// The size of the files in the data directory.
    pub async fn disk_bytes(&self) -> u64 {
        let dir = self.0.dir.clone();
        blocking(move || dir.bytes()).await
    }

    /// Returns the reason once the log cannot be written. The process must then exit.
    pub async fn failed(&self) -> String {
        let mut failure = self.0.log.failure();
        let reason = failure.wait_for(Option::is_some).await;
        let reason = reason.expect("the log outlives this call").clone();
        reason.unwrap_or_default()
    }

    /// Stops every replica, and closes the log once all of it is written.
    pub async fn stop(&self) {
        self.0.stop.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
        for member in self.0.members() {
            self.halt(member.core.group).await;
        }
        let log = self.0.log.clone();
        log.tidy();
        log.close();
        blocking(move || log.join()).await;
    }
}

impl Inner {
    pub fn members(&self) -> Vec<Arc<Member>> {
        self.members.read().values().cloned().collect()
    }

    /// A message for an earlier replica at this address must never reach a later one.
    pub fn member(&self, at: Address) -> Result<Arc<Member>, String> {
        let members = self.members.read();
        let found = members.get(&at.group);
        let found = found.filter(|found| found.core.id == at.replica && !found.core.has_ended());
        let absent = || format!("replica {} of group {} is not here", at.replica, at.group);
        found.cloned().ok_or_else(absent)
    }
}

/// Every founder starts with this same entry, so none depends on another to exist.
fn founding_entry(founders: &[ReplicaId]) -> Option<Entry> {
    let nobody = LeaderId {
        term: 0,
        node_id: ReplicaId::default(),
    };
    let voters = vec![founders.iter().copied().collect()];
    (!founders.is_empty()).then(|| Entry {
        log_id: LogId::new(nobody, 0),
        payload: EntryPayload::Membership(Membership::new_with_defaults(voters, [])),
    })
}

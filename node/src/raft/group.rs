//! A running replica, as the owner of its machine sees it.

use std::{collections::BTreeSet, io, sync::Arc};

use nearby_proto::{
    cluster::NodeId,
    model::Consistency,
    shard::{Failure, Trouble},
};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::watch;

use super::{
    ChangeError, GroupId, Machine, Raft, ReplicaId, Report, Saving, Slice, Surroundings,
    applier::{Hosted, Swap, Then},
    blocking, commands,
    convoy::Convoy,
    load,
    member::Member,
    proposals::Proposals,
};
use crate::storage::{
    StorageError,
    checkpoint::{Checkpoint, Digest, Shelf},
    log::Log,
    types::Batch,
};

/// One replica of one Raft group. It runs until its [`Host`](super::Host) removes or stops it.
pub struct Group<M: Machine> {
    pub(super) member: Arc<Member>,
    pub(super) seat: Arc<Seat<M>>,
}

/// The part of a replica that depends on the type of its machine.
pub(super) struct Seat<M: Machine> {
    machine: RwLock<M>,
    proposals: Arc<Proposals<M>>,
    surroundings: Arc<dyn Surroundings>,
}

impl<M: Machine> Clone for Group<M> {
    fn clone(&self) -> Self {
        Group {
            member: self.member.clone(),
            seat: self.seat.clone(),
        }
    }
}

impl<M: Machine> Group<M> {
    /// Queues the command. Those that wait together share an entry, and all are applied in order.
    ///
    /// `done` runs exactly once, never under the machine's lock: at once if the command is refused,
    /// else soon after it is applied or this replica stops leading.
    pub fn propose(
        &self,
        command: M::Command,
        done: impl FnOnce(Result<M::Reply, Failure>) + Send + 'static,
    ) {
        self.note_request();
        if !self.member.is_serving() {
            done(Err(self.member.not_leader()));
        } else if self.member.lacks_room() {
            // Behind an entry that cannot commit, it would wait until its outcome was unknown.
            done(Err(Failure::refused(Trouble::DiskFull)));
        } else {
            let alone = self.member.core.lease.is_alone();
            self.seat.proposals.push(command, Box::new(done), alone);
        }
    }

    /// Keeps the heartbeats frequent, so that the lease has time to spare.
    #[inline]
    pub fn note_request(&self) {
        self.member.note_request();
    }

    /// Whether a read may be served from [`machine`](Self::machine) now, without asking anyone.
    #[inline]
    pub fn is_readable(&self, consistency: Consistency) -> bool {
        match consistency {
            Consistency::Lease => self.member.is_serving(),
            Consistency::Quorum => false,
            Consistency::Stale => self.member.core.is_sound(),
        }
    }

    /// Waits, for a second at most, until a read may be served.
    pub async fn readable(&self, consistency: Consistency) -> Result<(), Failure> {
        if self.is_readable(consistency) {
            return Ok(());
        }
        self.member.confirm_leadership().await
    }

    /// To be held for microseconds only.
    #[inline]
    pub fn machine(&self) -> RwLockReadGuard<'_, M> {
        self.seat.machine.read()
    }

    /// Runs a long read on the blocking pool. Writes wait for it, and short reads go on.
    pub async fn read_long<T: Send + 'static>(
        &self,
        read: impl FnOnce(&M) -> T + Send + 'static,
    ) -> T {
        let seat = self.seat.clone();
        let held = self.member.core.hold_still();
        let progress = held.await;
        blocking(move || {
            let value = read(&seat.machine.read());
            drop(progress);
            value
        })
        .await
    }

    /// The index of the last applied entry. It changes once for each run of entries.
    pub fn applied(&self) -> watch::Receiver<u64> {
        self.member.core.applied.subscribe()
    }

    /// The term, while this replica leads and has applied an entry of it.
    pub fn leading(&self) -> watch::Receiver<Option<u64>> {
        self.member.core.lease.leading().subscribe()
    }

    /// The clock that stamps entries.
    pub fn now_ms(&self) -> u64 {
        self.seat.surroundings.now_ms()
    }

    pub fn id(&self) -> ReplicaId {
        self.member.core.id
    }

    pub fn report(&self) -> Report {
        Report::of(&self.member)
    }

    /// Why the replica has stopped by itself. It must then be removed and replaced.
    pub fn failure(&self) -> Option<String> {
        self.member.core.failure()
    }

    /// The applied index, and a hash of the machine's pages at that index.
    pub async fn digest(&self) -> (u64, u64) {
        let (progress, pages) = self.member.core.save().await;
        let index = progress.meta.last_log_id.map_or(0, |id| id.index);
        (index, blocking(move || Digest::of(&pages).checksum).await)
    }

    /// Starts sending the log to a replica that does not vote yet.
    pub async fn add_learner(&self, id: ReplicaId) -> Result<(), ChangeError> {
        self.member.add_learner(id).await
    }

    /// New voters must be learners, and voters that are left out leave the group. This also
    /// finishes a change that was interrupted.
    pub async fn set_voters(&self, voters: BTreeSet<ReplicaId>) -> Result<(), ChangeError> {
        self.member.set_voters(voters).await
    }

    pub async fn remove_learner(&self, id: ReplicaId) -> Result<(), ChangeError> {
        self.member.remove_learner(id).await
    }

    /// Hands over to a voter that has caught up, and returns once it leads.
    pub async fn transfer_leader(&self, to: NodeId) -> Result<(), ChangeError> {
        self.member.transfer_leader(to).await
    }
}

impl<M: Machine> Seat<M> {
    pub fn new(
        group: GroupId,
        machine: M,
        log: Arc<Log>,
        convoy: Convoy,
        surroundings: Arc<dyn Surroundings>,
    ) -> Arc<Self> {
        Arc::new(Seat {
            machine: RwLock::new(machine),
            proposals: Proposals::new(group, log, convoy, surroundings.clone()),
            surroundings,
        })
    }
}

impl<M: Machine> Hosted for Seat<M> {
    /// The lock is taken for each command, so that reads get in between.
    fn apply(&self, batch: &Batch, time_ms: u64) -> io::Result<()> {
        let Some(callers) = self.proposals.claim(batch.ticket) else {
            return commands::<M>(batch).try_for_each(|command| {
                let command = command?;
                let reply = self.machine.write().apply(&command, time_ms);
                drop(reply);
                Ok(())
            });
        };
        for mut caller in callers {
            let reply = self.machine.write().apply(&caller.command, time_ms);
            caller.answer(Ok(reply));
        }
        self.proposals.resume();
        Ok(())
    }

    fn save(self: Arc<Self>) -> Saving<()> {
        let Saving { pages, later } = self.machine.read().save();
        let bound = later.into_iter().map(|slice| -> Slice<()> {
            let seat = self.clone();
            Box::new(move |()| slice(&seat.machine.read()))
        });
        Saving {
            pages,
            later: bound.collect(),
        }
    }

    fn load(
        self: Arc<Self>,
        shelf: &Shelf,
        from: &Checkpoint,
        then: Then,
    ) -> Result<Swap, StorageError> {
        let blank = self.machine.read().blank();
        let mut machine = load(blank, shelf, from)?;
        if then == Then::Serve {
            machine.settle();
        }
        Ok(Box::new(move || {
            std::mem::swap(&mut *self.machine.write(), &mut machine);
        }))
    }

    fn settle(&self) {
        self.machine.write().settle();
    }

    fn set_raft(&self, raft: Option<Raft>) {
        self.proposals.set_raft(raft);
    }

    fn leave_convoy(&self) {
        self.proposals.leave_convoy();
    }

    fn abandon(&self, trouble: &Trouble) {
        self.proposals.abandon(trouble);
    }
}

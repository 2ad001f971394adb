//! Brings committed entries and snapshots to a machine.
//!
//! The machine's type is hidden behind [`Hosted`], so openraft is compiled once for all machines.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use futures::{Stream, TryStreamExt};
use nearby_proto::shard::Trouble;
use openraft::{
    EntryPayload, OptionalSend, RaftSnapshotBuilder, StoredMembership,
    storage::{EntryResponder, RaftStateMachine},
    type_config::alias,
};
use tokio::sync::{OwnedRwLockReadGuard, RwLock, watch};

use super::{GroupId, Raft, ReplicaId, Saving, blocking, checkpoints::Checkpoints, lease::Lease};
use crate::storage::{
    StorageError,
    checkpoint::{Checkpoint, Shelf},
    log::Log,
    types::{Batch, Entry, LogId, Progress, SnapshotMeta, Types, entry_bytes},
};

/// After applying this much at a stretch, other tasks get a turn.
const STRETCH_BYTES: usize = 32 << 10;

pub type Snapshot = alias::SnapshotOf<Types, Arc<Checkpoint>>;

/// Puts a loaded machine in place of the running one.
pub type Swap = Box<dyn FnOnce() + Send>;

/// What follows the loading of a machine.
#[derive(Clone, Copy, PartialEq)]
pub enum Then {
    Serve,
    /// The log is applied to it, and then it is [settled](Core::settle).
    Replay,
}

/// A machine, and those who wait for its commands.
pub trait Hosted: Send + Sync {
    fn apply(&self, batch: &Batch, time_ms: u64) -> io::Result<()>;
    /// The slices hold the machine themselves.
    fn save(self: Arc<Self>) -> Saving<()>;
    fn load(
        self: Arc<Self>,
        shelf: &Shelf,
        from: &Checkpoint,
        then: Then,
    ) -> Result<Swap, StorageError>;
    fn settle(&self);
    fn set_raft(&self, raft: Option<Raft>);
    fn abandon(&self, trouble: &Trouble);
    /// Lets the other groups go on, while this one waits for a long read.
    fn leave_convoy(&self);
}

/// A replica without its consensus: what openraft's storage and network act on.
pub struct Core {
    pub group: GroupId,
    pub id: ReplicaId,
    pub log: Arc<Log>,
    pub machine: Arc<dyn Hosted>,
    pub checkpoints: Checkpoints,
    pub lease: Lease,
    pub applied: watch::Sender<u64>,
    /// Whoever changes the machine holds this first. A long read holds it shared, so that a writer
    /// waits here and not on the machine's own lock, where it would hold up short reads.
    progress: Arc<RwLock<Progress>>,
    /// A learner may hold next to nothing. A voter had caught up when it became one.
    was_voter: AtomicBool,
    /// Set when the replica stops, with the reason if it was not asked to.
    end: OnceLock<Option<String>>,
}

impl Core {
    pub fn new(
        group: GroupId,
        id: ReplicaId,
        log: Arc<Log>,
        machine: Arc<dyn Hosted>,
        shelf: Shelf,
    ) -> Arc<Core> {
        Arc::new(Core {
            group,
            id,
            log,
            machine,
            checkpoints: Checkpoints::new(shelf),
            lease: Lease::new(id),
            applied: watch::Sender::new(0),
            progress: Arc::default(),
            was_voter: AtomicBool::new(false),
            end: OnceLock::new(),
        })
    }

    /// Whether the machine holds a state that is fit to read, however old.
    #[inline]
    pub fn is_sound(&self) -> bool {
        self.was_voter.load(SeqCst) && !self.has_ended()
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.end.get().is_some()
    }

    pub fn failure(&self) -> Option<String> {
        self.end.get().cloned().flatten()
    }

    /// Ends all reads and proposals.
    pub fn end(&self, failure: Option<String>) {
        if self.end.set(failure.clone()).is_ok()
            && let Some(reason) = failure
        {
            tracing::error!(group = self.group, reason, "the replica has stopped");
        }
        self.lease.stop();
        self.machine.set_raft(None);
        self.machine.abandon(&Trouble::NotLeader(None));
    }

    /// Keeps the machine as it is until the guard is dropped.
    pub async fn hold_still(&self) -> OwnedRwLockReadGuard<Progress> {
        self.progress.clone().read_owned().await
    }

    pub async fn save(&self) -> (Progress, Vec<Vec<u8>>) {
        let progress = self.hold_still().await;
        let machine = self.machine.clone();
        let begun = blocking(move || (Progress::clone(&progress), machine.save()));
        let (progress, Saving { mut pages, later }) = begun.await;
        for slice in later {
            let still = self.hold_still().await;
            let saved = blocking(move || {
                let _still = still;
                slice(&())
            });
            pages.extend(saved.await);
        }
        (progress, pages)
    }

    /// Writes and publishes a checkpoint of the machine as it is now.
    pub async fn checkpoint(self: &Arc<Self>) -> io::Result<()> {
        let (progress, pages) = self.save().await;
        if self.has_ended() {
            return Err(io::Error::other("the replica has stopped"));
        }
        let shelf = self.checkpoints.shelf().clone();
        let written = blocking(move || shelf.write(progress, pages)).await;
        self.publish(Arc::new(written.map_err(io::Error::other)?))
            .await
    }

    async fn publish(self: &Arc<Self>, checkpoint: Arc<Checkpoint>) -> io::Result<()> {
        // A checkpoint must not reach the disk before the truncations and entries that led to it.
        self.log.flush().await?;
        let core = self.clone();
        let published = blocking(move || core.checkpoints.publish(checkpoint));
        published.await.map_err(io::Error::other)
    }

    /// Loads the newest checkpoint on disk, which must hold the first `purged` entries.
    pub async fn recover(self: &Arc<Self>, purged: u64) -> Result<(), StorageError> {
        let core = self.clone();
        if let Some(checkpoint) = blocking(move || core.checkpoints.recover(purged)).await? {
            self.restore(checkpoint, Then::Replay).await?;
        }
        Ok(())
    }

    /// Makes the recovered machine quick to read.
    pub async fn settle(&self) {
        let (machine, _still) = (self.machine.clone(), self.progress.write().await);
        blocking(move || machine.settle()).await;
    }

    async fn restore(&self, from: Arc<Checkpoint>, then: Then) -> Result<(), StorageError> {
        let (machine, shelf) = (self.machine.clone(), self.checkpoints.shelf().clone());
        let restored = from.progress().clone();
        let swap = blocking(move || machine.load(&shelf, &from, then)).await?;
        let mut progress = self.progress.write().await;
        blocking(swap).await;
        *progress = restored;
        self.note_membership(&progress);
        self.note_applied(progress.meta.last_log_id);
        Ok(())
    }

    fn apply(&self, progress: &mut Progress, entry: Entry) -> io::Result<()> {
        progress.meta.last_log_id = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Blank => self.lease.term_opened(&entry.log_id.leader_id),
            EntryPayload::Membership(members) => {
                progress.meta.last_membership = StoredMembership::new(Some(entry.log_id), members);
                self.note_membership(progress);
            }
            EntryPayload::Normal(batch) => {
                let time_ms = progress.advance_time(&batch);
                let apply = AssertUnwindSafe(|| self.machine.apply(&batch, time_ms));
                catch_unwind(apply).unwrap_or_else(|_| Err(io::Error::other("it panicked")))?;
            }
        }
        Ok(())
    }

    fn note_membership(&self, progress: &Progress) {
        if (progress.meta.last_membership.voter_ids()).any(|voter| voter == self.id) {
            self.was_voter.store(true, SeqCst);
        }
    }

    fn note_applied(&self, last: Option<LogId>) {
        if let Some(last) = last {
            self.applied.send_replace(last.index);
        }
    }

    fn snapshot(&self) -> Option<Snapshot> {
        self.checkpoints.current().map(|checkpoint| Snapshot {
            meta: checkpoint.progress().meta.clone(),
            snapshot: checkpoint,
        })
    }
}

pub struct Applier(pub Arc<Core>);

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = Arc<Checkpoint>;
    type SnapshotBuilder = Builder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogId>, alias::StoredMembershipOf<Types>)> {
        let meta = self.0.progress.read().await.meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + OptionalSend,
    {
        let core = &self.0;
        let mut last = None;
        let mut stretch_bytes = 0;
        while let Some((entry, responder)) = entries.try_next().await? {
            if stretch_bytes > STRETCH_BYTES {
                stretch_bytes = 0;
                tokio::task::yield_now().await;
            }
            stretch_bytes += entry_bytes(&entry);
            let id = *last.insert(entry.log_id);
            let mut progress = match core.progress.try_write() {
                Ok(progress) => progress,
                Err(_) => {
                    core.machine.leave_convoy();
                    core.progress.write().await
                }
            };
            // The machine may be half changed, so this happens before anyone can save it.
            core.apply(&mut progress, entry).inspect_err(|error| {
                core.end(Some(format!("entry {} was not applied: {error}", id.index)));
            })?;
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        core.note_applied(last);
        Ok(())
    }

    /// A failed build is fatal to openraft, and a full disk must not be. So checkpoints are written
    /// beforehand, and an ordinary build only reports the newest.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Builder> {
        if force {
            return Some(self.get_snapshot_builder().await);
        }
        self.0.snapshot().map(Builder::Written)
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder::Unwritten(self.0.clone())
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMeta,
        checkpoint: Arc<Checkpoint>,
    ) -> io::Result<()> {
        self.0.publish(checkpoint.clone()).await?;
        let restored = self.0.restore(checkpoint, Then::Serve).await;
        restored.map_err(io::Error::other)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.0.snapshot())
    }
}

pub enum Builder {
    Written(Snapshot),
    Unwritten(Arc<Core>),
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Arc<Checkpoint>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        match self {
            Builder::Written(snapshot) => Ok(snapshot.clone()),
            Builder::Unwritten(core) => {
                core.checkpoint().await?;
                (core.snapshot()).ok_or_else(|| io::Error::other("the replica has been removed"))
            }
        }
    }
}

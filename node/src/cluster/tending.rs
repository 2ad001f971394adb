//! Runs the replicas that the metadata gives this node, and no others.
//!
//! A damaged replica is stopped and reported, and its files stay until the controller has put
//! another in its place. The controller does that only for a group that has a leader, so the last
//! copy of a shard is never deleted.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::future::join_all;
use nearby_proto::cluster::NodeId;
use tokio::time::{sleep, timeout};

use super::{
    Ending, Node, entry,
    hosted::{Hosted, HostedShard},
    meta::{Member, Meta, shard_of},
    register::Register,
    time::wall_ms,
};
use crate::{
    raft::{GroupId, ReplicaId},
    shard::{Shard, ShardContext},
    storage::StorageError,
};

const PAUSE: Duration = Duration::from_millis(250);
/// The pause until the node is ready, since everyone is waiting for that.
const STARTING_PAUSE: Duration = Duration::from_millis(20);
/// The pause after a disk error, which is most likely a full disk.
const ERROR_PAUSE: Duration = Duration::from_secs(1);

impl Node {
    pub(super) async fn keep_tending(self: Arc<Self>, mut saved_version: u64) {
        let mut versions = self.meta.subscribe();
        let mut has_left = false;
        loop {
            let meta = versions.borrow_and_update().clone();
            // First, so that a removed node which restarts does not run its old replicas.
            if meta.version > saved_version {
                match entry::save(&self.dir, &self.settings, meta.clone()).await {
                    Ok(()) => saved_version = meta.version,
                    Err(error) => tracing::debug!(%error, "cannot store the membership"),
                }
            }
            if self.is_outcast(&meta) {
                self.ending.set(Ending::Removed).ok();
                return;
            }
            if let Err(error) = self.tend(&meta).await {
                tracing::warn!(%error, "cannot start or remove a replica");
                sleep(ERROR_PAUSE).await;
            }
            if !has_left && meta.has_departed(self.id) {
                tracing::info!("this node has been decommissioned, and is safe to stop");
                has_left = true;
            }
            self.follow_logs();
            self.note_readiness(&meta);
            let pause = if self.was_ready.initialized() {
                PAUSE
            } else {
                STARTING_PAUSE
            };
            timeout(pause, versions.changed()).await.ok();
        }
    }

    /// Whether it was removed in its absence. One that was there to be decommissioned stays idle.
    fn is_outcast(&self, meta: &Meta) -> bool {
        if meta.has_departed(self.id) {
            return !self.was_surveyed.load(Relaxed);
        }
        !meta.nodes.contains_key(&self.id) && !self.unlisted(meta).is_empty()
    }

    /// The stored replicas that the cluster is done with. One that is newer than the metadata is
    /// not among them: a full disk may have kept a later version from being stored.
    fn unlisted(&self, meta: &Meta) -> Vec<GroupId> {
        let stored = self.host.stored().into_iter();
        let unlisted = stored.filter(|&(group, incarnation)| {
            let listed = meta
                .groups
                .get(&group)
                .and_then(|placement| placement.on(self.id));
            incarnation <= meta.version && listed.is_none_or(|id| id.incarnation != incarnation)
        });
        unlisted.map(|(group, _)| group).collect()
    }

    async fn tend(self: &Arc<Self>, meta: &Meta) -> Result<(), StorageError> {
        for (group, hosted) in self.hosted() {
            if let Some(cause) = hosted.failure() {
                self.drop_replica(group).await;
                self.give_up(group, hosted.id(), cause);
            }
        }
        for group in self.unlisted(meta) {
            self.drop_replica(group).await;
            self.host.remove(group).await?;
            tracing::info!(group = name(group), "removed a replica");
        }
        let mut missing = Vec::new();
        {
            let mut lost = self.lost.lock();
            lost.retain(|(group, id)| meta.groups[group].on(self.id) == Some(*id));
            let wanted = meta.replicas_on(self.id).filter(|at| !lost.contains(at));
            missing.extend(wanted.filter(|(group, _)| self.slot(*group).load().is_none()));
        }
        let starts = missing
            .into_iter()
            .map(|(group, id)| self.start_replica(meta, group, id));
        let started = join_all(starts).await;
        self.inform_replicas(meta);
        started.into_iter().collect()
    }

    async fn start_replica(
        self: &Arc<Self>,
        meta: &Meta,
        group: GroupId,
        id: ReplicaId,
    ) -> Result<(), StorageError> {
        let founders = meta.groups[&group].founders();
        let started = match shard_of(group) {
            Some(shard) => {
                let blank = Shard::new(shard, meta.map.homes());
                let context = ShardContext {
                    peers: self.clone(),
                    memory_full: Arc::default(),
                };
                let started = self
                    .host
                    .start(group, id.incarnation, blank, founders)
                    .await;
                started.map(|group| Hosted::Shard(HostedShard::start(group, context)))
            }
            None => {
                let blank = Register::default();
                let started = self
                    .host
                    .start(group, id.incarnation, blank, founders)
                    .await;
                started.map(Hosted::Metadata)
            }
        };
        match started {
            Ok(hosted) => self.slot(group).store(Some(Arc::new(hosted))),
            Err(error @ StorageError::Io { .. }) => return Err(error),
            Err(error) => self.give_up(group, id, error.to_string()),
        }
        Ok(())
    }

    async fn drop_replica(&self, group: GroupId) {
        if let Some(hosted) = self.slot(group).swap(None) {
            hosted.stop().await;
        }
    }

    fn give_up(&self, group: GroupId, id: ReplicaId, cause: String) {
        if self.is_alone() {
            self.ending.set(Ending::Failed(cause)).ok();
        } else {
            tracing::error!(
                group = name(group),
                cause,
                "a replica is lost, and will be replaced from its peers"
            );
        }
        self.lost.lock().insert((group, id));
    }

    fn inform_replicas(&self, meta: &Meta) {
        let greetings = self.link.greetings();
        let is_full = |node: NodeId| match node == self.id {
            true => self.memory.is_full(),
            false => greetings
                .iter()
                .any(|said| said.node == node && said.memory_full),
        };
        for (group, hosted) in self.hosted() {
            if let Some(shard) = hosted.shard() {
                let placement = &meta.groups[&group];
                let full = placement.voters.iter().any(|voter| is_full(voter.node));
                shard.memory_full.store(full, Relaxed);
                let id = hosted.id();
                let established = placement.joining != Some(id) && placement.leaving != Some(id);
                shard.established.store(established, Relaxed);
            }
        }
    }

    fn note_readiness(&self, meta: &Meta) {
        let Some(me) = meta.nodes.get(&self.id) else {
            return;
        };
        let is_caught_up = |(group, id)| {
            let hosted = self.slot(group).load();
            meta.groups[&group].joining != Some(id)
                && hosted
                    .as_ref()
                    .is_some_and(|hosted| hosted.report().caught_up)
        };
        // A wiped node is not back until what it held before has been replaced.
        let is_former_self =
            |(&node, other): (&NodeId, &Member)| node != self.id && other.address == me.address;
        if !self.was_ready.initialized()
            && self.time.clock.known_ms().is_some()
            && !meta.nodes.iter().any(is_former_self)
            && meta.replicas_on(self.id).all(is_caught_up)
        {
            self.follow_logs();
            self.was_ready.set(()).ok();
        }
    }

    /// The logs may be ahead of clocks that were set back while the cluster was down.
    fn follow_logs(&self) {
        for (_, hosted) in self.hosted() {
            self.time
                .clock
                .raise(hosted.shard().map_or(0, HostedShard::time_ms));
        }
    }

    pub(super) fn clock_offset_ms(&self) -> i64 {
        wall_ms() as i64 - self.time.clock.now_ms() as i64
    }
}

/// A group, for people to read.
pub(super) fn name(group: GroupId) -> String {
    shard_of(group).map_or_else(|| "metadata".to_owned(), |shard| shard.to_string())
}

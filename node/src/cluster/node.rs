//! A node that runs in a cluster: its state, and how requests reach its replicas.
//!
//! The modules beside this one each add one of its duties.

use std::{
    collections::BTreeSet,
    future::Future,
    panic::AssertUnwindSafe,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
use futures::{FutureExt, future::join_all};
use nearby_link::{Greeting, Hello, Link, Local};
use nearby_proto::{
    cluster::{Cluster, NodeId, NodeState, Order, Pending, Progress, Status},
    map::{CellMap, ShardId},
    shard::{Call, Failure, Request, Shards, Trouble},
};
use parking_lot::Mutex;
use tokio::{
    sync::{SetOnce, watch},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Settings,
    hosted::Hosted,
    memory::Memory,
    meta::{METADATA, Meta, shard_of},
    survey::Detail,
    time::{Timekeeper, wall_ms},
};
use crate::{
    raft::{GroupId, Host, ReplicaId},
    storage::DataDir,
};

/// How long a stopping node tries to hand over what it leads.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(3);
const HAND_OVER_PAUSE: Duration = Duration::from_millis(20);

/// Why a node cannot go on as it is.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Ending {
    /// It may set its data aside and join as a new node.
    #[error("the cluster has gone on without this node")]
    Removed,
    #[error("{0}")]
    Failed(String),
}

pub struct Node {
    pub(super) id: NodeId,
    pub(super) settings: Settings,
    pub(super) dir: DataDir,
    pub(super) host: Host,
    pub(super) link: Arc<Link>,
    pub(super) time: Arc<Timekeeper>,
    pub(super) memory: Memory,
    /// The newest committed version that has come here.
    pub(super) meta: watch::Sender<Arc<Meta>>,
    /// One for each shard, and a last one for the metadata.
    slots: Vec<ArcSwapOption<Hosted>>,
    pub(super) lost: Mutex<BTreeSet<(GroupId, ReplicaId)>>,
    /// Held by the controller while it makes the next version of the metadata.
    pub(super) editing: tokio::sync::Mutex<()>,
    /// Since this process started, a controller has counted it as a member.
    pub(super) was_surveyed: AtomicBool,
    /// Since this process started, all its replicas have been caught up at once.
    pub(super) was_ready: SetOnce<()>,
    stopping: AtomicBool,
    pub(super) ending: Arc<SetOnce<Ending>>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Node {
    pub(super) fn new(
        settings: Settings,
        dir: DataDir,
        host: Host,
        time: Arc<Timekeeper>,
        meta: Arc<Meta>,
    ) -> Arc<Self> {
        let network = settings.network.as_ref();
        let dialer = network.map(|n| n.dialer.clone()).unwrap_or_default();
        Arc::new_cyclic(|this: &Weak<Self>| {
            let (map, clock, local) = (meta.map.clone(), time.clock.clone(), this.clone());
            Self {
                id: dir.node_id(),
                link: Link::start(meta.cluster_id, map, dialer, clock, Some(local)),
                memory: Memory::new(settings.memory_limit_bytes),
                slots: meta.groups.keys().map(|_| ArcSwapOption::empty()).collect(),
                meta: watch::Sender::new(meta),
                settings,
                dir,
                host,
                time,
                lost: Mutex::default(),
                editing: tokio::sync::Mutex::default(),
                was_surveyed: AtomicBool::new(false),
                was_ready: SetOnce::new(),
                stopping: AtomicBool::new(false),
                ending: Arc::default(),
                stop: CancellationToken::new(),
                tasks: TaskTracker::new(),
            }
        })
    }

    /// Takes up its duties. The data directory holds the metadata of `saved_version`.
    pub(super) fn run(self: &Arc<Self>, saved_version: u64) {
        self.announce(&self.meta());
        self.spawn(self.clone().keep_tending(saved_version));
        self.spawn(self.clone().keep_measuring());
        self.spawn(self.clone().keep_controlling());
        self.spawn(self.clone().keep_splitting());
        if let Some(network) = self.settings.network.clone() {
            self.spawn(self.clone().keep_in_touch(network));
        }
    }

    /// Resolves once its replicas have recovered and caught up.
    pub async fn ready(&self) {
        self.was_ready.wait().await;
    }

    pub async fn ended(&self) -> Ending {
        tokio::select! {
            ending = self.ending.wait() => ending.clone(),
            cause = self.host.failed() => Ending::Failed(cause),
        }
    }

    /// Passes on the lead of every group that has a successor. The membership stays as it is.
    pub async fn hand_over(&self) {
        self.stopping.store(true, Relaxed);
        let all = self.hosted().map(|(group, hosted)| async move {
            while let Some(successor) = self.successor(group, &hosted) {
                if hosted.transfer(successor).await.is_err() {
                    sleep(HAND_OVER_PAUSE).await;
                }
            }
        });
        if timeout(HAND_OVER_TIMEOUT, join_all(all)).await.is_err() {
            tracing::warn!("stopping while still a leader; the others will hold an election");
        }
    }

    /// A live voter, caught up if any is. Different groups choose different ones.
    fn successor(&self, group: GroupId, hosted: &Hosted) -> Option<NodeId> {
        hosted.serving()?;
        let (report, greetings) = (hosted.report(), self.link.greetings());
        let willing = |node| greetings.iter().any(|g| g.node == node && !g.shuns_leading);
        let followers = report.followers.iter();
        let mut able: Vec<_> = followers
            .filter(|follower| report.voters.contains(&follower.id) && willing(follower.id.node))
            .collect();
        let turn = (group as usize / 3).checked_rem(able.len())?;
        able.rotate_left(turn);
        let best = able.iter().max_by_key(|follower| follower.caught_up)?;
        Some(best.id.node)
    }

    /// Ends its duties and drops its replicas. The host stops their groups.
    pub(super) async fn stop(&self) {
        self.stopping.store(true, Relaxed);
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.link.close();
        let running = self.slots.iter().filter_map(|slot| slot.swap(None));
        join_all(running.map(|hosted| async move { hosted.stop().await })).await;
    }

    /// A duty that panics ends the node, which would otherwise seem well and do nothing.
    pub(super) fn spawn(&self, duty: impl Future<Output = ()> + Send + 'static) {
        let (stop, ending) = (self.stop.clone(), self.ending.clone());
        self.tasks.spawn(stop.run_until_cancelled_owned(async move {
            if AssertUnwindSafe(duty).catch_unwind().await.is_err() {
                let cause = "the node has met a bug; see the panic above".to_owned();
                ending.set(Ending::Failed(cause)).ok();
            }
        }));
    }

    pub(super) fn meta(&self) -> Arc<Meta> {
        self.meta.borrow().clone()
    }

    /// Takes a committed version of the metadata, if it is newer.
    pub(super) fn adopt(&self, meta: Arc<Meta>) {
        self.meta.send_if_modified(|known| {
            let is_newer = meta.cluster_id == known.cluster_id && meta.version > known.version;
            if is_newer {
                self.announce(&meta);
                *known = meta;
            }
            is_newer
        });
    }

    /// Tells the link and the timekeeper.
    fn announce(&self, meta: &Meta) {
        let alive = meta
            .nodes
            .iter()
            .filter(|(_, m)| m.state != NodeState::Dead);
        self.time.count_only(alive.map(|(&node, _)| node));
        self.link.learn(meta.map.clone());
        self.link.enrol(&meta.roster());
    }

    pub(super) fn slot(&self, group: GroupId) -> &ArcSwapOption<Hosted> {
        &self.slots[(group as usize).min(self.slots.len() - 1)]
    }

    /// The replicas that run here, in order of group.
    pub(super) fn hosted(&self) -> impl Iterator<Item = (GroupId, Arc<Hosted>)> {
        let groups = (0..self.slots.len() as GroupId - 1).chain([METADATA]);
        groups.filter_map(|group| Some((group, self.slot(group).load_full()?)))
    }

    /// Its term, if this node is the controller.
    pub(super) fn controls(&self) -> Option<u64> {
        self.slot(METADATA).load().as_ref()?.serving()
    }

    pub(super) fn shuns_leading(&self) -> bool {
        self.stopping.load(Relaxed) || self.host.is_disk_full()
    }

    pub(super) fn is_alone(&self) -> bool {
        self.settings.network.is_none()
    }
}

impl Local for Node {
    fn id(&self) -> NodeId {
        self.id
    }

    fn wall_ms(&self) -> u64 {
        wall_ms()
    }

    fn greet(&self, hello: &Hello) -> Greeting {
        if let Some((node, wall_ms)) = hello.clock {
            self.time.read(node, wall_ms);
        }
        let meta = self.meta();
        let readable = self.hosted().filter_map(|(group, hosted)| {
            let held = (shard_of(group)?, hosted.serving());
            hosted.shard()?.is_readable().then_some(held)
        });
        Greeting {
            node: self.id,
            cluster_id: meta.cluster_id,
            roster_version: meta.version,
            roster: (meta.version > hello.roster_version).then(|| meta.roster()),
            map: (meta.map.epoch() > hello.epoch).then(|| meta.map.clone()),
            shards: readable.collect(),
            controls: self.controls(),
            wall_ms: wall_ms(),
            cluster_ms: self.time.clock.known_ms(),
            memory_full: self.memory.is_full(),
            shuns_leading: self.shuns_leading(),
        }
    }

    #[inline]
    fn call(&self, shard: ShardId, request: Request, deadline: Instant) -> Call {
        match self.slot(shard.0.into()).load().as_deref() {
            Some(Hosted::Shard(hosted)) => hosted.call(request, deadline),
            _ => Call::ready(Err(Failure::refused(Trouble::NotLeader(None)))),
        }
    }

    fn hear(&self, greeting: &Greeting) {
        self.time.read(greeting.node, greeting.wall_ms);
        if let Some(cluster_ms) = greeting.cluster_ms {
            self.time.clock.raise(cluster_ms);
        }
    }
}

impl Shards for Node {
    /// A node that is alone leads every shard for good, so there is nothing to route or retry.
    fn call(&self, shard: ShardId, request: Request, deadline: Instant) -> Call {
        match self.is_alone() {
            true => Local::call(self, shard, request, deadline),
            false => self.link.call(shard, request, deadline),
        }
    }

    fn map(&self) -> Arc<CellMap> {
        self.link.map()
    }

    fn learn(&self, map: Arc<CellMap>) {
        self.link.learn(map);
    }

    fn now_ms(&self) -> u64 {
        self.time.clock.now_ms()
    }

    fn leader_address(&self, shard: ShardId) -> String {
        self.link.leader_address(shard)
    }
}

impl Cluster for Node {
    fn status(&self, deadline: Instant) -> Pending<'_, Status> {
        Box::pin(async move { Ok(self.describe(Detail::Status, deadline).await) })
    }

    fn audit(&self, deadline: Instant) -> Pending<'_, Status> {
        Box::pin(async move { Ok(self.describe(Detail::Audit, deadline).await) })
    }

    fn administer(&self, order: Order, deadline: Instant) -> Pending<'_, Progress> {
        Box::pin(self.pass_on(order, deadline))
    }

    fn is_ready(&self) -> bool {
        self.was_ready.initialized() && !self.stopping.load(Relaxed)
    }
}

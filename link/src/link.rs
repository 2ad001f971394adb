//! Sends each request to the node that should have it, and again when that was the wrong one.
//!
//! A request is always in exactly one place: a node's session, or parked at its shard's route.
//! Whoever takes it out answers it or dispatches it again. It fails with `maybe_applied` if any
//! sending of a change went unanswered.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use nearby_proto::{
    cluster::NodeId,
    map::{CellMap, ShardId},
    shard::{Answer, Call, Request, Shards, Trouble},
    trace,
};
use parking_lot::Mutex;
use rand::seq::IteratorRandom;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Clock, Dialer, Greeting, Hello, Remote, Roster, metrics::METRICS, peer::Peer, route::Route,
    session::Flight,
};

/// The pause between greetings while requests wait for a leader, as a rule, and with no requests.
const GREETING_PAUSE_MIN: Duration = Duration::from_millis(15);
const GREETING_PAUSE: Duration = Duration::from_millis(250);
const IDLE_GREETING_PAUSE: Duration = Duration::from_millis(750);
/// In a large cluster the pause grows, so that a link sends at most 200 greetings a second.
const GREETING_PAUSE_PER_NODE: Duration = Duration::from_millis(5);
/// How often deadlines are checked. No request needs a timer of its own.
const SWEEP_PAUSE: Duration = Duration::from_millis(40);
/// The further pause while there is no request, which a request ends.
const IDLE_SWEEP_PAUSE: Duration = Duration::from_millis(500);
/// Every so many retries a request waits for a greeting, so that wrong hints cannot spin it.
const RETRIES_AT_ONCE: u32 = 4;

/// The node that a link runs in.
pub trait Local: Send + Sync + 'static {
    fn id(&self) -> NodeId;

    fn wall_ms(&self) -> u64;

    fn greet(&self, hello: &Hello) -> Greeting;

    /// Asks the node's own replica, once.
    fn call(&self, shard: ShardId, request: Request, deadline: Instant) -> Call;

    /// Is told each greeting as it arrives, and must keep the link's clock.
    fn hear(&self, greeting: &Greeting);
}

/// The shards of one cluster, as seen from one process. It runs until [`close`](Self::close).
pub struct Link {
    pub(crate) cluster_id: u64,
    pub(crate) dialer: Dialer,
    pub(crate) stop: CancellationToken,
    pub(crate) started: Instant,
    pub(crate) routes: Vec<Route>,
    /// Every shard has had a leader at one time.
    pub(crate) was_whole: AtomicBool,
    clock: Arc<Clock>,
    local: Option<Weak<dyn Local>>,
    map: ArcSwap<CellMap>,
    peers: ArcSwap<BTreeMap<NodeId, Arc<Peer>>>,
    roster_version: AtomicU64,
    /// Held while `peers` is replaced.
    enrolling: Mutex<()>,
    hurry: Notify,
    /// Since the last sweep.
    was_called: AtomicBool,
    first_call: Notify,
    /// A whole idle pause has passed without a request, and every shard has a leader.
    is_idle: AtomicBool,
    this: Weak<Link>,
}

impl Link {
    /// A link that knows no node until it [`enrol`](Self::enrol)s some.
    pub fn start(
        cluster_id: u64,
        map: Arc<CellMap>,
        dialer: Dialer,
        clock: Arc<Clock>,
        local: Option<Weak<dyn Local>>,
    ) -> Arc<Self> {
        let link = Arc::new_cyclic(|this| Self {
            cluster_id,
            dialer,
            stop: CancellationToken::new(),
            started: Instant::now(),
            routes: map.homes().all().map(|_| Route::default()).collect(),
            was_whole: AtomicBool::new(false),
            clock,
            local,
            map: ArcSwap::new(map),
            peers: ArcSwap::default(),
            roster_version: AtomicU64::new(0),
            enrolling: Mutex::new(()),
            hurry: Notify::new(),
            was_called: AtomicBool::new(false),
            first_call: Notify::new(),
            is_idle: AtomicBool::new(false),
            this: this.clone(),
        });
        tokio::spawn(link.clone().keep_sweeping());
        link
    }

    /// Drops every connection, and fails what is waiting.
    pub fn close(&self) {
        self.stop.cancel();
    }

    /// Connects to the nodes of a roster and to no others, if it is newer than the last.
    pub fn enrol(&self, roster: &Roster) {
        let _enrolling = self.enrolling.lock();
        if self.roster_version.fetch_max(roster.version, Relaxed) < roster.version {
            let nodes = roster.nodes.iter();
            self.replace_peers(nodes.map(|(id, address)| (*id, address.as_str())));
        }
    }

    /// Takes a node's own word for its address, until the next roster.
    pub fn relocate(&self, node: NodeId, address: &str) {
        let _enrolling = self.enrolling.lock();
        let peers = self.peers.load_full();
        self.replace_peers(peers.values().map(|peer| match peer.id == node {
            true => (node, address),
            false => (peer.id, peer.address.as_str()),
        }));
    }

    pub fn address(&self, node: NodeId) -> Option<String> {
        Some(self.peers.load().get(&node)?.address.clone())
    }

    /// The connection to another node, unless it is cut off.
    pub fn remote(&self, node: NodeId) -> Option<Remote> {
        self.peers.load().get(&node)?.remote()
    }

    /// The latest greeting of each node that is not cut off.
    pub fn greetings(&self) -> Vec<Arc<Greeting>> {
        let peers = self.peers.load();
        let latest = peers.values().filter_map(|peer| peer.greeting.load_full());
        latest.collect()
    }

    fn replace_peers<'a>(&self, nodes: impl Iterator<Item = (NodeId, &'a str)>) {
        let mut former = BTreeMap::clone(&self.peers.load());
        let mut peer_at = |id, address: &str| {
            let same = former.get(&id).is_some_and(|peer| peer.address == address);
            let kept = same.then(|| former.remove(&id)).flatten();
            kept.unwrap_or_else(|| Peer::start(self.shared(), id, address.to_owned()))
        };
        let peers = nodes.map(|(id, address)| (id, peer_at(id, address)));
        self.peers.store(Arc::new(peers.collect()));
        former.values().for_each(|peer| peer.stop.cancel());
    }

    pub(crate) fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("a link lives in an Arc")
    }

    fn local(&self) -> Option<Arc<dyn Local>> {
        self.local.as_ref()?.upgrade()
    }

    pub(crate) fn local_as(&self, node: NodeId) -> Option<Arc<dyn Local>> {
        self.local().filter(|local| local.id() == node)
    }

    pub(crate) fn hello(&self) -> Hello {
        Hello {
            roster_version: self.roster_version.load(Relaxed),
            epoch: self.map.load().epoch(),
            clock: self.local().map(|local| (local.id(), local.wall_ms())),
        }
    }

    pub(crate) async fn until_next_greeting(&self) {
        sleep(GREETING_PAUSE_MIN).await;
        let hurried = self.hurry.notified();
        if !self.routes.iter().any(Route::has_parked) {
            let spread = GREETING_PAUSE_PER_NODE * self.peers.load().len() as u32;
            let pause = match self.is_idle.load(Relaxed) {
                true => IDLE_GREETING_PAUSE,
                false => GREETING_PAUSE,
            };
            timeout(pause.max(spread), hurried).await.ok();
        }
    }

    pub(crate) fn hear(&self, peer: &Peer, greeting: Greeting) {
        let greeting = Arc::new(greeting);
        peer.greeting.store(Some(greeting.clone()));
        self.learn_from(&greeting);
        for &(shard, term) in &greeting.shards {
            let released = self.routes[shard.index()].release(peer.id, term);
            released
                .into_iter()
                .for_each(|flight| self.dispatch(flight));
        }
    }

    pub(crate) fn learn_from(&self, greeting: &Greeting) {
        match (self.local(), greeting.cluster_ms) {
            (Some(local), _) => local.hear(greeting),
            (None, Some(cluster_ms)) if self.local.is_none() => self.clock.set(cluster_ms),
            (None, _) => {}
        }
        if let Some(map) = &greeting.map {
            self.learn(map.clone());
        }
        if let Some(roster) = &greeting.roster {
            self.enrol(roster);
        }
    }

    pub(crate) fn is_up(&self, node: NodeId) -> bool {
        self.peers
            .load()
            .get(&node)
            .is_some_and(|peer| peer.is_up())
    }

    fn dispatch(&self, flight: Flight) {
        if !self.was_called.load(Relaxed) {
            self.was_called.store(true, Relaxed);
            self.first_call.notify_one();
        }
        let peers = self.peers.load();
        let route = &self.routes[flight.shard.index()];
        let peer = if flight.request.is_stale_read() {
            reader(&peers, route, flight.shard)
        } else {
            route.leader.get().and_then(|leader| peers.get(&leader))
        };
        let Some(peer) = peer else {
            return self.park(flight);
        };
        match peer.send(self, flight).map_err(|returned| *returned) {
            Ok(()) => {}
            Err((flight, Trouble::NotLeader(_))) => self.park(flight),
            Err((flight, trouble)) => flight.fail(trouble),
        }
    }

    fn park(&self, flight: Flight) {
        if self.stop.is_cancelled() {
            return self.strand(flight);
        }
        match self.routes[flight.shard.index()].park(flight) {
            Some(refused) => self.strand(refused),
            None => self.hurry.notify_waiters(),
        }
    }

    fn strand(&self, flight: Flight) {
        METRICS.stranded.inc();
        if self.peers.load().values().any(|peer| peer.is_up()) {
            flight.fail(Trouble::NotLeader(None));
        } else {
            flight.fail(Trouble::Unreachable("no node answers".to_owned()));
        }
    }

    /// Passes a node's answer on, or tries elsewhere.
    pub(crate) fn settle(&self, node: NodeId, flight: Flight, answer: Answer) {
        let failure = match answer {
            Ok(reply) => return flight.finish(Ok(reply)),
            Err(failure) => failure,
        };
        let flight = flight.doubted(failure.maybe_applied);
        match failure.trouble {
            Trouble::NotLeader(leader) => self.retry(node, flight, leader),
            Trouble::Unreachable(_) => self.retry(node, flight, None),
            trouble => flight.fail(trouble),
        }
    }

    pub(crate) fn retry(&self, failed: NodeId, mut flight: Flight, leader: Option<NodeId>) {
        let route = &self.routes[flight.shard.index()];
        if flight.request.is_stale_read() {
            route.reader.correct(failed, None);
        } else {
            let leader = leader.filter(|&leader| leader != failed && self.is_up(leader));
            route.leader.correct(failed, leader);
        }
        METRICS.retries.inc();
        flight.retries += 1;
        if flight.retries.is_multiple_of(RETRIES_AT_ONCE) {
            self.park(flight);
        } else {
            self.dispatch(flight);
        }
    }

    async fn keep_sweeping(self: Arc<Self>) {
        let sweeping = async {
            loop {
                sleep(SWEEP_PAUSE).await;
                let was_called = self.was_called.swap(false, Relaxed);
                let is_idle = !self.sweep(Instant::now())
                    && !was_called
                    && (timeout(IDLE_SWEEP_PAUSE, self.first_call.notified()).await).is_err()
                    && self.leaderless() == 0;
                if self.is_idle.swap(is_idle, Relaxed) && !is_idle {
                    self.hurry.notify_waiters();
                }
            }
        };
        self.stop.run_until_cancelled(sweeping).await;
        // Any time past every deadline and all patience will do.
        self.sweep(Instant::now() + Duration::from_secs(3600));
    }

    /// Fails what is late, and takes back what waits at a node that another has replaced as leader.
    /// Returns whether it met any request.
    fn sweep(&self, now: Instant) -> bool {
        let (peers, mut met_any) = (self.peers.load_full(), false);
        for peer in peers.values() {
            let deposed = |flight: &Flight| {
                let leader = self.routes[flight.shard.index()].leader.get();
                !flight.request.is_stale_read() && leader.is_some_and(|leader| leader != peer.id)
            };
            for flight in peer.recall(|flight| {
                met_any = true;
                flight.deadline <= now || deposed(flight)
            }) {
                if flight.deadline <= now {
                    flight.fail(Trouble::TimedOut);
                } else {
                    self.retry(peer.id, flight, None);
                }
            }
        }
        let expired = self.routes.iter().flat_map(|route| route.expire(now));
        expired.for_each(|flight| self.strand(flight));
        let down = peers.values().filter(|peer| !peer.is_up());
        METRICS.nodes_unreachable.set(down.count() as i64);
        METRICS.shards_leaderless.set(self.leaderless() as i64);
        met_any || self.routes.iter().any(Route::has_parked)
    }
}

/// The node that serves a shard's stale reads, chosen anew if it no longer can.
fn reader<'a>(
    peers: &'a BTreeMap<NodeId, Arc<Peer>>,
    route: &Route,
    shard: ShardId,
) -> Option<&'a Arc<Peer>> {
    let holds = |peer: &&Arc<Peer>| {
        let greeting = peer.greeting.load();
        greeting.as_ref().is_some_and(|said| said.holds(shard))
    };
    let usual = route.reader.get().and_then(|node| peers.get(&node));
    usual.filter(holds).or_else(|| {
        let chosen = peers.values().filter(holds).choose(&mut rand::rng())?;
        route.reader.set(chosen.id);
        Some(chosen)
    })
}

impl Shards for Link {
    fn call(&self, shard: ShardId, request: Request, deadline: Instant) -> Call {
        let (reply, call) = Call::pending();
        self.dispatch(Flight {
            shard,
            request,
            deadline,
            trace: trace::current(),
            maybe_applied: false,
            retries: 0,
            reply,
        });
        call
    }

    fn map(&self) -> Arc<CellMap> {
        self.map.load_full()
    }

    fn learn(&self, map: Arc<CellMap>) {
        self.map.rcu(|known| match known.epoch() < map.epoch() {
            true => map.clone(),
            false => known.clone(),
        });
    }

    fn now_ms(&self) -> u64 {
        self.clock.now_ms()
    }

    fn leader_address(&self, shard: ShardId) -> String {
        let leader = self.routes[shard.index()].leader.get();
        let address = leader.and_then(|leader| self.address(leader));
        address.unwrap_or_else(|| "no leader".to_owned())
    }
}

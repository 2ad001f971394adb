//! Shards, routers and the messages between them. Nothing moves unless the test moves it.

use std::{
    cell::RefCell,
    pin::Pin,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{executor::LocalPool, task::LocalSpawnExt};
use nearby_node::{
    raft::Machine,
    shard::{Applied, Effort, Entry, Pending, Shard, split},
};
use nearby_proto::{
    cluster::{self, Cluster, Order, Progress, Status},
    map::{CellMap, ShardId},
    shard::{Answer, Call, Command, Load, Read, Reply, Request, Shards},
};
use nearby_router::Router;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

pub struct World {
    pub routers: [Router; 2],
    pub views: [Arc<View>; 2],
    pub shards: Vec<Shard>,
    /// Answers on their way back.
    pub answers: Vec<(Asker, Answer)>,
    /// The newest map, as the metadata group would hold it.
    pub metadata: Arc<View>,
    waiting: Vec<(Flight, Pending)>,
    /// For each sender and receiver, the last message that the sender's leader knows to be taken.
    taken: Vec<Vec<u64>>,
    wire: Arc<Mutex<Wire>>,
    tasks: LocalPool,
}

#[derive(Default)]
pub struct Wire {
    pub flights: Vec<Flight>,
    pub now_ms: u64,
    pauses: Vec<oneshot::Sender<()>>,
}

pub struct Flight {
    pub to: ShardId,
    pub request: Request,
    pub asker: Asker,
}

pub enum Asker {
    Caller(oneshot::Sender<Answer>),
    Courier {
        from: ShardId,
        to: ShardId,
    },
    /// A copy whose sender has stopped listening.
    Nobody,
}

/// One process's way to the shards, with its own copy of the map.
pub struct View {
    wire: Arc<Mutex<Wire>>,
    map: Mutex<Arc<CellMap>>,
}

/// Where a task leaves its result.
pub type Slot<T> = Rc<RefCell<Option<T>>>;

/// No call ever times out here.
pub fn never() -> Instant {
    Instant::now() + Duration::from_secs(3600)
}

impl World {
    pub fn new(map: &Arc<CellMap>) -> Self {
        let wire = Arc::new(Mutex::new(Wire::default()));
        wire.lock().now_ms = 1_000_000;
        let view = || {
            let (wire, map) = (wire.clone(), Mutex::new(map.clone()));
            Arc::new(View { wire, map })
        };
        let (views, homes) = ([view(), view()], map.homes());
        Self {
            routers: views.clone().map(|view| Router::new(view.clone(), view)),
            views,
            shards: homes.all().map(|id| Shard::new(id, homes)).collect(),
            answers: Vec::new(),
            metadata: view(),
            waiting: Vec::new(),
            taken: vec![vec![0; homes.shards.into()]; homes.shards.into()],
            wire,
            tasks: LocalPool::new(),
        }
    }

    pub fn wire(&self) -> MutexGuard<'_, Wire> {
        self.wire.lock()
    }

    /// Runs a task until it first has to wait.
    pub fn spawn<T: 'static>(&mut self, task: impl Future<Output = T> + 'static) -> Slot<T> {
        let slot = Slot::default();
        let result = slot.clone();
        let task = async move { _ = result.replace(Some(task.await)) };
        self.tasks.spawner().spawn_local(task).unwrap();
        self.tasks.run_until_stalled();
        slot
    }

    /// Splits as the metadata leader does, starting over after a failure.
    pub fn split(&mut self, draining: &Arc<CellMap>, settled: &Arc<CellMap>) -> Slot<()> {
        let (view, draining, settled) = (self.metadata.clone(), draining.clone(), settled.clone());
        self.spawn(async move {
            view.learn(draining.clone());
            while split::drain(&*view, draining.clone()).await.is_err() {}
            view.learn(settled.clone());
            split::fence(&*view, settled).await.unwrap();
        })
    }

    /// Hands a request to its shard.
    pub fn deliver(&mut self, flight: Flight) {
        let now_ms = self.wire().now_ms;
        let applied = match &flight.request {
            Request::Read(_, read) => {
                let shard = &self.shards[flight.to.index()];
                Applied::Reply(shard.read(read, now_ms, Effort::Until(never())).unwrap())
            }
            Request::Change(command) => {
                let entry = Entry::Command {
                    command: command.clone(),
                    memory_full: false,
                };
                self.apply(flight.to, &entry)
            }
        };
        match applied {
            Applied::Reply(reply) => self.answers.push((flight.asker, Ok(reply))),
            Applied::Pending(pending) => self.waiting.push((flight, pending)),
        }
    }

    /// Hands an answer to whoever asked.
    pub fn answer(&mut self, at: usize) {
        match self.answers.remove(at) {
            (Asker::Caller(caller), answer) => _ = caller.send(answer),
            (Asker::Courier { from, to }, Ok(Reply::Received(taken))) => {
                self.taken[from.index()][to.index()] = taken;
            }
            _ => {}
        }
        self.tasks.run_until_stalled();
    }

    /// Sends the mail that a shard has for each peer, unless some is already on its way.
    pub fn post(&mut self, from: ShardId) {
        let (shard, mut wire) = (&self.shards[from.index()], self.wire.lock());
        for to in shard.addressees() {
            let is_same =
                |a: &Asker| matches!(*a, Asker::Courier { from: f, to: t } if (f, t) == (from, to));
            let mut askers =
                (wire.flights.iter().map(|f| &f.asker)).chain(self.answers.iter().map(|a| &a.0));
            if !askers.any(is_same)
                && let Some((mail, _)) = shard.mail(to, self.taken[from.index()][to.index()])
            {
                wire.flights.push(Flight {
                    to,
                    request: Command::Deliver(mail).into(),
                    asker: Asker::Courier { from, to },
                });
            }
        }
    }

    pub fn confirm(&mut self, shard: ShardId) {
        let taken = (0..).map(ShardId).zip(self.taken[shard.index()].clone());
        self.apply(shard, &Entry::Confirm(taken.filter(|t| t.1 > 0).collect()));
    }

    pub fn reap(&mut self, shard: ShardId) {
        let reap_at_ms = self.shards[shard.index()].reap_at_ms();
        if reap_at_ms.is_some_and(|at_ms| at_ms <= self.wire().now_ms) {
            self.apply(shard, &Entry::Reap);
        }
    }

    /// The new leader knows only what is in the pages. The old one's mail is still on its way.
    pub fn change_leader(&mut self, id: ShardId) {
        let save = |shard: &Shard| shard.save().finish(shard);
        let pages = save(&self.shards[id.index()]);
        let mut successor = self.shards[id.index()].blank();
        pages.iter().for_each(|page| successor.load(page).unwrap());
        successor.settle();
        assert!(save(&successor) == pages, "loading changed shard {id}");
        self.shards[id.index()] = successor;
        self.taken[id.index()].fill(0);
        let mut wire = self.wire.lock();
        for flight in &mut wire.flights {
            if matches!(flight.asker, Asker::Courier { from, .. } if from == id) {
                flight.asker = Asker::Nobody;
            }
        }
        let resent = self.waiting.extract_if(.., |waiting| waiting.0.to == id);
        wire.flights.extend(resent.map(|waiting| waiting.0));
    }

    /// Ends the pauses, and says whether there were any.
    pub fn wake(&mut self) -> bool {
        let pauses = std::mem::take(&mut self.wire().pauses);
        let any = !pauses.is_empty();
        drop(pauses);
        self.tasks.run_until_stalled();
        any
    }

    /// Delivers, in order, all that `allows` lets through, until nothing more happens or a task
    /// has paused many times.
    pub fn run_only(&mut self, allows: impl Fn(ShardId, &Request) -> bool) {
        for _ in 0..30 {
            loop {
                while !self.answers.is_empty() {
                    self.answer(0);
                }
                self.ids().for_each(|shard| self.post(shard));
                let next = (self.wire().flights.iter()).position(|f| allows(f.to, &f.request));
                let Some(next) = next else { break };
                let flight = self.wire().flights.remove(next);
                self.deliver(flight);
            }
            if !self.wake() {
                return;
            }
        }
    }

    pub fn run(&mut self) {
        self.run_only(|_, _| true);
    }

    /// Runs a task to its end.
    pub fn finish<T: 'static>(&mut self, task: impl Future<Output = T> + 'static) -> T {
        let slot = self.spawn(task);
        self.run();
        slot.take().expect("the task is stuck")
    }

    /// Lets a minute pass and everything end. Then nothing may be left over.
    pub fn settle(&mut self) -> u64 {
        for _ in 0..3 {
            self.run();
            self.wire().now_ms += 60_000;
            self.ids().for_each(|shard| self.reap(shard));
        }
        self.run();
        self.ids().for_each(|shard| self.confirm(shard));
        assert!(self.waiting.is_empty(), "a write never ended");
        let load = |shard: &Shard| match shard.read(&Read::Load, 0, Effort::Brief) {
            Some(Reply::Load(load)) => load,
            other => panic!("{other:?}"),
        };
        let loads: Vec<Load> = self.shards.iter().map(load).collect();
        let sum = |field: fn(&Load) -> u64| loads.iter().map(field).sum::<u64>();
        assert_eq!(sum(|load| load.unsettled), 0, "a handoff never ended");
        let objects = sum(|load| load.objects);
        assert_eq!(objects, sum(|l| l.home_entries), "homes and owners differ");
        for (id, shard) in self.ids().zip(&self.shards) {
            for (_, object) in shard.objects(0) {
                assert_eq!(self.metadata.map().owner(object.point), id, "{object:?}");
            }
        }
        objects
    }

    pub fn ids(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.shards.len() as u16).map(ShardId)
    }

    fn apply(&mut self, id: ShardId, entry: &Entry) -> Applied {
        let now_ms = self.wire().now_ms;
        let shard = &mut self.shards[id.index()];
        let applied = shard.apply(entry, now_ms);
        for at in (0..self.waiting.len()).rev() {
            if self.waiting[at].0.to == id
                && let Some(reply) = shard.reply(&self.waiting[at].1)
            {
                let (flight, _) = self.waiting.remove(at);
                self.answers.push((flight.asker, Ok(reply)));
            }
        }
        applied
    }
}

impl Flight {
    pub fn copy(&self) -> Self {
        Self {
            to: self.to,
            request: self.request.clone(),
            asker: Asker::Nobody,
        }
    }
}

impl Shards for View {
    fn call(&self, to: ShardId, request: Request, _: Instant) -> Call {
        let (answer, call) = Call::pending();
        let asker = Asker::Caller(answer);
        self.wire.lock().flights.push(Flight { to, request, asker });
        call
    }

    fn map(&self) -> Arc<CellMap> {
        self.map.lock().clone()
    }

    fn learn(&self, map: Arc<CellMap>) {
        if map.epoch() > self.map().epoch() {
            *self.map.lock() = map;
        }
    }

    fn now_ms(&self) -> u64 {
        self.wire.lock().now_ms
    }

    fn leader_address(&self, shard: ShardId) -> String {
        shard.to_string()
    }

    fn pause(&self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let (end, ended) = oneshot::channel();
        self.wire.lock().pauses.push(end);
        Box::pin(async { _ = ended.await })
    }
}

impl Cluster for View {
    fn status(&self, _: Instant) -> cluster::Pending<'_, Status> {
        unreachable!("there are no nodes here")
    }

    fn audit(&self, _: Instant) -> cluster::Pending<'_, Status> {
        unreachable!("there are no nodes here")
    }

    fn administer(&self, _: Order, _: Instant) -> cluster::Pending<'_, Progress> {
        unreachable!("there are no nodes here")
    }

    fn is_ready(&self) -> bool {
        true
    }
}

/// Three shards before, during and after the split of the cell at latitudes and longitudes 0 to 45.
pub fn maps(salt: u64) -> [Arc<CellMap>; 3] {
    use nearby_geo::{Partition, Point};
    let partition = Partition::new("geohash:1".parse().unwrap()).unwrap();
    let hot = partition.leaf(Point::new(20.0, 20.0).unwrap());
    let finer = partition.split(hot).unwrap();
    let first = CellMap::new(nearby_proto::map::Homes { shards: 3, salt }, partition);
    let draining = first.split(finer);
    let settled = draining.settled();
    [first, draining, settled].map(Arc::new)
}

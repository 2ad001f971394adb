//! Random callers on a network that delays, reorders and repeats, with leader changes and a split.
//!
//! `NEARBY_SCHEDULES` sets how many seeds run, and `NEARBY_FIRST_SEED` where they start.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    env,
    rc::Rc,
    sync::Arc,
    thread,
};

use nearby_geo::Point;
use nearby_proto::{
    map::{CellMap, Fingerprint, ShardId},
    model::*,
    shard::{Command, Reply, Request, Shards, Verdict},
};
use nearby_router::Router;
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use crate::{
    history::{Event, Kind, Look, OPEN, Seen, is_linearizable},
    world::{World, maps, never},
};

const COLLECTION: &str = "fleet";
const IDS: [&str; 4] = ["a", "b", "c", "d"];
const STEPS: u32 = 400;
const PLANET_M: f64 = 21e6;

/// What callers have seen, timed by a counter.
#[derive(Clone, Default)]
struct Record {
    clock: Rc<Cell<u64>>,
    events: Rc<RefCell<Vec<Event>>>,
    looks: Rc<RefCell<Vec<Look>>>,
}

struct Schedule<'a> {
    random: SmallRng,
    world: World,
    record: Record,
    sender: Sender,
    /// Only puts that keep every object in existence, which makes a gap or a miscount certain.
    only_moves: bool,
    ids_collide: bool,
    /// How often each rare turn was taken.
    turns: &'a mut BTreeMap<&'static str, u64>,
}

#[test]
fn every_schedule_keeps_the_promises() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count) = (
        setting("NEARBY_FIRST_SEED", 0),
        setting("NEARBY_SCHEDULES", 600),
    );
    let maps: Vec<_> = (0..8).map(maps).collect();
    let mut turns = BTreeMap::new();
    for seed in first..first + count {
        let _named = NameOnPanic(seed);
        Schedule::run(seed, &maps[seed as usize % maps.len()], &mut turns);
    }
    println!("{count} schedules from seed {first}: {turns:#?}");
    assert!(count < 600 || turns.len() == 11, "a turn was never taken");
}

struct NameOnPanic(u64);

impl Drop for NameOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!(
                "replay with NEARBY_FIRST_SEED={} NEARBY_SCHEDULES=1",
                self.0
            );
        }
    }
}

impl<'a> Schedule<'a> {
    fn run(seed: u64, maps: &[Arc<CellMap>; 3], turns: &'a mut BTreeMap<&'static str, u64>) {
        let mut random = SmallRng::seed_from_u64(seed);
        let ids_collide = random.random_bool(0.2);
        Fingerprint::keep_only_top_bits(if ids_collide { 1 } else { Fingerprint::BITS });
        let mut schedule = Self {
            only_moves: random.random_bool(0.4),
            ids_collide,
            random,
            world: World::new(&maps[0]),
            record: Record::default(),
            sender: Sender::default(),
            turns,
        };
        let writes = IDS.map(|id| Write::put(COLLECTION, id, schedule.point()));
        schedule.write(writes.into());
        schedule.world.run();

        let split_at = schedule.random.random_range(0..STEPS);
        let mut split = None;
        for step in 0..STEPS {
            if step == split_at && !seed.is_multiple_of(3) {
                split = Some(schedule.world.split(&maps[1], &maps[2]));
            }
            schedule.step();
        }
        let objects = schedule.world.settle();
        assert!(split.is_none_or(|split| split.take().is_some()));
        schedule.judge(objects);
    }

    fn step(&mut self) {
        let shard = ShardId(self.random.random_range(0..3));
        match self.random.random_range(0..400) {
            0..170 => self.deliver(),
            170..290 => self.answer(),
            290..340 => self.world.post(shard),
            340..365 => self.call(),
            365..380 => _ = self.world.wake(),
            380..385 => self.world.confirm(shard),
            385..389 => self.world.reap(shard),
            389..395 => self.world.wire().now_ms += self.random.random_range(0..900),
            395..398 => self.world.views[shard.index() % 2].learn(self.world.metadata.map()),
            _ => {
                self.world.change_leader(shard);
                self.took("leader change");
            }
        }
    }

    /// A lost request or answer looks, after the retry, like a late request or a repeated one.
    fn deliver(&mut self) {
        let waiting = self.world.wire().flights.len();
        if waiting == 0 {
            return self.world.ids().for_each(|shard| self.world.post(shard));
        }
        // Favouring the newest leaves some requests behind for a long time.
        let at = (self.random.random_range(0..waiting)).max(self.random.random_range(0..waiting));
        let mut flight = self.world.wire().flights.remove(at);
        if let Request::Change(command) = &flight.request
            && self.random.random_bool(0.15)
        {
            self.took(match **command {
                Command::Deliver(_) => "repeated mail",
                _ => "repeated write",
            });
            let mut other = flight.copy();
            if self.random.random() {
                (flight, other) = (other, flight);
            }
            self.world.wire().flights.insert(0, other);
        }
        self.world.deliver(flight);
    }

    fn answer(&mut self) {
        if self.world.answers.is_empty() {
            return;
        }
        let at = self.random.random_range(0..self.world.answers.len());
        match &self.world.answers[at].1 {
            Ok(Reply::Departures(moved)) if !moved.is_empty() => self.took("met in transit"),
            Ok(Reply::Counted(c)) if !c.arrivals.is_empty() => self.took("arrived in a count"),
            Ok(Reply::Ids(left)) if !left.is_empty() => self.took("weighed twice in a count"),
            Ok(Reply::Objects(found)) if found.contains(&None) => self.took("owner had let go"),
            Ok(Reply::Recalled(v)) if v.iter().any(Option::is_some) => self.took("recalled"),
            Ok(Reply::Verdicts(v)) if v.contains(&Verdict::Bounced) => self.took("bounced"),
            Ok(Reply::StaleMap(_)) => self.took("stale map"),
            Ok(Reply::Forgotten) => self.took("history lost"),
            _ => {}
        }
        self.world.answer(at);
    }

    fn call(&mut self) {
        match self.random.random_range(0..40) {
            0..18 => {
                let writes = (0..self.random.random_range(1..3)).map(|_| self.any_write());
                let writes = writes.collect();
                self.write(writes);
            }
            18..23 => self.get(),
            23..39 => self.look(),
            _ if !self.only_moves => self.replace(),
            _ => {}
        }
    }

    fn any_write(&mut self) -> Write {
        let (key, mut put) = (self.key(), Put::new(self.point()));
        put.expiry = Expiry::Never;
        let mut write = Write::new(key, Change::Delete);
        match self
            .random
            .random_range(if self.only_moves { 4 } else { 0 }..12)
        {
            0 | 1 => {}
            2 | 3 => put.expiry = Expiry::AfterMs(self.random.random_range(1..1000)),
            4 => put.condition = Condition::IfAbsent,
            5 => put.condition = Condition::IfPresent,
            6 => write.request_id = Some(self.record.tick().to_string().into()),
            _ => {}
        }
        if self.only_moves || self.random.random_bool(0.85) {
            write.change = Change::Put(put);
        }
        if self.random.random_bool(0.2) {
            write.observed_at_ms = Some(self.random.random_range(0..10));
        }
        write
    }

    /// Like an SDK, it may send the batch through both routers, and takes the first answer.
    fn write(&mut self, writes: Vec<Write>) {
        let ticket = self.sender.begin(self.world.wire().now_ms + 2000);
        let (record, attempt, start) = (self.record.clone(), ticket.attempt, self.record.tick());
        let ticket = Rc::new(Cell::new(Some(ticket)));
        for _ in 0..1 + u8::from(self.random.random_bool(0.3)) {
            let (router, writes) = (self.router(), writes.clone());
            let (record, ticket) = (record.clone(), ticket.clone());
            self.world.spawn(async move {
                let results = router.write(writes.clone(), Some(attempt), never()).await;
                if ticket.take().is_none() {
                    return;
                }
                let answers: Vec<_> = writes.into_iter().zip(results).collect();
                for (write, result) in &answers {
                    record.wrote(start, write, result);
                }
                for (write, result) in answers {
                    if write.request_id.is_some() && result.is_ok() {
                        let again = router.write(vec![write], None, never()).await.remove(0);
                        assert!(again.is_err() || again == result, "{again:?} {result:?}");
                    }
                }
            });
        }
    }

    fn get(&mut self) {
        let (router, key) = (self.router(), self.key());
        self.world.spawn(self.record.clone().get(router, key));
    }

    fn look(&mut self) {
        let (router, record, from) = (self.router(), self.record.clone(), self.point());
        let kind = self.random.random_range(u8::from(self.ids_collide)..8);
        let radius_m = match kind == 0 || self.random.random() {
            true => PLANET_M,
            false => self.random.random_range(1e6..8e6),
        };
        let limit = self
            .random
            .random_bool(0.6)
            .then(|| self.random.random_range(1..4));
        let query = Query {
            from: Some(Origin::Point(from)),
            region: Region::Radius { radius_m },
            ..Query::all(COLLECTION)
        };
        self.world.spawn(async move {
            let start = record.tick();
            let seen = match kind {
                0 => Seen::Scan(scan(&router).await),
                1..4 => {
                    let tally = Tally {
                        query,
                        ..Tally::default()
                    };
                    Seen::Count(router.tally(tally, never()).await.unwrap().total())
                }
                _ => {
                    let search = Search {
                        query,
                        limit,
                        ..Search::default()
                    };
                    Seen::Hits(router.search(search, never()).await.unwrap().hits, limit)
                }
            };
            record.looks.borrow_mut().push(Look {
                start,
                end: record.tick(),
                from,
                radius_m,
                seen,
            });
        });
    }

    fn replace(&mut self) {
        let (router, record) = (self.router(), self.record.clone());
        let kept = &IDS[..self.random.random_range(0..3)];
        let new: Vec<_> = (kept
            .iter()
            .map(|&id| Object::new(id.into(), self.point(), 1)))
        .collect();
        self.world.spawn(async move {
            let start = record.tick();
            let result = router.replace_collection(COLLECTION.into(), new.clone(), never());
            let end = result.await.map_or(OPEN, |()| record.tick());
            for (at, id) in IDS.into_iter().enumerate() {
                record.add(id.into(), start, end, Kind::Clear);
                if let Some(object) = new.get(at) {
                    record.add(id.into(), start, end, Kind::Refill(object.point));
                }
            }
        });
    }

    fn judge(&mut self, stored: u64) {
        // By now whatever could expire has done so.
        let settled = self.record.tick();
        for event in self.record.events.borrow_mut().iter_mut() {
            if matches!(event.kind, Kind::Expire(_)) && event.end != OPEN {
                event.end = settled;
            }
        }
        let mut found = 0;
        for id in IDS {
            let get = (self.record.clone()).get(self.router(), Key::new(COLLECTION, id));
            found += u64::from(self.world.finish(get));
        }
        assert_eq!(found, stored, "some object cannot be got");

        let events = self.record.events.take();
        let of = |id: Id| events.iter().filter(|e| e.id == id).cloned().collect();
        let objects: Vec<(Id, Vec<Event>)> = IDS.map(|id| (id.into(), of(id.into()))).into();
        for (id, events) in &objects {
            assert!(is_linearizable(events), "{id} has no history: {events:#?}");
        }
        for look in self.record.looks.take() {
            if let Err(fault) = look.check(&objects) {
                panic!("{fault}, from {} to {}: {objects:#?}", look.start, look.end);
            }
        }
    }

    /// Half lie in the cell that is split.
    fn point(&mut self) -> Point {
        let reach = if self.random.random() { 45.0 } else { 89.0 };
        let [lat, lon] = [(); 2].map(|()| self.random.random_range(44.0 - reach..reach));
        Point::new(lat, lon).unwrap()
    }

    fn key(&mut self) -> Key {
        Key::new(COLLECTION, IDS[self.random.random_range(0..IDS.len())])
    }

    fn router(&mut self) -> Router {
        self.world.routers[self.random.random_range(0..2)].clone()
    }

    fn took(&mut self, turn: &'static str) {
        *self.turns.entry(turn).or_default() += 1;
    }
}

impl Record {
    fn tick(&self) -> u64 {
        self.clock.replace(self.clock.get() + 1)
    }

    fn add(&self, id: Id, start: u64, end: u64, kind: Kind) {
        self.events.borrow_mut().push(Event {
            id,
            start,
            end,
            follows: matches!(kind, Kind::Expire(_) | Kind::Refill(_)),
            kind,
        });
    }

    fn wrote(&self, start: u64, write: &Write, result: &Result<Written, Error>) {
        if let Err(error) = result {
            assert_eq!(error.kind(), ErrorKind::OutcomeUnknown, "{error}");
        }
        let (id, answer) = (&write.key.id, result.clone().ok());
        let end = answer.map_or(OPEN, |_| self.tick());
        self.add(id.clone(), start, end, Kind::Write(write.clone(), answer));
        if let Change::Put(put) = &write.change
            && put.expiry != Expiry::Never
            && put.expiry != Expiry::Keep
        {
            self.add(id.clone(), start, end, Kind::Expire(put.point));
        }
    }

    /// Says whether the object was found.
    async fn get(self, router: Router, key: Key) -> bool {
        let start = self.tick();
        let mut found = router
            .get(vec![key.clone()], Consistency::Lease, never())
            .await;
        let Ok(found) = found.remove(0) else {
            return false;
        };
        let point = found.map(|object| object.point);
        self.add(key.id, start, self.tick(), Kind::Get(point));
        point.is_some()
    }
}

async fn scan(router: &Router) -> Vec<(Id, Point)> {
    let (mut listed, mut next) = (Vec::new(), Some(0));
    while let Some(cursor) = next {
        let page = router.scan(COLLECTION.into(), cursor, 2, Consistency::Lease, never());
        let page = page.await.unwrap();
        listed.extend(page.objects.into_iter().map(|o| (o.id, o.point)));
        next = page.next;
    }
    listed
}

//! Chooses the next request, from a seed. No IO happens here.
//!
//! A few busy objects take most of the traffic, so that requests meet. Half of their moves are
//! short and take the fast path; the others land anywhere in a world of about a dozen cells, and
//! mostly change shard. The objects that stand still show what a split or a recovery loses.

use std::collections::{HashMap, HashSet, VecDeque};

use nearby_proto::model::{Condition, Consistency, Expiry};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    history::{Change, Circle, Collection, Key, Kind, Op, Request, Search, Tag, Write},
    spot::{Spot, World},
};

const ROUND_REQUESTS: u32 = 2500;
const BUSY_OBJECTS: u32 = 8;
const PARKED_OBJECTS: u32 = 16;
const REPLAYS_MAX: usize = 32;
/// Any time in the past serves, since `observed_at` is only compared with itself.
const OBSERVED_FROM_MS: u64 = 1_700_000_000_000;

pub struct Script {
    rng: StdRng,
    world: World,
    /// Counts requests, and so gives each tag, request id and ledger entry its own number.
    serial: u32,
    used: HashSet<Spot>,
    last_sent: HashMap<Key, Spot>,
    /// The first write under each request id.
    named: HashMap<u32, Write>,
    /// Writes with a request id that have ended, and whether each was answered.
    replays: VecDeque<(Write, bool)>,
}

impl Script {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: StdRng::seed_from_u64(seed),
            world: World::new(seed),
            serial: 0,
            used: HashSet::new(),
            last_sent: HashMap::new(),
            named: HashMap::new(),
            replays: VecDeque::new(),
        }
    }

    /// A `plain` request uses only what Redis clients can ask.
    pub fn next(&mut self, plain: bool) -> Request {
        self.serial += 1;
        match self.rng.random_range(0..100) {
            0..30 => Request::Write(self.write(Kind::Steady, plain)),
            30..45 => Request::Write(self.write(Kind::Mortal, plain)),
            45..50 => {
                let key = self.collection(Kind::Ledger).key(self.serial);
                Request::Write(Write::new(key, Change::put(self.destination(key))))
            }
            50..55 if !plain && !self.replays.is_empty() => Request::Write(self.replay()),
            50..70 => {
                let key = self.read_from(&[Kind::Steady, Kind::Mortal]);
                let key = key.key(self.rng.random_range(0..BUSY_OBJECTS));
                Request::Get(key, self.consistency(plain))
            }
            70..92 => Request::Search(self.search(plain)),
            _ => {
                let collection = self.read_from(&[Kind::Steady, Kind::Steady, Kind::Ledger]);
                let circle = self.circle(collection);
                Request::Count(if plain { self.all(collection) } else { circle })
            }
        }
    }

    /// A search so small that one shard answers it, around where a busy object was last sent.
    pub fn glance(&mut self) -> Search {
        let collection = self.collection(Kind::Steady);
        let key = collection.key(self.rng.random_range(0..BUSY_OBJECTS));
        let centre = self.last_sent.get(&key).copied();
        Search::new(Circle {
            collection,
            centre: centre.unwrap_or_else(|| self.world.centre()),
            radius_m: 2000.0,
        })
    }

    /// A search that lists every busy object.
    pub fn survey(&self) -> Search {
        Search::new(self.all(self.collection(Kind::Steady)))
    }

    /// Takes note of an answer, so that a write can be replayed as a phone's queue would.
    pub fn ended(&mut self, op: &Op) {
        if let Op::Write(write, answer) = op
            && write
                .request_id
                .is_some_and(|id| self.named.get(&id) == Some(write))
            && self.replays.len() < REPLAYS_MAX
            && (answer.ok().is_none() || self.rng.random())
        {
            self.replays.push_back((*write, answer.ok().is_some()));
        }
    }

    /// Reads that cover everything written so far.
    pub fn final_reads(&self) -> Vec<Request> {
        let mut reads = Vec::new();
        for round in 0..=self.serial / ROUND_REQUESTS {
            for kind in [Kind::Steady, Kind::Mortal, Kind::Ledger] {
                let collection = Collection { kind, round };
                reads.push(Request::Search(Search::new(self.all(collection))));
                if kind != Kind::Mortal {
                    reads.push(Request::Count(self.all(collection)));
                }
                if kind != Kind::Ledger {
                    let get = |id| Request::Get(collection.key(id), Consistency::Quorum);
                    reads.extend((0..BUSY_OBJECTS).map(get));
                }
            }
        }
        reads
    }

    fn write(&mut self, kind: Kind, plain: bool) -> Write {
        let id = match self.rng.random_ratio(1, 20) {
            true => BUSY_OBJECTS + self.rng.random_range(0..PARKED_OBJECTS),
            false => self.rng.random_range(0..BUSY_OBJECTS),
        };
        let key = self.collection(kind).key(id);
        let change = match self.rng.random_range(0..100) {
            0..20 if kind == Kind::Mortal => Change::Delete,
            20..28 if !plain => Change::Retag(Tag(self.serial)),
            _ => self.put(key, plain),
        };
        let mut write = Write::new(key, change);
        if !plain && self.rng.random_ratio(1, 5) {
            let at = self.serial + self.rng.random_range(0..600);
            write.observed_at_ms = Some(OBSERVED_FROM_MS + u64::from(at));
        }
        if !plain && self.rng.random_ratio(1, 7) {
            write.request_id = Some(self.serial);
            self.named.insert(self.serial, write);
        }
        write
    }

    fn put(&mut self, key: Key, plain: bool) -> Change {
        let mortal = key.collection.kind == Kind::Mortal && !plain;
        let expiry = match self.rng.random_range(0..10) {
            // Some expire in mid-handoff, and some while nobody writes to them.
            0 if mortal => Expiry::AfterMs(self.rng.random_range(1..50)),
            1..4 if mortal => Expiry::AfterMs(self.rng.random_range(50..2000)),
            4..7 if mortal => Expiry::Never,
            _ => Expiry::Keep,
        };
        let condition = match self.rng.random_range(0..12) {
            0 => Condition::IfAbsent,
            1 => Condition::IfPresent,
            _ => Condition::Always,
        };
        Change::Put {
            spot: self.destination(key),
            tag: (!plain && self.rng.random_ratio(1, 3)).then_some(Tag(self.serial)),
            expiry,
            condition,
        }
    }

    /// An earlier write again or, now and then, another write under its request id.
    fn replay(&mut self) -> Write {
        let (mut write, answered) = self.replays.pop_front().expect("a write to replay");
        if answered && self.rng.random_ratio(1, 4) {
            write.change = Change::put(self.destination(write.key));
        }
        write
    }

    /// A spot that no other put has.
    fn destination(&mut self, key: Key) -> Spot {
        loop {
            let spot = match self.last_sent.get(&key) {
                Some(last) if self.rng.random() => last.nearby(&mut self.rng),
                _ => self.world.anywhere(&mut self.rng),
            };
            if self.used.insert(spot) {
                self.last_sent.insert(key, spot);
                return spot;
            }
        }
    }

    fn search(&mut self, plain: bool) -> Search {
        let kinds = [
            [Kind::Steady; 6].as_slice(),
            &[Kind::Mortal; 3],
            &[Kind::Ledger],
        ]
        .concat();
        let collection = self.read_from(&kinds);
        Search {
            circle: self.circle(collection),
            limit: (self.rng.random::<bool>()).then(|| self.rng.random_range(1..12)),
            odd_only: !plain && self.rng.random_ratio(1, 5),
            consistency: self.consistency(plain),
            partial: !plain && self.rng.random_ratio(1, 10),
        }
    }

    fn circle(&mut self, collection: Collection) -> Circle {
        let radius_m = match self.rng.random_ratio(1, 3) {
            true => f64::INFINITY,
            false => self.rng.random_range(5e3..120e3),
        };
        Circle {
            collection,
            centre: self.world.anywhere(&mut self.rng),
            radius_m,
        }
    }

    fn all(&self, collection: Collection) -> Circle {
        Circle {
            collection,
            centre: self.world.centre(),
            radius_m: f64::INFINITY,
        }
    }

    fn consistency(&mut self, plain: bool) -> Consistency {
        match self.rng.random_range(0..12) {
            0 if !plain => Consistency::Quorum,
            1 if !plain => Consistency::Stale,
            _ => Consistency::Lease,
        }
    }

    fn collection(&self, kind: Kind) -> Collection {
        let round = self.serial / ROUND_REQUESTS;
        Collection { kind, round }
    }

    /// A collection of one of these kinds, now and then of an earlier round.
    fn read_from(&mut self, kinds: &[Kind]) -> Collection {
        let kind = kinds[self.rng.random_range(0..kinds.len())];
        let mut collection = self.collection(kind);
        if self.rng.random_ratio(1, 10) {
            collection.round = self.rng.random_range(0..=collection.round);
        }
        collection
    }
}

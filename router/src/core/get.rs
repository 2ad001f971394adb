//! Finds objects by id: asks the home for the owner, then the owner for the object.
//!
//! Only the home may declare an object absent. If the owner that it named has nothing, a handoff
//! came between the two questions; the home is then asked through its log, in turn with the
//! object's writes.

use std::time::Instant;

use foldhash::HashMap;
use nearby_geo::{Earth, Point};
use nearby_proto::{
    map::ShardId,
    model::{Consistency, Error, ErrorKind, Id, Key, Object},
    shard::{Located, Read, Reply, Request, Task, Verdict},
};
use smallvec::SmallVec;

use super::{
    Core,
    dispatch::{Errand, Route},
    scatter::{ByShard, Setback, unexpected_reply},
    write::refused,
};

/// A longer batch asks for each object once, or repeating a large one could fill a node's memory.
const REPEATS_MAX: usize = 256;

/// One batch of keys on its way.
struct Lookup<'a> {
    core: &'a Core,
    keys: &'a [Key],
    consistency: Consistency,
    deadline: Instant,
    /// By index of key. Absent until something else is known.
    results: Vec<Result<Option<Object>, Error>>,
    /// A guess at how many keys each shard gets.
    expected: usize,
}

impl Core {
    pub(super) async fn get(
        &self,
        keys: &[Key],
        consistency: Consistency,
        deadline: Instant,
    ) -> Vec<Result<Option<Object>, Error>> {
        if keys.len() > REPEATS_MAX
            && let Some((distinct, places)) = without_repeats(keys)
        {
            let found = Box::pin(self.get(&distinct, consistency, deadline)).await;
            return places.into_iter().map(|at| found[at].clone()).collect();
        }
        let homes = self.shards.map().homes();
        let mut lookup = Lookup {
            core: self,
            keys,
            consistency,
            deadline,
            results: vec![Ok(None); keys.len()],
            expected: keys.len().div_ceil(homes.shards.into()),
        };
        let mut by_home = ByShard::new();
        for (index, key) in keys.iter().enumerate() {
            by_home.push(homes.home(homes.fingerprint(key)), index, lookup.expected);
        }
        if homes.shards == 1 {
            // The one shard is both home and owner.
            lookup.fetch(by_home).await;
            return lookup.results;
        }
        let by_owner = lookup.locate(by_home).await;
        let missed = lookup.fetch(by_owner).await;
        if !missed.is_empty() {
            Box::pin(lookup.chase(missed)).await;
        }
        lookup.results
    }

    /// Whether their homes say that the objects are absent. They may be there a moment later.
    pub(super) async fn are_absent(&self, keys: [&Key; 3], deadline: Instant) -> bool {
        let homes = self.shards.map().homes();
        let locate = |key: &Key| {
            let request = Request::Read(Consistency::Lease, Read::Locate(vec![key.clone()]));
            (self.shards).call(homes.home(homes.fingerprint(key)), request, deadline)
        };
        for call in keys.map(locate) {
            match call.await {
                Ok(Reply::Located(located)) if matches!(located[..], [Located::Absent]) => {}
                _ => return false,
            }
        }
        true
    }

    /// The positions of objects that must exist.
    pub(super) async fn positions(
        &self,
        keys: Vec<Key>,
        consistency: Consistency,
        deadline: Instant,
    ) -> Result<Vec<Point>, Error> {
        let found = self.get(&keys, consistency, deadline).await;
        let position = |(Key { collection, id }, found): (Key, Result<Option<Object>, Error>)| {
            let missing = || format!("there is no object {id:?} in collection {collection:?}");
            let object = found?.ok_or_else(|| Error::new(ErrorKind::NotFound, missing()))?;
            Ok(object.point)
        };
        keys.into_iter().zip(found).map(position).collect()
    }

    pub(super) async fn distance(
        &self,
        collection: Id,
        ids: [Id; 2],
        earth: Earth,
        consistency: Consistency,
        deadline: Instant,
    ) -> Result<f64, Error> {
        let keys = ids.map(|id| Key::new(&collection, id)).into();
        let points = self.positions(keys, consistency, deadline).await?;
        Ok(earth.distance_m(points[0], points[1]))
    }
}

impl Lookup<'_> {
    async fn locate(&mut self, by_home: ByShard<usize>) -> ByShard<usize> {
        let mut by_owner = ByShard::new();
        for (indexes, reply) in self.ask(by_home, Read::Locate).await {
            let Reply::Located(located) = reply else {
                self.fail(&indexes, &unexpected_reply());
                continue;
            };
            for (index, located) in indexes.into_iter().zip(located) {
                if let Located::Try(owner) = located {
                    by_owner.push(owner, index, self.expected);
                }
            }
        }
        by_owner
    }

    /// Takes the objects from the shards that own them, and returns the other indexes.
    async fn fetch(&mut self, by_owner: ByShard<usize>) -> Vec<usize> {
        let mut missed = Vec::new();
        for (indexes, reply) in self.ask(by_owner, Read::Get).await {
            let Reply::Objects(objects) = reply else {
                self.fail(&indexes, &unexpected_reply());
                continue;
            };
            for (index, object) in indexes.into_iter().zip(objects) {
                match object {
                    Some(object) if object.is_expired(0) => {}
                    Some(object) => self.results[index] = Ok(Some(object)),
                    None => missed.push(index),
                }
            }
        }
        missed
    }

    /// Follows objects that were not where their homes said.
    async fn chase(&mut self, mut missed: Vec<usize>) {
        if self.consistency == Consistency::Stale {
            return self.ask_everyone(missed).await;
        }
        while !missed.is_empty() {
            let errands = missed.iter().map(|&index| {
                Ok(Errand {
                    task: Task::Locate(self.keys[index].clone()),
                    route: Route::Home,
                })
            });
            let ticket = self.core.ticket(self.deadline);
            let verdicts = self.core.dispatch(errands, ticket.attempt, self.deadline);
            let verdicts = verdicts.await;
            let mut by_owner = ByShard::new();
            for (index, verdict) in missed.into_iter().zip(verdicts) {
                match owner(verdict) {
                    Ok(Some(owner)) => by_owner.push(owner, index, 1),
                    Ok(None) => {}
                    Err(error) => self.results[index] = Err(error),
                }
            }
            missed = self.fetch(by_owner).await;
            if !missed.is_empty()
                && let Err(error) = self.core.recover(Setback::Again, self.deadline).await
            {
                return self.fail(&missed, &error);
            }
        }
    }

    /// Without a log to go through, the object is wherever a replica still shows it.
    async fn ask_everyone(&mut self, missed: Vec<usize>) {
        let mut everywhere = ByShard::new();
        for shard in self.core.shards.map().homes().all() {
            for &index in &missed {
                everywhere.push(shard, index, missed.len());
            }
        }
        self.fetch(everywhere).await;
    }

    /// Asks each shard about its keys. A shard that fails, fails only those.
    async fn ask(
        &mut self,
        by_shard: ByShard<usize>,
        question: fn(Vec<Key>) -> Read,
    ) -> SmallVec<(Vec<usize>, Reply), 1> {
        let call = |(shard, indexes): (ShardId, Vec<usize>)| {
            let keys = indexes.iter().map(|&index| self.keys[index].clone());
            let request = Request::Read(self.consistency, question(keys.collect()));
            let call = self.core.shards.call(shard, request, self.deadline);
            (shard, indexes, call)
        };
        let calls: SmallVec<_, 1> = by_shard.into_iter().map(call).collect();
        let mut replies = SmallVec::with_capacity(calls.len());
        for (shard, indexes, call) in calls {
            match call.await {
                Ok(reply) => replies.push((indexes, reply)),
                Err(failure) => self.fail(&indexes, &failure.read_error(shard)),
            }
        }
        replies
    }

    fn fail(&mut self, indexes: &[usize], error: &Error) {
        for &index in indexes {
            self.results[index] = Err(error.clone());
        }
    }
}

/// The distinct keys and each key's place among them, if any key is repeated.
fn without_repeats(keys: &[Key]) -> Option<(Vec<Key>, Vec<usize>)> {
    let (mut distinct, mut place_of) = (Vec::new(), HashMap::default());
    place_of.reserve(keys.len());
    let places = Vec::from_iter(keys.iter().map(|key| {
        *place_of.entry(key).or_insert_with(|| {
            distinct.push(key.clone());
            distinct.len() - 1
        })
    }));
    (distinct.len() < keys.len()).then_some((distinct, places))
}

fn owner(verdict: Result<Verdict, Error>) -> Result<Option<ShardId>, Error> {
    let cause = match verdict {
        Ok(Verdict::Located(owner)) => return Ok(owner),
        Ok(Verdict::Refused(refusal)) => refused(refusal),
        Ok(_) => unexpected_reply(),
        Err(error) => error,
    };
    let message = format!("the object is changing shard, and its home could not find it ({cause})");
    Err(Error::new(ErrorKind::Unavailable, message))
}

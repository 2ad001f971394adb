//! Finds objects by id: asks the home for the owner, then the owner for the object. An object
//! whose [owner is remembered](super::owners) is looked for there first.
//!
//! Only the home may declare an object absent. If the owner that it named has nothing, a handoff
//! came between the two questions; the home is then asked through its log, in turn with the
//! object's writes.

use std::time::Instant;

use foldhash::HashMap;
use nearby_geo::{Earth, Point};
use nearby_proto::{
    map::{Homes, ShardId},
    model::{Consistency, Error, ErrorKind, Id, Key, Object},
    shard::{Call, Located, Read, Reply, Request, Task, Trouble, Verdict},
};
use smallvec::SmallVec;

use super::{
    Core,
    dispatch::{Errand, Route},
    scatter::{ByShard, Setback, halfway_to, unexpected_reply},
    write::refused,
};

/// A longer batch asks for each object once, or repeating a large one could fill a node's memory.
const REPEATS_MAX: usize = 256;

/// Questions on their way, each with its shard and the indexes of its keys.
type Calls = SmallVec<(ShardId, Vec<usize>, Call), 1>;

/// One batch of keys on its way.
struct Lookup<'a> {
    core: &'a Core,
    homes: Homes,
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
        let mut lookup = Lookup::new(self, keys, consistency, deadline);
        if lookup.homes.shards == 1 {
            // The one shard is both home and owner.
            lookup.fetch(lookup.by_home(0..keys.len())).await;
        } else {
            Box::pin(lookup.find()).await;
        }
        lookup.results
    }

    /// Whether their homes say that the objects are absent. They may be there a moment later.
    pub(super) async fn are_absent(&self, keys: &[Key], deadline: Instant) -> bool {
        let mut lookup = Lookup::new(self, keys, Consistency::Lease, deadline);
        let by_owner = lookup.locate(0..keys.len()).await;
        by_owner.into_iter().next().is_none() && lookup.results.iter().all(Result::is_ok)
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

impl<'a> Lookup<'a> {
    fn new(core: &'a Core, keys: &'a [Key], consistency: Consistency, deadline: Instant) -> Self {
        let homes = core.shards.map().homes();
        Self {
            core,
            homes,
            keys,
            consistency,
            deadline,
            results: vec![Ok(None); keys.len()],
            expected: keys.len().div_ceil(homes.shards.into()),
        }
    }

    async fn find(&mut self) {
        let (mut remembered, mut unknown) = (ByShard::new(), Vec::new());
        for (index, owner) in self.core.owners.recall(self.keys).enumerate() {
            match owner {
                Some(owner) => remembered.push(owner, index, 2 * self.expected),
                None => unknown.push(index),
            }
        }
        // A wrong guess at a silent shard must leave time to ask the home.
        let peeks = self.send(remembered, Read::Peek, halfway_to(self.deadline));
        self.find_through_homes(unknown).await;
        let mut missed = Vec::new();
        for (shard, indexes, call) in peeks {
            match call.await {
                Ok(Reply::Objects(objects)) => self.take(indexes, objects, &mut missed),
                Err(failure)
                    if failure.trouble == Trouble::Overloaded
                        || Instant::now() >= self.deadline =>
                {
                    self.forget(&indexes);
                    self.fail(&indexes, &failure.read_error(shard));
                }
                _ => missed.extend(indexes),
            }
        }
        self.forget(&missed);
        self.find_through_homes(missed).await;
    }

    async fn find_through_homes(&mut self, indexes: Vec<usize>) {
        if indexes.is_empty() {
            return;
        }
        let by_owner = self.locate(indexes).await;
        let missed = self.fetch(by_owner).await;
        if !missed.is_empty() {
            self.forget(&missed);
            Box::pin(self.chase(missed)).await;
        }
    }

    fn by_home(&self, indexes: impl IntoIterator<Item = usize>) -> ByShard<usize> {
        let mut by_home = ByShard::new();
        for index in indexes {
            let home = self.homes.home(self.homes.fingerprint(&self.keys[index]));
            by_home.push(home, index, self.expected);
        }
        by_home
    }

    async fn locate(&mut self, indexes: impl IntoIterator<Item = usize>) -> ByShard<usize> {
        let mut by_owner = ByShard::new();
        for (indexes, reply) in self.ask(self.by_home(indexes), Read::Locate).await {
            let Reply::Located(located) = reply else {
                self.fail(&indexes, &unexpected_reply());
                continue;
            };
            let owners = located.iter().map(|located| match located {
                Located::Try(owner) => Some(*owner),
                Located::Absent => None,
            });
            let keys = indexes.iter().map(|&index| &self.keys[index]);
            self.core.owners.note(keys.zip(owners.clone()));
            for (&index, owner) in indexes.iter().zip(owners) {
                if let Some(owner) = owner {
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
            match reply {
                Reply::Objects(objects) => self.take(indexes, objects, &mut missed),
                _ => self.fail(&indexes, &unexpected_reply()),
            }
        }
        missed
    }

    fn take(&mut self, indexes: Vec<usize>, objects: Vec<Option<Object>>, missed: &mut Vec<usize>) {
        for (index, object) in indexes.into_iter().zip(objects) {
            match object {
                Some(object) if object.is_expired(0) => {}
                Some(object) => self.results[index] = Ok(Some(object)),
                None => missed.push(index),
            }
        }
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
        for shard in self.homes.all() {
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
        let calls = self.send(by_shard, question, self.deadline);
        let mut replies = SmallVec::with_capacity(calls.len());
        for (shard, indexes, call) in calls {
            match call.await {
                Ok(reply) => replies.push((indexes, reply)),
                Err(failure) => self.fail(&indexes, &failure.read_error(shard)),
            }
        }
        replies
    }

    fn send(
        &self,
        by_shard: ByShard<usize>,
        question: fn(Vec<Key>) -> Read,
        deadline: Instant,
    ) -> Calls {
        let call = |(shard, indexes): (ShardId, Vec<usize>)| {
            let keys = indexes.iter().map(|&index| self.keys[index].clone());
            let request = Request::Read(self.consistency, question(keys.collect()));
            let call = self.core.shards.call(shard, request, deadline);
            (shard, indexes, call)
        };
        by_shard.into_iter().map(call).collect()
    }

    fn forget(&self, indexes: &[usize]) {
        (self.core.owners).note(indexes.iter().map(|&index| (&self.keys[index], None)));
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

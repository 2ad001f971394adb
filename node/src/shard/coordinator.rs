//! Leads all shards through the changes to a collection, one change at a time.
//!
//! Each change is a freeze, a clear if objects must go, and a thaw. The coordinator gives the next
//! direction when every shard has followed the last.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use nearby_proto::{
    map::{Homes, ShardId},
    model::{Id, Outcome, Written},
    shard::{CollectionChange, Verdict},
};
use serde::{Deserialize, Serialize};

use super::{
    Shard,
    message::{Direction, Message},
    receipts::Stub,
};

/// The most expired collections that one entry starts to clear.
const REAP_MAX: usize = 64;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Coordinator {
    runs: BTreeMap<Id, Run>,
    /// The expiries of the collections coordinated here, until their clearing starts.
    expiries: BTreeSet<(u64, Id)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Order {
    Change {
        stub: Stub,
        epoch: u64,
        change: CollectionChange,
    },
    /// Clears the collection if it has expired, and drops its expiry if it is empty.
    Review,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Run {
    /// The first is being carried out.
    orders: VecDeque<Order>,
    step: Step,
    /// The shards that have yet to follow.
    awaited: u16,
    /// Whether any that has followed found objects.
    found_objects: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
enum Step {
    #[default]
    Freezing,
    Clearing {
        expired: bool,
    },
    Thawing {
        had_objects: bool,
    },
}

impl Coordinator {
    pub fn first_expiry_ms(&self) -> Option<u64> {
        self.expiries.first().map(|first| first.0)
    }

    pub fn orders(&self) -> impl Iterator<Item = &Order> {
        self.runs.values().flat_map(|run| &run.orders)
    }
}

impl Order {
    /// The map that placed the order's objects.
    pub fn epoch(&self) -> Option<u64> {
        match self {
            Self::Change { epoch, .. } => Some(*epoch),
            Self::Review => None,
        }
    }

    fn change(&self) -> Option<&CollectionChange> {
        match self {
            Self::Change { change, .. } => Some(change),
            Self::Review => None,
        }
    }
}

impl Shard {
    pub(super) fn order(&mut self, collection: &Id, order: Order) {
        let run = self.coordinator.runs.entry(collection.clone()).or_default();
        run.orders.push_back(order);
        if run.orders.len() == 1 {
            self.direct(collection, Step::Freezing, |_| Direction::Freeze);
        }
    }

    pub(super) fn reap_collections(&mut self) {
        for _ in 0..REAP_MAX {
            if (self.coordinator.first_expiry_ms()).is_some_and(|at_ms| at_ms <= self.now_ms)
                && let Some((_, collection)) = self.coordinator.expiries.pop_first()
            {
                self.order(&collection, Order::Review);
            }
        }
    }

    pub(super) fn hear_followed(&mut self, collection: &Id, found_objects: bool) {
        let expired = self.has_expired(collection, self.now_ms);
        let run = self.run(collection);
        run.awaited -= 1;
        run.found_objects |= found_objects;
        if run.awaited > 0 {
            return;
        }
        let replaces = matches!(run.orders[0].change(), Some(CollectionChange::Replace(_)));
        match (run.step, run.found_objects) {
            (Step::Freezing, _) if replaces || expired => {
                self.direct(collection, Step::Clearing { expired }, |_| Direction::Clear);
            }
            (Step::Freezing, found) => self.direct_thaw(collection, found),
            (Step::Clearing { expired }, found) => self.direct_thaw(collection, found && !expired),
            (Step::Thawing { had_objects }, _) => self.finish(collection, had_objects),
        }
    }

    fn direct_thaw(&mut self, collection: &Id, had_objects: bool) {
        let homes = self.homes;
        let former = self.collection_expiries.get(collection).copied();
        let order = &self.run(collection).orders[0];
        let epoch = order.epoch().unwrap_or_default();
        let mut by_home = BTreeMap::<_, Vec<_>>::new();
        let expires_at_ms = match order.change() {
            Some(CollectionChange::Replace(objects)) => {
                let seed = homes.seed(collection);
                for placed in objects {
                    let home = homes.home(Homes::seeded(seed, &placed.1.id));
                    by_home.entry(home).or_default().push(placed.clone());
                }
                None
            }
            Some(CollectionChange::ExpireAt(at_ms)) => at_ms.filter(|_| had_objects),
            None => former.filter(|_| had_objects),
        };

        let expiries = &mut self.coordinator.expiries;
        if let Some(at_ms) = former {
            expiries.remove(&(at_ms, collection.clone()));
        }
        expiries.extend(expires_at_ms.map(|at_ms| (at_ms, collection.clone())));
        self.direct(collection, Step::Thawing { had_objects }, |shard| {
            Direction::Thaw {
                expires_at_ms,
                epoch,
                objects: by_home.remove(&shard).unwrap_or_default(),
            }
        });
    }

    fn finish(&mut self, collection: &Id, had_objects: bool) {
        if let Some(Order::Change { stub, change, .. }) = self.run(collection).orders.pop_front() {
            let outcome = match change {
                _ if !had_objects => Outcome::Missing,
                CollectionChange::Replace(_) => Outcome::Deleted,
                CollectionChange::ExpireAt(_) => Outcome::Updated,
            };
            let previous = None;
            (self.receipts).settle(stub, Verdict::Written(Written { outcome, previous }));
        }
        if self.run(collection).orders.is_empty() {
            self.coordinator.runs.remove(collection);
        } else {
            self.direct(collection, Step::Freezing, |_| Direction::Freeze);
        }
    }

    fn direct(
        &mut self,
        collection: &Id,
        step: Step,
        mut direction: impl FnMut(ShardId) -> Direction,
    ) {
        let homes = self.homes;
        let run = self.run(collection);
        (run.step, run.awaited, run.found_objects) = (step, homes.shards, false);
        for shard in homes.all() {
            (self.post).send(shard, Message::Direct(collection.clone(), direction(shard)));
        }
    }

    fn run(&mut self, collection: &Id) -> &mut Run {
        let run = self.coordinator.runs.get_mut(collection);
        run.expect("an order is being carried out")
    }
}

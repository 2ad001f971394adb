//! Questions that change nothing in a shard, and their answers.

use std::{cmp::Ordering, sync::Arc, time::Duration};

use nearby_geo::{Area, Earth, Grid, Point};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{
    filter::Filter,
    map::{Fingerprint, ShardId, ShardSet},
    model::{Attempt, Attributes, Bin, Hit, Id, Key, MemoKey, Object, Order, Select, ValueRef},
};

/// New kinds go at the end: a question's position here is its tag on the wire.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Read {
    /// The shard's best hits. `peers` are the other shards that the search asks.
    Search {
        epoch: u64,
        ranking: Arc<Ranking>,
        peers: ShardSet,
    },
    /// The selected objects that left in these messages.
    Departures(Arc<Selection>, Vec<Span>),
    /// Notes, for this long, which of a collection's objects come and go.
    Watch {
        collection: Id,
        for_ms: u64,
    },
    /// Counts the selected objects. With a mark, those that came since are listed instead.
    Count {
        epoch: u64,
        counting: Arc<Counting>,
        since: Option<Mark>,
        peers: ShardSet,
    },
    /// The objects that the shard held from one mark to the other, and that have left since.
    Left {
        collection: Id,
        from: Mark,
        to: Mark,
    },
    /// Asks a home who owns these objects.
    Locate(Vec<Key>),
    Get(Vec<Key>),
    /// Asks a home for its entries from a fingerprint on: `limit`, and those that tie with the last.
    Directory {
        collection: Id,
        from: Fingerprint,
        limit: u32,
    },
    /// The objects with these fingerprints.
    Fetch(Id, Vec<Fingerprint>),
    /// What the fast path made of these jobs before the shard was fenced with `epoch`.
    Recall {
        epoch: u64,
        attempt: Attempt,
        indexes: Vec<u32>,
    },
    /// The first names after this one of the collections that have objects here.
    Collections {
        after: Option<Id>,
        limit: u32,
    },
    Collection(Id),
    Memos {
        after: Option<MemoKey>,
        limit: u32,
    },
    Progress,
    /// Looks through some objects for those that the shard's map puts elsewhere.
    Misplaced(Option<Spot>),
    Load,
    /// A get that no home has directed. It finds nothing in a collection that is frozen, since the
    /// home may have cleared it already. A miss therefore proves nothing, even on the only shard.
    Peek(Vec<Key>),
}

/// A query with its origin and times resolved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Selection {
    pub collection: Id,
    pub area: Area,
    pub earth: Earth,
    pub filter: Option<Arc<Filter>>,
    pub written_since_ms: u64,
    pub except: Option<Id>,
}

/// A search, as every shard runs it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ranking {
    pub selection: Selection,
    pub from: Point,
    pub limit: Option<u32>,
    pub order: Order,
    /// The distance and id that every hit must rank after.
    pub after: Option<(f64, Id)>,
    pub select: Select,
    pub timed: bool,
}

/// A tally, as every shard runs it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Counting {
    pub selection: Selection,
    pub grid: Option<Grid>,
    pub group_by: Option<String>,
}

/// The handoffs between a shard and one peer at the moment of a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flow {
    pub peer: ShardId,
    /// The number of the last message that carried an object to the peer.
    pub departed: u64,
    /// The number of the last message taken from the peer.
    pub received: u64,
}

/// The messages to one shard with numbers above `after`, up to `through`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub to: ShardId,
    pub after: u64,
    pub through: u64,
}

/// An object as it left for another shard, at its new position.
pub type Departure = Object;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Found {
    /// In rank order.
    pub hits: Vec<Hit>,
    /// In order of peer.
    pub flows: SmallVec<Flow, 2>,
    pub candidates: u64,
    /// Measured only when the ranking asks for it.
    pub took: Duration,
}

/// A moment in one replica's watch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub watch: u64,
    pub position: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counted {
    pub bins: Vec<Bin>,
    /// The selected objects that came since the mark, which the bins leave out.
    pub arrivals: Vec<Object>,
    pub mark: Mark,
    pub flows: SmallVec<Flow, 2>,
}

/// What a home knows of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Located {
    Absent,
    /// Most likely here. If not, only [`Task::Locate`](super::Task::Locate) can tell.
    Try(ShardId),
}

/// What a split waits for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    /// The oldest map under which something is still being placed.
    pub oldest_placing: Option<u64>,
    /// The oldest map under which a batch came that may still be retried.
    pub oldest_retryable: Option<u64>,
    pub flows: Vec<Flow>,
}

/// A place in a shard's objects: a collection, and how many of its objects are left to look at.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spot(pub Id, pub u32);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Misplaced {
    pub objects: Vec<(Key, Point)>,
    pub next: Option<Spot>,
}

/// How much a shard holds and does.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Load {
    pub objects: u64,
    pub memory_bytes: u64,
    /// Objects whose home is this shard. Over a quiet cluster, these add up to the objects.
    pub home_entries: u64,
    /// Handoffs and messages that have not ended.
    pub unsettled: u64,
    /// Searches and writes that this replica has served since it started.
    pub operations: u64,
    /// The positions of an even sample of the objects.
    pub object_sample: Vec<Point>,
    /// The positions of a sample of the latest operations.
    pub operation_sample: Vec<Point>,
}

impl Selection {
    /// Whether an object that has not expired is selected.
    pub fn holds(&self, object: &Object) -> bool {
        self.area.contains(object.point, self.earth)
            && self.admits(&object.id, || object.written_at_ms, &object.attributes)
    }

    /// Whether an object that lies in the area, and has not expired, is selected. It reads only
    /// what it must, since each field is a cache miss.
    #[inline]
    pub fn admits(
        &self,
        id: &Id,
        written_at_ms: impl Fn() -> u64,
        attributes: &Attributes,
    ) -> bool {
        (self.written_since_ms == 0 || written_at_ms() >= self.written_since_ms)
            && self.except.as_ref() != Some(id)
            && self.filter.as_ref().is_none_or(|f| f.passes(attributes))
    }

    /// Whether the area alone decides.
    #[inline]
    pub fn admits_all(&self) -> bool {
        self.written_since_ms == 0 && self.except.is_none() && self.filter.is_none()
    }
}

impl Counting {
    /// The value by which an object with these attributes is grouped.
    #[inline]
    pub fn group<'a>(&self, attributes: &'a Attributes) -> Option<ValueRef<'a>> {
        attributes.get(self.group_by.as_ref()?)
    }
}

impl Ranking {
    /// Orders two hits, each given by its distance and id.
    #[inline]
    pub fn compare(&self, a: (f64, &Id), b: (f64, &Id)) -> Ordering {
        let by_distance = match self.order {
            Order::Nearest => a.0.total_cmp(&b.0),
            Order::Farthest => b.0.total_cmp(&a.0),
        };
        by_distance.then_with(|| a.1.cmp(b.1))
    }

    /// Whether a hit ranks after the cursor.
    #[inline]
    pub fn is_on_page(&self, distance_m: f64, id: &Id) -> bool {
        let after = self.after.as_ref();
        after.is_none_or(|(last_m, last)| self.compare((distance_m, id), (*last_m, last)).is_gt())
    }

    /// The attributes that a hit carries.
    #[inline]
    pub fn chosen(&self, attributes: &Attributes) -> Attributes {
        match &self.select {
            Select::All => attributes.clone(),
            Select::None => Attributes::default(),
            Select::Only(names) => attributes.only(|name| names.iter().any(|n| n == name)),
        }
    }
}

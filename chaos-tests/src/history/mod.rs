//! What the clients asked and were told, and when. The checkers see nothing else.
//!
//! Times count from the start of the run, on one monotonic clock.

mod text;

use std::time::Duration;

use nearby_proto::model::{Condition, Consistency, Expiry, Outcome};

use crate::spot::Spot;

/// One request and its answer.
#[derive(Clone, Debug)]
pub struct Record {
    pub via: Via,
    pub began: Duration,
    pub ended: Duration,
    pub op: Op,
}

/// The way that a request took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// The SDK, free to fail over between the routers.
    Sdk,
    /// The SDK, held to one router, so that it stays on that side of a partition.
    PinnedSdk(usize),
    Resp(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Request {
    Write(Write),
    Get(Key, Consistency),
    Search(Search),
    Count(Circle),
}

/// A [`Request`] with its answer.
#[derive(Clone, Debug)]
pub enum Op {
    Write(Write, Answer<Reply>),
    Get(Key, Consistency, Answer<Option<Seen>>),
    Search(Search, Answer<Listing>),
    Count(Circle, Answer<u64>),
}

/// How a request ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer<T> {
    Ok(T),
    /// It failed, and changed nothing.
    Refused(String),
    /// It may take effect at any later time, or never.
    Unknown(String),
}

/// A run moves on to fresh collections each round, which bounds the history of one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Collection {
    pub kind: Kind,
    pub round: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// Objects that move but never vanish, so that a count has tight bounds.
    Steady,
    /// Objects that are also deleted, and expire.
    Mortal,
    /// Objects written once, so that no overwrite can hide a loss.
    Ledger,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub collection: Collection,
    pub id: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Write {
    pub key: Key,
    pub change: Change,
    pub request_id: Option<u32>,
    pub observed_at_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// No two puts share a spot. Without a tag, the stored one stays.
    Put {
        spot: Spot,
        tag: Option<Tag>,
        expiry: Expiry,
        condition: Condition,
    },
    Retag(Tag),
    Delete,
}

/// An object's one attribute. No two writes share a tag, and the default stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub u32);

/// The answer to a write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    Written(Outcome, Option<Spot>),
    /// RESP says only whether a member was added or removed.
    Counted(bool),
    /// Nothing changed: the request id belongs to another write.
    Conflict,
}

/// An object as a read showed it. RESP shows no tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Seen {
    pub spot: Spot,
    pub tag: Option<Tag>,
}

/// Part of a collection. An infinite radius takes all of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Circle {
    pub collection: Collection,
    pub centre: Spot,
    pub radius_m: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Search {
    pub circle: Circle,
    pub limit: Option<u32>,
    /// Filters for objects whose tag [is odd](Tag::is_odd).
    pub odd_only: bool,
    pub consistency: Consistency,
    pub partial: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    pub hits: Vec<(u32, Seen)>,
    /// The answer said that it lacks a shard.
    pub has_gaps: bool,
}

impl Tag {
    pub fn is_odd(self) -> bool {
        self.0 % 2 == 1
    }
}

impl Change {
    /// A put that changes only the position.
    pub fn put(spot: Spot) -> Self {
        Self::Put {
            spot,
            tag: None,
            expiry: Expiry::Keep,
            condition: Condition::Always,
        }
    }

    pub fn tag(&self) -> Option<Tag> {
        match self {
            Self::Put { tag, .. } => *tag,
            Self::Retag(tag) => Some(*tag),
            Self::Delete => None,
        }
    }

    pub fn spot(&self) -> Option<Spot> {
        match self {
            Self::Put { spot, .. } => Some(*spot),
            Self::Retag(_) | Self::Delete => None,
        }
    }
}

impl Write {
    pub fn new(key: Key, change: Change) -> Self {
        Self {
            key,
            change,
            request_id: None,
            observed_at_ms: None,
        }
    }
}

impl Key {
    /// Reads an id back. One that no workload wrote becomes a number that none uses.
    pub fn id_from(bytes: &[u8]) -> u32 {
        String::from_utf8_lossy(bytes).parse().unwrap_or(u32::MAX)
    }
}

impl Collection {
    pub fn key(self, id: u32) -> Key {
        Key {
            collection: self,
            id,
        }
    }
}

impl Circle {
    /// The margin left to rounding, since RESP measures on a slightly larger sphere.
    pub const MARGIN_M: f64 = 0.001;

    pub fn surely_holds(&self, spot: Spot) -> bool {
        self.centre.distance_m(spot) < self.radius_m - Self::MARGIN_M
    }

    pub fn may_hold(&self, spot: Spot) -> bool {
        self.centre.distance_m(spot) <= self.radius_m + Self::MARGIN_M
    }
}

impl Search {
    /// A search with the default options.
    pub fn new(circle: Circle) -> Self {
        Self {
            circle,
            limit: None,
            odd_only: false,
            consistency: Consistency::Lease,
            partial: false,
        }
    }
}

impl<T> Answer<T> {
    pub fn ok(&self) -> Option<&T> {
        match self {
            Self::Ok(value) => Some(value),
            Self::Refused(_) | Self::Unknown(_) => None,
        }
    }

    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Ok(_) => None,
            Self::Refused(error) | Self::Unknown(error) => Some(error),
        }
    }
}

impl Record {
    pub fn error(&self) -> Option<&str> {
        match &self.op {
            Op::Write(_, answer) => answer.error(),
            Op::Get(_, _, answer) => answer.error(),
            Op::Search(_, answer) => answer.error(),
            Op::Count(_, answer) => answer.error(),
        }
    }
}

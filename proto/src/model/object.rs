//! What a collection holds.

use nearby_geo::Point;
use serde::{Deserialize, Serialize};

use super::{Attributes, Id, Written};

/// Names one object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub collection: Id,
    pub id: Id,
}

/// A stored object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub id: Id,
    pub point: Point,
    pub attributes: Attributes,
    /// When it was last put or updated.
    pub written_at_ms: u64,
    /// The latest `observed_at` of the writes to it.
    pub observed_at_ms: Option<u64>,
    pub expires_at_ms: Option<u64>,
    /// The score that a stored search gave it. A put removes it.
    pub score: Option<f64>,
}

/// One page of a scan.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScanPage {
    pub objects: Vec<Object>,
    /// Where the next page starts, or `None` after the last. Never 0, and below 2^48.
    pub next: Option<u64>,
}

/// A collection's size and expiry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CollectionInfo {
    pub objects: u64,
    /// The memory that one replica of it takes.
    pub memory_bytes: u64,
    pub expires_at_ms: Option<u64>,
}

/// Names a [`Memo`]: an object's request id, or with none, the object's last observation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MemoKey {
    pub key: Key,
    pub request_id: Option<Id>,
}

/// What the cluster remembers for a day, so that a replayed write changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Memo {
    /// The answer to a write with a request id, and a digest of that write.
    Answered {
        digest: u64,
        written: Written,
        until_ms: u64,
    },
    /// The last observation of an object that was deleted or has expired.
    Removed { observed_at_ms: u64, until_ms: u64 },
}

impl Key {
    pub fn new(collection: impl Into<Id>, id: impl Into<Id>) -> Self {
        Self {
            collection: collection.into(),
            id: id.into(),
        }
    }
}

impl Object {
    /// An object with nothing but a position.
    pub fn new(id: Id, point: Point, written_at_ms: u64) -> Self {
        Self {
            id,
            point,
            attributes: Attributes::default(),
            written_at_ms,
            observed_at_ms: None,
            expires_at_ms: None,
            score: None,
        }
    }

    pub fn is_expired(&self, now_ms: u64) -> bool {
        self.expires_at_ms.is_some_and(|at_ms| at_ms <= now_ms)
    }
}

impl Memo {
    /// When it is forgotten.
    pub fn until_ms(&self) -> u64 {
        let (Self::Answered { until_ms, .. } | Self::Removed { until_ms, .. }) = self;
        *until_ms
    }
}

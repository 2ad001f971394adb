//! Writes as a shard sees them.

use bytes::Bytes;
use nearby_geo::Point;
use serde::{Deserialize, Serialize};

use crate::{
    map::ShardId,
    model::{Attempt, Key, Object, Write, Written},
};

/// The part of a caller's batch that one shard handles.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub attempt: Attempt,
    /// The epoch of the map that placed the jobs.
    pub epoch: u64,
    pub station: Station,
    /// In rising order of index.
    pub jobs: Vec<Job>,
}

/// The role in which a shard is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Station {
    /// The fast path: the shard of the new position applies the put if it owns the object.
    Owner,
    /// The object's home finds the owner, and hands the object over if it must.
    Home,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// Its place in the caller's batch.
    pub index: u32,
    /// The shard that owns the position which the task gives, if it gives one.
    pub to: ShardId,
    pub task: Task,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    Write(Write),
    /// Moves the object to the job's shard unchanged, if it is still at this position.
    Relocate(Key, Point),
    /// Finds the owner, in turn with the object's writes.
    Locate(Key),
}

/// How a job ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Written(Written),
    /// Not applied, and never will be at this station. Ask the home.
    Bounced,
    /// The owner, if the object exists.
    Located(Option<ShardId>),
    Refused(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// The attempt is over, and the shard no longer knows whether an earlier sending was applied.
    Late,
    /// Too many handoffs are waiting.
    Busy,
    MemoryFull,
    RequestIdsFull,
    RequestIdReused,
    AttributesTooLarge,
}

/// A change to a whole collection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CollectionChange {
    /// Removes every object and the expiry, then stores these objects on their shards.
    Replace(Vec<(ShardId, Object)>),
    ExpireAt(Option<u64>),
}

/// Consecutive messages from one shard to another. Only shards read them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mail {
    pub from: ShardId,
    /// The number of the first message. Each pair of shards counts from 1.
    pub first: u64,
    pub messages: Bytes,
}

impl Task {
    #[inline]
    pub fn key(&self) -> &Key {
        match self {
            Self::Write(write) => &write.key,
            Self::Relocate(key, _) | Self::Locate(key) => key,
        }
    }

    /// Where the task would leave the object, if it gives a position.
    #[inline]
    pub fn point(&self) -> Option<Point> {
        match self {
            Self::Write(write) => write.point(),
            Self::Relocate(_, point) => Some(*point),
            Self::Locate(_) => None,
        }
    }
}

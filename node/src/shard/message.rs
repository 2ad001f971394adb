//! What shards tell each other. Between two shards, each message arrives once and in order.

use nearby_proto::{
    map::{Fingerprint, ShardId},
    model::{Id, Key, Object},
    shard::Task,
};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::rules::Verdicts;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// From a home to a shard that may own an object: do these tasks, and pass the object on if it
    /// then belongs elsewhere. Each task comes with the shard of its position.
    Visit(SmallVec<(ShardId, Task), 1>),
    /// To an object's new owner.
    Acquire {
        collection: Id,
        object: Object,
        source: Source,
        verdicts: Verdicts,
    },
    /// To a home, about the tasks that it is running for this fingerprint.
    Report(Id, Fingerprint, Finding),
    /// From an owner to a home: the object has expired and is gone.
    Expired {
        key: Key,
        observed_at_ms: Option<u64>,
    },
    /// From a collection's coordinator to every shard.
    Direct(Id, Direction),
    /// To a coordinator: the sender has followed its last direction, and found objects or none.
    Followed(Id, bool),
    /// To a coordinator: the collection has an expiry, and may have lost its last object.
    Emptied(Id),
}

/// Where an acquired object comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// A shard that is out of memory refuses it.
    Created,
    /// It refills a collection that has been emptied for it, and so cannot be refused.
    Refill,
    Moved(ShardId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Finding {
    /// The visited shard does not own the object.
    NotHere,
    /// The object's owner, if any, is as it was.
    Stayed(Verdicts),
    /// The sender owns the object now.
    Acquired(Verdicts, Source),
    /// The sender owned the object, and has removed it.
    Removed {
        verdicts: Verdicts,
        observed_at_ms: Option<u64>,
    },
}

/// The steps of a change to a whole collection, in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Direction {
    /// Start no more tasks, and answer when those that are running have ended.
    Freeze,
    /// Forget every object. This step is left out when only the expiry changes.
    Clear,
    /// Take this expiry, place these objects, and resume.
    Thaw {
        expires_at_ms: Option<u64>,
        epoch: u64,
        objects: Vec<(ShardId, Object)>,
    },
}

impl Message {
    /// The collection and object, if an object is leaving its owner in this message.
    pub fn departure(&self) -> Option<(&Id, &Object)> {
        match self {
            Self::Acquire {
                collection,
                object,
                source: Source::Moved(_),
                ..
            } => Some((collection, object)),
            _ => None,
        }
    }
}

//! What a router asks of a shard, and the one trait through which it asks.
//!
//! Every [`Request`] is safe to send again, so whoever carries one may retry it freely.

mod bins;
mod call;
mod read;
mod write;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use bins::Bins;
pub use call::{Answer, Call, Failure, Shards, Trouble};
pub use read::{
    Counted, Counting, Departure, Flow, Found, Load, Located, Mark, Misplaced, Progress, Ranking,
    Read, Selection, Span, Spot,
};
pub use write::{Batch, CollectionChange, Job, Mail, Refusal, Station, Task, Verdict};

use crate::{
    map::{CellMap, Fingerprint, ShardId},
    model::{Attempt, CollectionInfo, Consistency, Id, Memo, MemoKey, Object},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Read(Consistency, Read),
    Change(Arc<Command>),
}

/// What goes through a shard's log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Answered by [`Reply::Verdicts`], one for each job.
    Write(Batch),
    /// Sent to the collection's coordinator. Answered by one verdict: `Missing` if it was empty.
    Collection {
        attempt: Attempt,
        epoch: u64,
        collection: Id,
        change: CollectionChange,
    },
    /// Messages from another shard. Answered by [`Reply::Received`].
    Deliver(Mail),
    /// Refuses all requests made with an earlier map from now on.
    Fence(Arc<CellMap>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Verdicts(Vec<Verdict>),
    /// The number of the last message that has been taken from the sender.
    Received(u64),
    /// The request was made with an old map, and had no effect. Here is the shard's.
    StaleMap(Arc<CellMap>),
    /// The shard has not yet been fenced with the request's map. Ask again.
    Unfenced,
    /// The shard no longer has the history that the question is about. Start the read again.
    Forgotten,
    /// The tally has too many bins.
    TooManyBins,
    Found(Found),
    Departures(Vec<Departure>),
    Mark(Mark),
    Counted(Counted),
    Ids(Vec<Id>),
    Located(Vec<Located>),
    /// The objects that this shard owns. One that has expired is given with an expiry of 0.
    Objects(Vec<Option<Object>>),
    /// Fingerprints and their objects' owners, in order, and the fingerprint to go on from.
    Directory(Vec<(Fingerprint, ShardId)>, Option<Fingerprint>),
    Recalled(Vec<Option<Verdict>>),
    Collection(CollectionInfo),
    Memos(Vec<(MemoKey, Memo)>),
    Progress(Progress),
    Misplaced(Misplaced),
    Load(Load),
}

impl Request {
    /// Whether a failure could leave the shard changed.
    pub fn is_change(&self) -> bool {
        matches!(self, Self::Change(_))
    }

    /// Whether any replica may answer, and not only the leader.
    pub fn is_stale_read(&self) -> bool {
        matches!(self, Self::Read(Consistency::Stale, _))
    }
}

impl From<Command> for Request {
    fn from(command: Command) -> Self {
        Self::Change(Arc::new(command))
    }
}

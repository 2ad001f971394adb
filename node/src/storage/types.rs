//! The Raft types that reach the disk and the wire. Changing one changes both formats.

use std::fmt;

use bytes::Bytes;
use nearby_proto::cluster::NodeId;
use openraft::type_config::alias;
use serde::{Deserialize, Serialize};

/// Names a Raft group within its cluster.
pub type GroupId = u32;

/// A replica's Raft id. A replica that leaves a node and returns takes a new incarnation, because
/// Raft must never see an id forget what it has promised.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ReplicaId {
    pub node: NodeId,
    pub incarnation: u64,
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}.{}", self.node.0, self.incarnation)
    }
}

/// The content of one entry: all the commands that were waiting when it was made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    /// Counts up from a random start. Lets the proposer recognise the entry and skip decoding it.
    pub ticket: u64,
    pub time_ms: u64,
    pub count: u32,
    /// `count` commands in postcard, end to end.
    pub commands: Bytes,
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} commands", self.count)
    }
}

/// Hands the outcome of a write to a function, which spares a channel and a wake-up.
pub struct Callback<T>(pub Box<dyn FnOnce(T) + Send>);

impl<T: 'static> openraft::raft::responder::Responder<Types, T> for Callback<T> {
    fn on_complete(self, outcome: T) {
        (self.0)(outcome);
    }
}

openraft::declare_raft_types!(
    /// One configuration serves every machine, since entries hold commands as bytes.
    pub Types:
        D = Batch,
        R = (),
        NodeId = ReplicaId,
        Node = (),
        Responder<T> = Callback<T>,
);

pub type Entry = alias::EntryOf<Types>;
pub type LeaderId = alias::LeaderIdOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;

/// How far a machine has come: all that a checkpoint holds besides the machine's own pages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub meta: SnapshotMeta,
    /// The latest time among the applied entries.
    pub time_ms: u64,
}

impl Progress {
    /// The time at which `batch` is applied. A leader whose clock is behind cannot turn it back.
    pub fn advance_time(&mut self, batch: &Batch) -> u64 {
        self.time_ms = self.time_ms.max(batch.time_ms);
        self.time_ms
    }
}

/// A close estimate of an entry's size, in memory or encoded.
pub fn entry_bytes(entry: &Entry) -> usize {
    const OVERHEAD_BYTES: usize = 96;
    match &entry.payload {
        openraft::EntryPayload::Normal(batch) => OVERHEAD_BYTES + batch.commands.len(),
        _ => OVERHEAD_BYTES,
    }
}

/// Appends `value` in postcard.
pub fn encode_into(buffer: &mut Vec<u8>, value: &impl Serialize) {
    postcard::to_extend(value, buffer).expect("the type has a postcard encoding");
}

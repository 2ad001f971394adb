//! Many Raft groups in one process, over one log, one stream to each peer and one timer.
//!
//! A [`Host`] runs the replicas of a data directory. Each is a [`Group`] around a [`Machine`]:
//! commands go in through [`Group::propose`], and reads come straight from memory while
//! [`Group::is_readable`] holds. Which replicas exist, and where, is the caller's decision.
//!
//! | Module | Job |
//! | --- | --- |
//! | `proposals` | gathers commands into entries, and answers them |
//! | `convoy` | shares the cost of replication among groups |
//! | `lease` | says when a leader may read without asking |
//! | `applier`, `checkpoints`, `log_store` | openraft's storage, over [`crate::storage`] |
//! | `network`, `peer`, `service`, `snapshot`, `wire` | openraft's network, over gRPC |
//! | `member`, `report`, `changes` | one replica: its life, its state and its membership |
//! | `upkeep` | heartbeats, and keeping the log short |

mod applier;
mod changes;
mod checkpoints;
mod convoy;
mod group;
mod host;
mod lease;
mod log_store;
mod member;
mod metrics;
mod network;
mod offline;
mod peer;
mod proposals;
mod report;
mod service;
mod snapshot;
mod timing;
mod upkeep;
mod wire;

#[cfg(test)]
mod tests;

use std::io;

use futures::future::BoxFuture;
use nearby_proto::cluster::NodeId;
use serde::{Serialize, de::DeserializeOwned};
use tonic::transport::Channel;

pub use crate::storage::types::{GroupId, ReplicaId};
pub use changes::ChangeError;
pub use group::Group;
pub use host::{Host, SEGMENT_BYTES};
pub use offline::{Offline, Recency};
pub use report::{Follower, Report};

use crate::storage::{
    StorageError,
    checkpoint::{Checkpoint, Shelf},
    types::{Batch, Types},
};

type Raft = openraft::Raft<Types, applier::Applier>;

/// Why bytes are not the value that they should encode.
pub type Undecodable =
    postcard::DeserializerError<postcard::UnexpectedEnd, std::convert::Infallible>;

/// The state that a group replicates.
pub trait Machine: Send + Sync + Sized + 'static {
    type Command: Serialize + DeserializeOwned + Send + Sync + 'static;
    type Reply: Send + 'static;

    /// Must be deterministic. `now_ms` is the entry's time, which never goes back.
    fn apply(&mut self, command: &Self::Command, now_ms: u64) -> Self::Reply;

    /// The whole state, in pages of about 16 to 64 KiB.
    fn save(&self) -> Saving<Self>;

    /// An empty machine with this one's settings, into which saved pages are loaded in order.
    /// It must be [settled](Self::settle) before it serves.
    fn blank(&self) -> Self;

    fn load(&mut self, page: &[u8]) -> Result<(), Undecodable>;

    /// Ends a load and the replay after it. Until then, work that only speeds up reads may be put off.
    fn settle(&mut self) {}
}

/// A machine's state at one moment. Commands may be applied before each of the later slices.
pub struct Saving<M> {
    pub pages: Vec<Vec<u8>>,
    /// To be called in order.
    pub later: Vec<Slice<M>>,
}

/// Makes more pages of the state that is being saved, given the machine as it is by then.
pub type Slice<M> = Box<dyn FnOnce(&M) -> Vec<Vec<u8>> + Send>;

impl<M> From<Vec<Vec<u8>>> for Saving<M> {
    fn from(pages: Vec<Vec<u8>>) -> Self {
        Self {
            pages,
            later: Vec::new(),
        }
    }
}

impl<M> Saving<M> {
    /// All the pages at once.
    pub fn finish(mut self, machine: &M) -> Vec<Vec<u8>> {
        self.pages
            .extend(self.later.into_iter().flat_map(|slice| slice(machine)));
        self.pages
    }
}

/// What a host needs from the cluster around it.
pub trait Surroundings: Send + Sync + 'static {
    /// The clock that stamps entries, in milliseconds since the Unix epoch.
    fn now_ms(&self) -> u64;

    /// A new connection to the node. Called again after each failure, and for each snapshot.
    fn dial(&self, node: NodeId) -> BoxFuture<'static, Result<Channel, String>>;
}

/// Fills an empty machine from a checkpoint. Blocks.
fn load<M: Machine>(mut blank: M, shelf: &Shelf, from: &Checkpoint) -> Result<M, StorageError> {
    shelf.read(from, |page| blank.load(page).map_err(io::Error::other))?;
    Ok(blank)
}

fn commands<M: Machine>(batch: &Batch) -> impl Iterator<Item = io::Result<M::Command>> {
    let mut decoder = postcard::Deserializer::from_bytes(&batch.commands);
    (0..batch.count)
        .map(move |_| serde::Deserialize::deserialize(&mut decoder).map_err(io::Error::other))
}

/// Runs `work` on the blocking pool, and passes on its panic.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}

//! The nodes of a cluster, and what an operator asks of them.

mod status;

use std::{fmt, future::Future, pin::Pin, time::Instant};

use nearby_geo::Cell;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub use status::{
    HotCell, MoveStatus, NodeState, NodeStatus, ReplicaStatus, Role, ShardStatus, Skew, Status,
};

use crate::model::Error;

/// The answer to a question about the cluster.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T, Error>> + Send + 'a>>;

/// A cluster as its operator sees it.
pub trait Cluster: Send + Sync + 'static {
    /// What the nodes report. Any live node can answer, even without a quorum.
    fn status(&self, deadline: Instant) -> Pending<'_, Status>;

    /// The status with each replica's digest, which takes a pass over every object.
    fn audit(&self, deadline: Instant) -> Pending<'_, Status>;

    /// Records the order and says how far it has come. The cluster carries it out by itself;
    /// repeat the call to follow it.
    fn administer(&self, order: Order, deadline: Instant) -> Pending<'_, Progress>;

    /// Whether requests can be served now.
    fn is_ready(&self) -> bool;
}

/// Names one data directory. Drawn at random, so a wiped node is a new node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u64);

/// A change of shape. Giving one twice is the same as giving it once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// Moves every replica off the node with this advertised address or id, then removes it.
    Decommission(String),
    /// Routes the objects of a leaf cell by cells of the next precision.
    Split(Cell),
}

/// How far an [`Order`] has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// After a decommission, the node is now safe to stop.
    pub done: bool,
    /// Replicas still on the node, or steps left of the split.
    pub remaining: u32,
    /// What is happening or being waited for, for people to read.
    pub detail: String,
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Text formats get the hexadecimal form, since many JSON readers round large numbers.
impl Serialize for NodeId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for NodeId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return u64::deserialize(deserializer).map(Self);
        }
        let text = String::deserialize(deserializer)?;
        u64::from_str_radix(&text, 16)
            .map(Self)
            .map_err(de::Error::custom)
    }
}

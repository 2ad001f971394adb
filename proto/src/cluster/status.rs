//! What the nodes report of themselves, put together. Nodes are named by advertised address.
//!
//! Each node is asked once, so the figures are from about the same moment but are no snapshot.

use serde::{Deserialize, Serialize};

use super::NodeId;
use crate::map::ShardId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// In hexadecimal, as `--cluster-id` takes it.
    pub cluster_id: String,
    /// Such as `h3:4`.
    pub grid: String,
    /// The version of the cell map.
    pub epoch: u64,
    /// How many replicas each shard should have.
    pub replication: u32,
    /// Cluster time, in milliseconds since the Unix epoch.
    pub now_ms: u64,
    pub objects: u64,
    /// Every group has a leader, and all its replicas are up.
    pub healthy: bool,
    /// Healthy, and no move or split is running or due.
    pub settled: bool,
    /// In order of address.
    pub nodes: Vec<NodeStatus>,
    /// In order of id.
    pub shards: Vec<ShardStatus>,
    /// The replicas of the group that holds the membership and the cell map.
    pub metadata: Vec<ReplicaStatus>,
    /// The shard with the most objects. `None` while there are none.
    pub fullest: Option<Skew>,
    /// The shard with the most operations a second. `None` while there are none.
    pub busiest: Option<Skew>,
    /// The cells with the largest share of objects or operations, largest first.
    pub hot_cells: Vec<HotCell>,
    pub moves: Vec<MoveStatus>,
    /// The cells whose objects are moving to finer cells, or wait to.
    pub splitting: Vec<String>,
    /// How many cells have been split.
    pub split_cells: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub id: NodeId,
    pub address: String,
    pub zone: Option<String>,
    pub state: NodeState,
    /// Whether it answered. If not, the figures below `replicas` are empty.
    pub up: bool,
    /// The shard replicas that it holds.
    pub replicas: u32,
    /// The shards that it leads.
    pub leaders: u32,
    pub version: String,
    /// Resident memory.
    pub memory_bytes: u64,
    pub memory_limit_bytes: Option<u64>,
    /// It refuses new objects.
    pub memory_full: bool,
    /// Logs and checkpoints.
    pub disk_bytes: u64,
    /// It refuses writes.
    pub disk_full: bool,
    /// How far its wall clock is ahead of cluster time.
    pub clock_offset_ms: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    #[default]
    Active,
    /// It is being decommissioned.
    Draining,
    /// It stayed silent too long, or lost its data. Its replicas are being replaced.
    Dead,
}

/// The figures are the leader's, or without one, those of the replica that is furthest on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ShardStatus {
    pub id: ShardId,
    pub leader: Option<String>,
    pub term: u64,
    pub replicas: Vec<ReplicaStatus>,
    pub objects: u64,
    pub memory_bytes: u64,
    pub operations_per_s: f64,
    /// Objects whose home is this shard. Over a quiet cluster, these add up to the objects.
    pub home_entries: u64,
    /// Handoffs and messages that have not ended.
    pub unsettled: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplicaStatus {
    pub node: String,
    pub role: Role,
    pub applied_index: u64,
    /// How many entries it has applied fewer than the replica that is furthest on.
    pub lag_entries: u64,
    /// Only in an audit. Replicas with the same applied index have the same digest.
    pub digest: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Leader,
    Follower,
    /// It is catching up, and does not vote yet.
    Learner,
    /// Its node did not answer, or is not running it.
    #[default]
    Down,
}

/// One shard against the mean of all.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skew {
    pub shard: ShardId,
    pub times_mean: f64,
}

/// A leaf cell. Its figures are estimated from samples.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HotCell {
    /// As `nearby cluster split` takes it.
    pub cell: String,
    pub shard: ShardId,
    pub objects: u64,
    pub operations_per_s: f64,
    /// Its objects or its operations, whichever is more, against those of the mean shard.
    pub times_mean: f64,
}

/// A replica on its way from one node to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MoveStatus {
    /// `None` is the metadata group.
    pub shard: Option<ShardId>,
    /// `None` if the group only grows.
    pub from: Option<String>,
    /// `None` if the group only shrinks.
    pub to: Option<String>,
}

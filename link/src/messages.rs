//! What a link and a node say to each other, besides requests to shards.

use std::sync::Arc;

use nearby_proto::{
    cluster::{NodeId, Order, Progress, Status},
    map::{CellMap, ShardId},
};
use serde::{Deserialize, Serialize};

/// What the caller knows already. The default knows nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hello {
    pub roster_version: u64,
    pub epoch: u64,
    /// If the caller is a node: its id and its wall clock.
    pub clock: Option<(NodeId, u64)>,
}

/// A node's answer to a [`Hello`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Greeting {
    pub node: NodeId,
    pub cluster_id: u64,
    pub roster_version: u64,
    /// Only if it is newer than the caller's.
    pub roster: Option<Roster>,
    /// Only if it is newer than the caller's.
    pub map: Option<Arc<CellMap>>,
    /// The shards that it can read, in order, each with its term if the node leads it.
    pub shards: Vec<(ShardId, Option<u64>)>,
    /// Its term, if it leads the metadata group.
    pub controls: Option<u64>,
    pub wall_ms: u64,
    /// `None` until it has compared clocks with another node.
    pub cluster_ms: Option<u64>,
    pub memory_full: bool,
    /// It is stopping or its disk is full, so it should not be made a leader.
    pub shuns_leading: bool,
}

/// The members of a cluster and their addresses.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Roster {
    pub version: u64,
    pub nodes: Vec<(NodeId, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Operation {
    Status,
    Audit,
    Administer(Order),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Status(Box<Status>),
    Progress(Progress),
}

impl Greeting {
    pub(crate) fn holds(&self, shard: ShardId) -> bool {
        let found = self.shards.binary_search_by_key(&shard, |held| held.0);
        found.is_ok()
    }
}

//! The cluster's metadata, and each way in which it changes. No IO happens here.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use nearby_geo::{Cell, InvalidPartition, Partition};
use nearby_link::Roster;
use nearby_proto::{
    cluster::{NodeId, NodeState},
    map::{CellMap, Homes, ShardId},
};
use serde::{Deserialize, Serialize};

use super::{Shape, plan};
use crate::raft::{GroupId, ReplicaId};

/// The group that holds the metadata. Every other group has the number of its shard.
pub const METADATA: GroupId = GroupId::MAX;
/// The version that the founders agree on. It is the only one that no log holds.
pub const FIRST_VERSION: u64 = 1;
/// How many decommissioned nodes are remembered.
const DEPARTED_MAX: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Meta {
    pub cluster_id: u64,
    pub version: u64,
    pub replication: u8,
    pub nodes: BTreeMap<NodeId, Member>,
    /// Decommissioned nodes and their addresses, oldest first.
    pub departed: VecDeque<(NodeId, String)>,
    pub groups: BTreeMap<GroupId, Placement>,
    pub map: Arc<CellMap>,
    /// Cells that wait to be split, each after the one that it lies in.
    pub to_split: Vec<Cell>,
    /// The cells of the split that is running. It drains while the map does, and then fences.
    pub splitting: Vec<Cell>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub address: String,
    pub zone: Option<String>,
    pub state: NodeState,
}

/// Where a group's replicas run. A replica's incarnation is the version that added it.
///
/// A replica stays listed, and so keeps its data, until the group has committed a membership
/// without it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    /// The voters that the group has, or is on its way to.
    pub voters: Vec<ReplicaId>,
    /// The one of `voters` that may still be catching up.
    pub joining: Option<ReplicaId>,
    pub leaving: Option<ReplicaId>,
}

/// A change that the planner makes to the metadata.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit {
    /// Starts a replica on `to`, in place of `from` if there is one.
    Move {
        group: GroupId,
        from: Option<ReplicaId>,
        to: NodeId,
    },
    /// Turns a move round, so that the new replica leaves and the old one stays.
    Reverse(GroupId),
    /// The group's membership is what its placement says.
    Finish(GroupId),
    SetState(NodeId, NodeState),
    /// Forgets a node that holds nothing.
    Remove(NodeId),
}

pub fn shard_of(group: GroupId) -> Option<ShardId> {
    u16::try_from(group).ok().map(ShardId)
}

impl Meta {
    /// A new cluster. `entropy` gives its id and the salt of its hashes.
    pub fn found(
        shape: Shape,
        nodes: BTreeMap<NodeId, Member>,
        entropy: [u64; 2],
    ) -> Result<Self, InvalidPartition> {
        let homes = Homes {
            shards: shape.shards,
            salt: entropy[1],
        };
        Ok(Self {
            // 0 stands for "any cluster" on the wire.
            cluster_id: entropy[0].max(1),
            version: FIRST_VERSION,
            replication: shape.replication,
            groups: plan::first_placement(&nodes, shape),
            nodes,
            departed: VecDeque::new(),
            map: Arc::new(CellMap::new(homes, Partition::new(shape.grid)?)),
            to_split: Vec::new(),
            splitting: Vec::new(),
        })
    }

    pub fn shape(&self) -> Shape {
        Shape {
            grid: self.map.partition().grid(),
            shards: self.map.homes().shards,
            replication: self.replication,
        }
    }

    pub fn roster(&self) -> Roster {
        let nodes = self.nodes.iter();
        Roster {
            version: self.version,
            nodes: nodes
                .map(|(id, node)| (*id, node.address.clone()))
                .collect(),
        }
    }

    /// For people to read. A node that is no member is named by its id.
    pub fn address(&self, node: NodeId) -> String {
        let member = self.nodes.get(&node);
        member.map_or_else(|| node.to_string(), |member| member.address.clone())
    }

    pub fn has_departed(&self, node: NodeId) -> bool {
        self.departed.iter().any(|(id, _)| *id == node)
    }

    /// The replica of each group that a node should run.
    pub fn replicas_on(&self, node: NodeId) -> impl Iterator<Item = (GroupId, ReplicaId)> {
        let groups = self.groups.iter();
        groups.filter_map(move |(group, placement)| Some((*group, placement.on(node)?)))
    }

    pub fn is_splitting(&self) -> bool {
        !self.to_split.is_empty() || !self.splitting.is_empty()
    }

    /// Adds a node, or notes its new address or zone. Whoever had that address is taken for dead,
    /// which is how a wiped node is replaced without waiting.
    pub fn admit(&mut self, node: NodeId, mut member: Member) {
        if self.has_departed(node) {
            return;
        }
        for (id, other) in &mut self.nodes {
            if *id == node {
                member.state = other.state;
            } else if other.address == member.address && other.state == NodeState::Active {
                other.state = NodeState::Dead;
            }
        }
        self.nodes.insert(node, member);
    }

    /// Applies an edit that was planned from the version before this one.
    pub fn apply(&mut self, edit: Edit) {
        let incarnation = self.version;
        match edit {
            Edit::Move { group, from, to } => {
                let joining = ReplicaId {
                    node: to,
                    incarnation,
                };
                let placement = self.placement(group);
                placement.swap(from, Some(joining));
                placement.joining = Some(joining);
            }
            Edit::Reverse(group) => {
                let placement = self.placement(group);
                let joining = placement.joining.take();
                placement.swap(joining, placement.leaving);
            }
            Edit::Finish(group) => {
                let placement = self.placement(group);
                (placement.joining, placement.leaving) = (None, None);
            }
            Edit::SetState(node, state) => {
                self.nodes.entry(node).and_modify(|node| node.state = state);
            }
            Edit::Remove(node) => self.remove(node),
        }
    }

    /// The partition once every cell that waits has been split.
    pub fn planned_partition(&self) -> Partition {
        let split = |partition: Partition, &cell: &Cell| partition.split(cell).unwrap_or(partition);
        let cells = self.to_split.iter();
        cells.fold(self.map.partition().clone(), split)
    }

    fn placement(&mut self, group: GroupId) -> &mut Placement {
        self.groups.get_mut(&group).expect("groups are fixed")
    }

    fn remove(&mut self, node: NodeId) {
        assert_eq!(self.replicas_on(node).count(), 0, "it holds replicas");
        if let Some(member) = self.nodes.remove(&node)
            && member.state == NodeState::Draining
        {
            self.departed.push_back((node, member.address));
            let excess = self.departed.len().saturating_sub(DEPARTED_MAX);
            self.departed.drain(..excess);
        }
    }
}

impl Placement {
    pub fn is_moving(&self) -> bool {
        self.joining.is_some() || self.leaving.is_some()
    }

    pub fn replicas(&self) -> impl Iterator<Item = ReplicaId> {
        self.voters.iter().copied().chain(self.leaving)
    }

    /// A node is listed twice only while a replica that it lost is replaced in place.
    pub fn on(&self, node: NodeId) -> Option<ReplicaId> {
        self.replicas().filter(|id| id.node == node).max()
    }

    /// The first voters, while the group still has them. A replica that starts later learns its
    /// membership from the leader.
    pub fn founders(&self) -> &[ReplicaId] {
        let untouched = self.replicas().all(|id| id.incarnation == FIRST_VERSION);
        if untouched { &self.voters } else { &[] }
    }

    fn swap(&mut self, out: Option<ReplicaId>, into: Option<ReplicaId>) {
        self.voters.retain(|&voter| Some(voter) != out);
        self.voters.extend(into);
        self.leaving = out;
    }
}

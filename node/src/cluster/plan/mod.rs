//! Decides what the cluster does next, from its metadata and what its nodes report.
//!
//! Everything here is a pure function. A plan is only the next step: it is carried out, or fails,
//! and then a new one is made. An empty plan means that there is nothing to do, or nothing that
//! can be done.

pub mod hot;
mod leaders;
mod replicas;

#[cfg(test)]
mod simulation;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use nearby_proto::cluster::{NodeId, NodeState};

pub use self::replicas::first_placement;
use super::meta::{Edit, Meta, Placement};
use crate::raft::{GroupId, ReplicaId};

/// A move is given up once the node that it goes to has been silent for this long.
const ARRIVAL_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Edit(Edit),
    /// Has the group's leader take its membership a step towards its placement.
    Reconfigure(GroupId),
    /// Has the group's leader hand over to this node.
    Transfer(GroupId, NodeId),
}

/// What the nodes report, reduced to what the planner needs.
#[derive(Clone, Debug, Default)]
pub struct Sight {
    /// Every member.
    pub nodes: BTreeMap<NodeId, Health>,
    /// The groups that have a leader.
    pub groups: BTreeMap<GroupId, Led>,
    /// Replicas whose nodes say that they are damaged or gone.
    pub lost: BTreeSet<(GroupId, ReplicaId)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Up {
        /// Its memory and disk can take another replica.
        has_room: bool,
        will_lead: bool,
    },
    Silent(Duration),
}

/// A group as its leader sees it.
#[derive(Clone, Debug)]
pub struct Led {
    pub leader: NodeId,
    pub voters: BTreeSet<ReplicaId>,
    /// The membership is committed and is not joint, and there are no learners.
    pub at_rest: bool,
    /// The nodes of the voters that could take over at once.
    pub successors: Vec<NodeId>,
}

/// What to do next. The edits belong together in the next version of the metadata.
pub fn plan(meta: &Meta, sight: &Sight, dead_after: Duration) -> Vec<Action> {
    let changes = node_changes(meta, sight, dead_after);
    if !changes.is_empty() {
        return changes.into_iter().map(Action::Edit).collect();
    }
    let step = |(&group, led)| next_step(group, &meta.groups[&group], led, meta, sight);
    let mut actions: Vec<_> = sight.groups.iter().filter_map(step).collect();
    actions.extend(replicas::moves(meta, sight).into_iter().map(Action::Edit));
    // Leaders are spread last, since moving replicas would only upset them again.
    let spread = actions.is_empty();
    actions.extend(leaders::transfers(meta, sight, spread));
    actions
}

fn node_changes(meta: &Meta, sight: &Sight, dead_after: Duration) -> Vec<Edit> {
    let is_empty = |node| meta.replicas_on(node).next().is_none();
    let change = |(&node, health): (&NodeId, &Health)| match (meta.nodes[&node].state, *health) {
        (NodeState::Active, Health::Silent(silence)) if silence >= dead_after => {
            Some(Edit::SetState(node, NodeState::Dead))
        }
        (NodeState::Dead, Health::Up { .. }) => Some(Edit::SetState(node, NodeState::Active)),
        (NodeState::Dead | NodeState::Draining, _) if is_empty(node) => Some(Edit::Remove(node)),
        _ => None,
    };
    sight.nodes.iter().filter_map(change).collect()
}

/// Brings a group's membership and its placement together.
fn next_step(
    group: GroupId,
    placement: &Placement,
    led: &Led,
    meta: &Meta,
    sight: &Sight,
) -> Option<Action> {
    if led.agrees_with(placement) {
        let finish = Action::Edit(Edit::Finish(group));
        return placement.is_moving().then_some(finish);
    }
    let will_not_arrive = |joining: ReplicaId| {
        let unfit = match sight.nodes[&joining.node] {
            Health::Up { has_room, .. } => !has_room,
            Health::Silent(silence) => silence >= ARRIVAL_PATIENCE,
        };
        unfit
            || meta.nodes[&joining.node].state != NodeState::Active
            || sight.lost.contains(&(group, joining))
    };
    let unpromoted = placement.joining.filter(|id| !led.voters.contains(id));
    Some(match unpromoted.is_some_and(will_not_arrive) {
        true => Action::Edit(Edit::Reverse(group)),
        false => Action::Reconfigure(group),
    })
}

impl Led {
    fn agrees_with(&self, placement: &Placement) -> bool {
        self.at_rest
            && self.voters.len() == placement.voters.len()
            && placement.voters.iter().all(|id| self.voters.contains(id))
    }
}

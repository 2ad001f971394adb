//! Spreads the shards' leaders over the nodes, and takes them off nodes that should have none.
//!
//! A busy node may share no shard with an idle one. Then leaders shift along a chain of nodes, as
//! in an augmenting path, which reaches the most even spread that the placement allows.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
};

use nearby_proto::cluster::{NodeId, NodeState};

use super::{Action, Health, Sight};
use crate::{
    cluster::meta::{METADATA, Meta},
    raft::GroupId,
};

/// Each transfer stalls its shard for a moment, so not too many happen at once.
const TRANSFERS_MAX: usize = 8;

/// For each node that may lead, how many shards it will lead, and those that it could hand over.
type Leads = BTreeMap<NodeId, (usize, Vec<GroupId>)>;

/// One transfer: the group, and from and to which node.
type Step = (GroupId, NodeId, NodeId);

pub(super) fn transfers(meta: &Meta, sight: &Sight, spread: bool) -> Vec<Action> {
    let may_lead = |(node, health): &(&NodeId, &Health)| {
        meta.nodes[node].state == NodeState::Active
            && matches!(
                health,
                Health::Up {
                    will_lead: true,
                    ..
                }
            )
    };
    let willing = sight.nodes.iter().filter(may_lead);
    let mut leads: Leads = willing.map(|(&node, _)| (node, (0, Vec::new()))).collect();
    let mut unwanted = Vec::new();
    for (&group, led) in &sight.groups {
        match leads.get_mut(&led.leader) {
            Some(_) if group == METADATA => {}
            Some((count, groups)) => {
                *count += 1;
                groups.push(group);
            }
            None => unwanted.push((group, led)),
        }
    }
    let mut actions = Vec::new();
    for (group, led) in unwanted {
        let stays = |node: &&NodeId| {
            meta.groups[&group]
                .leaving
                .is_none_or(|id| id.node != **node)
        };
        let successors = led.successors.iter().filter(stays);
        let loaded = successors.filter_map(|node| Some((leads.get(node)?.0, *node)));
        if let Some((_, to)) = loaded.min() {
            leads.entry(to).and_modify(|(count, _)| *count += 1);
            actions.push(Action::Transfer(group, to));
        }
    }
    while spread
        && actions.len() < TRANSFERS_MAX
        && let Some(chain) = next_chain(&leads, sight)
    {
        for (group, from, to) in chain {
            leads.entry(from).and_modify(|(count, groups)| {
                *count -= 1;
                groups.retain(|&led| led != group);
            });
            leads.entry(to).and_modify(|(count, _)| *count += 1);
            actions.push(Action::Transfer(group, to));
        }
    }
    actions
}

/// Transfers that take one leader from a node and give one to a node with at least two fewer.
fn next_chain(leads: &Leads, sight: &Sight) -> Option<Vec<Step>> {
    let mut busiest: Vec<_> = leads.iter().map(|(&node, led)| (led.0, node)).collect();
    busiest.sort_by_key(|&(count, _)| Reverse(count));
    // What a busier node reached in vain is of no use to a less busy one.
    let mut seen = BTreeSet::new();
    let mut came_by = BTreeMap::<NodeId, Step>::new();
    for (count, start) in busiest {
        let mut frontier = VecDeque::from_iter(seen.insert(start).then_some(start));
        while let Some(node) = frontier.pop_front() {
            if leads[&node].0 + 2 <= count {
                let last = came_by.get(&node).copied();
                let chain = std::iter::successors(last, |step| came_by.get(&step.1).copied());
                return Some(chain.collect());
            }
            for &group in &leads[&node].1 {
                for &next in &sight.groups[&group].successors {
                    if leads.contains_key(&next) && seen.insert(next) {
                        came_by.insert(next, (group, node, next));
                        frontier.push_back(next);
                    }
                }
            }
        }
    }
    None
}

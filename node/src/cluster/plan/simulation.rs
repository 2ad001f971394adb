//! Runs the planner against a model of a cluster, until it has nothing more to do.
//!
//! In the model a step may be lost, a group has a leader only while most of its voters are up,
//! and a learner catches up only on a node that is. After every round, no group may have put its
//! data at risk, and the throttle must have held.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use nearby_geo::Grid;
use nearby_proto::cluster::{NodeId, NodeState};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IteratorRandom};

use super::{Action, Health, Led, Sight, plan, replicas::MOVES_PER_NODE};
use crate::{
    cluster::{
        Shape,
        meta::{Edit, METADATA, Member, Meta},
    },
    raft::{GroupId, ReplicaId},
};

const ROUND: Duration = Duration::from_secs(5);
const DEAD_AFTER: Duration = Duration::from_secs(30);

struct World {
    random: StdRng,
    zones: usize,
    joined: usize,
    meta: Meta,
    groups: BTreeMap<GroupId, RaftGroup>,
    silent: BTreeMap<NodeId, Duration>,
    lost: BTreeSet<(GroupId, ReplicaId)>,
    /// The shard moves that have been started, and the moves that have been given up.
    moves: usize,
    reversals: usize,
}

struct RaftGroup {
    leader: NodeId,
    voters: BTreeSet<ReplicaId>,
    learners: BTreeSet<ReplicaId>,
}

fn member(number: usize, zones: usize) -> Member {
    Member {
        address: format!("node-{number}"),
        zone: number.checked_rem(zones).map(|zone| zone.to_string()),
        state: NodeState::Active,
    }
}

impl World {
    /// With 0 zones, nodes have none.
    fn found(seed: u64, nodes: usize, shards: u16, zones: usize) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let members = (0..nodes).map(|number| (NodeId(random.random()), member(number, zones)));
        let shape = Shape {
            grid: Grid::default(),
            shards,
            replication: 3,
        };
        let meta = Meta::found(shape, members.collect(), [1, 1]).unwrap();
        let groups = meta.groups.iter().map(|(&group, placement)| {
            let raft = RaftGroup {
                leader: placement.voters[0].node,
                voters: placement.voters.iter().copied().collect(),
                learners: BTreeSet::new(),
            };
            (group, raft)
        });
        Self {
            groups: groups.collect(),
            random,
            zones,
            joined: nodes,
            meta,
            silent: BTreeMap::new(),
            lost: BTreeSet::new(),
            moves: 0,
            reversals: 0,
        }
    }

    fn join(&mut self) {
        let node = NodeId(self.random.random());
        self.meta.admit(node, member(self.joined, self.zones));
        self.joined += 1;
    }

    fn working(&self) -> impl Iterator<Item = NodeId> {
        let active = self
            .meta
            .nodes
            .iter()
            .filter(|(_, m)| m.state == NodeState::Active);
        active
            .map(|(&node, _)| node)
            .filter(|node| !self.silent.contains_key(node))
    }

    fn any_working(&mut self) -> NodeId {
        let working: Vec<_> = self.working().collect();
        working.into_iter().choose(&mut self.random).unwrap()
    }

    fn decommission(&mut self, node: NodeId) {
        self.meta.apply(Edit::SetState(node, NodeState::Draining));
    }

    fn runs(&self, group: GroupId, id: ReplicaId) -> bool {
        !self.silent.contains_key(&id.node)
            && !self.lost.contains(&(group, id))
            && self.meta.groups[&group].on(id.node) == Some(id)
    }

    fn sight(&self) -> Sight {
        let health = |&node: &NodeId| match self.silent.get(&node) {
            Some(&silence) => (node, Health::Silent(silence)),
            None => (
                node,
                Health::Up {
                    has_room: true,
                    will_lead: true,
                },
            ),
        };
        let led = |(&group, raft): (&GroupId, &RaftGroup)| {
            let running = raft.voters.iter().filter(|&&id| self.runs(group, id));
            let mut successors: Vec<_> = running.map(|id| id.node).collect();
            if successors.len() <= raft.voters.len() / 2 {
                return None;
            }
            let incumbent = successors.iter().position(|&node| node == raft.leader);
            let led = Led {
                leader: successors.remove(incumbent.unwrap_or(0)),
                voters: raft.voters.clone(),
                at_rest: raft.learners.is_empty(),
                successors,
            };
            Some((group, led))
        };
        Sight {
            nodes: self.meta.nodes.keys().map(health).collect(),
            groups: self.groups.iter().filter_map(led).collect(),
            lost: self.lost.clone(),
        }
    }

    /// Returns whether anything was planned.
    fn round(&mut self) -> bool {
        let sight = self.sight();
        let actions = plan(&self.meta, &sight, DEAD_AFTER);
        self.meta.version += 1;
        let mut receiving = BTreeMap::<NodeId, usize>::new();
        for &action in &actions {
            match action {
                Action::Edit(edit) => {
                    if let Edit::Move { group, to, .. } = edit {
                        self.moves += usize::from(group != METADATA);
                        *receiving.entry(to).or_default() += 1;
                    }
                    self.reversals += usize::from(matches!(edit, Edit::Reverse(_)));
                    self.meta.apply(edit);
                }
                _ if self.random.random_ratio(1, 20) => {}
                Action::Reconfigure(group) => self.reconfigure(group),
                Action::Transfer(group, to) => {
                    assert!(sight.groups[&group].successors.contains(&to));
                    self.groups.get_mut(&group).unwrap().leader = to;
                }
            }
        }
        assert!(receiving.values().all(|&count| count <= MOVES_PER_NODE));
        for (group, raft) in &self.groups {
            let placement = &self.meta.groups[group];
            let is_kept = |voter: &ReplicaId| placement.replicas().any(|id| id == *voter);
            assert!(
                raft.voters.iter().all(is_kept),
                "a voter's data would be deleted"
            );
        }
        self.silent
            .values_mut()
            .for_each(|silence| *silence += ROUND);
        !actions.is_empty()
    }

    fn reconfigure(&mut self, group: GroupId) {
        let target = BTreeSet::from_iter(self.meta.groups[&group].voters.iter().copied());
        let new = &target - &self.groups[&group].voters;
        let can_catch_up = new.iter().all(|&id| self.runs(group, id));
        let raft = self.groups.get_mut(&group).unwrap();
        if raft.learners == new && can_catch_up {
            (raft.voters, raft.learners) = (target, BTreeSet::new());
        } else {
            raft.learners = new;
        }
    }

    /// Runs to the end, checks the result, and returns the moves that it took.
    fn settle(&mut self) -> usize {
        let before = self.moves;
        let mut rounds = 0;
        while self.round() || self.silent.values().any(|&silence| silence <= DEAD_AFTER) {
            rounds += 1;
            assert!(rounds < 5000, "it never settles");
        }
        let sight = self.sight();
        let nodes = &self.meta.nodes;
        assert_eq!(self.working().count(), nodes.len(), "a node is left over");
        let zones: BTreeSet<_> = nodes.values().map(|node| &node.zone).collect();
        let mut counts: BTreeMap<_, _> = nodes.keys().map(|&node| (node, [0, 0])).collect();
        for (group, led) in &sight.groups {
            assert_eq!(led.successors.len() + 1, nodes.len().min(3));
            let spread: BTreeSet<_> = led.voters.iter().map(|id| &nodes[&id.node].zone).collect();
            assert_eq!(spread.len(), zones.len().min(3), "a group crowds a zone");
            for voter in led.voters.iter().filter(|_| *group != METADATA) {
                let [replicas, leaders] = counts.get_mut(&voter.node).unwrap();
                *replicas += 1;
                *leaders += usize::from(voter.node == led.leader);
            }
        }
        assert_eq!(
            sight.groups.len(),
            self.groups.len(),
            "a group has no leader"
        );
        // Zones of different sizes cannot be even with each other.
        for zone in zones {
            let in_zone = counts.iter().filter(|(node, _)| nodes[node].zone == *zone);
            for kind in [0, 1] {
                let counts: BTreeSet<_> = in_zone.clone().map(|(_, counts)| counts[kind]).collect();
                assert!(
                    counts.last().unwrap() - counts.first().unwrap() <= 1,
                    "{kind}: {counts:?}"
                );
            }
        }
        self.moves - before
    }
}

#[test]
fn a_new_cluster_needs_no_moves() {
    for (nodes, shards, zones) in [(1, 4, 0), (3, 16, 0), (5, 16, 0), (7, 100, 0), (9, 64, 3)] {
        assert_eq!(World::found(1, nodes, shards, zones).settle(), 0);
    }
}

#[test]
fn a_new_node_takes_its_share_and_nothing_else_moves() {
    let mut world = World::found(2, 3, 64, 0);
    for nodes in 4..=12 {
        world.join();
        assert_eq!(world.settle(), 3 * 64 / nodes);
    }
}

#[test]
fn a_cluster_grows_from_one_node_and_outlives_its_founders() {
    let mut world = World::found(3, 1, 16, 0);
    let founder = world.any_working();
    (0..4).for_each(|_| world.join());
    world.settle();
    world.decommission(founder);
    world.settle();
    assert!(world.meta.has_departed(founder));
}

#[test]
fn replicas_spread_over_zones_as_those_appear() {
    let mut world = World::found(4, 3, 32, 1);
    world.zones = 4;
    for _ in 0..9 {
        world.join();
        world.settle();
    }
}

#[test]
fn a_short_absence_moves_nothing() {
    let mut world = World::found(5, 5, 16, 0);
    let node = world.any_working();
    world.silent.insert(node, Duration::ZERO);
    (0..4).for_each(|_| _ = world.round());
    world.silent.clear();
    world.settle();
    assert_eq!(world.moves, 0);
}

#[test]
fn two_hundred_nodes_share_a_thousand_shards() {
    let mut world = World::found(6, 180, 1024, 0);
    assert_eq!(world.settle(), 0);
    (0..20).for_each(|_| world.join());
    assert_eq!(world.settle(), 20 * (3 * 1024 / 200));
    let dead = world.any_working();
    world.silent.insert(dead, Duration::ZERO);
    for _ in 0..9 {
        let node = world.any_working();
        world.decommission(node);
    }
    let moves = world.settle();
    assert!(
        moves <= 11 * 16,
        "{moves} moves for ten nodes of 15 or 16 replicas"
    );
}

#[test]
fn changes_that_overlap_still_settle() {
    let mut reversals = 0;
    for seed in 0..16 {
        let mut world = World::found(seed, 5, 24, [0, 0, 3, 5][seed as usize % 4]);
        for _ in 0..3 {
            for _ in 0..3 {
                let node = world.any_working();
                world.join();
                if world.random.random() {
                    world.decommission(node);
                }
                (0..world.random.random_range(0..6)).for_each(|_| _ = world.round());
            }
            // One failure at a time, or a group might lose its quorum for good.
            let node = world.any_working();
            if world.random.random() {
                world.silent.insert(node, Duration::ZERO);
            } else {
                world.lost.extend(world.meta.replicas_on(node).take(3));
            }
            world.settle();
        }
        reversals += world.reversals;
    }
    assert!(reversals > 0, "no move was ever given up");
}

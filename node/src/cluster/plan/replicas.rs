//! Chooses nodes for replicas: consistent hashing with bounded loads.
//!
//! A replica goes to the first node on the ring, from its group's point on, of those that share
//! its zone with the fewest other replicas of the group and then hold the fewest replicas. Only a
//! replica that must move does, so a new node of N receives 1/N of them and no others shift.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    hash::{Hash, Hasher},
};

use hashring::HashRing;
use nearby_proto::{
    cluster::{NodeId, NodeState},
    map::StableHash,
};

use super::{Health, Sight};
use crate::{
    cluster::{
        Shape,
        meta::{Edit, FIRST_VERSION, METADATA, Member, Meta, Placement},
    },
    raft::{GroupId, ReplicaId},
};

/// The throttle: how many replicas one node receives at once, and how many it sends.
pub(super) const MOVES_PER_NODE: usize = 2;

/// A node, as the moves planned so far will leave it.
struct Seat {
    id: NodeId,
    /// Nodes without a zone have one each.
    zone: usize,
    /// It can take replicas.
    open: bool,
    /// Its shards. The metadata group is too small to count.
    shards: Vec<GroupId>,
    receiving: usize,
    sending: usize,
}

/// In order of node id. Nodes are named by their place here.
struct Seats(Vec<Seat>);

/// How good a node is for a replica; lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    zone_mates: usize,
    load: usize,
}

/// A group that has a leader and is not moving.
struct Still<'a> {
    voters: &'a [ReplicaId],
    leader: usize,
}

struct Planner<'a> {
    seats: Seats,
    still: BTreeMap<GroupId, Still<'a>>,
    moves: Vec<Edit>,
}

/// The placement of a new cluster. Each group's first voter is the one that should lead it.
pub fn first_placement(
    nodes: &BTreeMap<NodeId, Member>,
    shape: Shape,
) -> BTreeMap<GroupId, Placement> {
    let mut seats = Seats::new(nodes, |_| true);
    let mut leads = vec![0; nodes.len()];
    let place = |group| {
        let mut chosen = Vec::new();
        while chosen.len() < shape.replication.into()
            && let Some(fit) = seats.best_fit(&chosen)
        {
            let seat = seats.choose(group, &chosen, fit).expect("no node is busy");
            seats.0[seat].shards.push(group);
            chosen.push(seat);
        }
        chosen.sort_by_key(|&seat| leads[seat]);
        leads[chosen[0]] += 1;
        let replica = |&seat: &usize| ReplicaId {
            node: seats.0[seat].id,
            incarnation: FIRST_VERSION,
        };
        let placement = Placement {
            voters: chosen.iter().map(replica).collect(),
            ..Placement::default()
        };
        (group, placement)
    };
    let groups = (0..shape.shards.into()).chain([METADATA]);
    groups.map(place).collect()
}

/// The moves to start now: repairs first, then zones, then balance.
pub(super) fn moves(meta: &Meta, sight: &Sight) -> Vec<Edit> {
    let mut planner = Planner::new(meta, sight);
    let is_active = |node| meta.nodes[&node].state == NodeState::Active;
    let repairing = planner.replace(|group, voters, _| {
        let is_failing = |id: &ReplicaId| !is_active(id.node) || sight.lost.contains(&(group, *id));
        let is_dead = |id: &ReplicaId| meta.nodes[&id.node].state == NodeState::Dead;
        let failing = voters.iter().copied().filter(is_failing);
        match failing.max_by_key(is_dead) {
            None if voters.len() >= meta.replication.into() => None,
            from => Some(from),
        }
    });
    // A node that is only restarting must not set replicas moving.
    let mut health = sight.nodes.iter();
    let anyone_away =
        health.any(|(&node, health)| is_active(node) && matches!(health, Health::Silent(_)));
    if !repairing
        && !anyone_away
        && !planner.replace(|_, voters, seats| seats.crowding_its_zone(voters).map(Some))
    {
        while planner.even_out() {}
    }
    planner.moves
}

impl<'a> Planner<'a> {
    fn new(meta: &'a Meta, sight: &Sight) -> Self {
        let mut seats = Seats::new(&meta.nodes, |node| {
            meta.nodes[&node].state == NodeState::Active
                && matches!(sight.nodes[&node], Health::Up { has_room: true, .. })
        });
        let mut still = BTreeMap::new();
        for (&group, placement) in &meta.groups {
            for voter in placement.voters.iter().filter(|_| group != METADATA) {
                seats.get(voter.node).shards.push(group);
            }
            // A group without a leader cannot move, and must not hold up the others.
            let Some(led) = sight.groups.get(&group) else {
                continue;
            };
            if let Some(joining) = placement.joining {
                seats.get(joining.node).receiving += 1;
                seats.get(led.leader).sending += 1;
            } else if !placement.is_moving() && led.agrees_with(placement) {
                let (voters, leader) = (&placement.voters[..], seats.of(led.leader));
                still.insert(group, Still { voters, leader });
            }
        }
        Self {
            seats,
            still,
            moves: Vec::new(),
        }
    }

    /// Moves the replica that `pick` names in each group, or adds one where it names `Some(None)`.
    /// Returns whether any group has such a move to make, now or once the throttle allows.
    fn replace(
        &mut self,
        pick: impl Fn(GroupId, &[ReplicaId], &Seats) -> Option<Option<ReplicaId>>,
    ) -> bool {
        let mut any = false;
        let groups: Vec<_> = self.still.keys().copied().collect();
        // Backwards, so that the metadata group is the first to be made whole.
        for group in groups.into_iter().rev() {
            let voters = self.still[&group].voters;
            let Some(from) = pick(group, voters, &self.seats) else {
                continue;
            };
            // The replica counts as gone, so a node that lost it may be given it again.
            self.seats.unload(group, from);
            let staying = self.seats.staying(voters, from);
            let fit = self.seats.best_fit(&staying);
            any |= fit.is_some();
            if !fit.is_some_and(|fit| self.start(group, from, &staying, fit))
                && let Some(from) = from
            {
                self.seats.load(group, self.seats.of(from.node));
            }
        }
        any
    }

    /// Starts one move from a fullest node to one with at least two shards fewer.
    fn even_out(&mut self) -> bool {
        let seats = &self.seats.0;
        let load = |seat: usize| seats[seat].shards.len();
        let open = (0..seats.len()).filter(|&seat| seats[seat].open);
        let Some(least) = open.map(load).min() else {
            return false;
        };
        let mut sources: Vec<_> = (0..seats.len()).map(|seat| (load(seat), seat)).collect();
        sources.sort_by_key(|&(load, _)| Reverse(load));
        // While a fuller node waits for the throttle, relieving an emptier one may be wasted.
        let mut worth_relieving = least + 2;
        for (load, source) in sources {
            if load < worth_relieving {
                break;
            }
            let (best, waiting) = self.best_relief(source, least);
            if let Some((fit, group, from)) = best {
                let staying = self.seats.staying(self.still[&group].voters, Some(from));
                if self.start(group, Some(from), &staying, fit) {
                    self.seats.unload(group, Some(from));
                    return true;
                }
            }
            if best.is_some() || waiting {
                worth_relieving = load;
            }
        }
        false
    }

    /// The replica of a node that fits best elsewhere, and whether others could not be considered.
    fn best_relief(
        &self,
        source: usize,
        least: usize,
    ) -> (Option<(Fit, GroupId, ReplicaId)>, bool) {
        let seat = &self.seats.0[source];
        let (mut best, mut waiting) = (None::<(Fit, GroupId, ReplicaId)>, false);
        for &group in &seat.shards {
            let still = self.still.get(&group);
            let Some(still) = still.filter(|still| self.seats.can_send(still.leader)) else {
                waiting = true;
                continue;
            };
            let from = still.voters.iter().find(|id| id.node == seat.id);
            let from = *from.expect("a node's shards list it");
            let staying = self.seats.staying(still.voters, Some(from));
            let fit = self.seats.best_fit(&staying);
            let Some(fit) = fit.filter(|fit| fit.load + 2 <= seat.shards.len()) else {
                continue;
            };
            if fit.zone_mates <= self.seats.fit(source, &staying).zone_mates
                && best.is_none_or(|(best, ..)| fit.load < best.load)
            {
                best = Some((fit, group, from));
                if fit.load == least {
                    break;
                }
            }
        }
        (best, waiting)
    }

    /// Starts a move to a node of this fit, if the throttle allows.
    fn start(
        &mut self,
        group: GroupId,
        from: Option<ReplicaId>,
        staying: &[usize],
        fit: Fit,
    ) -> bool {
        let leader = self.still[&group].leader;
        if !self.seats.can_send(leader) {
            return false;
        }
        let Some(seat) = self.seats.choose(group, staying, fit) else {
            return false;
        };
        self.still.remove(&group);
        self.seats.0[leader].sending += 1;
        self.seats.0[seat].receiving += 1;
        self.seats.load(group, seat);
        let to = self.seats.0[seat].id;
        self.moves.push(Edit::Move { group, from, to });
        true
    }
}

impl Seats {
    fn new(nodes: &BTreeMap<NodeId, Member>, is_open: impl Fn(NodeId) -> bool) -> Self {
        let mut zones = BTreeMap::new();
        let seat = |(place, (&id, member)): (usize, (&NodeId, &Member))| Seat {
            id,
            zone: match member.zone.clone() {
                Some(zone) => *zones.entry(zone).or_insert(place),
                None => place,
            },
            open: is_open(id),
            shards: Vec::new(),
            receiving: 0,
            sending: 0,
        };
        Self(nodes.iter().enumerate().map(seat).collect())
    }

    fn of(&self, node: NodeId) -> usize {
        let found = self.0.binary_search_by_key(&node, |seat| seat.id);
        found.expect("replicas are on members")
    }

    fn get(&mut self, node: NodeId) -> &mut Seat {
        let seat = self.of(node);
        &mut self.0[seat]
    }

    fn can_send(&self, seat: usize) -> bool {
        self.0[seat].sending < MOVES_PER_NODE
    }

    fn load(&mut self, group: GroupId, seat: usize) {
        if group != METADATA {
            self.0[seat].shards.push(group);
        }
    }

    fn unload(&mut self, group: GroupId, replica: Option<ReplicaId>) {
        if let Some(replica) = replica {
            self.get(replica.node).shards.retain(|&held| held != group);
        }
    }

    fn staying(&self, voters: &[ReplicaId], leaving: Option<ReplicaId>) -> Vec<usize> {
        let staying = voters.iter().filter(|&&voter| Some(voter) != leaving);
        staying.map(|voter| self.of(voter.node)).collect()
    }

    fn fit(&self, seat: usize, staying: &[usize]) -> Fit {
        let seat = &self.0[seat];
        let mates = staying.iter().filter(|&&s| self.0[s].zone == seat.zone);
        Fit {
            zone_mates: mates.count(),
            load: seat.shards.len(),
        }
    }

    fn candidates(&self, staying: &[usize]) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|seat| self.0[*seat].open && !staying.contains(seat))
    }

    fn best_fit(&self, staying: &[usize]) -> Option<Fit> {
        let candidates = self.candidates(staying);
        candidates.map(|seat| self.fit(seat, staying)).min()
    }

    /// The first node on the ring that has this fit and is not busy. One point for each node is
    /// enough, since the bound on loads does the spreading.
    fn choose(&self, group: GroupId, staying: &[usize], fit: Fit) -> Option<usize> {
        let eligible = self.candidates(staying).filter(|&seat| {
            self.0[seat].receiving < MOVES_PER_NODE && self.fit(seat, staying) == fit
        });
        let mut ring = HashRing::with_hasher(StableHash::default());
        ring.batch_add(eligible.map(|seat| RingKey(self.0[seat].id.0)).collect());
        let point = ring.get(&RingKey(group.into()))?;
        Some(self.of(NodeId(point.0)))
    }

    /// A voter that could have fewer of the others in its zone, on the fullest node of any such.
    fn crowding_its_zone(&self, voters: &[ReplicaId]) -> Option<ReplicaId> {
        let crowding = voters.iter().filter_map(|&voter| {
            let staying = self.staying(voters, Some(voter));
            let now = self.fit(self.of(voter.node), &staying);
            let better = now.zone_mates > 0 && self.best_fit(&staying)?.zone_mates < now.zone_mates;
            better.then_some((now, voter))
        });
        crowding.max().map(|(_, voter)| voter)
    }
}

struct RingKey(u64);

impl Hash for RingKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0.to_le_bytes());
    }
}

//! An operator's orders. They only write a wish into the metadata; the controller does the rest.

use std::time::Instant;

use nearby_geo::Cell;
use nearby_proto::{
    cluster::{NodeId, NodeState, Order, Progress},
    model::{Error, ErrorKind},
};

use super::{
    Node,
    consult::Question,
    meta::{Member, Meta},
    tending::name,
};

impl Node {
    /// Gives an order to the controller. If none is known, this node's refusal says so.
    pub(super) async fn pass_on(&self, order: Order, deadline: Instant) -> Result<Progress, Error> {
        let greetings = self.link.greetings();
        let claims = greetings
            .iter()
            .filter_map(|said| Some((said.controls?, said.node)));
        let controller = claims.max().map_or(self.id, |(_, node)| node);
        let left = deadline.saturating_duration_since(Instant::now());
        self.ask(controller, Question::Order(order), left).await
    }

    pub(super) async fn take_order(&self, order: Order) -> Result<Progress, Error> {
        match order {
            Order::Decommission(_) if self.is_alone() => Err(Error::new(
                ErrorKind::Conflict,
                "`nearby serve` is the only node of its cluster, and cannot be decommissioned",
            )),
            Order::Decommission(node) => self.edit(|meta| decommission(meta, &node)).await,
            Order::Split(cell) => self.edit(|meta| split(meta, cell)).await,
        }
    }
}

fn decommission(meta: &mut Meta, named: &str) -> Result<Progress, Error> {
    let is_named = |id: &NodeId, address: &str| address == named || id.to_string() == named;
    let matching = meta
        .nodes
        .iter()
        .filter(|(id, node)| is_named(id, &node.address));
    // A wiped node shares its address with what it was before.
    let Some((&node, _)) = matching.min_by_key(|(_, node)| node.state == NodeState::Dead) else {
        if meta
            .departed
            .iter()
            .any(|(id, address)| is_named(id, address))
        {
            return Ok(finished(format!(
                "{named} has left the cluster, and is safe to stop"
            )));
        }
        let mut addresses: Vec<_> = meta.nodes.values().map(|node| &node.address[..]).collect();
        addresses.sort_unstable();
        let message = format!(
            "{named} is not a member; the members are {}",
            addresses.join(", ")
        );
        return Err(Error::new(ErrorKind::NotFound, message));
    };
    let stays = |(id, other): &(&NodeId, &Member)| **id != node && other.state == NodeState::Active;
    let staying = meta.nodes.iter().filter(stays).count();
    let is_short = staying < meta.replication.into();
    if is_short && meta.nodes[&node].state != NodeState::Draining {
        let message = format!(
            "without {named} there would be {staying} nodes for the {} replicas of each shard; add a node first",
            meta.replication
        );
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    meta.nodes
        .entry(node)
        .and_modify(|node| node.state = NodeState::Draining);
    let held: Vec<_> = meta.replicas_on(node).collect();
    let leaving = held
        .iter()
        .filter(|(group, id)| meta.groups[group].leaving == Some(*id));
    let moving: Vec<_> = leaving.map(|(group, _)| name(*group)).collect();
    let detail = match (held.len(), moving.len()) {
        (0, _) => "removing it from the membership".to_owned(),
        (_, 0) if is_short => "waiting for another node to join".to_owned(),
        (_, 0) => "waiting to move the next replica".to_owned(),
        _ => format!("moving {}", moving.join(", ")),
    };
    Ok(Progress {
        done: false,
        remaining: held.len() as u32,
        detail,
    })
}

fn split(meta: &mut Meta, cell: Cell) -> Result<Progress, Error> {
    let planned = meta.planned_partition();
    if !planned.is_split(cell) {
        planned
            .split(cell)
            .map_err(|error| Error::invalid("cell", error))?;
        meta.to_split.push(cell);
    }
    let (remaining, detail) = if meta.to_split.contains(&cell) {
        (3, "waiting to start")
    } else if !meta.splitting.contains(&cell) {
        return Ok(finished(format!("{cell} is split")));
    } else if meta.map.is_draining() {
        (2, "moving objects to the finer cells")
    } else {
        (1, "telling every shard")
    };
    Ok(Progress {
        done: false,
        remaining,
        detail: detail.to_owned(),
    })
}

fn finished(detail: String) -> Progress {
    Progress {
        done: true,
        remaining: 0,
        detail,
    }
}

//! `nearby status`: the cluster's nodes, shards and hot cells.

use anyhow::Result;
use indicatif::HumanBytes;
use nearby_proto::cluster::{
    HotCell, MoveStatus, NodeState, NodeStatus, ReplicaStatus, Role, ShardStatus, Status,
};

use super::Connection;
use crate::{
    output::Summary,
    terminal::{self, counted, inert, number, table},
};

#[derive(clap::Args)]
pub struct Args {
    /// How to print the answer
    #[arg(long, value_enum, default_value_t)]
    format: Summary,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<()> {
    let status = args.connection.open().await?.status().await?;
    Ok(terminal::print(match args.format {
        Summary::Table => describe(&status),
        Summary::Json => serde_json::to_string_pretty(&status)?,
    })?)
}

fn describe(status: &Status) -> String {
    let nodes = [
        "node", "id", "zone", "state", "replicas", "leaders", "memory", "disk", "version",
    ];
    let shards = [
        "shard",
        "leader",
        "objects",
        "memory",
        "ops/s",
        "lag",
        "other replicas",
    ];
    let mut parts = vec![
        headline(status),
        table(nodes, status.nodes.iter().map(node_row)),
        table(shards, status.shards.iter().map(shard_row)),
    ];
    if !status.hot_cells.is_empty() {
        let cells = ["hot cell", "shard", "objects", "ops/s", "of the mean shard"];
        parts.push(table(cells, status.hot_cells.iter().map(cell_row)));
    }
    let splits = status
        .splitting
        .iter()
        .map(|cell| format!("splitting {cell}"));
    let changes: Vec<_> = status
        .moves
        .iter()
        .map(describe_move)
        .chain(splits)
        .collect();
    if !changes.is_empty() {
        parts.push(changes.join("\n"));
    }
    parts.join("\n\n")
}

fn headline(status: &Status) -> String {
    let leaderless = status
        .shards
        .iter()
        .filter(|shard| shard.leader.is_none())
        .count();
    let health = match (status.healthy, status.settled) {
        _ if leaderless > 0 => format!("{} without a leader", counted(leaderless as u64, "shard")),
        (false, _) => "degraded, some replicas are down".into(),
        (true, false) => "healthy, changing shape".into(),
        (true, true) => "healthy".into(),
    };
    let mut text = format!(
        "cluster {}: {health}\n{} in {}, {} each, grid {}",
        inert(&status.cluster_id),
        counted(status.objects, "object"),
        counted(status.shards.len() as u64, "shard"),
        counted(status.replication.into(), "replica"),
        inert(&status.grid),
    );
    if status.split_cells > 0 {
        text += &format!(", {} split", counted(status.split_cells, "cell"));
    }
    for (name, skew) in [("fullest", status.fullest), ("busiest", status.busiest)] {
        if let Some(skew) = skew {
            text += &format!(
                "\n{name} shard: {}, at {:.1}x the mean",
                skew.shard, skew.times_mean
            );
        }
    }
    text
}

fn node_row(node: &NodeStatus) -> Vec<String> {
    let states = [
        (if node.up { "up" } else { "down" }, true),
        ("draining", node.state == NodeState::Draining),
        ("being replaced", node.state == NodeState::Dead),
        ("memory full", node.memory_full),
        ("disk full", node.disk_full),
    ];
    let states: Vec<_> = states
        .iter()
        .filter(|state| state.1)
        .map(|state| state.0)
        .collect();
    let size = |bytes| {
        if node.up {
            HumanBytes(bytes).to_string()
        } else {
            String::new()
        }
    };
    vec![
        node.address.clone(),
        node.id.to_string(),
        node.zone.clone().unwrap_or_default(),
        states.join(", "),
        node.replicas.to_string(),
        node.leaders.to_string(),
        size(node.memory_bytes),
        size(node.disk_bytes),
        node.version.clone(),
    ]
}

fn shard_row(shard: &ShardStatus) -> Vec<String> {
    let other = |replica: &ReplicaStatus| match replica.role {
        Role::Leader => None,
        Role::Follower => Some(replica.node.clone()),
        Role::Learner => Some(format!("{} (catching up)", replica.node)),
        Role::Down => Some(format!("{} (down)", replica.node)),
    };
    let running = shard
        .replicas
        .iter()
        .filter(|replica| replica.role != Role::Down);
    vec![
        shard.id.to_string(),
        shard.leader.clone().unwrap_or("none".into()),
        number(shard.objects),
        HumanBytes(shard.memory_bytes).to_string(),
        number(shard.operations_per_s.round() as u64),
        running
            .map(|replica| replica.lag_entries)
            .max()
            .unwrap_or(0)
            .to_string(),
        shard
            .replicas
            .iter()
            .filter_map(other)
            .collect::<Vec<_>>()
            .join(", "),
    ]
}

fn cell_row(cell: &HotCell) -> Vec<String> {
    vec![
        cell.cell.clone(),
        cell.shard.to_string(),
        number(cell.objects),
        number(cell.operations_per_s.round() as u64),
        format!("{:.2} x", cell.times_mean),
    ]
}

fn describe_move(moving: &MoveStatus) -> String {
    let mut text = match moving.shard {
        Some(shard) => format!("moving a replica of shard {shard}"),
        None => "moving a replica of the metadata".into(),
    };
    for (word, node) in [("from", &moving.from), ("to", &moving.to)] {
        if let Some(node) = node {
            text += &format!(" {word} {}", inert(node));
        }
    }
    text
}

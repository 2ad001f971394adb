//! Faults that change the cluster's shape: who its nodes are, and how its cells are cut.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nearby_client::{Client, Config};
use nearby_proto::cluster::{Order, Role, Status};

use super::{Scene, links};
use crate::{
    check::{Breach, Violation},
    cluster::{Cluster, NODES_MAX, Node, network::Effect},
};

/// Brings a leader back under its old address with an empty disk.
pub async fn wipe(scene: &mut Scene<'_>) -> Result<String> {
    scene.cluster.settled().await?;
    let node = scene.leader();
    node.kill().await?;
    node.wipe()?;
    start_as_new(scene.cluster, node, &scene.status).await?;
    Ok(format!("{:?}", node.party))
}

pub async fn join(scene: &mut Scene<'_>) -> Result<String> {
    if scene.cluster.members().len() == NODES_MAX {
        remove(scene.cluster, scene.any_node()).await?;
    }
    add_one(scene.cluster).await
}

pub async fn decommission(scene: &mut Scene<'_>) -> Result<String> {
    make_one_spare(scene).await?;
    remove(scene.cluster, scene.any_node()).await
}

/// Cuts off the metadata's leader, and asks it to remove another node. Nothing may commit. The
/// order's outcome is then unknown, so it is given again afterwards.
pub async fn decommission_in_minority(scene: &mut Scene<'_>) -> Result<String> {
    make_one_spare(scene).await?;
    let (cluster, status) = (scene.cluster, scene.cluster.settled().await?);
    let leader = status.metadata.iter().find(|it| it.role == Role::Leader);
    let mut nodes = scene.shuffled();
    nodes.sort_by_key(|node| leader.is_none_or(|leader| leader.node != node.address));
    let (leader, target, router) = (nodes[0], nodes[1], &cluster.routers[0]);
    let client = Client::new(Config::new(&router.address))?.with_timeout(Duration::from_secs(2));

    let paths = links::around(scene, &[leader.party, router.party]);
    let partition = cluster.network.impose(paths, Effect::Hold);
    let order = Order::Decommission(target.address.clone());
    if let Ok(progress) = client.administer(order).await {
        let summary = format!("{:?} took an order alone: {progress:?}", leader.party);
        return Err(Violation::new(Breach::Diverged, summary).into());
    }
    drop(partition);
    remove(cluster, target).await
}

/// Removes a dead node, and then starts it with its old data, with which it must not vote.
pub async fn return_after_removal(scene: &mut Scene<'_>) -> Result<String> {
    make_one_spare(scene).await?;
    let before = scene.cluster.settled().await?;
    let node = scene.any_node();
    node.kill().await?;
    carry_out(scene.cluster, Order::Decommission(node.address.clone())).await?;
    start_as_new(scene.cluster, node, &before).await?;
    Ok(format!("{:?}", node.party))
}

/// Splits a cell where the workload's objects are, and the cells above it that are still whole.
pub async fn split(scene: &mut Scene<'_>) -> Result<String> {
    let cluster = scene.cluster;
    let mut partition = nearby_geo::Partition::new(cluster.setup.grid)?;
    let point = scene.world.anywhere(&mut scene.rng).point();
    loop {
        let cell = partition.leaf(point);
        carry_out(cluster, Order::Split(cell)).await?;
        let status = cluster.status_where("a status", |_| true).await?;
        if status.split_cells > scene.status.split_cells {
            return Ok(cell.to_string());
        }
        partition = partition.split(cell)?;
    }
}

async fn make_one_spare(scene: &Scene<'_>) -> Result<()> {
    if scene.cluster.members().len() <= scene.status.replication as usize {
        add_one(scene.cluster).await?;
    }
    Ok(())
}

/// The new node may get the address of one that has left.
async fn add_one(cluster: &Cluster) -> Result<String> {
    let spare = cluster.nodes.iter().find(|node| !node.is_member.get());
    let node = spare.context("no place is free")?;
    cluster.start_node(node)?;
    node.is_member.set(true);
    cluster.settled().await?;
    Ok(format!("{:?}", node.party))
}

async fn remove(cluster: &Cluster, node: &Node) -> Result<String> {
    carry_out(cluster, Order::Decommission(node.address.clone())).await?;
    node.is_member.set(false);
    node.kill().await?;
    node.wipe()?;
    Ok(format!("{:?}", node.party))
}

/// Starts a node, and waits until it has taken its old self's place under a new id.
async fn start_as_new(cluster: &Cluster, node: &Node, before: &Status) -> Result<()> {
    let old = node.find(before).context("it was down")?.id;
    cluster.start_node(node)?;
    let renamed = |status: &Status| node.find(status).is_some_and(|now| now.id != old);
    cluster.status_where("a new node id", renamed).await?;
    cluster.settled().await?;
    Ok(())
}

async fn carry_out(cluster: &Cluster, order: Order) -> Result<()> {
    let done = async || {
        let progress = cluster.client.administer(order.clone()).await?;
        ensure!(progress.done, "{}", progress.detail);
        Ok(())
    };
    Ok(cluster.until(&format!("{order:?}"), done).await?)
}

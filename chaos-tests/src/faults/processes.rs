//! Faults that kill, stop and crash processes, or set their clocks wrong.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use rand::{RngExt, seq::IndexedRandom};
use rustix::process::Signal;

use super::{Scene, names, outage};
use crate::{
    check::{Breach, Violation},
    cluster::Node,
    traffic,
};

/// Several times what a node's log keeps.
const BALLASTS_TO_OUTRUN: usize = 64;
const MINUTE_MS: i64 = 60_000;
const SKEWS_MS: [i64; 4] = [5_000, 10 * MINUTE_MS, 180 * MINUTE_MS, 3000 * MINUTE_MS];

/// Also measures how soon every shard takes writes again.
pub async fn kill_leader(scene: &mut Scene<'_>) -> Result<String> {
    let cluster = scene.cluster;
    let mut nodes = scene.shuffled();
    nodes.retain(|node| scene.leaderships(node) > 0);
    let node = nodes.first().context("no node leads")?;
    let killed = Instant::now();
    node.kill().await?;
    let write = async || Ok(traffic::probe(&cluster.client, traffic::EVERY_SHARD).await?);
    cluster.until("writes without the leader", write).await?;
    let resumed_after = *scene.resumed_after.insert(killed.elapsed());
    cluster.start_node(node)?;
    let party = node.party;
    Ok(format!("{party:?}; writes resumed in {resumed_after:.2?}"))
}

/// Takes the node that leads the fewest shards.
pub async fn kill_follower(scene: &mut Scene<'_>) -> Result<String> {
    let mut nodes = scene.shuffled();
    nodes.sort_by_key(|node| scene.leaderships(node));
    kill(&nodes[..1]).await?;
    scene.linger().await;
    revive(scene, &nodes[..1])
}

/// Kills two of a shard's three replicas, and checks that searches are honest about it.
pub async fn kill_majority(scene: &mut Scene<'_>) -> Result<String> {
    let status = scene.cluster.settled().await?;
    let shard = status.shards.choose(&mut scene.rng).context("no shard")?;
    let mut nodes = scene.shuffled();
    nodes.retain(|node| shard.replicas.iter().any(|it| it.node == node.address));
    nodes.pop();
    kill(&nodes).await?;
    outage::check(scene, &status, &nodes).await?;
    revive(scene, &nodes)
}

pub async fn kill_all(scene: &mut Scene<'_>) -> Result<String> {
    let nodes = scene.shuffled();
    kill(&nodes).await?;
    revive(scene, &nodes)
}

pub async fn kill_router(scene: &mut Scene<'_>) -> Result<String> {
    let routers = &scene.cluster.routers;
    let router = routers.choose(&mut scene.rng).context("no router")?;
    router.kill().await?;
    scene.linger().await;
    scene.cluster.start_router(router)?;
    Ok(format!("{:?}", router.party))
}

/// Stops a leader as an operator would.
pub async fn restart(scene: &mut Scene<'_>) -> Result<String> {
    let node = scene.leader();
    node.allow_exit();
    node.signal(Signal::TERM);
    let exit = async || node.exit_status().context("it still runs");
    let status = scene.cluster.until("an exit on SIGTERM", exit).await?;
    let summary = format!("{:?} answered SIGTERM with {status}", node.party);
    ensure!(status.success(), Violation::new(Breach::Crash, summary));
    node.kill().await?;
    revive(scene, &[node])
}

/// Stops a leader and resumes it, with reads queued on it and a lease that has run out.
pub async fn pause(scene: &mut Scene<'_>) -> Result<String> {
    let node = scene.leader();
    node.signal(Signal::STOP);
    scene.linger().await;
    node.signal(Signal::CONT);
    Ok(format!("{:?}", node.party))
}

/// Sets the wall clocks of a leader and a router off by seconds, hours or days.
pub async fn skew_clock(scene: &mut Scene<'_>) -> Result<String> {
    let (cluster, node) = (scene.cluster, scene.leader());
    let router = cluster
        .routers
        .choose(&mut scene.rng)
        .context("no router")?;
    let size_ms = *SKEWS_MS.choose(&mut scene.rng).context("no skew")?;
    let offset_ms = if scene.rng.random() {
        size_ms
    } else {
        -size_ms
    };
    node.skew_clock(offset_ms)?;
    router.skew_clock(-offset_ms)?;
    let shown = |status: &_| {
        let shown = node.find(status).map(|node| node.clock_offset_ms);
        !node.is_member.get() || shown.is_some_and(|ms| (ms - offset_ms).abs() < size_ms / 2)
    };
    cluster.status_where("the skew to show", shown).await?;
    scene.linger().await;
    node.skew_clock(0)?;
    router.skew_clock(0)?;
    let (node, router) = (node.party, router.party);
    Ok(format!(
        "{node:?} by {offset_ms} ms, {router:?} the other way"
    ))
}

/// Crashes the first node to reach `step`. In a handoff that is the shard's leader.
pub async fn crash(scene: &mut Scene<'_>, step: &str) -> Result<String> {
    scene.cluster.arm(step)?;
    await_crash(scene, step).await
}

/// Keeps a node away until the others have purged their logs, so that it needs a snapshot.
pub async fn crash_behind(scene: &mut Scene<'_>, step: &str) -> Result<String> {
    let (cluster, node) = (scene.cluster, scene.leader());
    node.kill().await?;
    for _ in 0..BALLASTS_TO_OUTRUN {
        let write = async || Ok(traffic::ballast(&cluster.client).await?);
        cluster.until("writes without a node", write).await?;
    }
    cluster.arm(step)?;
    cluster.start_node(node)?;
    await_crash(scene, step).await
}

async fn await_crash(scene: &mut Scene<'_>, step: &str) -> Result<String> {
    let cluster = scene.cluster;
    let hasty = cluster.client.with_timeout(Duration::from_millis(500));
    let crashed = async || {
        traffic::ballast(&hasty).await.ok();
        let mut nodes = cluster.members().into_iter();
        let crashed = nodes.find(|node| node.exit_status().is_some());
        crashed.context("no node has reached it")
    };
    let node = cluster
        .until(&format!("a crash at {step}"), crashed)
        .await?;
    node.kill().await?;
    scene.linger().await;
    revive(scene, &[node])
}

pub async fn kill(nodes: &[&Node]) -> Result<()> {
    try_join_all(nodes.iter().map(|node| node.kill())).await?;
    Ok(())
}

pub fn revive(scene: &Scene<'_>, nodes: &[&Node]) -> Result<String> {
    for node in nodes {
        scene.cluster.start_node(node)?;
    }
    Ok(names(nodes))
}

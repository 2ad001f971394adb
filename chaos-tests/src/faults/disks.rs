//! Faults of a node's volume.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nearby_proto::model::ErrorKind;
use rand::RngExt;

use super::{
    Scene, names,
    processes::{kill, revive},
};
use crate::{
    cluster::{Node, volume::Volume},
    traffic,
};

/// Fills one node's disk or all of them. With all full, writes must be refused as such.
pub async fn full_disk(scene: &mut Scene<'_>) -> Result<String> {
    let cluster = scene.cluster;
    let all = scene.rng.random();
    let nodes = match all {
        true => cluster.members(),
        false => vec![scene.leader()],
    };
    let hasty = cluster.client.with_timeout(Duration::from_secs(1));
    let full = async || {
        nodes.iter().try_for_each(|node| volume(node).fill())?;
        let written = traffic::ballast(&hasty).await;
        if all {
            let error = written.err().context("writes still succeed")?;
            ensure!(error.kind() == ErrorKind::Full, "unclear: {error}");
        } else {
            let status = hasty.status().await?;
            let shown = nodes[0].find(&status).context("it does not answer")?;
            ensure!(shown.disk_full, "it does not report a full disk");
        }
        Ok(())
    };
    cluster.until("a full disk to show", full).await?;
    scene.linger().await;
    nodes.iter().try_for_each(|node| volume(node).free())?;
    Ok(names(&nodes))
}

/// Fails every write and sync under a running leader, whose shards must go on without it.
pub async fn disk_error(scene: &mut Scene<'_>) -> Result<String> {
    let (cluster, node) = (scene.cluster, scene.leader());
    node.allow_exit();
    volume(node).shut_down()?;
    let write = async || Ok(traffic::probe(&cluster.client, traffic::EVERY_SHARD).await?);
    cluster.until("writes without the disk", write).await?;
    node.kill().await?;
    volume(node).remount().await?;
    revive(scene, &[node])
}

/// Kills every node at once, and loses all that they had not synced.
pub async fn power_cut(scene: &mut Scene<'_>) -> Result<String> {
    let nodes = scene.shuffled();
    kill(&nodes).await?;
    nodes.iter().try_for_each(|node| volume(node).shut_down())?;
    for node in &nodes {
        volume(node).remount().await?;
    }
    revive(scene, &nodes)
}

fn volume(node: &Node) -> &Volume {
    node.volume.as_ref().expect("disk faults run on volumes")
}

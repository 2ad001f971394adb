//! Faults of the network between the processes.

use std::time::Duration;

use anyhow::{Result, ensure};
use rand::RngExt;

use super::Scene;
use crate::cluster::network::{Effect, Party};

/// Cuts off a minority with a leader in it, and one router with them, whose clients keep asking.
pub async fn partition(scene: &mut Scene<'_>) -> Result<String> {
    let leader = scene.leader().party;
    let mut minority = vec![leader, Party::Router(scene.rng.random_range(0..2))];
    let nodes = scene.shuffled();
    if nodes.len() >= 5 && nodes[0].party != leader {
        minority.push(nodes[0].party);
    }
    impose(scene, around(scene, &minority), Effect::Hold).await?;
    Ok(format!("{minority:?} cut off"))
}

/// Makes a leader deaf or mute.
pub async fn one_way_partition(scene: &mut Scene<'_>) -> Result<String> {
    let leader = [scene.leader().party];
    let rest = others(scene, &leader);
    let (paths, what) = match scene.rng.random() {
        true => (paths(&leader, &rest), "mute"),
        false => (paths(&rest, &leader), "deaf"),
    };
    impose(scene, paths, Effect::Hold).await?;
    Ok(format!("{leader:?} {what}"))
}

/// Leaves a leader one other node as a bridge, or else cuts it off from all nodes but no router.
pub async fn partial_partition(scene: &mut Scene<'_>) -> Result<String> {
    let leader = scene.leader().party;
    let mut lost: Vec<_> = scene.shuffled().iter().map(|node| node.party).collect();
    lost.retain(|node| *node != leader);
    if scene.rng.random_ratio(2, 3) {
        lost.pop();
    }
    impose(scene, both_ways(paths(&[leader], &lost)), Effect::Hold).await?;
    Ok(format!("{leader:?} cut off from {lost:?}"))
}

/// Slows what reaches a leader, so that one search reads its shards at different moments.
pub async fn delay(scene: &mut Scene<'_>) -> Result<String> {
    let leader = [scene.leader().party];
    let delay = Duration::from_millis(scene.rng.random_range(20..150));
    let senders = match scene.rng.random_ratio(2, 3) {
        true => vec![Party::Router(0)],
        false => others(scene, &leader),
    };
    impose(scene, paths(&senders, &leader), Effect::Delay(delay)).await?;
    Ok(format!("{delay:?} from {senders:?} to {leader:?}"))
}

/// Breaks connections in mid-flight, and so loses the replies to writes that were applied.
pub async fn resets(scene: &mut Scene<'_>) -> Result<String> {
    let everyone = others(scene, &[]);
    let routers = [Party::Router(0), Party::Router(1)];
    let mut broken = paths(&everyone, &routers);
    broken.extend(paths(&routers, &[Party::Client]));
    let also_nodes = scene.rng.random();
    if also_nodes {
        broken.extend(paths(&everyone, &everyone));
    }
    let every = scene.rng.random_range(10..60);
    impose(scene, broken, Effect::Reset(every)).await?;
    let what = if also_nodes { "chunks" } else { "replies" };
    Ok(format!("one in {every} {what}"))
}

async fn impose(scene: &mut Scene<'_>, paths: Vec<(Party, Party)>, effect: Effect) -> Result<()> {
    let cluster = scene.cluster;
    let is_gone = |party| matches!(party, Party::Node(n) if !cluster.nodes[n].is_member.get());
    let rule = cluster.network.impose(paths.clone(), effect);
    let fired = async || {
        // A fault beside this one may have decommissioned its target.
        let moot = paths.iter().all(|path| is_gone(path.0) || is_gone(path.1));
        ensure!(rule.chunks() > 0 || moot, "no traffic has met it");
        Ok(())
    };
    cluster.until("a network fault to fire", fired).await?;
    scene.linger().await;
    Ok(())
}

/// The paths between these processes and all others.
pub fn around(scene: &Scene<'_>, these: &[Party]) -> Vec<(Party, Party)> {
    both_ways(paths(these, &others(scene, these)))
}

/// Every process but these, future members included.
fn others(scene: &Scene<'_>, these: &[Party]) -> Vec<Party> {
    let parties = scene.cluster.processes().map(|process| process.party);
    parties.filter(|party| !these.contains(party)).collect()
}

fn paths(senders: &[Party], receivers: &[Party]) -> Vec<(Party, Party)> {
    let from = |sender| receivers.iter().map(move |receiver| (sender, *receiver));
    senders.iter().copied().flat_map(from).collect()
}

fn both_ways(paths: Vec<(Party, Party)>) -> Vec<(Party, Party)> {
    let both = |(a, b)| [(a, b), (b, a)];
    paths.into_iter().flat_map(both).collect()
}

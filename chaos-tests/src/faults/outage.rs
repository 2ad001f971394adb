//! What searches must say while some shards have lost their majority.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;
use nearby_client::Client;
use nearby_proto::{
    cluster::{ShardStatus, Status},
    map::ShardId,
    model::{Consistency, ErrorKind, Origin, Query, Region, Search},
};

use super::Scene;
use crate::{check::Violation, cluster::Node, spot::Spot};

const PLACES: usize = 8;

/// `status` is from before the nodes died. The others may first have to elect new leaders.
pub async fn check(
    scene: &mut Scene<'_>,
    status: &Status,
    dead: &[&Node],
) -> Result<(), Violation> {
    let is_lost = |shard: &&ShardStatus| {
        let holds = |node: &&Node| shard.replicas.iter().any(|it| it.node == node.address);
        dead.iter().all(holds)
    };
    let lost: BTreeSet<_> = status.shards.iter().filter(is_lost).map(|s| s.id).collect();
    let spots = [(); PLACES].map(|()| scene.world.anywhere(&mut scene.rng));
    let client = &scene.cluster.client.with_timeout(Duration::from_secs(2));
    let honest = async || {
        let everywhere = search(spots[0], Region::Everywhere);
        let mut stale = everywhere.clone();
        stale.query.consistency = Consistency::Stale;
        let near = |spot| gaps(client, search(spot, Region::Radius { radius_m: 1.0 }));
        let (missing, nearby, _) = tokio::try_join!(
            gaps(client, everywhere),
            try_join_all(spots.map(near)),
            async { Ok(client.search(&stale).await?) },
        )?;
        ensure!(missing == lost, "{missing:?} are missing, not {lost:?}");
        let is_expected = |missing: &BTreeSet<_>| missing.is_subset(&lost);
        ensure!(nearby.iter().all(is_expected), "{nearby:?} are missing");
        Ok(())
    };
    scene.cluster.until("honest failures", honest).await
}

/// The shards that a partial search lacks. A whole one must fail if and only if there is one.
async fn gaps(client: &Client, whole: Search) -> Result<BTreeSet<ShardId>> {
    let mut partial = whole.clone();
    partial.query.partial = true;
    let (answer, partial) = tokio::join!(client.search(&whole), client.search(&partial));
    let gaps = partial?.gaps;
    let lists_cells = gaps.iter().all(|gap| !gap.cells.is_empty());
    let is_wide = whole.query.region == Region::Everywhere;
    ensure!(lists_cells || is_wide, "no cells are listed: {gaps:?}");
    match answer {
        Ok(_) if gaps.is_empty() => {}
        Ok(_) => bail!("a search succeeded without {gaps:?}"),
        Err(error) => {
            let names = |shard| error.message().contains(&format!("shard {shard}"));
            let named = gaps.iter().any(|gap| names(gap.shard));
            ensure!(named && error.kind() == ErrorKind::Unavailable, "{error}");
        }
    }
    Ok(gaps.iter().map(|gap| gap.shard).collect())
}

fn search(from: Spot, region: Region) -> Search {
    Search {
        query: Query {
            from: Some(Origin::Point(from.point())),
            region,
            ..Query::all("probes")
        },
        ..Search::default()
    }
}

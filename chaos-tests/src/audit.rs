//! What must hold inside a cluster once it is quiet, beyond what its clients can see.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use nearby_proto::{
    cluster::{ReplicaStatus, Status},
    model::{Query, Tally},
};

use crate::{
    check::{Breach, Violation},
    cluster::Cluster,
};

pub async fn audit(cluster: &Cluster) -> Result<(), Violation> {
    cluster.settled().await?;
    let tidy = async || check_tidy(cluster).await;
    let tidy = cluster.until("handoffs to end", tidy).await;
    tidy.map_err(|violation| match violation.breach {
        Breach::NoRecovery => Violation {
            breach: Breach::Leftover,
            ..violation
        },
        _ => violation,
    })?;
    let equal = async || check_replicas(&cluster.client.audit().await?);
    cluster.until("replicas to draw level", equal).await
}

/// No handoff is open, and each object has one owner and one home entry. So what has expired
/// has been freed.
async fn check_tidy(cluster: &Cluster) -> Result<()> {
    let mut visible = 0;
    for collection in cluster.client.collections().await? {
        let tally = Tally {
            query: Query::all(collection),
            ..Tally::default()
        };
        visible += cluster.client.tally(&tally).await?.total();
    }
    let (mut held, mut entries, mut unsettled) = (0, 0, 0);
    for shard in cluster.client.status().await?.shards {
        held += shard.objects;
        entries += shard.home_entries;
        unsettled += shard.unsettled;
    }
    ensure!(
        (held, entries, unsettled) == (visible, visible, 0),
        "{visible} objects are visible and {held} held, with {entries} home entries and \
         {unsettled} open handoffs"
    );
    Ok(())
}

fn check_replicas(audit: &Status) -> Result<()> {
    for shard in &audit.shards {
        compare(&format!("shard {}", shard.id), &shard.replicas)?;
    }
    compare("the metadata group", &audit.metadata)
}

fn compare(group: &str, replicas: &[ReplicaStatus]) -> Result<()> {
    let mut digests = HashMap::new();
    for replica in replicas {
        ensure!(replica.digest.is_some(), "{group}: {replica:?}");
        let first = digests.entry(replica.applied_index).or_insert(replica);
        if first.digest != replica.digest {
            let summary = format!("two replicas of {group} differ at one log index");
            let evidence = [*first, replica].map(|replica| format!("{replica:?}"));
            let diverged = Violation::new(Breach::Diverged, summary).with(evidence);
            return Err(diverged.into());
        }
    }
    ensure!(digests.len() == 1, "{group}: {replicas:?}");
    Ok(())
}

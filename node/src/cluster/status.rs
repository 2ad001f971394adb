//! Turns a survey into the status that operators see.

use std::time::{Duration, Instant};

use nearby_proto::{
    cluster::{MoveStatus, NodeId, NodeStatus, ReplicaStatus, Role, ShardStatus, Skew, Status},
    map::ShardId,
    shard::{Load, Shards},
};
use tokio::task::spawn_blocking;

use super::{
    Node,
    meta::{METADATA, shard_of},
    plan::{
        self,
        hot::{self, Measure, Sampled},
    },
    survey::{Detail, Survey},
};
use crate::raft::{GroupId, ReplicaId};

/// A node that takes longer is shown as down. An audit may take all the time that it is given.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
const HOT_CELLS_SHOWN: usize = 5;

impl Node {
    pub(super) async fn describe(&self, detail: Detail, deadline: Instant) -> Status {
        let left = deadline.saturating_duration_since(Instant::now());
        let within = match detail {
            Detail::Audit => left,
            _ => left.min(REPORT_TIMEOUT),
        };
        let survey = self.survey(detail, within).await;
        let (now_ms, split_min_objects) = (self.now_ms(), self.settings.split_min_objects);
        // Placing the samples in cells takes milliseconds.
        let reading = spawn_blocking(move || {
            let mut status = survey.status(now_ms);
            status.settled = status.healthy && survey.leaves_nothing_to_do(split_min_objects);
            status
        });
        reading.await.expect("reading a survey does not panic")
    }
}

impl Survey {
    fn leaves_nothing_to_do(&self, split_min_objects: Option<u64>) -> bool {
        let meta = &self.meta;
        let is_split_due =
            |min| !hot::splits(&meta.map, &self.objects(), Measure::Objects { min }).is_empty();
        self.has_every_load()
            && !meta.is_splitting()
            && plan::plan(meta, &self.sight(|_| Duration::ZERO), Duration::MAX).is_empty()
            && !split_min_objects.is_some_and(is_split_due)
    }

    fn status(&self, now_ms: u64) -> Status {
        let meta = &self.meta;
        let (objects, operations) = (self.objects(), self.operations());
        let shards: Vec<_> = meta.map.homes().all().map(|id| self.shard(id)).collect();
        let mut nodes: Vec<_> = meta.nodes.keys().map(|&id| self.node(id)).collect();
        nodes.sort_by(|a, b| a.address.cmp(&b.address));
        let is_whole =
            |&group: &GroupId| self.leader(group).is_some() && !self.is_under_replicated(group);
        let address = |replica: Option<ReplicaId>| replica.map(|id| meta.address(id.node));
        let moving = meta
            .groups
            .iter()
            .filter(|(_, placement)| placement.is_moving());
        let moves = moving.map(|(&group, placement)| MoveStatus {
            shard: shard_of(group),
            from: address(placement.leaving),
            to: address(placement.joining),
        });
        let splitting = meta.splitting.iter().chain(&meta.to_split);
        Status {
            cluster_id: format!("{:016x}", meta.cluster_id),
            grid: meta.shape().grid.to_string(),
            epoch: meta.map.epoch(),
            replication: meta.replication.into(),
            now_ms,
            objects: shards.iter().map(|shard| shard.objects).sum(),
            healthy: meta.groups.keys().all(is_whole),
            settled: false,
            nodes,
            shards,
            metadata: self.replicas(METADATA),
            fullest: skew(&objects),
            busiest: skew(&operations),
            hot_cells: hot::hottest(&meta.map, &objects, &operations, HOT_CELLS_SHOWN),
            moves: moves.collect(),
            splitting: splitting.map(ToString::to_string).collect(),
            split_cells: meta.map.partition().splits().len() as u64,
        }
    }

    fn node(&self, id: NodeId) -> NodeStatus {
        let member = self.meta.nodes[&id].clone();
        let held = || {
            self.meta
                .replicas_on(id)
                .filter(|(group, _)| *group != METADATA)
        };
        let led = held().filter(|&(group, replica)| {
            self.leader(group)
                .is_some_and(|leader| leader.raft.id == replica)
        });
        let reported = self.nodes.get(&id).map(|report| report.status.clone());
        NodeStatus {
            id,
            address: member.address,
            zone: member.zone,
            state: member.state,
            replicas: held().count() as u32,
            leaders: led.count() as u32,
            ..reported.unwrap_or_default()
        }
    }

    fn shard(&self, id: ShardId) -> ShardStatus {
        let group = id.0.into();
        let unknown = (Load::default(), 0.0);
        let (load, operations_per_s) = self.load(group).unwrap_or(&unknown);
        let leader = self.leader(group);
        ShardStatus {
            id,
            leader: leader.map(|leader| self.meta.address(leader.raft.id.node)),
            term: self.foremost(group).map_or(0, |report| report.raft.term),
            replicas: self.replicas(group),
            objects: load.objects,
            memory_bytes: load.memory_bytes,
            operations_per_s: *operations_per_s,
            home_entries: load.home_entries,
            unsettled: load.unsettled,
        }
    }

    fn replicas(&self, group: GroupId) -> Vec<ReplicaStatus> {
        let describe = |id: ReplicaId| {
            let node = self.meta.address(id.node);
            let Some(report) = self.replica(group, id) else {
                return ReplicaStatus {
                    node,
                    ..ReplicaStatus::default()
                };
            };
            ReplicaStatus {
                node,
                role: report.raft.role,
                applied_index: report
                    .digest
                    .map_or(report.raft.applied_index, |(at, _)| at),
                lag_entries: 0,
                digest: report.digest.map(|(_, digest)| format!("{digest:016x}")),
            }
        };
        let mut replicas: Vec<_> = self.meta.groups[&group].replicas().map(describe).collect();
        let furthest = replicas.iter().map(|r| r.applied_index).max().unwrap_or(0);
        for replica in replicas.iter_mut().filter(|r| r.role != Role::Down) {
            replica.lag_entries = furthest - replica.applied_index;
        }
        replicas.sort_by(|a, b| a.node.cmp(&b.node));
        replicas
    }
}

/// The shard with the largest amount, against the mean.
pub fn skew(shards: &[Sampled]) -> Option<Skew> {
    let numbered = (0..).map(ShardId).zip(shards);
    let (shard, largest) = numbered.max_by(|a, b| a.1.amount.total_cmp(&b.1.amount))?;
    (largest.amount > 0.0).then(|| Skew {
        shard,
        times_mean: largest.amount / hot::mean(shards),
    })
}

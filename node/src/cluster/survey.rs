//! Asks every member how it is doing, and reads the answers together.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::future::join_all;
use nearby_geo::Point;
use nearby_proto::{
    cluster::{NodeId, NodeStatus, Role},
    shard::Load,
};
use serde::{Deserialize, Serialize};

use super::{
    Node,
    consult::Question,
    hosted::Hosted,
    meta::{METADATA, Meta},
    plan::{Health, Led, Sight, hot::Sampled},
};
use crate::raft::{GroupId, ReplicaId, Report};

/// About how many positions of each kind a survey gathers from all shards together.
const SAMPLES_MAX: usize = 65_536;

/// How much a node is asked to report. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Detail {
    /// For the controller: the state of each Raft group.
    Membership,
    /// For the controller: the load of each shard that the node leads.
    Sizes,
    /// For the controller: the samples of those shards.
    Heat,
    /// The load of every replica, and the size of the data directory.
    Status,
    /// Digests.
    Audit,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NodeReport {
    /// What only the node knows. The rest is filled in from the metadata.
    pub status: NodeStatus,
    pub shuns_leading: bool,
    pub replicas: BTreeMap<GroupId, ReplicaReport>,
    pub lost: Vec<(GroupId, ReplicaId)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReplicaReport {
    pub raft: Report,
    /// With its operations a second.
    pub load: Option<(Load, f64)>,
    /// With the applied index that it is of.
    pub digest: Option<(u64, u64)>,
}

/// The reports of the members that answered, all made after `meta` was committed.
pub struct Survey {
    pub meta: Arc<Meta>,
    pub nodes: BTreeMap<NodeId, NodeReport>,
}

impl Node {
    pub(super) async fn survey(&self, detail: Detail, within: Duration) -> Survey {
        let meta = self.meta();
        let asked = meta.nodes.keys().map(async |&node| {
            let question = Question::Report(detail, within / 2);
            let report: NodeReport = self.ask(node, question, within).await.ok()?;
            (report.status.id == node).then_some((node, report))
        });
        let nodes = join_all(asked).await.into_iter().flatten().collect();
        Survey { meta, nodes }
    }

    pub(super) async fn report(&self, detail: Detail, within: Duration) -> NodeReport {
        self.was_surveyed.fetch_or(detail < Detail::Status, Relaxed);
        let deadline = Instant::now() + within;
        let samples = SAMPLES_MAX / usize::from(self.meta().shape().shards);
        let reports = self.hosted().map(|(group, hosted)| async move {
            (
                group,
                ReplicaReport::of(&hosted, detail, samples, deadline).await,
            )
        });
        let mut replicas = BTreeMap::from_iter(join_all(reports).await);
        // One at a time, since each takes a copy of its shard.
        for (group, hosted) in self.hosted().filter(|_| detail == Detail::Audit) {
            let digest = hosted.digest().await;
            replicas
                .entry(group)
                .and_modify(|report| report.digest = Some(digest));
        }
        let disk_bytes = match detail >= Detail::Status {
            true => self.host.disk_bytes().await,
            false => 0,
        };
        NodeReport {
            status: NodeStatus {
                id: self.id,
                up: true,
                version: env!("CARGO_PKG_VERSION").to_owned(),
                memory_bytes: self.memory.resident_bytes(),
                memory_limit_bytes: self.memory.limit_bytes,
                memory_full: self.memory.is_full(),
                disk_bytes,
                disk_full: self.host.is_disk_full(),
                clock_offset_ms: self.clock_offset_ms(),
                ..NodeStatus::default()
            },
            shuns_leading: self.shuns_leading(),
            replicas,
            lost: self.lost.lock().iter().copied().collect(),
        }
    }
}

impl ReplicaReport {
    async fn of(hosted: &Hosted, detail: Detail, samples: usize, deadline: Instant) -> Self {
        let leads = hosted.serving().is_some();
        let least = if leads { Detail::Sizes } else { Detail::Status };
        let mut load = match hosted.shard() {
            Some(shard) if detail >= least => shard.load(deadline).await,
            _ => None,
        };
        if let Some((load, _)) = &mut load {
            let samples = if leads && detail >= Detail::Heat {
                samples
            } else {
                0
            };
            thin(&mut load.object_sample, samples);
            thin(&mut load.operation_sample, samples);
        }
        Self {
            raft: hosted.report(),
            load,
            digest: None,
        }
    }
}

fn thin(sample: &mut Vec<Point>, size: usize) {
    let stride = sample.len().div_ceil(size.max(1)).max(1);
    *sample = sample.iter().copied().step_by(stride).take(size).collect();
}

impl Survey {
    /// The replica's own report, if it runs.
    pub fn replica(&self, group: GroupId, id: ReplicaId) -> Option<&ReplicaReport> {
        let report = self.nodes.get(&id.node)?.replicas.get(&group)?;
        (report.raft.id == id && report.raft.role != Role::Down).then_some(report)
    }

    pub fn leader(&self, group: GroupId) -> Option<&ReplicaReport> {
        self.foremost(group).filter(|report| report.raft.serving)
    }

    /// The leader, or without one, the replica that is furthest on.
    pub fn foremost(&self, group: GroupId) -> Option<&ReplicaReport> {
        let listed = self.meta.groups[&group].replicas();
        let running = listed.filter_map(|id| self.replica(group, id));
        running.max_by_key(|ReplicaReport { raft, .. }| {
            (raft.serving.then_some(raft.term), raft.applied_index)
        })
    }

    pub fn is_under_replicated(&self, group: GroupId) -> bool {
        let placement = &self.meta.groups[&group];
        let whole = placement
            .replicas()
            .filter(|&id| Some(id) != placement.joining);
        let running = whole.filter(|&id| self.replica(group, id).is_some());
        let grows = placement.joining.is_some() && placement.leaving.is_none();
        running.count() + usize::from(grows) < placement.voters.len()
    }

    pub fn shards(&self) -> impl Iterator<Item = GroupId> {
        self.meta
            .groups
            .keys()
            .copied()
            .filter(|&group| group != METADATA)
    }

    pub fn load(&self, shard: GroupId) -> Option<&(Load, f64)> {
        self.foremost(shard)?.load.as_ref()
    }

    pub fn has_every_load(&self) -> bool {
        self.shards().all(|shard| self.load(shard).is_some())
    }

    /// Each shard's objects. One that did not report has none.
    pub fn objects(&self) -> Vec<Sampled<'_>> {
        self.sampled(|(load, _)| Sampled {
            amount: load.objects as f64,
            sample: &load.object_sample,
        })
    }

    pub fn operations(&self) -> Vec<Sampled<'_>> {
        self.sampled(|(load, per_s)| Sampled {
            amount: *per_s,
            sample: &load.operation_sample,
        })
    }

    fn sampled(&self, measure: fn(&(Load, f64)) -> Sampled<'_>) -> Vec<Sampled<'_>> {
        let loads = self.shards().map(|shard| self.load(shard));
        loads
            .map(|load| load.map(measure).unwrap_or_default())
            .collect()
    }

    /// `silence` says for how long a node that did not answer has been silent.
    pub fn sight(&self, silence: impl Fn(NodeId) -> Duration) -> Sight {
        let health = |&node: &NodeId| match self.nodes.get(&node) {
            Some(report) => Health::Up {
                has_room: !report.status.memory_full && !report.status.disk_full,
                will_lead: !report.shuns_leading,
            },
            None => Health::Silent(silence(node)),
        };
        let led = |&group: &GroupId| {
            let raft = &self.leader(group)?.raft;
            let followers = raft.followers.iter();
            let successors = followers.filter(|f| f.caught_up && raft.voters.contains(&f.id));
            let led = Led {
                leader: raft.id.node,
                voters: raft.voters.clone(),
                at_rest: raft.membership_committed && !raft.joint && raft.learners.is_empty(),
                successors: successors.map(|follower| follower.id.node).collect(),
            };
            Some((group, led))
        };
        let lost = self.nodes.values().flat_map(|report| &report.lost);
        Sight {
            nodes: self
                .meta
                .nodes
                .keys()
                .map(|node| (*node, health(node)))
                .collect(),
            groups: self.meta.groups.keys().filter_map(led).collect(),
            lost: lost.copied().collect(),
        }
    }
}

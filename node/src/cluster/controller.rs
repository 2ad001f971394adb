//! The metadata leader's loop: survey, plan, act.
//!
//! All that it remembers is for how long nodes have been silent and shards have been hot. A new
//! controller starts those counts again, which errs towards waiting.

use std::{
    collections::BTreeMap,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use nearby_proto::{cluster::NodeId, model::Error};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{
    Node,
    consult::{ANSWER_TIMEOUT, Question, ask_remote, unavailable},
    hosted::Hosted,
    meta::{Edit, METADATA, Meta},
    metrics::METRICS,
    plan::{
        Action, Sight,
        hot::{self, Measure},
        plan,
    },
    register::Register,
    status::skew,
    survey::{Detail, Survey},
    tending::name,
};
use crate::raft::Group;

const IDLE_PAUSE: Duration = Duration::from_millis(500);
const BUSY_PAUSE: Duration = Duration::from_millis(50);
const SURVEY_TIMEOUT: Duration = Duration::from_secs(2);
/// The time between two looks at the shards' loads.
const HEAT_PAUSE: Duration = Duration::from_secs(2);
/// How many looks in a row must find a shard hot. Operations come in bursts, and objects stay.
/// Only the looks after the first bring samples.
const LOOKS_AT_OBJECTS: u32 = 2;
const LOOKS_AT_OPERATIONS: u32 = 15;
/// Objects that multiply by this much between two looks are being loaded in bulk.
const FAST_GROWTH: f64 = 1.05;

#[derive(Default)]
struct Recollection {
    silent_since: BTreeMap<NodeId, Instant>,
    looked_at_heat: Option<Instant>,
    /// By objects, and by operations.
    hot_looks: [u32; 2],
    /// The objects in all shards at the last look.
    objects: f64,
}

impl Node {
    pub(super) async fn keep_controlling(self: Arc<Self>) {
        let mut versions = self.meta.subscribe();
        let mut recollection = Recollection::default();
        loop {
            let is_busy = if self.controls().is_some() {
                self.control(&mut recollection).await
            } else {
                recollection = Recollection::default();
                METRICS.cluster.clear();
                false
            };
            sleep(BUSY_PAUSE).await;
            if !is_busy {
                timeout(IDLE_PAUSE, versions.changed()).await.ok();
            }
        }
    }

    /// Returns whether there was something to do.
    async fn control(&self, recollection: &mut Recollection) -> bool {
        self.register();
        let look = recollection
            .looked_at_heat
            .is_none_or(|at| at.elapsed() >= HEAT_PAUSE);
        let detail = match (look, recollection.hot_looks) {
            (false, _) => Detail::Membership,
            (true, [0, 0]) => Detail::Sizes,
            (true, _) => Detail::Heat,
        };
        let survey = self.survey(detail, SURVEY_TIMEOUT).await;
        let silent = survey
            .meta
            .nodes
            .keys()
            .filter(|node| !survey.nodes.contains_key(node));
        let since = |node| {
            recollection
                .silent_since
                .get(node)
                .copied()
                .unwrap_or_else(Instant::now)
        };
        recollection.silent_since = silent.map(|node| (*node, since(node))).collect();
        let sight = survey.sight(|node| recollection.silent_since[&node].elapsed());
        publish(&survey, look);
        let actions = plan(&survey.meta, &sight, self.settings.dead_after);
        if let Err(error) = self.act(&survey.meta, &sight, &actions).await {
            tracing::debug!(%error, "a planned step failed");
        }
        if look {
            recollection.looked_at_heat = Some(Instant::now());
            self.look_at_heat(&survey, recollection).await;
        }
        !actions.is_empty()
    }

    async fn act(&self, meta: &Meta, sight: &Sight, actions: &[Action]) -> Result<(), Error> {
        if self.controls().is_none() || self.meta().version != meta.version {
            return Err(unavailable("the plan is out of date"));
        }
        let mut edits = Vec::new();
        let mut asked = Vec::new();
        for &action in actions {
            let (group, question) = match action {
                Action::Edit(edit) => {
                    edits.push(edit);
                    continue;
                }
                Action::Reconfigure(group) => {
                    let voters = meta.groups[&group].voters.iter().copied().collect();
                    (group, Question::Reconfigure(group, meta.version, voters))
                }
                Action::Transfer(group, to) => (group, Question::Transfer(group, to)),
            };
            asked.push(self.ask::<()>(sight.groups[&group].leader, question, ANSWER_TIMEOUT));
        }
        if !edits.is_empty() {
            self.edit(|next| {
                if next.version != meta.version + 1 {
                    return Err(unavailable("the plan is out of date"));
                }
                edits.iter().for_each(|&edit| next.apply(edit));
                Ok(())
            })
            .await?;
            edits.iter().for_each(|&edit| record(meta, edit));
        }
        join_all(asked).await.into_iter().collect()
    }

    async fn look_at_heat(&self, survey: &Survey, recollection: &mut Recollection) {
        let Some(min) = self.settings.split_min_objects else {
            return;
        };
        let meta = &survey.meta;
        let is_clear = !meta.is_splitting() && survey.has_every_load();
        let objects = survey.objects();
        let total = objects.iter().map(|shard| shard.amount).sum();
        let is_growing = total > FAST_GROWTH * mem::replace(&mut recollection.objects, total);
        let hot_looks = &mut recollection.hot_looks;
        let measures = [
            (Measure::Objects { min }, objects, LOOKS_AT_OBJECTS),
            (
                Measure::Operations,
                survey.operations(),
                LOOKS_AT_OPERATIONS,
            ),
        ];
        for ((measure, shards, looks_needed), looks) in measures.into_iter().zip(hot_looks) {
            *looks = if is_clear && measure.finds_hot(&shards) {
                *looks + 1
            } else {
                0
            };
            if *looks < looks_needed {
                continue;
            }
            *looks = 0;
            // During a bulk load, spread the cells fully while they still hold few objects. Doing
            // just enough would move all of them again at each doubling.
            let measure = match measure {
                Measure::Objects { .. } if is_growing => Measure::Objects { min: 0 },
                other => other,
            };
            let cells = hot::splits(&meta.map, &shards, measure);
            let queued = self.edit(|next| {
                if next.map.epoch() == meta.map.epoch() && !next.is_splitting() {
                    next.to_split = cells;
                }
                Ok(())
            });
            if let Err(error) = queued.await {
                tracing::debug!(%error, "cannot queue splits");
            }
        }
    }

    /// The metadata group, if this node is the controller. It then knows the newest version.
    pub(super) fn register(&self) -> Option<Group<Register>> {
        let hosted = self.slot(METADATA).load_full()?;
        hosted.serving()?;
        let Hosted::Metadata(group) = &*hosted else {
            return None;
        };
        let newest = group.machine().0.clone();
        newest.into_iter().for_each(|meta| self.adopt(meta));
        Some(group.clone())
    }

    /// On the controller, commits what `change` makes of the newest version, unless it fails or
    /// changes nothing. It is given the version's successor.
    pub(super) async fn edit<T>(
        &self,
        change: impl FnOnce(&mut Meta) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let no_quorum =
            || unavailable("the metadata group has no leader; most of its nodes must be up");
        let _editing = self.editing.lock().await;
        let group = self.register().ok_or_else(no_quorum)?;
        let mut unchanged = Meta::clone(&self.meta());
        unchanged.version += 1;
        let mut next = unchanged.clone();
        let outcome = change(&mut next)?;
        if next == unchanged {
            return Ok(outcome);
        }
        let next = Arc::new(next);
        let (done, taken) = oneshot::channel();
        group.propose(next.clone(), move |taken| drop(done.send(taken)));
        let Ok(Ok(Ok(true))) = timeout(ANSWER_TIMEOUT, taken).await else {
            return Err(no_quorum());
        };
        // Only to save time: a node that misses this finds out from its next greeting.
        for remote in next.nodes.keys().filter_map(|&node| self.link.remote(node)) {
            let question = Question::Adopt(next.clone());
            self.spawn(async move {
                ask_remote::<()>(remote, &question, ANSWER_TIMEOUT)
                    .await
                    .ok();
            });
        }
        self.adopt(next);
        Ok(outcome)
    }
}

fn record(meta: &Meta, edit: Edit) {
    match edit {
        Edit::Move { group, from, to } => {
            let (from, to) = (from.map(|id| meta.address(id.node)), meta.address(to));
            tracing::info!(group = name(group), from, to, "moving a replica");
        }
        Edit::Reverse(group) => tracing::warn!(group = name(group), "giving up a move"),
        Edit::Finish(group) => {
            METRICS.moves_finished.inc();
            tracing::info!(group = name(group), "a move has ended");
        }
        Edit::SetState(node, state) => {
            tracing::warn!(%node, address = meta.address(node), ?state, "a node's state has changed");
        }
        Edit::Remove(node) => tracing::info!(%node, address = meta.address(node), "removed a node"),
    }
}

fn publish(survey: &Survey, with_loads: bool) {
    let (gauges, meta) = (&METRICS.cluster, &survey.meta);
    let short = meta
        .groups
        .keys()
        .filter(|&&group| survey.is_under_replicated(group));
    let moving = meta
        .groups
        .values()
        .filter(|placement| placement.is_moving());
    gauges.controller.set(1);
    gauges.nodes.set(meta.nodes.len() as i64);
    gauges
        .nodes_down
        .set((meta.nodes.len() - survey.nodes.len()) as i64);
    gauges.under_replicated.set(short.count() as i64);
    gauges.moves.set(moving.count() as i64);
    if with_loads {
        let (objects, operations) = (survey.objects(), survey.operations());
        let times_mean = |shards| skew(shards).map_or(0.0, |skew| skew.times_mean);
        gauges
            .objects
            .set(objects.iter().map(|shard| shard.amount as i64).sum());
        gauges.object_skew.set(times_mean(&objects));
        gauges.operation_skew.set(times_mean(&operations));
        for (shard, (objects, operations)) in objects.iter().zip(&operations).enumerate() {
            let label = [shard.to_string()];
            gauges
                .shard_objects
                .with_label_values(&label)
                .set(objects.amount);
            gauges
                .shard_operations
                .with_label_values(&label)
                .set(operations.amount);
        }
    }
}

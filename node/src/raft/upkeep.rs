//! A host's background work: one timer for all groups, and keeping the log short.
//!
//! The log keeps a budget of its newest segments, so that a follower that was away can catch up
//! from it. A group with entries before those gets a checkpoint if it needs one, and is purged.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::Notify, time::MissedTickBehavior};

use super::{Report, host::Inner, member::Member, metrics, timing::TICK};

const TICKS_PER_TIDY: u64 = 10;
const BUDGET_SEGMENTS_MIN: u64 = 8;
/// With a large state, the log is kept short enough to replay in a few seconds.
const REPLAY_BYTES: u64 = 256 << 20;
/// The log is busy while it fills a segment in less than this.
const BUSY_SEGMENT_TIME: Duration = Duration::from_millis(800);
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub async fn run(host: Arc<Inner>) {
    let due = Notify::new();
    let shorten = async {
        let (mut segment, mut rolled_at) = (host.log.segment(), Instant::now());
        loop {
            due.notified().await;
            if host.log.segment() != segment {
                (segment, rolled_at) = (host.log.segment(), Instant::now());
            }
            shorten_log(&host, rolled_at.elapsed() < BUSY_SEGMENT_TIME).await;
        }
    };
    tokio::select! {
        () = host.stop.cancelled() => {}
        () = keep_time(&host, &due) => {}
        () = shorten => {}
    }
}

async fn keep_time(host: &Inner, shortening_due: &Notify) {
    let mut timer = tokio::time::interval(TICK);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let log_failure = host.log.failure();
    for tick in 0..=u64::MAX {
        timer.tick().await;
        let members = host.members();
        let failure = log_failure.borrow().clone();
        for member in members.iter().filter(|member| !member.core.has_ended()) {
            match &failure {
                Some(reason) => member.core.end(Some(reason.clone())),
                None => member.tick(tick, &host.peers).await,
            }
        }
        host.peers.tick();
        shortening_due.notify_one();
        if tick.is_multiple_of(TICKS_PER_TIDY) {
            host.log.tidy();
            metrics::observe(members.iter().map(|member| Report::of(member)));
        }
    }
}

/// Each pass over the budget costs one checkpoint of everything, so a busy log may grow longer.
/// Otherwise the disk stays within four times the live data, of which checkpoints take two.
fn budget_bytes(segment_bytes: u64, state_bytes: u64, busy: bool) -> u64 {
    let share_bytes = if busy {
        2 * state_bytes
    } else {
        state_bytes / 2
    };
    share_bytes
        .min(REPLAY_BYTES + state_bytes / 4)
        .max(BUDGET_SEGMENTS_MIN * segment_bytes)
}

async fn shorten_log(host: &Inner, busy: bool) {
    let mut members = host.members();
    members.retain(|member| !member.core.has_ended());
    let state_bytes = members.iter().map(|m| m.core.checkpoints.bytes()).sum();
    let budget_bytes = budget_bytes(host.segment_bytes, state_bytes, busy);
    for member in members {
        let core = &member.core;
        let leeway = if core.checkpoints.is_feeding_replica() {
            3
        } else {
            1
        };
        let excess = host.log.excess(core.group, leeway * budget_bytes);
        if let Err(error) = release(&member, excess).await
            && !core.has_ended()
        {
            tracing::warn!(group = core.group, %error, "no checkpoint was written");
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }
}

/// Takes the next step towards purging the log up to `excess`.
async fn release(member: &Member, excess: Option<u64>) -> std::io::Result<()> {
    let core = &member.core;
    let (applied, known) = member.inspect(|now| (now.last_applied, now.snapshot));
    // An entry that has not committed cannot be purged, however old it is.
    let purgeable = excess.min(applied.map(|id| id.index));
    if purgeable > core.checkpoints.index() || core.checkpoints.is_damaged() {
        core.checkpoint().await?;
    }
    let trigger = member.raft.trigger();
    if known.map(|id| id.index) < core.checkpoints.index() {
        trigger.snapshot().await.ok();
    }
    if let Some(last) = purgeable {
        trigger.purge_log(last).await.ok();
    }
    Ok(())
}

//! Moves the objects of cells that have been split to their new shards.
//!
//! Nothing here keeps state: after an error or a change of leader, run it again from the start.

use std::{
    collections::BTreeMap,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use nearby_proto::{
    map::{CellMap, ShardId},
    model::{Consistency, Sender},
    shard::{
        Batch, Command, Failure, Job, Progress, Read, Reply, Request, Shards, Station, Task,
        Trouble, Verdict,
    },
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// How many pauses pass between two looks at what is being waited for.
const PAUSES_PER_LOOK: usize = 10;
/// How many misplaced objects are found before any is moved.
const GATHERED_MAX: usize = 100_000;
/// Small batches with pauses between them leave the cores to searches.
const BATCH_OBJECTS: usize = 256;
const PAUSES_PER_BATCH: usize = 2;

/// An object that lies on another shard than the map says.
#[derive(Clone)]
struct Stray {
    home: ShardId,
    to: ShardId,
    task: Task,
}

/// Makes every shard refuse requests that were made with an older map.
pub async fn fence(shards: &dyn Shards, map: Arc<CellMap>) -> Result<(), Failure> {
    let fences = (map.homes().all()).map(|shard| (shard, Command::Fence(map.clone()).into()));
    ask(shards, fences).await.map(drop)
}

/// Returns when the map, which must be draining, may be settled.
pub async fn drain(shards: &dyn Shards, map: Arc<CellMap>) -> Result<(), Failure> {
    let is_old = |epoch: Option<u64>| epoch.is_some_and(|epoch| epoch < map.epoch());
    fence(shards, map.clone()).await?;

    // From here on, nothing new is placed by the old map.
    let none_placing = |all: &[Progress]| !all.iter().any(|p| is_old(p.oldest_placing));
    until(shards, &map, none_placing).await?;
    let sender = Sender::default();
    for shard in map.draining_shards() {
        let (mut spot, mut gathered) = (None, Vec::new());
        loop {
            let question = [(shard, lease(Read::Misplaced(spot)))];
            let Some(Reply::Misplaced(found)) = ask(shards, question).await?.pop() else {
                return Err(superseded());
            };
            gathered.extend(found.objects.into_iter().map(|(key, point)| Stray {
                home: map.homes().home(map.homes().fingerprint(&key)),
                to: map.owner(point),
                task: Task::Relocate(key, point),
            }));
            spot = found.next;
            if spot.is_none() || gathered.len() >= GATHERED_MAX {
                relocate_all(shards, &map, &sender, mem::take(&mut gathered)).await?;
            }
            if spot.is_none() {
                break;
            }
        }
    }

    // A search under the settled map leaves the old shards out. So it would miss an object that is
    // still in transit from one, and a retry would miss the receipt of its first sending.
    let then = until(shards, &map, |_| true).await?;
    let is_quiet = |now: &[Progress]| {
        let has_arrived = |(from, then): (usize, &Progress)| {
            (then.flows.iter())
                .all(|flow| now[flow.peer.index()].flows[from].received >= flow.departed)
        };
        then.iter().enumerate().all(has_arrived) && !now.iter().any(|p| is_old(p.oldest_retryable))
    };
    until(shards, &map, is_quiet).await.map(drop)
}

/// Objects with the same home and destination go together. They then cost four log entries, where a
/// mixed batch costs several for every shard.
async fn relocate_all(
    shards: &dyn Shards,
    map: &CellMap,
    sender: &Sender,
    mut strays: Vec<Stray>,
) -> Result<(), Failure> {
    strays.sort_by_key(|stray| (stray.home, stray.to));
    for batch in strays.chunks(BATCH_OBJECTS) {
        relocate(shards, map, sender, batch).await?;
        pause(shards, PAUSES_PER_BATCH).await;
    }
    Ok(())
}

/// Has the objects' homes hand them over.
async fn relocate(
    shards: &dyn Shards,
    map: &CellMap,
    sender: &Sender,
    strays: &[Stray],
) -> Result<(), Failure> {
    let mut by_home = BTreeMap::<ShardId, Vec<Job>>::new();
    for (index, Stray { home, to, task }) in (0..).zip(strays.iter().cloned()) {
        by_home
            .entry(home)
            .or_default()
            .push(Job { index, to, task });
    }
    let ticket = sender.begin(shards.now_ms() + TIMEOUT.as_millis() as u64);
    let batches = by_home.into_iter().map(|(home, jobs)| {
        let batch = Batch {
            attempt: ticket.attempt,
            epoch: map.epoch(),
            station: Station::Home,
            jobs,
        };
        (home, Command::Write(batch).into())
    });
    for reply in ask(shards, batches).await? {
        let Reply::Verdicts(verdicts) = reply else {
            return Err(superseded());
        };
        if !verdicts.iter().all(|v| matches!(v, Verdict::Located(_))) {
            return Err(Failure::refused(Trouble::Overloaded));
        }
    }
    Ok(())
}

/// Looks at every shard's progress until it passes, and returns it in order of shard.
async fn until(
    shards: &dyn Shards,
    map: &CellMap,
    passes: impl Fn(&[Progress]) -> bool,
) -> Result<Vec<Progress>, Failure> {
    loop {
        let questions = (map.homes().all()).map(|shard| (shard, lease(Read::Progress)));
        let replies = ask(shards, questions).await?.into_iter();
        let progress = replies.map(|reply| match reply {
            Reply::Progress(progress) => Ok(progress),
            _ => Err(superseded()),
        });
        let progress = progress.collect::<Result<Vec<_>, _>>()?;
        if passes(&progress) {
            return Ok(progress);
        }
        pause(shards, PAUSES_PER_LOOK).await;
    }
}

async fn pause(shards: &dyn Shards, times: usize) {
    for _ in 0..times {
        shards.pause().await;
    }
}

async fn ask(
    shards: &dyn Shards,
    requests: impl IntoIterator<Item = (ShardId, Request)>,
) -> Result<Vec<Reply>, Failure> {
    let deadline = Instant::now() + TIMEOUT;
    let call = |(shard, request)| shards.call(shard, request, deadline);
    let calls: Vec<_> = requests.into_iter().map(call).collect();
    let mut replies = Vec::with_capacity(calls.len());
    for call in calls {
        replies.push(call.await?);
    }
    Ok(replies)
}

fn lease(read: Read) -> Request {
    Request::Read(Consistency::Lease, read)
}

fn superseded() -> Failure {
    let cause = "it has a newer map than this split's".to_owned();
    Failure::refused(Trouble::Unreachable(cause))
}

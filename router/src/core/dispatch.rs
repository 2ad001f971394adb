//! Carries a batch of tasks to the shards until each has a verdict.
//!
//! A put first tries the shard of its position. What bounces there goes, with everything else, to
//! its home. While a split drains, the position's former shard is asked first: it must have been
//! fenced, and it may have applied an earlier sending of this very batch.

use std::{mem, sync::Arc, time::Instant};

use nearby_geo::Point;
use nearby_proto::{
    map::{CellMap, ShardId},
    model::{Attempt, Consistency, Error, Key, Outcome},
    shard::{Batch, Command, Failure, Job, Read, Reply, Request, Station, Task, Trouble, Verdict},
};
use smallvec::SmallVec;

use super::{
    Core,
    scatter::{ByShard, unexpected_reply},
};

pub(super) struct Errand {
    pub task: Task,
    pub route: Route,
}

/// Where a task goes next.
#[derive(Clone, Copy)]
pub(super) enum Route {
    /// To the shard of this position.
    Owner(Point),
    Home,
}

/// One batch on its way.
struct Dispatch<'a> {
    core: &'a Core,
    attempt: Attempt,
    deadline: Instant,
    /// By index.
    states: Vec<State>,
    /// The jobs that have no verdict and are not in flight.
    waiting: Vec<Job>,
    /// Whether a shard has turned jobs back. An earlier sending of them may have been applied.
    turned_back: bool,
}

enum State {
    Routed(Route),
    Ended(Result<Verdict, Error>),
}

impl Core {
    /// One verdict for each errand. An error among them is passed through.
    pub(super) async fn dispatch(
        &self,
        errands: impl ExactSizeIterator<Item = Result<Errand, Error>>,
        attempt: Attempt,
        deadline: Instant,
    ) -> Vec<Result<Verdict, Error>> {
        let mut batch = Dispatch {
            core: self,
            attempt,
            deadline,
            states: Vec::with_capacity(errands.len()),
            waiting: Vec::with_capacity(errands.len()),
            turned_back: false,
        };
        for (index, errand) in (0..).zip(errands) {
            batch.states.push(match errand {
                Ok(Errand { task, route }) => {
                    let to = ShardId::default();
                    batch.waiting.push(Job { index, to, task });
                    State::Routed(route)
                }
                Err(error) => State::Ended(Err(error)),
            });
        }
        batch.run().await;
        let verdicts = batch.states.into_iter().map(|state| match state {
            State::Ended(verdict) => verdict,
            State::Routed(_) => Err(unexpected_reply()),
        });
        verdicts.collect()
    }
}

impl Dispatch<'_> {
    async fn run(&mut self) {
        while !self.waiting.is_empty() {
            let map = self.core.shards.map();
            if !map.is_draining() || Box::pin(self.recall(&map)).await {
                self.send(&map, Station::Owner).await;
                self.send(&map, Station::Home).await;
            }
            if self.waiting.is_empty() {
                return;
            }
            if Instant::now() >= self.deadline {
                let failure = Failure::refused(Trouble::TimedOut);
                for job in mem::take(&mut self.waiting) {
                    self.fail(job.index, job.to, &failure);
                }
            } else if self.core.shards.map().epoch() == map.epoch() {
                self.core.shards.pause().await;
            }
        }
    }

    /// Sends the waiting jobs that are routed to this station, and takes in the verdicts.
    async fn send(&mut self, map: &CellMap, station: Station) {
        let mut calls = SmallVec::<_, 1>::new();
        for (shard, jobs) in self.place(map, station) {
            let command = Arc::new(Command::Write(Batch {
                attempt: self.attempt,
                epoch: map.epoch(),
                station,
                jobs,
            }));
            let request = Request::Change(command.clone());
            let call = self.core.shards.call(shard, request, self.deadline);
            calls.push((shard, command, call));
        }
        for (shard, command, call) in calls {
            let Command::Write(Batch { jobs, .. }) = &*command else {
                unreachable!("only writes were sent");
            };
            match call.await {
                Ok(Reply::Verdicts(verdicts)) => {
                    let news = jobs.iter().zip(&verdicts).filter_map(new_owner);
                    self.core.owners.note(news);
                    for (job, verdict) in jobs.iter().zip(verdicts) {
                        if self.take(job.index, verdict) {
                            self.waiting.push(job.clone());
                        }
                    }
                }
                Ok(Reply::StaleMap(newer)) => {
                    self.core.shards.learn(newer);
                    self.turned_back = true;
                    self.waiting.extend_from_slice(jobs);
                }
                Ok(_) => {}
                Err(failure) => jobs
                    .iter()
                    .for_each(|j| self.fail(j.index, shard, &failure)),
            }
        }
        if !self.waiting.is_sorted_by_key(|job| job.index) {
            self.waiting.sort_by_key(|job| job.index);
        }
    }

    /// Takes the jobs for a station out of `waiting`, and sorts them by shard.
    fn place(&mut self, map: &CellMap, station: Station) -> ByShard<Job> {
        let homes = map.homes();
        let expected = self.waiting.len().div_ceil(homes.shards.into());
        let mut placed = ByShard::new();
        for mut job in mem::take(&mut self.waiting) {
            match (station, &self.states[job.index as usize]) {
                (Station::Owner, State::Routed(Route::Owner(point))) => {
                    job.to = map.owner(*point);
                    placed.push(job.to, job, expected);
                }
                (Station::Home, State::Routed(Route::Home)) => {
                    let home = homes.home(homes.fingerprint(job.task.key()));
                    job.to = job.task.point().map_or(home, |point| map.owner(point));
                    placed.push(home, job, expected);
                }
                _ => self.waiting.push(job),
            }
        }
        placed
    }

    /// Asks the former shards of the positions that the split moves. True if all are fenced.
    async fn recall(&mut self, map: &CellMap) -> bool {
        let mut moved = ByShard::new();
        let former = |point| map.former_owner(point).filter(|&s| s != map.owner(point));
        for job in &self.waiting {
            if let State::Routed(Route::Owner(point)) = self.states[job.index as usize]
                && let Some(shard) = former(point)
            {
                moved.push(shard, (job.index, true), 0);
            }
            if let Some(shard) = job.task.point().and_then(former) {
                moved.push(shard, (job.index, false), 0);
            }
        }
        let mut calls = Vec::new();
        for (shard, jobs) in moved {
            let indexes: Vec<u32> = jobs.iter().filter(|job| job.1).map(|job| job.0).collect();
            let recall = Read::Recall {
                epoch: map.epoch(),
                attempt: self.attempt,
                indexes: indexes.clone(),
            };
            let request = Request::Read(Consistency::Lease, recall);
            let call = self.core.shards.call(shard, request, self.deadline);
            calls.push((shard, jobs, indexes, call));
        }

        let mut fenced = true;
        for (shard, jobs, indexes, call) in calls {
            match call.await {
                Ok(Reply::Recalled(verdicts)) => {
                    for (index, verdict) in indexes.into_iter().zip(verdicts) {
                        verdict.map(|verdict| self.take(index, verdict));
                    }
                }
                Ok(other) => {
                    if let Reply::StaleMap(newer) = other {
                        self.core.shards.learn(newer);
                    }
                    fenced = false;
                }
                Err(failure) => {
                    let failure = Failure::refused(failure.trouble);
                    for (index, _) in jobs {
                        self.fail(index, shard, &failure);
                    }
                }
            }
        }
        let states = &self.states;
        let is_open = |job: &Job| matches!(states[job.index as usize], State::Routed(_));
        self.waiting.retain(is_open);
        fenced
    }

    /// Records a verdict. True if the job must go on to its home.
    fn take(&mut self, index: u32, verdict: Verdict) -> bool {
        let bounced = verdict == Verdict::Bounced;
        match &mut self.states[index as usize] {
            State::Routed(route) if bounced => *route = Route::Home,
            State::Ended(_) if bounced => return false,
            state => *state = State::Ended(Ok(verdict)),
        }
        bounced
    }

    fn fail(&mut self, index: u32, shard: ShardId, failure: &Failure) {
        let state = &mut self.states[index as usize];
        if matches!(state, State::Routed(_)) {
            let mut failure = failure.clone();
            failure.maybe_applied |= self.turned_back;
            *state = State::Ended(Err(failure.write_error(shard)));
        }
    }
}

/// The object that a job has placed or deleted, and its owner since.
fn new_owner<'a>((job, verdict): (&'a Job, &Verdict)) -> Option<(&'a Key, Option<ShardId>)> {
    let Verdict::Written(written) = verdict else {
        return None;
    };
    match written.outcome {
        Outcome::Created | Outcome::Updated => {
            job.task.point().map(|_| (job.task.key(), Some(job.to)))
        }
        Outcome::Deleted => Some((job.task.key(), None)),
        Outcome::Exists | Outcome::Missing | Outcome::Outdated => None,
    }
}

//! How a home carries out a task: it finds the owner, and has the object handed over if it must.
//!
//! ```text
//! home ──Visit──▶ old owner ──Acquire──▶ new owner ──Report──▶ home      a move
//! home ──Visit──▶ owner ──Report──▶ home                                 any other change
//! home ──Acquire──▶ new owner ──Report──▶ home                           a new object
//! ```
//!
//! An object is always with one owner or in one message. Its home runs one handoff for it at a time, and the tasks that wait meanwhile share the next.
//! A put that meets it in transit bounces to the home, and so takes its turn after the handoff.

use std::collections::VecDeque;

use foldhash::HashSet;
use nearby_proto::{
    fault,
    map::ShardId,
    model::{Change, Id, Key, Outcome, Write, Written},
    shard::{Job, Refusal, Task, Verdict},
};
use smallvec::SmallVec;

use super::{
    Shard,
    home::{Errand, Line, Stage},
    memos::Memos,
    message::{Finding, Message, Source},
    receipts::Stub,
    rules::{Before, Effect, Verdicts, judge_all},
};

/// The most tasks that wait at one home.
const ERRANDS_MAX: usize = 200_000;
/// A shard with this many messages waiting for it gets no new tasks, which leaves room for others.
const BACKLOG_MAX: usize = 50_000;

/// A handoff takes no further task once its writes are this large.
const RUN_BYTES_MAX: usize = 256 << 10;

impl Shard {
    /// Takes on a caller's job. Its verdict goes to the stub, now or in a later entry.
    pub(super) fn take_on(&mut self, stub: Stub, epoch: u64, job: &Job) {
        let line = self.line(job.task.key());
        let mut involved = self.home.owners(&line);
        involved.push(job.to);
        let is_jammed = |&shard: &ShardId| self.post.backlog(shard) >= BACKLOG_MAX;
        if self.home.errands() >= ERRANDS_MAX || involved.iter().any(is_jammed) {
            return self.receipts.settle(stub, Verdict::Refused(Refusal::Busy));
        }
        let errand = Errand {
            stub: Some(stub),
            epoch,
            to: job.to,
            task: job.task.clone(),
            stage: Stage::Waiting,
        };
        self.home.join(line.clone(), errand);
        if !self.is_held_up(&line.1) {
            self.advance(&line);
        }
    }

    #[inline]
    pub(super) fn warm_home(&self, key: &Key) {
        self.home.warm(&key.collection, self.homes.fingerprint(key));
    }

    pub(super) fn line(&self, key: &Key) -> Line {
        (self.homes.fingerprint(key), key.collection.clone())
    }

    /// Starts the line's errands, until one has to wait for another shard.
    pub(super) fn advance(&mut self, line: &Line) {
        while let Some(queue) = self.home.queue(line)
            && queue[0].stage == Stage::Waiting
        {
            if let Task::Write(write) = &queue[0].task
                && let Some(verdict) = settle_from_memos(&mut self.memos, write, self.now_ms)
            {
                let errand = self.home.leave(line);
                self.answer(&line.1, errand.stub, verdict);
                continue;
            }
            let len = run_len(queue, &self.memos, self.now_ms);
            if let Some(verdicts) = self.try_next(line, len, self.home.owners(line)) {
                self.conclude(line, verdicts, false);
            }
        }
    }

    /// Takes in what another shard did about the running errands.
    pub(super) fn hear(&mut self, from: ShardId, line: &Line, finding: Finding) {
        let (fingerprint, collection) = line;
        let errand = &self.home.queue(line).expect("an errand is running")[0];
        let mut emptied = false;
        let verdicts = match finding {
            Finding::NotHere => {
                let Stage::Visiting(len, untried) = errand.stage.clone() else {
                    unreachable!("only a visit finds nothing");
                };
                match self.try_next(line, len, untried) {
                    Some(verdicts) => verdicts,
                    None => return,
                }
            }
            Finding::Stayed(verdicts) => verdicts,
            Finding::Acquired(verdicts, source) => {
                self.home.enter(collection, *fingerprint, from);
                if let Source::Moved(former) = source {
                    self.home.strike(collection, *fingerprint, former);
                    self.activity.note_handoff();
                }
                fault::crash_point("handoff-done");
                verdicts
            }
            Finding::Removed {
                verdicts,
                observed_at_ms,
            } => {
                (self.memos).note_removal(errand.task.key(), observed_at_ms, self.now_ms);
                self.home.strike(collection, *fingerprint, from);
                emptied = self.report_if_emptied(collection);
                verdicts
            }
        };
        self.conclude(line, verdicts, emptied);
        self.errand_ended(collection);
        if !self.is_held_up(collection) {
            self.advance(line);
        }
    }

    /// An owner has removed an object that expired.
    pub(super) fn hear_expired(&mut self, from: ShardId, key: &Key, observed_at_ms: Option<u64>) {
        // Without an entry, the collection has been dropped since.
        if (self.home).strike(&key.collection, self.homes.fingerprint(key), from) {
            self.memos.note_removal(key, observed_at_ms, self.now_ms);
            self.report_if_emptied(&key.collection);
        }
    }

    /// Sends the first `len` errands to the next shard that may own their object. With none left the
    /// object is absent, and they either create it or end with the verdicts returned.
    fn try_next(
        &mut self,
        line: &Line,
        len: usize,
        mut untried: SmallVec<ShardId, 2>,
    ) -> Option<Verdicts> {
        let queue = self.home.queue(line).expect("an errand is running");
        let tasks = queue.range(..len).map(|errand| (errand.to, &errand.task));
        if let Some(owner) = untried.pop() {
            let visit = Message::Visit(tasks.map(|(to, task)| (to, task.clone())).collect());
            queue[0].stage = Stage::Visiting(len, untried);
            self.post.send(owner, visit);
            fault::crash_point("handoff-intent");
            return None;
        }
        let key = queue[0].task.key();
        let observed_at_ms = self.memos.observed_at_ms(key, self.now_ms);
        let before = Before::Absent { observed_at_ms };
        let (mut verdicts, effect, to) = judge_all(tasks, before, self.id, self.now_ms);
        match effect {
            Effect::Store(object) => {
                (queue[0].stage, queue[0].to) = (Stage::Creating, to);
                let acquire = Message::Acquire {
                    collection: line.1.clone(),
                    object,
                    source: queue[0].stub.map_or(Source::Refill, |_| Source::Created),
                    verdicts,
                };
                self.post.send(to, acquire);
                return None;
            }
            Effect::Remove { observed_at_ms: at }
                if self.memory_full && at.is_some() && observed_at_ms.is_none() =>
            {
                verdicts.fill(Verdict::Refused(Refusal::MemoryFull));
            }
            Effect::Remove { observed_at_ms } => {
                self.memos.note_removal(key, observed_at_ms, self.now_ms);
            }
            Effect::None => {}
        }
        Some(verdicts)
    }

    /// Ends the running errands. If they may have emptied their collection, their callers must wait
    /// to learn so until the collection's expiry has gone too.
    fn conclude(&mut self, line: &Line, verdicts: Verdicts, emptied: bool) {
        for verdict in verdicts {
            let errand = self.home.leave(line);
            if let (Task::Write(write), Verdict::Written(written)) = (&errand.task, verdict) {
                self.memos.note_answer(write, written, self.now_ms);
            }
            match errand.stub.filter(|_| emptied) {
                Some(stub) => self.answer_at_thaw(&line.1, stub, verdict),
                None => self.answer(&line.1, errand.stub, verdict),
            }
        }
    }

    fn answer(&mut self, collection: &Id, stub: Option<Stub>, verdict: Verdict) {
        match stub {
            Some(stub) => self.receipts.settle(stub, verdict),
            None => self.refill_ended(collection),
        }
    }
}

/// The verdict of a write that concerns the home's memos alone.
fn settle_from_memos(memos: &mut Memos, write: &Write, now_ms: u64) -> Option<Verdict> {
    let Change::Remember(memo) = &write.change else {
        return memos.forestall(write, now_ms);
    };
    memos.insert(write.key.clone(), write.request_id.clone(), **memo);
    Some(Verdict::Written(Written {
        outcome: Outcome::Created,
        previous: None,
    }))
}

/// How many of the first errands can share a handoff: writes to one object that no memo settles.
fn run_len(queue: &VecDeque<Errand>, memos: &Memos, now_ms: u64) -> usize {
    let (mut bytes, mut request_ids) = (0, HashSet::default());
    let run = queue.iter().take_while(|errand| {
        let Task::Write(write) = &errand.task else {
            return false;
        };
        bytes += write.size_bytes();
        bytes <= RUN_BYTES_MAX
            && write.key == *queue[0].task.key()
            && !matches!(write.change, Change::Remember(_))
            && write
                .request_id
                .iter()
                .all(|id| request_ids.insert(id.clone()))
            && memos.forestall(write, now_ms).is_none()
    });
    if queue.len() == 1 {
        1
    } else {
        run.count().max(1)
    }
}

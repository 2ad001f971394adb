//! How a home carries out a task: it finds the owner, and has the object handed over if it must.
//!
//! ```text
//! home ──Visit──▶ old owner ──Acquire──▶ new owner ──Report──▶ home      a move
//! home ──Visit──▶ owner ──Report──▶ home                                 any other change
//! home ──Acquire──▶ new owner ──Report──▶ home                           a new object
//! ```
//!
//! An object is always with one owner or in one message. Its home runs one task for it at a time.
//! A put that meets it in transit bounces to the home, and so takes its turn after the handoff.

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
    rules::{Before, Effect, judge},
};

/// The most tasks that wait at one home.
const ERRANDS_MAX: usize = 200_000;
/// A shard with this many messages waiting for it gets no new tasks, which leaves room for others.
const BACKLOG_MAX: usize = 50_000;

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

    pub(super) fn line(&self, key: &Key) -> Line {
        (self.homes.fingerprint(key), key.collection.clone())
    }

    /// Starts the line's errands, until one has to wait for another shard.
    pub(super) fn advance(&mut self, line: &Line) {
        while let Some(errand) = self.home.first(line)
            && errand.stage == Stage::Waiting
        {
            let verdict = match &errand.task {
                Task::Write(write) => settle_from_memos(&mut self.memos, write, self.now_ms),
                Task::Relocate(..) | Task::Locate(_) => None,
            };
            if let Some(verdict) = verdict {
                let errand = self.home.leave(line);
                self.answer(&line.1, errand.stub, verdict);
            } else if let Some(verdict) = self.try_next(line, self.home.owners(line)) {
                self.conclude(line, verdict, false);
            }
        }
    }

    /// Takes in what another shard did about the running errand.
    pub(super) fn hear(&mut self, from: ShardId, line: &Line, finding: Finding) {
        let (fingerprint, collection) = line;
        let errand = self.home.first(line).expect("an errand is running");
        let mut emptied = false;
        let verdict = match finding {
            Finding::NotHere => {
                let Stage::Visiting(untried) = errand.stage.clone() else {
                    unreachable!("only a visit finds nothing");
                };
                match self.try_next(line, untried) {
                    Some(verdict) => verdict,
                    None => return,
                }
            }
            Finding::Stayed(verdict) => verdict,
            Finding::Acquired(verdict, source) => {
                self.home.enter(collection, *fingerprint, from);
                if let Source::Moved(former) = source {
                    self.home.strike(collection, *fingerprint, former);
                    self.activity.note_handoff();
                }
                fault::crash_point("handoff-done");
                verdict
            }
            Finding::Removed {
                verdict,
                observed_at_ms,
            } => {
                (self.memos).note_removal(errand.task.key(), observed_at_ms, self.now_ms);
                self.home.strike(collection, *fingerprint, from);
                emptied = self.report_if_emptied(collection);
                verdict
            }
        };
        self.conclude(line, verdict, emptied);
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

    /// Sends the errand to the next shard that may own its object. With none left the object is
    /// absent, and the errand either creates it or ends with the verdict returned.
    fn try_next(&mut self, line: &Line, mut untried: SmallVec<[ShardId; 2]>) -> Option<Verdict> {
        let errand = self.home.first(line).expect("an errand is running");
        if let Some(owner) = untried.pop() {
            errand.stage = Stage::Visiting(untried);
            let (to, task) = (errand.to, errand.task.clone());
            self.post.send(owner, Message::Visit { to, task });
            fault::crash_point("handoff-intent");
            return None;
        }
        let Task::Write(write) = &errand.task else {
            return Some(Verdict::Located(None));
        };
        let observed_at_ms = self.memos.observed_at_ms(&write.key, self.now_ms);
        match judge(write, Before::Absent { observed_at_ms }, self.now_ms) {
            (verdict, Effect::Store(object)) => {
                errand.stage = Stage::Creating;
                let acquire = Message::Acquire {
                    collection: line.1.clone(),
                    object,
                    source: errand.stub.map_or(Source::Refill, |_| Source::Created),
                    verdict,
                };
                self.post.send(errand.to, acquire);
                None
            }
            (_, Effect::Remove { observed_at_ms: at })
                if self.memory_full && at.is_some() && observed_at_ms.is_none() =>
            {
                Some(Verdict::Refused(Refusal::MemoryFull))
            }
            (verdict, Effect::Remove { observed_at_ms }) => {
                (self.memos).note_removal(&write.key, observed_at_ms, self.now_ms);
                Some(verdict)
            }
            (verdict, Effect::None) => Some(verdict),
        }
    }

    /// Ends the first errand. If it may have emptied its collection, its caller must wait to learn
    /// so until the collection's expiry has gone too.
    fn conclude(&mut self, line: &Line, verdict: Verdict, emptied: bool) {
        let errand = self.home.leave(line);
        if let (Task::Write(write), Verdict::Written(written)) = (&errand.task, verdict) {
            self.memos.note_answer(write, written, self.now_ms);
        }
        match errand.stub.filter(|_| emptied) {
            Some(stub) => self.answer_at_thaw(&line.1, stub, verdict),
            None => self.answer(&line.1, errand.stub, verdict),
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

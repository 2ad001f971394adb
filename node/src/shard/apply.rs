//! Applies log entries: checks maps and receipts, then hands each job or message to its role.

use std::sync::Arc;

use nearby_proto::{
    fault,
    map::ShardId,
    model::{Attempt, Id},
    shard::{Batch, CollectionChange, Command, Job, Refusal, Reply, Station, Verdict},
};
use serde::{Deserialize, Serialize};

use super::{Shard, coordinator::Order, message::Message, receipts::Stub};

/// Expired objects are removed this long after their time, so that one entry removes many.
const REAP_DELAY_MS: u64 = 50;

/// What a shard's log holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry {
    Command {
        command: Arc<Command>,
        /// The leader's state, logged so that all replicas refuse the same objects.
        memory_full: bool,
    },
    /// Each of these peers has taken its messages up to this number.
    Confirm(Vec<(ShardId, u64)>),
    /// Removes what has expired by the entry's time.
    Reap,
}

pub enum Applied {
    Reply(Reply),
    /// Other shards have a part to play. Ask [`Shard::reply`] after later entries.
    Pending(Pending),
}

/// Jobs that a home has taken on.
pub struct Pending {
    attempt: Attempt,
    indexes: Vec<u32>,
}

impl Shard {
    pub(super) fn apply_entry(&mut self, entry: &Entry, now_ms: u64) -> Applied {
        self.now_ms = now_ms.max(self.now_ms);
        match entry {
            Entry::Command {
                command,
                memory_full,
            } => {
                self.memory_full = *memory_full;
                return self.apply_command(command);
            }
            Entry::Confirm(taken) => {
                for &(peer, number) in taken {
                    self.post.confirm(peer, number);
                }
            }
            Entry::Reap => {
                self.memory_full = false;
                self.receipts.sweep(self.now_ms);
                self.memos.sweep(self.now_ms);
                self.watches.sweep(self.now_ms);
                self.reap_objects();
                self.reap_collections();
                self.take_own_messages();
            }
        }
        Applied::Reply(Reply::Done)
    }

    /// The reply, once every job has ended.
    pub fn reply(&self, pending: &Pending) -> Option<Reply> {
        let indexes = pending.indexes.iter().copied();
        let verdicts = (self.receipts).verdicts(pending.attempt, Station::Home, indexes);
        verdicts.map(Reply::Verdicts)
    }

    /// From when an [`Entry::Reap`] has something to do.
    pub fn reap_at_ms(&self) -> Option<u64> {
        let object = self.stores.first_expiry();
        let times = [
            object.map(|first| first.0.saturating_add(REAP_DELAY_MS)),
            self.coordinator.first_expiry_ms(),
            self.receipts.sweep_at_ms(),
            self.memos.sweep_at_ms(),
        ];
        times.into_iter().flatten().min()
    }

    /// The refusal of a request that was made with an older map than this shard's.
    #[inline]
    pub(super) fn refuse_stale(&self, epoch: u64) -> Option<Reply> {
        let newer = self.map.as_ref().filter(|map| epoch < map.epoch());
        newer.map(|map| Reply::StaleMap(map.clone()))
    }

    fn apply_command(&mut self, command: &Command) -> Applied {
        if let Command::Write(Batch { epoch, .. }) | Command::Collection { epoch, .. } = command
            && let Some(refusal) = self.refuse_stale(*epoch)
        {
            return Applied::Reply(refusal);
        }
        match command {
            Command::Write(batch) => self.write(batch),
            Command::Collection {
                attempt,
                epoch,
                collection,
                change,
            } => self.change_collection(*attempt, *epoch, collection, change),
            Command::Deliver(mail) => {
                let (messages, received) = self.post.receive(mail);
                self.warm_for(&messages);
                for message in messages {
                    self.take_message(mail.from, message);
                    self.take_own_messages();
                }
                Applied::Reply(Reply::Received(received))
            }
            Command::Fence(map) => {
                if map.epoch() > self.epoch() {
                    self.map = Some(map.clone());
                }
                Applied::Reply(Reply::Done)
            }
        }
    }

    fn write(&mut self, batch: &Batch) -> Applied {
        let (attempt, epoch, station) = (batch.attempt, batch.epoch, batch.station);
        let mut jobs: Vec<&Job> = Vec::with_capacity(batch.jobs.len());
        if self.receipts.admits(attempt, self.now_ms) {
            let forgets = station == Station::Owner && fault::planted("no-retry-memory");
            let known = self.receipts.lookup(attempt, station);
            jobs.extend((batch.jobs.iter()).filter(|job| known(job.index).is_none() || forgets));
        }
        self.activity.note(jobs.len(), |at| jobs[at].task.point());
        let indexes = batch.jobs.iter().map(|job| job.index);

        if station == Station::Home {
            let open = jobs.iter().map(|job| (job.index, None));
            self.receipts.add(attempt, epoch, station, open);
            jobs.iter().for_each(|job| self.warm_home(job.task.key()));
            for job in jobs {
                self.take_on(Stub::new(attempt, job.index), epoch, job);
                self.take_own_messages();
            }
            return self.await_home(attempt, indexes.collect());
        }
        let mut verdicts = self.put_all(&jobs);
        let ended = (jobs.iter().zip(&verdicts)).map(|(job, &verdict)| (job.index, Some(verdict)));
        self.receipts.add(attempt, epoch, station, ended);
        if jobs.len() < batch.jobs.len() {
            let all = self.receipts.verdicts(attempt, station, indexes);
            verdicts = all.expect("the fast path leaves no job open");
        }
        Applied::Reply(Reply::Verdicts(verdicts))
    }

    fn change_collection(
        &mut self,
        attempt: Attempt,
        epoch: u64,
        collection: &Id,
        change: &CollectionChange,
    ) -> Applied {
        let is_new = self.receipts.lookup(attempt, Station::Home)(0).is_none();
        if is_new && self.receipts.admits(attempt, self.now_ms) {
            (self.receipts).add(attempt, epoch, Station::Home, [(0, None)].into_iter());
            let stub = Stub::new(attempt, 0);
            let fills = matches!(change, CollectionChange::Replace(new) if !new.is_empty());
            if fills && self.memory_full {
                (self.receipts).settle(stub, Verdict::Refused(Refusal::MemoryFull));
            } else {
                let change = change.clone();
                let order = Order::Change {
                    stub,
                    epoch,
                    change,
                };
                self.order(collection, order);
                self.take_own_messages();
            }
        }
        self.await_home(attempt, vec![0])
    }

    fn await_home(&self, attempt: Attempt, indexes: Vec<u32>) -> Applied {
        let pending = Pending { attempt, indexes };
        (self.reply(&pending)).map_or(Applied::Pending(pending), Applied::Reply)
    }

    /// Reads what the messages will change, with the cache misses overlapping.
    fn warm_for(&self, messages: &[Message]) {
        let mut arrivals = Vec::new();
        for message in messages {
            match message {
                Message::Report(collection, fingerprint, _) => {
                    self.home.warm(collection, *fingerprint)
                }
                Message::Acquire {
                    collection, object, ..
                } => arrivals.push((collection, object)),
                _ => {}
            }
        }
        for run in arrivals.chunk_by(|a, b| a.0 == b.0) {
            if let Some(store) = self.stores.get(run[0].0) {
                store.warm(run.iter().map(|(_, object)| *object));
            }
        }
    }

    fn take_own_messages(&mut self) {
        while let Some(message) = self.post.next_local() {
            self.take_message(self.id, message);
        }
    }

    fn take_message(&mut self, from: ShardId, message: Message) {
        match message {
            Message::Visit(tasks) => self.visit(&tasks),
            Message::Acquire {
                collection,
                object,
                source,
                verdicts,
            } => self.acquire(collection, object, source, verdicts),
            Message::Report(collection, fingerprint, finding) => {
                self.hear(from, &(fingerprint, collection), finding);
            }
            Message::Expired {
                key,
                observed_at_ms,
            } => self.hear_expired(from, &key, observed_at_ms),
            Message::Direct(collection, direction) => self.follow(&collection, direction),
            Message::Followed(collection, found) => self.hear_followed(&collection, found),
            Message::Emptied(collection) => self.order(&collection, Order::Review),
        }
    }
}

//! A shard as the owner of objects: the fast path, its steps of a handoff, and expiry.

use nearby_proto::{
    fault,
    map::ShardId,
    model::{Id, Key, Object},
    shard::{Job, Refusal, Task, Verdict},
};

use super::{
    Shard,
    message::{Finding, Message, Source},
    rules::{Before, Effect, Verdicts, judge, judge_all},
    store::Store,
    watch::Motion,
};

/// The most objects that one entry removes, so that a million expiring at once stall nothing.
const REAP_MAX: usize = 512;

impl Shard {
    /// The fast path: applies the puts to objects that are here, and bounces the others.
    ///
    /// A put of a new object whose home is also here needs nobody else, and is applied too.
    pub(super) fn put_all(&mut self, jobs: &[&Job]) -> Vec<Verdict> {
        let mut verdicts = Vec::with_capacity(jobs.len());
        for run in jobs.chunk_by(|a, b| a.task.key().collection == b.task.key().collection) {
            let collection = &run[0].task.key().collection;
            match self.is_held_up(collection) {
                true => verdicts.extend(run.iter().map(|_| Verdict::Bounced)),
                false => self.put_run(collection, run, &mut verdicts),
            }
        }
        verdicts
    }

    fn put_run(&mut self, collection: &Id, jobs: &[&Job], verdicts: &mut Vec<Verdict>) {
        let now_ms = self.now_ms;
        self.stores.edit(collection, |store| {
            for jobs in jobs.chunks(Store::LOOKAHEAD) {
                let slots = store.find_each(jobs.iter().map(|job| &job.task.key().id));
                let unknown = jobs.iter().zip(slots).filter(|(_, slot)| slot.is_none());
                store.index().warm(unknown.filter_map(|(job, _)| {
                    let fingerprint = store.fingerprint(&job.task.key().id);
                    (self.homes.home(fingerprint) == self.id).then(|| {
                        self.home.warm(collection, fingerprint);
                        job.task.point()
                    })?
                }));
                for (job, slot) in jobs.iter().zip(slots) {
                    let Task::Write(write) = &job.task else {
                        verdicts.push(Verdict::Bounced);
                        continue;
                    };
                    let id = &write.key.id;
                    // An earlier job may have created the object since it was looked for.
                    if let Some(slot) = slot.or_else(|| store.find(id)) {
                        let before = Before::Stored(store.object(slot));
                        let (verdict, effect) = judge(write, before, now_ms);
                        if let Effect::Store(object) = effect {
                            store.update(slot, &object);
                        }
                        verdicts.push(verdict);
                        continue;
                    }

                    let fingerprint = store.fingerprint(id);
                    let is_home = self.homes.home(fingerprint) == self.id;
                    if !is_home || !self.home.is_vacant(collection, fingerprint) {
                        verdicts.push(Verdict::Bounced);
                        continue;
                    }
                    let observed_at_ms = self.memos.observed_at_ms(&write.key, now_ms);
                    let (verdict, effect) = judge(write, Before::Absent { observed_at_ms }, now_ms);
                    verdicts.push(match effect {
                        Effect::Store(_) if self.memory_full => {
                            Verdict::Refused(Refusal::MemoryFull)
                        }
                        Effect::Store(object) => {
                            store.insert(object);
                            self.home.enter(collection, fingerprint, self.id);
                            self.watches.note(collection, id, Motion::Came, now_ms);
                            verdict
                        }
                        _ => verdict,
                    });
                }
            }
        });
    }

    /// Does a home's tasks for one object, if it is here.
    pub(super) fn visit(&mut self, tasks: &[(ShardId, Task)]) {
        let key = tasks[0].1.key();
        let store = self.stores.get(&key.collection);
        let found = store.and_then(|store| store.find(&key.id).map(|s| (s, store.object(s))));
        let Some((slot, object)) = found else {
            return self.report(key, Finding::NotHere);
        };
        let tasks = tasks.iter().map(|(to, task)| (*to, task));
        let (verdicts, effect, to) = judge_all(tasks, Before::Stored(object), self.id, self.now_ms);
        match effect {
            Effect::None => self.report(key, Finding::Stayed(verdicts)),
            Effect::Store(object) if to == self.id => {
                self.stores
                    .edit(&key.collection, |store| store.update(slot, &object));
                self.report(key, Finding::Stayed(verdicts));
            }
            Effect::Store(object) => {
                // Letting go and sending on are one step, so there are never two owners.
                if !fault::planted("no-drop") {
                    self.remove(key, slot);
                }
                let acquire = Message::Acquire {
                    collection: key.collection.clone(),
                    object,
                    source: Source::Moved(self.id),
                    verdicts,
                };
                self.post.send(to, acquire);
                fault::crash_point("handoff-released");
            }
            Effect::Remove { observed_at_ms } => {
                self.remove(key, slot);
                let removed = Finding::Removed {
                    verdicts,
                    observed_at_ms,
                };
                self.report(key, removed);
            }
        }
    }

    pub(super) fn acquire(
        &mut self,
        collection: Id,
        object: Object,
        source: Source,
        verdicts: Verdicts,
    ) {
        let key = Key::new(collection, &object.id);
        if self.memory_full && source == Source::Created {
            let refused = verdicts
                .iter()
                .map(|_| Verdict::Refused(Refusal::MemoryFull));
            return self.report(&key, Finding::Stayed(refused.collect()));
        }
        self.stores.edit(&key.collection, |store| {
            if let Some(slot) = store.find(&key.id) {
                assert!(fault::planted("no-drop"), "{key:?} has two owners");
                store.remove(slot);
            }
            store.insert(object);
        });
        (self.watches).note(&key.collection, &key.id, Motion::Came, self.now_ms);
        self.report(&key, Finding::Acquired(verdicts, source));
        fault::crash_point("handoff-acquired");
    }

    /// Removes some of the objects that have expired, and tells their homes.
    pub(super) fn reap_objects(&mut self) {
        for _ in 0..REAP_MAX {
            let Some((_, collection)) = self.stores.first_expiry().filter(|e| e.0 <= self.now_ms)
            else {
                return;
            };
            let store = self.stores.get(collection).expect("it has an expiry");
            let (_, slot) = store.first_expiry().expect("it has an expiry");
            let object = store.object(slot);
            let key = Key::new(collection, object.id);
            self.remove(&key, slot);
            let home = self.homes.home(self.homes.fingerprint(&key));
            let expired = Message::Expired {
                key,
                observed_at_ms: object.observed_at_ms,
            };
            self.post.send(home, expired);
        }
    }

    fn remove(&mut self, key: &Key, slot: u32) {
        self.stores
            .edit(&key.collection, |store| store.remove(slot));
        (self.watches).note(&key.collection, &key.id, Motion::Left, self.now_ms);
    }

    fn report(&mut self, key: &Key, finding: Finding) {
        let fingerprint = self.homes.fingerprint(key);
        let report = Message::Report(key.collection.clone(), fingerprint, finding);
        self.post.send(self.homes.home(fingerprint), report);
    }
}

//! What one write does to one object. Every route that a write can take ends here.

use nearby_proto::{
    map::ShardId,
    model::{Attributes, Change, Condition, Object, Outcome, Put, Update, Write, Written},
    shard::{Refusal, Task, Verdict},
};
use smallvec::SmallVec;

pub type Verdicts = SmallVec<Verdict, 1>;

pub enum Effect {
    None,
    Store(Object),
    /// The object, if any, goes. Its last observation is to be remembered.
    Remove {
        observed_at_ms: Option<u64>,
    },
}

/// What is known of an object before a write.
#[derive(Clone)]
pub enum Before {
    /// It may have expired.
    Stored(Object),
    Absent {
        observed_at_ms: Option<u64>,
    },
}

/// Does several tasks for one object as one step. Each comes with the shard of its position. Gives
/// their verdicts, their joint effect, and the shard where the object then belongs.
pub fn judge_all<'a>(
    tasks: impl Iterator<Item = (ShardId, &'a Task)>,
    mut state: Before,
    mut owner: ShardId,
    now_ms: u64,
) -> (Verdicts, Effect, ShardId) {
    let (mut verdicts, mut changed) = (Verdicts::new(), false);
    for (to, task) in tasks {
        let (verdict, effect) = match (task, state.clone()) {
            (Task::Write(write), before) => judge(write, before, now_ms),
            (_, Before::Absent { .. }) => (Verdict::Located(None), Effect::None),
            (Task::Relocate(_, point), Before::Stored(object)) if *point == object.point => {
                (Verdict::Located(Some(to)), Effect::Store(object))
            }
            (_, Before::Stored(_)) => (Verdict::Located(Some(owner)), Effect::None),
        };
        verdicts.push(verdict);
        state = match effect {
            Effect::None => continue,
            Effect::Store(object) => Before::Stored(object),
            Effect::Remove { observed_at_ms } => Before::Absent { observed_at_ms },
        };
        owner = task.point().map_or(owner, |_| to);
        changed = true;
    }
    let effect = match state {
        _ if !changed => Effect::None,
        Before::Stored(object) => Effect::Store(object),
        Before::Absent { observed_at_ms } => Effect::Remove { observed_at_ms },
    };
    (verdicts, effect, owner)
}

#[inline]
pub fn judge(write: &Write, before: Before, now_ms: u64) -> (Verdict, Effect) {
    let (live, last_observed_ms) = match before {
        Before::Stored(object) if object.is_expired(now_ms) => (None, object.observed_at_ms),
        Before::Stored(object) => {
            let observed_at_ms = object.observed_at_ms;
            (Some(object), observed_at_ms)
        }
        Before::Absent { observed_at_ms } => (None, observed_at_ms),
    };
    let previous = live.as_ref().map(|object| object.point);
    let verdict = |outcome| Verdict::Written(Written { outcome, previous });
    let stored = verdict(previous.map_or(Outcome::Created, |_| Outcome::Updated));
    if write.observed_at_ms.is_some() && write.observed_at_ms < last_observed_ms {
        return (verdict(Outcome::Outdated), Effect::None);
    }
    let observed_at_ms = write.observed_at_ms.or(last_observed_ms);

    let changed = match (&write.change, live) {
        (Change::Put(put), Some(_)) if put.condition == Condition::IfAbsent => {
            return (verdict(Outcome::Exists), Effect::None);
        }
        (Change::Put(put), None) if put.condition == Condition::IfPresent => {
            return (verdict(Outcome::Missing), Effect::None);
        }
        (Change::Put(put), live) => {
            let new = || Object::new(write.key.id.clone(), put.point, now_ms);
            placed(live.unwrap_or_else(new), put, now_ms)
        }
        (Change::Update(update), Some(object)) => match updated(object, update, now_ms) {
            Some(object) => object,
            None => return (Verdict::Refused(Refusal::AttributesTooLarge), Effect::None),
        },
        (Change::Update(_), None) => return (verdict(Outcome::Missing), Effect::None),
        (Change::Delete, live) => {
            let outcome = live.map_or(Outcome::Missing, |_| Outcome::Deleted);
            return (verdict(outcome), Effect::Remove { observed_at_ms });
        }
        (Change::Restore(object), _) => return (stored, Effect::Store((**object).clone())),
        (Change::Remember(_), _) => return (stored, Effect::None),
    };
    let object = Object {
        written_at_ms: now_ms,
        observed_at_ms,
        ..changed
    };
    (stored, Effect::Store(object))
}

#[inline]
fn placed(mut object: Object, put: &Put, now_ms: u64) -> Object {
    object.point = put.point;
    if let Some(attributes) = &put.attributes {
        object.attributes = attributes.clone();
    }
    object.expires_at_ms = put.expiry.resolve(object.expires_at_ms, now_ms);
    object.score = None;
    object
}

/// `None` if the attributes would grow too large.
fn updated(mut object: Object, update: &Update, now_ms: u64) -> Option<Object> {
    let removed: foldhash::HashSet<&str> = update.remove.iter().map(String::as_str).collect();
    let kept = (object.attributes.iter()).filter(|(name, _)| !removed.contains(name));
    object.attributes = Attributes::new(kept.chain(update.set.iter())).ok()?;
    object.expires_at_ms = update.expiry.resolve(object.expires_at_ms, now_ms);
    Some(object)
}

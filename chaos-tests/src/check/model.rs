//! The sequential specification of one object, written apart from the server's code.
//!
//! Two things are not determined by the order of operations: whether a write with an unknown
//! outcome took effect, and whether an object near its expiry has passed it. So a model state is
//! the set of objects that the operations so far allow.

use std::time::Duration;

use nearby_proto::model::{Condition, Expiry, Outcome};

use crate::{
    history::{Change, Circle, Reply, Seen, Tag, Write},
    spot::Spot,
};

/// How far the cluster's clock may be from the harness's when it judges an expiry.
pub const EXPIRY_SLACK: Duration = Duration::from_millis(500);

/// One operation on one object, and the span within which it took effect.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub began: Duration,
    pub ended: Duration,
    pub action: Action,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Without a reply, the write may also do nothing.
    Write(Write, Option<Reply>),
    Read(Option<Seen>),
    /// A search left the object out, so at some moment it was absent, was not in the circle, or
    /// failed the filter.
    Omit {
        circle: Circle,
        odd_only: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct State {
    object: Option<Object>,
    /// Outlives the object.
    observed_at_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Object {
    spot: Spot,
    tag: Tag,
    /// The earliest and the latest moment at which it may expire.
    expires: Option<(Duration, Duration)>,
}

#[derive(Clone, Debug)]
pub struct Model;

impl porcupine_rs::Model for Model {
    type State = Vec<State>;
    type Op = Step;
    type Metadata = ();

    fn init() -> Vec<State> {
        vec![State::default()]
    }

    fn step(states: &Vec<State>, step: &Step) -> (bool, Vec<State>) {
        let mut next = Vec::new();
        for state in states {
            if matches!(step.action, Action::Write(_, None)) {
                next.push(*state);
            }
            next.extend(state.views(step).filter_map(|view| state.after(view, step)));
        }
        next.sort_unstable();
        next.dedup();
        (!next.is_empty(), next)
    }
}

impl State {
    /// The object as a step may find it: alive, expired, or near its expiry either.
    fn views(&self, step: &Step) -> impl Iterator<Item = Option<Object>> {
        let expires = self.object.and_then(|object| object.expires);
        let alive = expires.is_none_or(|(_, latest)| step.began <= latest);
        let expired = expires.is_some_and(|(earliest, _)| step.ended >= earliest);
        (alive.then_some(self.object).into_iter()).chain(expired.then_some(None))
    }

    /// The state after a step that found `view`, if its answer agrees.
    fn after(&self, view: Option<Object>, step: &Step) -> Option<Self> {
        let agrees = match (step.action, view) {
            (Action::Write(write, reply), _) => {
                let (outcome, next) = self.write(view, &write, step);
                let agrees = reply.is_none_or(|reply| match reply {
                    Reply::Written(told, previous) => {
                        told == outcome && previous == view.map(|object| object.spot)
                    }
                    Reply::Counted(counted) => {
                        counted == matches!(outcome, Outcome::Created | Outcome::Deleted)
                    }
                    Reply::Conflict => false,
                });
                return agrees.then_some(next);
            }
            (Action::Read(Some(seen)), Some(object)) => {
                seen.spot == object.spot && seen.tag.is_none_or(|tag| tag == object.tag)
            }
            (Action::Read(seen), _) => seen.is_none() && view.is_none(),
            (Action::Omit { circle, odd_only }, _) => view.is_none_or(|object| {
                !circle.surely_holds(object.spot) || (odd_only && !object.tag.is_odd())
            }),
        };
        agrees.then_some(*self)
    }

    fn write(&self, view: Option<Object>, write: &Write, step: &Step) -> (Outcome, Self) {
        if write.observed_at_ms.is_some() && write.observed_at_ms < self.observed_at_ms {
            return (Outcome::Outdated, *self);
        }
        let (outcome, object) = match (write.change, view) {
            (Change::Delete, Some(_)) => (Outcome::Deleted, None),
            (Change::Delete, None) => (Outcome::Missing, None),
            (Change::Retag(tag), Some(object)) => {
                (Outcome::Updated, Some(Object { tag, ..object }))
            }
            (Change::Retag(_), None) => return (Outcome::Missing, *self),
            (
                Change::Put {
                    spot,
                    tag,
                    expiry,
                    condition,
                },
                _,
            ) => {
                let outcome = match (condition, view) {
                    (Condition::IfAbsent, Some(_)) => return (Outcome::Exists, *self),
                    (Condition::IfPresent, None) => return (Outcome::Missing, *self),
                    (_, Some(_)) => Outcome::Updated,
                    (_, None) => Outcome::Created,
                };
                let expires = match expiry {
                    Expiry::Keep => view.and_then(|object| object.expires),
                    Expiry::Never => None,
                    Expiry::AfterMs(ttl_ms) => {
                        let ttl = Duration::from_millis(ttl_ms);
                        let earliest = (step.began + ttl).saturating_sub(EXPIRY_SLACK);
                        Some((earliest, step.ended + ttl + EXPIRY_SLACK))
                    }
                };
                let tag = tag.or(view.map(|object| object.tag)).unwrap_or_default();
                (outcome, Some(Object { spot, tag, expires }))
            }
        };
        let next = Self {
            object,
            observed_at_ms: self.observed_at_ms.max(write.observed_at_ms),
        };
        (outcome, next)
    }
}

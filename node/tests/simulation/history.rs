//! Judges what callers saw, knowing nothing of shards. Every put has a position of its own.

use nearby_geo::Point;
use nearby_proto::model::{Change, Condition, Hit, Id, Outcome, Write, Written};

/// When an operation whose outcome is unknown ends.
pub const OPEN: u64 = u64::MAX;

#[derive(Clone, Debug)]
pub struct Event {
    pub id: Id,
    pub start: u64,
    pub end: u64,
    pub kind: Kind,
    /// Whether it must take effect after the object's previous event in the history.
    pub follows: bool,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Write(Write, Option<Written>),
    Get(Option<Point>),
    /// The object expires, if it is still at this position.
    Expire(Point),
    /// Its collection is cleared.
    Clear,
    /// Its collection is refilled.
    Refill(Point),
}

/// A search, count or scan, and which positions it selects.
pub struct Look {
    pub start: u64,
    pub end: u64,
    pub from: Point,
    pub radius_m: f64,
    pub seen: Seen,
}

#[derive(Debug)]
pub enum Seen {
    Hits(Vec<Hit>, Option<u32>),
    Count(u64),
    Scan(Vec<(Id, Point)>),
}

#[derive(Clone, Copy, Default)]
struct State {
    point: Option<Point>,
    observed_at_ms: Option<u64>,
}

/// Whether some order of one object's events, true to their times, explains them all.
pub fn is_linearizable(events: &[Event]) -> bool {
    fn search(events: &[Event], done: u64, state: State) -> bool {
        let left = || (0..events.len()).filter(|at| done >> at & 1 == 0);
        let Some(first_end) = left().map(|at| events[at].end).min().filter(|&e| e != OPEN) else {
            return true;
        };
        let may_be_next = |&at: &usize| {
            events[at].start <= first_end && (!events[at].follows || done >> (at - 1) & 1 == 1)
        };
        left().filter(may_be_next).any(|at| {
            step(state, &events[at].kind).is_some_and(|s| search(events, done | 1 << at, s))
        })
    }
    search(events, 0, State::default())
}

fn step(state: State, kind: &Kind) -> Option<State> {
    let at = |point| State { point, ..state };
    let (write, answer) = match kind {
        Kind::Write(write, answer) => (write, answer),
        Kind::Get(seen) => return (*seen == state.point).then_some(state),
        Kind::Expire(point) => return Some(at(state.point.filter(|p| p != point))),
        Kind::Clear => return Some(State::default()),
        Kind::Refill(point) => {
            return Some(State {
                point: Some(*point),
                observed_at_ms: None,
            });
        }
    };
    let observed_at_ms = write.observed_at_ms.or(state.observed_at_ms);
    let changed = State {
        point: write.point(),
        observed_at_ms,
    };
    let (outcome, next) = match (&write.change, state.point) {
        _ if observed_at_ms < state.observed_at_ms => (Outcome::Outdated, state),
        (Change::Put(p), Some(_)) if p.condition == Condition::IfAbsent => (Outcome::Exists, state),
        (Change::Put(p), None) if p.condition == Condition::IfPresent => (Outcome::Missing, state),
        (Change::Put(_), Some(_)) => (Outcome::Updated, changed),
        (Change::Put(_), None) => (Outcome::Created, changed),
        (_, Some(_)) => (Outcome::Deleted, changed),
        (_, None) => (Outcome::Missing, changed),
    };
    let previous = state.point;
    (answer.is_none_or(|answer| answer == Written { outcome, previous })).then_some(next)
}

impl Event {
    /// What it may leave the object as.
    fn result(&self) -> Option<Option<Point>> {
        match &self.kind {
            Kind::Write(_, Some(written)) if !has_effect(written.outcome) => None,
            Kind::Write(write, _) => Some(write.point()),
            Kind::Get(_) => None,
            Kind::Expire(_) | Kind::Clear => Some(None),
            Kind::Refill(point) => Some(Some(*point)),
        }
    }
}

fn has_effect(outcome: Outcome) -> bool {
    matches!(
        outcome,
        Outcome::Created | Outcome::Updated | Outcome::Deleted
    )
}

impl Look {
    /// No ghosts, doubles or gaps. `objects` holds each object's events.
    pub fn check(&self, objects: &[(Id, Vec<Event>)]) -> Result<(), String> {
        let (listed, last_m): (Vec<_>, _) = match &self.seen {
            Seen::Hits(hits, limit) => {
                let last = limit.and_then(|limit| hits.get(limit as usize - 1));
                let listed = hits.iter().map(|hit| (hit.id.clone(), hit.point));
                (listed.collect(), last.map(|hit| hit.distance_m))
            }
            Seen::Scan(listed) => (listed.clone(), None),
            Seen::Count(_) => (Vec::new(), None),
        };
        let within =
            |state: &Option<Point>, m: f64| state.is_some_and(|p| self.from.distance_m(p) <= m);
        let (mut least, mut most) = (0, 0);
        for (id, events) in objects {
            let states = self.possible_states(events);
            least += u64::from(states.iter().all(|s| within(s, self.radius_m)));
            most += u64::from(states.iter().any(|s| within(s, self.radius_m)));
            let must_rank = states
                .iter()
                .all(|s| within(s, last_m.unwrap_or(self.radius_m)));
            let sightings: Vec<_> = listed.iter().filter(|hit| hit.0 == *id).collect();
            match sightings[..] {
                [] if must_rank && !matches!(self.seen, Seen::Count(_)) => Err("a gap"),
                [(_, point)] if !states.contains(&Some(*point)) => Err("a ghost"),
                [(_, point)] if !within(&Some(*point), self.radius_m) => Err("a stray"),
                [_, _, ..] => Err("a double"),
                _ => Ok(()),
            }
            .map_err(|fault| format!("{fault}: {id} in {:?}", self.seen))?;
        }
        match self.seen {
            Seen::Count(count) if !(least..=most).contains(&count) => {
                Err(format!("a count of {count}, not {least} to {most}"))
            }
            _ => Ok(()),
        }
    }

    /// The states that had begun by the end, and were not surely overwritten by the start.
    fn possible_states(&self, events: &[Event]) -> Vec<Option<Point>> {
        let changes = || events.iter().filter_map(|e| Some((e, e.result()?)));
        let before = changes().filter(|(e, _)| e.end < self.start);
        let overwritten_by = before.map(|(event, _)| event.start).max();
        let current =
            changes().filter(|(e, _)| e.start <= self.end && Some(e.end) >= overwritten_by);
        let first = overwritten_by.is_none().then_some(None);
        current.map(|(_, state)| state).chain(first).collect()
    }
}

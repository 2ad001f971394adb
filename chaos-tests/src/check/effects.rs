//! Reduces the recorded writes to those that took effect or may have, each once.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use super::{Breach, Violation};
use crate::history::{Answer, Key, Op, Record, Reply, Write};

/// One write, however often it was sent under its request id.
#[derive(Clone, Copy, Debug)]
pub struct Effect<'a> {
    pub write: Write,
    /// When the first sending began that was not refused.
    pub began: Duration,
    /// The first sending to be answered or, if none was, the last to end.
    pub record: &'a Record,
    /// `None` if the outcome is unknown.
    pub reply: Option<Reply>,
}

pub type Effects<'a> = BTreeMap<Key, Vec<Effect<'a>>>;

/// Each object's effects, and the request ids whose answers disagree.
pub fn gather(history: &[Record]) -> (Effects<'_>, Vec<Violation>) {
    let mut sendings: Vec<_> = history.iter().filter_map(Effect::of).collect();
    sendings.sort_by_key(|sending| sending.record.ended);

    let mut effects = Effects::new();
    let mut violations = Vec::new();
    let mut places = HashMap::new();
    for sending in sendings {
        let Write {
            key, request_id, ..
        } = sending.write;
        let of_object = effects.entry(key).or_default();
        let place = request_id.map(|id| *places.entry((key, id)).or_insert(of_object.len()));
        match place.and_then(|place| of_object.get_mut(place)) {
            Some(first) => violations.extend(first.absorb(sending)),
            None => of_object.push(sending),
        }
    }
    (effects, violations)
}

impl<'a> Effect<'a> {
    fn of(record: &'a Record) -> Option<Self> {
        match &record.op {
            Op::Write(write, answer) if !matches!(answer, Answer::Refused(_)) => Some(Self {
                write: *write,
                began: record.began,
                record,
                reply: answer.ok().copied(),
            }),
            _ => None,
        }
    }

    /// Takes in a later sending. Workloads change a payload only once the original is answered.
    fn absorb(&mut self, later: Self) -> Option<Violation> {
        let summary = match (self.reply, later.reply) {
            (None, _) => {
                let began = self.began.min(later.began);
                *self = Self { began, ..later };
                return None;
            }
            (Some(_), Some(Reply::Conflict)) if self.write != later.write => return None,
            (Some(_), Some(_)) if self.write != later.write => {
                "a request id was accepted for another write"
            }
            (Some(first), Some(again)) if first != again => "a repeat did not get the first answer",
            (Some(_), _) => {
                self.began = self.began.min(later.began);
                return None;
            }
        };
        let evidence = [self.record, later.record].map(|record| record.describe(None));
        Some(Violation::new(Breach::Repeat, summary).with(evidence))
    }
}

//! Checks each object's history for linearizability, and cuts a bad one down to its cause.
//!
//! Writes, gets and the hits of all searches must share one order. A search that leaves the object
//! out must fit some order of the writes and gets. That need not be the same order: a search is
//! promised nothing about a move that has not been acknowledged, whatever another search saw of it.

use std::{collections::HashMap, time::Duration};

use nearby_proto::model::Consistency;
use porcupine_rs::{CheckResult, Operation, check_operations_timeout};

use super::{
    Breach, Violation,
    effects::{Effect, Effects},
    model::{Action, Model, Step},
};
use crate::history::{Answer, Collection, Key, Op, Record, Reply, Seen, Write};

/// A write with an unknown outcome may take effect at any later time, but each one left open
/// doubles the search. So the first tries close it this long after its end; an order found that
/// way is an order all the same. Only a history that fails them is tried with all left open.
const GRACES: [Duration; 3] = [Duration::ZERO, Duration::from_secs(2), GRACE];
const GRACE: Duration = Duration::from_secs(8);
const FOR_EVER: Duration = Duration::from_secs(1 << 30);
const SEARCH_TIME_MAX: Duration = Duration::from_secs(20);
/// For a try whose failure decides nothing.
const SHORTCUT_TIME_MAX: Duration = Duration::from_millis(500);
/// How many of the reads before a bad answer may be shown, and how many of the writes.
const READS_SHOWN_MAX: usize = 64;
const WRITES_SHOWN: usize = 4;

#[derive(Clone, Copy)]
struct Entry<'a> {
    step: Step,
    record: &'a Record,
}

pub fn check(history: &[Record], effects: &Effects) -> impl Iterator<Item = Violation> {
    let mut reads: HashMap<Collection, Vec<&Record>> = HashMap::new();
    for record in history {
        let collection = match &record.op {
            Op::Get(key, ..) => key.collection,
            Op::Search(search, _) => search.circle.collection,
            Op::Write(..) | Op::Count(..) => continue,
        };
        reads.entry(collection).or_default().push(record);
    }
    effects.iter().filter_map(move |(key, effects)| {
        let reads = reads.get(&key.collection).into_iter().flatten();
        let reads = reads.filter_map(|record| Entry::read(record, *key));
        let writes = effects.iter().map(Entry::write);
        judge(*key, writes.chain(reads).collect()).err()
    })
}

fn judge(key: Key, mut entries: Vec<Entry>) -> Result<(), Violation> {
    if fits_at_once(&entries) {
        return Ok(());
    }
    let is_omission = |entry: &mut Entry| matches!(entry.step.action, Action::Omit { .. });
    let omissions: Vec<_> = entries.extract_if(.., is_omission).collect();
    require_order(key, &entries)?;
    entries.retain(|entry| !matches!(entry.record.op, Op::Search(..)));
    require_each(key, &entries, &omissions)
}

/// Omissions that fit together also fit one by one, so only the halves that do not are divided.
fn require_each(key: Key, base: &[Entry], omissions: &[Entry]) -> Result<(), Violation> {
    let entries = [base, omissions].concat();
    if omissions.len() <= 1 {
        return require_order(key, &entries);
    }
    if fits_at_once(&entries) {
        return Ok(());
    }
    let (earlier, later) = omissions.split_at(omissions.len() / 2);
    require_each(key, base, earlier)?;
    require_each(key, base, later)
}

fn fits_at_once(entries: &[Entry]) -> bool {
    let entries = telling(entries);
    let fits = |grace| order(&entries, grace, SHORTCUT_TIME_MAX) == CheckResult::Ok;
    GRACES.into_iter().any(fits)
}

fn require_order(key: Key, entries: &[Entry]) -> Result<(), Violation> {
    let entries = telling(entries);
    let mut refuted = None;
    for grace in GRACES.into_iter().chain([FOR_EVER]) {
        match order(&entries, grace, SEARCH_TIME_MAX) {
            CheckResult::Ok => return Ok(()),
            CheckResult::Illegal => refuted = Some(grace),
            CheckResult::Unknown => break,
        }
    }
    let undecided = Violation::new(Breach::Undecided, format!("{key} took too long to check"));
    Err(match refuted {
        Some(FOR_EVER) => explain(key, &entries, FOR_EVER),
        Some(grace) => {
            let Violation {
                summary, evidence, ..
            } = explain(key, &entries, grace);
            let suspicion = format!("unless a write took effect over {grace:?} late, {summary}");
            undecided.with([suspicion]).with(evidence)
        }
        None => undecided,
    })
}

/// Sorts the entries, and leaves out the reads that others imply, since those multiply the search.
///
/// No two writes share a value, so an object holds each for one stretch of time. If that stretch
/// meets the value's first read to end and its last read to begin, it meets them all.
fn telling<'a>(entries: &[Entry<'a>]) -> Vec<Entry<'a>> {
    let mut kept = Vec::new();
    let mut extremes: HashMap<Seen, [Entry; 2]> = HashMap::new();
    for &read in entries {
        let Action::Read(Some(seen)) = read.step.action else {
            kept.push(read);
            continue;
        };
        let [first, last] = extremes.entry(seen).or_insert([read; 2]);
        if read.step.ended < first.step.ended {
            *first = read;
        }
        if read.step.began > last.step.began {
            *last = read;
        }
    }
    for [first, last] in extremes.into_values() {
        kept.push(first);
        if last.step.began > first.step.began {
            kept.push(last);
        }
    }
    kept.sort_by_key(|entry| entry.step.ended);
    kept
}

fn order(entries: &[Entry], grace: Duration, time_max: Duration) -> CheckResult {
    let operations: Vec<Operation<Model>> = entries
        .iter()
        .map(|entry| {
            let mut step = entry.step;
            if matches!(step.action, Action::Write(_, None)) {
                // Once its value has been shown, it has surely taken effect.
                let witnesses = entries.iter().filter(|other| other.shows(entry));
                let shown = witnesses.map(|witness| witness.step.ended).min();
                step.ended = shown.map_or(step.ended + grace, |at| at.max(step.began));
            }
            Operation {
                client_id: None,
                call_time: step.began.as_nanos() as i64,
                return_time: step.ended.as_nanos() as i64,
                op: step,
                metadata: None,
            }
        })
        .collect();
    check_operations_timeout(&operations, time_max)
}

/// Finds the first answer that no order explains, and the fewest reads that it contradicts.
/// Leaving out a read, or forgetting a write's answer, never makes a good history bad.
fn explain(key: Key, entries: &[Entry], grace: Duration) -> Violation {
    let illegal =
        |entries: &[Entry]| order(entries, grace, SEARCH_TIME_MAX) == CheckResult::Illegal;
    let up_to = |last: usize| -> Vec<Entry> {
        let unanswered = entries[last + 1..]
            .iter()
            .filter(|entry| entry.step.began <= entries[last].step.ended)
            .filter_map(Entry::unanswered);
        entries[..=last].iter().copied().chain(unanswered).collect()
    };
    let places: Vec<usize> = (0..entries.len() - 1).collect();
    let last = places.partition_point(|last| !illegal(&up_to(*last)));
    let culprit = entries[last];

    let (mut reads, writes): (Vec<_>, Vec<_>) = up_to(last).into_iter().partition(Entry::is_read);
    let earlier: Vec<_> = reads
        .drain(..reads.len().saturating_sub(READS_SHOWN_MAX))
        .collect();
    let mut context = writes.clone();
    if !illegal(&[&context[..], &reads].concat()) {
        context.extend(earlier);
    }
    let mut place = 0;
    while place < reads.len() {
        let read = reads.remove(place);
        if !illegal(&[&context[..], &reads].concat()) {
            reads.insert(place, read);
            place += 1;
        }
    }

    let since = reads.first().unwrap_or(&culprit).step.began;
    let settled = writes.partition_point(|write| write.step.ended < since);
    let (old, recent) = writes.split_at(settled.saturating_sub(WRITES_SHOWN));
    let source = old.iter().filter(|write| culprit.shows(write));
    let mut shown: Vec<_> = source.chain(recent).chain(&reads).collect();
    shown.sort_by_key(|entry| entry.step.began);
    let (breach, what) = match culprit.step.action {
        Action::Omit { .. } => (Breach::Gap, "matched throughout a search that left it out"),
        _ => (
            Breach::NotLinearizable,
            "got an answer that no order allows",
        ),
    };
    let summary = format!("{key} {what}, at {:.4}", culprit.step.ended.as_secs_f64());
    Violation::new(breach, summary).with(shown.iter().map(|op| op.record.describe(Some(key.id))))
}

impl<'a> Entry<'a> {
    fn write(effect: &Effect<'a>) -> Self {
        let step = Step {
            began: effect.began,
            ended: effect.record.ended,
            action: Action::Write(effect.write, effect.reply),
        };
        Self {
            step,
            record: effect.record,
        }
    }

    /// What a get or a search of the object's collection says about it, if anything.
    fn read(record: &'a Record, key: Key) -> Option<Self> {
        let action = match &record.op {
            Op::Get(asked, consistency, Answer::Ok(seen))
                if *asked == key && *consistency != Consistency::Stale =>
            {
                Action::Read(*seen)
            }
            Op::Search(search, Answer::Ok(listing)) if search.consistency != Consistency::Stale => {
                match listing.hits.iter().find(|hit| hit.0 == key.id) {
                    Some((_, seen)) => Action::Read(Some(*seen)),
                    None if listing.has_gaps => return None,
                    None => {
                        // A full listing vouches only for what is nearer than its last hit.
                        let mut circle = search.circle;
                        if search.limit == Some(listing.hits.len() as u32) {
                            circle.radius_m = circle.centre.distance_m(listing.hits.last()?.1.spot);
                        }
                        let odd_only = search.odd_only;
                        Action::Omit { circle, odd_only }
                    }
                }
            }
            _ => return None,
        };
        let step = Step {
            began: record.began,
            ended: record.ended,
            action,
        };
        Some(Self { step, record })
    }

    fn is_read(&self) -> bool {
        !matches!(self.step.action, Action::Write(..))
    }

    /// A write as it looked before its answer came.
    fn unanswered(&self) -> Option<Self> {
        let Action::Write(write, _) = self.step.action else {
            return None;
        };
        let mut entry = *self;
        entry.step.action = Action::Write(write, None);
        Some(entry)
    }

    /// Whether this answer holds the position or the tag that `write` gave.
    fn shows(&self, write: &Self) -> bool {
        let (spot, tag) = match self.step.action {
            Action::Read(Some(seen)) => (seen.spot, seen.tag),
            Action::Write(_, Some(Reply::Written(_, Some(previous)))) => (previous, None),
            _ => return false,
        };
        matches!(write.step.action, Action::Write(Write { change, .. }, _)
            if change.spot() == Some(spot) || (tag.is_some() && change.tag() == tag))
    }
}

//! Judges a history against the promises. No IO happens here.
//!
//! 1. [`effects`] folds the sendings of each request id into one write, and compares their answers.
//! 2. [`answers`] checks each read by itself: doubles, order, area, filter, and positions that no
//!    accepted put wrote.
//! 3. [`linear`] looks for one order of each object's operations that the [`model`] accepts. A
//!    search counts as a read of every object of its collection, whether it listed it or not. So
//!    this finds lost writes, stale reads, ghosts and gaps alike.
//! 4. [`counts`] bounds each count by where the objects can have been.

mod answers;
mod counts;
mod effects;
mod linear;
mod model;
#[cfg(test)]
mod tests;

use std::fmt;

use crate::history::{Op, Record};

/// The most violations reported from one checker. One bug usually breaks many operations.
const VIOLATIONS_MAX: usize = 3;
const WRITES_MIN: usize = 20;

/// A broken promise, with the few operations that show it.
#[derive(Clone, Debug)]
pub struct Violation {
    pub breach: Breach,
    pub summary: String,
    pub evidence: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    /// No order of an object's operations explains their answers.
    NotLinearizable,
    /// A search left out an object that matched throughout.
    Gap,
    /// A search listed an object twice.
    Double,
    /// A search's hits are out of order, or are not what it asked for.
    Inexact,
    /// A read showed a write that was refused, or was never sent.
    Phantom,
    WrongCount,
    /// The sendings of one request id got answers that disagree.
    Repeat,
    /// The search for an order ran out of time, which is not a pass.
    Undecided,
    /// Replicas at one log index differ, or a minority decided something.
    Diverged,
    /// A handoff or a home entry outlived the run.
    Leftover,
    /// A process panicked or exited when nothing had told it to.
    Crash,
    /// The cluster did not heal, or a fault was not handled as documented.
    NoRecovery,
    /// A request failed or a leader changed, in a run that allows neither.
    Disturbed,
    /// The run proves nothing: a fault never fired, or too little got through.
    Vacuous,
}

/// Every way in which the history breaks a promise, up to a few from each checker.
pub fn check(history: &[Record]) -> Vec<Violation> {
    let (effects, mut violations) = effects::gather(history);
    violations.truncate(VIOLATIONS_MAX);
    violations.extend(answers::check(history, &effects).take(VIOLATIONS_MAX));
    violations.extend(linear::check(history, &effects).take(VIOLATIONS_MAX));
    violations.extend(counts::check(history, &effects).take(VIOLATIONS_MAX));
    violations
}

/// A violation if so little was answered that a pass would prove nothing.
pub fn traffic(history: &[Record]) -> Option<Violation> {
    let answered = history.iter().filter(|record| record.error().is_none());
    let writes = answered.filter(|record| matches!(record.op, Op::Write(..)));
    let writes = writes.count();
    let summary = format!("only {writes} writes were answered");
    (writes < WRITES_MIN).then(|| Violation::new(Breach::Vacuous, summary))
}

impl Violation {
    pub fn new(breach: Breach, summary: impl fmt::Display) -> Self {
        Self {
            breach,
            summary: summary.to_string(),
            evidence: Vec::new(),
        }
    }

    pub fn with(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.breach, self.summary)?;
        self.evidence
            .iter()
            .try_for_each(|line| write!(f, "\n    {line}"))
    }
}

impl std::error::Error for Violation {}

//! What is known about each write of a batch, over all its sendings. No IO happens here.
//!
//! While any write may have been applied, the batch must go again whole, under its attempt. Until
//! that ends, even a refusal is provisional, because the next sending may apply that write. Once
//! none is in doubt, the refused ones go alone under a new attempt, since shards remember refusals.

use foldhash::{HashSet, HashSetExt};
use nearby_proto::model::{Error, ErrorKind, Write, Written};

use super::Results;
use crate::retry;

pub struct Ledger {
    /// The latest word on each write. Empty before the first sending.
    results: Results,
    states: Vec<State>,
    /// The writes of the current sending, if not all.
    sent: Option<Vec<usize>>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    NotApplied,
    InDoubt,
    /// Its result stands.
    Settled,
}

impl Ledger {
    pub fn new(writes: usize) -> Self {
        Self {
            results: Vec::new(),
            states: vec![State::NotApplied; writes],
            sent: None,
        }
    }

    /// Takes in a result for each write of the current sending.
    pub fn record(&mut self, results: Results) {
        if self.results.is_empty() {
            self.states
                .iter_mut()
                .zip(&results)
                .for_each(|(state, result)| state.learn(result));
            self.results = results;
            return;
        }
        for (place, result) in results.into_iter().enumerate() {
            let at = self.sent.as_ref().map_or(place, |sent| sent[place]);
            if self.states[at] != State::Settled {
                self.states[at].learn(&result);
                self.results[at] = result;
            }
        }
    }

    /// Of the errors that another sending may mend, the one that asks for the longest wait.
    pub fn setback(&self) -> Option<&Error> {
        let open = (0..self.states.len()).filter_map(|at| self.passing(at));
        open.max_by_key(|error| error.retry_after())
    }

    /// The writes to send under a new attempt, or `None` if the last sending must be repeated.
    pub fn regroup(&mut self, writes: &[Write]) -> Option<Vec<Write>> {
        if self.states.contains(&State::InDoubt) {
            return None;
        }
        // A write that a later one to its object has overtaken would now undo that.
        let mut overtaken = HashSet::new();
        let mut sent = Vec::new();
        for (at, write) in writes.iter().enumerate().rev() {
            if self.results[at].is_ok() {
                overtaken.insert(&write.key);
            } else if self.passing(at).is_some() && !overtaken.contains(&write.key) {
                sent.push(at);
            } else {
                self.states[at] = State::Settled;
            }
        }
        sent.reverse();
        Some(
            self.sent
                .insert(sent)
                .iter()
                .map(|&at| writes[at].clone())
                .collect(),
        )
    }

    /// The result of a write, if no further sending can change it.
    pub fn settled(&self, at: usize) -> Option<Result<Written, Error>> {
        (self.states[at] == State::Settled).then(|| self.results[at].clone())
    }

    pub fn finish(mut self) -> Results {
        for (result, state) in self.results.iter_mut().zip(self.states) {
            if let Err(error) = result {
                *error = retry::of_write(error.clone(), state == State::InDoubt);
            }
        }
        self.results
    }

    fn passing(&self, at: usize) -> Option<&Error> {
        let error = (self.states[at] != State::Settled).then(|| self.results[at].as_ref().err())?;
        error.filter(|error| error.is_passing())
    }
}

impl State {
    #[inline]
    fn learn(&mut self, result: &Result<Written, Error>) {
        let Err(error) = result else {
            return *self = Self::Settled;
        };
        match (error.kind(), error.field()) {
            (ErrorKind::OutcomeUnknown, _) => *self = Self::InDoubt,
            // These depend on the clock of the router that was asked.
            (ErrorKind::Invalid, Some("observed_at" | "attempt")) => {}
            // Every sending gets the same verdict.
            (ErrorKind::Invalid | ErrorKind::Conflict, _) => *self = Self::Settled,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use nearby_proto::model::{ErrorKind::*, Outcome};

    use super::*;

    /// `None` is a success.
    fn results(kinds: &[Option<ErrorKind>]) -> Results {
        let done = Written {
            outcome: Outcome::Deleted,
            previous: None,
        };
        let failed = |kind| Err(Error::new(kind, "not applied: a cause"));
        kinds
            .iter()
            .map(|kind| kind.map_or(Ok(done), failed))
            .collect()
    }

    fn kinds(ledger: Ledger) -> Vec<Option<ErrorKind>> {
        ledger
            .finish()
            .into_iter()
            .map(|result| result.err().map(|e| e.kind()))
            .collect()
    }

    #[test]
    fn a_write_in_doubt_is_never_reported_as_not_applied() {
        for refusal in [Unavailable, Overloaded, Full, Forbidden, Unauthenticated] {
            let mut ledger = Ledger::new(1);
            ledger.record(results(&[Some(OutcomeUnknown)]));
            ledger.record(results(&[Some(refusal)]));
            assert_eq!(ledger.regroup(&[Write::delete("c", "a")]), None);
            let error = ledger.finish().remove(0).unwrap_err();
            assert_eq!(
                (error.kind(), error.message()),
                (OutcomeUnknown, "outcome unknown: a cause")
            );
        }
    }

    #[test]
    fn a_refusal_is_provisional_while_the_batch_may_go_again() {
        let mut ledger = Ledger::new(4);
        ledger.record(results(&[
            Some(Full),
            Some(OutcomeUnknown),
            None,
            Some(Invalid),
        ]));
        let settled = [0, 1, 2, 3].map(|at| ledger.settled(at).is_some());
        assert_eq!(settled, [false, false, true, true]);
        ledger.record(results(&[Some(OutcomeUnknown); 4]));
        assert_eq!(
            kinds(ledger),
            [
                Some(OutcomeUnknown),
                Some(OutcomeUnknown),
                None,
                Some(Invalid)
            ]
        );
    }

    #[test]
    fn refused_writes_go_again_alone_unless_overtaken() {
        let writes = ["a", "a", "b", "c", "a"].map(|id| Write::delete("c", id));
        let busy = Some(Overloaded);
        let mut ledger = Ledger::new(5);
        ledger.record(results(&[busy, None, busy, Some(Full), busy]));
        assert_eq!(
            ledger.regroup(&writes),
            Some(vec![writes[2].clone(), writes[4].clone()])
        );
        ledger.record(results(&[None, None]));
        assert_eq!(ledger.setback(), None);
        assert_eq!(kinds(ledger), [busy, None, None, Some(Full), None]);
    }
}

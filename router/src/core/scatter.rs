//! Asks several shards at once, and deals with what goes wrong.

use std::time::Instant;

use nearby_proto::{
    map::{CellMap, ShardId},
    model::{Consistency, Error, ErrorKind, Gap},
    shard::{Answer, Call, Departure, Flow, Read, Reply, Request, Selection, Span},
};
use smallvec::SmallVec;

use super::Core;

/// Why one try at a read ended without an answer.
pub(super) enum Setback {
    /// The map or a leader changed under it. Start over.
    Again,
    Failed(Error),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// One try at a read, and the shards that it has given up on.
pub(super) struct Scatter<'a> {
    core: &'a Core,
    consistency: Consistency,
    deadline: Instant,
    /// Whether to go on without a shard that fails.
    partial: bool,
    lost: Vec<(ShardId, String)>,
}

/// Replies, in the order asked.
pub(super) type Replies<T> = SmallVec<(ShardId, T), 2>;

impl Core {
    pub(super) fn scatter(&self, consistency: Consistency, deadline: Instant) -> Scatter<'_> {
        Scatter {
            core: self,
            consistency,
            deadline,
            partial: false,
            lost: Vec::new(),
        }
    }

    /// Turns a setback into an error, unless there is time for another try.
    pub(super) async fn recover(&self, setback: Setback, deadline: Instant) -> Result<(), Error> {
        match setback {
            Setback::Failed(error) => Err(error),
            Setback::Again if Instant::now() >= deadline => Err(Error::new(
                ErrorKind::Unavailable,
                "the cluster kept changing until the deadline",
            )),
            Setback::Again => {
                self.shards.pause().await;
                Ok(())
            }
        }
    }
}

impl Scatter<'_> {
    /// Goes on without the shards that fail. Each round may then use only half the time left, so
    /// that a silent shard leaves time for the others' next round.
    pub fn allowing_gaps(mut self, partial: bool) -> Self {
        self.partial = partial;
        self
    }

    /// Whether the shards' replies can be set against each other. Those of followers cannot.
    pub fn is_fresh(&self) -> bool {
        self.consistency != Consistency::Stale
    }

    /// Sends every question, then waits for every reply and takes from it what `expect` finds.
    pub async fn ask<T>(
        &mut self,
        questions: impl IntoIterator<Item = (ShardId, Read)>,
        expect: impl Fn(Reply) -> Result<T, Reply>,
    ) -> Result<Replies<T>, Setback> {
        let mut replies = Replies::new();
        for (shard, call) in self.send(questions) {
            if let Some(reply) = self.take(shard, call.await)? {
                replies.push((shard, expect(reply).map_err(|reply| self.setback(reply))?));
            }
        }
        Ok(replies)
    }

    /// The selected objects that were between two shards when both were read: they had left one,
    /// and not yet reached the other. Neither shard's reply has them.
    pub async fn in_transit(
        &mut self,
        selection: &Selection,
        flows: &[(ShardId, &[Flow])],
    ) -> Result<Vec<Departure>, Setback> {
        if !self.is_fresh() || nearby_proto::fault::planted("no-read-race-check") {
            return Ok(Vec::new());
        }
        let received = |by: ShardId, from: ShardId| {
            let (_, flows) = flows[flows.binary_search_by_key(&by, |read| read.0).ok()?];
            Some(flows[flows.binary_search_by_key(&from, |flow| flow.peer).ok()?].received)
        };
        let mut questions = Vec::new();
        for &(shard, flows) in flows {
            let straddled = flows.iter().filter_map(|flow| {
                let after = received(flow.peer, shard)?;
                (after < flow.departed).then_some(Span {
                    to: flow.peer,
                    after,
                    through: flow.departed,
                })
            });
            let spans: Vec<Span> = straddled.collect();
            if !spans.is_empty() {
                questions.push((shard, Read::Departures(selection.clone().into(), spans)));
            }
        }
        let replies = self.ask(questions, payload!(Departures)).await?;
        Ok(replies.into_iter().flat_map(|reply| reply.1).collect())
    }

    /// What the answer lacks.
    pub fn gaps(self, map: &CellMap, selection: &Selection) -> Vec<Gap> {
        let gap = |(shard, cause)| Gap {
            shard,
            cells: map.cells_in(&selection.area, selection.earth, shard),
            cause,
        };
        self.lost.into_iter().map(gap).collect()
    }

    fn send(
        &self,
        questions: impl IntoIterator<Item = (ShardId, Read)>,
    ) -> SmallVec<(ShardId, Call), 2> {
        let deadline = match self.partial {
            true => halfway_to(self.deadline),
            false => self.deadline,
        };
        let call = |(shard, read)| {
            let request = Request::Read(self.consistency, read);
            super::gate::note_shard_call();
            (shard, self.core.shards.call(shard, request, deadline))
        };
        let questions = questions.into_iter();
        let open = questions.filter(|(shard, _)| self.lost.iter().all(|lost| lost.0 != *shard));
        open.map(call).collect()
    }

    fn take(&mut self, shard: ShardId, answer: Answer) -> Result<Option<Reply>, Error> {
        match answer {
            Ok(reply) => Ok(Some(reply)),
            Err(failure) if self.partial => {
                self.lost.push((shard, failure.trouble.to_string()));
                Ok(None)
            }
            Err(failure) => Err(failure.read_error(shard)),
        }
    }

    fn setback(&self, reply: Reply) -> Setback {
        match reply {
            Reply::StaleMap(map) => self.core.shards.learn(map),
            Reply::Forgotten | Reply::Unfenced => {}
            Reply::TooManyBins => return super::tally::too_many_bins().into(),
            _ => return unexpected_reply().into(),
        }
        Setback::Again
    }
}

pub(super) fn halfway_to(deadline: Instant) -> Instant {
    deadline - deadline.saturating_duration_since(Instant::now()) / 2
}

pub(super) fn unexpected_reply() -> Error {
    Error::new(
        ErrorKind::Unavailable,
        "a shard gave the wrong kind of reply",
    )
}

/// Takes the payload out of one kind of [`Reply`], and hands any other back.
macro_rules! payload {
    ($variant:ident) => {
        |reply| match reply {
            nearby_proto::shard::Reply::$variant(payload) => Ok(payload),
            other => Err(other),
        }
    };
}
pub(super) use payload;

/// Items sorted into a list per shard, each list in the order given.
pub(super) struct ByShard<T>(Vec<(ShardId, Vec<T>)>);

impl<T> ByShard<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// `expected` is a guess at the length of each list.
    #[inline]
    pub fn push(&mut self, shard: ShardId, item: T, expected: usize) {
        let at = self.0.binary_search_by_key(&shard, |list| list.0);
        let at = at.unwrap_or_else(|at| {
            self.0.insert(at, (shard, Vec::with_capacity(expected)));
            at
        });
        self.0[at].1.push(item);
    }
}

impl<T> IntoIterator for ByShard<T> {
    type Item = (ShardId, Vec<T>);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

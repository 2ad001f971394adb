//! Batches the frequent commands of one connection into few calls, and keeps their order.
//!
//! At any moment it holds either writes or reads. Writes in a row go as one batch. Reads in a row
//! run at once, and gets among them go as one batch. A change of kind waits for what is held, so a
//! read sees every earlier write and no later one.

use std::task::{Context, Poll, Waker};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesOrdered};

use super::{
    arguments::Arguments,
    command::Command,
    gets::{Gets, Got},
    reply::{Refusal, Replies},
    search::Found,
    search_syntax::{GeoSearch, Shape},
    writes::Writes,
};
use crate::Router;

/// Reads wait once this many are under way, or once they are expected to bring this many objects.
const READS_MAX: usize = 256;
const OBJECTS_MAX: usize = 100_000;
/// Earlier searches say little about how much a wider one will find.
const NARROW_M: f64 = 2000.0;

/// What a connection keeps from one pipeline to the next.
pub struct Runs {
    writes: Writes,
    gets: Gets,
    /// What a search without a `COUNT` is expected to find: a peak that decays.
    hits_expected: usize,
}

pub struct Pipeline<'a> {
    router: &'a Router,
    runs: &'a mut Runs,
    /// Made only when a read has to wait, which under `serve` is rare.
    reads: Option<FuturesOrdered<BoxFuture<'a, Answer>>>,
    objects_expected: usize,
}

enum Answer {
    Got(Got),
    Found(Result<Found, Refusal>),
}

impl Default for Runs {
    fn default() -> Self {
        Self {
            writes: Writes::default(),
            gets: Gets::default(),
            hits_expected: OBJECTS_MAX / 4,
        }
    }
}

impl<'a> Pipeline<'a> {
    pub fn new(router: &'a Router, runs: &'a mut Runs) -> Self {
        Self {
            router,
            runs,
            reads: None,
            objects_expected: 0,
        }
    }

    /// Whether what is held must be settled before this command, or `None` if it is not for here.
    #[inline]
    pub fn must_settle_before(&self, command: Command) -> Option<bool> {
        use Command::*;
        let Runs { writes, gets, .. } = &*self.runs;
        let reads = self.reads.as_ref().map_or(0, FuturesOrdered::len);
        match command {
            GeoAdd | ZRem => Some(reads > 0 || !gets.is_empty() || writes.is_full()),
            GeoPos | GeoHash | GeoDist | ZScore | ZMScore | GeoSearch | GeoSearchStore
            | GeoRadius | GeoRadiusRo | GeoRadiusByMember | GeoRadiusByMemberRo => Some(
                !writes.is_empty()
                    || gets.is_full()
                    || reads >= READS_MAX
                    || self.objects_expected >= OBJECTS_MAX,
            ),
            _ => None,
        }
    }

    /// Takes a command. A search that stores is given back, since it must run alone.
    #[inline]
    pub fn add(
        &mut self,
        command: Command,
        arguments: Arguments<'_>,
        replies: &mut Replies,
    ) -> Result<Option<Box<GeoSearch>>, Refusal> {
        use Command::{GeoAdd, GeoDist, GeoHash, GeoPos, ZMScore, ZRem, ZScore};
        match command {
            GeoAdd => self.runs.writes.add(arguments)?,
            ZRem => self.runs.writes.remove(arguments)?,
            GeoPos | GeoHash | GeoDist | ZScore | ZMScore => {
                self.runs.gets.add(command, arguments)?;
            }
            _ => {
                let search = GeoSearch::parse(command, arguments)?;
                if search.options.store.is_some() {
                    return Ok(Some(Box::new(search)));
                }
                self.start_gets(replies);
                let expected = match (search.options.count, &search.shape) {
                    (Some(count), _) => count as usize,
                    (None, Shape::Circle { radius_m }) if *radius_m <= NARROW_M => {
                        self.runs.hits_expected
                    }
                    (None, _) => self.runs.hits_expected.max(OBJECTS_MAX / 16),
                };
                let router = self.router;
                let read = async move { Answer::Found(search.find(router).await) };
                self.start(read.boxed(), expected, replies);
            }
        }
        Ok(None)
    }

    /// Finishes everything that is held, and writes its replies.
    pub async fn settle(&mut self, replies: &mut Replies) {
        if !self.runs.writes.is_empty() {
            return self.runs.writes.run(self.router, replies).await;
        }
        self.start_gets(replies);
        while let Some(reads) = &mut self.reads
            && let Some(answer) = reads.next().await
        {
            self.reply(answer, replies);
        }
        self.objects_expected = 0;
    }

    fn start_gets(&mut self, replies: &mut Replies) {
        if !self.runs.gets.is_empty() {
            let gets = self.runs.gets.take();
            let expected = gets.len();
            self.start(
                gets.run(self.router).map(Answer::Got).boxed(),
                expected,
                replies,
            );
        }
    }

    /// A read that is first in line and needs no wait is answered on the spot.
    fn start(&mut self, mut read: BoxFuture<'a, Answer>, expected: usize, replies: &mut Replies) {
        if self.reads.as_ref().is_none_or(FuturesOrdered::is_empty)
            && let Poll::Ready(answer) = read.poll_unpin(&mut Context::from_waker(Waker::noop()))
        {
            return self.reply(answer, replies);
        }
        self.objects_expected += expected;
        self.reads.get_or_insert_default().push_back(read);
    }

    fn reply(&mut self, answer: Answer, replies: &mut Replies) {
        match answer {
            Answer::Got(got) => got.reply(replies),
            Answer::Found(Ok(found)) => {
                self.runs.hits_expected = found.hits.len().max(self.runs.hits_expected * 7 / 8);
                found.reply(replies);
            }
            Answer::Found(Err(refusal)) => replies.refuse(refusal),
        }
    }
}

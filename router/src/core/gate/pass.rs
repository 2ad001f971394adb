//! One request's way through the gate: admitted, run, and recorded.

use std::{cell::Cell, future::poll_fn, pin::Pin, time::Instant};

use nearby_proto::{
    json::kind_name,
    model::{Error, ErrorKind, Id},
    trace::Span,
};

use super::{
    Gate, Router,
    load::Urgency,
    metrics, no_token,
    tokens::{Grant, Role},
    work::{Scope, Work},
};

thread_local! {
    /// Its rise during a poll is what the polled request asked, so the core passes no counter.
    static SHARD_CALLS: Cell<u32> = const { Cell::new(0) };
}

/// Leave to run one request.
pub struct Pass<'a> {
    gate: &'a Gate,
    grant: &'a Grant,
    span: Option<Box<Span>>,
    work: Work,
    started: Instant,
    shard_calls: u32,
}

/// The places and refusals of the items taken out of a batch, in order.
pub type Withheld = Vec<(usize, Error)>;

/// Counts a question to a shard towards the fan-out of the request being polled.
#[inline]
pub fn note_shard_call() {
    SHARD_CALLS.set(SHARD_CALLS.get().wrapping_add(1));
}

impl Router {
    #[inline]
    pub(super) fn admit(&self, work: Work) -> Result<Pass<'_>, Error> {
        let started = Instant::now();
        match self.check(&work, started) {
            Ok(grant) => Ok(Pass {
                gate: &self.gate,
                grant,
                span: Span::sample(work.operation.name()),
                work,
                started,
                shard_calls: 0,
            }),
            Err(error) => {
                metrics::count_refused(&work, error.kind());
                Err(error)
            }
        }
    }

    /// The rate comes last, so that a token pays only for what is run.
    #[inline]
    fn check(&self, work: &Work, now: Instant) -> Result<&Grant, Error> {
        let grant = self.grant.as_deref().ok_or_else(no_token)?;
        match work.operation.needs() {
            (role, Scope::Named) => grant.allows(role, &work.collection)?,
            (role, Scope::PerItem) => grant.has(role)?,
            (role, Scope::All) => grant.allows_everywhere(role)?,
        }
        self.gate.load.admit(work.urgency)?;
        grant.spend(work.items, now).map_err(|wait| {
            let message = format!("not run: token {:?} is over its rate", grant.name);
            Error::new(ErrorKind::Overloaded, message).with_retry_after(wait)
        })?;
        Ok(grant)
    }
}

impl<'a> Pass<'a> {
    pub fn grant(&self) -> &'a Grant {
        self.grant
    }

    /// Takes out the items that the token does not allow. Batches join unrelated calls, so one
    /// refusal must not fail the rest.
    #[inline]
    pub fn withhold<T>(&self, items: &mut Vec<T>, needs: impl Fn(&T) -> (Role, &Id)) -> Withheld {
        let mut withheld = Withheld::new();
        if self.grant.role == Role::Admin && self.grant.covers_all() {
            return withheld;
        }
        let mut at = 0;
        items.retain(|item| {
            let (role, collection) = needs(item);
            let allowed = self.grant.allows(role, collection);
            at += 1;
            allowed.map_err(|e| withheld.push((at - 1, e))).is_ok()
        });
        withheld
    }

    #[inline]
    pub async fn run<T>(
        &mut self,
        request: Pin<&mut (impl Future<Output = Result<T, Error>> + ?Sized)>,
        deadline: Instant,
    ) -> Result<T, Error> {
        let _turn = match self.work.urgency {
            Urgency::DearRead => {
                let turn = self.gate.load.turn(self.work.cost, deadline).await;
                Some(turn.inspect_err(|error| metrics::count_refused(&self.work, error.kind()))?)
            }
            Urgency::Read | Urgency::Write => None,
        };
        let result = self.drive(request).await;
        self.record(result.as_ref().err().into_iter());
        result
    }

    #[inline]
    pub async fn run_batch<T>(
        &mut self,
        request: Pin<&mut impl Future<Output = Vec<Result<T, Error>>>>,
        withheld: Withheld,
    ) -> Vec<Result<T, Error>> {
        let mut results = self.drive(request).await;
        if !withheld.is_empty() {
            let mut ran = std::mem::take(&mut results).into_iter();
            for (at, refusal) in withheld {
                results.extend(ran.by_ref().take(at - results.len()));
                results.push(Err(refusal));
            }
            results.extend(ran);
        }
        self.record(results.iter().filter_map(|result| result.as_ref().err()));
        results
    }

    /// Counts the request as load only from its first wait, so that one which is answered on the
    /// spot writes to no memory that threads share.
    #[inline]
    fn drive<F: Future + ?Sized>(
        &mut self,
        mut request: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> {
        let mut pending = None;
        poll_fn(move |context| {
            let before = SHARD_CALLS.get();
            let mut poll = || request.as_mut().poll(context);
            let poll = match &self.span {
                None => poll(),
                Some(span) => span.enter(poll),
            };
            self.shard_calls += SHARD_CALLS.get().wrapping_sub(before);
            if poll.is_pending() && pending.is_none() {
                pending = Some(self.gate.load.wait(self.work.cost));
            }
            poll
        })
    }

    #[inline]
    fn record<'e>(&mut self, errors: impl Iterator<Item = &'e Error> + Clone) {
        let took = self.started.elapsed();
        let mut kinds = errors.map(Error::kind);
        metrics::count_run(&self.work, took, self.shard_calls, kinds.clone());
        if let Some(mut span) = self.span.take() {
            span.attributes = vec![
                ("db.collection.name", self.work.collection.to_string()),
                ("db.query.summary", self.work.to_string()),
            ];
            span.finish(kinds.next().map(kind_name));
        }
        let slow_log = &self.gate.slow_log;
        if took >= slow_log.threshold() {
            let at_ms = self.gate.core.shards.now_ms();
            slow_log.add(&self.work, &self.grant.name, self.shard_calls, took, at_ms);
        }
    }
}

//! One stream that carries many concurrent calls.
//!
//! A task of its own runs the calls, so they end and free what they hold even if the client never
//! reads. New calls are read only while few enough are running or waiting to be sent.
//! Long answers take turns part by part, so that they hold up no short one.

use std::{collections::VecDeque, iter, pin::pin, time::Duration};

use futures::{Stream, StreamExt, stream::FuturesUnordered};
use nearby_proto::{
    model::Error,
    pb::v1::{Answer, Call, answer::Response, call::Request},
};
use prost::Message;
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use super::{operations, shutting_down, timeout::Timeout};
use crate::Router;

const RUNNING_CALLS_MAX: usize = 4096;
const RUNNING_BYTES_MAX: usize = 32 << 20;
const UNSENT_ANSWERS_MAX: usize = 8;
/// How many parts may wait for the connection.
const QUEUED_PARTS_MAX: usize = 64;
/// Keeps an idle client's idea of cluster time fresh, and proxies from closing the stream.
const CLOCK_EVERY: Duration = Duration::from_secs(10);

type Answers = mpsc::Sender<Result<Answer, Status>>;

/// What is left to send of one answer.
struct Unsent {
    id: u64,
    next: Option<Response>,
    rest: Box<dyn Iterator<Item = Response> + Send>,
}

pub fn start(
    router: Router,
    calls: Streaming<Call>,
    stop: CancellationToken,
) -> impl Stream<Item = Result<Answer, Status>> {
    let (answers, receiver) = mpsc::channel(QUEUED_PARTS_MAX);
    tokio::spawn(async move {
        if let Err(status) = run(&router, calls, &answers, &stop).await {
            _ = answers.send(Err(status)).await;
        }
    });
    ReceiverStream::new(receiver)
}

async fn run(
    router: &Router,
    calls: Streaming<Call>,
    answers: &Answers,
    stop: &CancellationToken,
) -> Result<(), Status> {
    let mut calls = pin!(calls.take_until(stop.cancelled()));
    let mut running = FuturesUnordered::new();
    let mut running_bytes = 0;
    let mut unsent = VecDeque::from([Unsent::clock()]);
    let mut ticks = interval(CLOCK_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks.reset();
    let mut ending = None;
    loop {
        let is_sending = !unsent.is_empty();
        if let Some(ending) = ending.take_if(|_| running.is_empty() && !is_sending) {
            return ending;
        }
        let has_room = running.len() < RUNNING_CALLS_MAX
            && running_bytes < RUNNING_BYTES_MAX
            && unsent.len() < UNSENT_ANSWERS_MAX;
        tokio::select! {
            biased;
            slot = answers.reserve(), if is_sending => {
                let (Ok(slot), Some(mut answer)) = (slot, unsent.pop_front()) else {
                    return Ok(());
                };
                slot.send(Ok(answer.part(router.now_ms())));
                unsent.extend(answer.next.is_some().then_some(answer));
            }
            Some((bytes, answer)) = running.next() => {
                running_bytes -= bytes;
                unsent.push_back(answer);
            }
            call = calls.next(), if has_room && ending.is_none() => match call {
                Some(Ok(call)) => {
                    let bytes = call.encoded_len();
                    running_bytes += bytes;
                    running.push(answer(router, call, bytes));
                }
                Some(Err(status)) => ending = Some(Err(status)),
                None if stop.is_cancelled() => ending = Some(Err(shutting_down())),
                None => ending = Some(Ok(())),
            },
            _ = ticks.tick(), if !is_sending => unsent.push_back(Unsent::clock()),
        }
    }
}

async fn answer(router: &Router, call: Call, bytes: usize) -> (usize, Unsent) {
    let timeout = (call.timeout_ms != 0).then(|| Duration::from_millis(call.timeout_ms.into()));
    let (id, deadline) = (call.id, Timeout::after(timeout).deadline());
    let answer = match call.request {
        Some(Request::Search(search)) => (operations::search(router, search, deadline).await)
            .map(|parts| Unsent::new(id, parts.map(Response::Search))),
        Some(Request::Write(write)) => (operations::write(router, write, deadline).await)
            .map(|response| Unsent::one(id, Some(Response::Write(response)))),
        Some(Request::Get(get)) => (operations::get(router, get, deadline).await)
            .map(|parts| Unsent::new(id, parts.map(Response::Get))),
        None => Err(Error::invalid(
            "request",
            "it is missing, or of an unknown kind",
        )),
    };
    let failed = |error: Error| Unsent::one(id, Some(Response::Error((&error).into())));
    (bytes, answer.unwrap_or_else(failed))
}

impl Unsent {
    fn new(id: u64, mut parts: impl Iterator<Item = Response> + Send + 'static) -> Self {
        Self {
            id,
            next: parts.next(),
            rest: Box::new(parts),
        }
    }

    fn one(id: u64, next: Option<Response>) -> Self {
        Self {
            id,
            next,
            rest: Box::new(iter::empty()),
        }
    }

    fn clock() -> Self {
        Self::one(0, None)
    }

    fn part(&mut self, now_ms: u64) -> Answer {
        let response = std::mem::replace(&mut self.next, self.rest.next());
        Answer {
            id: self.id,
            more: self.next.is_some(),
            now_ms,
            response,
        }
    }
}

//! A node's end of every link.
//!
//! A stream has no task of its own: requests are read and run only when the connection has room
//! for answers, so a caller that stops reading stops being served.

use std::{
    future::Future,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use futures::{FutureExt, Stream, StreamExt, stream::FuturesUnordered};
use nearby_proto::{
    cluster::Cluster,
    map::ShardId,
    pb::cluster::{
        Frame,
        node_server::{Node, NodeServer},
    },
    shard::{self, Answer, Call, Reply},
    trace::{Span, SpanId},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::task::coop;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    Local,
    dial::MESSAGE_BYTES_MAX,
    frames::{Inbox, Outbox, check_cluster, pack, unpack},
    messages::{Operation, Outcome},
    session::{Envelope, RECEIPT},
};

/// Kept back from an operator's deadline, so that a node's own account of a delay arrives in time.
const RETURN_TRIP: Duration = Duration::from_millis(50);

/// What stands behind a node's port, from before it belongs to a cluster.
pub trait Answers: Send + Sync + 'static {
    type Member: Local + Cluster;
    type Question: DeserializeOwned + Send;
    type Answer: Serialize;

    /// The cluster's id and the node, once it runs in one.
    fn member(&self) -> Option<(u64, Arc<Self::Member>)>;

    /// Answers another node.
    fn consult(&self, question: Self::Question) -> impl Future<Output = Self::Answer> + Send;
}

/// The gRPC service. Its streams end at `stop`.
pub fn service<A: Answers>(answers: Arc<A>, stop: CancellationToken) -> NodeServer<impl Node> {
    NodeServer::new(Service { answers, stop }).max_decoding_message_size(MESSAGE_BYTES_MAX)
}

struct Service<A> {
    answers: Arc<A>,
    stop: CancellationToken,
}

impl<A: Answers> Service<A> {
    fn member(&self) -> Result<(u64, Arc<A::Member>), Status> {
        let member = self.answers.member();
        member.ok_or_else(|| Status::unavailable("it has not joined a cluster yet"))
    }

    fn open<T: DeserializeOwned>(&self, request: &Request<Frame>) -> Result<T, Status> {
        check_cluster(request.get_ref(), self.answers.member().map(|(id, _)| id))?;
        unpack(request.get_ref())
    }
}

#[tonic::async_trait]
impl<A: Answers> Node for Service<A> {
    type CallStream = Pin<Box<dyn Stream<Item = Result<Frame, Status>> + Send>>;

    async fn greet(&self, request: Request<Frame>) -> Result<Response<Frame>, Status> {
        let (id, member) = self.member()?;
        Ok(pack(id, &member.greet(&self.open(&request)?)).into())
    }

    async fn call(
        &self,
        request: Request<Streaming<Frame>>,
    ) -> Result<Response<Self::CallStream>, Status> {
        let (id, member) = self.member()?;
        let mut calls = Calls {
            member,
            inbox: Inbox::new(id, request.into_inner()),
            outbox: Outbox::new(id),
            running: FuturesUnordered::new(),
        };
        let frames = futures::stream::poll_fn(move |context| calls.poll_frame(context).map(Some));
        let frames = frames.take_until(self.stop.clone().cancelled_owned());
        Ok(Response::new(Box::pin(frames)))
    }

    async fn operate(&self, request: Request<Frame>) -> Result<Response<Frame>, Status> {
        let (id, member) = self.member()?;
        let (operation, within): (Operation, Duration) = self.open(&request)?;
        let deadline = Instant::now() + within.saturating_sub(RETURN_TRIP);
        let described = |status| Outcome::Status(Box::new(status));
        let outcome = match operation {
            Operation::Status => member.status(deadline).await.map(described),
            Operation::Audit => member.audit(deadline).await.map(described),
            Operation::Administer(order) => {
                let progress = member.administer(order, deadline).await;
                progress.map(Outcome::Progress)
            }
        };
        Ok(pack(id, &outcome).into())
    }

    async fn consult(&self, request: Request<Frame>) -> Result<Response<Frame>, Status> {
        let answer = self.answers.consult(self.open(&request)?).await;
        Ok(pack(0, &answer).into())
    }
}

/// One caller's stream.
struct Calls<M> {
    member: Arc<M>,
    inbox: Inbox<Streaming<Frame>, Envelope<shard::Request>>,
    outbox: Outbox,
    running: FuturesUnordered<Numbered>,
}

struct Numbered(u64, Call, Option<Box<Span>>);

impl Future for Numbered {
    type Output = (u64, Answer);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = ready!(coop::unconstrained(&mut self.1).poll_unpin(context));
        if let Some(span) = self.2.take() {
            span.finish(answer.is_err().then_some("the shard gave no reply"));
        }
        Poll::Ready((self.0, answer))
    }
}

#[cold]
fn span_under(parent: SpanId, shard: ShardId, request: &shard::Request) -> Option<Box<Span>> {
    let name = if request.is_change() {
        "shard write"
    } else {
        "shard read"
    };
    let mut span = Span::under(parent, name)?;
    span.attributes.push(("nearby.shard", shard.to_string()));
    Some(span)
}

impl<M: Local> Calls<M> {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<Result<Frame, Status>> {
        // First, so that a flood of reads cannot hold back the answers to writes.
        self.take_finished(context);
        let (now, mut took_reads) = (Instant::now(), false);
        // Each request spends the task's budget, so a long backlog lets other tasks have their turn.
        while !self.outbox.is_full()
            && let Poll::Ready(turn) = coop::poll_proceed(context)
            && let Poll::Ready(message) = self.inbox.poll_message(context)
        {
            turn.made_progress();
            let (number, (shard, left_ms, trace, request)) = message?;
            let deadline = now + Duration::from_millis(left_ms.into());
            let span = trace.and_then(|parent| span_under(parent, shard, &request));
            took_reads |= !request.is_change();
            match self.member.call(shard, request, deadline) {
                Call::Ready(Some(answer)) if span.is_none() => self.answer(number, answer),
                call => self.running.push(Numbered(number, call, span)),
            }
        }
        self.take_finished(context);
        if took_reads && self.outbox.is_empty() {
            self.answer(RECEIPT, Ok(Reply::Done));
        }
        self.outbox.poll_frame(context).map(Ok)
    }

    fn take_finished(&mut self, context: &mut Context<'_>) {
        while !self.outbox.is_full()
            && let Poll::Ready(Some((number, answer))) = self.running.poll_next_unpin(context)
        {
            self.answer(number, answer);
        }
    }

    fn answer(&mut self, number: u64, answer: Answer) {
        if !self.outbox.push_small(number, &answer) {
            self.outbox.push_large(number, answer);
        }
    }
}

//! Takes other nodes' Raft requests to the replicas that they name.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use nearby_proto::pb::cluster::{RaftFrame, raft_server};
use openraft::errors::RaftError;
use tonic::{Response, Status, Streaming};

use super::{
    host::Inner,
    member::Member,
    snapshot,
    wire::{Answer, DISK_FULL, Framing, Heading, Question, Reply, Request, gathered},
};
use crate::storage::types::{Types, encode_into};

/// A stream is not read further while this many of its requests are unanswered.
const UNANSWERED_MAX: usize = 16_384;
const ANSWERS_AT_ONCE: usize = 1024;

pub struct Service(pub Arc<Inner>);

#[tonic::async_trait]
impl raft_server::Raft for Service {
    type ExchangeStream = BoxStream<'static, Result<RaftFrame, Status>>;

    async fn exchange(
        &self,
        request: tonic::Request<Streaming<RaftFrame>>,
    ) -> Result<Response<Self::ExchangeStream>, Status> {
        let host = self.0.clone();
        let framing = Framing::of(&host.dir)?;
        let stopped = host.stop.clone().cancelled_owned();
        let questions = (request.into_inner())
            .map(move |frame| framing.decode_all::<Question>(frame?))
            .map_ok(|questions| stream::iter(questions).map(Ok))
            .try_flatten();
        // The first poll hands a request to its replica. Unconstrained, none is put off, and so
        // they arrive in order.
        let answers = questions
            .map_ok(move |question| tokio::task::unconstrained(answer(&host, question)))
            .try_buffer_unordered(UNANSWERED_MAX);
        let frames = gathered(answers, ANSWERS_AT_ONCE).map(move |answers| {
            let mut body = Vec::with_capacity(64 * answers.len());
            for answer in answers {
                encode_into(&mut body, &answer?);
            }
            Ok(framing.frame(body))
        });
        Ok(Response::new(frames.take_until(stopped).boxed()))
    }

    async fn install(
        &self,
        request: tonic::Request<Streaming<RaftFrame>>,
    ) -> Result<Response<RaftFrame>, Status> {
        let framing = Framing::of(&self.0.dir)?;
        let mut frames = request.into_inner();
        let install = async {
            let heading: Heading = framing.decode(frames.message().await?.unwrap_or_default())?;
            let member = self.0.member(heading.to).map_err(Status::not_found)?;
            snapshot::receive(&member, heading, framing, frames).await
        };
        let outcome = self.0.stop.run_until_cancelled(install).await;
        let response = outcome.ok_or_else(|| Status::unavailable("the node is stopping"))??;
        Ok(Response::new(framing.encode(&response)))
    }
}

fn answer(
    host: &Inner,
    question: Question,
) -> impl Future<Output = Result<Answer, Status>> + use<> {
    let Question {
        number,
        to,
        request,
    } = question;
    let member = host.member(to);
    if member.is_ok() && request.has_entries() {
        host.log.expect(to.group);
    }
    async move {
        let reply = match member {
            Ok(member) => reply(&member, request).await,
            Err(reason) => Err(reason),
        };
        Ok(Answer { number, reply })
    }
}

async fn reply(member: &Member, request: Request) -> Result<Reply, String> {
    let log = &member.core.log;
    let raft = &member.raft;
    let full = || Err(DISK_FULL.to_owned());
    let reply: Result<Reply, RaftError<Types>> = match request {
        Request::Ready if log.is_full() => return full(),
        _ if request.has_entries() && !log.has_room() => return full(),
        Request::Ready => Ok(Reply::Ready),
        Request::Append(append) => raft.append_entries(append).await.map(Reply::from_append),
        // The rare ones are boxed, so that the future of an append stays small.
        Request::Vote(vote) => Box::pin(raft.vote(vote)).await.map(Reply::Vote),
        Request::PreVote(vote) => Box::pin(raft.pre_vote(vote)).await.map(Reply::Vote),
        Request::Transfer(transfer) => {
            let handled = Box::pin(raft.handle_transfer_leader(transfer)).await;
            handled.map(Reply::Transfer).map_err(RaftError::Fatal)
        }
    };
    reply.map_err(|error| {
        if let RaftError::Fatal(fatal) = &error {
            member.died(fatal);
        }
        error.to_string()
    })
}

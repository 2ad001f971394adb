//! openraft's network: one replica's calls to another, over the stream that their nodes share.

use std::{future::ready, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, future::BoxFuture, stream::BoxStream};
use nearby_proto::fault;
use openraft::{
    OptionalSend, RaftNetworkFactory, RaftNetworkV2,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::RPCOption,
    raft::{
        AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
};

use super::{
    ReplicaId,
    applier::{Core, Snapshot},
    peer::{Peer, Peers},
    snapshot,
    wire::{Address, Reply, Request},
};
use crate::storage::{
    checkpoint::Checkpoint,
    types::{Types, Vote},
};

/// How many messages of one group may be on their way to one follower.
const PIPELINE_DEPTH: usize = 8;

type Outcome<T> = Result<T, RPCError<Types>>;

pub struct Network {
    core: Arc<Core>,
    peers: Arc<Peers>,
}

pub struct Connection {
    pub core: Arc<Core>,
    pub peers: Arc<Peers>,
    pub peer: Arc<Peer>,
    pub to: Address,
}

impl Network {
    pub fn new(core: Arc<Core>, peers: Arc<Peers>) -> Network {
        Network { core, peers }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Connection;

    async fn new_client(&mut self, replica: ReplicaId, _: &()) -> Connection {
        let group = self.core.group;
        Connection {
            core: self.core.clone(),
            peers: self.peers.clone(),
            peer: self.peers.get(replica.node),
            to: Address { group, replica },
        }
    }
}

impl Connection {
    /// Sends at once. `expect` picks out the kind of reply that the request calls for.
    fn ask<T>(
        &self,
        request: Request,
        expect: fn(Reply) -> Option<T>,
    ) -> impl Future<Output = Outcome<T>> + use<T> {
        let asked = self.peers.ask(&self.peer, self.to, request);
        async move {
            let reply = asked.await.and_then(|reply| {
                expect(reply).ok_or_else(|| "the reply is of the wrong kind".to_owned())
            });
            reply.map_err(|reason| Unreachable::from_string(reason).into())
        }
    }

    fn append(
        &self,
        request: AppendEntriesRequest<Types>,
    ) -> impl Future<Output = Outcome<AppendResult<Types>>> + use<> {
        let last = request.entries.last().map(|entry| entry.log_id);
        let asked = self.ask(Request::Append(request), Reply::into_append);
        async move {
            if last.is_some() && fault::planted("ack-before-commit") {
                let reply = tokio::time::timeout(Duration::from_millis(20), asked).await;
                return Ok(reply.ok().and_then(Result::ok).unwrap_or(Ok(last)));
            }
            asked.await
        }
    }

    async fn ask_vote(&self, request: Request) -> Outcome<VoteResponse<Types>> {
        let expect = |reply| match reply {
            Reply::Vote(response) => Some(response),
            _ => None,
        };
        self.ask(request, expect).await
    }
}

impl RaftNetworkV2<Types> for Connection {
    type SnapshotData = Arc<Checkpoint>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Outcome<AppendResult<Types>> {
        self.append(request).await
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Outcome<BoxStream<'s, Outcome<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + OptionalSend + Unpin + 'static,
    {
        // A later request with no entries would only announce a commit, and double the messages.
        // The next entry or heartbeat announces it as well.
        let replies = (requests.enumerate())
            .filter(|(sent, request)| ready(*sent == 0 || !request.entries.is_empty()))
            .map(|(_, request)| self.append(request))
            .buffered(PIPELINE_DEPTH);
        Box::pin(ready(Ok(replies.boxed())))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Outcome<VoteResponse<Types>> {
        self.ask_vote(Request::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Outcome<VoteResponse<Types>> {
        self.ask_vote(Request::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Outcome<TransferLeaderResponse<Types>> {
        self.core.lease.resign(request.from_leader());
        let expect = |reply| match reply {
            Reply::Transfer(response) => Some(response),
            _ => None,
        };
        self.ask(Request::Transfer(request), expect).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + OptionalSend + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = snapshot::send(self, vote, snapshot.snapshot) => {
                sent.map_err(|status| Unreachable::from_string(status.message()).into())
            }
        }
    }
}

//! The messages between hosts. Each travels in postcard, many to a frame.

use std::task::Poll;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use nearby_proto::pb::cluster::RaftFrame;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tonic::Status;

use super::{GroupId, ReplicaId, Undecodable};
use crate::storage::{
    DataDir,
    checkpoint::Digest,
    types::{LogId, Progress, Types, Vote, encode_into},
};

const VERSION: u32 = 1;

/// Why a follower refuses entries for which it has no room.
pub const DISK_FULL: &str = "its disk is full";

/// Far above any frame that is sent, since one too large would fail again at every retry.
pub const FRAME_BYTES_MAX: usize = 1 << 30;

/// A replica, wherever it is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Address {
    pub group: GroupId,
    pub replica: ReplicaId,
}

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub number: u64,
    pub to: Address,
    pub request: Request,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub number: u64,
    pub reply: Result<Reply, String>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// Whether the replica runs and has room, asked before a snapshot is unpacked for it.
    Ready,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Matched(Option<LogId>),
    Conflict(LogId, Option<Vec<LogId>>),
    HigherVote(Vote),
    Vote(VoteResponse<Types>),
    Transfer(TransferLeaderResponse<Types>),
    Ready,
}

/// Opens a snapshot. A frame for each page follows.
#[derive(Serialize, Deserialize)]
pub struct Heading {
    pub to: Address,
    pub vote: Vote,
    pub progress: Progress,
    pub digest: Digest,
}

impl Request {
    pub fn has_entries(&self) -> bool {
        matches!(self, Request::Append(append) if !append.entries.is_empty())
    }
}

impl Reply {
    pub fn from_append(result: AppendResult<Types>) -> Reply {
        match result {
            Ok(last) => Reply::Matched(last),
            Err(AppendError::HigherVote(vote)) => Reply::HigherVote(vote),
            Err(AppendError::Conflict { log_id, hint }) => {
                Reply::Conflict(log_id, hint.map(|hint| hint.log_ids))
            }
        }
    }

    pub fn into_append(self) -> Option<AppendResult<Types>> {
        match self {
            Reply::Matched(last) => Some(Ok(last)),
            Reply::HigherVote(vote) => Some(Err(AppendError::HigherVote(vote))),
            Reply::Conflict(log_id, hint) => {
                let hint = hint.map(ConflictHint::new);
                Some(Err(AppendError::Conflict { log_id, hint }))
            }
            Reply::Vote(_) | Reply::Transfer(_) | Reply::Ready => None,
        }
    }
}

/// Makes and checks the frames of one cluster.
#[derive(Clone, Copy)]
pub struct Framing {
    cluster_id: u64,
}

impl Framing {
    pub fn of(dir: &DataDir) -> Result<Framing, Status> {
        let unbound = || Status::unavailable("the node has not joined a cluster yet");
        let cluster_id = dir.cluster_id().ok_or_else(unbound)?;
        Ok(Framing { cluster_id })
    }

    pub fn frame(self, body: Vec<u8>) -> RaftFrame {
        RaftFrame {
            version: VERSION,
            cluster_id: self.cluster_id,
            body: body.into(),
        }
    }

    pub fn encode(self, message: &impl Serialize) -> RaftFrame {
        let mut body = Vec::new();
        encode_into(&mut body, message);
        self.frame(body)
    }

    pub fn body(self, frame: RaftFrame) -> Result<Bytes, Status> {
        let refusal = if frame.version != VERSION {
            format!(
                "the peer speaks version {}, and this node {VERSION}",
                frame.version
            )
        } else if frame.cluster_id != self.cluster_id {
            let (theirs, ours) = (frame.cluster_id, self.cluster_id);
            format!("a node of cluster {theirs:016x} has met one of cluster {ours:016x}")
        } else {
            return Ok(frame.body);
        };
        Err(Status::failed_precondition(refusal))
    }

    pub fn decode<T: DeserializeOwned>(self, frame: RaftFrame) -> Result<T, Status> {
        postcard::from_bytes(&self.body(frame)?).map_err(malformed)
    }

    pub fn decode_all<T: DeserializeOwned>(self, frame: RaftFrame) -> Result<Vec<T>, Status> {
        let body = self.body(frame)?;
        let (mut messages, mut rest) = (Vec::new(), &body[..]);
        while !rest.is_empty() {
            let message;
            (message, rest) = postcard::take_from_bytes(rest).map_err(malformed)?;
            messages.push(message);
        }
        Ok(messages)
    }
}

/// Takes what is ready, lets the other groups' tasks run, and takes what they have added: up to
/// `at_once` each time. They then share one frame, and one system call at each end.
pub fn gathered<S>(messages: S, at_once: usize) -> impl Stream<Item = Vec<S::Item>>
where
    S: Stream + Unpin,
{
    futures::stream::unfold(messages.ready_chunks(at_once), async |mut ready| {
        let mut taken = ready.next().await?;
        tokio::task::yield_now().await;
        if let Poll::Ready(Some(more)) = futures::poll!(ready.next()) {
            taken.extend(more);
        }
        Some((taken, ready))
    })
}

fn malformed(error: Undecodable) -> Status {
    Status::invalid_argument(format!("malformed Raft message: {error:?}"))
}

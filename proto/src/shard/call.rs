//! How a request reaches a shard: over the network, or within one process.

use std::{
    future::Future,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::{Reply, Request};
use crate::{
    cluster::NodeId,
    map::{CellMap, ShardId},
    model::{Error, ErrorKind},
};

/// What a caller is told to wait after a refusal for load.
const RETRY_AFTER: Duration = Duration::from_millis(50);

/// The shards of a cluster.
pub trait Shards: Send + Sync + 'static {
    /// Sends the request at once, without waiting for the call to be polled. Follows leader
    /// changes and retries, and answers by about `deadline` whatever happens.
    fn call(&self, shard: ShardId, request: Request, deadline: Instant) -> Call;

    /// The newest map known.
    fn map(&self) -> Arc<CellMap>;

    /// Takes a map that a shard sent, if it is newer.
    fn learn(&self, map: Arc<CellMap>);

    /// Cluster time, in milliseconds since the Unix epoch. It never goes back.
    fn now_ms(&self) -> u64;

    /// The address of the node that is thought to lead the shard, for people to read.
    fn leader_address(&self, shard: ShardId) -> String;

    /// Waits a moment, before a question is asked again.
    fn pause(&self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(tokio::time::sleep(Duration::from_millis(2)))
    }
}

pub type Answer = Result<Reply, Failure>;

/// An answer that may still be on its way. One that is ready costs no allocation.
#[derive(Debug)]
pub enum Call {
    Ready(Option<Answer>),
    Waiting(oneshot::Receiver<Answer>),
}

/// Why a shard gave no reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub trouble: Trouble,
    /// Whether any sending of a change may have reached the log.
    pub maybe_applied: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Trouble {
    /// The node that was asked does not lead the shard. It may know who does.
    #[error("it has no leader")]
    NotLeader(Option<NodeId>),
    #[error("{0}")]
    Unreachable(String),
    #[error("it did not answer in time")]
    TimedOut,
    #[error("it is overloaded")]
    Overloaded,
    #[error("its node's disk is full")]
    DiskFull,
}

impl Call {
    #[inline]
    pub fn ready(answer: Answer) -> Self {
        Self::Ready(Some(answer))
    }

    /// A call, and where to send its answer. Dropping the sender fails the call.
    #[inline]
    pub fn pending() -> (oneshot::Sender<Answer>, Self) {
        let (sender, receiver) = oneshot::channel();
        (sender, Self::Waiting(receiver))
    }
}

impl Future for Call {
    type Output = Answer;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Answer> {
        match self.get_mut() {
            Self::Ready(answer) => Poll::Ready(answer.take().expect("polled after completion")),
            Self::Waiting(receiver) => Pin::new(receiver).poll(context).map(|answer| {
                answer.unwrap_or_else(|_| {
                    let trouble = Trouble::Unreachable("its replica stopped".to_owned());
                    Err(Failure::unknown(trouble))
                })
            }),
        }
    }
}

impl Failure {
    /// The request had no effect.
    pub fn refused(trouble: Trouble) -> Self {
        Self {
            trouble,
            maybe_applied: false,
        }
    }

    /// The request may have had its effect, or may yet.
    pub fn unknown(trouble: Trouble) -> Self {
        Self {
            trouble,
            maybe_applied: true,
        }
    }

    /// What the caller of a read is told.
    pub fn read_error(&self, shard: ShardId) -> Error {
        self.error(format!("shard {shard} is unavailable: {}", self.trouble))
    }

    /// What the caller of a write is told.
    pub fn write_error(&self, shard: ShardId) -> Error {
        let cause = format!("shard {shard} is unavailable: {}", self.trouble);
        if self.maybe_applied {
            return Error::new(
                ErrorKind::OutcomeUnknown,
                format!("outcome unknown: {cause}"),
            );
        }
        self.error(format!("not applied: {cause}"))
    }

    fn error(&self, message: String) -> Error {
        match self.trouble {
            Trouble::Overloaded => {
                Error::new(ErrorKind::Overloaded, message).with_retry_after(RETRY_AFTER)
            }
            Trouble::DiskFull => Error::new(ErrorKind::Full, message),
            _ => Error::new(ErrorKind::Unavailable, message),
        }
    }
}

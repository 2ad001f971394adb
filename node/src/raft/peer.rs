//! One stream to each other node, which carries the requests of all groups.
//!
//! A request is never sent twice: when a stream breaks, all that wait on it fail, and the next
//! request dials again. Votes and heartbeats overtake entries, so that one group's backlog does not
//! cost another its leader. No request has a timer of its own; the host's tick finds silent streams.

use std::{
    collections::VecDeque,
    mem,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures::StreamExt;
use nearby_proto::{cluster::NodeId, pb::cluster::raft_client::RaftClient};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;
use tonic::{Status, transport::Channel};

use super::{
    Surroundings,
    timing::SILENT_TICKS_MAX,
    wire::{
        Address, Answer, DISK_FULL, FRAME_BYTES_MAX, Framing, Question, Reply, Request, gathered,
    },
};
use crate::storage::{DataDir, types::encode_into};

/// A frame takes no further entries once it is this large.
const FRAME_BYTES: usize = 256 << 10;
const REDIAL_DELAY: Duration = Duration::from_millis(40);
/// Refused entries are sent again more often than this.
const FULL_FOR: Duration = Duration::from_secs(1);

pub struct Peers {
    dir: DataDir,
    surroundings: Arc<dyn Surroundings>,
    stop: CancellationToken,
    known: Mutex<HashMap<NodeId, Arc<Peer>>>,
}

pub struct Peer {
    node: NodeId,
    state: Mutex<State>,
    /// A node is sent one snapshot at a time.
    pub snapshot_turn: Semaphore,
}

#[derive(Default)]
struct State {
    session: Option<Session>,
    /// Why the last session ended, until a later one gets an answer.
    outage: Option<Outage>,
    /// When it last refused entries for lack of room.
    full_at: Option<Instant>,
}

struct Outage {
    since_attempt: Instant,
    reason: String,
    /// The connection was refused or closed, as against silent.
    definite: bool,
}

/// The life of one stream.
#[derive(Default)]
struct Session {
    ended: CancellationToken,
    urgent: Vec<u8>,
    bulk: VecDeque<Vec<u8>>,
    sender: Option<Waker>,
    waiting: HashMap<u64, oneshot::Sender<Result<Reply, String>>>,
    next_number: u64,
    silent_ticks: u32,
}

impl Peers {
    pub fn new(dir: DataDir, surroundings: Arc<dyn Surroundings>, stop: CancellationToken) -> Self {
        Peers {
            dir,
            surroundings,
            stop,
            known: Mutex::default(),
        }
    }

    pub fn get(&self, node: NodeId) -> Arc<Peer> {
        let new = || {
            Arc::new(Peer {
                node,
                state: Mutex::default(),
                snapshot_turn: Semaphore::new(1),
            })
        };
        self.known.lock().entry(node).or_insert_with(new).clone()
    }

    /// Whether the node's last connection was refused or closed.
    pub fn is_gone(&self, node: NodeId) -> bool {
        let peer = self.get(node);
        let state = peer.state.lock();
        state.outage.as_ref().is_some_and(|outage| outage.definite)
    }

    /// Whether the node has just refused entries for lack of room.
    pub fn is_full(&self, node: NodeId) -> bool {
        let full_at = self.get(node).state.lock().full_at;
        full_at.is_some_and(|at| at.elapsed() < FULL_FOR)
    }

    /// Counting ticks and not time, a process that was itself stopped blames nobody.
    pub fn tick(&self) {
        for peer in self.known.lock().values() {
            if let Some(session) = &mut peer.state.lock().session
                && !session.waiting.is_empty()
            {
                session.silent_ticks += 1;
                if session.silent_ticks > SILENT_TICKS_MAX {
                    session.ended.cancel();
                }
            }
        }
    }

    /// Queues the request at once, behind the earlier ones of its kind.
    pub fn ask(
        self: &Arc<Self>,
        peer: &Arc<Peer>,
        to: Address,
        request: Request,
    ) -> impl Future<Output = Result<Reply, String>> + use<> {
        let (answer, answered) = oneshot::channel();
        let mut state = peer.state.lock();
        let State {
            session, outage, ..
        } = &mut *state;
        match outage {
            Some(outage) if outage.since_attempt.elapsed() < REDIAL_DELAY => {
                answer.send(Err(outage.reason.clone())).ok();
            }
            _ => session
                .get_or_insert_with(|| self.open(peer.clone()))
                .push(to, request, answer),
        }
        async { (answered.await).unwrap_or_else(|_| Err("the connection broke".to_owned())) }
    }

    fn open(self: &Arc<Self>, peer: Arc<Peer>) -> Session {
        let (peers, ended) = (self.clone(), self.stop.child_token());
        let session = Session {
            ended: ended.clone(),
            ..Session::default()
        };
        tokio::spawn(async move {
            let outcome = ended
                .run_until_cancelled(peers.exchange(&peer, &ended))
                .await;
            ended.cancel();
            peer.end(outcome, peers.stop.is_cancelled());
        });
        session
    }

    async fn exchange(&self, peer: &Arc<Peer>, ended: &CancellationToken) -> Status {
        let run = async {
            let (mut client, framing) = self.connect(peer.node).await?;
            let (source, ended) = (peer.clone(), ended.clone());
            let bodies = futures::stream::poll_fn(move |context| source.poll_body(context, &ended));
            let frames = gathered(bodies, 2).map(move |bodies| framing.frame(bodies.concat()));
            let mut answers = client
                .exchange(tonic::Request::new(frames))
                .await?
                .into_inner();
            while let Some(frame) = answers.message().await? {
                peer.deliver(framing.decode_all(frame)?);
            }
            Ok(Status::unavailable("it closed the stream"))
        };
        run.await.unwrap_or_else(|status| status)
    }

    /// Makes a new connection.
    pub async fn connect(&self, node: NodeId) -> Result<(RaftClient<Channel>, Framing), Status> {
        let framing = Framing::of(&self.dir)?;
        let channel = self.surroundings.dial(node).await;
        let client = RaftClient::new(channel.map_err(Status::unavailable)?);
        Ok((client.max_decoding_message_size(FRAME_BYTES_MAX), framing))
    }
}

impl Peer {
    /// Cancelled when the present stream ends, or already if there is none.
    pub async fn broken(&self) {
        let ended = (self.state.lock().session.as_ref()).map(|session| session.ended.clone());
        if let Some(ended) = ended {
            ended.cancelled().await;
        }
    }

    fn poll_body(&self, context: &Context<'_>, ended: &CancellationToken) -> Poll<Option<Vec<u8>>> {
        let mut state = self.state.lock();
        let Some(session) = state.session.as_mut().filter(|s| s.ended == *ended) else {
            return Poll::Ready(None);
        };
        if !session.urgent.is_empty() {
            return Poll::Ready(Some(mem::take(&mut session.urgent)));
        }
        if let Some(body) = session.bulk.pop_front() {
            return Poll::Ready(Some(body));
        }
        session.sender = Some(context.waker().clone());
        Poll::Pending
    }

    fn deliver(&self, answers: Vec<Answer>) {
        let mut state = self.state.lock();
        if state.outage.take().is_some() {
            tracing::info!(node = %self.node, "the peer answers again");
        }
        let is_full = |answer: &Answer| answer.reply.as_ref().is_err_and(|why| why == DISK_FULL);
        if answers.iter().any(is_full) {
            state.full_at = Some(Instant::now());
        }
        if let Some(session) = &mut state.session {
            session.silent_ticks = 0;
            for Answer { number, reply } in answers {
                if let Some(asker) = session.waiting.remove(&number) {
                    asker.send(reply).ok();
                }
            }
        }
    }

    fn end(&self, status: Option<Status>, expected: bool) {
        let reason = status.as_ref().map_or("it is silent", Status::message);
        let mut state = self.state.lock();
        if state.outage.is_none() && !expected {
            tracing::warn!(node = %self.node, reason, "the peer cannot be reached");
        }
        state.outage = Some(Outage {
            since_attempt: Instant::now(),
            reason: reason.to_owned(),
            definite: status.is_some(),
        });
        if let Some(sender) = state.session.take().and_then(|session| session.sender) {
            sender.wake();
        }
    }
}

impl Session {
    fn push(
        &mut self,
        to: Address,
        request: Request,
        asker: oneshot::Sender<Result<Reply, String>>,
    ) {
        let number = self.next_number;
        self.next_number += 1;
        self.waiting.insert(number, asker);
        let body = if request.has_entries() {
            if self
                .bulk
                .back()
                .is_none_or(|body| body.len() >= FRAME_BYTES)
            {
                self.bulk.push_back(Vec::with_capacity(1024));
            }
            self.bulk.back_mut().expect("a frame was just ensured")
        } else {
            &mut self.urgent
        };
        encode_into(
            body,
            &Question {
                number,
                to,
                request,
            },
        );
        if let Some(sender) = self.sender.take() {
            sender.wake();
        }
    }
}

//! One connection to one router, and the session on it. Nothing is retried here.
//!
//! A call that may have reached the router but got no answer fails as `OutcomeUnknown`, and one
//! that never left as `Unavailable`.

use std::{
    collections::hash_map::Entry,
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use foldhash::HashMap;
use futures::{Stream, stream};
use nearby_proto::{
    model::{Error, ErrorKind},
    pb::v1::{Answer, Call, answer::Response, call::Request, nearby_client::NearbyClient},
    wire::{self, REQUEST_BYTES_MAX, root_cause},
};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    task::yield_now,
    time::{Instant, timeout_at},
};
use tonic::{
    Code, Status, Streaming,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};

/// The most that a call's id and timeout take.
const ENVELOPE_BYTES: usize = 32;
/// The status of the largest cluster is the only message that comes near this.
const MESSAGE_BYTES_MAX: usize = 64 << 20;

pub type Rpc = NearbyClient<InterceptedService<Channel, Bearer>>;
type Reply = oneshot::Sender<Result<Vec<Response>, Error>>;

/// The value of the `authorization` header.
#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

/// Dropping it ends the session, once the router has answered what it was sent.
pub struct Link {
    pub rpc: Rpc,
    queue: mpsc::UnboundedSender<Queued>,
    session: Arc<Session>,
}

struct Queued {
    request: Request,
    deadline: Instant,
    reply: Reply,
}

struct Session {
    address: String,
    opened: Instant,
    /// Cluster time at `opened`. It lags by the time that an answer takes to arrive.
    opened_ms: AtomicU64,
    /// The calls that were sent, and their answers so far. `None` once the session has ended.
    waiting: Mutex<Option<HashMap<u64, Waiting>>>,
}

struct Waiting {
    reply: Reply,
    parts: Vec<Response>,
}

impl Link {
    pub async fn open(address: &str, endpoint: &Endpoint, bearer: Bearer) -> Result<Self, Error> {
        let channel = (endpoint.connect().await).map_err(|e| unreached(address, root_cause(&e)))?;
        let mut rpc = NearbyClient::with_interceptor(channel, bearer)
            .max_decoding_message_size(MESSAGE_BYTES_MAX);
        let session = Arc::new(Session {
            address: address.into(),
            opened: Instant::now(),
            opened_ms: AtomicU64::new(0),
            waiting: Mutex::new(Some(HashMap::default())),
        });
        let refused = |status: Status| {
            wire::from_status(&status).unwrap_or_else(|| {
                let hint = "is this a router's gRPC port, and does it use TLS?";
                unreached(address, format!("{} ({hint})", describe(&status)))
            })
        };
        let (queue, queued) = mpsc::unbounded_channel();
        let calls = session.clone().calls(queued);
        let mut answers = rpc.session(calls).await.map_err(refused)?.into_inner();
        let greeting = answers.message().await.map_err(refused)?;
        session.take(greeting.ok_or_else(|| unreached(address, "it ended the session"))?);
        tokio::spawn(session.clone().receive(answers));
        Ok(Self {
            rpc,
            queue,
            session,
        })
    }

    pub fn is_open(&self) -> bool {
        self.session.waiting.lock().is_some()
    }

    pub fn opened(&self) -> Instant {
        self.session.opened
    }

    /// Cluster time at an instant.
    pub fn cluster_ms(&self, at: Instant) -> u64 {
        self.session.opened_ms.load(Relaxed) + (at - self.session.opened).as_millis() as u64
    }

    /// Makes a call on the session, and gives the parts of its answer.
    pub async fn call(&self, request: Request, deadline: Instant) -> Result<Vec<Response>, Error> {
        let bytes = request.encoded_len() + ENVELOPE_BYTES;
        if bytes > REQUEST_BYTES_MAX {
            let message = format!("it takes {bytes} bytes; the limit is {REQUEST_BYTES_MAX}");
            return Err(Error::invalid("request", message));
        }
        let (reply, answer) = oneshot::channel();
        // A call that the session never takes loses its reply, and that says so below.
        _ = self.queue.send(Queued {
            request,
            deadline,
            reply,
        });
        match timeout_at(deadline, answer).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(_)) => Err(unreached(
                &self.session.address,
                "the connection has closed",
            )),
            Err(_) => Err(self.silent()),
        }
    }

    /// Waits for a call of its own.
    pub async fn finish<T>(
        &self,
        call: impl Future<Output = Result<T, Status>>,
        deadline: Instant,
    ) -> Result<T, Error> {
        let answer = timeout_at(deadline, call)
            .await
            .map_err(|_| self.silent())?;
        answer.map_err(|status| match (wire::from_status(&status), status.code()) {
            (Some(error), _) => error,
            (None, Code::OutOfRange | Code::Unimplemented) => {
                Error::invalid("request", describe(&status))
            }
            (None, _) => self.lost(describe(&status)),
        })
    }

    /// The error of a call whose answer is missing or unreadable.
    pub fn lost(&self, cause: impl Display) -> Error {
        self.session.lost(cause)
    }

    fn silent(&self) -> Error {
        self.lost("the time ran out")
    }
}

impl Session {
    /// What the connection sends. A call counts as sent from the moment that it is yielded.
    fn calls(self: Arc<Self>, queued: mpsc::UnboundedReceiver<Queued>) -> impl Stream<Item = Call> {
        stream::unfold((self, queued, 1), |(session, mut queued, id)| async move {
            let next = loop {
                let next = gather(&mut queued).await?;
                if !next.reply.is_closed() {
                    break next;
                }
            };
            let waiting = Waiting {
                reply: next.reply,
                parts: Vec::with_capacity(1),
            };
            session.waiting.lock().as_mut()?.insert(id, waiting);
            let left_ms = (next.deadline - Instant::now()).as_millis();
            let call = Call {
                id,
                timeout_ms: left_ms.clamp(1, u32::MAX.into()) as u32,
                request: Some(next.request),
            };
            Some((call, (session, queued, id + 1)))
        })
    }

    async fn receive(self: Arc<Self>, mut answers: Streaming<Answer>) {
        let cause = loop {
            match answers.message().await {
                Ok(Some(answer)) => self.take(answer),
                Ok(None) => break "it ended the session".into(),
                Err(status) => break describe(&status),
            }
        };
        let waiting = self.waiting.lock().take().unwrap_or_default();
        for call in waiting.into_values() {
            _ = call.reply.send(Err(self.lost(&cause)));
        }
    }

    fn take(&self, answer: Answer) {
        let open_ms = self.opened.elapsed().as_millis() as u64;
        self.opened_ms
            .store(answer.now_ms.saturating_sub(open_ms), Relaxed);
        let mut waiting = self.waiting.lock();
        let Some(Entry::Occupied(mut call)) = waiting.as_mut().map(|w| w.entry(answer.id)) else {
            return;
        };
        call.get_mut().parts.extend(answer.response);
        if !answer.more {
            let Waiting { reply, mut parts } = call.remove();
            drop(waiting);
            _ = reply.send(
                match parts.pop_if(|part| matches!(part, Response::Error(_))) {
                    Some(Response::Error(error)) => Err(error.into()),
                    _ => Ok(parts),
                },
            );
        }
    }

    fn lost(&self, cause: impl Display) -> Error {
        let message = format!("the router at {} gave no answer: {cause}", self.address);
        Error::new(ErrorKind::OutcomeUnknown, message)
    }
}

/// The next item of a queue. After a wait, the tasks that are ready to run first get to add theirs:
/// tokio runs a woken task next, which would otherwise make every batch a batch of one.
pub async fn gather<T>(queue: &mut mpsc::UnboundedReceiver<T>) -> Option<T> {
    if let Ok(item) = queue.try_recv() {
        return Some(item);
    }
    let item = queue.recv().await?;
    yield_now().await;
    Some(item)
}

pub fn unreached(address: &str, cause: impl Display) -> Error {
    let message = format!("cannot reach the router at {address}: {cause}");
    Error::new(ErrorKind::Unavailable, message)
}

fn describe(status: &Status) -> String {
    match std::error::Error::source(status) {
        Some(source) => root_cause(source),
        None if status.message().is_empty() => status.code().to_string(),
        None => status.message().into(),
    }
}

impl Bearer {
    pub fn new(token: Option<&str>) -> Result<Self, Error> {
        let header = token.map(|token| format!("Bearer {}", token.trim()).parse());
        let mut header: Option<AsciiMetadataValue> = (header.transpose())
            .map_err(|_| Error::invalid("token", "it may hold only printable ASCII"))?;
        header
            .iter_mut()
            .for_each(|header| header.set_sensitive(true));
        Ok(Self(header))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
        if let Some(header) = &self.0 {
            request
                .metadata_mut()
                .insert("authorization", header.clone());
        }
        Ok(request)
    }
}

//! Writes that are applied at most once, however often they are sent.
//!
//! A batch is sent under an [`Attempt`](crate::Attempt), which shards remember, so any router may
//! be given it again. `ledger` decides what to send again and what to report, `merge` makes one
//! batch of concurrent small ones, and `pipeline` keeps several large ones on their way.

mod ledger;
mod merge;
mod pipeline;

use std::{sync::Arc, time::Duration};

use nearby_proto::{
    model::{Error, Sender, Ticket, Write, Written, limits::WRITE_TIMEOUT_MAX},
    pb::v1::{self as pb, answer::Response, call::Request},
    wire,
};
use tokio::{sync::mpsc, time::Instant};

use self::{ledger::Ledger, merge::Small};
use crate::{Client, link::Link, read::MISMATCH, retry::Backoff, room::fitting, routers::Routers};

/// A larger batch gains too little from company to wait for the task that merges.
const SMALL_WRITES_MAX: usize = 64;

type Results = Vec<Result<Written, Error>>;

#[derive(Clone)]
pub struct Writer {
    courier: Arc<Courier>,
    small: mpsc::UnboundedSender<Small>,
}

struct Courier {
    routers: Arc<Routers>,
    sender: Sender,
}

/// What is sent, and sent again unchanged.
struct Sending {
    request: pb::WriteRequest,
    writes: usize,
    /// Drawn at the first link, which knows the cluster's time.
    ticket: Option<Ticket>,
}

impl Client {
    pub async fn write(&self, write: Write) -> Result<Written, Error> {
        self.write_batch(vec![write]).await.remove(0)
    }

    /// Gives a result for each write. Each is atomic, the whole is not, and those to one object
    /// apply in order. Each 10,000 writes or 2 MiB have the timeout to themselves.
    pub async fn write_many(&self, writes: Vec<Write>) -> Results {
        if fitting(&writes, Write::size_bytes) == writes.len() {
            return self.write_batch(writes).await;
        }
        let mut results = Vec::with_capacity(writes.len());
        let mut rest = writes.into_iter();
        while rest.len() > 0 {
            let count = fitting(rest.as_slice(), Write::size_bytes);
            results.extend(self.write_batch(rest.by_ref().take(count).collect()).await);
        }
        results
    }

    async fn write_batch(&self, writes: Vec<Write>) -> Results {
        let timeout = self.timeout.min(WRITE_TIMEOUT_MAX);
        match writes.len() {
            0 => Vec::new(),
            1..=SMALL_WRITES_MAX => merge::join(&self.writer.small, writes, timeout).await,
            _ => Box::pin(self.writer.courier.deliver(&writes, timeout, |_| {})).await,
        }
    }
}

impl Writer {
    pub fn start(routers: Arc<Routers>) -> Self {
        let courier = Arc::new(Courier {
            routers,
            sender: Sender::default(),
        });
        let (small, queue) = mpsc::unbounded_channel();
        tokio::spawn(merge::run(courier.clone(), queue));
        Self { courier, small }
    }

    pub fn begin(&self, link: &Link, deadline: Instant) -> Ticket {
        self.courier.begin(link, deadline)
    }
}

impl Courier {
    fn begin(&self, link: &Link, deadline: Instant) -> Ticket {
        self.sender.begin(link.cluster_ms(deadline))
    }

    /// Sends a batch until every write has its answer or the time is up. `pausing` sees the ledger
    /// before each further try.
    async fn deliver(
        &self,
        writes: &[Write],
        timeout: Duration,
        mut pausing: impl FnMut(&Ledger),
    ) -> Results {
        let deadline = Instant::now() + timeout;
        let mut backoff = Backoff::until(deadline);
        let mut ledger = Ledger::new(writes.len());
        let mut sending = Sending::new(writes);
        // A router that is cut off from the nodes must leave time for another.
        let mut patience = deadline - timeout / 2 * self.routers.are_several().into();
        loop {
            let link = self.routers.link(deadline).await;
            ledger.record(match &link {
                Ok(link) => self.send(link, &mut sending, patience, deadline).await,
                Err(error) => vec![Err(error.clone()); sending.writes],
            });
            let Some(setback) = ledger.setback() else {
                break;
            };
            if let Ok(link) = &link {
                self.routers.note(link, setback);
            }
            let asked = setback.retry_after();
            if let Some(rest) = ledger.regroup(writes) {
                if rest.is_empty() {
                    break;
                }
                sending = Sending::new(&rest);
            }
            pausing(&ledger);
            if !backoff.wait(asked).await {
                break;
            }
            patience = deadline;
        }
        ledger.finish()
    }

    async fn send(
        &self,
        link: &Link,
        sending: &mut Sending,
        patience: Instant,
        deadline: Instant,
    ) -> Results {
        let ticket = sending
            .ticket
            .get_or_insert_with(|| self.begin(link, deadline));
        let request = Request::Write(pb::WriteRequest {
            attempt: Some(ticket.attempt.into()),
            ..sending.request.clone()
        });
        // Dialling may have used up the patience.
        let patience = if patience > Instant::now() {
            patience
        } else {
            deadline
        };
        let results =
            link.call(request, patience)
                .await
                .and_then(|mut parts| match parts.pop() {
                    Some(Response::Write(response)) => wire::read_results(response, sending.writes)
                        .map_err(|cause| link.lost(cause)),
                    _ => Err(link.lost(MISMATCH)),
                });
        results.unwrap_or_else(|error| vec![Err(error); sending.writes])
    }
}

impl Sending {
    fn new(writes: &[Write]) -> Self {
        Self {
            request: wire::write_request(writes),
            writes: writes.len(),
            ticket: None,
        }
    }
}

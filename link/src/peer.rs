//! Keeps one node connected and greeted. This is the circuit breaker: a node has a session only
//! from a greeting that it answered until the first one that it did not.

use std::{convert::Infallible, future::poll_fn, sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use nearby_proto::{
    cluster::NodeId,
    pb::cluster::Frame,
    shard::{Answer, Failure, Trouble},
};
use tokio::{
    task::coop::consume_budget,
    time::{sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

use crate::{
    Greeting, Link, Local, Remote,
    dial::explain,
    frames::Inbox,
    metrics::METRICS,
    session::{Flight, Returned, Session},
};

const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

pub struct Peer {
    pub id: NodeId,
    pub address: String,
    /// `None` while the node is cut off.
    pub greeting: ArcSwapOption<Greeting>,
    connection: ArcSwapOption<Connection>,
    pub stop: CancellationToken,
}

struct Connection {
    remote: Remote,
    session: Arc<Session>,
}

impl Peer {
    pub fn start(link: Arc<Link>, id: NodeId, address: String) -> Arc<Self> {
        let peer = Arc::new(Self {
            id,
            address,
            greeting: ArcSwapOption::empty(),
            connection: ArcSwapOption::empty(),
            stop: link.stop.child_token(),
        });
        tokio::spawn(peer.clone().run(link));
        peer
    }

    pub fn is_up(&self) -> bool {
        self.greeting.load().is_some()
    }

    pub fn remote(&self) -> Option<Remote> {
        Some(self.connection.load().as_ref()?.remote.clone())
    }

    pub fn send(&self, link: &Link, flight: Flight) -> Result<(), Returned> {
        if let Some(connection) = &*self.connection.load() {
            return connection.session.send(flight);
        }
        let Some(local) = link.local_as(self.id) else {
            return Err(Box::new((flight, Trouble::NotLeader(None))));
        };
        let call = local.call(flight.shard, flight.request.clone(), flight.deadline);
        let (link, id) = (link.shared(), self.id);
        tokio::spawn(async move {
            let answer = timeout_at(flight.deadline.into(), call).await;
            let late = Failure::unknown(Trouble::TimedOut);
            link.settle(id, flight, answer.unwrap_or(Err(late)));
        });
        Ok(())
    }

    pub fn recall(&self, unwanted: impl FnMut(&Flight) -> bool) -> Vec<Flight> {
        let connection = self.connection.load();
        let recalled = connection.as_ref().map(|up| up.session.recall(unwanted));
        recalled.unwrap_or_default()
    }

    async fn run(self: Arc<Self>, link: Arc<Link>) {
        if let Some(local) = link.local_as(self.id) {
            let greeting = self.keep_greeting_locally(&link, &*local);
            self.stop.run_until_cancelled(greeting).await;
            return;
        }
        let mut complaint = String::new();
        loop {
            let session = Arc::new(Session::default());
            let conversation = self.converse(&link, &session);
            let ended = self.stop.run_until_cancelled(conversation).await;
            self.connection.store(None);
            let was_up = self.greeting.swap(None).is_some();
            for flight in session.close() {
                link.retry(self.id, flight, None);
            }
            let Some(Err(cause)) = ended else { return };
            METRICS.disconnects.inc_by(was_up.into());
            if was_up || cause != complaint {
                tracing::info!(node = %self.id, address = self.address, cause, "a node is unreachable");
                complaint = cause;
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn converse(&self, link: &Link, session: &Arc<Session>) -> Result<Infallible, String> {
        let reaching = link.dialer.reach(&self.address, Some(link.cluster_id));
        let mut remote = reaching.await?;
        let _cut_off = remote.cut_off.clone().drop_guard();
        let first = self.greet(link, &mut remote).await?;
        let requests = session.clone().frames(link.cluster_id);
        let answers = remote.open_stream(requests).await?;
        self.connection.store(Some(Arc::new(Connection {
            remote: remote.clone(),
            session: session.clone(),
        })));
        tracing::info!(node = %self.id, address = self.address, "connected to a node");
        link.hear(self, first);
        let greeting = async {
            loop {
                link.until_next_greeting().await;
                link.hear(self, self.greet(link, &mut remote).await?);
            }
        };
        tokio::select! {
            ended = greeting => ended,
            ended = self.receive(link, session, answers) => ended,
        }
    }

    async fn greet(&self, link: &Link, remote: &mut Remote) -> Result<Greeting, String> {
        let greeting = remote.greet(&link.hello()).await?;
        if greeting.node != self.id {
            return Err(format!("node {} has taken its address", greeting.node));
        }
        Ok(greeting)
    }

    async fn receive(
        &self,
        link: &Link,
        session: &Session,
        answers: Streaming<Frame>,
    ) -> Result<Infallible, String> {
        let mut inbox = Inbox::<_, Answer>::new(link.cluster_id, answers);
        loop {
            let message = poll_fn(|context| inbox.poll_message(context)).await;
            let (number, answer) = message.map_err(|status| explain(&status))?;
            if let Some(flight) = session.answered(number) {
                link.settle(self.id, flight, answer);
            }
            consume_budget().await;
        }
    }

    async fn keep_greeting_locally(&self, link: &Link, local: &dyn Local) {
        loop {
            link.hear(self, local.greet(&link.hello()));
            link.until_next_greeting().await;
        }
    }
}

//! Makes every connection to a node, and asks single questions over one.
//!
//! Errors are sentences for people to read: no caller acts on their kind.

use std::{error::Error, future::Future, time::Duration};

use futures::Stream;
use nearby_proto::{
    model,
    pb::cluster::{Frame, node_client::NodeClient},
    wire::root_cause,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::{
    Response, Status, Streaming,
    transport::{Channel, ClientTlsConfig, Endpoint},
};

use crate::{
    frames::{pack, unpack},
    messages::{Greeting, Hello, Operation, Outcome},
};

/// HTTP/2 settings for both ends. A greeting must find room while the stream's window is full.
pub const STREAM_WINDOW_BYTES: u32 = 4 << 20;
pub const CONNECTION_WINDOW_BYTES: u32 = 4 * STREAM_WINDOW_BYTES;
pub const H2_FRAME_BYTES: u32 = 256 << 10;
/// The largest single answer: a node's report with samples of a thousand shards.
pub(crate) const MESSAGE_BYTES_MAX: usize = 256 << 20;
/// A node that takes longer to accept a connection or to greet is cut off.
pub(crate) const SILENCE_MAX: Duration = Duration::from_millis(1500);

/// How to connect to nodes.
#[derive(Clone, Debug, Default)]
pub struct Dialer {
    pub tls: Option<ClientTlsConfig>,
}

/// A connection to one node.
#[derive(Clone, Debug)]
pub struct Remote {
    client: NodeClient<Channel>,
    cluster_id: u64,
    /// Ends the questions that wait for the node, once its circuit breaker has opened.
    pub(crate) cut_off: CancellationToken,
}

impl Dialer {
    /// A new connection to `HOST:PORT`.
    pub async fn connect(&self, address: &str) -> Result<Channel, String> {
        let endpoint = self.endpoint(address).map_err(|error| root_cause(&error))?;
        let connected = timeout(SILENCE_MAX, endpoint.connect()).await;
        let connected = connected.map_err(|_| "it does not accept a connection")?;
        connected.map_err(|error| root_cause(&error))
    }

    /// Connects to a node of this cluster, or without an id, of any.
    pub async fn reach(&self, address: &str, cluster_id: Option<u64>) -> Result<Remote, String> {
        let client = NodeClient::new(self.connect(address).await?);
        Ok(Remote {
            client: client.max_decoding_message_size(MESSAGE_BYTES_MAX),
            cluster_id: cluster_id.unwrap_or(0),
            cut_off: CancellationToken::new(),
        })
    }

    fn endpoint(&self, address: &str) -> Result<Endpoint, tonic::transport::Error> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))?
            .tcp_nodelay(true)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(H2_FRAME_BYTES);
        match &self.tls {
            Some(tls) => endpoint.tls_config(tls.clone()),
            None => Ok(endpoint),
        }
    }
}

impl Remote {
    /// Asks what only nodes understand: see [`Answers::consult`](crate::Answers::consult).
    pub async fn consult<A: DeserializeOwned>(
        mut self,
        question: &impl Serialize,
        within: Duration,
    ) -> Result<A, String> {
        let question = pack(self.cluster_id, question);
        answer(self.client.consult(question), within, &self.cut_off).await
    }

    pub(crate) async fn greet(&mut self, hello: &Hello) -> Result<Greeting, String> {
        let hello = pack(self.cluster_id, hello);
        answer(self.client.greet(hello), SILENCE_MAX, &self.cut_off).await
    }

    pub(crate) async fn operate(
        mut self,
        operation: &Operation,
        within: Duration,
    ) -> Result<Result<Outcome, model::Error>, String> {
        let question = pack(self.cluster_id, &(operation, within));
        answer(self.client.operate(question), within, &self.cut_off).await
    }

    pub(crate) async fn open_stream(
        &mut self,
        requests: impl Stream<Item = Frame> + Send + 'static,
    ) -> Result<Streaming<Frame>, String> {
        response(self.client.call(requests), SILENCE_MAX).await
    }
}

async fn answer<A: DeserializeOwned>(
    call: impl Future<Output = Result<Response<Frame>, Status>>,
    within: Duration,
    cut_off: &CancellationToken,
) -> Result<A, String> {
    let answered = cut_off.run_until_cancelled(response(call, within)).await;
    unpack(&answered.ok_or("it has stopped answering")??).map_err(|status| explain(&status))
}

async fn response<T>(
    call: impl Future<Output = Result<Response<T>, Status>>,
    within: Duration,
) -> Result<T, String> {
    match timeout(within, call).await {
        Ok(Ok(response)) => Ok(response.into_inner()),
        Ok(Err(status)) => Err(explain(&status)),
        Err(_) => Err("it does not answer".to_owned()),
    }
}

pub(crate) fn explain(status: &Status) -> String {
    match status.source() {
        Some(source) => root_cause(source),
        None if status.code() == tonic::Code::Unimplemented => {
            "it is not a node; give the --grpc address of `nearby node`".to_owned()
        }
        None => status.message().to_owned(),
    }
}

//! The Redis protocol, RESP2 and RESP3: Redis GEO as an adapter over the [`Router`].
//!
//! A key is a collection and a member is an object. Redis's sphere, rounding, reply shapes and
//! error texts apply here and nowhere else.
//!
//! Bytes pass from the `connection` through the `request` parser to the `session`, which hands
//! the frequent commands to a `pipeline` and runs the others one at a time.

mod arguments;
mod client;
mod command;
mod connection;
mod decimal;
mod geometry;
mod gets;
mod glob;
mod keys;
mod pipeline;
mod ranges;
mod reply;
mod request;
mod search;
mod search_syntax;
mod server;
mod session;
mod writes;

use std::{sync::Arc, time::Instant};

use nearby_proto::model::limits::TIMEOUT_DEFAULT;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{connection::Buffered, session::Session};
use crate::{Listener, Router};

/// Serves until `stop`, then lets each connection answer the commands that it has read.
pub async fn serve(mut listener: Listener, router: Router, stop: CancellationToken) {
    let connections = TaskTracker::new();
    let buffered = Arc::new(Buffered::default());
    let mut accepted = 0;
    while let Some(stream) = stop.run_until_cancelled(listener.accept()).await {
        accepted += 1;
        let session = Session::new(router.clone(), accepted);
        let (buffered, stop) = (buffered.clone(), stop.child_token());
        connections.spawn(async move {
            if let Err(error) = connection::serve(stream, session, &buffered, stop).await {
                tracing::debug!(%error, "a RESP connection failed");
            }
        });
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

/// The deadline of a call that starts now. RESP has no way to choose one.
fn deadline() -> Instant {
    Instant::now() + TIMEOUT_DEFAULT
}

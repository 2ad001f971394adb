//! Runs HTTP/1.1 on each connection. One that sends no request for a while is closed, so silent
//! clients cannot keep the listener's slots.

use std::{pin::pin, time::Duration};

use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::Listener;

/// Longer than the minute for which common proxies keep an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
const HEAD_BYTES_MAX: usize = 128 << 10;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn serve(mut listener: Listener, routes: axum::Router, stop: CancellationToken) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(HEAD_BYTES_MAX);
    // Without this, axum would build each handler's service again for every request.
    let service = TowerToHyperService::new(routes.with_state(()));
    let connections = TaskTracker::new();
    while let Some(stream) = stop.run_until_cancelled(listener.accept()).await {
        let connection = http.serve_connection(TokioIo::new(stream), service.clone());
        let stop = stop.child_token();
        connections.spawn(async move {
            let mut connection = pin!(connection);
            if stop.run_until_cancelled(&mut connection).await.is_none() {
                connection.as_mut().graceful_shutdown();
                _ = timeout(DRAIN_TIMEOUT, connection).await;
            }
        });
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

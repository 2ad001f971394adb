//! `/healthz`, `/readyz` and `/metrics`.
//!
//! Health is local: a process that answers is healthy, so nothing restarts it for its peers'
//! troubles. Readiness says whether it should be given requests.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use axum::{
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use nearby_proto::cluster::Cluster;
use prometheus::{TEXT_FORMAT, TextEncoder};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::process::announce;

const READY_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Probes {
    subject: Arc<ArcSwapOption<Arc<dyn Cluster>>>,
    stop: CancellationToken,
}

impl Probes {
    pub fn new(stop: CancellationToken) -> Self {
        Self {
            subject: Arc::default(),
            stop,
        }
    }

    /// From now on the process is ready when this is.
    pub fn follow(&self, subject: Arc<dyn Cluster>) {
        self.subject.store(Some(Arc::new(subject)));
    }

    /// Prints `ready` when it first is.
    pub fn announce_when_ready(&self) {
        let probes = self.clone();
        tokio::spawn(async move {
            while !probes.is_ready() {
                sleep(READY_PAUSE).await;
            }
            tracing::info!("ready");
            announce("ready");
        });
    }

    pub fn routes(&self) -> axum::Router {
        axum::Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .with_state(self.clone())
    }

    fn is_ready(&self) -> bool {
        let subject = self.subject.load();
        !self.stop.is_cancelled() && subject.as_ref().is_some_and(|subject| subject.is_ready())
    }
}

async fn readiness(State(probes): State<Probes>) -> (StatusCode, &'static str) {
    match probes.is_ready() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}

async fn metrics() -> Response {
    match TextEncoder::new().encode_to_string(&prometheus::gather()) {
        Ok(text) => ([(CONTENT_TYPE, TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

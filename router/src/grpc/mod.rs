//! The gRPC front end: `nearby.v1`, with health checks and reflection.
//!
//! It only converts and forwards; [`Router`] decides. A token is checked before the request's body
//! is read. Health and reflection need none.

mod operations;
mod service;
mod session;
mod timeout;

use std::time::Duration;

use nearby_proto::{
    model::{Error, ErrorKind},
    pb::v1::{
        DESCRIPTORS,
        nearby_server::{NearbyServer, SERVICE_NAME},
    },
    wire::REQUEST_BYTES_MAX,
};
use tokio::time::{interval, sleep};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Status, service::interceptor::InterceptedService, transport::Server};
use tonic_health::{ServingStatus, server::HealthReporter};

use self::service::Service;
use crate::{Listener, Router};

const STREAMS_PER_CONNECTION_MAX: u32 = 1024;
/// The windows let a client keep a few full batches on their way.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 8 << 20;
const FRAME_BYTES_MAX: u32 = 256 << 10;
/// Frees the connection of a client that has vanished.
const PING_EVERY: Duration = Duration::from_secs(30);
const HEALTH_EVERY: Duration = Duration::from_millis(500);
/// How long running calls may take to end after a stop.
const DRAIN: Duration = Duration::from_secs(6);

/// Serves until `stop` is cancelled and the running calls have ended.
pub async fn serve(listener: Listener, router: Router, stop: CancellationToken) {
    let (reporter, health) = tonic_health::server::health_reporter();
    let mut reported = None;
    report_health(&reporter, &mut reported, router.is_ready()).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let api = NearbyServer::new(Service { stop: stop.clone() })
        .max_decoding_message_size(REQUEST_BYTES_MAX);
    let gate = router.clone();
    let serving = Server::builder()
        .max_concurrent_streams(STREAMS_PER_CONNECTION_MAX)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES_MAX)
        .http2_keepalive_interval(Some(PING_EVERY))
        .add_service(InterceptedService::new(api, move |r| login(&gate, r)))
        .add_service(health)
        .add_service(reflection().build_v1().expect("valid descriptors"))
        .add_service(reflection().build_v1alpha().expect("valid descriptors"))
        .serve_with_incoming_shutdown(listener.into_stream(), stop.cancelled());

    let watching = async {
        let mut ticks = interval(HEALTH_EVERY);
        while stop.run_until_cancelled(ticks.tick()).await.is_some() {
            report_health(&reporter, &mut reported, router.is_ready()).await;
        }
        report_health(&reporter, &mut reported, false).await;
        sleep(DRAIN).await;
    };
    tokio::select! {
        served = serving => served.expect("accepting never fails"),
        () = watching => tracing::warn!("some gRPC calls did not end in time"),
    }
}

/// Hands the call the router that acts for its token.
fn login(router: &Router, mut request: Request<()>) -> Result<Request<()>, Status> {
    let metadata = request.metadata();
    // Only browsers send this, and a web page must not drive a listener that trusts its host.
    if metadata.contains_key("origin") {
        return Err(Error::new(ErrorKind::Forbidden, "web pages must use the HTTP API").into());
    }
    let header = metadata.get("authorization");
    let router = router.login_bearer(header.and_then(|value| value.to_str().ok()))?;
    request.extensions_mut().insert(router);
    Ok(request)
}

/// Watchers are sent every status that is set, so only a change is.
async fn report_health(reporter: &HealthReporter, reported: &mut Option<bool>, is_ready: bool) {
    if reported.replace(is_ready) == Some(is_ready) {
        return;
    }
    let status = match is_ready {
        true => ServingStatus::Serving,
        false => ServingStatus::NotServing,
    };
    for service in ["", SERVICE_NAME] {
        reporter.set_service_status(service, status).await;
    }
}

/// It has no kind, since it says nothing about the writes that are still on their way.
fn shutting_down() -> Status {
    Status::unavailable("the router is shutting down")
}

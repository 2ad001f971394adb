//! The HTTP/JSON front end, and the map console.
//!
//! Handlers only parse, call the [`Router`] and format. A request that does not fit the OpenAPI
//! document gets 400; one that fits it but means nothing gets 422. Both name the field.

mod cluster;
mod collections;
mod connections;
mod console;
mod extract;
mod objects;
mod openapi;
mod origin;
mod question;
mod reply;
mod search;
mod shapes;
mod strict;
mod writes;

use axum::{
    http::{Method, StatusCode, Uri},
    routing::{get, post, put},
};
use nearby_proto::model::{Error, ErrorKind};
use tokio_util::sync::CancellationToken;

use self::reply::Failure;
pub use self::{console::Tiles, origin::Origin};
use crate::{Listener, Router};

/// How the HTTP front end treats browsers.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The origins whose pages may call the API.
    pub allowed_origins: Vec<Origin>,
    /// A street map for the console.
    pub tiles: Option<Tiles>,
    /// Whom the street map is by.
    pub tile_credit: Option<String>,
}

/// Serves the API under `/v1`, its OpenAPI document, the console at `/`, and the `extra` routes,
/// which need no token. After `stop`, it answers the requests that it has begun.
pub async fn serve(
    listener: Listener,
    router: Router,
    settings: Settings,
    extra: axum::Router,
    stop: CancellationToken,
) {
    let console = console::routes(settings.tiles, settings.tile_credit);
    let needs_token = router.needs_token();
    let routes = api().merge(console).with_state(router).merge(extra);
    let routes = (routes.fallback(unknown_path)).method_not_allowed_fallback(unknown_method);
    let policy = origin::Policy::new(listener.address(), settings.allowed_origins, needs_token);
    connections::serve(listener, policy.guard(routes), stop).await;
}

/// Serves routes that need no token, such as a node's probes and metrics.
pub async fn serve_routes(listener: Listener, routes: axum::Router, stop: CancellationToken) {
    let policy = origin::Policy::new(listener.address(), Vec::new(), false);
    connections::serve(listener, policy.guard(routes), stop).await;
}

fn api() -> axum::Router<Router> {
    let collection = axum::Router::new()
        .route("/", get(collections::describe).delete(collections::remove))
        .route("/expiry", put(collections::expire))
        .route("/objects", get(objects::scan).post(writes::batch))
        .route(
            "/objects/{id}",
            get(objects::get)
                .put(writes::put)
                .patch(writes::update)
                .delete(writes::delete),
        )
        .route("/lookup", post(objects::lookup))
        .route("/distance", get(objects::distance))
        .route("/search", get(search::by_query).post(search::by_body))
        .route("/searches", post(search::many))
        .route(
            "/count",
            get(search::count_by_query).post(search::count_by_body),
        );
    axum::Router::new()
        .route("/v1/collections", get(collections::list))
        .nest("/v1/collections/{collection}", collection)
        .route("/v1/cells", get(cluster::cells))
        .route("/v1/status", get(cluster::status))
        .route("/v1/slowlog", get(cluster::slow_log))
        .route("/v1/cluster/decommission", post(cluster::decommission))
        .route("/v1/cluster/split", post(cluster::split))
        .route("/openapi.json", get(openapi::document))
}

async fn unknown_path(uri: Uri) -> Failure {
    let message = format!("nothing is at {}; /openapi.json lists the API", uri.path());
    Error::new(ErrorKind::NotFound, message).into()
}

async fn unknown_method(method: Method, uri: Uri) -> Failure {
    let message = format!("{} does not take {method}", uri.path());
    Failure(
        StatusCode::METHOD_NOT_ALLOWED,
        Error::new(ErrorKind::Invalid, message),
    )
}

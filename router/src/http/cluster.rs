//! The cluster's state, its slow requests, and the orders that change its shape.

use nearby_proto::wire::{self, blame};
use nearby_proto::{cluster::Order, name::to_text};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    extract::{Body, Caller, Params, bounded},
    question::List,
    reply::{self, Reply},
    shapes,
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Decommission {
    /// The node's advertised address, or its id.
    node: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Split {
    /// A cell of the routing grid, such as `h3:841fb47ffffffff`.
    #[schema(example = "h3:841fb47ffffffff")]
    cell: String,
}

#[derive(Serialize, ToSchema)]
pub struct SlowLog {
    /// Newest first.
    requests: Vec<SlowRequest>,
}

#[derive(Serialize, ToSchema)]
pub struct SlowRequest {
    id: u64,
    /// When it ended, in Unix time.
    at_ms: u64,
    took_ms: f64,
    operation: &'static str,
    collection: String,
    /// Its size and shape. It never holds a position, an id or an attribute's value.
    detail: String,
    /// The name of the token that made it.
    token: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CellsParams {
    /// Cells of any grid, with commas between them.
    #[param(value_type = String, min_length = 1, example = "h3:841fb47ffffffff")]
    cells: List<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Outline {
    cell: String,
    /// The corners as `[lon, lat]`, counter-clockwise.
    corners: Vec<[f64; 2]>,
}

#[derive(Serialize, ToSchema)]
pub struct Outlines {
    cells: Vec<Outline>,
}

/// Draw cells, such as those that an explanation lists
#[utoipa::path(
    get, path = "/v1/cells", tag = "cluster", params(CellsParams),
    responses((status = 200, description = "The outline of each cell.", body = Outlines))
)]
pub async fn cells(_: Caller, Params(params): Params<CellsParams>) -> Reply {
    bounded("cells", params.cells.0.len())?;
    let outlines = wire::cells(&params.cells.0)?
        .into_iter()
        .map(|cell| Outline {
            cell: cell.to_string(),
            corners: Vec::from_iter(cell.boundary().iter().map(|at| [at.lon(), at.lat()])),
        });
    reply::json(&Outlines {
        cells: outlines.collect(),
    })
}

/// Describe the cluster
#[utoipa::path(
    get, path = "/v1/status", tag = "cluster",
    responses((status = 200, description = "What `nearby status --format json` prints.",
        body = shapes::Status))
)]
pub async fn status(caller: Caller) -> Reply {
    reply::json(&caller.router.status(caller.deadline()).await?)
}

/// List this router's slow requests
#[utoipa::path(
    get, path = "/v1/slowlog", operation_id = "slowLog", tag = "cluster",
    responses((status = 200, description = "The latest slow requests.", body = SlowLog))
)]
pub async fn slow_log(caller: Caller) -> Reply {
    let entries = caller.router.slow_log()?.entries();
    let requests = entries.into_iter().map(|entry| SlowRequest {
        id: entry.id,
        at_ms: entry.at_ms,
        took_ms: entry.took.as_secs_f64() * 1e3,
        operation: entry.operation(),
        collection: to_text(entry.collection()).into(),
        detail: entry.detail(),
        token: entry.token.to_string(),
    });
    reply::json(&SlowLog {
        requests: requests.collect(),
    })
}

/// Move every replica off a node, then remove it
#[utoipa::path(
    post, path = "/v1/cluster/decommission", tag = "cluster", request_body = Decommission,
    responses((status = 200, description = "How far it has come. Repeat the call until `done`.",
        body = shapes::Progress))
)]
pub async fn decommission(caller: Caller, Body(request): Body<Decommission>) -> Reply {
    administer(caller, Order::Decommission(request.node)).await
}

/// Split a cell into finer ones
#[utoipa::path(
    post, path = "/v1/cluster/split", tag = "cluster", request_body = Split,
    responses((status = 200, description = "How far it has come. Repeat the call until `done`.",
        body = shapes::Progress))
)]
pub async fn split(caller: Caller, Body(request): Body<Split>) -> Reply {
    let cell = request.cell.parse().map_err(blame("cell"))?;
    administer(caller, Order::Split(cell)).await
}

async fn administer(caller: Caller, order: Order) -> Reply {
    reply::json(&caller.router.administer(order, caller.deadline()).await?)
}

//! Lists, describes, expires and drops collections.

use axum::{http::StatusCode, response::IntoResponse};
use nearby_proto::{
    json::Json,
    name::{from_text, to_text},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    extract::{Body, Caller, CollectionPath, Names, Params, bounded},
    reply::{self, Reply},
    shapes,
};

const PAGE_DEFAULT: usize = 1000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListParams {
    /// Starts after this name: the `next` of the page before.
    after: Option<String>,
    /// The most names to return; 1,000 by default.
    #[param(minimum = 1, maximum = 10000)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub struct Collections {
    collections: Vec<String>,
    /// Present if more may follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Dropped {
    /// Whether it had objects.
    existed: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CollectionExpiry {
    /// When the whole collection is dropped, in Unix time. `null` means never.
    #[serde(deserialize_with = "super::strict::whole")]
    #[schema(required)]
    expires_at_ms: Option<u64>,
}

/// List collections
#[utoipa::path(
    get, path = "/v1/collections", operation_id = "listCollections", tag = "collections",
    params(ListParams),
    responses((status = 200, description = "Those that the token may read, sorted.",
        body = Collections))
)]
pub async fn list(caller: Caller, Params(params): Params<ListParams>) -> Reply {
    let limit = bounded("limit", params.limit.unwrap_or(PAGE_DEFAULT))?;
    let after = params.after.as_deref().map(from_text);
    let names = (caller.router.collections(after, limit, caller.deadline())).await?;
    let collections: Vec<String> = names.iter().map(|name| to_text(name).into()).collect();
    reply::json(&Collections {
        next: collections.get(limit - 1).cloned(),
        collections,
    })
}

/// Describe a collection
#[utoipa::path(
    get, path = "/v1/collections/{collection}", operation_id = "describeCollection",
    tag = "collections", params(CollectionPath),
    responses((status = 200, description = "Its size. One that was never written is empty.",
        body = shapes::Collection))
)]
pub async fn describe(caller: Caller, Names(path): Names<CollectionPath>) -> Reply {
    let info = (caller.router.collection(path.id(), caller.deadline())).await?;
    reply::json(&Json(&info))
}

/// Drop a collection
#[utoipa::path(
    delete, path = "/v1/collections/{collection}", operation_id = "dropCollection",
    tag = "collections", params(CollectionPath),
    responses((status = 200, description = "It is empty now.", body = Dropped))
)]
pub async fn remove(caller: Caller, Names(path): Names<CollectionPath>) -> Reply {
    let dropped = (caller.router).drop_collection(path.id(), None, caller.deadline());
    reply::json(&Dropped {
        existed: dropped.await?,
    })
}

/// Set or clear a collection's expiry
#[utoipa::path(
    put, path = "/v1/collections/{collection}/expiry", operation_id = "expireCollection",
    tag = "collections", params(CollectionPath), request_body = CollectionExpiry,
    responses((status = 204, description = "Done."))
)]
pub async fn expire(
    caller: Caller,
    Names(path): Names<CollectionPath>,
    Body(expiry): Body<CollectionExpiry>,
) -> Reply {
    (caller.router)
        .expire_collection(path.id(), expiry.expires_at_ms, caller.deadline())
        .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

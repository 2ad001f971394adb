//! The OpenAPI document, made from the handlers and their types.

use std::sync::LazyLock;

use serde_json::{Value, json};
use utoipa::OpenApi;

use super::{
    cluster, collections,
    extract::{TIMEOUT_HEADER, TIMEOUT_MAX_MS},
    objects, question,
    reply::{self, Reply},
    search, shapes, writes,
};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "nearby",
        description = "What is near here? Coordinates are WGS84 degrees, and times are \
            milliseconds since the Unix epoch."
    ),
    paths(
        search::by_query,
        search::by_body,
        search::many,
        search::count_by_query,
        search::count_by_body,
        objects::get,
        objects::lookup,
        objects::scan,
        objects::distance,
        writes::put,
        writes::update,
        writes::delete,
        writes::batch,
        collections::list,
        collections::describe,
        collections::remove,
        collections::expire,
        cluster::cells,
        cluster::status,
        cluster::slow_log,
        cluster::decommission,
        cluster::split,
    ),
    components(schemas(shapes::Failure, reply::Format, question::Consistency, question::Earth))
)]
struct Api;

/// What any operation may answer.
const FAILURES: [(u16, &str); 12] = [
    (400, "The request does not fit this document."),
    (401, "The token is missing or unknown."),
    (403, "The token does not allow this."),
    (404, "Something that the request names does not exist."),
    (408, "The body took too long to arrive."),
    (409, "The request id or the cluster's state forbids this."),
    (413, "The body is too large."),
    (422, "The request fits this document but means nothing."),
    (
        429,
        "Overloaded, or over the token's rate. See Retry-After.",
    ),
    (503, "A shard could not be reached. Nothing changed."),
    (504, "The write may have been applied, or may yet be."),
    (507, "Memory, a disk or the table of request ids is full."),
];

pub async fn document() -> Reply {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(build);
    reply::json(&*DOCUMENT)
}

/// Adds what all operations share.
fn build() -> Value {
    let mut document = serde_json::to_value(Api::openapi()).expect("it has only text keys");
    document["security"] = json!([{"token": []}, {}]);
    let components = &mut document["components"];
    components["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer"}});
    let failure = json!({"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}});
    for (status, description) in FAILURES {
        let response = json!({"description": description, "content": failure});
        components["responses"][status.to_string()] = response;
    }
    for path in members(&mut document["paths"]) {
        for operation in members(path) {
            for (status, _) in FAILURES {
                let shared = json!({"$ref": format!("#/components/responses/{status}")});
                operation["responses"][status.to_string()] = shared;
            }
        }
        path["parameters"] = json!([{
            "name": TIMEOUT_HEADER,
            "in": "header",
            "description": "How long the request may take; 5,000 by default.",
            "schema": {"type": "integer", "minimum": 1, "maximum": TIMEOUT_MAX_MS},
        }]);
    }
    document
}

fn members(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    object
        .as_object_mut()
        .into_iter()
        .flat_map(|o| o.values_mut())
}

//! Schemas of the answers that `nearby_proto::json` writes, for the OpenAPI document.

#![expect(dead_code, reason = "these types describe JSON and are never built")]

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

/// An attribute's value.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Scalar {
    Bool(bool),
    Number(f64),
    Text(String),
}

/// An attribute's value, or `null` for none.
#[derive(Serialize, ToSchema)]
pub struct Setting(Option<Scalar>);

#[derive(Serialize, ToSchema)]
pub struct Failure {
    error: Problem,
}

#[derive(Serialize, ToSchema)]
struct Problem {
    kind: Kind,
    message: String,
    /// The part of the request that is at fault, such as `writes[3].put.lat`.
    field: Option<String>,
    retry_after_ms: Option<u64>,
}

/// A failed write was not applied, unless this is `outcome_unknown`.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Invalid,
    NotFound,
    Conflict,
    Unauthenticated,
    Forbidden,
    Overloaded,
    Full,
    Unavailable,
    OutcomeUnknown,
}

#[derive(Serialize, ToSchema)]
pub struct StoredObject {
    id: String,
    lat: f64,
    lon: f64,
    attributes: BTreeMap<String, Scalar>,
    written_at_ms: u64,
    observed_at_ms: Option<u64>,
    expires_at_ms: Option<u64>,
    /// Given by a stored search.
    score: Option<f64>,
}

#[derive(Serialize, ToSchema)]
pub struct Page {
    objects: Vec<StoredObject>,
    /// The cursor of the next page. The last page has none.
    next: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct Hit {
    id: String,
    lat: f64,
    lon: f64,
    distance_m: f64,
    attributes: BTreeMap<String, Scalar>,
    written_at_ms: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Hits {
    hits: Vec<Hit>,
    /// The cursor of the next page. Present when the limit was reached.
    next: Option<String>,
    gaps: Option<Vec<Gap>>,
    explanation: Option<Explanation>,
}

/// A shard that a partial answer lacks.
#[derive(Serialize, ToSchema)]
struct Gap {
    shard: u16,
    /// Its cells in the area. Empty if they are too many to list.
    cells: Vec<String>,
    cause: String,
}

#[derive(Serialize, ToSchema)]
struct Explanation {
    took_ms: f64,
    asked: Vec<Asked>,
}

/// One question to one shard.
#[derive(Serialize, ToSchema)]
struct Asked {
    round: u32,
    shard: u16,
    node: String,
    cells: Vec<String>,
    candidates: u64,
    hits: u64,
    took_ms: f64,
}

#[derive(Serialize, ToSchema)]
pub struct Counts {
    count: u64,
    bins: Vec<Bin>,
    gaps: Option<Vec<Gap>>,
}

#[derive(Serialize, ToSchema)]
struct Bin {
    cell: Option<String>,
    /// Absent for the objects that lack the attribute.
    group: Option<Scalar>,
    count: u64,
}

/// A GeoJSON Feature: an object's point and attributes, or a bin's cell and count.
#[derive(Serialize, ToSchema)]
pub struct Feature {
    r#type: String,
    id: Option<String>,
    #[schema(value_type = Option<Object>)]
    geometry: (),
    #[schema(value_type = Object)]
    properties: (),
}

/// A GeoJSON FeatureCollection. It also has the other members of the JSON form, such as `next`.
#[derive(Serialize, ToSchema)]
pub struct Features {
    r#type: String,
    features: Vec<Feature>,
}

#[derive(Serialize, ToSchema)]
pub struct Written {
    outcome: Outcome,
    /// Where the object was before.
    previous: Option<Position>,
}

/// After `exists`, `missing` and `outdated`, nothing has changed.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Created,
    Updated,
    Deleted,
    Exists,
    Missing,
    Outdated,
}

#[derive(Serialize, ToSchema)]
struct Position {
    lat: f64,
    lon: f64,
}

#[derive(Serialize, ToSchema)]
pub struct Collection {
    objects: u64,
    /// The memory that one replica of it takes.
    memory_bytes: u64,
    expires_at_ms: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct WriteResults {
    results: Vec<WriteResult>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum WriteResult {
    Written(Written),
    Failure(Failure),
}

#[derive(Serialize, ToSchema)]
pub struct SearchResults {
    results: Vec<SearchResult>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum SearchResult {
    Hits(Hits),
    Features(Features),
    Failure(Failure),
}

#[derive(Serialize, ToSchema)]
pub struct LookupResults {
    results: Vec<Option<LookupResult>>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum LookupResult {
    StoredObject(StoredObject),
    Failure(Failure),
}

/// The main fields. Nodes are named by address.
#[derive(Serialize, ToSchema)]
pub struct Status {
    cluster_id: String,
    grid: String,
    objects: u64,
    /// Every group has a leader, and all its replicas are up.
    healthy: bool,
    /// Healthy, and no move or split is running or due.
    settled: bool,
    nodes: Vec<NodeStatus>,
    shards: Vec<ShardStatus>,
}

#[derive(Serialize, ToSchema)]
struct NodeStatus {
    id: String,
    address: String,
    /// `active`, `draining` or `dead`.
    state: String,
    up: bool,
    replicas: u32,
    leaders: u32,
    memory_bytes: u64,
    disk_bytes: u64,
}

#[derive(Serialize, ToSchema)]
struct ShardStatus {
    id: u16,
    leader: Option<String>,
    objects: u64,
    operations_per_s: f64,
}

#[derive(Serialize, ToSchema)]
pub struct Progress {
    done: bool,
    /// Replicas still on the node, or steps left of the split.
    remaining: u32,
    detail: String,
}

//! Puts, updates and deletes, alone or in a batch.

use nearby_proto::{
    json::{self, Json},
    model::{self, Change, Error, Expiry, Id, Key, Put, Update, Write},
};
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use super::{
    extract::{self, Body, Caller, CollectionPath, Names, ObjectPath, Params, bounded},
    question::point,
    reply::{self, Item, Reply},
    shapes,
    strict::Keyed,
};

/// Creates or moves an object.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"lat": 48.8584, "lon": 2.2945, "attributes": {"status": "free"}}))]
pub struct PutRequest {
    #[schema(minimum = -90, maximum = 90)]
    lat: f64,
    #[schema(minimum = -180, maximum = 180)]
    lon: f64,
    /// Replaces all attributes. Without it, the stored ones stay.
    #[schema(value_type = Option<BTreeMap<String, shapes::Setting>>)]
    attributes: Option<Map<String, Value>>,
    /// Expires the object this long after the write. Without it, a stored expiry stays.
    #[schema(minimum = 1)]
    #[serde(default, deserialize_with = "super::strict::whole")]
    ttl_ms: Option<u64>,
    /// Removes a stored expiry.
    persist: Option<bool>,
    condition: Option<Condition>,
    /// Makes the write take effect once, however often it is sent within a day.
    request_id: Option<String>,
    /// When it happened at its source, in Unix time. A write older than the last is ignored.
    #[serde(default, deserialize_with = "super::strict::whole")]
    observed_at_ms: Option<u64>,
}

/// Changes an object without moving it.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"attributes": {"status": "busy", "note": null}}))]
pub struct UpdateRequest {
    /// Sets these attributes, and removes those given as `null`. Others stay.
    #[schema(value_type = Option<BTreeMap<String, shapes::Setting>>)]
    attributes: Option<Map<String, Value>>,
    /// As for a put.
    #[schema(minimum = 1)]
    #[serde(default, deserialize_with = "super::strict::whole")]
    ttl_ms: Option<u64>,
    persist: Option<bool>,
    request_id: Option<String>,
    #[serde(default, deserialize_with = "super::strict::whole")]
    observed_at_ms: Option<u64>,
}

#[derive(Deserialize, ToSchema, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeleteRequest {
    /// As for a put.
    request_id: Option<String>,
    #[serde(default, deserialize_with = "super::strict::whole")]
    observed_at_ms: Option<u64>,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    #[default]
    Always,
    IfAbsent,
    IfPresent,
}

/// Each write is atomic; the batch is not. Writes to one object apply in order.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"writes": [
    {"id": "ada", "put": {"lat": 48.8584, "lon": 2.2945}}, {"id": "bob", "delete": {}}
]}))]
pub struct Batch {
    #[schema(min_items = 1, max_items = 10000, value_type = Vec<BatchWrite>)]
    writes: Vec<Keyed<BatchWrite>>,
}

/// An id, and one of `put`, `update` and `delete`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BatchWrite {
    #[schema(min_length = 1)]
    id: String,
    #[schema(value_type = Option<PutRequest>)]
    put: Option<Keyed<PutRequest>>,
    #[schema(value_type = Option<UpdateRequest>)]
    update: Option<Keyed<UpdateRequest>>,
    #[schema(value_type = Option<DeleteRequest>)]
    delete: Option<Keyed<DeleteRequest>>,
}

impl PutRequest {
    fn write(self, key: Key) -> Result<Write, Error> {
        let put = Put {
            point: point(self.lat, self.lon)?,
            attributes: self.attributes.as_ref().map(json::attributes).transpose()?,
            expiry: expiry(self.ttl_ms, self.persist)?,
            condition: match self.condition.unwrap_or_default() {
                Condition::Always => model::Condition::Always,
                Condition::IfAbsent => model::Condition::IfAbsent,
                Condition::IfPresent => model::Condition::IfPresent,
            },
        };
        write(key, Change::Put(put), self.request_id, self.observed_at_ms)
    }
}

impl UpdateRequest {
    fn write(self, key: Key) -> Result<Write, Error> {
        let attributes = self.attributes.unwrap_or_default();
        let nulls = attributes.iter().filter(|(_, value)| value.is_null());
        let change = Change::Update(Box::new(Update {
            set: json::attributes(&attributes)?,
            remove: nulls.map(|(name, _)| name.clone()).collect(),
            expiry: expiry(self.ttl_ms, self.persist)?,
        }));
        write(key, change, self.request_id, self.observed_at_ms)
    }
}

impl DeleteRequest {
    fn write(self, key: Key) -> Result<Write, Error> {
        write(key, Change::Delete, self.request_id, self.observed_at_ms)
    }
}

impl BatchWrite {
    fn write(self, collection: &Id) -> Result<Write, Error> {
        let key = Key::new(collection, extract::id("id", &self.id)?);
        let (name, write) = match (self.put, self.update, self.delete) {
            (Some(Keyed(put)), None, None) => ("put", put.write(key)),
            (None, Some(Keyed(update)), None) => ("update", update.write(key)),
            (None, None, Some(Keyed(delete))) => ("delete", delete.write(key)),
            _ => return Err(Error::invalid("put", "give one of put, update and delete")),
        };
        write.map_err(|error| reply::within(name, error))
    }
}

fn write(
    key: Key,
    change: Change,
    request_id: Option<String>,
    observed_at_ms: Option<u64>,
) -> Result<Write, Error> {
    let request_id = request_id.map(|id| extract::id("request_id", &id));
    Ok(Write {
        key,
        change,
        request_id: request_id.transpose()?,
        observed_at_ms,
    })
}

fn expiry(ttl_ms: Option<u64>, persist: Option<bool>) -> Result<Expiry, Error> {
    match (ttl_ms, persist.unwrap_or_default()) {
        (None, false) => Ok(Expiry::Keep),
        (None, true) => Ok(Expiry::Never),
        (Some(0), _) => Err(Error::invalid("ttl_ms", "it must be at least 1")),
        (Some(ttl_ms), false) => Ok(Expiry::AfterMs(ttl_ms)),
        (Some(_), true) => Err(Error::invalid("persist", "give it or ttl_ms, not both")),
    }
}

async fn one(caller: Caller, write: Write) -> Reply {
    let mut results = (caller.router.write(vec![write], None, caller.deadline())).await;
    reply::json(&Json(&results.remove(0)?))
}

/// Create or move an object
#[utoipa::path(
    put, path = "/v1/collections/{collection}/objects/{id}", tag = "objects",
    params(ObjectPath), request_body = PutRequest,
    responses((status = 200, description = "What the write did.", body = shapes::Written))
)]
pub async fn put(
    caller: Caller,
    Names(path): Names<ObjectPath>,
    Body(request): Body<PutRequest>,
) -> Reply {
    one(caller, request.write(path.key())?).await
}

/// Change an object's attributes or expiry
#[utoipa::path(
    patch, path = "/v1/collections/{collection}/objects/{id}", tag = "objects",
    params(ObjectPath), request_body = UpdateRequest,
    responses((status = 200, description = "What the write did.", body = shapes::Written))
)]
pub async fn update(
    caller: Caller,
    Names(path): Names<ObjectPath>,
    Body(request): Body<UpdateRequest>,
) -> Reply {
    one(caller, request.write(path.key())?).await
}

/// Delete an object
#[utoipa::path(
    delete, path = "/v1/collections/{collection}/objects/{id}", tag = "objects",
    params(ObjectPath, DeleteRequest),
    responses((status = 200, description = "What the write did.", body = shapes::Written))
)]
pub async fn delete(
    caller: Caller,
    Names(path): Names<ObjectPath>,
    Params(request): Params<DeleteRequest>,
) -> Reply {
    one(caller, request.write(path.key())?).await
}

/// Write many objects
#[utoipa::path(
    post, path = "/v1/collections/{collection}/objects", operation_id = "writeMany",
    tag = "objects", params(CollectionPath), request_body = Batch,
    responses((status = 200, description = "An outcome or an error for each write.",
        body = shapes::WriteResults))
)]
pub async fn batch(
    caller: Caller,
    Names(path): Names<CollectionPath>,
    Body(batch): Body<Batch>,
) -> Reply {
    let collection = path.id();
    let mut writes = Vec::with_capacity(bounded("writes", batch.writes.len())?);
    for (at, Keyed(write)) in batch.writes.into_iter().enumerate() {
        let write = write.write(&collection);
        writes.push(write.map_err(|error| reply::within(&format!("writes[{at}]"), error))?);
    }
    let results = caller.router.write(writes, None, caller.deadline()).await;
    reply::unless_refused(&results)?;
    let items = results.iter().map(|result| Item(result.as_ref().map(Json)));
    Ok(reply::results(items))
}

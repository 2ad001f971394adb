//! Reads objects by id, and scans a collection.

use nearby_proto::{
    json::{Feature, Json},
    model::{Error, ErrorKind, Key, ScanPage},
    name::from_text,
};
use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};
use utoipa::{IntoParams, ToSchema};

use super::{
    extract::{self, Body, Caller, CollectionPath, Names, ObjectPath, Params, bounded},
    question::{Consistency, Earth},
    reply::{self, Format, Item, Reply, features},
    shapes,
};

const PAGE_DEFAULT: usize = 1000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct GetParams {
    consistency: Option<Consistency>,
    format: Option<Format>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Lookup {
    #[schema(min_items = 1, max_items = 10000)]
    ids: Vec<String>,
    consistency: Option<Consistency>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ScanParams {
    /// The `next` of the page before.
    #[serde(default, deserialize_with = "super::strict::whole")]
    cursor: Option<u64>,
    /// About how many objects to return; 1,000 by default. A page before the last may be empty.
    #[param(minimum = 1, maximum = 10000)]
    limit: Option<usize>,
    consistency: Option<Consistency>,
    format: Option<Format>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DistanceParams {
    /// The id of one object.
    #[param(min_length = 1, example = "ada")]
    from: String,
    /// The id of the other.
    #[param(min_length = 1, example = "ada")]
    to: String,
    earth: Option<Earth>,
    consistency: Option<Consistency>,
}

#[derive(Serialize, ToSchema)]
pub struct Apart {
    distance_m: f64,
}

struct Page(ScanPage, Format);

/// Get an object
#[utoipa::path(
    get, path = "/v1/collections/{collection}/objects/{id}", tag = "objects",
    params(ObjectPath, GetParams),
    responses((status = 200, description = "The object.", content(
        (shapes::StoredObject = "application/json"), (shapes::Feature = "application/geo+json"))))
)]
pub async fn get(
    caller: Caller,
    Names(path): Names<ObjectPath>,
    Params(params): Params<GetParams>,
) -> Reply {
    let consistency = params.consistency.unwrap_or_default().into();
    let found = (caller.router).get(vec![path.key()], consistency, caller.deadline());
    let object = found.await.remove(0)?.ok_or_else(|| {
        let Key { collection, id } = path.key();
        let message = format!("{collection:?} has no object {id:?}");
        Error::new(ErrorKind::NotFound, message).with_field("id")
    })?;
    Ok(match params.format.unwrap_or_default() {
        Format::Json => Format::Json.respond(&Json(&object)),
        Format::Geojson => Format::Geojson.respond(&Feature(&object)),
    })
}

/// Get many objects
#[utoipa::path(
    post, path = "/v1/collections/{collection}/lookup", tag = "objects",
    params(CollectionPath), request_body = Lookup,
    responses((status = 200, description = "For each id: the object, null or an error.",
        body = shapes::LookupResults))
)]
pub async fn lookup(
    caller: Caller,
    Names(path): Names<CollectionPath>,
    Body(lookup): Body<Lookup>,
) -> Reply {
    bounded("ids", lookup.ids.len())?;
    let collection = path.id();
    let keys = (lookup.ids.iter()).map(|id| Key::new(&collection, from_text(id)));
    let consistency = lookup.consistency.unwrap_or_default().into();
    let results = (caller
        .router
        .get(keys.collect(), consistency, caller.deadline()))
    .await;
    reply::unless_refused(&results)?;
    let found = results.iter().flatten().flatten();
    reply::Allowance::default().spend("ids", found.map(|o| (&o.id, &o.attributes)))?;
    reply::sized(results.len(), move || {
        let objects = (results.iter()).map(|r| r.as_ref().map(|object| object.as_ref().map(Json)));
        reply::results(objects.map(Item))
    })
    .await
}

/// List a collection's objects, page by page
#[utoipa::path(
    get, path = "/v1/collections/{collection}/objects", tag = "objects",
    params(CollectionPath, ScanParams),
    responses((status = 200, description = "One page, in no particular order.", content(
        (shapes::Page = "application/json"), (shapes::Features = "application/geo+json"))))
)]
pub async fn scan(
    caller: Caller,
    Names(path): Names<CollectionPath>,
    Params(params): Params<ScanParams>,
) -> Reply {
    let limit = bounded("limit", params.limit.unwrap_or(PAGE_DEFAULT))?;
    let cursor = params.cursor.unwrap_or_default();
    let consistency = params.consistency.unwrap_or_default().into();
    let page = (caller.router).scan(path.id(), cursor, limit, consistency, caller.deadline());
    let page = Page(page.await?, params.format.unwrap_or_default());
    reply::sized(page.0.objects.len(), move || page.1.respond(&page)).await
}

/// Measure the distance between two objects
#[utoipa::path(
    get, path = "/v1/collections/{collection}/distance", tag = "objects",
    params(CollectionPath, DistanceParams),
    responses((status = 200, description = "The distance.", body = Apart))
)]
pub async fn distance(
    caller: Caller,
    Names(path): Names<CollectionPath>,
    Params(params): Params<DistanceParams>,
) -> Reply {
    let distance = caller.router.distance(
        path.id(),
        extract::id("from", &params.from)?,
        extract::id("to", &params.to)?,
        params.earth.unwrap_or_default().into(),
        params.consistency.unwrap_or_default().into(),
        caller.deadline(),
    );
    reply::json(&Apart {
        distance_m: distance.await?,
    })
}

impl Serialize for Page {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(page, format) = self;
        let mut map = serializer.serialize_map(None)?;
        match format {
            Format::Json => map.serialize_entry("objects", &Json(&page.objects[..]))?,
            Format::Geojson => features(&mut map, page.objects.iter().map(Feature))?,
        }
        if let Some(next) = page.next {
            map.serialize_entry("next", &next)?;
        }
        map.end()
    }
}

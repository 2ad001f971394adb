//! Searches, counts and heatmaps.

use futures::{StreamExt, stream};
use nearby_proto::{
    json::{Feature, Json},
    model::{
        self, Counts, Error, Hits, Id, Query, Region, Search, Select, Tally, limits::HITS_DEFAULT,
    },
    wire::blame,
};
use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};
use utoipa::ToSchema;

use super::{
    extract::{Body, Caller, CollectionPath, Names, Params, bounded},
    question::{Consistency, Distance, Earth, List, with_question},
    reply::{self, Allowance, Format, Item, Reply, features},
    shapes,
    strict::Keyed,
};
use crate::aside::aside_if;

/// How many searches of one request run at once.
const SEARCHES_AT_ONCE: usize = 64;

with_question! {
    /// Lists objects by distance, then by id. Give at most one area.
    #[schema(example = json!({"lat": 48.8584, "lon": 2.2945, "radius": "5km", "limit": 5}))]
    pub struct SearchRequest {
        /// The most hits. By default, every match of an area, or without one, the nearest 10.
        #[schema(minimum = 1)]
        #[param(minimum = 1)]
        #[serde(default, deserialize_with = "super::strict::whole")]
        pub limit: Option<u32>,
        pub order: Option<Order>,
        /// The `next` of the page before. The rest of the request must stay the same.
        pub cursor: Option<String>,
        /// The attributes to return. By default, all.
        #[schema(value_type = Option<Vec<String>>)]
        #[param(value_type = Option<String>)]
        pub select: Option<List<String>>,
        /// Also says which cells, shards and nodes were asked.
        pub explain: Option<bool>,
        pub format: Option<Format>,
    }
}

with_question! {
    /// Counts objects. Give at most one area.
    #[schema(example = json!({"grid": "h3:5", "bbox": [2.0, 48.6, 2.7, 49.1]}))]
    pub struct CountRequest {
        /// Counts per cell of this grid, such as `h3:8`, `geohash:6` or `s2:13`.
        #[schema(pattern = "^(h3|geohash|s2):[0-9]{1,2}$")]
        #[param(pattern = "^(h3|geohash|s2):[0-9]{1,2}$")]
        pub grid: Option<String>,
        /// Counts per value of this attribute.
        pub group_by: Option<String>,
        pub format: Option<Format>,
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Searches {
    #[schema(min_items = 1, max_items = 10000, value_type = Vec<SearchRequest>)]
    searches: Vec<Keyed<SearchRequest>>,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Nearest,
    Farthest,
}

/// An answer, in the format that was asked for.
struct Formatted<T>(T, Format);

impl SearchRequest {
    fn search(&self, collection: Id) -> Result<Search, Error> {
        let query = self.query(collection)?;
        if query.from.is_none() && query.region == Region::Everywhere {
            let message = "say where to search: lat and lon, near_id, bbox, cells or within";
            return Err(Error::invalid("lat", message));
        }
        if self.limit == Some(0) {
            return Err(Error::invalid("limit", "it must be at least 1"));
        }
        Ok(Search {
            limit: (self.limit).or((query.region == Region::Everywhere).then_some(HITS_DEFAULT)),
            query,
            order: match self.order.unwrap_or_default() {
                Order::Nearest => model::Order::Nearest,
                Order::Farthest => model::Order::Farthest,
            },
            after: self.cursor.as_deref().map(str::parse).transpose()?,
            select: match &self.select {
                None => Select::All,
                Some(List(names)) if names.is_empty() => Select::None,
                Some(List(names)) => Select::Only(names.clone()),
            },
            explain: self.explain.unwrap_or_default(),
        })
    }
}

impl CountRequest {
    fn tally(self, collection: Id) -> Result<Tally, Error> {
        let grid = self.grid.as_deref().map(str::parse).transpose();
        Ok(Tally {
            query: self.query(collection)?,
            grid: grid.map_err(blame("grid"))?,
            group_by: self.group_by,
        })
    }
}

/// Search
#[utoipa::path(
    get, path = "/v1/collections/{collection}/search", operation_id = "search", tag = "search",
    params(CollectionPath, SearchRequest),
    responses((status = 200, description = "The hits, in order.", content(
        (shapes::Hits = "application/json"), (shapes::Features = "application/geo+json"))))
)]
pub async fn by_query(
    caller: Caller,
    path: Names<CollectionPath>,
    Params(request): Params<SearchRequest>,
) -> Reply {
    by_body(caller, path, Body(request)).await
}

/// Search, with the request in the body
#[utoipa::path(
    post, path = "/v1/collections/{collection}/search", operation_id = "searchByBody",
    tag = "search", params(CollectionPath), request_body = SearchRequest,
    responses((status = 200, description = "The hits, in order.", content(
        (shapes::Hits = "application/json"), (shapes::Features = "application/geo+json"))))
)]
pub async fn by_body(
    caller: Caller,
    Names(path): Names<CollectionPath>,
    Body(request): Body<SearchRequest>,
) -> Reply {
    let format = request.format.unwrap_or_default();
    let search = aside_if(request.is_heavy(), move || request.search(path.id())).await?;
    let found = caller.router.search(search, caller.deadline()).await?;
    reply::sized(found.hits.len(), move || {
        format.respond(&Formatted(&found, format))
    })
    .await
}

/// Run many searches
#[utoipa::path(
    post, path = "/v1/collections/{collection}/searches", operation_id = "searchMany",
    tag = "search", params(CollectionPath), request_body = Searches,
    responses((status = 200, description = "An answer or an error for each search.",
        body = shapes::SearchResults))
)]
pub async fn many(
    caller: Caller,
    Names(path): Names<CollectionPath>,
    Body(Searches { searches }): Body<Searches>,
) -> Reply {
    bounded("searches", searches.len())?;
    let formats = Vec::from_iter(searches.iter().map(|s| s.0.format.unwrap_or_default()));
    let heavy = searches.len() > SEARCHES_AT_ONCE || searches.iter().any(|s| s.0.is_heavy());
    let parsed = aside_if(heavy, move || {
        let parsed = searches.iter().enumerate().map(|(at, Keyed(request))| {
            let search = request.search(path.id());
            search.map_err(|error| reply::within(&format!("searches[{at}]"), error))
        });
        parsed.collect::<Result<Vec<_>, _>>()
    });
    let parsed = parsed.await?;
    let deadline = caller.deadline();
    let mut answers = stream::iter(parsed)
        .map(|search| tokio::task::coop::cooperative(caller.router.search(search, deadline)))
        .buffered(SEARCHES_AT_ONCE);
    let (mut results, mut allowance) = (Vec::new(), Allowance::default());
    while let Some(result) = answers.next().await {
        let hits = result.iter().flat_map(|found| &found.hits);
        allowance.spend("searches", hits.map(|hit| (&hit.id, &hit.attributes)))?;
        results.push(result);
    }
    reply::unless_refused(&results)?;
    let items = results.iter().flatten().map(|found| found.hits.len()).sum();
    reply::sized(items, move || {
        let results = (results.iter().zip(formats))
            .map(|(result, format)| Item(result.as_ref().map(|found| Formatted(found, format))));
        reply::results(results)
    })
    .await
}

/// Count objects, in all or as a heatmap
#[utoipa::path(
    get, path = "/v1/collections/{collection}/count", operation_id = "count", tag = "search",
    params(CollectionPath, CountRequest),
    responses((status = 200, description = "The total, and the bins that are not empty.", content(
        (shapes::Counts = "application/json"), (shapes::Features = "application/geo+json"))))
)]
pub async fn count_by_query(
    caller: Caller,
    path: Names<CollectionPath>,
    Params(request): Params<CountRequest>,
) -> Reply {
    count_by_body(caller, path, Body(request)).await
}

/// Count objects, with the request in the body
#[utoipa::path(
    post, path = "/v1/collections/{collection}/count", operation_id = "countByBody",
    tag = "search", params(CollectionPath), request_body = CountRequest,
    responses((status = 200, description = "The total, and the bins that are not empty.", content(
        (shapes::Counts = "application/json"), (shapes::Features = "application/geo+json"))))
)]
pub async fn count_by_body(
    caller: Caller,
    Names(path): Names<CollectionPath>,
    Body(request): Body<CountRequest>,
) -> Reply {
    let format = request.format.unwrap_or_default();
    let tally = aside_if(request.is_heavy(), move || request.tally(path.id())).await?;
    let counts = caller.router.tally(tally, caller.deadline()).await?;
    reply::sized(counts.bins.len(), move || {
        format.respond(&Formatted(&counts, format))
    })
    .await
}

impl Serialize for Formatted<&Hits> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(found, format) = self;
        let mut map = serializer.serialize_map(None)?;
        match format {
            Format::Json => map.serialize_entry("hits", &Json(&found.hits[..]))?,
            Format::Geojson => features(&mut map, found.hits.iter().map(Feature))?,
        }
        if let Some(next) = &found.next {
            map.serialize_entry("next", &format_args!("{next}"))?;
        }
        if !found.gaps.is_empty() {
            map.serialize_entry("gaps", &Json(&found.gaps[..]))?;
        }
        if let Some(explanation) = &found.explanation {
            map.serialize_entry("explanation", &Json(&**explanation))?;
        }
        map.end()
    }
}

impl Serialize for Formatted<&Counts> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(counts, format) = self;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("count", &counts.total())?;
        match format {
            Format::Json => map.serialize_entry("bins", &Json(&counts.bins[..]))?,
            Format::Geojson => features(&mut map, counts.bins.iter().map(Feature))?,
        }
        if !counts.gaps.is_empty() {
            map.serialize_entry("gaps", &Json(&counts.gaps[..]))?;
        }
        map.end()
    }
}

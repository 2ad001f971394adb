//! Builds a search, a count or a heatmap.

use std::{sync::Arc, time::Duration};

use futures::{Stream, future::BoxFuture, stream};
use nearby_geo::{Area, Earth, Grid};
use nearby_proto::{
    filter::Filter,
    model::{
        Consistency, Counts, Cursor, Error, Hit, Hits, Id, Order, Origin, Query, Region, Search,
        Select, Tally,
    },
};

use crate::Client;

/// Await it for the hits, or end it with [`count`](Self::count), [`heatmap`](Self::heatmap) or
/// [`pages`](Self::pages). Of the calls that give an area, the last stands.
#[derive(Clone, Debug)]
#[must_use = "a search is sent when it is awaited"]
pub struct QueryBuilder<'a> {
    client: &'a Client,
    search: Search,
}

impl<'a> QueryBuilder<'a> {
    pub(super) fn new(client: &'a Client, name: Id, from: Option<Origin>, region: Region) -> Self {
        let query = Query {
            from,
            region,
            ..Query::all(name)
        };
        Self {
            client,
            search: Search {
                query,
                ..Search::default()
            },
        }
    }

    pub fn radius_m(self, radius_m: f64) -> Self {
        self.region(Region::Radius { radius_m })
    }

    pub fn ring_m(self, inner_m: f64, outer_m: f64) -> Self {
        self.region(Region::Ring { inner_m, outer_m })
    }

    /// A box centred on the origin.
    pub fn box_m(self, width_m: f64, height_m: f64) -> Self {
        self.region(Region::Box { width_m, height_m })
    }

    pub fn within(self, area: Area) -> Self {
        self.region(Region::Area(area))
    }

    /// Only objects that pass this, and every filter given before.
    pub fn filter(mut self, filter: Filter) -> Self {
        let filter = match self.search.query.filter.take() {
            Some(earlier) => Arc::unwrap_or_clone(earlier).and(filter),
            None => filter,
        };
        self.search.query.filter = Some(Arc::new(filter));
        self
    }

    /// Only objects written this recently.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.search.query.max_age_ms = Some(super::write::millis(age));
        self
    }

    /// Measures on the WGS84 ellipsoid, as PostGIS does, instead of on a sphere.
    pub fn ellipsoid(mut self) -> Self {
        self.search.query.earth = Earth::Wgs84;
        self
    }

    pub fn consistency(mut self, consistency: Consistency) -> Self {
        self.search.query.consistency = consistency;
        self
    }

    /// Answers without the shards that cannot be reached, and lists them as gaps.
    pub fn partial(mut self) -> Self {
        self.search.query.partial = true;
        self
    }

    pub fn limit(mut self, limit: u32) -> Self {
        self.search.limit = Some(limit);
        self
    }

    pub fn farthest_first(mut self) -> Self {
        self.search.order = Order::Farthest;
        self
    }

    /// Starts after the page that gave this cursor.
    pub fn after(mut self, cursor: Cursor) -> Self {
        self.search.after = Some(cursor);
        self
    }

    /// Returns only these attributes, which may be none.
    pub fn select(mut self, names: &[&str]) -> Self {
        self.search.select = Select::Only(names.iter().map(|&name| name.into()).collect());
        self
    }

    /// Also says which cells, shards and nodes were asked.
    pub fn explain(mut self) -> Self {
        self.search.explain = true;
        self
    }

    /// The search, for [`Client::search_many`].
    pub fn build(self) -> Search {
        self.search
    }

    /// The hits in pages of this size, each fetched when it is wanted.
    pub fn pages(self, size: u32) -> impl Stream<Item = Result<Hits, Error>> + Send + Unpin + 'a {
        let Self { client, search } = self.limit(size);
        Box::pin(stream::try_unfold(Some(search), move |search| async move {
            let Some(search) = search else {
                return Ok(None);
            };
            let page = client.search(&search).await?;
            let next = page.next.clone().map(|cursor| Search {
                after: Some(cursor),
                ..search
            });
            Ok((!page.hits.is_empty() || !page.gaps.is_empty()).then_some((page, next)))
        }))
    }

    /// The first hit, if there is one.
    pub async fn first(self) -> Result<Option<Hit>, Error> {
        Ok(self.limit(1).await?.hits.pop())
    }

    /// The number of matches. The limit does not apply.
    pub async fn count(self) -> Result<u64, Error> {
        Ok(self.tally(None, None).await?.total())
    }

    /// The number of matches in each cell of a grid.
    pub async fn heatmap(self, grid: Grid) -> Result<Counts, Error> {
        self.tally(Some(grid), None).await
    }

    /// The number of matches for each cell, for each value of an attribute, or for both.
    pub async fn tally(self, grid: Option<Grid>, group_by: Option<&str>) -> Result<Counts, Error> {
        let (query, group_by) = (self.search.query, group_by.map(Into::into));
        self.client
            .tally(&Tally {
                query,
                grid,
                group_by,
            })
            .await
    }

    fn region(mut self, region: Region) -> Self {
        self.search.query.region = region;
        self
    }
}

impl<'a> IntoFuture for QueryBuilder<'a> {
    type Output = Result<Hits, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.client.search(&self.search).await })
    }
}

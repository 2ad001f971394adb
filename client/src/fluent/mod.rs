//! Builds the requests of one collection step by step. A builder is sent by awaiting it.

mod query;
mod write;

use futures::{Stream, TryStreamExt, stream};
use nearby_geo::{Area, Point};
use nearby_proto::model::{Consistency, Error, Id, Key, Object, Origin, Region};

pub use self::{
    query::QueryBuilder,
    write::{DeleteBuilder, PutBuilder, UpdateBuilder},
};
use crate::Client;

const SCAN_PAGE_OBJECTS: usize = 5000;

/// A collection's name, and the client that reaches it. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Collection {
    client: Client,
    name: Id,
}

impl Collection {
    pub(crate) fn new(client: Client, name: Id) -> Self {
        Self { client, name }
    }

    /// Creates or moves an object.
    pub fn put(&self, id: impl Into<Id>, point: Point) -> PutBuilder<'_> {
        PutBuilder::new(&self.client, self.key(id), point)
    }

    /// Changes an object's attributes or expiry without moving it.
    pub fn update(&self, id: impl Into<Id>) -> UpdateBuilder<'_> {
        UpdateBuilder::new(&self.client, self.key(id))
    }

    pub fn delete(&self, id: impl Into<Id>) -> DeleteBuilder<'_> {
        DeleteBuilder::new(&self.client, self.key(id))
    }

    pub async fn get(&self, id: impl Into<Id>) -> Result<Option<Object>, Error> {
        self.client.get(self.key(id), Consistency::Lease).await
    }

    /// The objects by their distance from a point. Give a limit or a radius, or all are listed.
    pub fn near(&self, point: Point) -> QueryBuilder<'_> {
        self.query(Some(Origin::Point(point)), Region::Everywhere)
    }

    /// The other objects by their distance from this one.
    pub fn near_object(&self, id: impl Into<Id>) -> QueryBuilder<'_> {
        self.query(Some(Origin::Object(id.into())), Region::Everywhere)
    }

    /// The objects of an area, by their distance from its centre.
    pub fn within(&self, area: Area) -> QueryBuilder<'_> {
        self.query(None, Region::Area(area))
    }

    /// Every object, for a count or a heatmap.
    pub fn all(&self) -> QueryBuilder<'_> {
        self.query(None, Region::Everywhere)
    }

    /// Every object, in no particular order. One that exists throughout is listed exactly once.
    pub fn objects(&self) -> impl Stream<Item = Result<Object, Error>> + Send + Unpin + '_ {
        let pages = stream::try_unfold(Some(0), move |cursor| async move {
            let Some(cursor) = cursor else {
                return Ok(None);
            };
            let page = self
                .client
                .scan(&self.name, cursor, SCAN_PAGE_OBJECTS, Consistency::Lease);
            let page = page.await?;
            Ok::<_, Error>(Some((
                stream::iter(page.objects.into_iter().map(Ok)),
                page.next,
            )))
        });
        Box::pin(pages.try_flatten())
    }

    fn key(&self, id: impl Into<Id>) -> Key {
        Key::new(&self.name, id)
    }

    fn query(&self, from: Option<Origin>, region: Region) -> QueryBuilder<'_> {
        QueryBuilder::new(&self.client, self.name.clone(), from, region)
    }
}

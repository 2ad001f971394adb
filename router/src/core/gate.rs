//! The router as front ends see it.

use std::{sync::Arc, time::Instant};

use nearby_geo::Earth;
use nearby_proto::{
    cluster::{Cluster, Order, Progress, Status},
    map::CellMap,
    model::{
        Attempt, CollectionInfo, Consistency, Counts, Error, Hits, Id, Key, Memo, MemoKey, Object,
        ScanPage, Search, Tally, Write, Written,
    },
    shard::Shards,
};

use super::Core;

/// Serves every operation of the public API. Clones share one core.
#[derive(Clone)]
pub struct Router {
    core: Arc<Core>,
    cluster: Arc<dyn Cluster>,
}

impl Router {
    pub fn new(shards: Arc<dyn Shards>, cluster: Arc<dyn Cluster>) -> Self {
        let core = Arc::new(Core::new(shards));
        Self { core, cluster }
    }

    /// This router, acting for the holder of a token.
    pub fn login(&self, _token: Option<&str>) -> Result<Router, Error> {
        Ok(self.clone())
    }

    /// Cluster time, in milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> u64 {
        self.core.shards.now_ms()
    }

    pub fn map(&self) -> Arc<CellMap> {
        self.core.shards.map()
    }

    /// Applies the writes, those to one object in order, and gives a result for each. A batch with
    /// an attempt may be sent again, through any router.
    pub async fn write(
        &self,
        writes: Vec<Write>,
        attempt: Option<Attempt>,
        deadline: Instant,
    ) -> Vec<Result<Written, Error>> {
        self.core.write(writes, attempt, deadline).await
    }

    pub async fn get(
        &self,
        keys: Vec<Key>,
        consistency: Consistency,
        deadline: Instant,
    ) -> Vec<Result<Option<Object>, Error>> {
        self.core.get(&keys, consistency, deadline).await
    }

    /// The distance in metres between two objects, which must both exist.
    pub async fn distance(
        &self,
        collection: Id,
        a: Id,
        b: Id,
        earth: Earth,
        consistency: Consistency,
        deadline: Instant,
    ) -> Result<f64, Error> {
        let core = &self.core;
        core.distance(collection, [a, b], earth, consistency, deadline)
            .await
    }

    pub async fn search(&self, search: Search, deadline: Instant) -> Result<Hits, Error> {
        self.core.search(search, deadline).await
    }

    pub async fn tally(&self, tally: Tally, deadline: Instant) -> Result<Counts, Error> {
        self.core.tally(tally, deadline).await
    }

    /// One page of about `limit` objects; cursor 0 starts. Over all pages, an object that exists
    /// throughout is listed exactly once.
    pub async fn scan(
        &self,
        collection: Id,
        cursor: u64,
        limit: usize,
        consistency: Consistency,
        deadline: Instant,
    ) -> Result<ScanPage, Error> {
        let core = &self.core;
        core.scan(collection, cursor, limit, consistency, deadline)
            .await
    }

    /// The first names after the given one. Fewer than `limit` means that there are no more.
    pub async fn collections(
        &self,
        after: Option<Id>,
        limit: usize,
        deadline: Instant,
    ) -> Result<Vec<Id>, Error> {
        self.core.collections(after, limit, deadline).await
    }

    pub async fn collection(&self, name: Id, deadline: Instant) -> Result<CollectionInfo, Error> {
        self.core.collection(name, deadline).await
    }

    /// Removes a collection's objects and expiry, and says whether it had any objects.
    pub async fn drop_collection(
        &self,
        collection: Id,
        attempt: Option<Attempt>,
        deadline: Instant,
    ) -> Result<bool, Error> {
        self.core
            .drop_collection(collection, attempt, deadline)
            .await
    }

    /// Drops a collection and stores these objects in it.
    pub async fn replace_collection(
        &self,
        collection: Id,
        objects: Vec<Object>,
        deadline: Instant,
    ) -> Result<(), Error> {
        self.core
            .replace_collection(collection, objects, deadline)
            .await
    }

    /// Sets or clears the time at which a collection is dropped.
    pub async fn expire_collection(
        &self,
        collection: Id,
        at_ms: Option<u64>,
        deadline: Instant,
    ) -> Result<(), Error> {
        self.core
            .expire_collection(collection, at_ms, deadline)
            .await
    }

    /// The first request ids and last observations after the given one, for a backup. An empty
    /// page means that there are no more.
    pub async fn memos(
        &self,
        after: Option<MemoKey>,
        limit: usize,
        deadline: Instant,
    ) -> Result<Vec<(MemoKey, Memo)>, Error> {
        self.core.memos(after, limit, deadline).await
    }

    pub async fn status(&self, deadline: Instant) -> Result<Status, Error> {
        self.cluster.status(deadline).await
    }

    pub async fn administer(&self, order: Order, deadline: Instant) -> Result<Progress, Error> {
        self.cluster.administer(order, deadline).await
    }
}

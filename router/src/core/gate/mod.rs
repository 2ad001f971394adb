//! The router as front ends see it.
//!
//! Every request of every protocol passes here, so this is the one place that checks tokens
//! (`tokens`), sheds load (`load`), and keeps metrics and the slow log. A refused request had no
//! effect. Without a [`Policy`], nothing here starts a timer or a task.

mod load;
mod metrics;
mod pass;
mod slow_log;
#[cfg(test)]
mod tests;
mod tokens;
mod work;

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use nearby_geo::Earth;
use nearby_proto::{
    cluster::{Cluster, Order, Progress, Status},
    model::{
        Attempt, Change, CollectionInfo, Consistency, Counts, Error, ErrorKind, Hits, Id, Key,
        Memo, MemoKey, Object, ScanPage, Search, Tally, Write, Written,
    },
    shard::Shards,
};

pub(super) use self::pass::note_shard_call;
use self::{
    load::Load,
    tokens::{Grant, Role},
    work::{Operation, Work},
};
pub use self::{
    slow_log::{SlowLog, SlowRequest},
    tokens::{InvalidTokens, Tokens},
};
use super::Core;

/// Serves every operation of the public API. Clones share one core.
#[derive(Clone)]
pub struct Router {
    gate: Arc<Gate>,
    /// `None` until a token is given, where one is needed.
    grant: Option<Arc<Grant>>,
}

/// Whom a router serves, and how much.
#[derive(Clone, Debug)]
pub struct Policy {
    /// Without tokens, everyone may do everything.
    pub tokens: Option<Tokens>,
    /// How much work may wait for shards. A write or a get counts 1, and a small search 8.
    pub pending_max: usize,
    /// Requests that take this long go to the slow log.
    pub slow: Duration,
}

struct Gate {
    core: Core,
    cluster: Arc<dyn Cluster>,
    tokens: Option<Tokens>,
    load: Load,
    slow_log: SlowLog,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            tokens: None,
            pending_max: 1 << 18,
            slow: Duration::from_millis(100),
        }
    }
}

impl Router {
    /// A router that refuses nothing and never makes a request wait.
    pub fn new(shards: Arc<dyn Shards>, cluster: Arc<dyn Cluster>) -> Self {
        Self::with_load(shards, cluster, Policy::default(), Load::unlimited())
    }

    pub fn with_policy(shards: Arc<dyn Shards>, cluster: Arc<dyn Cluster>, policy: Policy) -> Self {
        let load = Load::new(policy.pending_max);
        Self::with_load(shards, cluster, policy, load)
    }

    fn with_load(
        shards: Arc<dyn Shards>,
        cluster: Arc<dyn Cluster>,
        policy: Policy,
        load: Load,
    ) -> Self {
        metrics::register();
        Self {
            grant: policy.tokens.is_none().then(|| Grant::unlimited().into()),
            gate: Arc::new(Gate {
                core: Core::new(shards),
                cluster,
                tokens: policy.tokens,
                load,
                slow_log: SlowLog::new(policy.slow),
            }),
        }
    }

    /// Logs in with the value of an `Authorization` header.
    pub(crate) fn login_bearer(&self, header: Option<&str>) -> Result<Router, Error> {
        let credentials = header.and_then(|header| header.split_once(' '));
        let bearer = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        self.login(bearer.map(|(_, token)| token.trim()))
    }

    /// This router, acting for the holder of a token. One without tokens takes any, or none.
    pub fn login(&self, token: Option<&str>) -> Result<Router, Error> {
        let Some(tokens) = &self.gate.tokens else {
            return Ok(self.clone());
        };
        let Some(grant) = tokens.find(token.ok_or_else(no_token)?) else {
            metrics::count_unknown_token();
            let message = "this token is not one of the server's";
            return Err(Error::new(ErrorKind::Unauthenticated, message));
        };
        Ok(Self {
            gate: self.gate.clone(),
            grant: Some(grant.clone()),
        })
    }

    pub fn needs_token(&self) -> bool {
        self.gate.tokens.is_some()
    }

    /// Whether requests can be served now.
    pub fn is_ready(&self) -> bool {
        self.gate.cluster.is_ready()
    }

    /// Cluster time, in milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> u64 {
        self.core().shards.now_ms()
    }

    /// Applies the writes, those to one object in order, and gives a result for each. A batch with
    /// an attempt may be sent again, through any router.
    pub async fn write(
        &self,
        mut writes: Vec<Write>,
        attempt: Option<Attempt>,
        deadline: Instant,
    ) -> Vec<Result<Written, Error>> {
        let mut pass = match self.admit(Work::write(&writes)) {
            Ok(pass) => pass,
            Err(error) => return vec![Err(error); writes.len()],
        };
        let withheld = pass.withhold(&mut writes, |write| {
            // These set what only the cluster may: write times, and remembered answers.
            let restores = matches!(write.change, Change::Restore(_) | Change::Remember(_));
            let role = if restores { Role::Admin } else { Role::Write };
            (role, &write.key.collection)
        });
        let written = pin!(self.core().write(writes, attempt, deadline));
        pass.run_batch(written, withheld).await
    }

    pub async fn get(
        &self,
        mut keys: Vec<Key>,
        consistency: Consistency,
        deadline: Instant,
    ) -> Vec<Result<Option<Object>, Error>> {
        let mut pass = match self.admit(Work::get(&keys)) {
            Ok(pass) => pass,
            Err(error) => return vec![Err(error); keys.len()],
        };
        let withheld = pass.withhold(&mut keys, |key| (Role::Read, &key.collection));
        let found = pin!(self.core().get(&keys, consistency, deadline));
        pass.run_batch(found, withheld).await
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
        let mut pass = self.admit(Work::on(Operation::Distance, &collection))?;
        let distance = (self.core()).distance(collection, [a, b], earth, consistency, deadline);
        pass.run(pin!(distance), deadline).await
    }

    pub async fn search(&self, search: Search, deadline: Instant) -> Result<Hits, Error> {
        let mut pass = self.admit(Work::query(Operation::Search, &search.query, search.limit))?;
        let hits = pin!(self.core().search(search, deadline));
        pass.run(hits, deadline).await
    }

    pub async fn tally(&self, tally: Tally, deadline: Instant) -> Result<Counts, Error> {
        let mut pass = self.admit(Work::query(Operation::Count, &tally.query, None))?;
        let counts = pin!(self.core().tally(tally, deadline));
        pass.run(counts, deadline).await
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
        let mut pass = self.admit(Work::on(Operation::Scan, &collection).listing(limit))?;
        let page = (self.core()).scan(collection, cursor, limit, consistency, deadline);
        pass.run(pin!(page), deadline).await
    }

    /// The first names after the given one, of those that the token covers. Fewer than `limit`
    /// means that there are no more.
    pub async fn collections(
        &self,
        mut after: Option<Id>,
        limit: usize,
        deadline: Instant,
    ) -> Result<Vec<Id>, Error> {
        /// A token that covers few names must not crawl through the others in tiny pages.
        const PAGE_MIN: usize = 1000;
        let mut pass = self.admit(Work::new(Operation::List).listing(limit))?;
        let grant = pass.grant();
        let names = pin!(async move {
            let page_len = limit.max(if grant.covers_all() { 1 } else { PAGE_MIN });
            let mut names = Vec::new();
            loop {
                let page = self.core().collections(after, page_len, deadline).await?;
                after = page.get(page_len - 1).cloned();
                names.extend(page.into_iter().filter(|name| grant.covers(name)));
                if after.is_none() || names.len() >= limit {
                    names.truncate(limit);
                    return Ok(names);
                }
            }
        });
        pass.run(names, deadline).await
    }

    pub async fn collection(&self, name: Id, deadline: Instant) -> Result<CollectionInfo, Error> {
        let mut pass = self.admit(Work::on(Operation::Describe, &name))?;
        let info = pin!(self.core().collection(name, deadline));
        pass.run(info, deadline).await
    }

    /// Removes a collection's objects and expiry, and says whether it had any objects.
    pub async fn drop_collection(
        &self,
        collection: Id,
        attempt: Option<Attempt>,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let mut pass = self.admit(Work::on(Operation::Drop, &collection))?;
        let dropped = pin!(self.core().drop_collection(collection, attempt, deadline));
        pass.run(dropped, deadline).await
    }

    /// Drops a collection and stores these objects in it.
    pub async fn replace_collection(
        &self,
        collection: Id,
        objects: Vec<Object>,
        deadline: Instant,
    ) -> Result<(), Error> {
        let work = Work::on(Operation::Replace, &collection).of(objects.len());
        let mut pass = self.admit(work)?;
        let replaced = (self.core()).replace_collection(collection, objects, deadline);
        pass.run(pin!(replaced), deadline).await
    }

    /// Sets or clears the time at which a collection is dropped.
    pub async fn expire_collection(
        &self,
        collection: Id,
        at_ms: Option<u64>,
        deadline: Instant,
    ) -> Result<(), Error> {
        let mut pass = self.admit(Work::on(Operation::Expire, &collection))?;
        let set = pin!(self.core().expire_collection(collection, at_ms, deadline));
        pass.run(set, deadline).await
    }

    /// The first request ids and last observations after the given one, for a backup. An empty
    /// page means that there are no more.
    pub async fn memos(
        &self,
        after: Option<MemoKey>,
        limit: usize,
        deadline: Instant,
    ) -> Result<Vec<(MemoKey, Memo)>, Error> {
        let mut pass = self.admit(Work::new(Operation::Memos).listing(limit))?;
        let memos = pin!(self.core().memos(after, limit, deadline));
        pass.run(memos, deadline).await
    }

    pub async fn status(&self, deadline: Instant) -> Result<Status, Error> {
        let mut pass = self.admit(Work::new(Operation::Status))?;
        let mut status = self.gate.cluster.status(deadline);
        pass.run(status.as_mut(), deadline).await
    }

    /// The status with each replica's digest, which takes a pass over every object.
    pub async fn audit(&self, deadline: Instant) -> Result<Status, Error> {
        let mut pass = self.admit(Work::new(Operation::Administer))?;
        let mut status = self.gate.cluster.audit(deadline);
        pass.run(status.as_mut(), deadline).await
    }

    pub async fn administer(&self, order: Order, deadline: Instant) -> Result<Progress, Error> {
        let mut pass = self.admit(Work::new(Operation::Administer))?;
        let mut progress = self.gate.cluster.administer(order, deadline);
        pass.run(progress.as_mut(), deadline).await
    }

    /// This router's latest slow requests, for an administrator.
    pub fn slow_log(&self) -> Result<&SlowLog, Error> {
        self.admit(Work::new(Operation::Administer))?;
        Ok(&self.gate.slow_log)
    }

    #[inline]
    fn core(&self) -> &Core {
        &self.gate.core
    }
}

fn no_token() -> Error {
    Error::new(ErrorKind::Unauthenticated, "this server needs a token")
}

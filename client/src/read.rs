//! Gets, searches, counts and scans.

use std::sync::Arc;

use futures::{StreamExt, stream};
use nearby_geo::Earth;
use nearby_proto::{
    model::{Consistency, Counts, Error, Hits, Id, Key, Object, ScanPage, Search, Tally, limits},
    pb::v1::{self as pb, answer::Response, call::Request},
    wire::{Assemble, text},
};
use tokio::time::Instant;

use crate::{Client, client::assemble, link::Link, retry::Effect, room::fitting};

/// How many of the searches given together are on their way at once.
const SEARCHES_AT_ONCE: usize = 256;

type Got = Result<Option<Object>, Error>;

impl Client {
    /// `None` if there is no such object.
    pub async fn get(&self, key: Key, consistency: Consistency) -> Got {
        let (keys, deadline) = (&[key], self.deadline());
        let call = |link| async move { get(link, keys, consistency, deadline).await?.remove(0) };
        self.retry(Effect::None, deadline, call).await
    }

    /// A result for each key, in order. Each 10,000 keys have the timeout to themselves.
    pub async fn get_many(&self, keys: Vec<Key>, consistency: Consistency) -> Vec<Got> {
        let mut results = Vec::with_capacity(keys.len());
        while let rest @ [_, ..] = &keys[results.len()..] {
            let count = fitting(rest, |key| key.collection.len() + key.id.len());
            results.extend(self.get_batch(&rest[..count], consistency).await);
        }
        results
    }

    /// Asks again for the keys that failed, while that may help.
    async fn get_batch(&self, keys: &[Key], consistency: Consistency) -> Vec<Got> {
        let deadline = self.deadline();
        let settled = &parking_lot::Mutex::new(vec![None::<Got>; keys.len()]);
        let call = |link| async move {
            let open: Vec<_> = (settled.lock().iter().enumerate())
                .filter_map(|(at, got)| got.is_none().then_some(at))
                .collect();
            let asked: Vec<_> = open.iter().map(|&at| keys[at].clone()).collect();
            let results = get(link, &asked, consistency, deadline).await?;
            let (mut settled, mut outcome) = (settled.lock(), Ok(()));
            for (at, got) in open.into_iter().zip(results) {
                match got {
                    Err(error) if error.is_passing() => outcome = Err(error),
                    got => settled[at] = Some(got),
                }
            }
            outcome
        };
        let failed = self
            .retry(Effect::None, deadline, call)
            .await
            .map(|()| None);
        let results = std::mem::take(&mut *settled.lock()).into_iter();
        results
            .map(|got| got.unwrap_or_else(|| failed.clone()))
            .collect()
    }

    /// The distance in metres between two objects, which must both exist.
    pub async fn distance(
        &self,
        collection: impl Into<Id>,
        a: impl Into<Id>,
        b: impl Into<Id>,
        earth: Earth,
        consistency: Consistency,
    ) -> Result<f64, Error> {
        let question = pb::DistanceRequest {
            collection: text(&collection.into()),
            from_id: text(&a.into()),
            to_id: text(&b.into()),
            earth: pb::Earth::from(earth).into(),
            consistency: pb::Consistency::from(consistency).into(),
        };
        self.ask(Effect::None, self.deadline(), question, |mut rpc, request| async move {
            Ok(rpc.distance(request).await?.into_inner().distance_m)
        })
        .await
    }

    /// Lists objects by distance, then by id. The answer may be of any size.
    pub async fn search(&self, search: &Search) -> Result<Hits, Error> {
        let deadline = self.deadline();
        let call = |link: Arc<Link>| async move {
            let mut found = Hits::default();
            for part in link
                .call(Request::Search(search.try_into()?), deadline)
                .await?
            {
                let Response::Search(part) = part else {
                    return Err(link.lost(MISMATCH));
                };
                found.absorb(part)?;
            }
            Ok(found)
        };
        self.retry(Effect::None, deadline, call).await
    }

    /// Runs the searches beside each other, and gives a result for each, in order.
    pub async fn search_many(&self, searches: &[Search]) -> Vec<Result<Hits, Error>> {
        let answers = stream::iter(0..searches.len()).map(|at| self.search(&searches[at]));
        answers.buffered(SEARCHES_AT_ONCE).collect().await
    }

    /// Counts objects: in all, per cell, or per value of an attribute.
    pub async fn tally(&self, tally: &Tally) -> Result<Counts, Error> {
        let question = pb::CountRequest::try_from(tally)?;
        self.ask(
            Effect::None,
            self.deadline(),
            question,
            |mut rpc, request| async move { assemble(rpc.count(request).await?).await },
        )
        .await
    }

    /// One page of about `limit` objects; cursor 0 starts. Over all pages, an object that exists
    /// throughout is listed exactly once.
    pub async fn scan(
        &self,
        collection: impl Into<Id>,
        cursor: u64,
        limit: usize,
        consistency: Consistency,
    ) -> Result<ScanPage, Error> {
        let question = pb::ScanRequest {
            collection: text(&collection.into()),
            cursor,
            limit: limit.clamp(1, limits::SCAN_PAGE_MAX) as u32,
            consistency: pb::Consistency::from(consistency).into(),
        };
        self.ask(
            Effect::None,
            self.deadline(),
            question,
            |mut rpc, request| async move { assemble(rpc.scan(request).await?).await },
        )
        .await
    }
}

pub const MISMATCH: &str = "what it sent does not fit the call";

async fn get(
    link: Arc<Link>,
    keys: &[Key],
    consistency: Consistency,
    deadline: Instant,
) -> Result<Vec<Got>, Error> {
    let request = Request::Get(pb::GetManyRequest {
        keys: keys.iter().map(Into::into).collect(),
        consistency: pb::Consistency::from(consistency).into(),
    });
    let mut results: Vec<Got> = Vec::with_capacity(keys.len());
    for part in link.call(request, deadline).await? {
        if let Response::Get(part) = part {
            results.absorb(part)?;
        }
    }
    match results.len() == keys.len() {
        true => Ok(results),
        false => Err(link.lost(MISMATCH)),
    }
}

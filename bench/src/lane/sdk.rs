//! The Rust SDK. Several writes or gets at once are one call; other requests are a call each.

use std::{ops::Range, sync::Arc};

use futures::future::join_all;
use nearby_client::{Client, Consistency, Earth, Error};

use super::Replies;
use crate::request::{Answer, Request, SCAN_PAGE};

pub struct Sdk(pub Client, pub Arc<[Request]>);

impl Sdk {
    pub async fn exchange(&self, range: Range<usize>) -> Replies {
        let (client, requests) = (&self.0, &self.1[range.clone()]);
        match requests {
            [Request::Put(..) | Request::Delete(_), _, ..] => {
                let mut writes = Vec::with_capacity(requests.len());
                writes.extend(requests.iter().filter_map(Request::write));
                client.write_many(writes).await.into_iter().collect()
            }
            [Request::Get(_), _, ..] => {
                let keys = requests.iter().filter_map(|request| match request {
                    Request::Get(key) => Some(key.clone()),
                    _ => None,
                });
                let found = client.get_many(keys.collect(), Consistency::Lease).await;
                found.into_iter().collect()
            }
            [Request::Search(_), ..] => {
                let searches = requests.iter().filter_map(|request| match request {
                    Request::Search(search) => {
                        Some(async { client.search(search).await.map(drop) })
                    }
                    _ => None,
                });
                join_all(searches).await.into_iter().collect()
            }
            _ => Replies::from_iter(join_all(range.map(|request| self.ask(request))).await),
        }
    }

    pub async fn ask(&self, request: usize) -> Result<Answer, Error> {
        let (client, lease) = (&self.0, Consistency::Lease);
        match &self.1[request] {
            Request::Search(search) => {
                let hits = client.search(search).await?.hits;
                return Ok(Answer::Ids(hits.into_iter().map(|hit| hit.id).collect()));
            }
            Request::Get(key) => {
                if let Some(object) = client.get(key.clone(), lease).await? {
                    return Ok(Answer::Position(object.point));
                }
            }
            Request::Distance(key, other) => {
                (client.distance(&key.collection, &key.id, other, Earth::Sphere, lease)).await?;
            }
            Request::Count(tally) => _ = client.tally(tally).await?,
            Request::Scan(collection) => _ = client.scan(collection, 0, SCAN_PAGE, lease).await?,
            write => {
                _ = client
                    .write(write.write().expect("only writes are left"))
                    .await?
            }
        }
        Ok(Answer::Unchecked)
    }
}

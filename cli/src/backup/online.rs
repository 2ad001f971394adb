//! Reads a cluster while it serves. An object that exists throughout is listed exactly once,
//! because a scan goes by id and not by shard. It is no snapshot.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use nearby_client::Client;
use nearby_proto::model::limits::SCAN_PAGE_MAX;

use super::{UNFINISHED, format::Record};
use crate::commands::collections;

/// Small collections cost round trips, not bytes, so several are read at once.
const COLLECTIONS_AT_ONCE: usize = 16;

pub async fn read(client: &Client, add: &mut impl FnMut(Record) -> Result<()>) -> Result<()> {
    add(Record::Taken {
        at_ms: client.now_ms().await?,
    })?;

    // Memos come first. One read after its object could tell a retry that a write was applied
    // which the backup lacks.
    let mut after = None;
    loop {
        let memos = client.memos(after, SCAN_PAGE_MAX).await?;
        let Some((last, _)) = memos.last() else { break };
        after = Some(last.clone());
        memos
            .into_iter()
            .try_for_each(|(key, memo)| add(Record::Memo(key, memo)))?;
    }

    let mut names = client.collections().await?;
    names.retain(|name| name.as_bytes() != UNFINISHED.as_bytes());
    for (collection, info) in collections::describe(client, names.clone()).await? {
        if let Some(at_ms) = info.expires_at_ms {
            add(Record::Expiry { collection, at_ms })?;
        }
    }
    let collections: Vec<_> = names
        .iter()
        .map(|name| (name, client.collection(name)))
        .collect();
    let mut pages =
        stream::iter(&collections).flat_map_unordered(COLLECTIONS_AT_ONCE, |(name, collection)| {
            let pages = collection.objects().try_chunks(1024);
            pages
                .map_ok(move |objects| (*name, objects))
                .map_err(|error| error.1)
        });
    while let Some((name, objects)) = pages.try_next().await? {
        for object in objects {
            add(Record::Object {
                collection: name.clone(),
                object,
            })?;
        }
    }
    Ok(())
}

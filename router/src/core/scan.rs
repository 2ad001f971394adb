//! Lists a collection in order of fingerprint, which no move or split changes.
//!
//! The homes list fingerprints and owners; the owners give the objects. Where an object has left
//! its owner between the two, its home is asked again.

use std::{iter::successors, time::Instant};

use nearby_proto::{
    map::{Fingerprint, Homes, ShardId},
    model::{Consistency, Error, Id, Object, ScanPage, limits::SCAN_PAGE_MAX},
    shard::{Read, Reply},
};

use super::{
    Core,
    scatter::{ByShard, Scatter, Setback, payload},
};

const WIDENING: usize = 4;

type Entry = (Fingerprint, ShardId);

struct Scan<'a> {
    core: &'a Core,
    scatter: Scatter<'a>,
    homes: Homes,
    collection: Id,
    deadline: Instant,
}

impl Core {
    pub(super) async fn scan(
        &self,
        collection: Id,
        cursor: u64,
        limit: usize,
        consistency: Consistency,
        deadline: Instant,
    ) -> Result<ScanPage, Error> {
        if cursor >> Fingerprint::BITS != 0 {
            return Err(Error::invalid(
                "cursor",
                "this is not a cursor that a scan gave",
            ));
        }
        let mut scan = Scan {
            core: self,
            scatter: self.scatter(consistency, deadline),
            homes: self.shards.map().homes(),
            collection,
            deadline,
        };
        loop {
            match scan
                .page(Fingerprint(cursor), limit.clamp(1, SCAN_PAGE_MAX))
                .await
            {
                Ok(page) => return Ok(page),
                Err(setback) => self.recover(setback, deadline).await?,
            }
        }
    }
}

impl Scan<'_> {
    async fn page(&mut self, from: Fingerprint, limit: usize) -> Result<ScanPage, Setback> {
        let mut entries = Vec::new();
        let mut next = Some(from);
        // Each round asks more homes at once, since a small collection needs them all.
        let mut width = 1;
        while let Some(from) = next.filter(|_| entries.len() < limit) {
            let homes = self.homes;
            let following = move |from: &Fingerprint| {
                let home = ShardId(homes.home(*from).0 + 1);
                (home.0 < homes.shards).then(|| homes.first(home))
            };
            let starts = Vec::from_iter(successors(Some(from), following).take(width));
            let pages = self.directories(&starts, limit - entries.len()).await?;
            for (start, (listed, more)) in starts.iter().zip(pages) {
                entries.extend(listed);
                next = more.or(following(start));
                if more.is_some() || entries.len() >= limit {
                    break;
                }
            }
            width *= WIDENING;
        }

        let mut objects = Vec::with_capacity(entries.len());
        loop {
            let unsettled = self.fetch(&entries, &mut objects).await?;
            if unsettled.is_empty() {
                break;
            }
            self.core.recover(Setback::Again, self.deadline).await?;
            entries.clear();
            for fingerprint in unsettled {
                let (listed, _) = self.directories(&[fingerprint], 1).await?.remove(0);
                entries.extend(listed.into_iter().filter(|entry| entry.0 == fingerprint));
            }
        }
        objects.retain(|object| !object.is_expired(0));
        Ok(ScanPage {
            objects,
            next: next.map(|fingerprint| fingerprint.0),
        })
    }

    /// From each start, a page of its home's directory and where that goes on.
    async fn directories(
        &mut self,
        starts: &[Fingerprint],
        limit: usize,
    ) -> Result<Vec<(Vec<Entry>, Option<Fingerprint>)>, Setback> {
        let question = |&from| {
            let directory = Read::Directory {
                collection: self.collection.clone(),
                from,
                limit: limit as u32,
            };
            (self.homes.home(from), directory)
        };
        let questions = Vec::from_iter(starts.iter().map(question));
        let expect = |reply| match reply {
            Reply::Directory(entries, next) => Ok((entries, next)),
            other => Err(other),
        };
        let replies = self.scatter.ask(questions, expect).await?;
        Ok(replies.into_iter().map(|reply| reply.1).collect())
    }

    /// Adds the objects of the entries, and returns the fingerprints for which some were not found.
    async fn fetch(
        &mut self,
        entries: &[Entry],
        objects: &mut Vec<Object>,
    ) -> Result<Vec<Fingerprint>, Setback> {
        let mut by_owner = ByShard::new();
        for &(fingerprint, owner) in entries {
            by_owner.push(owner, fingerprint, 1);
        }
        let questions = by_owner.into_iter().map(|(owner, mut fingerprints)| {
            fingerprints.dedup();
            (owner, Read::Fetch(self.collection.clone(), fingerprints))
        });
        let replies = self.scatter.ask(questions, payload!(Objects)).await?;

        let seed = self.homes.seed(&self.collection);
        let found = replies.into_iter().flat_map(|reply| reply.1).flatten();
        let mut found: Vec<_> = found.map(|o| (Homes::seeded(seed, &o.id), o)).collect();
        found.sort_by(|a, b| (a.0, &a.1.id).cmp(&(b.0, &b.1.id)));
        found.dedup_by(|a, b| a.1.id == b.1.id);

        let mut found = found.into_iter().peekable();
        let mut unsettled = Vec::new();
        for alike in entries.chunk_by(|a, b| a.0 == b.0) {
            let (fingerprint, before) = (alike[0].0, objects.len());
            while let Some((_, object)) = found.next_if(|found| found.0 == fingerprint) {
                objects.push(object);
            }
            if objects.len() - before < alike.len() && self.scatter.is_fresh() {
                objects.truncate(before);
                unsettled.push(fingerprint);
            }
        }
        Ok(unsettled)
    }
}

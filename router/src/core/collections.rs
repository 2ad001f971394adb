//! Questions about whole collections, and changes to them.

use std::{sync::Arc, time::Instant};

use futures::future::try_join;
use nearby_proto::{
    map::{CellMap, ShardId},
    model::{
        Attempt, Change, CollectionInfo, Consistency, Error, ErrorKind, Id, Key, Memo, MemoKey,
        Object, Outcome, Query, Tally, Write, limits::SCAN_PAGE_MAX,
    },
    shard::{CollectionChange, Command, Read, Reply, Request},
};

use super::{
    Core,
    scatter::{Setback, payload, unexpected_reply},
    write::{batch_len, written},
};

impl Core {
    pub(super) async fn collections(
        &self,
        after: Option<Id>,
        limit: usize,
        deadline: Instant,
    ) -> Result<Vec<Id>, Error> {
        let question = Read::Collections {
            after,
            limit: limit.try_into().unwrap_or(u32::MAX),
        };
        let mut names = self
            .ask_all(question, payload!(Ids), deadline)
            .await?
            .concat();
        names.sort();
        names.dedup();
        names.truncate(limit);
        Ok(names)
    }

    pub(super) async fn memos(
        &self,
        after: Option<MemoKey>,
        limit: usize,
        deadline: Instant,
    ) -> Result<Vec<(MemoKey, Memo)>, Error> {
        let limit = limit.min(SCAN_PAGE_MAX);
        let question = Read::Memos {
            after,
            limit: limit as u32,
        };
        let mut memos = self
            .ask_all(question, payload!(Memos), deadline)
            .await?
            .concat();
        memos.sort_by(|a, b| a.0.cmp(&b.0));
        memos.truncate(limit);
        Ok(memos)
    }

    pub(super) async fn collection(
        &self,
        collection: Id,
        deadline: Instant,
    ) -> Result<CollectionInfo, Error> {
        let question = Read::Collection(collection.clone());
        let parts = self.ask_all(question, payload!(Collection), deadline);
        let coordinator = self.shards.map().homes().coordinator(&collection);
        let tally = Tally {
            query: Query::all(collection),
            ..Tally::default()
        };
        let (parts, counts) = try_join(parts, self.tally(tally, deadline)).await?;
        Ok(CollectionInfo {
            objects: counts.total(),
            memory_bytes: parts.iter().map(|part| part.memory_bytes).sum(),
            expires_at_ms: parts[coordinator.index()].expires_at_ms,
        })
    }

    pub(super) async fn drop_collection(
        &self,
        collection: Id,
        attempt: Option<Attempt>,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let nothing = |_: &CellMap| CollectionChange::Replace(Vec::new());
        let outcome = self.change(&collection, nothing, attempt, deadline).await?;
        Ok(outcome == Outcome::Deleted)
    }

    /// One batch of the objects is stored in the same step that empties the collection. The rest
    /// follow as ordinary writes.
    pub(super) async fn replace_collection(
        &self,
        collection: Id,
        mut objects: Vec<Object>,
        deadline: Instant,
    ) -> Result<(), Error> {
        let now_ms = self.shards.now_ms();
        // An object written in the future would pass every maximum age.
        for object in &mut objects {
            object.written_at_ms = object.written_at_ms.min(now_ms);
        }
        let restore = |object: &Object| {
            let change = Change::Restore(Box::new(object.clone()));
            Write::new(Key::new(&collection, &object.id), change)
        };
        let mut writes: Vec<Write> = objects.iter().map(restore).collect();
        writes.iter().try_for_each(|write| write.validate(now_ms))?;
        let first = &objects[..batch_len(&writes)];
        writes.drain(..first.len());

        let placed = |map: &CellMap| {
            let placed = first.iter().map(|o| (map.owner(o.point), o.clone()));
            CollectionChange::Replace(placed.collect())
        };
        self.change(&collection, placed, None, deadline).await?;
        let results = self.write(writes, None, deadline).await;
        results
            .into_iter()
            .find_map(Result::err)
            .map_or(Ok(()), |cause| {
                let message = format!("outcome unknown: only some objects were stored ({cause})");
                Err(Error::new(ErrorKind::OutcomeUnknown, message))
            })
    }

    pub(super) async fn expire_collection(
        &self,
        collection: Id,
        at_ms: Option<u64>,
        deadline: Instant,
    ) -> Result<(), Error> {
        let expiry = |_: &CellMap| CollectionChange::ExpireAt(at_ms);
        let outcome = self.change(&collection, expiry, None, deadline).await?;
        if outcome == Outcome::Missing && at_ms.is_some() {
            let message = format!("collection {collection:?} has no objects");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        Ok(())
    }

    /// Has the collection's coordinator carry out a change, made afresh for each map.
    async fn change(
        &self,
        collection: &Id,
        change: impl Fn(&CellMap) -> CollectionChange,
        attempt: Option<Attempt>,
        deadline: Instant,
    ) -> Result<Outcome, Error> {
        let ticket = self.ticket(deadline);
        let attempt = attempt.unwrap_or(ticket.attempt);
        self.check(attempt, 1)?;
        let mut turned_back = false;
        loop {
            let map = self.shards.map();
            let coordinator = map.homes().coordinator(collection);
            let change = change(&map);
            let setback = match self.await_fences(&map, &change, attempt, deadline).await {
                Ok(()) => {
                    let request = Request::Change(Arc::new(Command::Collection {
                        attempt,
                        epoch: map.epoch(),
                        collection: collection.clone(),
                        change,
                    }));
                    match self.shards.call(coordinator, request, deadline).await {
                        Ok(Reply::Verdicts(verdicts)) => return Ok(written(verdicts[0])?.outcome),
                        Ok(Reply::StaleMap(newer)) => self.shards.learn(newer),
                        Ok(_) => return Err(unexpected_reply()),
                        Err(mut failure) => {
                            failure.maybe_applied |= turned_back;
                            return Err(failure.write_error(coordinator));
                        }
                    }
                    turned_back = true;
                    Setback::Again
                }
                Err(setback) => setback,
            };
            if let Err(cause) = self.recover(setback, deadline).await {
                return Err(match turned_back {
                    true => Error::new(
                        ErrorKind::OutcomeUnknown,
                        format!("outcome unknown: {cause}"),
                    ),
                    false => cause,
                });
            }
        }
    }

    /// While a split drains, nothing may be placed in a cell before its former shard is fenced.
    async fn await_fences(
        &self,
        map: &CellMap,
        change: &CollectionChange,
        attempt: Attempt,
        deadline: Instant,
    ) -> Result<(), Setback> {
        let CollectionChange::Replace(placed) = change else {
            return Ok(());
        };
        let former = placed.iter().filter_map(|(_, o)| map.former_owner(o.point));
        let mut former: Vec<ShardId> = former.collect();
        former.sort_unstable();
        former.dedup();
        let recall = Read::Recall {
            epoch: map.epoch(),
            attempt,
            indexes: Vec::new(),
        };
        let questions = former.into_iter().map(|shard| (shard, recall.clone()));
        let mut scatter = self.scatter(Consistency::Lease, deadline);
        scatter.ask(questions, payload!(Recalled)).await?;
        Ok(())
    }

    /// Every shard's reply to one question, in order of shard.
    async fn ask_all<T>(
        &self,
        question: Read,
        expect: impl Fn(Reply) -> Result<T, Reply> + Copy,
        deadline: Instant,
    ) -> Result<Vec<T>, Error> {
        loop {
            let shards = self.shards.map().homes().all();
            let questions = shards.map(|shard| (shard, question.clone()));
            let mut scatter = self.scatter(Consistency::Lease, deadline);
            match scatter.ask(questions, expect).await {
                Ok(replies) => return Ok(replies.into_iter().map(|reply| reply.1).collect()),
                Err(setback) => self.recover(setback, deadline).await?,
            }
        }
    }
}

//! Scatter-gather search.
//!
//! Each [round](super::round) asks a set of shards for their best hits, adds the objects that were
//! in transit between them, and merges by true distance.

use std::{sync::Arc, time::Instant};

use foldhash::{HashSet, HashSetExt};
use nearby_proto::{
    fault,
    map::CellMap,
    model::{Asked, Cursor, Error, Explanation, Hit, Hits, Search},
    shard::{Departure, Found, Ranking, Read, Selection},
};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    Core,
    resolve::no_origin,
    round::{Round, last_of_full, reach},
    scatter::{Replies, Scatter, Setback, payload},
};
use crate::aside::aside_if;

/// A merge of more hits than this leaves the async threads, so that it stalls no small search.
const MERGE_INLINE_MAX: usize = 10_000;

impl Core {
    pub(super) async fn search(&self, search: Search, deadline: Instant) -> Result<Hits, Error> {
        if search.limit == Some(0) {
            return Err(Error::invalid("limit", "it must be at least 1"));
        }
        let (consistency, partial) = (search.query.consistency, search.query.partial);
        let started = search.explain.then(Instant::now);
        let pinned = search.after.as_ref().map(|cursor| cursor.from);
        let (selection, from) = self.resolve(search.query, pinned, deadline).await?;
        let from = from.or_else(|| selection.area.centre());
        let mut ranking = Ranking {
            from: from.ok_or_else(no_origin)?,
            selection,
            limit: search.limit,
            order: search.order,
            after: None,
            select: search.select,
            timed: search.explain,
        };
        if let Some(cursor) = search.after {
            if cursor.search != digest(&ranking) || cursor.from != ranking.from {
                return Err(Error::invalid("cursor", "it belongs to another search"));
            }
            ranking.after = Some((cursor.distance_m, cursor.id));
        }
        let ranking = Arc::new(ranking);

        loop {
            let map = self.shards.map();
            let mut run = Run {
                core: self,
                map: &map,
                ranking: &ranking,
                scatter: self.scatter(consistency, deadline).allowing_gaps(partial),
                asked: started.map(|_| Vec::new()),
            };
            match run.find().await {
                Ok(hits) => return Ok(run.answer(hits, started)),
                Err(setback) => self.recover(setback, deadline).await?,
            }
        }
    }
}

/// One try at a search, under one map.
struct Run<'a> {
    core: &'a Core,
    map: &'a CellMap,
    ranking: &'a Arc<Ranking>,
    scatter: Scatter<'a>,
    /// The record for an explanation, if one is wanted.
    asked: Option<Vec<Asked>>,
}

impl Run<'_> {
    async fn find(&mut self) -> Result<Vec<Hit>, Setback> {
        let Selection { area, earth, .. } = &self.ranking.selection;
        let mut round = Round::first(self.map, self.ranking, self.map.shards_in(area, *earth));
        loop {
            let (hits, cut) = self.ask(&round).await?;
            if !round.advance(&hits, cut) {
                return Ok(hits);
            }
        }
    }

    /// The merged hits, and whether a quota may have kept out one that ranks.
    async fn ask(&mut self, round: &Round<'_>) -> Result<(Vec<Hit>, bool), Setback> {
        let (epoch, shards) = (self.map.epoch(), round.shards());
        let questions = shards.iter().map(|&shard| {
            let search = Read::Search {
                epoch,
                ranking: round.question(shard).clone(),
                peers: shards.iter().copied().filter(|&p| p != shard).collect(),
            };
            (shard, search)
        });
        let mut replies = self.scatter.ask(questions, payload!(Found)).await?;
        match &mut replies[..] {
            [(_, only)] if shards.len() == 1 && self.asked.is_none() => {
                Ok((std::mem::take(&mut only.hits), false))
            }
            // Boxed, so that the future of a search of one shard stays small.
            _ => Box::pin(self.gather(round, replies)).await,
        }
    }

    async fn gather(
        &mut self,
        round: &Round<'_>,
        replies: Replies<Found>,
    ) -> Result<(Vec<Hit>, bool), Setback> {
        let ranking = round.ranking();
        let flows: SmallVec<_, 4> = replies.iter().map(|(s, f)| (*s, &f.flows[..])).collect();
        let in_transit = self.scatter.in_transit(&ranking.selection, &flows).await?;
        drop(flows);
        let first_asked = self.asked.as_ref().map_or(0, Vec::len);
        self.note(&replies);
        let horizon = round.horizon(
            replies
                .iter()
                .map(|(shard, found)| (*shard, &found.hits[..])),
        );

        let mut hits = Vec::new();
        for (_, found) in replies {
            if hits.is_empty() {
                hits = found.hits;
            } else {
                hits.extend(found.hits);
            }
        }
        hits.extend(
            in_transit
                .into_iter()
                .filter_map(|moved| hit(ranking, moved)),
        );
        let (is_long, owned) = (hits.len() > MERGE_INLINE_MAX, ranking.clone());
        let hits = aside_if(is_long, move || merge(&owned, hits)).await;

        if self.asked.is_some() {
            self.note_cells(ranking, first_asked, &hits);
        }
        let cut = horizon.is_some_and(|(distance_m, id)| {
            let is_beyond = |last: &Hit| {
                ranking
                    .compare((last.distance_m, &last.id), (distance_m, &id))
                    .is_gt()
            };
            last_of_full(ranking, &hits).is_none_or(is_beyond)
        });
        Ok((hits, cut))
    }

    /// Names each shard's cells in the area or, if that is too wide to list, within the hits' reach.
    fn note_cells(&mut self, ranking: &Ranking, first_asked: usize, hits: &[Hit]) {
        let reach = reach(ranking, hits);
        let selection = &ranking.selection;
        for asked in self.asked.iter_mut().flatten().skip(first_asked) {
            let cells_in = |area| self.map.cells_in(area, selection.earth, asked.shard);
            let mut cells = cells_in(&selection.area);
            if let Some(reach) = reach.as_ref().filter(|_| cells.is_empty()) {
                cells = cells_in(reach);
            }
            asked.cells = cells;
        }
    }

    fn note(&mut self, replies: &Replies<Found>) {
        let Some(asked) = &mut self.asked else { return };
        let round = asked.last().map_or(1, |last| last.round + 1);
        asked.extend(replies.iter().map(|(shard, found)| Asked {
            round,
            shard: *shard,
            node: self.core.shards.leader_address(*shard),
            cells: Vec::new(),
            candidates: found.candidates,
            hits: found.hits.len() as u64,
            took: found.took,
        }));
    }

    fn answer(self, hits: Vec<Hit>, started: Option<Instant>) -> Hits {
        let ranking = self.ranking;
        let next = last_of_full(ranking, &hits).map(|last| Cursor {
            from: ranking.from,
            distance_m: last.distance_m,
            id: last.id.clone(),
            search: digest(ranking),
        });
        let explanation = self.asked.zip(started).map(|(asked, started)| {
            let took = started.elapsed();
            Box::new(Explanation { asked, took })
        });
        Hits {
            hits,
            next,
            gaps: self.scatter.gaps(self.map, &ranking.selection),
            explanation,
        }
    }
}

fn hit(ranking: &Ranking, moved: Departure) -> Option<Hit> {
    let distance_m = ranking
        .selection
        .earth
        .distance_m(ranking.from, moved.point);
    ranking.is_on_page(distance_m, &moved.id).then(|| Hit {
        attributes: ranking.chosen(&moved.attributes),
        id: moved.id,
        point: moved.point,
        distance_m,
        written_at_ms: moved.written_at_ms,
    })
}

/// Ranks the hits, keeps the best sighting of each object, and applies the limit. A shard's list
/// has no doubles, so removing them cannot leave fewer hits than the fullest list had.
fn merge(ranking: &Ranking, mut hits: Vec<Hit>) -> Vec<Hit> {
    // The stable sort finds each shard's sorted run, and only merges them.
    hits.sort_by(|a, b| ranking.compare((a.distance_m, &a.id), (b.distance_m, &b.id)));
    let limit = ranking.limit.map_or(usize::MAX, |limit| limit as usize);
    let mut seen = HashSet::with_capacity(hits.len().min(limit));
    let keep_doubles = fault::planted("no-dedup");
    hits.retain(|hit| seen.len() < limit && (seen.insert(hit.id.clone()) || keep_doubles));
    hits
}

/// What a cursor must agree with for its place to mean the same.
fn digest(ranking: &Ranking) -> u32 {
    let seed = ranking.order as u64 + 2 * ranking.selection.earth as u64;
    xxh3_64_with_seed(&ranking.selection.collection, seed) as u32
}

//! Counts and heatmaps that count each object once, although shards return no ids.
//!
//! First every shard marks the moment. Then each counts the objects that it has held since its
//! mark, and lists those that came later. All marks precede all counts, so at most one shard
//! counts an object. The listed objects, and those in transit, are added once each, unless the
//! shard that they left had already weighed them.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use nearby_proto::{
    map::{CellMap, ShardId},
    model::{Bin, Counts, Error, Id, Object, Tally, Value, limits::BINS_MAX},
    shard::{Bins, Counted, Counting, Mark, Read},
};

use super::{
    Core,
    scatter::{Replies, Scatter, Setback, payload},
};

/// The longest that shards are asked to keep watch.
const WATCH_MAX_MS: u64 = 30_000;

impl Core {
    pub(super) async fn tally(&self, tally: Tally, deadline: Instant) -> Result<Counts, Error> {
        let (consistency, partial) = (tally.query.consistency, tally.query.partial);
        let (selection, _) = self.resolve(tally.query, None, deadline).await?;
        let counting = Arc::new(Counting {
            selection,
            grid: tally.grid,
            group_by: tally.group_by,
        });
        loop {
            let map = self.shards.map();
            let mut scatter = self.scatter(consistency, deadline).allowing_gaps(partial);
            match count(&mut scatter, &map, &counting, deadline).await {
                Ok(bins) => {
                    let gaps = scatter.gaps(&map, &counting.selection);
                    return Ok(Counts { bins, gaps });
                }
                Err(setback) => self.recover(setback, deadline).await?,
            }
        }
    }
}

pub(super) fn too_many_bins() -> Error {
    let advice = "use a coarser grid or a smaller area";
    Error::invalid(
        "grid",
        format!("the heatmap has over {BINS_MAX} bins; {advice}"),
    )
}

async fn count(
    scatter: &mut Scatter<'_>,
    map: &CellMap,
    counting: &Arc<Counting>,
    deadline: Instant,
) -> Result<Vec<Bin>, Setback> {
    let selection = &counting.selection;
    let shards = map.shards_in(&selection.area, selection.earth);
    let mut marks = BTreeMap::new();
    if shards.len() > 1 && scatter.is_fresh() {
        let left_ms = deadline
            .saturating_duration_since(Instant::now())
            .as_millis();
        let watch = Read::Watch {
            collection: selection.collection.clone(),
            for_ms: left_ms.min(WATCH_MAX_MS.into()) as u64,
        };
        let questions = shards.iter().map(|&shard| (shard, watch.clone()));
        marks.extend(scatter.ask(questions, payload!(Mark)).await?);
    }

    let questions = shards.iter().map(|&shard| {
        let count = Read::Count {
            epoch: map.epoch(),
            counting: counting.clone(),
            since: marks.get(&shard).copied(),
            peers: shards.iter().copied().filter(|&p| p != shard).collect(),
        };
        (shard, count)
    });
    let mut replies = scatter.ask(questions, payload!(Counted)).await?;
    if let [(_, only)] = &mut replies[..]
        && only.arrivals.is_empty()
    {
        return Ok(std::mem::take(&mut only.bins));
    }
    let movers = movers(scatter, counting, &marks, &mut replies).await?;

    let mut bins = Bins::default();
    for bin in replies.iter().flat_map(|(_, counted)| &counted.bins) {
        bins.add(bin.cell, bin.group.as_ref().map(Value::as_ref), bin.count);
    }
    for mover in movers.values() {
        let cell = counting.grid.map(|grid| grid.cell(mover.point));
        bins.add(cell, counting.group(&mover.attributes), 1);
    }
    Ok(bins.finish().ok_or_else(too_many_bins)?)
}

/// The selected objects that no shard's bins account for.
async fn movers(
    scatter: &mut Scatter<'_>,
    counting: &Counting,
    marks: &BTreeMap<ShardId, Mark>,
    replies: &mut Replies<Counted>,
) -> Result<BTreeMap<Id, Object>, Setback> {
    let flows: Vec<_> = replies.iter().map(|(s, c)| (*s, &c.flows[..])).collect();
    let mut listed = scatter.in_transit(&counting.selection, &flows).await?;
    for (_, counted) in replies.iter_mut() {
        listed.append(&mut counted.arrivals);
    }
    let mut movers: BTreeMap<_, _> = listed.into_iter().map(|o| (o.id.clone(), o)).collect();
    if movers.is_empty() {
        return Ok(movers);
    }

    let questions = replies.iter().map(|(shard, counted)| {
        let left = Read::Left {
            collection: counting.selection.collection.clone(),
            from: marks[shard],
            to: counted.mark,
        };
        (*shard, left)
    });
    for (_, weighed) in scatter.ask(questions, payload!(Ids)).await? {
        for id in weighed {
            movers.remove(&id);
        }
    }
    Ok(movers)
}

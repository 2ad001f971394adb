//! The answers to searches and counts.

use std::time::Duration;

use super::{
    Assemble, blame, each,
    packed::{HIT_BYTES, Reader, push_hit},
    parts, pb,
    query::{cell_names, cells},
    text,
    value::{scalar, to_any, to_struct},
};
use crate::{
    map::ShardId,
    model::{Asked, Bin, Counts, Error, Explanation, Gap, Hit, Hits, Value, ValueRef},
};

pub fn hit_parts(found: Hits, is_packed: bool) -> impl Iterator<Item = pb::SearchResponse> {
    let Hits {
        hits,
        next,
        gaps,
        explanation,
    } = found;
    let extra_bytes = |hit: &Hit| hit.id.len() + hit.attributes.bytes().len();
    parts(hits, extra_bytes, move |run, is_last| {
        let mut part = pb::SearchResponse::default();
        if is_packed {
            let size = run.iter().map(|hit| HIT_BYTES + extra_bytes(hit)).sum();
            let mut bytes = Vec::with_capacity(size);
            run.iter().for_each(|hit| push_hit(&mut bytes, hit));
            part.packed_hits = bytes.into();
        } else {
            part.hits = run.iter().map(Into::into).collect();
        }
        if is_last {
            part.next = next.as_ref().map_or_else(String::new, ToString::to_string);
            part.gaps = gaps.iter().map(Into::into).collect();
            part.explanation = explanation.as_deref().map(Into::into);
        }
        part
    })
}

pub fn count_parts(counts: Counts) -> impl Iterator<Item = pb::CountResponse> {
    let total = counts.total();
    let Counts { bins, gaps } = counts;
    let extra_bytes = |bin: &Bin| match &bin.group {
        Some(Value::Text(text)) => text.len(),
        _ => 0,
    };
    parts(bins, extra_bytes, move |run, is_last| pb::CountResponse {
        total,
        bins: run.iter().map(Into::into).collect(),
        gaps: gaps.iter().filter(|_| is_last).map(Into::into).collect(),
    })
}

/// Reads packed hits.
impl Assemble<pb::SearchResponse> for Hits {
    fn absorb(&mut self, part: pb::SearchResponse) -> Result<(), Error> {
        let mut reader = Reader(&part.packed_hits);
        while !reader.is_empty() {
            let before = reader.0.len();
            let hit = reader.hit()?;
            if self.hits.len() == self.hits.capacity() {
                // The other hits are likely to be about as long as this one.
                self.hits.reserve(before / (before - reader.0.len()) + 2);
            }
            self.hits.push(hit);
        }
        if !part.next.is_empty() {
            self.next = Some(part.next.parse()?);
        }
        self.gaps = each(part.gaps)?;
        self.explanation = part
            .explanation
            .map(TryInto::try_into)
            .transpose()?
            .map(Box::new);
        Ok(())
    }
}

impl Assemble<pb::CountResponse> for Counts {
    fn absorb(&mut self, part: pb::CountResponse) -> Result<(), Error> {
        self.bins.append(&mut each(part.bins)?);
        self.gaps = each(part.gaps)?;
        Ok(())
    }
}

impl From<&Hit> for pb::Hit {
    fn from(hit: &Hit) -> Self {
        Self {
            id: text(&hit.id),
            point: Some(hit.point.into()),
            distance_m: hit.distance_m,
            attributes: to_struct(&hit.attributes),
            written_at_ms: hit.written_at_ms,
        }
    }
}

impl From<&Bin> for pb::Bin {
    fn from(bin: &Bin) -> Self {
        Self {
            cell: bin.cell.map_or_else(String::new, |cell| cell.to_string()),
            group: bin.group.as_ref().map(|group| to_any(group.as_ref())),
            count: bin.count,
        }
    }
}

impl TryFrom<pb::Bin> for Bin {
    type Error = Error;

    fn try_from(bin: pb::Bin) -> Result<Self, Error> {
        let cell = (!bin.cell.is_empty()).then(|| bin.cell.parse());
        Ok(Self {
            cell: cell.transpose().map_err(blame("cell"))?,
            group: scalar("group", &bin.group.unwrap_or_default())?.map(ValueRef::to_value),
            count: bin.count,
        })
    }
}

impl From<&Gap> for pb::Gap {
    fn from(gap: &Gap) -> Self {
        Self {
            shard: gap.shard.0.into(),
            cells: cell_names(&gap.cells),
            cause: gap.cause.clone(),
        }
    }
}

impl TryFrom<pb::Gap> for Gap {
    type Error = Error;

    fn try_from(gap: pb::Gap) -> Result<Self, Error> {
        Ok(Self {
            shard: shard(gap.shard)?,
            cells: cells(&gap.cells)?,
            cause: gap.cause,
        })
    }
}

impl From<&Explanation> for pb::Explanation {
    fn from(explanation: &Explanation) -> Self {
        let asked = |asked: &Asked| pb::explanation::Asked {
            round: asked.round,
            shard: asked.shard.0.into(),
            node: asked.node.clone(),
            cells: cell_names(&asked.cells),
            candidates: asked.candidates,
            hits: asked.hits,
            took_ns: asked.took.as_nanos() as u64,
        };
        Self {
            asked: explanation.asked.iter().map(asked).collect(),
            took_ns: explanation.took.as_nanos() as u64,
        }
    }
}

impl TryFrom<pb::Explanation> for Explanation {
    type Error = Error;

    fn try_from(explanation: pb::Explanation) -> Result<Self, Error> {
        Ok(Self {
            asked: each(explanation.asked)?,
            took: Duration::from_nanos(explanation.took_ns),
        })
    }
}

impl TryFrom<pb::explanation::Asked> for Asked {
    type Error = Error;

    fn try_from(asked: pb::explanation::Asked) -> Result<Self, Error> {
        Ok(Self {
            round: asked.round,
            shard: shard(asked.shard)?,
            cells: cells(&asked.cells)?,
            node: asked.node,
            candidates: asked.candidates,
            hits: asked.hits,
            took: Duration::from_nanos(asked.took_ns),
        })
    }
}

fn shard(number: u32) -> Result<ShardId, Error> {
    number.try_into().map(ShardId).map_err(blame("shard"))
}

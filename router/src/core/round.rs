//! Decides which shards a search asks, and for how much. No IO happens here.
//!
//! A search with a limit over many shards starts at the origin's shard. Whatever lies beyond the last
//! hit of a full list cannot rank, so the next round keeps within that *reach*. Many shards share a
//! long list, so they are first asked for a *quota* of it. Each round stands alone, so the shards
//! already asked are asked again.

use std::sync::Arc;

use nearby_geo::Area;
use nearby_proto::{
    map::{CellMap, ShardId, ShardSet},
    model::{Hit, Id, Order},
    shard::Ranking,
};

/// Up to this many shards are asked at once: a second round would cost more than it saves.
const SHARDS_AT_ONCE: usize = 2;
/// A quota is twice an even share and this many more, so that chance seldom fills it.
const QUOTA_SPARE: u32 = 12;

pub struct Round<'a> {
    map: &'a CellMap,
    whole: &'a Arc<Ranking>,
    /// The shards of the whole search's area.
    covered: ShardSet,
    shards: ShardSet,
    /// The origin's shard, if the search started there. It has no quota.
    centre: Option<ShardId>,
    /// The search within the last round's reach.
    narrowed: Option<Arc<Ranking>>,
    /// The search with a quota for its limit.
    rationed: Option<Arc<Ranking>>,
}

impl<'a> Round<'a> {
    pub fn first(map: &'a CellMap, whole: &'a Arc<Ranking>, covered: ShardSet) -> Self {
        let may_widen = covered.len() > SHARDS_AT_ONCE
            && whole.limit.is_some()
            && whole.order == Order::Nearest;
        let centre = may_widen.then(|| map.owner(whole.from));
        let centre = centre.filter(|centre| covered.contains(centre));
        let mut round = Self {
            map,
            whole,
            shards: centre.map_or_else(|| covered.clone(), |centre| [centre].into()),
            covered,
            centre,
            narrowed: None,
            rationed: None,
        };
        round.ration();
        round
    }

    pub fn shards(&self) -> &ShardSet {
        &self.shards
    }

    /// What this round looks for.
    pub fn ranking(&self) -> &Arc<Ranking> {
        self.narrowed.as_ref().unwrap_or(self.whole)
    }

    pub fn question(&self, shard: ShardId) -> &Arc<Ranking> {
        self.quota_of(shard).unwrap_or_else(|| self.ranking())
    }

    /// The earliest rank at which a quota ended a shard's list. Hits may be missing after it.
    pub fn horizon<'h>(
        &self,
        lists: impl Iterator<Item = (ShardId, &'h [Hit])>,
    ) -> Option<(f64, Id)> {
        let ends = lists.filter_map(|(shard, hits)| last_of_full(self.quota_of(shard)?, hits));
        let ranks = ends.map(|hit| (hit.distance_m, &hit.id));
        let (distance_m, id) = ranks.min_by(|a, b| self.whole.compare(*a, *b))?;
        Some((distance_m, id.clone()))
    }

    /// Becomes the next round, or returns false if this one's hits are the answer. `cut` says that
    /// they go past the [horizon](Self::horizon).
    pub fn advance(&mut self, hits: &[Hit], cut: bool) -> bool {
        self.rationed = None;
        if self.narrowed.take().is_some() && last_of_full(self.whole, hits).is_none() {
            // Objects have moved out of reach, so the same shards must look farther.
            return true;
        }
        let asked = self.shards.len();
        if asked == self.covered.len() && !cut {
            return false;
        }
        let reach = reach(self.whole, hits);
        let mut needed = match &reach {
            Some(reach) => self.map.shards_in(reach, self.whole.selection.earth),
            None => self.covered.clone(),
        };
        needed.retain(|shard| self.covered.contains(shard) && !self.shards.contains(shard));
        if needed.is_empty() && !cut {
            return false;
        }
        self.shards.extend(needed);
        self.shards.sort_unstable();
        // Each of these holds once at most. Any other round adds a shard or is the last.
        let left_centre = asked == 1;
        if left_centre || cut {
            self.narrowed = reach.and_then(|reach| narrowed(self.whole, reach));
        }
        if left_centre {
            self.ration();
        }
        true
    }

    /// Sets a quota, if it at least halves each list.
    fn ration(&mut self) {
        let Some(limit) = self.whole.limit else {
            return;
        };
        let quota = limit / self.shards.len().max(1) as u32;
        let quota = quota.saturating_mul(2).saturating_add(QUOTA_SPARE);
        self.rationed = (quota <= limit / 2).then(|| {
            Arc::new(Ranking {
                limit: Some(quota),
                ..Ranking::clone(self.ranking())
            })
        });
    }

    fn quota_of(&self, shard: ShardId) -> Option<&Arc<Ranking>> {
        (self.rationed.as_ref()).filter(|_| Some(shard) != self.centre)
    }
}

pub fn last_of_full<'a>(ranking: &Ranking, hits: &'a [Hit]) -> Option<&'a Hit> {
    hits.get(ranking.limit? as usize - 1)
}

/// The circle that holds a full list of nearest hits.
pub fn reach(ranking: &Ranking, hits: &[Hit]) -> Option<Area> {
    let last = last_of_full(ranking, hits)?;
    let circle = Area::circle(ranking.from, last.distance_m).ok();
    circle.filter(|_| ranking.order == Order::Nearest)
}

/// The search within `reach`, if its own area is sure to hold all of that.
fn narrowed(whole: &Ranking, reach: Area) -> Option<Arc<Ranking>> {
    let holds_reach = match whole.selection.area {
        Area::Everywhere => true,
        Area::Circle { centre, .. } => centre == whole.from,
        _ => false,
    };
    holds_reach.then(|| {
        let mut ranking = whole.clone();
        ranking.selection.area = reach;
        Arc::new(ranking)
    })
}

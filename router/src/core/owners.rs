//! Remembers which shard lately owned an object, so that a get can do without its home.
//!
//! It is a cache of guesses: a wrong or missing one costs time, and never changes an answer. So
//! threads race for its entries without a lock.

use std::{
    hint::black_box,
    sync::{
        OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use nearby_proto::{
    map::{Fingerprint, Homes, SHARDS_MAX, ShardId},
    model::Key,
};
use smallvec::SmallVec;

/// 8 MiB, for up to two million objects.
const SETS: usize = 1 << 17;
const PAGE_SETS: usize = 1 << 9;
const WAYS: usize = 16;
const SHARD_BITS: u32 = SHARDS_MAX.ilog2();
const EMPTY: u32 = 0;

pub struct Owners {
    homes: Homes,
    /// Each is made when it is first used.
    pages: Vec<OnceLock<Box<[Set]>>>,
}

/// One cache line of entries. Each is some bits of a fingerprint, above a shard.
#[derive(Default)]
#[repr(align(64))]
struct Set([AtomicU32; WAYS]);

impl Owners {
    pub fn new(homes: Homes) -> Self {
        let pages = (0..SETS / PAGE_SETS).map(|_| OnceLock::new()).collect();
        Self { homes, pages }
    }

    pub fn recall(&self, keys: &[Key]) -> impl Iterator<Item = Option<ShardId>> {
        let places = self.places(keys.iter().map(|key| (key, ())));
        places.into_iter().map(|(set, tag, ())| {
            let entry = set.find(tag)?.load(Relaxed);
            Some(ShardId((entry % u32::from(SHARDS_MAX)) as u16))
        })
    }

    /// Remembers the owners of objects, and forgets those that are `None`.
    pub fn note<'a>(&self, news: impl IntoIterator<Item = (&'a Key, Option<ShardId>)>) {
        if self.homes.shards == 1 {
            return;
        }
        for (set, tag, owner) in self.places(news) {
            match (set.find(tag), owner) {
                (known, Some(owner)) => {
                    let vacant = || set.0.iter().find(|entry| entry.load(Relaxed) == EMPTY);
                    let entry = known.or_else(vacant).unwrap_or(&set.0[tag as usize % WAYS]);
                    entry.store(tag << SHARD_BITS | u32::from(owner.0), Relaxed);
                }
                (Some(known), None) => known.store(EMPTY, Relaxed),
                (None, None) => {}
            }
        }
    }

    #[inline]
    fn set(&self, number: usize) -> &Set {
        let empty = || (0..PAGE_SETS).map(|_| Set::default()).collect();
        &self.pages[number / PAGE_SETS].get_or_init(empty)[number % PAGE_SETS]
    }

    /// The set and the tag of each key. The sets are read here, with their cache misses overlapping.
    fn places<'a, T>(
        &self,
        keys: impl IntoIterator<Item = (&'a Key, T)>,
    ) -> SmallVec<(&Set, u32, T), 16> {
        let place = |(key, item)| {
            let Fingerprint(bits) = self.homes.fingerprint(key);
            let tag = (bits / SETS as u64) as u32 & u32::MAX >> SHARD_BITS;
            (self.set(bits as usize % SETS), tag.max(1), item)
        };
        let places: SmallVec<_, _> = keys.into_iter().map(place).collect();
        for (set, ..) in &places {
            black_box(set.0[0].load(Relaxed));
        }
        places
    }
}

impl Set {
    #[inline]
    fn find(&self, tag: u32) -> Option<&AtomicU32> {
        (self.0.iter()).find(|entry| entry.load(Relaxed) >> SHARD_BITS == tag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recalls_the_last_owner_until_it_is_forgotten() {
        let (shards, salt) = (SHARDS_MAX, 1);
        let owners = Owners::new(Homes { shards, salt });
        let keys = Vec::from_iter((0..20_000).map(|n| Key::new("fleet", n.to_string())));
        assert!(owners.recall(&keys).all(|owner| owner.is_none()));
        for step in [1, 2, 7] {
            let owner = |n: u16| n.is_multiple_of(step).then_some(ShardId(n / step % shards));
            owners.note(keys.iter().zip((0..).map(owner)));
            assert!(owners.recall(&keys).eq((0..20_000).map(owner)));
        }
    }
}

//! Which shard owns a position, and which is home to an id.
//!
//! A position's leaf cell is placed on a ring of shards. An id's [`Fingerprint`] falls in one
//! shard's range. Both mappings are part of the data format. A router's copy of the map may be
//! stale; shards detect that by its epoch. No IO happens here.

use std::{
    collections::BTreeSet,
    fmt,
    hash::{BuildHasher, Hash, Hasher},
};

use hashring::HashRing;
use nearby_geo::{Area, Cell, Cover, Earth, Partition, Point};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::model::{Id, Key};

/// The most shards in a cluster.
pub const SHARDS_MAX: u16 = 1024;
/// Points per shard on the ring. With 256, a shard's share strays about 6% from the mean.
const RING_POINTS: u16 = 256;

/// One Raft group of objects, numbered from 0.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ShardId(pub u16);

/// A 48-bit hash of a key. Two keys may share one: nothing relies on their differing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fingerprint(pub u64);

/// What is fixed when a cluster is founded, and places ids on their home shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Homes {
    pub shards: u16,
    /// Random, so that nobody can choose ids that crowd one shard or one hash bucket.
    pub salt: u64,
}

thread_local! {
    static FINGERPRINT_MASK: std::cell::Cell<u64> = const { std::cell::Cell::new(u64::MAX) };
}

/// One version of the placement of cells.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Layout", into = "Layout")]
pub struct CellMap {
    layout: Layout,
    ring: HashRing<RingPoint, StableHash>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Layout {
    epoch: u64,
    homes: Homes,
    partition: Partition,
    /// The partition before the last split, while objects may still lie where it put them.
    draining: Option<Partition>,
}

/// The shards that may hold objects of an area, in order, each once.
pub type ShardSet = SmallVec<ShardId, 8>;

impl ShardId {
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl Fingerprint {
    pub const BITS: u32 = 48;

    /// Makes this thread's fingerprints collide, for tests. It has no effect in release builds.
    pub fn keep_only_top_bits(bits: u32) {
        FINGERPRINT_MASK.set(u64::MAX << (Self::BITS - bits));
    }
}

impl Homes {
    pub fn all(self) -> impl Iterator<Item = ShardId> + Clone {
        (0..self.shards).map(ShardId)
    }

    /// The seed of the fingerprints in one collection.
    #[inline]
    pub fn seed(self, collection: &Id) -> u64 {
        xxh3_64_with_seed(collection, self.salt)
    }

    #[inline]
    pub fn fingerprint(self, key: &Key) -> Fingerprint {
        Self::seeded(self.seed(&key.collection), &key.id)
    }

    /// The fingerprint of an id in the collection with this seed.
    #[inline]
    pub fn seeded(seed: u64, id: &Id) -> Fingerprint {
        let hash = xxh3_64_with_seed(id, seed) >> (64 - Fingerprint::BITS);
        match cfg!(debug_assertions) {
            true => Fingerprint(hash & FINGERPRINT_MASK.get()),
            false => Fingerprint(hash),
        }
    }

    /// The shard that knows who owns the objects with this fingerprint.
    #[inline]
    pub fn home(self, fingerprint: Fingerprint) -> ShardId {
        ShardId(((fingerprint.0 * u64::from(self.shards)) >> Fingerprint::BITS) as u16)
    }

    /// The lowest fingerprint whose home is `shard`.
    pub fn first(self, shard: ShardId) -> Fingerprint {
        Fingerprint((u64::from(shard.0) << Fingerprint::BITS).div_ceil(self.shards.into()))
    }

    /// The shard that orders the changes to a whole collection.
    pub fn coordinator(self, collection: &Id) -> ShardId {
        self.home(Fingerprint(
            self.seed(collection) >> (64 - Fingerprint::BITS),
        ))
    }
}

impl CellMap {
    /// The first map of a cluster.
    pub fn new(homes: Homes, partition: Partition) -> Self {
        assert!((1..=SHARDS_MAX).contains(&homes.shards));
        Self::from(Layout {
            epoch: 1,
            homes,
            partition,
            draining: None,
        })
    }

    /// The next map, in which objects start to leave for the cells of a finer partition.
    pub fn split(&self, finer: Partition) -> Self {
        assert!(!self.is_draining(), "one split runs at a time");
        self.next(finer, Some(self.layout.partition.clone()))
    }

    /// The next map, once every object lies where this one puts it.
    pub fn settled(&self) -> Self {
        self.next(self.layout.partition.clone(), None)
    }

    #[inline]
    pub fn epoch(&self) -> u64 {
        self.layout.epoch
    }

    #[inline]
    pub fn homes(&self) -> Homes {
        self.layout.homes
    }

    pub fn partition(&self) -> &Partition {
        &self.layout.partition
    }

    #[inline]
    pub fn is_draining(&self) -> bool {
        self.layout.draining.is_some()
    }

    /// The shard that owns a leaf cell.
    #[inline]
    pub fn shard_of(&self, cell: Cell) -> ShardId {
        let point = self.ring.get(&RingKey(cell));
        point.expect("a cluster has a shard").shard
    }

    /// The shard where an object at this position belongs.
    #[inline]
    pub fn owner(&self, point: Point) -> ShardId {
        if self.layout.homes.shards == 1 {
            return ShardId(0);
        }
        self.shard_of(self.layout.partition.leaf(point))
    }

    /// While a split drains, the shard where such an object belonged before.
    #[inline]
    pub fn former_owner(&self, point: Point) -> Option<ShardId> {
        Some(self.shard_of(self.layout.draining.as_ref()?.leaf(point)))
    }

    /// The shards that objects must leave before the split is settled.
    pub fn draining_shards(&self) -> BTreeSet<ShardId> {
        let cells = self.layout.partition.splits().iter();
        let before = self.layout.draining.as_ref();
        let new = cells.filter(|&&cell| before.is_some_and(|before| !before.is_split(cell)));
        new.map(|&cell| self.shard_of(cell)).collect()
    }

    /// The shards that a search of `area` must ask.
    pub fn shards_in(&self, area: &Area, earth: Earth) -> ShardSet {
        let mut shards = ShardSet::new();
        if self.layout.homes.shards == 1 {
            shards.push(ShardId(0));
            return shards;
        }
        for partition in self.partitions() {
            match partition.cover(area, earth) {
                Cover::Cells(cells) => shards.extend(cells.iter().map(|&c| self.shard_of(c))),
                Cover::Everything => return self.homes().all().collect(),
            }
        }
        shards.sort_unstable();
        shards.dedup();
        shards
    }

    /// The cells of `shard` in `area`, or none if the area is too wide to list them.
    pub fn cells_in(&self, area: &Area, earth: Earth, shard: ShardId) -> Vec<Cell> {
        let mut listed = Vec::new();
        for partition in self.partitions() {
            match partition.cover(area, earth) {
                Cover::Cells(cells) => listed.extend(cells),
                Cover::Everything => return Vec::new(),
            }
        }
        listed.retain(|&cell| self.shard_of(cell) == shard);
        listed.sort_unstable();
        listed.dedup();
        listed
    }

    fn partitions(&self) -> impl Iterator<Item = &Partition> {
        std::iter::once(&self.layout.partition).chain(&self.layout.draining)
    }

    fn next(&self, partition: Partition, draining: Option<Partition>) -> Self {
        Self {
            layout: Layout {
                epoch: self.epoch() + 1,
                homes: self.homes(),
                partition,
                draining,
            },
            ring: self.ring.clone(),
        }
    }
}

impl From<Layout> for CellMap {
    fn from(layout: Layout) -> Self {
        let mut ring = HashRing::with_hasher(StableHash::default());
        let points = |shard| (0..RING_POINTS).map(move |point| RingPoint { shard, point });
        ring.batch_add(layout.homes.all().flat_map(points).collect());
        Self { layout, ring }
    }
}

impl From<CellMap> for Layout {
    fn from(map: CellMap) -> Self {
        map.layout
    }
}

impl PartialEq for CellMap {
    fn eq(&self, other: &Self) -> bool {
        self.layout == other.layout
    }
}

impl fmt::Display for ShardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A hasher for rings that is the same on every platform and release. It is meant for keys that
/// hash themselves with `Hasher::write` and explicit bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StableHash(u64);

impl Hasher for StableHash {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = self.0.rotate_left(23) ^ xxh3_64(bytes);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

impl BuildHasher for StableHash {
    type Hasher = Self;

    #[inline]
    fn build_hasher(&self) -> Self {
        Self::default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct RingPoint {
    shard: ShardId,
    point: u16,
}

impl Hash for RingPoint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write([self.shard.0.to_le_bytes(), self.point.to_le_bytes()].as_flattened());
    }
}

struct RingKey(Cell);

impl Hash for RingKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.0.stable_bytes().as_ref());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored data depends on these. A change here needs a migration.
    #[test]
    fn placement_never_changes() {
        let homes = Homes {
            shards: 16,
            salt: 7,
        };
        let places = [
            (51.5, -0.12),
            (35.7, 139.7),
            (-33.9, 151.2),
            (40.7, -74.0),
            (90.0, 0.0),
        ];
        let owners = |grid: &str| {
            let map = CellMap::new(homes, Partition::new(grid.parse().unwrap()).unwrap());
            places.map(|(lat, lon)| map.owner(Point::new(lat, lon).unwrap()).0)
        };
        let fingerprint = homes.fingerprint(&Key::new("fleet", "driver:1"));
        let by_id = (
            fingerprint.0,
            homes.home(fingerprint).0,
            homes.coordinator(&"fleet".into()).0,
        );
        assert_eq!(
            (owners("h3:4"), owners("geohash:4"), by_id),
            ([12, 0, 2, 6, 9], [3, 4, 12, 9, 0], (15923926612567, 0, 2))
        );
    }

    #[test]
    fn homes_divide_the_fingerprints_without_gaps() {
        for shards in [1, 3, 16, SHARDS_MAX] {
            let homes = Homes { shards, salt: 0 };
            for shard in homes.all().skip(1) {
                let first = homes.first(shard);
                assert_eq!(homes.home(first), shard);
                assert_eq!(homes.home(Fingerprint(first.0 - 1)).0, shard.0 - 1);
            }
        }
    }
}

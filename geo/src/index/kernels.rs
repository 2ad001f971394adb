//! The loops that vector instructions speed up, each compiled for several processors and chosen at
//! run time. They are plain Rust with no fused operations, so every version gives the same bits.

use multiversion::multiversion;

use super::blocks::{Block, Blocks, LANES};
use super::{disc::Disc, quad::Quad};
use crate::Point;
use crate::sphere::{Origin, Vector};

/// The blocks that one call sifts.
pub(super) const BATCH_BLOCKS: usize = 64;
const BATCH: usize = BATCH_BLOCKS * LANES;
/// The most keys that [`sort`] takes.
pub(super) const RANKED_MAX: usize = 128;

/// The objects that passed a sift, side by side.
#[repr(C, align(64))]
pub(super) struct Batch {
    lats: [f64; BATCH],
    lons: [f64; BATCH],
    haversines: [f64; BATCH],
    slots: [u32; BATCH],
    len: usize,
}

impl Default for Batch {
    fn default() -> Batch {
        Batch {
            lats: [0.0; BATCH],
            lons: [0.0; BATCH],
            haversines: [0.0; BATCH],
            slots: [0; BATCH],
            len: 0,
        }
    }
}

impl Batch {
    pub fn fill(&mut self, objects: &[(u32, Point)]) {
        (objects.iter().enumerate()).for_each(|(at, object)| self.set(at, *object));
        self.len = objects.len();
    }

    #[inline]
    pub fn slots(&self) -> &[u32] {
        &self.slots[..self.len]
    }

    /// Each object's slot, position and, after [`measure`], haversine.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (u32, Point, f64)> {
        (0..self.len.min(BATCH)).map(|at| {
            let point = Point {
                lat: self.lats[at],
                lon: self.lons[at],
            };
            (self.slots[at], point, self.haversines[at])
        })
    }

    #[inline(always)]
    fn set(&mut self, at: usize, (slot, point): (u32, Point)) {
        (self.slots[at], self.lats[at], self.lons[at]) = (slot, point.lat, point.lon);
    }

    /// Takes the objects whose `gap` is within `min..=max`.
    #[inline(always)]
    fn sift(
        &mut self,
        blocks: &Blocks,
        ids: &[u32],
        [min, max]: [f64; 2],
        gap: impl Fn(f64, f64) -> f64,
    ) {
        ids.iter().for_each(|id| prefetch(blocks.block(*id)));
        // Computing and comparing are apart because the compiler then vectorises both in full.
        let gaps = self.haversines.as_chunks_mut::<LANES>().0;
        for (&id, gaps) in ids.iter().zip(gaps) {
            let block = blocks.block(id);
            let (lats, lons) = (block.lats, block.lons);
            for lane in 0..LANES {
                gaps[lane] = gap(lats[lane], lons[lane]);
            }
        }
        let mut marks = [0u64; BATCH / 64];
        let words = self.haversines.as_chunks::<64>().0.iter().zip(&mut marks);
        for ((gaps, marks), ids) in words.zip(ids.chunks(64 / LANES)) {
            for (at, gap) in gaps.iter().enumerate() {
                *marks |= u64::from((*gap >= min) & (*gap <= max)) << at;
            }
            *marks &= u64::MAX >> (64 - ids.len() * LANES);
        }
        let mut len = 0;
        for (ids, mut marks) in ids.chunks(64 / LANES).zip(marks) {
            while marks != 0 {
                let at = marks.trailing_zeros() as usize;
                marks &= marks - 1;
                self.set(len, blocks.block(ids[at / LANES]).get(at % LANES));
                len += 1;
            }
        }
        self.len = len;
    }
}

/// Fills the batch with the objects whose haversines are within `min..=max`.
#[multiversion(targets("x86_64+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
pub(super) fn sift_sphere(
    origin: &Origin,
    range: [f64; 2],
    blocks: &Blocks,
    ids: &[u32],
    batch: &mut Batch,
) {
    batch.sift(
        blocks,
        ids,
        range,
        #[inline(always)]
        |lat, lon| origin.haversine(lat, lon),
    );
}

/// Fills the batch with the objects that the disc may hold.
#[multiversion(targets("x86_64+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
pub(super) fn sift_disc(disc: &Disc, blocks: &Blocks, ids: &[u32], batch: &mut Batch) {
    batch.sift(
        blocks,
        ids,
        [disc.inner, disc.outer],
        #[inline(always)]
        |lat, lon| disc.gap(lat, lon),
    );
}

/// Computes the batch's haversines.
#[multiversion(targets("x86_64+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
pub(super) fn measure(origin: &Origin, batch: &mut Batch) {
    let points = (batch.lats.as_chunks::<LANES>().0.iter()).zip(batch.lons.as_chunks::<LANES>().0);
    let haversines = batch.haversines.as_chunks_mut::<LANES>().0;
    for ((lats, lons), haversines) in points.zip(haversines).take(batch.len.div_ceil(LANES)) {
        for lane in 0..LANES {
            haversines[lane] = origin.haversine(lats[lane], lons[lane]);
        }
    }
}

/// The x, y and z of the direction of each lane.
#[multiversion(targets("x86_64+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
pub(super) fn directions(block: &Block) -> [[f64; LANES]; 3] {
    let [mut xs, mut ys, mut zs] = [[0.0; LANES]; 3];
    for lane in 0..LANES {
        Vector(xs[lane], ys[lane], zs[lane]) = block.get(lane).1.into();
    }
    [xs, ys, zs]
}

/// A lower bound on the haversines in each child of a square.
#[multiversion(targets("x86_64+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
pub(super) fn minima(origin: &Origin, quad: Quad) -> [f64; 4] {
    let mut minima = [0.0; 4];
    for (quadrant, minimum) in minima.iter_mut().enumerate() {
        *minimum = origin.least(&quad.child(quadrant).bounds());
    }
    minima
}

/// Sorts distinct keys by counting how many are below each. That is quadratic, but has no branch to
/// mispredict.
#[multiversion(targets("x86_64+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
pub(super) fn sort(keys: &mut [i64]) {
    const WIDTH: usize = 16;
    let (len, mut unsorted) = (keys.len(), [0; RANKED_MAX]);
    unsorted[..len].copy_from_slice(keys);
    for (first, group) in (0..len).step_by(WIDTH).zip(unsorted.as_chunks::<WIDTH>().0) {
        let mut ranks = [0u64; WIDTH];
        for other in &unsorted[..len] {
            for lane in 0..WIDTH {
                ranks[lane] += u64::from(*other < group[lane]);
            }
        }
        for (rank, key) in ranks.iter().zip(group).take(len - first) {
            keys[*rank as usize] = *key;
        }
    }
}

/// Starts to load an item, so that the cache misses of many overlap.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(super) fn prefetch<T>(item: &T) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..size_of::<T>()).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        let line = std::ptr::from_ref(item).cast::<i8>().wrapping_add(offset);
        // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line) };
    }
}

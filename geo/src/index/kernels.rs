//! The loops that vector instructions speed up, each compiled for several processors and chosen at
//! run time. They are plain Rust with no fused operations, so every version gives the same bits.

use multiversion::multiversion;

use super::blocks::{Blocks, LANES};
use super::quad::Quad;
use crate::sphere::Origin;

/// The objects that one call handles: one bit each in a `u128`.
pub(super) const BATCH: usize = 128;

/// Writes the haversine of every lane of some blocks, and marks those within `min..=max`.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
pub(super) fn scan(
    origin: &Origin,
    blocks: &Blocks,
    ids: &[u32],
    min: f64,
    max: f64,
    haversines: &mut [f64; BATCH],
) -> u128 {
    let mut marks = [0; BATCH / LANES];
    for ((&id, out), mark) in ids
        .iter()
        .zip(haversines.as_chunks_mut::<LANES>().0)
        .zip(&mut marks)
    {
        let block = blocks.block(id);
        let (lats, lons) = (block.lats, block.lons);
        let mut within = 0u64;
        for lane in 0..LANES {
            let haversine = origin.haversine(lats[lane], lons[lane]);
            out[lane] = haversine;
            within |= u64::from((haversine >= min) & (haversine <= max)) << lane;
        }
        *mark = within as u8;
    }
    u128::from_le_bytes(marks)
}

/// A lower bound on the haversines in each child of a square.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
pub(super) fn minima(origin: &Origin, quad: Quad) -> [f64; 4] {
    let mut minima = [0.0; 4];
    for (quadrant, minimum) in minima.iter_mut().enumerate() {
        *minimum = origin.least(&quad.child(quadrant).bounds());
    }
    minima
}

/// Sorts the first `len` keys, which are distinct, by counting how many are below each. That is
/// quadratic, but has no branch to mispredict.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
pub(super) fn sort(keys: &[i32; BATCH], len: usize, sorted: &mut [i32; BATCH]) {
    const WIDTH: usize = 16;
    for (first, group) in (0..len).step_by(WIDTH).zip(keys.as_chunks::<WIDTH>().0) {
        let mut ranks = [0u32; WIDTH];
        for other in &keys[..len] {
            for lane in 0..WIDTH {
                ranks[lane] += u32::from(*other < group[lane]);
            }
        }
        for (rank, key) in ranks.iter().zip(group).take(len - first) {
            sorted[*rank as usize % BATCH] = *key;
        }
    }
}

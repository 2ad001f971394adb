//! A home's record of who owns the objects of one collection, in 8 bytes an object.
//!
//! It keeps fingerprints and not ids, so it is a multiset: two ids may share a fingerprint, and even
//! an owner. An entry therefore names a shard to try, and only the lack of one is certain.

use std::hint::black_box;

use nearby_proto::map::{Fingerprint, ShardId};
use smallvec::SmallVec;

use super::extras::shrink_if_sparse;

/// An insertion shifts half a chunk, and a division half the list of chunks. So a chunk divides
/// at this length, or at a greater one when that list is long.
const CHUNK_FULL_MIN: usize = 128;
/// Chunks grow by this many entries, where doubling would waste a quarter of the memory.
const CHUNK_STEP: usize = 16;

/// A fingerprint above an owner, so that entries order by fingerprint.
pub type Entry = u64;

#[derive(Default)]
pub struct Directory {
    /// In order. None is empty.
    chunks: Vec<Vec<Entry>>,
    /// The last entry of each chunk, side by side for the binary search.
    lasts: SmallVec<Entry, 2>,
    len: usize,
}

#[inline]
pub fn entry(fingerprint: Fingerprint, owner: ShardId) -> Entry {
    fingerprint.0 << u16::BITS | u64::from(owner.0)
}

impl Directory {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn chunks(&self) -> &[Vec<Entry>] {
        &self.chunks
    }

    /// The entries from a fingerprint on, in order.
    #[inline]
    pub fn from(&self, first: Fingerprint) -> impl Iterator<Item = (Fingerprint, ShardId)> {
        let (chunk, at) = self.seek(entry(first, ShardId(0)));
        let mut chunks = self.chunks[chunk..].iter();
        let head = chunks.next().map_or(&[][..], |chunk| &chunk[at..]);
        let entries = head.iter().chain(chunks.flatten());
        entries.map(|&entry| (Fingerprint(entry >> u16::BITS), ShardId(entry as u16)))
    }

    #[inline]
    pub fn owners(&self, fingerprint: Fingerprint) -> impl Iterator<Item = ShardId> {
        let alike = self
            .from(fingerprint)
            .take_while(move |e| e.0 == fingerprint);
        alike.map(|entry| entry.1)
    }

    pub fn insert(&mut self, entry: Entry) {
        let Some(last) = self.chunks.len().checked_sub(1) else {
            return self.append(vec![entry]);
        };
        let (number, at) = match self.seek(entry) {
            (number, _) if number > last => (last, self.chunks[last].len()),
            place => place,
        };
        let chunk = &mut self.chunks[number];
        if chunk.len() == chunk.capacity() {
            chunk.reserve_exact(chunk.len().min(CHUNK_STEP));
        }
        chunk.insert(at, entry);
        self.len += 1;
        self.lasts[number] = self.lasts[number].max(entry);
        if chunk.len() >= CHUNK_FULL_MIN && chunk.len().pow(2) > 4 * last {
            let upper = chunk.split_off(chunk.len() / 2);
            *chunk = chunk.clone();
            self.lasts.insert(number, chunk[chunk.len() - 1]);
            self.chunks.insert(number + 1, upper);
        }
    }

    /// Adds a chunk that is not empty, and whose entries follow all others.
    pub fn append(&mut self, chunk: Vec<Entry>) {
        self.len += chunk.len();
        self.lasts.push(chunk[chunk.len() - 1]);
        if self.chunks.is_empty() {
            self.chunks.reserve_exact(1);
        }
        self.chunks.push(chunk);
    }

    /// Removes one such entry, and says whether there was one.
    pub fn remove(&mut self, entry: Entry) -> bool {
        let (number, at) = self.seek(entry);
        let Some(chunk) = self.chunks.get_mut(number).filter(|c| c[at] == entry) else {
            return false;
        };
        chunk.remove(at);
        shrink_if_sparse(chunk);
        self.len -= 1;
        match chunk.last() {
            Some(&last) => self.lasts[number] = last,
            None => {
                self.chunks.remove(number);
                self.lasts.remove(number);
            }
        }
        true
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.chunks[..]) + self.len * size_of::<Entry>()
    }

    /// Reads about where a fingerprint lies. In a short loop, the cache misses of several overlap.
    #[inline]
    pub fn warm(&self, fingerprint: Fingerprint) {
        if let Some((number, at)) = self.estimate(entry(fingerprint, ShardId(0))) {
            black_box(self.chunks[number][at]);
        }
    }

    /// The chunk of the first entry that is not lower, and a guess at its place. Fingerprints are
    /// spread evenly, so the guess is a few entries off, which is one or two cache lines of a dozen.
    #[inline]
    fn estimate(&self, entry: Entry) -> Option<(usize, usize)> {
        let number = self.lasts.partition_point(|&last| last < entry);
        let chunk = self.chunks.get(number)?;
        let low = number
            .checked_sub(1)
            .map_or_else(|| chunk[0], |before| self.lasts[before]);
        let share = entry.saturating_sub(low) as f64 / ((self.lasts[number] - low) as f64 + 1.0);
        Some((
            number,
            ((share * chunk.len() as f64) as usize).min(chunk.len() - 1),
        ))
    }

    /// The chunk and the place in it of the first entry that is not lower.
    #[inline]
    fn seek(&self, entry: Entry) -> (usize, usize) {
        let Some((number, mut at)) = self.estimate(entry) else {
            return (self.chunks.len(), 0);
        };
        let chunk = &self.chunks[number];
        while chunk[at] < entry {
            at += 1;
        }
        while at > 0 && chunk[at - 1] >= entry {
            at -= 1;
        }
        (number, at)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn agrees_with_a_sorted_list() {
        let mut random = StdRng::seed_from_u64(1);
        let (mut directory, mut list) = (Directory::default(), Vec::new());
        for step in 0..12_000 {
            let pair = (
                Fingerprint(random.random_range(0..300)),
                ShardId(random.random_range(0..3)),
            );
            let place = list.binary_search(&pair);
            if random.random_bool(if step < 4000 { 0.8 } else { 0.05 }) {
                directory.insert(entry(pair.0, pair.1));
                list.insert(place.unwrap_or_else(|at| at), pair);
            } else {
                let removed = place.map(|at| list.remove(at)).is_ok();
                assert_eq!(directory.remove(entry(pair.0, pair.1)), removed);
            }
            let rest = list[list.partition_point(|e| e.0 < pair.0)..].iter();
            assert!(directory.from(pair.0).take(20).eq(rest.copied().take(20)));
            assert_eq!(directory.len(), list.len());
        }
    }
}

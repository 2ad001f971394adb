//! Finds the rows that repeat an id, in bounded memory, by sorting the ids' hashes on disk.
//!
//! Two ids with one 64-bit hash would be reported as a repeat. Both are stored all the same.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    io::{self, BufReader, BufWriter, ErrorKind, Read, Seek, Write},
};

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use crate::destination;

/// 16 MiB of entries. A billion rows make 1,000 runs.
const RUN_ENTRIES: usize = 1 << 20;

/// An id's hash above its line number, so that entries sort by id and then by line.
type Entry = u128;

pub struct Repeats {
    run_entries: usize,
    entries: Vec<Entry>,
    runs: Vec<BufReader<File>>,
}

impl Default for Repeats {
    fn default() -> Self {
        Self {
            run_entries: RUN_ENTRIES,
            entries: Vec::new(),
            runs: Vec::new(),
        }
    }
}

impl Repeats {
    #[inline]
    pub fn add(&mut self, id: &[u8], line: u64) -> Result<()> {
        self.entries
            .push(Entry::from(xxh3_64(id)) << 64 | Entry::from(line));
        if self.entries.len() == self.run_entries {
            self.spill()?;
        }
        Ok(())
    }

    /// Calls back with each repeat's line, and the first line that had its id.
    pub fn find(mut self, mut repeat: impl FnMut(u64, u64) -> Result<()>) -> Result<()> {
        self.entries.sort_unstable();
        let mut unspilled = self.entries.into_iter();
        let sources = self.runs.len() + 1;
        let mut next = |source: usize| -> io::Result<_> {
            let mut bytes = [0; size_of::<Entry>()];
            let entry = match self
                .runs
                .get_mut(source)
                .map(|run| run.read_exact(&mut bytes))
            {
                None => unspilled.next(),
                Some(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => None,
                Some(read) => read.map(|()| Some(Entry::from_le_bytes(bytes)))?,
            };
            Ok(entry.map(|entry| Reverse((entry, source))))
        };
        let mut heads = BinaryHeap::new();
        for source in 0..sources {
            heads.extend(next(source)?);
        }
        let mut first: Option<Entry> = None;
        while let Some(Reverse((entry, source))) = heads.pop() {
            heads.extend(next(source)?);
            match first {
                Some(first) if first >> 64 == entry >> 64 => repeat(entry as u64, first as u64)?,
                _ => first = Some(entry),
            }
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        self.entries.sort_unstable();
        let mut run = BufWriter::new(destination::scratch()?);
        for entry in self.entries.drain(..) {
            run.write_all(&entry.to_le_bytes())?;
        }
        let mut run = run.into_inner()?;
        run.rewind()?;
        self.runs.push(BufReader::new(run));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_repeats_across_runs() {
        let mut repeats = Repeats {
            run_entries: 7,
            ..Repeats::default()
        };
        for line in 0..100_u64 {
            repeats.add(&(line % 30).to_le_bytes(), line).unwrap();
        }
        let mut found = Vec::new();
        let note = |line, first| {
            found.push((line, first));
            Ok(())
        };
        repeats.find(note).unwrap();
        found.sort_unstable();
        assert_eq!(
            found,
            (30..100).map(|line| (line, line % 30)).collect::<Vec<_>>()
        );
    }
}

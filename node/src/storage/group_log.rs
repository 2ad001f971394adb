//! One group's share of the log, as held in memory: its hard state, where each entry is on disk,
//! and the few newest entries. Writing and recovery change it through the same two methods.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;

use openraft::LogIdOptionExt;
use serde::{Deserialize, Serialize};

use super::segment::{Position, Segments};
use super::types::{Entry, GroupId, LogId, Vote, entry_bytes};
use super::{At, StorageError};

/// Committed entries stay in memory up to this size, for a follower that is a moment behind.
pub const TAIL_BYTES: usize = 128 << 10;

/// Past this size even uncommitted entries leave memory, once they are on disk.
const TAIL_BYTES_MAX: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
pub enum Record {
    Entry(GroupId, Entry),
    /// Creates or retires a replica, or records its vote, a truncation or a purge. Every segment
    /// starts with one for each group, so only entries keep an old segment alive.
    State(GroupId, HardState),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HardState {
    pub incarnation: u64,
    /// The replica has been removed. This is kept so that its id is never used again.
    pub retired: bool,
    pub vote: Option<Vote>,
    /// May trail the truth by a moment; it only shortens the wait after a restart.
    pub committed: Option<LogId>,
    pub purged: Option<LogId>,
    /// The index of the next entry.
    pub end: u64,
}

#[derive(Default)]
pub struct GroupLog {
    pub state: HardState,
    /// Whether `state.committed` has moved since it was last written.
    pub unsaved: bool,
    /// Of the entries up to `state.end`.
    positions: VecDeque<Position>,
    /// The entries up to `state.end`, at least those not yet on disk.
    tail: VecDeque<Entry>,
    tail_bytes: usize,
}

impl GroupLog {
    pub fn indexes(&self) -> Range<u64> {
        self.state.end - self.positions.len() as u64..self.state.end
    }

    /// Whether every entry since the last purge is there.
    pub fn is_whole(&self) -> bool {
        self.indexes().start <= self.state.purged.next_index()
    }

    pub fn push(&mut self, entry: Entry, at: Position) {
        let index = entry.log_id.index;
        if index != self.state.end {
            self.end_at(index);
        }
        self.state.end = index + 1;
        self.positions.push_back(at);
        self.tail_bytes += entry_bytes(&entry);
        self.tail.push_back(entry);
    }

    /// Adopts `state`, dropping the entries that it truncates or purges.
    pub fn set_state(&mut self, state: HardState) {
        if state.incarnation != self.state.incarnation {
            *self = GroupLog::default();
        }
        self.end_at(state.end);
        let kept = state.end.saturating_sub(state.purged.next_index()) as usize;
        let purged = self.positions.len().saturating_sub(kept);
        self.positions.drain(..purged);
        if self.positions.capacity() > 4 * self.positions.len() {
            self.positions.shrink_to(2 * self.positions.len());
        }
        while self.tail.len() > kept {
            self.evict_oldest();
        }
        self.state = state;
        self.unsaved = false;
    }

    fn end_at(&mut self, end: u64) {
        // Entries before a gap cannot be addressed any more.
        let cut = self.state.end.checked_sub(end).unwrap_or(u64::MAX) as usize;
        self.positions
            .truncate(self.positions.len().saturating_sub(cut));
        for entry in self.tail.drain(self.tail.len().saturating_sub(cut)..) {
            self.tail_bytes -= entry_bytes(&entry);
        }
        self.state.end = end;
    }

    /// Drops entries from memory that lie before `durable`, keeping `keep_bytes` of committed ones.
    pub fn evict(&mut self, durable: Position, keep_bytes: usize) {
        while let Some(oldest) = self.tail.front() {
            let committed = oldest.log_id.index + 1 < self.state.committed.next_index();
            let limit = if committed {
                keep_bytes
            } else {
                TAIL_BYTES_MAX
            };
            let at = self.positions[self.positions.len() - self.tail.len()];
            if self.tail_bytes <= limit || at >= durable {
                break;
            }
            self.evict_oldest();
        }
    }

    /// Drops all entries from memory. They must be on disk.
    pub fn forget_tail(&mut self) {
        self.tail.clear();
        self.tail_bytes = 0;
    }

    fn evict_oldest(&mut self) {
        self.tail_bytes -= self.tail.pop_front().as_ref().map_or(0, entry_bytes);
    }

    pub fn oldest_segment(&self) -> Option<u32> {
        self.positions.front().map(|at| at.segment)
    }

    /// The last entry that lies in a segment before `segment`.
    pub fn last_index_before(&self, segment: u32) -> Option<u64> {
        let count = self.positions.partition_point(|at| at.segment < segment);
        (count > 0).then(|| self.indexes().start + count as u64 - 1)
    }

    /// Finds those entries of `range` that the log has.
    pub fn locate(&self, range: Range<u64>) -> Located {
        let held = self.indexes();
        let start = range.start.clamp(held.start, held.end);
        let end = range.end.clamp(start, held.end);
        let tail_start = held.end - self.tail.len() as u64;
        let within = |from: u64, to: u64, base: u64| (from - base) as usize..(to - base) as usize;
        let on_disk = within(start.min(tail_start), end.min(tail_start), held.start);
        let in_memory = within(start.max(tail_start), end.max(tail_start), tail_start);
        Located {
            on_disk: self.positions.range(on_disk).copied().collect(),
            in_memory: self.tail.range(in_memory).cloned().collect(),
        }
    }
}

/// Consecutive entries: first those to read from disk, then those at hand.
#[derive(Default)]
pub struct Located {
    on_disk: Vec<Position>,
    in_memory: Vec<Entry>,
}

impl Located {
    pub fn needs_disk(&self) -> bool {
        !self.on_disk.is_empty()
    }

    /// Returns the entries, stopping after the one that reaches `bytes_max`.
    pub fn read(mut self, from: &Segments, bytes_max: usize) -> Result<Vec<Entry>, StorageError> {
        let mut entries = Vec::with_capacity(self.on_disk.len());
        let mut bytes = 0;
        for run in self.on_disk.chunk_by(|a, b| a.segment == b.segment) {
            let path = from.path(run[0].segment);
            let file = File::open(&path).at(&path)?;
            for &at in run {
                let Record::Entry(_, entry) = from.read_record(&file, at)? else {
                    return Err(StorageError::damaged(&path, "an entry has been replaced"));
                };
                bytes += entry_bytes(&entry);
                entries.push(entry);
                if bytes >= bytes_max {
                    return Ok(entries);
                }
            }
        }
        self.in_memory.retain(|entry| {
            let fits = bytes < bytes_max;
            bytes += entry_bytes(entry);
            fits
        });
        if entries.is_empty() {
            return Ok(self.in_memory);
        }
        entries.append(&mut self.in_memory);
        Ok(entries)
    }
}

//! The log as it is in memory: its groups, where it ends, and what has yet to be written.

use foldhash::HashMap;
use openraft::storage::IOFlushed;
use tokio::sync::oneshot;

use super::group_log::{GroupLog, Record};
use super::round::Round;
use super::segment::{HEADER_BYTES, Position, push_record};
use super::types::{GroupId, Types};

/// A generous size for a `Record::State`.
pub const STATE_BYTES: usize = 160;

pub struct State {
    pub groups: HashMap<GroupId, GroupLog>,
    pub segment_bytes: usize,
    pub pending: Work,
    /// Where the next record goes.
    pub end: Position,
    /// Everything before this is on disk.
    pub durable: Position,
    /// What `durable` was at the last tidying.
    pub tidied: Position,
    pub round: Round,
    pub closed: bool,
}

/// What the writer does in one round.
#[derive(Default)]
pub struct Work {
    /// Each starts with room for its header. There are several only when a segment fills.
    pub frames: Vec<(Position, Vec<u8>)>,
    pub appends: Vec<IOFlushed<Types>>,
    pub flushes: Vec<oneshot::Sender<()>>,
    pub sync_seal: bool,
    /// The oldest segment still needed once the frames are on disk, if that may have changed.
    pub keep_from: Option<u32>,
}

impl Work {
    pub fn is_empty(&self) -> bool {
        let has_callers = !self.appends.is_empty() || !self.flushes.is_empty();
        self.frames.is_empty() && !has_callers && !self.sync_seal
    }
}

impl State {
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty() && self.round.next.is_empty()
    }

    /// Whether there is something to write, and nothing more is about to join it.
    pub fn is_ready(&self) -> bool {
        !self.pending.is_empty() && self.round.awaited.is_empty()
    }

    pub fn live(&mut self, group: GroupId) -> Option<&mut GroupLog> {
        (self.groups.get_mut(&group)).filter(|held| !held.state.retired)
    }

    /// Moves to a new segment unless `bytes` fit. The writer stretches one that still overflows.
    pub fn make_room(&mut self, bytes: usize) {
        let used = self.end.offset as usize;
        let opening_bytes = self.groups.len() * STATE_BYTES;
        if used + bytes + 2 * HEADER_BYTES > self.segment_bytes && used > opening_bytes {
            self.end = Position::start_of(self.end.segment + 1);
            self.restate_all();
        }
    }

    pub fn restate_all(&mut self) {
        let groups = self.groups.iter();
        let records: Vec<Record> = groups
            .map(|(&group, held)| Record::State(group, held.state.clone()))
            .collect();
        for record in &records {
            self.write(record);
        }
    }

    pub fn write(&mut self, record: &Record) -> Position {
        const FRAME_CAPACITY_BYTES: usize = 4096;
        let frames = &mut self.pending.frames;
        if (frames.last()).is_none_or(|(start, _)| start.segment != self.end.segment) {
            let mut frame = Vec::with_capacity(FRAME_CAPACITY_BYTES);
            frame.resize(HEADER_BYTES, 0);
            frames.push((self.end, frame));
        }
        let (start, frame) = frames.last_mut().expect("a frame was just ensured");
        let at = start.plus(frame.len());
        push_record(frame, record);
        self.end = start.plus(frame.len());
        at
    }

    /// Must follow a write, so that the segment of `end` has a frame by the time this takes effect.
    pub fn release_segments(&mut self) {
        if !self.pending.frames.is_empty() {
            let pinned = self.groups.values().filter_map(GroupLog::oldest_segment);
            self.pending.keep_from = Some(pinned.min().unwrap_or(self.end.segment));
        }
    }
}

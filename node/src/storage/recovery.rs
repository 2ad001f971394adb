//! Reads the log back, changing nothing on disk.
//!
//! The log ends at the first place with no valid frame. If a witness lies beyond that place (see
//! [`super::segment`]), an acknowledged frame has been damaged and recovery fails. Otherwise what
//! lies there is a write that never finished, which nobody was told about.

use std::fs;
use std::ops::Range;

use foldhash::HashMap;

use super::group_log::{GroupLog, HardState, Record};
use super::segment::{HEADER_BYTES, Kind, Position, Segments, parse_record};
use super::types::{Entry, GroupId};
use super::{At, DataDir, StorageError};

pub struct Recovered {
    pub(super) segments: Segments,
    pub(super) groups: HashMap<GroupId, GroupLog>,
    pub(super) oldest_segment: u32,
    /// Where the next frame goes.
    pub(super) end: Position,
    /// Where the frame before `end` starts, or `end` if its segment has none.
    pub(super) last_frame: Position,
}

impl Recovered {
    pub fn scan(dir: &DataDir) -> Result<Recovered, StorageError> {
        let segments = dir.segments();
        let exists = segments.dir().exists();
        let numbers = if exists { segments.list()? } else { Vec::new() };
        let Some(&oldest_segment) = numbers.first() else {
            return Err(StorageError::damaged(segments.dir(), "the log is missing"));
        };
        let start = Position::start_of(oldest_segment);
        let mut log = Recovered {
            segments,
            groups: HashMap::default(),
            oldest_segment,
            end: start,
            last_frame: start,
        };

        while log.scan_segment()? {
            log.end = Position::start_of(log.end.segment + 1);
            log.last_frame = log.end;
            if !numbers.contains(&log.end.segment) {
                return Err(log.damaged("the file is missing"));
            }
        }
        for &later in numbers.iter().filter(|&&number| number > log.end.segment) {
            let content = log.content(later)?;
            let from = Position::start_of(later);
            if log.segments.has_witness(&content, from) {
                return Err(log.damaged("the log breaks off, and a later file goes on"));
            }
        }
        if log.end == start {
            return Err(log.damaged("the log has no valid start"));
        }
        if let Some((group, _)) = log.groups.iter().find(|(_, held)| !held.is_whole()) {
            let reason = format!("the files with the older entries of group {group} are missing");
            return Err(StorageError::damaged(log.segments.dir(), reason));
        }
        Ok(log)
    }

    /// Replays the segment at `self.end`, and returns whether the log goes on in the next.
    fn scan_segment(&mut self) -> Result<bool, StorageError> {
        let content = self.content(self.end.segment)?;
        // Room for a frame and its seal is made durable before either is written.
        let cut_short = "the file has been cut short";
        loop {
            let body_start = self.end.offset as usize + HEADER_BYTES;
            let Some(rest) = content.get(body_start..) else {
                return Err(self.damaged(cut_short));
            };
            let Some(header) = self.segments.parse_header(&content, self.end) else {
                break;
            };
            match header.kind {
                Kind::End => return Ok(true),
                Kind::Seal => break,
                Kind::Frame => match rest.get(..header.body_bytes) {
                    None => return Err(self.damaged(cut_short)),
                    Some(body) if crc32fast::hash(body) != header.body_crc => break,
                    Some(body) => self.replay_frame(body)?,
                },
            }
        }
        if self.segments.has_witness(&content, self.end.plus(1)) {
            return Err(self.damaged("a frame that had reached the disk fails its checksum"));
        }
        Ok(false)
    }

    fn replay_frame(&mut self, mut body: &[u8]) -> Result<(), StorageError> {
        self.last_frame = self.end;
        self.end = self.end.plus(HEADER_BYTES);
        while !body.is_empty() {
            let (record, bytes) = parse_record(body).ok_or_else(|| self.damaged("bad record"))?;
            match record {
                Record::Entry(group, entry) => {
                    let held = self.groups.entry(group).or_default();
                    held.push(entry, self.end);
                    held.forget_tail();
                }
                Record::State(group, state) => {
                    self.groups.entry(group).or_default().set_state(state)
                }
            }
            self.end = self.end.plus(bytes);
            body = &body[bytes..];
        }
        Ok(())
    }

    fn content(&self, segment: u32) -> Result<Vec<u8>, StorageError> {
        let path = self.segments.path(segment);
        fs::read(&path).at(&path)
    }

    fn damaged(&self, reason: &str) -> StorageError {
        let reason = format!("{reason} (at byte {})", self.end.offset);
        StorageError::damaged(&self.segments.path(self.end.segment), reason)
    }

    /// The hard state of each replica that has not been retired.
    pub fn replicas(&self) -> impl Iterator<Item = (GroupId, &HardState)> {
        let states = self
            .groups
            .iter()
            .map(|(&group, held)| (group, &held.state));
        states.filter(|(_, state)| !state.retired)
    }

    /// The entries of `range` that the log has, up to the one that reaches `bytes_max`.
    pub fn entries(
        &self,
        group: GroupId,
        range: Range<u64>,
        bytes_max: usize,
    ) -> Result<Vec<Entry>, StorageError> {
        let located = self.groups.get(&group).map(|held| held.locate(range));
        located.unwrap_or_default().read(&self.segments, bytes_max)
    }
}

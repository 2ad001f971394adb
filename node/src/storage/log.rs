//! The log that all of a node's groups share.
//!
//! A change takes effect in memory at once and joins the frame being filled. One thread writes
//! whatever has gathered with a single `fdatasync`, so changes reach the disk in the order they
//! were made, across all groups.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;

use foldhash::HashMap;
use openraft::storage::IOFlushed;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{oneshot, watch};

use super::group_log::{GroupLog, HardState, Record, TAIL_BYTES};
use super::recovery::Recovered;
use super::segment::{HEADER_BYTES, Position, Segments, push_record};
use super::spares::Spares;
use super::types::{Entry, GroupId, LogId, Types, entry_bytes};
use super::writer::Writer;
use super::{At, DataDir, StorageError};

pub struct Log {
    segments: Segments,
    state: Mutex<State>,
    work_arrived: Condvar,
    spares: Arc<Spares>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    failure: watch::Sender<Option<String>>,
}

struct State {
    groups: HashMap<GroupId, GroupLog>,
    segment_bytes: usize,
    pending: Work,
    /// Where the next record goes.
    end: Position,
    /// Everything before this is on disk.
    durable: Position,
    /// What `durable` was at the last tidying.
    tidied: Position,
    closed: bool,
}

/// What the writer does in one round.
#[derive(Default)]
pub(super) struct Work {
    /// Each starts with room for its header. There are several only when a segment fills.
    pub frames: Vec<(Position, Vec<u8>)>,
    pub appends: Vec<IOFlushed<Types>>,
    pub flushes: Vec<oneshot::Sender<()>>,
    pub sync_seal: bool,
    /// The oldest segment still needed once the frames are on disk, if that may have changed.
    pub keep_from: Option<u32>,
}

impl Work {
    fn is_empty(&self) -> bool {
        let has_callers = !self.appends.is_empty() || !self.flushes.is_empty();
        self.frames.is_empty() && !has_callers && !self.sync_seal
    }
}

impl Log {
    /// Recovers the log and starts its threads, which run until [`close`](Self::close).
    pub fn open(dir: &DataDir, segment_bytes: usize) -> Result<Arc<Log>, StorageError> {
        let recovered = Recovered::scan(dir)?;
        let spares = Arc::new(Spares::open(&recovered, segment_bytes)?);
        let writer = Writer::resume(&recovered, spares.clone())?;
        let mut state = State {
            groups: recovered.groups,
            segment_bytes,
            pending: Work::default(),
            end: recovered.end,
            durable: recovered.end,
            tidied: Position::start_of(0),
            closed: false,
        };
        // The newest segment may have lost its opening frame to a crash.
        state.restate_all();
        state.release_segments();
        let log = Arc::new(Log {
            segments: recovered.segments,
            state: Mutex::new(state),
            work_arrived: Condvar::new(),
            spares: spares.clone(),
            threads: Mutex::default(),
            failure: watch::Sender::new(None),
        });
        let written = log.clone();
        log.spawn("log-writer", dir, move || writer.run(&written))?;
        log.spawn("log-spares", dir, move || spares.run())?;
        Ok(log)
    }

    /// The directory stays locked for as long as the thread may touch it.
    fn spawn(
        &self,
        name: &str,
        dir: &DataDir,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<(), StorageError> {
        let locked = dir.clone();
        let thread = std::thread::Builder::new()
            .name(name.into())
            .spawn(move || {
                work();
                drop(locked);
            });
        self.threads.lock().push(thread.at(dir.path())?);
        Ok(())
    }

    /// Refuses further changes. The threads end once the earlier ones are written.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.work_arrived.notify_one();
        self.spares.close();
    }

    /// Blocks until the threads of a closed log have ended.
    pub fn join(&self) {
        for thread in self.threads.lock().drain(..) {
            thread.join().ok();
        }
    }

    fn change(&self, change: impl FnOnce(&mut State) -> Option<()>) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.closed {
            return Err(stopped());
        }
        let changed = change(&mut state);
        let has_work = !state.pending.is_empty();
        drop(state);
        if has_work {
            self.work_arrived.notify_one();
        }
        changed.ok_or_else(|| io::Error::other("the replica has been removed"))
    }

    /// Starts a group's log afresh, together with its first entry if it has one.
    pub fn create(&self, group: GroupId, incarnation: u64, first: Option<Entry>) -> io::Result<()> {
        self.change(|state| {
            let hard = HardState {
                incarnation,
                ..HardState::default()
            };
            state.make_room(2 * STATE_BYTES);
            state.write(&Record::State(group, hard.clone()));
            let mut held = GroupLog::default();
            held.set_state(hard);
            if let Some(entry) = first {
                held.push(entry.clone(), state.write(&Record::Entry(group, entry)));
            }
            state.groups.insert(group, held);
            Some(())
        })
    }

    /// Drops a replica's entries and vote, and refuses any further change to it.
    pub fn retire(&self, group: GroupId) -> io::Result<()> {
        self.update(group, |hard| {
            *hard = HardState {
                incarnation: hard.incarnation,
                retired: true,
                ..HardState::default()
            };
        })
    }

    pub fn append(
        &self,
        group: GroupId,
        entries: impl IntoIterator<Item = Entry>,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        self.change(|state| {
            let durable = state.durable;
            state.live(group)?.evict(durable, TAIL_BYTES);
            for entry in entries {
                state.make_room(entry_bytes(&entry));
                let record = Record::Entry(group, entry);
                let at = state.write(&record);
                if let Record::Entry(_, entry) = record {
                    state.groups.get_mut(&group)?.push(entry, at);
                }
            }
            state.pending.appends.push(flushed);
            Some(())
        })
    }

    /// Records a vote, a truncation or a purge.
    pub fn update(&self, group: GroupId, update: impl FnOnce(&mut HardState)) -> io::Result<()> {
        self.change(|state| {
            state.make_room(STATE_BYTES);
            let held = state.live(group)?;
            let mut hard = held.state.clone();
            update(&mut hard);
            held.set_state(hard.clone());
            state.write(&Record::State(group, hard));
            state.release_segments();
            Some(())
        })
    }

    /// Notes the commit point, which the next [`tidy`](Self::tidy) writes.
    pub fn set_committed(&self, group: GroupId, committed: Option<LogId>) {
        if let Some(held) = self.state.lock().live(group) {
            held.state.committed = committed;
            held.unsaved = true;
        }
    }

    /// Writes commit points that have moved, syncs the last seal, and empties the memory of groups
    /// that are idle.
    pub fn tidy(&self) {
        let mut moved = Vec::new();
        let mut state = self.state.lock();
        let durable = state.durable;
        // On a full disk, what is left of the segment is kept for votes.
        let has_room = !self.is_full();
        for (&group, held) in &mut state.groups {
            if !held.unsaved {
                held.evict(durable, 0);
            } else if has_room {
                moved.push(group);
            }
        }
        let written = std::mem::replace(&mut state.tidied, durable) != durable;
        state.pending.sync_seal |= written;
        drop(state);
        for group in moved {
            self.update(group, |_| ()).ok();
        }
        if written {
            self.work_arrived.notify_one();
        }
    }

    /// Returns once every change made so far is on disk.
    pub async fn flush(&self) -> io::Result<()> {
        let (sender, flushed) = oneshot::channel();
        self.change(|state| {
            state.pending.flushes.push(sender);
            Some(())
        })?;
        flushed.await.map_err(|_| stopped())
    }

    pub fn hard_state(&self, group: GroupId) -> Option<HardState> {
        Some(self.state.lock().groups.get(&group)?.state.clone())
    }

    /// Each group with the incarnation of its replica.
    pub fn replicas(&self) -> Vec<(GroupId, u64)> {
        let state = self.state.lock();
        let groups = state.groups.iter();
        groups
            .filter(|(_, held)| !held.state.retired)
            .map(|(&group, held)| (group, held.state.incarnation))
            .collect()
    }

    /// The entries of `range` that the log has, up to the one that reaches `bytes_max`.
    pub async fn read(
        &self,
        group: GroupId,
        range: Range<u64>,
        bytes_max: usize,
    ) -> io::Result<Vec<Entry>> {
        let located = (self.state.lock().groups.get(&group))
            .map(|held| held.locate(range))
            .unwrap_or_default();
        let entries = if located.needs_disk() {
            let segments = self.segments.clone();
            tokio::task::spawn_blocking(move || located.read(&segments, bytes_max)).await?
        } else {
            located.read(&self.segments, bytes_max)
        };
        entries.map_err(io::Error::other)
    }

    /// The group's last entry that lies before the newest `bytes_max` of the log.
    pub fn excess(&self, group: GroupId, bytes_max: u64) -> Option<u64> {
        let state = self.state.lock();
        let full_segments = (bytes_max / state.segment_bytes as u64) as u32;
        let keep_from = state.end.segment.saturating_sub(full_segments);
        state.groups.get(&group)?.last_index_before(keep_from)
    }

    /// Whether there is no room for another segment. Leaders then stop adding entries.
    pub fn is_full(&self) -> bool {
        self.spares.is_full()
    }

    /// Whether a follower may add entries. On a full disk it goes on for most of the last segment,
    /// so that what leaders have accepted can commit. The rest is kept for votes.
    pub fn has_room(&self) -> bool {
        !self.is_full() || {
            let state = self.state.lock();
            (state.end.offset as usize) < state.segment_bytes / 4 * 3
        }
    }

    /// Becomes the reason once the log cannot be written. Nothing is acknowledged after that.
    pub fn failure(&self) -> watch::Receiver<Option<String>> {
        self.failure.subscribe()
    }

    /// Blocks until there is work, or returns `None` when the log is closed and written.
    pub(super) fn next_work(&self, durable: Position) -> Option<Work> {
        let mut state = self.state.lock();
        state.durable = durable;
        while state.pending.is_empty() {
            if state.closed {
                return None;
            }
            self.work_arrived.wait(&mut state);
        }
        Some(std::mem::take(&mut state.pending))
    }

    pub(super) fn fail(&self, error: &StorageError) {
        let reason = format!("the log cannot be written: {error}");
        self.failure.send_replace(Some(reason));
        self.close();
        self.state.lock().pending = Work::default();
    }
}

/// A generous size for a `Record::State`.
const STATE_BYTES: usize = 160;

fn stopped() -> io::Error {
    io::Error::other("the log has stopped")
}

impl State {
    fn live(&mut self, group: GroupId) -> Option<&mut GroupLog> {
        (self.groups.get_mut(&group)).filter(|held| !held.state.retired)
    }

    /// Moves to a new segment unless `bytes` fit. The writer stretches one that still overflows.
    fn make_room(&mut self, bytes: usize) {
        let used = self.end.offset as usize;
        let opening_bytes = self.groups.len() * STATE_BYTES;
        if used + bytes + 2 * HEADER_BYTES > self.segment_bytes && used > opening_bytes {
            self.end = Position::start_of(self.end.segment + 1);
            self.restate_all();
        }
    }

    fn restate_all(&mut self) {
        let groups = self.groups.iter();
        let records: Vec<Record> = groups
            .map(|(&group, held)| Record::State(group, held.state.clone()))
            .collect();
        for record in &records {
            self.write(record);
        }
    }

    fn write(&mut self, record: &Record) -> Position {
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
    fn release_segments(&mut self) {
        if !self.pending.frames.is_empty() {
            let pinned = self.groups.values().filter_map(GroupLog::oldest_segment);
            self.pending.keep_from = Some(pinned.min().unwrap_or(self.end.segment));
        }
    }
}

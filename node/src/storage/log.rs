//! The log that all of a node's groups share.
//!
//! A change takes effect in memory at once and joins the frame being filled. One thread writes
//! whatever has gathered with a single `fdatasync`, so changes reach the disk in the order they
//! were made, across all groups.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use openraft::storage::IOFlushed;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::{oneshot, watch};

use super::group_log::{GroupLog, HardState, Record, TAIL_BYTES};
use super::log_state::{STATE_BYTES, State, Work};
use super::recovery::Recovered;
use super::round::{Activity, Boarder, Round};
use super::segment::{Position, Segments};
use super::spares::Spares;
use super::types::{Entry, GroupId, LogId, Types, entry_bytes};
use super::writer::Writer;
use super::{At, DataDir, StorageError};

/// An awaited entry may never come, as when a follower finds that it has it already.
const AWAIT_MAX: Duration = Duration::from_millis(2);

pub struct Log {
    segments: Segments,
    state: Mutex<State>,
    work_arrived: Condvar,
    spares: Arc<Spares>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    failure: watch::Sender<Option<String>>,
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
            round: Round::default(),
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
        self.nudge(state);
        changed.ok_or_else(|| io::Error::other("the replica has been removed"))
    }

    /// Wakes the writer if it can go ahead, or must start counting towards [`AWAIT_MAX`].
    fn nudge(&self, state: MutexGuard<'_, State>) {
        let wake = match state.round.writer {
            Activity::Gathering => state.is_ready(),
            Activity::Dormant => !state.is_idle(),
            Activity::Writing => false,
        };
        drop(state);
        if wake {
            self.work_arrived.notify_one();
        }
    }

    /// Whether a leader may make its next entry now. If not, `boarder` is called when it may.
    pub fn try_board(&self, group: GroupId, boarder: impl FnOnce() -> Arc<dyn Boarder>) -> bool {
        let mut state = self.state.lock();
        let boarded = state.round.try_board(group);
        if !boarded {
            state.round.next.push(boarder());
            self.nudge(state);
        }
        boarded
    }

    /// Notes that a group's entries are on their way to the log.
    pub fn expect(&self, group: GroupId) {
        self.state.lock().round.awaited.push(group);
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
            state.round.arrived(group);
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

    pub fn committed(&self, group: GroupId) -> Option<LogId> {
        self.state.lock().groups.get(&group)?.state.committed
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

    /// The number of the segment being filled.
    pub fn segment(&self) -> u32 {
        self.state.lock().end.segment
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

    /// Ends a sync, and lets the groups that waited for that make their entries.
    pub(super) fn end_round(&self, durable: Position) {
        let mut state = self.state.lock();
        state.durable = durable;
        state.round.writer = Activity::Gathering;
        state.round.aboard.clear();
        let boarders = std::mem::take(&mut state.round.next);
        drop(state);
        boarders.into_iter().for_each(Boarder::board);
    }

    /// Blocks until there is work, or returns `None` when the log is closed and written.
    pub(super) fn next_work(&self) -> Option<Work> {
        let mut state = self.state.lock();
        loop {
            let deadline = Instant::now() + AWAIT_MAX;
            while !state.is_ready() && !state.closed {
                if self
                    .work_arrived
                    .wait_until(&mut state, deadline)
                    .timed_out()
                {
                    state.round.awaited.clear();
                    break;
                }
            }
            if !state.is_idle() {
                state.round.writer = Activity::Writing;
                return Some(std::mem::take(&mut state.pending));
            }
            if state.closed {
                return None;
            }
            state.round.writer = Activity::Dormant;
            self.work_arrived.wait(&mut state);
            state.round.writer = Activity::Gathering;
        }
    }

    pub(super) fn fail(&self, error: &StorageError) {
        let reason = format!("the log cannot be written: {error}");
        self.failure.send_replace(Some(reason));
        self.close();
        let mut state = self.state.lock();
        (state.pending, state.round) = Default::default();
    }
}

fn stopped() -> io::Error {
    io::Error::other("the log has stopped")
}

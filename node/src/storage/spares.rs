//! Keeps a segment ready for the writer, and recycles or removes those that the log has left.
//!
//! This is also where a full disk shows: the log takes its room a whole segment ahead, so there is
//! time to refuse new writes while those under way still fit.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nearby_proto::fault;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::metrics::METRICS;
use super::recovery::Recovered;
use super::segment::Segments;
use super::{At, StorageError, files};

const SPARES_MAX: usize = 3;
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const PREFIX: &str = "spare-";

pub struct Spares {
    segments: Segments,
    segment_bytes: u64,
    state: Mutex<State>,
    changed: Condvar,
    /// The last attempt to make a spare failed.
    exhausted: AtomicBool,
    /// The writer is waiting for room.
    stalled: AtomicBool,
}

struct State {
    ready: Vec<PathBuf>,
    oldest_segment: u32,
    keep_from: u32,
    closed: bool,
}

impl Spares {
    pub fn open(log: &Recovered, segment_bytes: usize) -> Result<Spares, StorageError> {
        for (name, path) in files::list(log.segments.dir())? {
            if name.starts_with(PREFIX) {
                fs::remove_file(&path).at(&path)?;
            }
        }
        Ok(Spares {
            segments: log.segments.clone(),
            segment_bytes: segment_bytes as u64,
            state: Mutex::new(State {
                ready: Vec::new(),
                oldest_segment: log.oldest_segment,
                keep_from: log.oldest_segment,
                closed: false,
            }),
            changed: Condvar::new(),
            exhausted: AtomicBool::new(false),
            stalled: AtomicBool::new(false),
        })
    }

    pub fn segment_bytes(&self) -> u64 {
        self.segment_bytes
    }

    pub fn is_full(&self) -> bool {
        self.exhausted.load(Relaxed) || self.stalled.load(Relaxed)
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_all();
    }

    pub fn release_before(&self, segment: u32) {
        let mut state = self.state.lock();
        if segment > state.keep_from {
            state.keep_from = segment;
            self.changed.notify_all();
        }
    }

    /// Blocks until there is a spare, and hands it over.
    pub fn take(&self) -> Result<PathBuf, StorageError> {
        let mut state = self.state.lock();
        loop {
            if let Some(spare) = state.ready.pop() {
                self.changed.notify_all();
                return Ok(spare);
            }
            if state.closed {
                drop(state);
                let path = self.segments.dir().join(format!("{PREFIX}last"));
                return self.prepare(path, None);
            }
            self.changed.wait(&mut state);
        }
    }

    /// Repeats `write` for as long as it fails for lack of room.
    pub fn with_room(
        &self,
        write: impl Fn() -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        loop {
            let outcome = write();
            let full = outcome.as_ref().is_err_and(StorageError::is_disk_full);
            self.report(&self.stalled, outcome.as_ref().err().filter(|_| full));
            if !full || self.state.lock().closed {
                return outcome;
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
    }

    pub fn run(&self) {
        let mut state = self.state.lock();
        for serial in 0u64.. {
            while !state.closed
                && state.oldest_segment == state.keep_from
                && !state.ready.is_empty()
            {
                self.changed.wait(&mut state);
            }
            if state.closed {
                return;
            }
            let retired = (state.oldest_segment < state.keep_from).then_some(state.oldest_segment);
            let wanted = state.ready.len() < SPARES_MAX;
            let outcome = MutexGuard::unlocked(&mut state, || match retired {
                Some(segment) if !wanted => self.remove(segment).map(|()| None),
                _ => {
                    let path = self.segments.dir().join(format!("{PREFIX}{serial}"));
                    self.prepare(path, retired).map(Some)
                }
            });
            if retired.is_some_and(|segment| !self.segments.path(segment).exists()) {
                state.oldest_segment += 1;
                fault::crash_point("segment-removed");
            }
            self.report(&self.exhausted, outcome.as_ref().err());
            match outcome {
                Ok(spare) => state.ready.extend(spare),
                Err(_) => drop(self.changed.wait_for(&mut state, RETRY_INTERVAL)),
            }
            self.changed.notify_all();
        }
    }

    /// Segments go oldest first and one at a time, so that a power cut leaves no gap.
    fn remove(&self, segment: u32) -> Result<(), StorageError> {
        let path = self.segments.path(segment);
        fs::remove_file(&path).at(&path)?;
        files::sync(self.segments.dir())
    }

    /// Makes a spare at `path`, out of a retired segment or from nothing.
    fn prepare(&self, path: PathBuf, retired: Option<u32>) -> Result<PathBuf, StorageError> {
        let fill = || {
            if let Some(segment) = retired {
                files::rename(&self.segments.path(segment), &path)?;
            }
            let mut options = File::options();
            let file = options.write(true).create(true).open(&path).at(&path)?;
            files::grow(&file, &path, self.segment_bytes)?;
            file.set_len(self.segment_bytes).at(&path)?;
            file.sync_all().at(&path)
        };
        match fill() {
            Ok(()) => Ok(path),
            Err(error) => {
                fs::remove_file(&path).ok();
                Err(error)
            }
        }
    }

    fn report(&self, flag: &AtomicBool, error: Option<&StorageError>) {
        if flag.load(Relaxed) == error.is_some() {
            return;
        }
        flag.store(error.is_some(), Relaxed);
        METRICS.disk_full.set(self.is_full().into());
        match error {
            Some(error) => tracing::warn!(%error, "no room for the log; refusing writes"),
            None => tracing::info!("there is room for the log again"),
        }
    }
}

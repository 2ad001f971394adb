//! Which checkpoint of a replica is the current one. It only ever moves forward.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

use crate::storage::{
    StorageError,
    checkpoint::{Checkpoint, Shelf},
};

/// How long a replica that has been sent a checkpoint is given to fetch the log that follows it.
const CATCH_UP_TIME: Duration = Duration::from_secs(5);

pub struct Checkpoints {
    shelf: Shelf,
    current: ArcSwapOption<Checkpoint>,
    /// Held while the shelf changes. False once the replica has stopped.
    open: Mutex<bool>,
    damaged: AtomicBool,
    sent_at: Mutex<Option<Instant>>,
}

impl Checkpoints {
    pub fn new(shelf: Shelf) -> Checkpoints {
        Checkpoints {
            shelf,
            current: ArcSwapOption::empty(),
            open: Mutex::new(true),
            damaged: AtomicBool::new(false),
            sent_at: Mutex::new(None),
        }
    }

    pub fn shelf(&self) -> &Shelf {
        &self.shelf
    }

    pub fn current(&self) -> Option<Arc<Checkpoint>> {
        self.current.load_full()
    }

    /// The index of the last entry that the current checkpoint holds.
    pub fn index(&self) -> Option<u64> {
        Some(self.current()?.progress().meta.last_log_id?.index)
    }

    pub fn bytes(&self) -> u64 {
        self.current().map_or(0, |current| current.digest().bytes)
    }

    /// Finds the newest checkpoint on disk. Blocks.
    pub fn recover(&self, purged: u64) -> Result<Option<Arc<Checkpoint>>, StorageError> {
        self.current.store(self.shelf.newest(purged)?.map(Arc::new));
        Ok(self.current())
    }

    /// Makes `checkpoint` current, unless a later one has overtaken it. Blocks.
    pub fn publish(&self, checkpoint: Arc<Checkpoint>) -> Result<(), StorageError> {
        let open = self.open.lock();
        let index = checkpoint.progress().meta.last_log_id.map(|id| id.index);
        if *open && index >= self.index() {
            self.shelf.publish(&checkpoint)?;
            self.damaged.store(false, Relaxed);
            if let Some(replaced) = self.current.swap(Some(checkpoint)) {
                replaced.retire();
            }
        }
        Ok(())
    }

    /// Lets nothing be published from now on. Blocks.
    pub fn close(&self) {
        *self.open.lock() = false;
    }

    /// Asks for a new checkpoint. The machine in memory is still sound.
    pub fn note_damage(&self) {
        self.damaged.store(true, Relaxed);
    }

    pub fn is_damaged(&self) -> bool {
        self.damaged.load(Relaxed)
    }

    pub fn note_sending(&self) {
        *self.sent_at.lock() = Some(Instant::now());
    }

    /// Whether a purge now could make another replica need a second snapshot.
    pub fn is_feeding_replica(&self) -> bool {
        (self.sent_at.lock()).is_some_and(|at| at.elapsed() < CATCH_UP_TIME)
    }
}

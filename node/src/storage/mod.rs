//! What a node keeps on disk: its identity, one log for all its Raft groups, and checkpoints.
//!
//! Only the log makes an acknowledgement durable; a checkpoint lets the log be shortened. Every
//! byte read back is checked, and damage is an error that names the file, never less data.
//! `docs/storage.md` describes the formats.

pub(crate) mod checkpoint;
mod dir;
pub(crate) mod files;
pub(crate) mod group_log;
pub(crate) mod log;
mod log_state;
mod metrics;
mod pages;
pub(crate) mod recovery;
pub(crate) mod round;
mod segment;
mod spares;
pub(crate) mod types;
mod writer;

#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};

pub use dir::DataDir;

/// Why a data directory, or part of one, cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("the data directory {} is in use by another process", path.display())]
    Locked { path: PathBuf },

    #[error("{} is not empty and is not a nearby data directory; give an empty one", path.display())]
    NotOurs { path: PathBuf },

    #[error(
        "the data directory {} has format {found}, and this release reads format {}; run a newer release",
        path.display(),
        dir::FORMAT
    )]
    NewerFormat { path: PathBuf, found: u32 },

    #[error(
        "the data directory {} belongs to cluster {ours:016x}, not to {theirs:016x}",
        path.display()
    )]
    ForeignCluster {
        path: PathBuf,
        ours: u64,
        theirs: u64,
    },

    /// No replica in the directory can be trusted. See [`DataDir::set_aside`].
    #[error("{} is damaged: {reason}", path.display())]
    Damaged { path: PathBuf, reason: String },

    /// One replica is lost; the others are sound.
    #[error("{}, of the checkpoint of group {group}, is damaged: {reason}", path.display())]
    DamagedCheckpoint {
        group: types::GroupId,
        path: PathBuf,
        reason: String,
    },

    #[error("incarnation {incarnation} of group {group} has been removed from this node")]
    Retired {
        group: types::GroupId,
        incarnation: u64,
    },

    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
}

impl StorageError {
    fn damaged(path: &Path, reason: impl ToString) -> Self {
        Self::Damaged {
            path: path.to_owned(),
            reason: reason.to_string(),
        }
    }

    fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { source, .. } if matches!(source.kind(), StorageFull | QuotaExceeded))
    }
}

/// Names the file that an IO error is about.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, StorageError>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, StorageError> {
        self.map_err(|source| StorageError::Io {
            path: path.to_owned(),
            source: source.into(),
        })
    }
}

//! What a node is told when it starts, and why it may refuse to.

use std::{fmt, path::PathBuf, time::Duration};

use nearby_geo::{Grid, InvalidPartition};
use nearby_link::Dialer;
use serde::{Deserialize, Serialize};

use crate::storage::StorageError;

#[derive(Clone, Debug)]
pub struct Settings {
    pub data_dir: PathBuf,
    /// `None` runs the whole cluster in this process.
    pub network: Option<Network>,
    pub wishes: Wishes,
    /// What a new cluster has, where `wishes` are silent.
    pub defaults: Shape,
    /// How long a node may be silent before its replicas are replaced.
    pub dead_after: Duration,
    /// A shard with fewer objects is never too full. `None` splits cells only when ordered to.
    pub split_min_objects: Option<u64>,
    /// `None` takes the limit of the cgroup or the machine.
    pub memory_limit_bytes: Option<u64>,
    pub log_segment_bytes: usize,
}

#[derive(Clone, Debug)]
pub struct Network {
    /// Where others reach this node.
    pub address: String,
    /// Sorted, each once.
    pub seeds: Vec<String>,
    /// Join this cluster, and never found one.
    pub cluster_id: Option<u64>,
    pub zone: Option<String>,
    pub dialer: Dialer,
}

/// What is fixed when a cluster is founded.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub grid: Grid,
    pub shards: u16,
    pub replication: u8,
}

/// The parts of the shape that the operator gave. An existing cluster must agree with them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wishes {
    pub grid: Option<Grid>,
    pub shards: Option<u16>,
    pub replication: Option<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Storage(#[from] StorageError),

    #[error(transparent)]
    Grid(#[from] InvalidPartition),

    #[error(
        "the data directory {} was made by `nearby {made_by}`; give another, and move the data with `nearby backup` and `nearby restore`",
        path.display()
    )]
    OtherCommand {
        path: PathBuf,
        made_by: &'static str,
    },

    #[error(
        "the data was laid out with {found}, which cannot change; leave those flags out, or restore a backup into a new cluster"
    )]
    OtherShape { found: Shape },

    #[error(
        "the seed {seed} belongs to cluster {theirs:016x}, but {source_of_ours} to {ours:016x}; correct --seeds"
    )]
    OtherCluster {
        seed: String,
        theirs: u64,
        source_of_ours: String,
        ours: u64,
    },

    #[error("the data directory {} has lost its record.json; restore a backup", path.display())]
    NoRecord { path: PathBuf },
}

impl Wishes {
    pub(super) fn or(self, shape: Shape) -> Shape {
        Shape {
            grid: self.grid.unwrap_or(shape.grid),
            shards: self.shards.unwrap_or(shape.shards),
            replication: self.replication.unwrap_or(shape.replication),
        }
    }

    pub(super) fn check(self, found: Shape) -> Result<(), StartError> {
        match self.or(found) == found {
            true => Ok(()),
            false => Err(StartError::OtherShape { found }),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--grid {} --shards {}", self.grid, self.shards)?;
        if self.replication > 1 {
            write!(f, " --replication {}", self.replication)?;
        }
        Ok(())
    }
}

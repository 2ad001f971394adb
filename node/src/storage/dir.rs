//! A data directory: its lock, its identity, and where things are inside it.
//!
//! A node id lives exactly as long as the log that it was created with. A directory that has lost
//! its log is damaged, never new, since its replicas would otherwise forget their votes.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nearby_proto::cluster::NodeId;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::segment::Segments;
use super::{At, StorageError, files};

/// The version of everything in the directory.
pub(super) const FORMAT: u32 = 1;

const LOCK: &str = "lock";
const IDENTITY: &str = "identity.json";
const IDENTITY_DRAFT: &str = "identity.json.new";
const RECORD: &str = "record.json";
const RECORD_DRAFT: &str = "record.json.new";
const LOG: &str = "log";
const CHECKPOINTS: &str = "checkpoints";
const SCRATCH: &str = "scratch";

/// An open data directory. It stays locked until the last clone is dropped.
#[derive(Clone)]
pub struct DataDir(Arc<Inner>);

struct Inner {
    path: PathBuf,
    lock: Arc<File>,
    identity: Mutex<Identity>,
    /// Held while a draft file is in use.
    drafting: Mutex<()>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Identity {
    node_id: u64,
    cluster_id: Option<u64>,
}

impl DataDir {
    /// Opens and locks the directory. One that is missing or empty gets a random node id.
    pub fn open(path: &Path) -> Result<DataDir, StorageError> {
        fs::create_dir_all(path).at(path)?;
        if path.join(IDENTITY).exists() {
            return Self::open_existing(path);
        }
        ensure_unused(path)?;
        let lock = lock(path)?;
        match read_checked(&path.join(IDENTITY))? {
            Some(identity) => Ok(Self::assemble(path, lock, identity)),
            None => Self::create(path, lock, None),
        }
    }

    pub(crate) fn open_existing(path: &Path) -> Result<DataDir, StorageError> {
        let identity_path = path.join(IDENTITY);
        fs::metadata(&identity_path).at(&identity_path)?;
        let lock = lock(path)?;
        let identity = read_checked(&identity_path)?;
        let identity = identity.ok_or_else(|| StorageError::NotOurs { path: path.into() })?;
        Ok(Self::assemble(path, lock, identity))
    }

    /// The identity is renamed into place last, so a crash leaves no node id without a log.
    fn create(path: &Path, lock: Arc<File>, cluster_id: Option<u64>) -> Result<Self, StorageError> {
        let identity = Identity {
            node_id: rand::random(),
            cluster_id,
        };
        let dir = Self::assemble(path, lock, identity);
        write_checked(&path.join(IDENTITY_DRAFT), &identity)?;
        files::sync(path)?;
        for name in [LOG, CHECKPOINTS] {
            fs::create_dir_all(path.join(name)).at(path)?;
        }
        dir.segments().create_first()?;
        files::sync(path)?;
        files::rename(&path.join(IDENTITY_DRAFT), &path.join(IDENTITY))?;
        // The directory may be new itself. Its parent need not be readable.
        files::sync(&path.join("..")).ok();
        Ok(dir)
    }

    fn assemble(path: &Path, lock: Arc<File>, identity: Identity) -> DataDir {
        DataDir(Arc::new(Inner {
            path: path.to_owned(),
            lock,
            identity: Mutex::new(identity),
            drafting: Mutex::new(()),
        }))
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    pub fn node_id(&self) -> NodeId {
        NodeId(self.0.identity.lock().node_id)
    }

    pub fn cluster_id(&self) -> Option<u64> {
        self.0.identity.lock().cluster_id
    }

    /// Ties the directory to a cluster for good.
    pub fn bind_cluster(&self, id: u64) -> Result<(), StorageError> {
        let _drafting = self.0.drafting.lock();
        let mut identity = *self.0.identity.lock();
        match identity.cluster_id.replace(id) {
            Some(ours) if ours == id => Ok(()),
            Some(ours) => Err(StorageError::ForeignCluster {
                path: self.path().to_owned(),
                ours,
                theirs: id,
            }),
            None => {
                self.replace(IDENTITY_DRAFT, IDENTITY, &identity)?;
                *self.0.identity.lock() = identity;
                Ok(())
            }
        }
    }

    /// What [`set_record`](Self::set_record) last stored.
    pub fn record<T: DeserializeOwned>(&self) -> Result<Option<T>, StorageError> {
        read_checked(&self.path().join(RECORD))
    }

    /// Replaces the caller's own small record, atomically and durably.
    pub fn set_record<T: Serialize>(&self, record: &T) -> Result<(), StorageError> {
        let _drafting = self.0.drafting.lock();
        self.replace(RECORD_DRAFT, RECORD, record)
    }

    fn replace(&self, draft: &str, name: &str, value: &impl Serialize) -> Result<(), StorageError> {
        write_checked(&self.path().join(draft), value)?;
        files::rename(&self.path().join(draft), &self.path().join(name))
    }

    /// Moves all replicas into `aside-<node id>` and starts over under a new node id, keeping the
    /// cluster id and the record. What was moved is a data directory of its own, which an offline
    /// backup can read. No host may be running here.
    pub fn set_aside(self) -> Result<DataDir, StorageError> {
        let identity = *self.0.identity.lock();
        let aside = self.path().join(format!("aside-{:016x}", identity.node_id));
        fs::create_dir_all(&aside).at(&aside)?;
        write_checked(&aside.join(IDENTITY), &identity)?;
        if let Some(record) = self.record::<serde_json::Value>()? {
            write_checked(&aside.join(RECORD), &record)?;
        }
        for name in [LOG, CHECKPOINTS] {
            // An attempt that was interrupted may have moved it already.
            if self.path().join(name).exists() && !aside.join(name).exists() {
                files::rename(&self.path().join(name), &aside.join(name))?;
            }
        }
        Self::create(self.path(), self.0.lock.clone(), identity.cluster_id)
    }

    /// The size of the log and the checkpoints, those being written included.
    pub(crate) fn bytes(&self) -> u64 {
        let parts = [LOG, CHECKPOINTS, SCRATCH].map(|name| files::bytes(&self.path().join(name)));
        parts.iter().sum()
    }

    pub(super) fn segments(&self) -> Segments {
        Segments::new(self.path().join(LOG), self.node_id().0)
    }

    pub(super) fn checkpoints(&self) -> PathBuf {
        self.path().join(CHECKPOINTS)
    }

    /// Holds work in progress, and is emptied at each start.
    pub(super) fn scratch(&self) -> PathBuf {
        self.path().join(SCRATCH)
    }
}

/// Refuses a directory with anything in it but what a volume or an interrupted creation leaves.
fn ensure_unused(path: &Path) -> Result<(), StorageError> {
    let interrupted = path.join(IDENTITY_DRAFT).exists();
    let harmless = |name: &str| match name {
        LOCK | IDENTITY_DRAFT | "lost+found" => true,
        LOG | CHECKPOINTS => interrupted,
        _ => name.starts_with('.'),
    };
    if files::list(path)?.iter().all(|(name, _)| harmless(name)) {
        Ok(())
    } else {
        Err(StorageError::NotOurs { path: path.into() })
    }
}

fn lock(dir: &Path) -> Result<Arc<File>, StorageError> {
    let path = dir.join(LOCK);
    let file = File::create(&path).at(&path)?;
    match file.try_lock() {
        Ok(()) => Ok(Arc::new(file)),
        Err(TryLockError::WouldBlock) => Err(StorageError::Locked { path: dir.into() }),
        Err(TryLockError::Error(error)) => Err(error).at(&path),
    }
}

/// The envelope of a JSON file. Later formats must keep the `format` field.
#[derive(Serialize, Deserialize)]
struct Checked {
    format: u32,
    #[serde(default)]
    checksum: u32,
    #[serde(default)]
    content: serde_json::Value,
}

fn checksum(content: &serde_json::Value) -> u32 {
    crc32fast::hash(content.to_string().as_bytes())
}

fn write_checked(path: &Path, value: &impl Serialize) -> Result<(), StorageError> {
    let content = serde_json::to_value(value).at(path)?;
    let checked = Checked {
        format: FORMAT,
        checksum: checksum(&content),
        content,
    };
    files::write(path, &serde_json::to_vec_pretty(&checked).at(path)?)
}

fn read_checked<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, StorageError> {
    if !path.try_exists().at(path)? {
        return Ok(None);
    }
    let damaged = |error| StorageError::damaged(path, error);
    let checked: Checked = serde_json::from_slice(&fs::read(path).at(path)?).map_err(damaged)?;
    if checked.format > FORMAT {
        return Err(StorageError::NewerFormat {
            path: path.parent().unwrap_or(path).to_owned(),
            found: checked.format,
        });
    }
    if checked.checksum != checksum(&checked.content) {
        return Err(StorageError::damaged(path, "its checksum does not match"));
    }
    serde_json::from_value(checked.content).map_err(damaged)
}

//! A machine's state at one log index: a sled database of its pages, and a manifest.
//!
//! A checkpoint is written and synced in the scratch directory, published by a rename, and never
//! changed. The manifest has a checksum for each file, so sled never opens a damaged one, and a
//! count and checksum of the pages, so nothing that sled might lose reads as fewer objects.
//! Every function here blocks.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use nearby_proto::fault;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::metrics::METRICS;
use super::types::{GroupId, Progress, encode_into};
use super::{At, DataDir, StorageError, files, pages};

const MANIFEST: &str = "manifest";
/// A checkpoint is synced this much at a time, since the log's syncs queue behind it at the disk.
const STRETCH_BYTES: usize = 2 << 20;

/// Identifies a sequence of pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub pages: u64,
    pub bytes: u64,
    pub checksum: u64,
}

impl Digest {
    pub fn of(pages: &[Vec<u8>]) -> Digest {
        let mut digest = Digest::default();
        pages.iter().for_each(|page| digest.add(page));
        digest
    }

    fn add(&mut self, page: &[u8]) {
        self.pages += 1;
        self.bytes += page.len() as u64;
        self.checksum = xxhash_rust::xxh3::xxh3_64_with_seed(page, self.checksum);
    }
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    progress: Progress,
    digest: Digest,
    /// Each file's path within the checkpoint, and its checksum.
    files: Vec<(PathBuf, u64)>,
}

pub struct Checkpoint {
    manifest: Manifest,
    place: parking_lot::Mutex<Place>,
}

struct Place {
    path: PathBuf,
    /// False before it is published and after it is replaced: dropping it then removes its files.
    kept: bool,
}

impl Drop for Place {
    fn drop(&mut self) {
        if !self.kept {
            fs::remove_dir_all(&self.path).ok();
        }
    }
}

impl Checkpoint {
    pub fn progress(&self) -> &Progress {
        &self.manifest.progress
    }

    pub fn digest(&self) -> Digest {
        self.manifest.digest
    }

    /// Lets the files go once nobody reads them.
    pub fn retire(&self) {
        self.place.lock().kept = false;
    }
}

/// The checkpoints of one replica, named `<group>-<incarnation>-<serial>`.
#[derive(Clone)]
pub struct Shelf {
    dir: DataDir,
    group: GroupId,
    incarnation: u64,
}

impl Shelf {
    pub fn new(dir: DataDir, group: GroupId, incarnation: u64) -> Shelf {
        Shelf {
            dir,
            group,
            incarnation,
        }
    }

    /// Removes what a crash left behind: unfinished and replaced checkpoints, and those of
    /// replicas other than `replicas`.
    pub fn sweep(dir: &DataDir, replicas: &[(GroupId, u64)]) -> Result<(), StorageError> {
        fs::remove_dir_all(dir.scratch()).ok();
        for path in [dir.scratch(), dir.checkpoints()] {
            fs::create_dir_all(&path).at(&path)?;
        }
        // The newest may have been renamed into place just before a crash.
        files::sync(&dir.checkpoints())?;
        let mut newest = Vec::new();
        for &(group, incarnation) in replicas {
            let shelf = Shelf::new(dir.clone(), group, incarnation);
            newest.extend(shelf.list()?.pop().map(|(_, path)| path));
        }
        for (_, path) in files::list(&dir.checkpoints())? {
            if !newest.contains(&path) {
                fs::remove_dir_all(&path).ok();
            }
        }
        Ok(())
    }

    pub fn clear(&self) -> Result<(), StorageError> {
        (self.list()?.iter()).try_for_each(|(_, path)| fs::remove_dir_all(path).at(path))
    }

    fn prefix(&self) -> String {
        format!("{}-{}-", self.group, self.incarnation)
    }

    /// Serials and paths, oldest first.
    fn list(&self) -> Result<Vec<(u64, PathBuf)>, StorageError> {
        let prefix = self.prefix();
        let mut found: Vec<_> = files::list(&self.dir.checkpoints())?
            .into_iter()
            .filter_map(|(name, path)| Some((name.strip_prefix(&prefix)?.parse().ok()?, path)))
            .collect();
        found.sort_unstable();
        Ok(found)
    }

    /// The newest checkpoint. It must hold the first `purged` entries, which the log has let go.
    pub fn newest(&self, purged: u64) -> Result<Option<Checkpoint>, StorageError> {
        let newest = self.list()?.pop().map(|(_, path)| self.open(path));
        let newest = newest.transpose()?;
        let last = newest.as_ref().and_then(|c| c.progress().meta.last_log_id);
        if last.map_or(0, |last| last.index + 1) < purged {
            let path = self.dir.checkpoints().join(self.prefix() + "*");
            return Err(self.damaged(&path, "it is missing"));
        }
        Ok(newest)
    }

    fn open(&self, path: PathBuf) -> Result<Checkpoint, StorageError> {
        let file = path.join(MANIFEST);
        let content = fs::read(&file).at(&file).map_err(|e| self.if_missing(e))?;
        let manifest = content
            .split_last_chunk()
            .filter(|(body, checksum)| xxh3_64(body) == u64::from_le_bytes(**checksum))
            .and_then(|(body, _)| postcard::from_bytes(body).ok())
            .ok_or_else(|| self.damaged(&file, "its checksum does not match"))?;
        Ok(Checkpoint {
            manifest,
            place: Place { path, kept: true }.into(),
        })
    }

    /// Writes a checkpoint durably. It counts for nothing until it is published.
    pub fn write(
        &self,
        progress: Progress,
        pages: Vec<Vec<u8>>,
    ) -> Result<Checkpoint, StorageError> {
        let _timer = METRICS.checkpoint_seconds.start_timer();
        self.try_write(progress, pages)
            .inspect_err(|_| METRICS.checkpoint_failures.inc())
    }

    fn try_write(
        &self,
        progress: Progress,
        pages: Vec<Vec<u8>>,
    ) -> Result<Checkpoint, StorageError> {
        let scratch = self.dir.scratch();
        let digest = Digest::of(&pages);
        let work = TempDir::new_in(&scratch).at(&scratch)?;
        pages::write(work.path(), pages).at(work.path())?;

        let path = TempDir::new_in(&scratch).at(&scratch)?.keep();
        let place = Place { path, kept: false };
        let mut manifest = Manifest {
            progress,
            digest,
            files: Vec::new(),
        };
        for (name, _) in files::walk(work.path())?
            .into_iter()
            .filter(|(_, is_dir)| !is_dir)
        {
            match copy(work.path(), &place.path, &name, File::sync_data) {
                Ok(checksum) => manifest.files.push((name, checksum)),
                // sled has removed a file that it no longer needs.
                Err(_) if !work.path().join(&name).exists() => {}
                Err(error) => return Err(error),
            }
        }
        drop(work);
        let mut content = Vec::new();
        encode_into(&mut content, &manifest);
        content.extend(xxh3_64(&content).to_le_bytes());
        fs::write(place.path.join(MANIFEST), content).at(&place.path)?;
        fault::crash_point("checkpoint-written");

        for (name, _) in files::walk(&place.path)? {
            files::sync(&place.path.join(name))?;
        }
        files::sync(&place.path)?;
        fault::crash_point("checkpoint-synced");
        Ok(Checkpoint {
            manifest,
            place: place.into(),
        })
    }

    /// Makes `checkpoint` the one that a restart loads.
    pub fn publish(&self, checkpoint: &Checkpoint) -> Result<(), StorageError> {
        let serial = self.list()?.pop().map_or(1, |(serial, _)| serial + 1);
        let name = format!("{}{serial}", self.prefix());
        let path = self.dir.checkpoints().join(name);
        let mut place = checkpoint.place.lock();
        files::rename(&place.path, &path)?;
        place.path = path;
        place.kept = true;
        fault::crash_point("checkpoint-published");
        Ok(())
    }

    /// Visits the pages in order. After an error, whatever was visited must be thrown away.
    pub fn read(
        &self,
        checkpoint: &Checkpoint,
        mut visit: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<(), StorageError> {
        let path = checkpoint.place.lock().path.clone();
        // A full or read-only data directory must still be readable.
        let work = match self.unpack(checkpoint, &path, &self.dir.scratch()) {
            Err(StorageError::Io { .. }) => self.unpack(checkpoint, &path, &std::env::temp_dir()),
            outcome => outcome,
        }?;
        let mut digest = Digest::default();
        let read = pages::read(work.path(), |page| {
            digest.add(page);
            visit(page)
        });
        read.at(&path)?;
        if digest != checkpoint.digest() {
            return Err(self.damaged(&path, "its pages do not match its manifest"));
        }
        Ok(())
    }

    /// Copies a checkpoint's files into a new directory under `parent`, checking each.
    fn unpack(&self, of: &Checkpoint, path: &Path, parent: &Path) -> Result<TempDir, StorageError> {
        let work = TempDir::new_in(parent).at(parent)?;
        for (name, checksum) in &of.manifest.files {
            let copied = copy(path, work.path(), name, |_| Ok(()));
            if copied.map_err(|e| self.if_missing(e))? != *checksum {
                return Err(self.damaged(&path.join(name), "its checksum does not match"));
            }
        }
        Ok(work)
    }

    fn damaged(&self, path: &Path, reason: &str) -> StorageError {
        StorageError::DamagedCheckpoint {
            group: self.group,
            path: path.to_owned(),
            reason: reason.to_owned(),
        }
    }

    fn if_missing(&self, error: StorageError) -> StorageError {
        match error {
            StorageError::Io { path, source } if source.kind() == io::ErrorKind::NotFound => {
                self.damaged(&path, "it is missing")
            }
            error => error,
        }
    }
}

/// Copies the file `name` from one directory to another, and returns its checksum. Between
/// blocks it lets other threads have the core, and after each stretch it calls `flush`.
fn copy(
    from: &Path,
    to: &Path,
    name: &Path,
    flush: fn(&File) -> io::Result<()>,
) -> Result<u64, StorageError> {
    let (from, to) = (from.join(name), to.join(name));
    let mut source = File::open(&from).at(&from)?;
    fs::create_dir_all(to.parent().expect("a file has a parent")).at(&to)?;
    let mut target = File::create(&to).at(&to)?;
    let mut checksum = Xxh3::new();
    let mut buffer = vec![0; 256 << 10];
    let mut unflushed_bytes = 0;
    loop {
        let read = source.read(&mut buffer).at(&from)?;
        if read == 0 {
            return Ok(checksum.digest());
        }
        checksum.update(&buffer[..read]);
        target.write_all(&buffer[..read]).at(&to)?;
        unflushed_bytes += read;
        if unflushed_bytes >= STRETCH_BYTES {
            unflushed_bytes = 0;
            flush(&target).at(&to)?;
        }
        std::thread::yield_now();
    }
}

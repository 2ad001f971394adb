//! File operations whose effect survives a power cut.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{At, StorageError};

/// Makes a file's content, or a directory's list of names, durable.
pub fn sync(path: &Path) -> Result<(), StorageError> {
    File::open(path).and_then(|file| file.sync_all()).at(path)
}

pub fn write(path: &Path, content: &[u8]) -> Result<(), StorageError> {
    let mut file = File::create(path).at(path)?;
    file.write_all(content).at(path)?;
    file.sync_all().at(path)
}

pub fn rename(from: &Path, to: &Path) -> Result<(), StorageError> {
    fs::rename(from, to).at(to)?;
    sync(to.parent().expect("a path inside the data directory"))
}

/// Extends a file with written zeros. Unlike `fallocate`, this leaves the file system nothing to
/// record when they are overwritten, so a later `fdatasync` needs no journal commit.
pub fn grow(file: &File, path: &Path, to_bytes: u64) -> Result<(), StorageError> {
    static ZEROS: [u8; 64 << 10] = [0; 64 << 10];
    let from = file.metadata().at(path)?.len();
    for offset in (from..to_bytes).step_by(ZEROS.len()) {
        let bytes = (to_bytes - offset).min(ZEROS.len() as u64) as usize;
        file.write_all_at(&ZEROS[..bytes], offset).at(path)?;
    }
    Ok(())
}

/// The names in a directory, each with its path.
pub fn list(dir: &Path) -> Result<Vec<(String, PathBuf)>, StorageError> {
    let describe = |entry: fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        (name, entry.path())
    };
    fs::read_dir(dir)
        .and_then(|entries| entries.map(|entry| entry.map(describe)).collect())
        .at(dir)
}

/// Everything under `root`: its relative path, and whether it is a directory.
pub fn walk(root: &Path) -> Result<Vec<(PathBuf, bool)>, StorageError> {
    let describe = |entry: walkdir::Result<walkdir::DirEntry>| {
        let entry = entry?;
        let name = entry.path().strip_prefix(root).expect("it is under root");
        Ok((name.to_owned(), entry.file_type().is_dir()))
    };
    let entries = WalkDir::new(root).min_depth(1).into_iter();
    entries.map(describe).collect::<io::Result<_>>().at(root)
}

/// The size of a file, or of all under a directory. What cannot be read counts as nothing.
pub fn bytes(path: &Path) -> u64 {
    let entries = WalkDir::new(path).into_iter().flatten();
    let files = entries.filter(|entry| entry.file_type().is_file());
    files
        .flat_map(|file| file.metadata())
        .map(|file| file.len())
        .sum()
}

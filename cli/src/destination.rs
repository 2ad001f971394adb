//! Where a command writes a file. It appears whole and synced, or not at all.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tempfile::TempPath;

use crate::terminal;

pub struct Destination {
    out: BufWriter<Box<dyn Write>>,
    /// `None` for standard output, a pipe or a device, which are written in place.
    draft: Option<Draft>,
}

struct Draft {
    file: File,
    path: TempPath,
    target: PathBuf,
}

impl Destination {
    /// `-` is standard output. A new file gets `mode`, less the umask.
    pub fn create(path: &Path, mode: u32) -> Result<Self> {
        Self::open(path, mode).with_context(|| format!("cannot write {}", path.display()))
    }

    fn open(path: &Path, mode: u32) -> io::Result<Self> {
        let with = |out: Box<dyn Write>, draft| Self {
            out: BufWriter::new(out),
            draft,
        };
        if path == "-" {
            return Ok(with(Box::new(terminal::stdout()), None));
        }
        let (target, permissions) = match fs::metadata(path) {
            Ok(old) if old.is_file() => (path.canonicalize()?, old.permissions()),
            Ok(_) => return Ok(with(Box::new(File::create(path)?), None)),
            Err(_) => (std::path::absolute(path)?, Permissions::from_mode(mode)),
        };
        // Named so that whoever kills the command can tell what is left over.
        let prefix = format!("{}.", target.file_name().unwrap_or_default().display());
        let mut builder = tempfile::Builder::new();
        builder
            .prefix(&prefix)
            .suffix(".partial")
            .permissions(permissions);
        let (file, path) = builder.tempfile_in(folder(&target))?.into_parts();
        Ok(with(
            Box::new(file.try_clone()?),
            Some(Draft { file, path, target }),
        ))
    }

    pub fn commit(mut self) -> io::Result<()> {
        self.out.flush()?;
        let Some(Draft { file, path, target }) = self.draft else {
            return Ok(());
        };
        file.sync_all()?;
        path.persist(&target)?;
        File::open(folder(&target))?.sync_all()
    }
}

/// A temporary file without a name, which goes when it is closed.
pub fn scratch() -> Result<File> {
    tempfile::tempfile().context("cannot make a temporary file; TMPDIR names another place")
}

fn folder(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}

impl Write for Destination {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

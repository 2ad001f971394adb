//! A node's own ext4 file system, in an image file, which can fill up and lose power. Needs root.
//!
//! `kill -9` keeps the page cache, so it cannot reveal a missing fsync. Shutting the file system
//! down without flushing its journal does. Volumes are mounted in a private mount namespace, so
//! they vanish with the harness however it ends.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use tokio::process::Command;

const IMAGE_BYTES: u64 = 512 << 20;
const EXT4_IOC_SHUTDOWN: u32 = 0x8004_587D;
const EXT4_GOING_FLAGS_NOLOGFLUSH: u32 = 2;
const FILLER: &str = "filler";

pub struct Volume {
    image: PathBuf,
    root: PathBuf,
}

/// Gives this thread, and the threads and processes that it starts from now on, mounts of their
/// own. Then tries out a volume under `dir`.
pub async fn prepare(dir: &Path) -> Result<()> {
    unshare_mounts().context("a mount namespace needs root")?;
    run(Command::new("mount").args(["--make-rslave", "/"])).await?;
    Volume::create(dir.join("trial")).await?.unmount().await
}

impl Volume {
    pub async fn create(root: PathBuf) -> Result<Self> {
        let image = root.with_extension("img");
        fs::create_dir_all(&root)?;
        File::create(&image)?.set_len(IMAGE_BYTES)?;
        let options = ["-q", "-m0", "-b4096", "-Elazy_journal_init,nodiscard"];
        run(Command::new("mkfs.ext4").args(options).arg(&image)).await?;
        let volume = Self { image, root };
        volume.mount().await?;
        Ok(volume)
    }

    /// Drops whatever has not been synced. From now on every write and sync fails.
    pub fn shut_down(&self) -> Result<()> {
        let root = self.open_root()?;
        let flags = EXT4_GOING_FLAGS_NOLOGFLUSH;
        // SAFETY: the descriptor is open, and this request reads one `u32` from its argument.
        let failed = unsafe { libc::ioctl(root.as_raw_fd(), EXT4_IOC_SHUTDOWN as _, &flags) };
        ensure!(failed == 0, io::Error::last_os_error());
        Ok(())
    }

    /// Brings back what had reached the image. No process may be using it.
    pub async fn remount(&self) -> Result<()> {
        self.unmount().await?;
        self.mount().await
    }

    /// Takes all the room that is free now.
    pub fn fill(&self) -> Result<()> {
        self.open_root()?;
        let mut options = File::options();
        let path = self.root.join(FILLER);
        let mut filler = options.create(true).append(true).open(path)?;
        let room = statvfs(&self.root)?;
        let (taken, free) = (filler.metadata()?.len(), room.f_bavail * room.f_frsize);
        // The node may take some of it first, and then this takes the rest.
        fallocate(&filler, FallocateFlags::empty(), taken, free).ok();
        while filler.write_all(&[0; 4096]).is_ok() {}
        Ok(())
    }

    pub fn free(&self) -> Result<()> {
        Ok(fs::remove_file(self.root.join(FILLER))?)
    }

    /// Fails unless the volume is mounted, so that no fault can reach the file system around it.
    fn open_root(&self) -> Result<File> {
        let root = File::open(&self.root)?;
        let mounted = root.metadata()?.dev() != fs::metadata(&self.image)?.dev();
        ensure!(mounted, "{} is not mounted", self.root.display());
        Ok(root)
    }

    async fn mount(&self) -> Result<()> {
        let options = ["-text4", "-oloop,noinit_itable"];
        let paths = [&self.image, &self.root];
        run(Command::new("mount").args(options).args(paths)).await
    }

    async fn unmount(&self) -> Result<()> {
        run(Command::new("umount").arg(&self.root)).await
    }
}

async fn run(command: &mut Command) -> Result<()> {
    let name = command.as_std().get_program().display().to_string();
    let output = command.output().await.context(name)?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", complaint.trim());
    Ok(())
}

fn unshare_mounts() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    // SAFETY: it takes no pointer, and leaves the table of file descriptors shared.
    return match unsafe { libc::unshare(libc::CLONE_NEWNS) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    };
    #[cfg(not(target_os = "linux"))]
    Err(io::ErrorKind::Unsupported.into())
}

//! Watches the process's memory, so that new objects are refused before the kernel kills it.
//!
//! The figures come from Linux's `/proc` and `/sys`. Elsewhere there are none, and no limit holds.

use std::{
    fs,
    path::Path,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

/// The share of the limit at which memory is full. The rest is for checkpoints and requests.
const FULL_SHARE: f64 = 0.8;
/// The share below which it has room again.
const ROOM_SHARE: f64 = 0.75;

pub struct Memory {
    pub limit_bytes: Option<u64>,
    resident_bytes: AtomicU64,
    full: AtomicBool,
}

impl Memory {
    pub fn new(limit_bytes: Option<u64>) -> Self {
        Self {
            limit_bytes: limit_bytes.or_else(system_limit_bytes),
            resident_bytes: AtomicU64::new(0),
            full: AtomicBool::new(false),
        }
    }

    pub fn resident_bytes(&self) -> u64 {
        self.resident_bytes.load(Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.full.load(Relaxed)
    }

    pub fn measure(&self) {
        let resident_bytes = proc_bytes("/proc/self/status", "VmRSS:").unwrap_or(0);
        self.resident_bytes.store(resident_bytes, Relaxed);
        let Some(limit_bytes) = self.limit_bytes else {
            return;
        };
        let share = if self.is_full() {
            ROOM_SHARE
        } else {
            FULL_SHARE
        };
        let full = resident_bytes as f64 >= share * limit_bytes as f64;
        match (self.full.swap(full, Relaxed), full) {
            (false, true) => tracing::warn!(
                resident_bytes,
                limit_bytes,
                "memory is full; refusing new objects"
            ),
            (true, false) => tracing::info!(resident_bytes, limit_bytes, "memory has room again"),
            _ => {}
        }
    }
}

/// The least of the machine's memory and the limits of the process's cgroups.
fn system_limit_bytes() -> Option<u64> {
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let of_cgroups = cgroup_limit_bytes(&cgroups, Path::new("/sys/fs/cgroup"));
    let of_machine = proc_bytes("/proc/meminfo", "MemTotal:");
    of_cgroups.into_iter().chain(of_machine).min()
}

fn cgroup_limit_bytes(cgroups: &str, mount: &Path) -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| {
            let text = fs::read_to_string(root.join(group).join(file)).ok()?;
            text.trim().parse::<u64>().ok()
        };
        Path::new(path).ancestors().filter_map(read).min()
    };
    cgroups.lines().filter_map(limit).min()
}

/// Reads a line such as `VmRSS:   1024 kB`.
fn proc_bytes(path: &str, label: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(label))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_the_tightest_of_a_cgroup_and_those_above_it() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pod/app/memory.max", "max"),
            ("pod/memory.max", "500"),
            ("memory.max", "900"),
            ("memory/memory.limit_in_bytes", "700"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{limit}\n")).unwrap();
        }
        let limit = |cgroups| cgroup_limit_bytes(cgroups, mount.path());
        assert_eq!(limit("0::/pod/app\n"), Some(500));
        assert_eq!(limit("0::/\n"), Some(900));
        assert_eq!(limit("3:cpu:/pod\n2:memory:/docker/1f\n"), Some(700));
        assert_eq!(limit("3:cpu:/pod\n"), None);
    }
}

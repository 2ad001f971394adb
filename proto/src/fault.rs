//! Faults that tests switch on, to prove that the checkers catch them.
//!
//! Both switches are compiled out of release builds.

use std::{env, fs, path::PathBuf, process, sync::LazyLock};

/// Whether the comma-separated list in `NEARBY_PLANT` asks for this bug.
#[inline]
pub fn planted(bug: &str) -> bool {
    static BUGS: LazyLock<String> = LazyLock::new(|| env::var("NEARBY_PLANT").unwrap_or_default());
    cfg!(debug_assertions) && BUGS.split(',').any(|name| name == bug)
}

/// Aborts the process if it can remove a file named `step` from the directory `NEARBY_CRASH_AT`.
/// So a test can arm a running cluster, and only the first process to get there crashes.
#[inline]
pub fn crash_point(step: &str) {
    static DIR: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| env::var_os("NEARBY_CRASH_AT").map(PathBuf::from));
    let is_armed = |dir: &PathBuf| fs::remove_file(dir.join(step)).is_ok();
    if cfg!(debug_assertions) && DIR.as_ref().is_some_and(is_armed) {
        eprintln!("crashing at {step}");
        process::abort();
    }
}

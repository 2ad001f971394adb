//! Faults that tests switch on, to prove that the checkers catch them.
//!
//! Both switches are compiled out of release builds.

use std::{env, process, sync::LazyLock};

/// Whether the comma-separated list in `NEARBY_PLANT` asks for this bug.
#[inline]
pub fn planted(bug: &str) -> bool {
    static BUGS: LazyLock<String> = LazyLock::new(|| env::var("NEARBY_PLANT").unwrap_or_default());
    cfg!(debug_assertions) && BUGS.split(',').any(|name| name == bug)
}

/// Aborts the process if `NEARBY_CRASH_AT` names this step.
#[inline]
pub fn crash_point(step: &str) {
    static STEP: LazyLock<Option<String>> = LazyLock::new(|| env::var("NEARBY_CRASH_AT").ok());
    if cfg!(debug_assertions) && STEP.as_deref() == Some(step) {
        eprintln!("crashing at {step}");
        process::abort();
    }
}

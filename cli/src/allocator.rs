//! The process's allocator, and when it gives memory back.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TIDY_EVERY: Duration = Duration::from_millis(250);

thread_local! {
    static TIDIED_AT: Cell<Instant> = Cell::new(Instant::now());
}

/// Returns to the system what has lain free for a second. mimalloc does that only in the course of
/// allocating, so a server that has gone quiet would keep its peak. Call it from idle threads.
pub fn tidy() {
    if TIDIED_AT.get().elapsed() >= TIDY_EVERY {
        TIDIED_AT.set(Instant::now());
        mimalloc::collect(false);
    }
}

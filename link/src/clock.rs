//! One process's view of cluster time.
//!
//! It runs on the monotonic clock and is corrected from outside. It follows a correction forward
//! at once. It never goes back: it runs a tenth slower until the correction has caught up with it.

use std::{
    sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::*},
    time::Instant,
};

#[derive(Debug)]
pub struct Clock {
    origin: Instant,
    /// The latest correction, less the time since `origin`.
    offset_us: AtomicI64,
    /// The highest time reached, less the slowed time since `origin`.
    floor_us: AtomicI64,
    latest_ms: AtomicU64,
    known: AtomicBool,
}

impl Clock {
    /// Until the first [`set`](Self::set), the clock runs on from `guess_ms` and promises nothing.
    pub fn new(guess_ms: u64) -> Self {
        Self {
            origin: Instant::now(),
            offset_us: AtomicI64::new(microseconds(guess_ms)),
            floor_us: AtomicI64::new(0),
            latest_ms: AtomicU64::new(0),
            known: AtomicBool::new(false),
        }
    }

    /// Milliseconds since the Unix epoch.
    #[inline]
    pub fn now_ms(&self) -> u64 {
        let known = self.known.load(Acquire);
        let elapsed_us = self.elapsed_us();
        let corrected_us = elapsed_us + self.offset_us.load(Relaxed);
        let now_us = corrected_us.max(slowed(elapsed_us) + self.floor_us.load(Relaxed));
        let now_ms = now_us as u64 / 1000;
        // Written once a millisecond at most, so that readers share the cache line.
        let latest_ms = self.latest_ms.load(Relaxed);
        if known && now_ms > latest_ms {
            self.latest_ms.fetch_max(now_ms, Relaxed);
        }
        now_ms.max(latest_ms)
    }

    /// The time, unless it is still a guess.
    pub fn known_ms(&self) -> Option<u64> {
        self.known.load(Acquire).then(|| self.now_ms())
    }

    /// Says what the time is.
    pub fn set(&self, now_ms: u64) {
        if let Some(reached_ms) = self.known_ms() {
            self.raise(reached_ms);
        }
        let offset_us = microseconds(now_ms) - self.elapsed_us();
        self.offset_us.store(offset_us, Relaxed);
        self.known.store(true, Release);
    }

    /// Says that cluster time has reached this somewhere.
    pub fn raise(&self, reached_ms: u64) {
        let floor_us = microseconds(reached_ms) - slowed(self.elapsed_us());
        self.floor_us.fetch_max(floor_us, Relaxed);
    }

    #[inline]
    fn elapsed_us(&self) -> i64 {
        self.origin.elapsed().as_micros() as i64
    }
}

#[inline]
fn slowed(elapsed_us: i64) -> i64 {
    elapsed_us - elapsed_us / 10
}

fn microseconds(ms: u64) -> i64 {
    ms as i64 * 1000
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR_MS: u64 = 3_600_000;

    #[test]
    fn forgets_its_guess_and_then_only_goes_forward() {
        let clock = Clock::new(9 * HOUR_MS);
        assert_eq!((clock.now_ms() / HOUR_MS, clock.known_ms()), (9, None));
        clock.set(2 * HOUR_MS);
        assert_eq!(clock.now_ms() / HOUR_MS, 2);
        clock.set(5 * HOUR_MS);
        clock.set(3 * HOUR_MS);
        let held_ms = clock.now_ms();
        assert_eq!(held_ms / HOUR_MS, 5);
        // It must still advance, or nothing would expire.
        while clock.now_ms() < held_ms + 2 {}
        clock.raise(7 * HOUR_MS + 1);
        assert_eq!(clock.now_ms() / HOUR_MS, 7);
    }
}

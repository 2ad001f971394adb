//! Keeps cluster time: the latest time that a majority of the nodes' wall clocks has reached.
//!
//! So a minority of clocks, however wrong, expires nothing early. While no majority is heard
//! from, cluster time runs on by the monotonic clock.

use std::{
    collections::BTreeMap,
    env, fs,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use nearby_link::Clock;
use nearby_proto::cluster::NodeId;
use parking_lot::Mutex;

/// An older reading is ignored, since its clock may have been corrected since.
const READING_LIFE: Duration = Duration::from_secs(2);

/// When it was taken, and what the clock said.
type Reading = (Instant, u64);

pub struct Timekeeper {
    pub clock: Arc<Clock>,
    /// The clocks that count, each with its latest reading.
    readings: Mutex<BTreeMap<NodeId, Option<Reading>>>,
}

/// This machine's clock. In debug builds, tests can shift it by the milliseconds in a file.
pub fn wall_ms() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let skew_ms = || {
        let path = env::var_os("NEARBY_CLOCK_SKEW_FILE")?;
        fs::read_to_string(path).ok()?.trim().parse().ok()
    };
    let skew_ms = cfg!(debug_assertions).then(skew_ms).flatten();
    (since_epoch.as_millis() as u64).saturating_add_signed(skew_ms.unwrap_or(0))
}

impl Timekeeper {
    pub fn new() -> Self {
        Self {
            clock: Arc::new(Clock::new(wall_ms())),
            readings: Mutex::default(),
        }
    }

    pub fn count_only(&self, nodes: impl Iterator<Item = NodeId>) {
        let mut readings = self.readings.lock();
        let kept = nodes.map(|node| (node, readings.get(&node).copied().flatten()));
        *readings = kept.collect();
    }

    pub fn read(&self, node: NodeId, wall_ms: u64) {
        let mut readings = self.readings.lock();
        let Some(reading) = readings.get_mut(&node) else {
            return;
        };
        *reading = Some((Instant::now(), wall_ms));
        let fresh = readings.values().flatten().filter_map(|(at, wall_ms)| {
            let age = at.elapsed();
            (age < READING_LIFE).then(|| wall_ms + age.as_millis() as u64)
        });
        let mut times_ms: Vec<_> = fresh.collect();
        times_ms.sort_unstable_by(|a, b| b.cmp(a));
        // A node that has just started may have a shard's quorum without a majority of all nodes.
        // The earliest of two or more clocks is still not ahead if only one is wrong.
        let is_starting = times_ms.len() > 1 && self.clock.known_ms().is_none();
        let stopgap = times_ms.last().filter(|_| is_starting);
        if let Some(&agreed_ms) = times_ms.get(readings.len() / 2).or(stopgap) {
            self.clock.set(agreed_ms);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY_MS: u64 = 86_400_000;

    /// Cluster time, in days, after these readings from a cluster of this size.
    fn day_after(nodes: u64, readings: &[(u64, u64)]) -> Option<u64> {
        let keeper = Timekeeper::new();
        keeper.count_only((0..nodes).map(NodeId));
        for &(node, day) in readings {
            keeper.read(NodeId(node), day * DAY_MS);
        }
        keeper.clock.known_ms().map(|now_ms| now_ms / DAY_MS)
    }

    #[test]
    fn only_a_majority_moves_time_forward() {
        assert_eq!(day_after(1, &[(0, 5)]), Some(5));
        assert_eq!(day_after(3, &[(0, 900)]), None);
        assert_eq!(day_after(3, &[(0, 900), (1, 5)]), Some(5));
        assert_eq!(day_after(3, &[(0, 5), (1, 5), (2, 5), (0, 900)]), Some(5));
        assert_eq!(day_after(3, &[(0, 5), (1, 5), (0, 9), (1, 9)]), Some(9));
        assert_eq!(day_after(5, &[(0, 900), (1, 5), (1, 900)]), Some(5));
        assert_eq!(day_after(3, &[(0, 5), (1, 5), (7, 900), (8, 900)]), Some(5));
    }

    #[test]
    fn clocks_that_go_back_do_not_take_time_with_them() {
        assert_eq!(day_after(3, &[(0, 5), (1, 5), (0, 1), (1, 1)]), Some(5));
    }
}

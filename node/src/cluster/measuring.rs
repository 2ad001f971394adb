//! Keeps the node's own gauges, and its view of its memory, up to date.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{Node, meta::METADATA, metrics::METRICS};

const PAUSE: Duration = Duration::from_millis(250);
/// The data directory is measured once in this many pauses.
const DISK_PAUSES: u64 = 40;

impl Node {
    /// Apart from tending, which may spend long on a recovery.
    pub(super) async fn keep_measuring(self: Arc<Self>) {
        let limit_bytes = self.memory.limit_bytes.unwrap_or(0);
        METRICS.memory_limit_bytes.set(limit_bytes as i64);
        for pauses in (0..DISK_PAUSES).cycle() {
            self.memory.measure();
            METRICS
                .memory_bytes
                .set(self.memory.resident_bytes() as i64);
            METRICS.memory_full.set(self.memory.is_full().into());
            let shards = || self.hosted().filter(|(group, _)| *group != METADATA);
            let led = shards().filter(|(_, hosted)| hosted.serving().is_some());
            METRICS.leaders.set(led.count() as i64);
            METRICS.replicas.set(shards().count() as i64);
            METRICS.replicas_lost.set(self.lost.lock().len() as i64);
            METRICS
                .clock_offset_seconds
                .set(self.clock_offset_ms() as f64 / 1000.0);
            if pauses == 0 {
                METRICS.disk_bytes.set(self.host.disk_bytes().await as i64);
            }
            sleep(PAUSE).await;
        }
    }
}

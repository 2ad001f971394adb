//! Prometheus metrics of the log and the checkpoints, in the default registry.

use std::sync::LazyLock;

use prometheus::{
    Histogram, IntCounter, IntGauge, exponential_buckets, register_histogram, register_int_counter,
    register_int_gauge,
};

pub struct Metrics {
    pub fsync_seconds: Histogram,
    pub written_bytes: IntCounter,
    pub disk_full: IntGauge,
    pub checkpoint_seconds: Histogram,
    pub checkpoint_failures: IntCounter,
}

pub static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| register().expect("metric names are valid and unique"));

fn register() -> prometheus::Result<Metrics> {
    Ok(Metrics {
        fsync_seconds: register_histogram!(
            "nearby_log_fsync_seconds",
            "Time to make one frame of the log durable.",
            exponential_buckets(50e-6, 2.0, 16)?
        )?,
        written_bytes: register_int_counter!(
            "nearby_log_written_bytes_total",
            "Bytes appended to the log."
        )?,
        disk_full: register_int_gauge!(
            "nearby_log_disk_full",
            "1 while writes are refused because the log has no room."
        )?,
        checkpoint_seconds: register_histogram!(
            "nearby_checkpoint_seconds",
            "Time to write one checkpoint.",
            exponential_buckets(0.005, 2.0, 14)?
        )?,
        checkpoint_failures: register_int_counter!(
            "nearby_checkpoint_failures_total",
            "Checkpoints that could not be written."
        )?,
    })
}

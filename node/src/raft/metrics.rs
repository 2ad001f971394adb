//! Prometheus metrics of a host's groups taken together, in the default registry.

use std::sync::LazyLock;

use nearby_proto::cluster::Role;
use prometheus::{IntCounter, IntGauge, register_int_counter, register_int_gauge};

use super::Report;

pub struct Metrics {
    pub entries: IntCounter,
    pub commands: IntCounter,
    pub elections: IntCounter,
    pub leader_changes: IntCounter,
    pub snapshots_sent: IntCounter,
    pub snapshots_received: IntCounter,
    replicas: IntGauge,
    leaders: IntGauge,
    adrift: IntGauge,
    lag_entries: IntGauge,
}

pub static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| register().expect("metric names are valid and unique"));

fn register() -> prometheus::Result<Metrics> {
    Ok(Metrics {
        entries: register_int_counter!("nearby_raft_entries_total", "Entries proposed here.")?,
        commands: register_int_counter!(
            "nearby_raft_commands_total",
            "Commands in the entries proposed here."
        )?,
        elections: register_int_counter!(
            "nearby_raft_elections_total",
            "Elections started here, planned handovers included."
        )?,
        leader_changes: register_int_counter!(
            "nearby_raft_leader_changes_total",
            "Times that a replica here accepted a new leader."
        )?,
        snapshots_sent: register_int_counter!(
            "nearby_raft_snapshots_sent_total",
            "Snapshots that another node took from this one."
        )?,
        snapshots_received: register_int_counter!(
            "nearby_raft_snapshots_received_total",
            "Snapshots that this node took from another."
        )?,
        replicas: register_int_gauge!("nearby_raft_replicas", "Replicas running here.")?,
        leaders: register_int_gauge!("nearby_raft_leaders", "Groups led from here.")?,
        adrift: register_int_gauge!(
            "nearby_raft_replicas_adrift",
            "Replicas here that have no leader, or are catching up with it."
        )?,
        lag_entries: register_int_gauge!(
            "nearby_raft_lag_entries",
            "The most entries that any follower of a leader here lacks."
        )?,
    })
}

pub fn observe(reports: impl Iterator<Item = Report>) {
    let reports: Vec<Report> = reports.filter(|report| report.role != Role::Down).collect();
    let count = |is: fn(&&Report) -> bool| reports.iter().filter(is).count() as i64;
    METRICS.replicas.set(reports.len() as i64);
    METRICS.leaders.set(count(|report| report.serving));
    METRICS.adrift.set(count(|report| !report.caught_up));
    let lags = reports.iter().flat_map(|report| {
        let matched = report
            .followers
            .iter()
            .map(|f| f.matched_index.unwrap_or(0));
        matched.map(|matched| report.last_index.saturating_sub(matched))
    });
    METRICS.lag_entries.set(lags.max().unwrap_or(0) as i64);
}

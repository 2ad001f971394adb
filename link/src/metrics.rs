//! Prometheus metrics of the link, in the default registry.

use std::sync::LazyLock;

use prometheus::{IntCounter, IntGauge, register_int_counter, register_int_gauge};

pub struct Metrics {
    pub retries: IntCounter,
    pub stranded: IntCounter,
    pub disconnects: IntCounter,
    pub nodes_unreachable: IntGauge,
    pub shards_leaderless: IntGauge,
}

pub static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| register().expect("metric names are valid and unique"));

fn register() -> prometheus::Result<Metrics> {
    Ok(Metrics {
        retries: register_int_counter!(
            "nearby_link_retries_total",
            "Requests to shards that were sent again."
        )?,
        stranded: register_int_counter!(
            "nearby_link_stranded_total",
            "Requests to shards that failed because no leader was found."
        )?,
        disconnects: register_int_counter!(
            "nearby_link_disconnects_total",
            "Times that a node was cut off."
        )?,
        nodes_unreachable: register_int_gauge!(
            "nearby_link_nodes_unreachable",
            "Members that this process cannot reach."
        )?,
        shards_leaderless: register_int_gauge!(
            "nearby_link_shards_leaderless",
            "Shards whose leader this process does not know or cannot reach."
        )?,
    })
}

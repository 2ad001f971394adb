//! Prometheus metrics of a node and its cluster, in the default registry.
//!
//! Only the controller fills in the `nearby_cluster_*` gauges. They are 0 or absent elsewhere, so
//! `max` over the nodes gives the cluster's value.

use std::sync::LazyLock;

use prometheus::{
    Gauge, GaugeVec, IntCounter, IntGauge, register_gauge, register_gauge_vec,
    register_int_counter, register_int_gauge,
};

pub struct Metrics {
    pub memory_bytes: IntGauge,
    pub memory_limit_bytes: IntGauge,
    pub memory_full: IntGauge,
    pub disk_bytes: IntGauge,
    pub replicas: IntGauge,
    pub leaders: IntGauge,
    pub replicas_lost: IntGauge,
    pub clock_offset_seconds: Gauge,
    pub moves_finished: IntCounter,
    pub cells_split: IntCounter,
    pub cluster: ClusterGauges,
}

pub struct ClusterGauges {
    pub controller: IntGauge,
    pub nodes: IntGauge,
    pub nodes_down: IntGauge,
    pub under_replicated: IntGauge,
    pub moves: IntGauge,
    pub objects: IntGauge,
    pub object_skew: Gauge,
    pub operation_skew: Gauge,
    pub shard_objects: GaugeVec,
    pub shard_operations: GaugeVec,
}

pub static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| register().expect("metric names are valid and unique"));

impl ClusterGauges {
    pub fn clear(&self) {
        let counts = [
            &self.controller,
            &self.nodes,
            &self.nodes_down,
            &self.under_replicated,
            &self.moves,
            &self.objects,
        ];
        counts.into_iter().for_each(|gauge| gauge.set(0));
        self.object_skew.set(0.0);
        self.operation_skew.set(0.0);
        self.shard_objects.reset();
        self.shard_operations.reset();
    }
}

fn register() -> prometheus::Result<Metrics> {
    Ok(Metrics {
        memory_bytes: register_int_gauge!("nearby_node_memory_bytes", "Resident memory.")?,
        memory_limit_bytes: register_int_gauge!(
            "nearby_node_memory_limit_bytes",
            "The memory limit, or 0 if there is none."
        )?,
        memory_full: register_int_gauge!(
            "nearby_node_memory_full",
            "1 while new objects are refused for lack of memory."
        )?,
        disk_bytes: register_int_gauge!(
            "nearby_node_disk_bytes",
            "The size of the data directory."
        )?,
        replicas: register_int_gauge!("nearby_node_replicas", "Shard replicas that run here.")?,
        leaders: register_int_gauge!("nearby_node_leaders", "Shards that this node leads.")?,
        replicas_lost: register_int_gauge!(
            "nearby_node_replicas_lost",
            "Damaged replicas that have not been replaced yet."
        )?,
        clock_offset_seconds: register_gauge!(
            "nearby_node_clock_offset_seconds",
            "How far the wall clock is ahead of cluster time."
        )?,
        moves_finished: register_int_counter!(
            "nearby_replica_moves_total",
            "Replica moves that ended while this node was the controller."
        )?,
        cells_split: register_int_counter!(
            "nearby_cell_splits_total",
            "Cells whose split ended while this node was the controller."
        )?,
        cluster: ClusterGauges {
            controller: register_int_gauge!(
                "nearby_cluster_controller",
                "1 on the leader of the metadata group."
            )?,
            nodes: register_int_gauge!("nearby_cluster_nodes", "Members of the cluster.")?,
            nodes_down: register_int_gauge!(
                "nearby_cluster_nodes_down",
                "Members that do not answer the controller."
            )?,
            under_replicated: register_int_gauge!(
                "nearby_cluster_groups_under_replicated",
                "Raft groups with a voter that is not running."
            )?,
            moves: register_int_gauge!(
                "nearby_cluster_moves",
                "Replicas on their way between nodes."
            )?,
            objects: register_int_gauge!("nearby_cluster_objects", "Objects in all shards.")?,
            object_skew: register_gauge!(
                "nearby_cluster_object_skew",
                "The objects of the fullest shard over those of the mean shard."
            )?,
            operation_skew: register_gauge!(
                "nearby_cluster_operation_skew",
                "The operations of the busiest shard over those of the mean shard."
            )?,
            shard_objects: register_gauge_vec!(
                "nearby_cluster_shard_objects",
                "Objects in a shard.",
                &["shard"]
            )?,
            shard_operations: register_gauge_vec!(
                "nearby_cluster_shard_operations_per_second",
                "Searches and writes that a shard's leader serves.",
                &["shard"]
            )?,
        },
    })
}

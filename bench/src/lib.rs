//! Workloads, run beside the peers.

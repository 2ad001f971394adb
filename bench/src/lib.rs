//! Workloads, run beside the peers.

pub mod fleet;
pub mod index;

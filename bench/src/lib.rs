//! Workloads, run beside the peers.
//!
//! A mode starts a [`server`], loads a [`dataset`] into it, and sends it lists of requests
//! ([`operation`], [`request`]) down [`lane`]s at some [`load`]. Answers must pass a [`check`].

mod chart;
pub mod check;
pub mod dataset;
pub mod fleet;
pub mod index;
pub mod lane;
pub mod load;
pub mod modes;
pub mod operation;
pub mod oracle;
pub mod report;
pub mod request;
pub mod server;

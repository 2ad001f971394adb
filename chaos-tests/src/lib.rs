//! Real processes, injected faults and a history checker. `docs/guarantees.md` says what they prove.
//!
//! - A [`Workload`] sends seeded requests through the SDK and RESP, and records a [`history`].
//! - [`check`] judges the history, and knows nothing else of the cluster.
//! - A [`Plan`] starts a cluster, deals [`FAULTS`] under a workload, and gives a [`Report`].
//! - [`PLANTS`] are bugs that the harness must catch.
//!
//! Faults touch only the processes, files and mounts that the harness made.

mod audit;
pub mod check;
mod cluster;
mod deck;
mod faults;
pub mod history;
mod plants;
mod report;
mod run;
pub mod spot;
mod traffic;
mod workload;

pub use cluster::Setup;
pub use faults::{FAULTS, Fault};
pub use plants::{Catch, PLANTS, Plant};
pub use report::{Event, Report, Summary};
pub use run::Plan;
pub use workload::{Load, Outcome, Workload};

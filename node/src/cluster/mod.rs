//! Makes nodes a cluster: founding, joining, placement, healing, splits and status.
//!
//! One small value, the `Meta`, says who the members are, where each group's replicas run and
//! which cell map is in force. The metadata group orders its versions, and nodes pass committed
//! versions on to each other, so serving never needs that group to have a quorum.
//!
//! The metadata group's leader is the *controller*. It surveys the nodes, asks the pure planner
//! what to do next, and does it. Every node runs the replicas that its newest `Meta` gives it.
//! No step depends on an earlier one being remembered, so a new controller just carries on.
//!
//! `nearby serve` is a cluster of one node without a network.

mod consult;
mod controller;
mod entry;
mod hosted;
mod measuring;
mod memory;
mod meta;
mod metrics;
mod node;
mod orders;
mod plan;
mod register;
mod server;
mod settings;
mod splitter;
mod status;
mod survey;
mod tending;
mod time;
mod touch;

pub use entry::stored_shape;
pub use node::{Ending, Node};
pub use server::Server;
pub use settings::{Network, Settings, Shape, StartError, Wishes};

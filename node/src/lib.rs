//! Shard state machines, Raft groups, storage and placement.
//!
//! Each module uses only those below it:
//!
//! - [`cluster`]: which replicas run on which nodes, and how that changes.
//! - [`shard`]: the objects of one shard, and their handoffs to others.
//! - [`raft`]: many replicated state machines in one process.
//! - [`storage`]: the data directory.

pub mod cluster;
pub mod raft;
pub mod shard;
pub mod storage;

//! Shard state machines, Raft groups, storage and placement.

pub mod raft;
pub mod shard;
pub mod storage;

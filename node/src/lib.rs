//! Shard state machines, Raft groups, storage and placement.

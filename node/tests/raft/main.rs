//! Raft groups on real hosts, through the library's public interface. As unit tests, they would
//! have all of openraft compiled a second time.

mod cluster;
mod replication;
mod restart;

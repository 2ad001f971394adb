//! Scatter-gather over shards, behind gRPC, RESP and HTTP.

pub mod listener;

pub use listener::{Connection, Listener};

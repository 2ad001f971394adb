//! Scatter-gather over shards, behind gRPC, RESP and HTTP.

mod aside;
mod core;
pub mod grpc;
pub mod http;
pub mod listener;
pub mod resp;

pub use listener::{Connection, Listener};

pub use crate::core::{InvalidTokens, Policy, Router, SlowLog, SlowRequest, Tokens};

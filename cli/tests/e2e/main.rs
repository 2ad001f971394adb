//! Tests that run the `nearby` binary. They share one test binary, since each takes long to link.

mod cluster;
mod harness;
mod startup;

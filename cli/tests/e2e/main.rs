//! Tests that run the `nearby` binary. They share one test binary, since each takes long to link.

mod cluster;
mod exactness;
mod grpc;
mod harness;
mod http;
mod monitoring;
mod retries;
mod sdk;
mod searching_doc;
mod security;
mod startup;
mod web;

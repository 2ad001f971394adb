//! Tests that run the `nearby` binary. They share one test binary, since each takes long to link.

mod backup;
mod chaos;
mod cluster;
mod commands;
mod demo;
mod exactness;
mod formats;
mod grpc;
mod harness;
mod http;
mod import;
mod monitoring;
mod resp;
mod retries;
mod sdk;
mod searching_doc;
mod security;
mod shell;
mod startup;
mod web;

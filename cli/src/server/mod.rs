//! The commands that run until they are told to stop: `serve`, `node` and `router`.
//!
//! Each prints two lines to standard output, for whatever started it: `listening` with its
//! addresses, and later `ready`. Logs go to standard error.

mod flags;
mod front;
mod node;
mod ports;
mod probes;
mod process;
mod router;
mod security;
mod serve;
mod traces;

use anyhow::Result;

use self::process::Process;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the whole database in one process, durable but without replicas
    #[command(after_help = "Examples:
  nearby serve --data-dir ./data
  nearby serve --data-dir ./data --grid geohash:4 --resp 127.0.0.1:6379")]
    Serve(serve::Args),

    /// Run a storage node of a cluster
    #[command(after_help = "Examples:
  Found a cluster, with this on each of three hosts and the same secret on all:
    nearby node --data-dir ./data --grpc 10.0.0.1:7430 --http 10.0.0.1:7431 \\
      --cluster-secret-file ./secret --seeds 10.0.0.1:7430,10.0.0.2:7430,10.0.0.3:7430
  Add a node to it:
    nearby node --data-dir ./data --grpc 10.0.0.4:7430 --http 10.0.0.4:7431 \\
      --cluster-secret-file ./secret --seeds 10.0.0.1:7430")]
    Node(node::Args),

    /// Run a router, through which clients reach a cluster
    #[command(after_help = "Example:
  nearby router --cluster-secret-file ./secret --seeds 10.0.0.1:7430,10.0.0.2:7430")]
    Router(router::Args),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Serve(args) => {
                Process::run(args.logging.clone(), "nearby", |p| serve::run(args, p))
            }
            Self::Node(args) => {
                Process::run(args.logging.clone(), "nearby-node", |p| node::run(args, p))
            }
            Self::Router(args) => Process::run(args.logging.clone(), "nearby-router", |p| {
                router::run(args, p)
            }),
        }
    }
}

//! `nearby serve`: a node and a router in one process, with no network between them.

use anyhow::{Result, anyhow};
use nearby_node::cluster::Server;

use super::{
    flags::Storage,
    front::{self, Front},
    process::{Logging, Process},
};

/// Reads use every core either way. More shards let more cores apply writes, but bring routing
/// and handoffs: with four, a search takes twice the CPU, a get four times and a first load seven.
const SHARDS_DEFAULT: u16 = 1;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    front: front::Flags,
    #[command(flatten)]
    pub logging: Logging,
}

pub async fn run(args: Args, process: Process) -> Result<()> {
    let front = Front::bind(args.front)?;
    let server = Server::open(args.storage.settings(SHARDS_DEFAULT)).await?;
    let node = server.start().await?;
    let recovered = async {
        node.ready().await;
        node.clone()
    };
    let outcome = tokio::select! {
        served = front.serve(&process, recovered) => served,
        ending = node.ended() => Err(anyhow!(ending)),
    };
    server.stop().await;
    outcome
}

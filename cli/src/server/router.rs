//! `nearby router`: the front ends over a link to the nodes. It stores nothing.

use anyhow::Result;
use nearby_link::Link;

use super::{
    flags::Seeds,
    front::{self, Front},
    process::{Logging, Process},
    security::{ClusterSecret, dialer},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    seeds: Seeds,
    #[command(flatten)]
    front: front::Flags,
    #[command(flatten)]
    secret: ClusterSecret,
    #[command(flatten)]
    pub logging: Logging,
}

pub async fn run(args: Args, process: Process) -> Result<()> {
    let dialer = dialer(args.secret.read()?);
    let link = Link::connect(args.seeds.addresses(), args.seeds.cluster_id, dialer);
    Front::bind(args.front)?.serve(&process, link).await
}

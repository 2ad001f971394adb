//! `nearby cluster`: orders that change a cluster's shape. The cluster carries one out by itself,
//! so these only give it and follow it, and may be interrupted and run again.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nearby_client::Client;
use nearby_geo::Cell;
use nearby_proto::cluster::Order;

use super::Connection;
use crate::terminal::{self, tell};

const ASK_EVERY: Duration = Duration::from_millis(250);
/// How long the cluster may stay out of reach before the command stops following the order.
const SILENCE_MAX: Duration = Duration::from_secs(60);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move every replica off a node, and return when it is safe to stop
    #[command(after_help = "Example:\n  nearby cluster decommission 10.0.0.3:7430")]
    Decommission {
        /// Its address or id, as `nearby status` shows them
        #[arg(value_name = "ADDR", required_unless_present = "all_but")]
        node: Option<String>,
        /// Every node but those with these addresses, one after another
        #[arg(
            long,
            value_name = "A,B,C",
            value_delimiter = ',',
            conflicts_with = "node"
        )]
        all_but: Vec<String>,
        #[command(flatten)]
        following: Following,
    },
    /// Spread a cell's objects over the shards, by the cells of the next precision
    #[command(after_help = "Example:\n  nearby cluster split h3:841fb47ffffffff")]
    Split {
        /// As `nearby status` or `nearby search --explain` shows it
        cell: Cell,
        #[command(flatten)]
        following: Following,
    },
}

#[derive(clap::Args)]
pub struct Following {
    /// Return once the order is recorded
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Decommission {
            node,
            all_but,
            following,
        } => {
            let client = following.connection.open_for_bulk().await?;
            let nodes = match node {
                Some(node) => vec![node],
                None => members_but(&client, &all_but).await?,
            };
            if nodes.is_empty() {
                terminal::print("there is no other node")?;
            }
            for node in nodes {
                let done = format!(
                    "{} is out of the cluster and safe to stop",
                    terminal::inert(&node)
                );
                following
                    .follow(&client, Order::Decommission(node), &done)
                    .await?;
            }
            Ok(())
        }
        Command::Split { cell, following } => {
            let client = following.connection.open_for_bulk().await?;
            following
                .follow(&client, Order::Split(cell), &format!("{cell} is split"))
                .await
        }
    }
}

async fn members_but(client: &Client, kept: &[String]) -> Result<Vec<String>> {
    let addresses = client
        .status()
        .await?
        .nodes
        .into_iter()
        .map(|node| node.address);
    let (staying, leaving): (Vec<_>, Vec<_>) =
        addresses.partition(|address| kept.contains(address));
    ensure!(
        !staying.is_empty(),
        "--all-but names no member; the members are {}",
        leaving.join(", ")
    );
    Ok(leaving)
}

impl Following {
    async fn follow(&self, client: &Client, order: Order, done: &str) -> Result<()> {
        let mut progress = client.administer(order.clone()).await?;
        let (mut shown, mut heard) = (String::new(), Instant::now());
        while !progress.done {
            let line = format!("{} to go: {}", progress.remaining, progress.detail);
            if line != shown {
                tell(&line);
                shown = line;
            }
            if self.no_wait {
                return Ok(terminal::print(
                    "the order is recorded; run this again to follow it",
                )?);
            }
            tokio::time::sleep(ASK_EVERY).await;
            match client.administer(order.clone()).await {
                Ok(news) => (progress, heard) = (news, Instant::now()),
                Err(error) if error.is_passing() && heard.elapsed() < SILENCE_MAX => {}
                Err(error) => {
                    return Err(error)
                        .context("lost track of the order; run this again to follow it");
                }
            }
        }
        Ok(terminal::print(done)?)
    }
}

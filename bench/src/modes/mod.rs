//! The subcommands. Each prints Markdown to standard output, and progress to standard error.

pub mod endurance;
pub mod exact;
pub mod features;
pub mod idle;
pub mod open_loop;
pub mod overload;
pub mod reshape;
pub mod scale;
pub mod sizing;
pub mod table;
pub mod wide;

use std::time::Duration;

use anyhow::Result;

use crate::{
    dataset::Dataset,
    lane::{Interface, Lanes},
    load::{Measure, Shape, Until},
    operation::Operation,
    server::{Cpu, Server, Setup, System},
};

/// The flags of the modes that load the fleet into nearby.
#[derive(clap::Args)]
pub struct Subject {
    /// The size of the fleet
    #[arg(long, default_value = "1000000", value_parser = count)]
    objects: usize,
    #[command(flatten)]
    setup: Setup,
}

impl Subject {
    async fn loaded(&self, system: System, data: &Dataset) -> Result<Server> {
        eprintln!("{}: loading {} objects", system.name(), data.size());
        let mut server = Server::start(system, &self.setup).await?;
        server.load(Interface::Resp, data).await?;
        Ok(server)
    }
}

/// Runs an operation through RESP for a while. No request may fail.
async fn run_resp(
    server: &Server,
    data: &Dataset,
    operation: Operation,
    shape: Shape,
    length: Duration,
) -> Result<(Measure, Cpu)> {
    let mut lanes = Lanes::open(server, Interface::Resp, &operation.requests(data), shape).await?;
    let (measure, cpu) = server.measure(&mut lanes, Until::Elapsed(length)).await?;
    Ok((measure.flawless()?, cpu))
}

/// `serve` for 1, else a cluster.
fn system(nodes: &str) -> Result<System> {
    Ok(match count(nodes)? {
        1 => System::Serve,
        nodes => System::Cluster(nodes),
    })
}

fn count(text: &str) -> Result<usize> {
    Ok(text.parse::<std::num::NonZero<usize>>()?.get())
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

//! `nearby-bench`: starts real servers on this machine, and measures them. It needs Linux.

use anyhow::{Result, bail};
use clap::Parser;
use nearby_bench::modes::{
    endurance, exact, features, idle, open_loop, overload, reshape, scale, sizing, table, wide,
};
use tokio::signal::unix::{SignalKind, signal};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures nearby, beside the peers that are on the path. Prints Markdown.
#[derive(Parser)]
#[command(name = "nearby-bench")]
enum Mode {
    /// Every workload on the fleet, against nearby and its peers
    Table(table::Args),
    /// The in-memory index alone, beside rstar
    Index {
        #[arg(long, default_value = "1000000")]
        objects: usize,
    },
    /// Latency at fixed rates of searches and moves
    OpenLoop(open_loop::Args),
    /// Search cost, memory and restart time at ten times the objects
    Scale(scale::Args),
    /// Memory and disk over 100 million moves
    Endurance(endurance::Args),
    /// The CPU that an idle cluster takes
    Idle(idle::Args),
    /// CPU per request and fan-out, by the number of nodes
    Sizing(sizing::Args),
    /// Every operation through every interface, with TLS, and on untuned inputs
    Wide(wide::Args),
    /// Filters, polygons beside PostGIS, heatmaps, and a million objects expiring at once
    Features(features::Args),
    /// Random searches over real places on both grids, each compared with a scan
    Exact(exact::Args),
    /// Five times the load that a cluster can serve
    Overload(overload::Args),
    /// Searches while one city's cells split, and while nodes join and leave
    Reshape(reshape::Args),
}

impl Mode {
    async fn run(self) -> Result<()> {
        match self {
            Self::Table(args) => table::run(args).await,
            Self::Index { objects } => {
                nearby_bench::index::run(objects, 1);
                Ok(())
            }
            Self::OpenLoop(args) => open_loop::run(args).await,
            Self::Scale(args) => scale::run(args).await,
            Self::Endurance(args) => endurance::run(args).await,
            Self::Idle(args) => idle::run(args).await,
            Self::Sizing(args) => sizing::run(args).await,
            Self::Wide(args) => wide::run(args).await,
            Self::Features(args) => features::run(args).await,
            Self::Exact(args) => exact::run(args).await,
            Self::Overload(args) => overload::run(args).await,
            Self::Reshape(args) => reshape::run(args).await,
        }
    }
}

/// One thread, so that the load generator never takes more than one core from the server.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // Dropping the run ends its servers and removes their data.
    let interrupted = tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    });
    tokio::select! {
        result = Mode::parse().run() => result,
        _ = interrupted => bail!("interrupted"),
    }
}

//! The commands that talk to a cluster. Each reads its arguments, calls the SDK and prints.

mod cluster;
pub mod collections;
mod connection;
mod count;
mod question;
mod read;
mod search;
mod status;
pub mod values;
mod write;

use anyhow::Result;
use nearby_proto::model::Id;

pub use self::connection::{Connection, SERVER_DEFAULT, hint};
use crate::{backup, demo, export, import, terminal};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run three nodes and a router with real places, a moving fleet and a map
    Demo(demo::Args),
    /// Load a file or a Redis GEO key into a collection
    #[command(after_help = "Examples:
  nearby import shops shops.csv
  nearby import shops shops.csv --dry-run --encoding windows-1252
  nearby import ships trace.csv.gz --id mmsi --time seen_at
  unzip -p gtfs.zip stops.txt | nearby import stops -
  nearby import drivers redis://localhost:6379/drivers")]
    Import(import::Args),
    /// List objects by distance
    #[command(after_help = "Examples:
  nearby search places --near 48.8584,2.2945 --limit 5
  nearby search places --near -33.87,151.21 --radius 2km --format json
  nearby search cabs --near-id cab:7 --where \"status = 'free' and seats >= 4\" --max-age 15s
  nearby search places --within district.geojson --format csv
  nearby search cabs --near 48.85,2.35 --near 48.87,2.33 --limit 3    (several searches in one call)")]
    Search(search::Args),
    /// Count objects
    #[command(after_help = "Examples:
  nearby count places
  nearby count cabs --near 48.85,2.35 --radius 3km --group-by status")]
    Count(count::Args),
    /// Count objects per H3, geohash or S2 cell
    #[command(after_help = "Examples:
  nearby heatmap cabs --grid h3:7 --group-by status
  nearby heatmap places --grid geohash:3 --bbox -10,35,30,60 --format geojson")]
    Heatmap(count::HeatmapArgs),
    /// Create or move an object
    #[command(after_help = "Examples:
  nearby put drivers ada 48.8584,2.2945 status=free seats=4
  nearby put drivers bo -33.87,151.21 --ttl 15s
  nearby put visits v1 48.86,2.35 --if-absent --request-id 7f3a")]
    Put(write::PutArgs),
    /// Change an object's attributes or expiry without moving it
    #[command(
        after_help = "Example:\n  nearby update drivers ada status=busy --remove note --ttl 30s"
    )]
    Update(write::UpdateArgs),
    /// Show objects by id
    #[command(after_help = "Example:\n  nearby get drivers ada bo --format json")]
    Get(read::GetArgs),
    /// Remove an object
    #[command(after_help = "Example:\n  nearby delete drivers ada")]
    Delete(write::DeleteArgs),
    /// Measure between two objects
    #[command(after_help = "Example:\n  nearby distance drivers ada bo --ellipsoid")]
    Distance(read::DistanceArgs),
    /// List the collections and their sizes
    #[command(after_help = "Example:\n  nearby collections --format json")]
    Collections(collections::ListArgs),
    /// Remove a collection and all of its objects
    #[command(after_help = "Example:\n  nearby drop drivers --yes")]
    Drop(collections::DropArgs),
    /// Write a collection as CSV or GeoJSON
    #[command(after_help = "Examples:
  nearby export shops shops.csv
  nearby export shops --format geojsonl --crs gcj02 > shops.geojsonl")]
    Export(export::Args),
    /// Show the nodes, shards, hot cells and moves in progress
    #[command(after_help = "Example:\n  nearby status --format json --server router.example:7420")]
    Status(status::Args),
    /// Change the cluster's shape
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Save every collection to a file, while serving or from data directories
    #[command(after_help = "Examples:
  nearby backup monday.nearby
  nearby backup - | gzip > monday.nearby.gz
  nearby backup rescued.nearby --offline /mnt/node1 /mnt/node3")]
    Backup(backup::Args),
    /// Load a backup into a cluster of any size or grid
    #[command(after_help = "Examples:
  nearby restore monday.nearby
  nearby restore monday.nearby --dry-run
  zcat monday.nearby.gz | nearby restore - --collection shops")]
    Restore(backup::RestoreArgs),
}

impl Command {
    pub fn run(self) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let outcome = runtime.block_on(self.start());
        // A reader may still be waiting on standard input.
        runtime.shutdown_background();
        outcome
    }

    async fn start(self) -> Result<()> {
        match self {
            Self::Demo(args) => demo::run(args).await,
            Self::Import(args) => import::run(args).await,
            Self::Search(args) => search::run(args).await,
            Self::Count(args) => count::run(args, None).await,
            Self::Heatmap(args) => count::run(args.count, Some(args.grid)).await,
            Self::Put(args) => write::put(args).await,
            Self::Update(args) => write::update(args).await,
            Self::Get(args) => read::get(args).await,
            Self::Delete(args) => write::delete(args).await,
            Self::Distance(args) => read::distance(args).await,
            Self::Collections(args) => collections::list(args).await,
            Self::Drop(args) => collections::drop(args).await,
            Self::Export(args) => export::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Cluster(command) => cluster::run(command).await,
            Self::Backup(args) => backup::run(args).await,
            Self::Restore(args) => backup::restore(args).await,
        }
    }
}

pub fn no_such_collection(name: &Id) -> String {
    format!(
        "{} has no objects; `nearby collections` lists those that do",
        terminal::name(name)
    )
}

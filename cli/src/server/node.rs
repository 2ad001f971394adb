//! `nearby node`: replicas, and a port for routers and the other nodes.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, bail};
use clap::value_parser;
use nearby_link::{CONNECTION_WINDOW_BYTES, Dialer, H2_FRAME_BYTES, STREAM_WINDOW_BYTES};
use nearby_node::cluster::{Ending, Network, Server, Settings};
use nearby_router::{Listener, http};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    flags::{Seeds, Storage, host_and_port, socket_address},
    ports::announce_listening,
    process::{Logging, Process},
    security::{ClusterSecret, Doors, dialer},
};

const SHARDS_DEFAULT: u16 = 16;
const REPLICATION_DEFAULT: u8 = 3;
/// Finds the connections of callers that have vanished, so that they do not pile up.
const KEEPALIVE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    seeds: Seeds,

    /// Where to listen for routers and other nodes
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    grpc: SocketAddr,

    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    http: SocketAddr,

    /// Where routers and other nodes reach this one [default: --grpc]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    advertise: Option<String>,

    /// The rack or availability zone; a shard's replicas take different ones
    #[arg(long)]
    zone: Option<String>,

    /// How many replicas each shard has; fixed at the first start [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=7))]
    replication: Option<u8>,

    /// How long a node may be silent before its replicas are replaced
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    dead_after: Duration,

    /// The cells of a shard with fewer objects are never split for its size
    #[arg(long, value_name = "N", default_value_t = 175_000)]
    split_min_objects: u64,

    /// Split cells only when `nearby cluster split` says so
    #[arg(long)]
    no_auto_split: bool,

    #[command(flatten)]
    secret: ClusterSecret,
    #[command(flatten)]
    doors: Doors,
    #[command(flatten)]
    pub logging: Logging,
}

impl Args {
    fn settings(self, bound: SocketAddr, dialer: Dialer) -> Result<Settings> {
        if self.advertise.is_none() && bound.ip().is_unspecified() {
            bail!(
                "others cannot connect to {bound}; say where they can with --advertise HOST:PORT"
            );
        }
        let mut settings = self.storage.settings(SHARDS_DEFAULT);
        settings.network = Some(Network {
            address: self.advertise.unwrap_or_else(|| bound.to_string()),
            seeds: self.seeds.addresses(),
            cluster_id: self.seeds.cluster_id,
            zone: self.zone.filter(|zone| !zone.is_empty()),
            dialer,
        });
        settings.wishes.replication = self.replication;
        settings.defaults.replication = REPLICATION_DEFAULT;
        settings.dead_after = self.dead_after;
        settings.split_min_objects = (!self.no_auto_split).then_some(self.split_min_objects);
        Ok(settings)
    }
}

pub async fn run(args: Args, process: Process) -> Result<()> {
    let membership = args.secret.read()?;
    let (grpc, http) = args.doors.node(args.grpc, args.http, membership.as_ref())?;
    let settings = args.settings(grpc.address(), dialer(membership))?;
    // It outlasts the signal, so that the node stays healthy while it hands over.
    let probing = http::serve_routes(
        http.try_clone()?,
        process.probes.routes(),
        CancellationToken::new(),
    );
    let _probing = AbortOnDropHandle::new(tokio::spawn(probing));
    let mut server = Server::open(settings).await?;
    announce_listening(&[("grpc", &grpc), ("http", &http)]);
    process.probes.announce_when_ready();
    loop {
        let ending = live(&server, grpc.try_clone()?, &process).await;
        server.stop().await;
        match ending? {
            None => return Ok(()),
            Some(Ending::Removed) => server = server.renew().await?,
            Some(failed) => bail!(failed),
        }
    }
}

/// Runs under one node id, until that ends or the process is told to stop.
async fn live(server: &Server, listener: Listener, process: &Process) -> Result<Option<Ending>> {
    let leaving = CancellationToken::new();
    let _leaves = leaving.drop_guard_ref();
    let serving = tonic::transport::Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(H2_FRAME_BYTES)
        .http2_keepalive_interval(Some(KEEPALIVE))
        .add_routes(server.routes())
        .serve_with_incoming_shutdown(listener.into_stream(), leaving.clone().cancelled_owned());
    tokio::spawn(serving);
    let started = process.stop.run_until_cancelled(server.start()).await;
    let Some(node) = started.transpose()? else {
        return Ok(None);
    };
    process.probes.follow(node.clone());
    let ending = process.stop.run_until_cancelled(node.ended()).await;
    if ending.is_none() {
        node.hand_over().await;
    }
    Ok(ending)
}

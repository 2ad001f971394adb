//! The gRPC, HTTP and RESP front ends of `serve` and `router`.

use std::{future::Future, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use axum::http::StatusCode;
use nearby_proto::{cluster::Cluster, shard::Shards};
use nearby_router::{Listener, Policy, Router, grpc, http, resp};
use tokio::time::sleep;

use super::{
    flags::socket_address,
    ports::announce_listening,
    process::{DRAIN_TIMEOUT, Process},
    security::{self, Doors},
};

#[derive(clap::Args)]
pub struct Flags {
    /// Where to serve gRPC, for the SDKs and the other commands
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420", value_parser = socket_address)]
    grpc: SocketAddr,

    /// Where to serve HTTP: the API, the map, /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7421", value_parser = socket_address)]
    http: SocketAddr,

    /// Where to serve the Redis protocol
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7422", value_parser = socket_address)]
    resp: SocketAddr,

    /// A street map for the console, such as https://tiles.example.com/{z}/{x}/{y}.png
    #[arg(long, value_name = "URL")]
    tile_url: Option<http::Tiles>,

    /// The credit that the street map's terms ask for
    #[arg(long, value_name = "TEXT", requires = "tile_url")]
    tile_credit: Option<String>,

    /// Require tokens. Each line is NAME read|write|admin SECRET [collections=A,B*] [rate=N]
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    tokens_file: Option<PathBuf>,

    /// Let the web pages of this site call the HTTP API, such as https://app.example.com
    #[arg(
        long,
        value_name = "ORIGIN",
        value_delimiter = ',',
        help_heading = "Security"
    )]
    allow_origin: Vec<http::Origin>,

    /// How much work may wait for shards; a write counts 1 and a small search 8
    #[arg(long, value_name = "N", default_value_t = Policy::default().pending_max, help_heading = "Limits")]
    max_pending: usize,

    /// Requests that take this long go to the slow log
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = humantime::parse_duration, help_heading = "Logs")]
    slow_request: Duration,

    #[command(flatten)]
    doors: Doors,
}

pub struct Front {
    grpc: Listener,
    http: Listener,
    resp: Listener,
    policy: Policy,
    settings: http::Settings,
}

impl Front {
    pub fn bind(flags: Flags) -> Result<Self> {
        let tokens = security::read("--tokens-file", flags.tokens_file.as_deref())?;
        let bind = |flag, address| flags.doors.front(flag, address, tokens.as_ref());
        Ok(Self {
            grpc: bind("grpc", flags.grpc)?,
            http: bind("http", flags.http)?,
            resp: bind("resp", flags.resp)?,
            policy: Policy {
                tokens,
                pending_max: flags.max_pending,
                slow: flags.slow_request,
            },
            settings: http::Settings {
                allowed_origins: flags.allow_origin,
                tiles: flags.tile_url,
                tile_credit: flags.tile_credit,
            },
        })
    }

    /// Answers probes until there are shards to serve, and then everything until the process is
    /// told to stop. Meanwhile gRPC and RESP clients wait.
    pub async fn serve<S: Shards + Cluster>(
        self,
        process: &Process,
        shards: impl Future<Output = Arc<S>>,
    ) -> Result<()> {
        let Process { stop, probes } = process;
        announce_listening(&[
            ("grpc", &self.grpc),
            ("http", &self.http),
            ("resp", &self.resp),
        ]);
        let starting = stop.child_token();
        let unavailable = (StatusCode::SERVICE_UNAVAILABLE, "starting\n");
        let routes = probes.routes().fallback(unavailable);
        tokio::spawn(http::serve_routes(
            self.http.try_clone()?,
            routes,
            starting.clone(),
        ));
        let Some(shards) = stop.run_until_cancelled(shards).await else {
            return Ok(());
        };
        starting.cancel();

        let router = Router::with_policy(shards.clone(), shards.clone(), self.policy);
        let (settings, extra) = (self.settings, probes.routes());
        let serving = [
            tokio::spawn(grpc::serve(self.grpc, router.clone(), stop.clone())),
            tokio::spawn(resp::serve(self.resp, router.clone(), stop.clone())),
            tokio::spawn(http::serve(
                self.http,
                router,
                settings,
                extra,
                stop.clone(),
            )),
        ];
        probes.follow(shards);
        probes.announce_when_ready();
        let overdue = async {
            stop.cancelled().await;
            sleep(DRAIN_TIMEOUT).await;
        };
        tokio::select! {
            served = futures::future::try_join_all(serving) => drop(served?),
            () = overdue => tracing::warn!("stopping with requests unanswered"),
        }
        Ok(())
    }
}

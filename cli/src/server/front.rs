//! The gRPC, HTTP and RESP front ends of `serve` and `router`.

use std::{future::Future, net::SocketAddr, sync::Arc};

use anyhow::Result;
use axum::http::StatusCode;
use nearby_proto::{cluster::Cluster, shard::Shards};
use nearby_router::{Listener, Policy, Router, grpc, http, resp};
use tokio::time::sleep;

use super::{
    flags::socket_address,
    ports::{announce_listening, bind},
    process::{DRAIN_TIMEOUT, Process},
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
}

pub struct Front {
    grpc: Listener,
    http: Listener,
    resp: Listener,
}

impl Front {
    pub fn bind(flags: Flags) -> Result<Self> {
        Ok(Self {
            grpc: bind("grpc", flags.grpc)?,
            http: bind("http", flags.http)?,
            resp: bind("resp", flags.resp)?,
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

        let router = Router::with_policy(shards.clone(), shards.clone(), Policy::default());
        let (settings, extra) = (http::Settings::default(), probes.routes());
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

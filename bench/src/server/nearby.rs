//! Starts nearby with its default settings, alone or as a cluster.

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};
use nearby_client::{Client, Config, Tls};
use rustix::process::Signal;

use super::{Server, Setup, System, free_addresses};

impl Server {
    pub fn binary(&self) -> &Path {
        &self.binary
    }

    pub async fn client(&self) -> Result<Client> {
        let tls = self.certificate().map(|certificate| Tls {
            ca_pem: Some(certificate.pem()),
            ..Tls::default()
        });
        let config = Config {
            tls,
            ..Config::new(&self.grpc.to_string())
        };
        Ok(Client::new(config)?.connected().await?)
    }

    pub(super) fn spawn_nearby(&mut self, setup: &Setup) -> Result<()> {
        let binary = self.binary.clone();
        let nearby = |role: &str, flags: &str| {
            let mut command = Command::new(&binary);
            command.arg(role).args(flags.split_whitespace());
            command
        };
        let dir = self.dir.path().to_owned();
        let mut front;
        if let System::Cluster(nodes) = self.system {
            let addresses =
                Vec::from_iter(free_addresses(2 * nodes)?.iter().map(|a| a.to_string()));
            let (grpc, http) = addresses.split_at(nodes);
            let seeds = grpc.join(",");
            for n in 0..nodes {
                let mut node = nearby("node", &setup.server_flags);
                node.args(["--grpc", &grpc[n], "--http", &http[n], "--seeds", &seeds]);
                node.arg("--data-dir").arg(dir.join(format!("node{n}")));
                self.spawn(node, Signal::KILL)?;
            }
            front = nearby("router", &setup.router_flags);
            front.args(["--seeds", &seeds]);
        } else {
            front = nearby("serve", &setup.server_flags);
            front.arg("--data-dir").arg(dir.join("data"));
        }
        for (flag, address) in [
            ("--resp", self.main),
            ("--grpc", self.grpc),
            ("--http", self.http),
        ] {
            front.args([flag, &address.to_string()]);
        }
        if let Some(certificate) = self.certificate() {
            front.arg("--tls-cert").arg(&certificate.file);
            front.arg("--tls-key").arg(&certificate.key_file);
        }
        self.spawn(front, Signal::KILL)
    }

    /// Starts one more node of a cluster.
    pub fn add_node(&mut self, setup: &Setup, seed: &str) -> Result<()> {
        let router = self.processes.len() - 1;
        let mut node = Command::new(&self.binary);
        node.arg("node").args(setup.server_flags.split_whitespace());
        node.args([
            "--grpc",
            "127.0.0.1:0",
            "--http",
            "127.0.0.1:0",
            "--seeds",
            seed,
        ]);
        node.arg("--data-dir")
            .arg(self.dir.path().join(format!("node{router}")));
        self.spawn(node, Signal::KILL)?;
        self.processes.swap(router, router + 1);
        Ok(())
    }

    /// Kills the nodes of a cluster, and starts them again without a flag.
    pub async fn restart_nodes_without(&mut self, flag: &str) -> Result<()> {
        let router = self.processes.pop().expect("a cluster has a router");
        let nodes = self.processes.drain(..);
        for node in Vec::from_iter(nodes.map(|node| node.command_without(flag))) {
            self.spawn(node, Signal::KILL)?;
        }
        self.processes.push(router);
        self.retry(async |server| {
            let status = server.client().await?.status().await?;
            let mut replicas = status.shards.iter().flat_map(|shard| &shard.replicas);
            ensure!(
                status.healthy && replicas.all(|replica| replica.lag_entries == 0),
                "it is recovering"
            );
            Ok(())
        })
        .await
    }

    /// Listing the collections needs a leader for every shard.
    pub(super) async fn probe_nearby(&self) -> Result<()> {
        self.client().await?.collections().await?;
        Ok(())
    }

    /// Waits until no replica, leader or cell is on the move.
    pub async fn await_nearby_settled(&mut self) -> Result<()> {
        self.retry(async |server| {
            let status = server.client().await?.status().await?;
            ensure!(
                status.healthy && status.settled,
                "it has not settled: {status:?}"
            );
            Ok(())
        })
        .await
    }
}

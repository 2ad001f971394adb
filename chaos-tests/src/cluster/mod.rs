//! Real `nearby` processes on loopback: up to six nodes and two routers, each behind a proxy.
//!
//! A cluster lives on one thread, and its processes end with it.

pub mod caller;
pub mod network;
mod process;
pub mod volume;

use std::{
    cell::Cell,
    env, fs,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::{Deref, Range},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nearby_client::{Client, Config};
use nearby_proto::cluster::{NodeStatus, Status};

pub use self::process::Process;
use self::{
    network::{Network, Party},
    volume::Volume,
};
use crate::check::{Breach, Violation};

pub const NODES_MAX: usize = 6;
const ROUTERS: usize = 2;
/// Below the ephemeral ports, so that nobody takes a process's ports while it is down.
const PORTS: Range<u16> = 27000..28000;
const PORTS_PER_PROCESS: u16 = 3;
const PORTS_PER_CLUSTER: u16 = 1 + PORTS_PER_PROCESS * (NODES_MAX + ROUTERS) as u16;
/// Long enough for a busy machine. Targets for speed belong to benchmarks.
pub const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What a cluster is made of.
#[derive(Clone, Debug)]
pub struct Setup {
    pub binary: PathBuf,
    pub nodes: usize,
    pub shards: u16,
    pub grid: nearby_geo::Grid,
    /// Small segments make the log roll, checkpoint and purge within seconds.
    pub segment_bytes: Option<u64>,
    /// A bug to switch on.
    pub plant: Option<&'static str>,
    /// How long it may take to recover.
    pub patience: Duration,
}

pub struct Cluster {
    pub setup: Setup,
    /// Members and spare places alike.
    pub nodes: Vec<Node>,
    pub routers: Vec<Process>,
    pub network: Arc<Network>,
    pub client: Client,
    dir: PathBuf,
    /// Listens on the first port of the cluster's block, which keeps other clusters out of it.
    lease: TcpListener,
}

pub struct Node {
    process: Process,
    pub data_dir: PathBuf,
    pub volume: Option<Volume>,
    pub is_member: Cell<bool>,
}

impl Cluster {
    /// Starts the processes, and waits until they serve. Volumes need [`volume::prepare`] first.
    pub async fn start(setup: Setup, dir: &Path, volumes: bool) -> Result<Self> {
        ensure!((3..=NODES_MAX).contains(&setup.nodes), "give 3 to 6 nodes");
        let lease = (PORTS.step_by(PORTS_PER_CLUSTER.into()))
            .find_map(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok())
            .with_context(|| format!("no block of ports is free in {PORTS:?}"))?;
        let network = Arc::new(Network::default());
        let process = async |party, name: String| -> Result<Process> {
            let proxy = network.front(party, listeners(&lease, party)[0]).await?;
            let (address, stem) = (proxy.to_string(), dir.join(name));
            let process = Process::new(party, address, stem, network.clone());
            process.skew_clock(0)?;
            Ok(process)
        };
        let (mut nodes, mut routers) = (Vec::new(), Vec::new());
        for place in 0..NODES_MAX {
            let name = format!("node{place}");
            nodes.push(Node {
                data_dir: dir.join(&name).join("data"),
                volume: match volumes {
                    true => Some(Volume::create(dir.join(&name)).await?),
                    false => None,
                },
                process: process(Party::Node(place), name).await?,
                is_member: Cell::new(place < setup.nodes),
            });
        }
        for place in 0..ROUTERS {
            routers.push(process(Party::Router(place), format!("router{place}")).await?);
        }
        let cluster = Self {
            client: Client::new(sdk_config(&routers))?,
            setup,
            nodes,
            routers,
            network,
            dir: dir.to_owned(),
            lease,
        };
        for node in cluster.members() {
            cluster.start_node(node)?;
        }
        for router in &cluster.routers {
            cluster.start_router(router)?;
        }
        cluster.settled().await?;
        Ok(cluster)
    }

    pub fn members(&self) -> Vec<&Node> {
        let nodes = self.nodes.iter();
        nodes.filter(|node| node.is_member.get()).collect()
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.nodes.iter().map(Node::deref).chain(&self.routers)
    }

    pub fn sdk_config(&self) -> Config {
        sdk_config(&self.routers)
    }

    pub fn resp_addresses(&self) -> Vec<String> {
        let address = |router: &Process| listeners(&self.lease, router.party)[2].to_string();
        self.routers.iter().map(address).collect()
    }

    pub fn start_node(&self, node: &Node) -> Result<()> {
        let mut command = self.command("node", node.party);
        command.arg("--data-dir").arg(&node.data_dir);
        command.args(["--advertise", &node.address]);
        command.args(["--shards", &self.setup.shards.to_string()]);
        command.args(["--grid", &self.setup.grid.to_string()]);
        if let Some(bytes) = self.setup.segment_bytes {
            command.args(["--log-segment-bytes", &bytes.to_string()]);
        }
        command.env("NEARBY_CRASH_AT", &self.dir);
        node.spawn(command)
    }

    /// Makes the next node to reach this crash point abort.
    pub fn arm(&self, step: &str) -> Result<()> {
        Ok(fs::write(self.dir.join(step), [])?)
    }

    pub fn start_router(&self, router: &Process) -> Result<()> {
        let mut command = self.command("router", router.party);
        let resp = listeners(&self.lease, router.party)[2];
        command.args(["--resp", &resp.to_string()]);
        router.spawn(command)
    }

    fn command(&self, role: &str, party: Party) -> Command {
        let [grpc, http, _] = listeners(&self.lease, party).map(|address| address.to_string());
        let seeds: Vec<_> = self.members().iter().map(|n| n.address.as_str()).collect();
        let mut command = Command::new(&self.setup.binary);
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"NEARBY_") {
                command.env_remove(name);
            }
        }
        command.envs(self.setup.plant.map(|plant| ("NEARBY_PLANT", plant)));
        command.args([role, "--grpc", &grpc, "--http", &http]);
        command.args(["--seeds", &seeds.join(",")]);
        command
    }

    /// Polls until `attempt` succeeds. Its last error explains a time-out.
    pub async fn until<T>(
        &self,
        goal: &str,
        mut attempt: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T, Violation> {
        let patience = self.setup.patience;
        let deadline = Instant::now() + patience;
        loop {
            self.processes().try_for_each(Process::check_alive)?;
            match attempt().await.map_err(anyhow::Error::downcast) {
                Ok(value) => return Ok(value),
                Err(Ok(violation)) => return Err(violation),
                Err(Err(obstacle)) if Instant::now() > deadline => {
                    let summary = format!("waited {patience:?} in vain for {goal}");
                    let obstacle = format!("{obstacle:#}");
                    return Err(Violation::new(Breach::NoRecovery, summary).with([obstacle]));
                }
                Err(Err(_)) => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Waits for a status that satisfies `holds`.
    pub async fn status_where(
        &self,
        goal: &str,
        holds: impl Fn(&Status) -> bool,
    ) -> Result<Status, Violation> {
        let attempt = async || {
            let status = self.client.status().await?;
            ensure!(holds(&status), "{status:?}");
            Ok(status)
        };
        self.until(goal, attempt).await
    }

    /// Waits until every member is up, and every group has a leader.
    pub async fn healthy(&self) -> Result<Status, Violation> {
        let holds = |status: &Status| status.healthy && self.is_complete(status);
        self.status_where("a healthy cluster", holds).await
    }

    /// Waits until the cluster is healthy, and has nothing left to move.
    pub async fn settled(&self) -> Result<Status, Violation> {
        let holds = |status: &Status| status.settled && self.is_complete(status);
        self.status_where("a settled cluster", holds).await
    }

    fn is_complete(&self, status: &Status) -> bool {
        let members = self.members();
        let is_up = |node: &&Node| node.find(status).is_some();
        status.nodes.len() == members.len() && members.iter().all(is_up)
    }
}

impl Node {
    /// What the node said of itself, if it answered.
    pub fn find<'a>(&self, status: &'a Status) -> Option<&'a NodeStatus> {
        let mut nodes = status.nodes.iter();
        nodes.find(|node| node.up && node.address == self.address)
    }

    pub fn wipe(&self) -> Result<()> {
        Ok(fs::remove_dir_all(&self.data_dir)?)
    }
}

impl Deref for Node {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

fn sdk_config(routers: &[Process]) -> Config {
    Config {
        routers: routers.iter().map(|r| r.address.clone()).collect(),
        ..Config::default()
    }
}

/// A process's gRPC, HTTP and RESP addresses.
fn listeners(lease: &TcpListener, party: Party) -> [SocketAddr; PORTS_PER_PROCESS as usize] {
    let place = match party {
        Party::Node(place) => place,
        Party::Router(place) => NODES_MAX + place,
        Party::Client => unreachable!("clients do not listen"),
    };
    let block = lease.local_addr().expect("a bound socket").port();
    let first = block + 1 + place as u16 * PORTS_PER_PROCESS;
    [0, 1, 2].map(|offset| (Ipv4Addr::LOCALHOST, first + offset).into())
}

//! The servers under test. Each runs on free loopback ports, in a directory that goes with it.

mod certificate;
mod nearby;
mod peers;
mod process;

use std::{
    env,
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    pin::pin,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::process::Signal;
use tempfile::TempDir;

pub use self::certificate::Certificate;
use self::process::Process;
use crate::{
    dataset::Dataset,
    lane::{Interface, Lanes},
    load::{Measure, Shape, Until},
    operation::Operation,
};

const START_TIMEOUT: Duration = Duration::from_secs(120);
const WATCH_EVERY: Duration = Duration::from_millis(100);
const IDLE_CORES: f64 = 0.15;
/// How a dataset is loaded.
pub const LOAD_SHAPE: Shape = Shape(4, 256);

/// How servers are started.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Servers")]
pub struct Setup {
    /// The nearby binary [default: the one beside this program]
    #[arg(long, value_name = "PATH")]
    nearby: Option<PathBuf>,
    /// More flags for `nearby serve` and `nearby node`, such as "--grid h3:5"
    #[arg(
        long,
        default_value = "",
        allow_hyphen_values = true,
        value_name = "FLAGS"
    )]
    pub server_flags: String,
    /// More flags for `nearby router`
    #[arg(
        long,
        default_value = "",
        allow_hyphen_values = true,
        value_name = "FLAGS"
    )]
    router_flags: String,
    /// Where servers keep their data. It must be a real disk, or syncing costs nothing
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,
    #[arg(skip)]
    pub tls: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    Serve,
    /// This many nodes, and a router.
    Cluster(usize),
    Valkey,
    Redis,
    Tile38,
    PostGis,
}

pub struct Server {
    pub system: System,
    /// The last is the one that clients talk to.
    processes: Vec<Process>,
    /// nearby's RESP address, or a peer's only one.
    main: SocketAddr,
    grpc: SocketAddr,
    http: SocketAddr,
    binary: PathBuf,
    certificate: Option<Certificate>,
    empty_resident_bytes: u64,
    dir: TempDir,
}

/// Seconds of CPU.
#[derive(Clone, Copy)]
pub struct Cpu {
    /// Of the process that clients talk to.
    pub front_s: f64,
    pub total_s: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Peak {
    pub resident_bytes: u64,
    pub disk_bytes: u64,
}

impl System {
    pub fn name(self) -> String {
        match self {
            Self::Serve => "serve".into(),
            Self::Cluster(nodes) => format!("{nodes} nodes"),
            Self::PostGis => "PostGIS".into(),
            peer => format!("{peer:?}"),
        }
    }

    pub fn is_nearby(self) -> bool {
        matches!(self, Self::Serve | Self::Cluster(_))
    }

    pub fn replicas(self) -> u64 {
        match self {
            Self::Cluster(nodes) => nodes.min(3) as u64,
            _ => 1,
        }
    }
}

impl Server {
    pub async fn start(system: System, setup: &Setup) -> Result<Self> {
        let dir = TempDir::with_prefix_in("nearby-bench-", &setup.dir)
            .with_context(|| format!("making a directory in {}", setup.dir.display()))?;
        let [main, grpc, http] = free_addresses(3)?.try_into().expect("three were asked for");
        let mut server = Self {
            system,
            processes: Vec::new(),
            main,
            grpc,
            http,
            binary: (setup.nearby.clone()).unwrap_or(env::current_exe()?.with_file_name("nearby")),
            certificate: setup
                .tls
                .then(|| Certificate::create(dir.path()))
                .transpose()?,
            empty_resident_bytes: 0,
            dir,
        };
        match system.is_nearby() {
            true => server.spawn_nearby(setup)?,
            false => server.spawn_peer()?,
        }
        server.await_ready().await?;
        server.empty_resident_bytes = server.resident_bytes()?;
        Ok(server)
    }

    /// Loads a dataset, and measures that unless it takes a bulk path.
    pub async fn load(
        &mut self,
        interface: Interface,
        data: &Dataset,
    ) -> Result<Option<(Measure, Cpu)>> {
        if self.system == System::PostGis {
            return self.copy_into_postgis(data).map(|()| None);
        }
        let requests = Operation::Load.requests(data);
        let mut lanes = Lanes::open(self, interface, &requests, LOAD_SHAPE).await?;
        let (measure, cpu) = self.measure(&mut lanes, Until::Sent(data.size())).await?;
        let measure = measure.flawless().context("loading")?;
        if self.system.is_nearby() {
            self.await_nearby_settled().await?;
        }
        Ok(Some((measure, cpu)))
    }

    /// Runs a closed loop, and gives the CPU that the server took meanwhile.
    pub async fn measure(&self, lanes: &mut Lanes, until: Until) -> Result<(Measure, Cpu)> {
        if let Until::Elapsed(length) = until {
            let warm_up = Until::Elapsed((length / 6).min(Duration::from_secs(1)));
            lanes.closed_loop(warm_up).await?;
        }
        let before = self.cpu();
        let measure = lanes.closed_loop(until).await?;
        Ok((measure, self.cpu().since(before)))
    }

    /// Kills every process, and gives the time until the server is ready again.
    pub async fn crash_and_restart(&mut self) -> Result<Duration> {
        self.processes.iter_mut().for_each(Process::kill);
        let started = Instant::now();
        self.processes.iter_mut().try_for_each(Process::respawn)?;
        self.await_ready().await?;
        Ok(started.elapsed())
    }

    pub fn address(&self, interface: Interface) -> SocketAddr {
        match interface {
            Interface::Resp | Interface::Tile38 | Interface::Postgres => self.main,
            Interface::Http => self.http,
            _ => self.grpc,
        }
    }

    pub fn certificate(&self) -> Option<&Certificate> {
        self.certificate.as_ref()
    }

    pub fn cpu(&self) -> Cpu {
        let each = Vec::from_iter(self.processes.iter().map(Process::cpu_s));
        Cpu {
            front_s: each[each.len() - 1],
            total_s: each.iter().sum(),
        }
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        self.processes.iter().map(Process::resident_bytes).sum()
    }

    /// What all processes have grown by since they were empty, per object and replica.
    pub fn bytes_per_object(&self, data: &Dataset) -> Result<f64> {
        let grown = self
            .resident_bytes()?
            .saturating_sub(self.empty_resident_bytes);
        Ok(grown as f64 / (self.system.replicas() * data.size() as u64) as f64)
    }

    /// Waits until checkpoints and splits have died down, or for a minute. Allocators then get a
    /// moment to give back what has been freed.
    pub async fn await_idle(&self) {
        for _ in 0..60 {
            let before = self.cpu();
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.cpu().since(before).total_s < IDLE_CORES {
                break;
            }
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }

    /// Runs some work, and gives the most that the server held meanwhile.
    pub async fn watch<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(T, Peak)> {
        let (mut work, mut peak) = (pin!(work), Peak::default());
        loop {
            peak.resident_bytes = peak.resident_bytes.max(self.resident_bytes()?);
            peak.disk_bytes = peak.disk_bytes.max(self.disk_bytes());
            if let Ok(done) = tokio::time::timeout(WATCH_EVERY, &mut work).await {
                return Ok((done?, peak));
            }
        }
    }

    pub fn disk_bytes(&self) -> u64 {
        disk_bytes(self.dir.path())
    }

    fn spawn(&mut self, command: Command, fatal: Signal) -> Result<()> {
        let log = self
            .dir
            .path()
            .join(format!("{}.log", self.processes.len()));
        self.processes.push(Process::spawn(command, &log, fatal)?);
        Ok(())
    }

    async fn await_ready(&mut self) -> Result<()> {
        self.retry(async |server| match server.system.is_nearby() {
            true => server.probe_nearby().await,
            false => server.probe_peer().await,
        })
        .await
    }

    async fn retry(&mut self, probe: impl AsyncFn(&Self) -> Result<()>) -> Result<()> {
        let started = Instant::now();
        loop {
            self.processes
                .iter_mut()
                .try_for_each(Process::ensure_running)?;
            match probe(self).await {
                Err(_) if started.elapsed() < START_TIMEOUT => {}
                last => return last.with_context(|| format!("waiting for {}", self.system.name())),
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

impl Cpu {
    pub fn since(self, before: Self) -> Self {
        Self {
            front_s: self.front_s - before.front_s,
            total_s: self.total_s - before.total_s,
        }
    }
}

fn free_addresses(count: usize) -> Result<Vec<SocketAddr>> {
    let held = (0..count).map(|_| TcpListener::bind("127.0.0.1:0"));
    let held = held.collect::<Result<Vec<_>, _>>()?;
    held.iter().map(|socket| Ok(socket.local_addr()?)).collect()
}

/// The blocks in use. A file that goes while this runs counts as nothing.
fn disk_bytes(path: &Path) -> u64 {
    use std::os::unix::fs::MetadataExt;
    let entries = walkdir::WalkDir::new(path).into_iter().flatten();
    let files = entries.flat_map(|entry| entry.metadata());
    files.map(|file| file.blocks() * 512).sum()
}

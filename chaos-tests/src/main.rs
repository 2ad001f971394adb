//! `nearby-chaos`: soaks, planted bugs, and checked load for a cluster that is already running.
//!
//! The exit status is 0 only if every check passed.

use std::{
    env, fs,
    path::PathBuf,
    process::ExitCode,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{
    Args, Parser,
    builder::{PossibleValuesParser, TypedValueParser},
};
use nearby_chaos::{Catch, FAULTS, Fault, Load, PLANTS, Plan, Report, Summary, Workload};
use nearby_client::{Client, Config, Tls};
use tokio::signal::unix::{SignalKind, signal};

const FAILURES_SHOWN: usize = 20;

/// Tests nearby's promises with real processes, injected faults and a history checker.
#[derive(Parser)]
#[command(name = "nearby-chaos", version)]
enum Command {
    /// Run seeded faults against clusters of its own, and write a report
    Soak(Soak),
    /// Saturate a cluster of its own, with no fault; allow no failed request and no election
    Calm(Calm),
    /// Switch on each planted bug of a debug build, and show how it is caught
    Plants(Plants),
    /// Send checked load to a running cluster, until the time is up or SIGINT or SIGTERM comes
    Load(LoadArgs),
}

#[derive(Args)]
struct Common {
    /// The binary to test [default: the `nearby` beside this program]
    #[arg(long, value_name = "FILE")]
    nearby: Option<PathBuf>,
    /// The first seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Args)]
struct Soak {
    #[command(flatten)]
    common: Common,
    /// How many seeds to run, each on a new cluster
    #[arg(long, default_value_t = 20)]
    seeds: u64,
    /// How long each seed runs at least
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
    length: Duration,
    /// How often each seed deals faults at least, one to three at a time
    #[arg(long, default_value_t = 11)]
    hands: usize,
    /// Use only these faults
    #[arg(long, value_delimiter = ',', value_parser = fault_parser())]
    faults: Vec<&'static Fault>,
    /// Never let faults overlap
    #[arg(long)]
    alone: bool,
    /// Nodes at the start [default: 3 for odd seeds, 5 for even ones]
    #[arg(long)]
    nodes: Option<usize>,
    /// Shards in each cluster
    #[arg(long, default_value_t = 6)]
    shards: u16,
    /// Checked requests a second, for each cluster
    #[arg(long, default_value_t = 200)]
    rate: u32,
    /// How many seeds run at once
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// Where the report goes
    #[arg(long, value_name = "FILE", default_value = "chaos-report.md")]
    report: PathBuf,
}

#[derive(Args)]
struct Calm {
    #[command(flatten)]
    common: Common,
    /// How long the load lasts
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    length: Duration,
}

#[derive(Args)]
struct Plants {
    #[command(flatten)]
    common: Common,
    /// Only these plants
    #[arg(value_parser = PossibleValuesParser::new(PLANTS.iter().map(|plant| plant.name)))]
    names: Vec<String>,
}

#[derive(Args)]
struct LoadArgs {
    /// The routers' gRPC addresses, with commas between them
    #[arg(long, env = "NEARBY_SERVER")]
    server: String,
    /// A token with the write role
    #[arg(long, env = "NEARBY_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Use TLS, and trust this authority
    #[arg(long, env = "NEARBY_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// The name in the routers' certificate, if it is not their address
    #[arg(long, env = "NEARBY_TLS_SERVER_NAME", requires = "tls_ca")]
    tls_server_name: Option<String>,
    /// How long to run [default: until a signal]
    #[arg(long, value_parser = humantime::parse_duration)]
    length: Option<Duration>,
    /// How long the SDK may take over one request
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Requests a second
    #[arg(long, default_value_t = 300)]
    rate: u32,
    /// Fixes the requests
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Pass although requests failed, as they may under faults
    #[arg(long)]
    allow_failures: bool,
}

fn main() -> ExitCode {
    let passed = match Command::parse() {
        Command::Soak(soak) => soak.run(),
        Command::Calm(calm) => calm.run(),
        Command::Plants(plants) => plants.run(),
        Command::Load(load) => load.run(),
    };
    let failed = passed.inspect_err(|error| eprintln!("error: {error:#}"));
    ExitCode::from(u8::from(!failed.unwrap_or(false)))
}

fn fault_parser() -> impl TypedValueParser<Value = &'static Fault> {
    let names = PossibleValuesParser::new(FAULTS.iter().map(|fault| fault.name));
    names.map(|name| Fault::named(&name).expect("a listed name"))
}

impl Common {
    fn binary(&self) -> Result<PathBuf> {
        let beside = env::current_exe()?.with_file_name("nearby");
        let binary = self.nearby.clone().unwrap_or(beside);
        let missing = format!("there is no {}; run `cargo build` first", binary.display());
        ensure!(binary.is_file(), missing);
        Ok(binary)
    }
}

impl Soak {
    fn run(&self) -> Result<bool> {
        let binary = self.common.binary()?;
        let taken = AtomicU64::new(0);
        let job = || -> Result<Vec<Report>> {
            let mut reports = Vec::new();
            while let Some(turn) = Some(taken.fetch_add(1, Relaxed)).filter(|n| *n < self.seeds) {
                let plan = Plan::new(&binary, self.common.seed + turn);
                let report = self.adjust(plan).run()?;
                println!("{}", report.verdict());
                reports.push(report);
            }
            Ok(reports)
        };
        let jobs = thread::scope(|scope| {
            let jobs: Vec<_> = (0..self.jobs).map(|_| scope.spawn(job)).collect();
            let jobs = jobs.into_iter().map(|job| job.join().expect("no panic"));
            jobs.collect::<Result<Vec<_>>>()
        });
        let mut reports: Vec<_> = jobs?.into_iter().flatten().collect();
        reports.sort_by_key(|report| report.plan.seed);

        let (summary, path) = (Summary(&reports), self.report.display());
        print!("\n{summary}");
        let mut pages = vec![format!("# Soak\n\n{summary}")];
        pages.extend(reports.iter().map(Report::to_string));
        fs::write(&self.report, pages.join("\n")).with_context(|| format!("writing {path}"))?;
        println!("\nThe timelines are in {path}");
        let passed = |report: &Report| report.violations.is_empty() && !report.events.is_empty();
        Ok(reports.iter().all(passed))
    }

    fn adjust(&self, mut plan: Plan) -> Plan {
        if !self.faults.is_empty() {
            plan.faults = self.faults.clone();
        }
        plan.setup.nodes = self.nodes.unwrap_or(plan.setup.nodes);
        plan.setup.shards = self.shards;
        Plan {
            mixed: !self.alone,
            length: self.length,
            hands: self.hands,
            rate: self.rate,
            ..plan
        }
    }
}

impl Calm {
    fn run(&self) -> Result<bool> {
        let mut plan = Plan::new(self.common.binary()?, self.common.seed).with_faults(&[]);
        plan.setup.shards = 16;
        plan.setup.segment_bytes = None;
        plan.length = self.length;
        let reports = [plan.run()?];
        print!("{}\n{}", reports[0], Summary(&reports));
        Ok(reports[0].violations.is_empty())
    }
}

impl Plants {
    fn run(&self) -> Result<bool> {
        let binary = self.common.binary()?;
        let chosen = |name| self.names.is_empty() || self.names.iter().any(|it| it == name);
        for plant in PLANTS.iter().filter(|plant| chosen(plant.name)) {
            match plant.hunt(&binary, self.common.seed)? {
                Catch::Caught { seed, violation } => {
                    println!("{}: caught with seed {seed}\n{violation}\n", plant.name);
                }
                Catch::Skipped(reason) => println!("{}: skipped ({reason})\n", plant.name),
            }
        }
        Ok(true)
    }
}

impl LoadArgs {
    #[tokio::main(flavor = "current_thread")]
    async fn run(&self) -> Result<bool> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let config = self.config()?;
        Client::new(config.clone())?.connected().await?;
        let began = jiff::Timestamp::now();
        let workload = Workload::start(&Load {
            seed: self.seed,
            rate: self.rate,
            ..Load::new(config)
        })?;
        println!("running since {began}");
        tokio::select! {
            () = tokio::time::sleep(self.length.unwrap_or(Duration::MAX)) => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        let outcome = workload.finish().await;
        for failure in outcome.failures().take(FAILURES_SHOWN) {
            let at = began + failure.began;
            println!("failed at {at:.3}: {}", failure.describe(None));
        }
        for violation in &outcome.violations {
            println!("{violation}");
        }
        let (requests, failed) = (outcome.history.len(), outcome.failures().count());
        let violations = outcome.violations.len();
        println!("{requests} requests, {failed} failed, {violations} violations");
        Ok(violations == 0 && (failed == 0 || self.allow_failures))
    }

    fn config(&self) -> Result<Config> {
        let read = |path: &PathBuf| fs::read(path).with_context(|| path.display().to_string());
        let tls = self.tls_ca.as_ref().map(read).transpose()?.map(|pem| Tls {
            ca_pem: Some(pem),
            server_name: self.tls_server_name.clone(),
        });
        Ok(Config {
            token: self.token.clone(),
            tls,
            timeout: self.timeout,
            ..Config::new(&self.server)
        })
    }
}

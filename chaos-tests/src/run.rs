//! One seed from start to verdict: a cluster, a workload, faults, and then the checks.

use std::{
    cell::Cell,
    fs,
    path::{Path, PathBuf},
    rc::Rc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use nearby_proto::cluster::Status;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    audit::audit,
    check::{Breach, Violation},
    cluster::{Cluster, PATIENCE, Process, Setup, caller, volume},
    deck::Deck,
    faults::{FAULTS, Fault, Need, Scene},
    report::{Event, Report},
    spot::World,
    traffic,
    workload::{Load, Outcome, Workload},
};

/// The requests that must be answered between two hands of faults, so that each meets fresh work.
const REQUESTS_BETWEEN: usize = 50;
/// The moves that must get through each router after a hand of faults.
const PROBES: usize = 8;
const SEGMENT_BYTES: u64 = 64 << 10;

/// What to run. The seed fixes the requests and the faults, though not their timing.
#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub setup: Setup,
    /// With none, the run must see no failed request and no election.
    pub faults: Vec<&'static Fault>,
    /// Lets up to three faults overlap.
    pub mixed: bool,
    /// The run goes on until this has passed, and `hands` of faults have been dealt.
    pub length: Duration,
    pub hands: usize,
    /// Checked requests a second.
    pub rate: u32,
}

impl Plan {
    /// Every fault once, mixed. The seed also picks three or five nodes, and the grid.
    pub fn new(binary: impl Into<PathBuf>, seed: u64) -> Self {
        let grid = if seed % 4 < 2 { "h3:4" } else { "geohash:4" };
        Self {
            seed,
            setup: Setup {
                binary: binary.into(),
                nodes: if seed % 2 == 1 { 3 } else { 5 },
                shards: 6,
                grid: grid.parse().expect("a valid grid"),
                segment_bytes: Some(SEGMENT_BYTES),
                plant: None,
                patience: PATIENCE,
            },
            faults: FAULTS.iter().collect(),
            mixed: true,
            length: Duration::ZERO,
            hands: FAULTS.len(),
            rate: 200,
        }
    }

    /// Each of the named faults once, and no other.
    ///
    /// # Panics
    /// No fault has such a name.
    pub fn with_faults(mut self, names: &[&str]) -> Self {
        let named = |name: &&str| Fault::named(name).expect("the name of a fault");
        self.faults = names.iter().map(named).collect();
        self.hands = names.len();
        self
    }

    /// Carries the plan out, and blocks meanwhile. After a violation its files are kept.
    ///
    /// # Errors
    /// The harness could not set itself up.
    pub fn run(&self) -> Result<Report> {
        let dir = tempfile::Builder::new().prefix("nearby-chaos-").tempdir()?;
        let mut report = Report::new(self.clone());
        // A thread of its own, since it may enter a mount namespace.
        let outcome = thread::scope(|scope| {
            let thread = scope.spawn(|| {
                let mut runtime = tokio::runtime::Builder::new_current_thread();
                let runtime = runtime.enable_all().build()?;
                runtime.block_on(self.conduct(dir.path(), &mut report))
            });
            thread.join().expect("the harness does not panic")
        });
        let Outcome {
            history,
            violations,
        } = match outcome.map_err(anyhow::Error::downcast) {
            Ok(outcome) => outcome,
            Err(violation) => Outcome {
                violations: vec![violation?],
                ..Outcome::default()
            },
        };
        report.conclude(&history, violations);
        if !report.violations.is_empty() && self.setup.plant.is_none() {
            let lines: Vec<_> = history.iter().map(|op| op.describe(None) + "\n").collect();
            fs::write(dir.path().join("history.txt"), lines.concat())?;
            report.kept = Some(dir.keep());
        }
        Ok(report)
    }

    async fn conduct(&self, dir: &Path, report: &mut Report) -> Result<Outcome> {
        let faults = self.possible_faults(dir, report).await;
        if faults.is_empty() && !self.faults.is_empty() {
            return Ok(Outcome::default());
        }
        let volumes = faults.iter().any(|fault| fault.needs == Need::Root);
        let cluster = Cluster::start(self.setup.clone(), dir, volumes).await?;
        self.recovered(&cluster).await?;
        let workload = Workload::start(&Load {
            resp: cluster.resp_addresses(),
            seed: self.seed,
            rate: self.rate,
            rough: !faults.is_empty(),
            patience: self.setup.patience,
            ..Load::new(cluster.sdk_config())
        })?;
        report.began = jiff::Timestamp::now();
        let course = match faults.is_empty() {
            true => self.flood(&cluster, report).await,
            false => self.strike(faults, &cluster, &workload, report).await,
        };
        let mut outcome = workload.finish().await;
        let mut found = Vec::from_iter(course.err().map(|error| {
            let broken = |error| Violation::new(Breach::Vacuous, format!("{error:#}"));
            error.downcast().unwrap_or_else(broken)
        }));
        if self.faults.is_empty() {
            let failed = |op: &crate::history::Record| {
                Violation::new(Breach::Disturbed, "a request failed").with([op.describe(None)])
            };
            found.extend(outcome.failures().next().map(failed));
        }
        if found.is_empty() && outcome.violations.is_empty() {
            found.extend(audit(&cluster).await.err());
        }
        found.extend(
            cluster
                .processes()
                .try_for_each(Process::check_no_panic)
                .err(),
        );
        outcome.violations.extend(found);
        Ok(outcome)
    }

    /// The planned faults that this machine and binary allow. The others are noted as skipped.
    async fn possible_faults(&self, dir: &Path, report: &mut Report) -> Vec<&'static Fault> {
        let mut faults = self.faults.clone();
        for need in [Need::Linux, Need::Root, Need::DebugBuild] {
            if faults.iter().any(|fault| fault.needs == need)
                && let Err(lack) = self.meet(need, dir).await
            {
                let skipped = faults.extract_if(.., |fault| fault.needs == need);
                let noted = skipped.map(|fault| (fault.name, format!("{lack:#}")));
                report.skipped.extend(noted);
            }
        }
        faults
    }

    async fn meet(&self, need: Need, dir: &Path) -> Result<()> {
        match need {
            Need::Nothing => {}
            Need::Linux => caller::check_supported().context("it needs Linux's sock_diag")?,
            Need::Root => volume::prepare(dir).await?,
            Need::DebugBuild => {
                // A release build has no trace of its test switches.
                let binary = fs::read(&self.setup.binary)?;
                let switch = memchr::memmem::find(&binary, b"NEARBY_CRASH_AT");
                switch.context("it needs a debug build")?;
            }
        }
        Ok(())
    }

    async fn strike(
        &self,
        faults: Vec<&'static Fault>,
        cluster: &Cluster,
        workload: &Workload,
        report: &mut Report,
    ) -> Result<()> {
        let mut deck = Deck::new(faults, self.mixed, self.seed);
        for dealt in 0.. {
            self.recovered(cluster).await?;
            let goal = workload.answered() + REQUESTS_BETWEEN;
            let busy = async || {
                ensure!(workload.answered() >= goal, "the workload is stuck");
                Ok(())
            };
            cluster.until("requests to get through", busy).await?;
            if dealt >= self.hands && workload.elapsed() >= self.length {
                break;
            }
            let status = Rc::new(cluster.healthy().await?);
            let hand = deck.deal();
            let alone = hand.len() == 1;
            let names: Vec<_> = hand.iter().map(|(fault, _)| fault.name).collect();
            let strike = async |(fault, seed): (&'static Fault, u64)| -> Result<Event> {
                let mut scene = Scene {
                    cluster,
                    status: status.clone(),
                    world: World::new(self.seed),
                    rng: StdRng::seed_from_u64(seed),
                    resumed_after: None,
                };
                let lead_ms = if alone {
                    0
                } else {
                    scene.rng.random_range(0..600)
                };
                tokio::time::sleep(Duration::from_millis(lead_ms)).await;
                let began = workload.elapsed();
                let detail = fault.strike(&mut scene).await?;
                Ok(Event {
                    name: fault.name,
                    detail,
                    began,
                    ended: workload.elapsed(),
                    resumed_after: scene.resumed_after.filter(|_| alone),
                })
            };
            report.unfinished = Some(format!("{names:?}, from {:.1?}", workload.elapsed()));
            let events = try_join_all(hand.into_iter().map(strike)).await?;
            report.events.extend(events);
            report.unfinished = None;
        }
        Ok(())
    }

    /// Saturates the cluster. That must fail no request, and must not starve Raft.
    async fn flood(&self, cluster: &Cluster, report: &mut Report) -> Result<()> {
        let terms = |status: Status| Vec::from_iter(status.shards.iter().map(|shard| shard.term));
        let before = terms(cluster.settled().await?);
        let done = Cell::new(0);
        let count = |requests| done.set(done.get() + requests);
        let flood = traffic::flood(&cluster.client, World::new(self.seed), &count);
        let ending = tokio::time::timeout(self.length, flood).await;
        report.flooded = done.get();
        if let Ok(Err(error)) = ending {
            let summary = format!("a request failed: {error}");
            return Err(Violation::new(Breach::Disturbed, summary).into());
        }
        let after = terms(cluster.healthy().await?);
        let summary = format!("the shards' terms went from {before:?} to {after:?}");
        ensure!(before == after, Violation::new(Breach::Disturbed, summary));
        Ok(())
    }

    /// Waits until the cluster is healthy and takes writes through each router.
    async fn recovered(&self, cluster: &Cluster) -> Result<()> {
        cluster.healthy().await?;
        for router in &cluster.routers {
            let client = nearby_client::Client::new(nearby_client::Config::new(&router.address))?;
            let write = async || Ok(traffic::probe(&client, PROBES).await?);
            cluster.until("writes to resume", write).await?;
        }
        Ok(())
    }
}

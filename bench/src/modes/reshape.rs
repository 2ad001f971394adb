//! One city on three nodes: its cells split, two nodes join, and two founders leave, all under a
//! fixed rate of searches. Between seconds of that load, answers are compared with a scan.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nearby_client::{
    Client, Object,
    cluster::{Order, Status},
};

use super::count;
use crate::{
    dataset::{COLLECTION, Dataset},
    lane::{Interface, Lanes},
    load::{Measure, Phase, Shape},
    operation::Operation,
    oracle::Oracle,
    report::{Table, millis, times, verdict},
    request::Request,
    server::{Server, Setup, System},
};

const SHAPE: Shape = Shape(32, 64);
const QUIET: Duration = Duration::from_secs(8);
const STAGE_MAX: Duration = Duration::from_secs(600);
/// How many answers are compared with a scan after each second.
const CHECKS: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value = "2000000", value_parser = count)]
    objects: usize,
    #[arg(long, default_value = "5000")]
    searches_per_s: f64,
    #[command(flatten)]
    setup: Setup,
}

struct Run {
    client: Client,
    lanes: Lanes,
    per_s: f64,
    oracle: Oracle,
    questions: Vec<Request>,
    table: Table,
}

pub async fn run(args: Args) -> Result<()> {
    let data = Dataset::city(args.objects);
    let mut held_back = args.setup.clone();
    held_back.server_flags += " --no-auto-split";
    let mut server = Server::start(System::Cluster(3), &held_back).await?;
    eprintln!("loading {} objects", data.size());
    // Not through RESP, which rounds positions as Redis does.
    server.load(Interface::Sdk, &data).await?;
    let mut run = Run::start(&server, &data, args.searches_per_s).await?;
    server.await_idle().await;
    let (before, _) = run.quiet("Quiet, unsplit").await?;

    server.restart_nodes_without("--no-auto-split").await?;
    let is_split = |status: &Status| status.settled && status.split_cells > 0;
    let (splitting, status) = run.stage("Cells split", is_split).await?;
    server.await_idle().await;
    let (after, _) = run.quiet("Quiet, split").await?;

    let founders = Vec::from_iter(status.nodes.iter().map(|node| node.address.clone()));
    (0..2).try_for_each(|_| server.add_node(&args.setup, &founders[0]))?;
    let has_grown = |status: &Status| status.settled && status.nodes.len() == 5;
    let (growing, _) = run.stage("3 to 5 nodes", has_grown).await?;
    for founder in &founders[..2] {
        let order = Order::Decommission(founder.clone());
        run.client.administer(order).await?;
    }
    let has_shrunk = |status: &Status| status.settled && status.nodes.len() == 3;
    let (shrinking, _) = run.stage("5 to 3 nodes", has_shrunk).await?;

    let skew = status.fullest.map_or(1.0, |fullest| fullest.times_mean);
    let worst = splitting.max(growing).max(shrinking);
    let slowdown = worst.div_duration_f64(before.max(after));
    println!(
        "{}\nNo search failed, and every checked answer equals a scan. {}. {}.",
        run.table,
        verdict("Fullest shard at most 1.5x the mean", skew <= 1.5),
        verdict(
            format!(
                "p99 while data moves within 3x of quiet, at {}",
                times(slowdown)
            ),
            slowdown <= 3.0
        ),
    );
    Ok(())
}

impl Run {
    async fn start(server: &Server, data: &Dataset, per_s: f64) -> Result<Self> {
        let searches = Operation::Near20.requests(data);
        let others = [
            Operation::All300,
            Operation::Nearest(500),
            Operation::Sparse,
        ];
        let kinds = Vec::from_iter(
            others
                .map(|kind| kind.requests(data))
                .into_iter()
                .chain([searches.clone()]),
        );
        let mixed = (0..2000).flat_map(|n| kinds.iter().map(move |kind| kind[n].clone()));
        let objects = data.objects.iter();
        let objects = objects.map(|(key, point)| Object::new(key.id.clone(), *point, 0));
        Ok(Self {
            client: server.client().await?,
            lanes: Lanes::open(server, Interface::Resp, &searches, SHAPE).await?,
            per_s,
            oracle: Oracle::new(COLLECTION, objects.collect()),
            questions: mixed.collect(),
            table: Table::new([
                "Stage",
                "Took",
                "p50",
                "p99",
                "Worst",
                "Fullest shard",
                "Split cells",
            ]),
        })
    }

    async fn quiet(&mut self, name: &str) -> Result<(Duration, Status)> {
        let started = Instant::now();
        self.stage(name, |_| started.elapsed() >= QUIET).await
    }

    /// Searches until the status passes. Gives the p99, and that status.
    async fn stage(
        &mut self,
        name: &str,
        is_over: impl Fn(&Status) -> bool,
    ) -> Result<(Duration, Status)> {
        eprintln!("{name}");
        let (started, mut windows) = (Instant::now(), Vec::new());
        let second = [Phase {
            length: Duration::from_secs(1),
            per_s: self.per_s,
        }];
        let status = loop {
            windows.extend(self.lanes.open_loop(&second, Duration::MAX).await?);
            self.check().await?;
            let status = self.client.status().await?;
            if is_over(&status) {
                break status;
            }
            ensure!(
                started.elapsed() < STAGE_MAX,
                "it has not ended: {status:?}"
            );
        };
        let measure = Measure::sum(&windows).flawless()?;
        let [p50, p99, worst] = [0.5, 0.99, 1.0].map(|quantile| millis(measure.latency(quantile)));
        self.table.row([
            name.to_owned(),
            format!("{:.0} s", started.elapsed().as_secs_f64()),
            p50,
            p99,
            worst,
            times(status.fullest.map_or(1.0, |fullest| fullest.times_mean)),
            status.split_cells.to_string(),
        ]);
        Ok((measure.latency(0.99), status))
    }

    async fn check(&mut self) -> Result<()> {
        self.questions.rotate_left(CHECKS);
        for question in &self.questions[..CHECKS] {
            if let Request::Search(search) = question {
                let answer = self.client.search(search).await?;
                self.oracle.check_search(search, &answer.hits)?;
            }
        }
        let held = self.client.collection(COLLECTION).all().count().await?;
        let loaded = self.oracle.objects().len() as u64;
        ensure!(held == loaded, "{held} objects are counted, of {loaded}");
        Ok(())
    }
}

//! Offers a cluster five times what it can serve, between two calm stretches.

use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;

use super::{Subject, seconds, system};
use crate::{
    dataset::Dataset,
    lane::{Interface, Lanes},
    load::{Measure, Phase, Shape, Until, WINDOW},
    operation::Operation,
    report::{Table, figure, mebibytes, millis, verdict},
    server::{Server, System},
};

/// The peak is the better of these.
const PEAK_SHAPES: [Shape; 2] = [Shape(4, 64), Shape(16, 256)];
const OVERLOAD: f64 = 5.0;
const CALM: f64 = 0.2;
const CALM_LENGTH: Duration = Duration::from_secs(4);
/// The clients: a pool of connections, and how long a request waits for a free one.
const POOL: Shape = Shape(256, 256);
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// The number of nodes, or 1 for `serve`
    #[arg(long, default_value = "3", value_parser = system)]
    nodes: System,
    #[arg(long, default_value = "resp,sdk", value_delimiter = ',')]
    interfaces: Vec<Interface>,
    /// How long each overload lasts
    #[arg(long, default_value = "10", value_parser = seconds)]
    seconds: Duration,
    #[command(flatten)]
    subject: Subject,
}

pub async fn run(args: Args) -> Result<()> {
    let data = Dataset::fleet(args.subject.objects);
    let server = args.subject.loaded(args.nodes, &data).await?;
    server.await_idle().await;
    let mut table = Table::new([
        "Workload",
        "Peak/s",
        "Served/s",
        "Refused/s",
        "Unsent/s",
        "Served p99",
        "Of peak",
        "Resident: calm, each half",
        "Elections",
        "Normal again after",
    ]);
    for operation in [Operation::Near20, Operation::Move] {
        let requests = operation.requests(&data);
        for &interface in &args.interfaces {
            let name = format!("{}, {}", operation.name(), interface.name());
            eprintln!("{name}");
            let mut peak = 0.0;
            for shape in PEAK_SHAPES {
                let mut lanes = Lanes::open(&server, interface, &requests, shape).await?;
                let (measure, _) = server
                    .measure(&mut lanes, Until::Elapsed(CALM_LENGTH / 2))
                    .await?;
                peak = measure.flawless()?.per_s().max(peak);
            }
            let pool = Lanes::open(&server, interface, &requests, POOL).await?;
            let row = overload(&server, pool, peak, args.seconds).await?;
            table.row([name].into_iter().chain(row));
        }
    }
    println!("{table}");
    Ok(())
}

async fn overload(
    server: &Server,
    mut pool: Lanes,
    peak: f64,
    length: Duration,
) -> Result<[String; 9]> {
    let phases = [(CALM_LENGTH, CALM), (length, OVERLOAD), (CALM_LENGTH, CALM)];
    let phases = phases.map(|(length, share)| Phase {
        length,
        per_s: share * peak,
    });
    let resident = async {
        let mut peaks = Vec::new();
        for stretch in [CALM_LENGTH, length / 2, length / 2] {
            let wait = tokio::time::sleep(stretch).map(Ok);
            peaks.push(mebibytes(server.watch(wait).await?.1.resident_bytes));
        }
        Ok(peaks.join(", "))
    };
    let terms_before = terms(server).await?;
    let (windows, resident) = tokio::try_join!(pool.open_loop(&phases, PATIENCE), resident)?;
    let elections = terms(server).await? - terms_before;

    let windows_in = |length: Duration| length.div_duration_f64(WINDOW) as usize;
    let (before, rest) = windows.split_at(windows_in(CALM_LENGTH));
    let (during, after) = rest.split_at(windows_in(length));
    let during = Measure::sum(during);
    // Normal is a window without failures whose p99 is within twice that of the calm before.
    let normal = 2 * Measure::sum(before).latency(0.99);
    let is_normal = |window: &Measure| {
        window.succeeded() > 0
            && window.failed + window.unsent == 0
            && window.latency(0.99) <= normal
    };
    let recovery = after
        .iter()
        .position(is_normal)
        .map(|windows| WINDOW * windows as u32);
    let per_s = |count: u64| figure(count as f64 / length.as_secs_f64());
    let share = during.per_s() / peak;
    Ok([
        figure(peak),
        figure(during.per_s()),
        per_s(during.failed),
        per_s(during.unsent),
        millis(during.latency(0.99)),
        format!("{:.0}% ({})", 100.0 * share, verdict("80%", share >= 0.8)),
        resident,
        elections.to_string(),
        format!(
            "{} ({})",
            recovery.map_or("never".into(), millis),
            verdict("2 s", recovery.is_some_and(|time| time.as_secs() < 2))
        ),
    ])
}

/// Each election raises a shard's term.
async fn terms(server: &Server) -> Result<u64> {
    let status = server.client().await?.status().await?;
    Ok(status.shards.iter().map(|shard| shard.term).sum())
}

//! Latency at fixed rates of searches and moves, over a run that is long enough for checkpoints.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join;

use super::{Subject, seconds, system};
use crate::{
    dataset::Dataset,
    lane::{Interface, Lanes},
    load::{Measure, Phase, Shape},
    operation::Operation,
    report::{Table, figure, millis, verdict},
    server::System,
};

/// Enough connections that a request seldom waits for one.
const SHAPE: Shape = Shape(64, 256);

#[derive(clap::Args)]
pub struct Args {
    /// The number of nodes, or 1 for `serve`
    #[arg(long, default_value = "1", value_parser = system)]
    nodes: System,
    #[arg(long, default_value = "20000")]
    searches_per_s: f64,
    #[arg(long, default_value = "200000")]
    moves_per_s: f64,
    #[arg(long, default_value = "60", value_parser = seconds)]
    seconds: Duration,
    #[command(flatten)]
    subject: Subject,
}

pub async fn run(args: Args) -> Result<()> {
    let data = Dataset::fleet(args.subject.objects);
    let server = args.subject.loaded(args.nodes, &data).await?;
    let open = async |operation: Operation| {
        Lanes::open(&server, Interface::Resp, &operation.requests(&data), SHAPE).await
    };
    let (searches, moves) = (open(Operation::Near20).await?, open(Operation::Move).await?);
    let drive = async |mut lanes: Lanes, per_s| {
        let length = args.seconds;
        let windows = lanes
            .open_loop(&[Phase { length, per_s }], Duration::MAX)
            .await?;
        let mut measure = Measure::sum(&windows);
        measure.elapsed = length;
        measure.flawless()
    };
    let both = try_join(
        drive(searches, args.searches_per_s),
        drive(moves, args.moves_per_s),
    );
    let (searches, moves) = both.await?;

    let mut table = Table::new([
        &args.nodes.name(),
        "Answered/s",
        "p50",
        "p99",
        "p99.9",
        "Worst",
    ]);
    for (name, measure) in [("near20", &searches), ("move", &moves)] {
        let latencies = [0.5, 0.99, 0.999, 1.0].map(|quantile| millis(measure.latency(quantile)));
        table.row(
            [name.into(), figure(measure.per_s())]
                .into_iter()
                .chain(latencies),
        );
    }
    let under = |quantile, ms| searches.latency(quantile) < Duration::from_millis(ms);
    println!(
        "{table}\n{}. {}.",
        verdict("Search p99 under 2 ms", under(0.99, 2)),
        verdict("p99.9 under 10 ms", under(0.999, 10))
    );
    Ok(())
}

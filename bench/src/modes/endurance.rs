//! Memory and disk over a long run of moves.

use anyhow::Result;

use super::{Subject, count, system};
use crate::{
    check,
    dataset::Dataset,
    lane::{Interface, Lanes},
    load::{Shape, Until},
    operation::Operation,
    report::{Table, figure, mebibytes, times, verdict},
    server::System,
};

const ROWS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The number of nodes, or 1 for `serve`
    #[arg(long, default_value = "1", value_parser = system)]
    nodes: System,
    #[arg(long, default_value = "100000000", value_parser = count)]
    moves: usize,
    #[command(flatten)]
    subject: Subject,
}

pub async fn run(args: Args) -> Result<()> {
    let data = Dataset::fleet(args.subject.objects);
    let server = args.subject.loaded(args.nodes, &data).await?;
    let requests = Operation::Move.requests(&data);
    let mut lanes = Lanes::open(&server, Interface::Resp, &requests, Shape(4, 1024)).await?;
    let mut table = Table::new(["Moves", "Moves/s", "Peak resident", "Peak disk"]);
    let (step, mut rows) = (args.moves.div_ceil(ROWS), Vec::new());
    for row in 1..=ROWS {
        let (measure, peak) = server.watch(lanes.closed_loop(Until::Sent(step))).await?;
        table.row([
            figure((row * step) as f64),
            figure(measure.flawless()?.per_s()),
            mebibytes(peak.resident_bytes),
            mebibytes(peak.disk_bytes),
        ]);
        eprintln!("{} moves", figure((row * step) as f64));
        rows.push(peak);
    }
    check::writes(&server, Interface::Resp, &data).await?;
    server.await_idle().await;

    let (early, late) = rows.split_at(ROWS / 2);
    let [early, late] = [early, late].map(|half| half.iter().map(|peak| peak.resident_bytes).max());
    let growth = late.unwrap_or(0) as f64 / early.unwrap_or(0) as f64;
    let live_bytes = data.live_bytes() * args.nodes.replicas();
    let disk = server.disk_bytes() as f64 / live_bytes as f64;
    println!(
        "{table}\nPeak memory in the second half is {} that in the first ({}). \
         At the end the disk holds {} the {} of live data ({}).",
        times(growth),
        verdict("at most 1.1x", growth <= 1.1),
        times(disk),
        mebibytes(live_bytes),
        verdict("at most 4x", disk <= 4.0)
    );
    Ok(())
}

//! What ten times the objects cost: in a search, in memory, and in a restart after a crash.

use std::time::Duration;

use anyhow::Result;

use super::{Subject, run_resp, seconds, system};
use crate::{
    check,
    dataset::Dataset,
    lane::{Interface, Lanes},
    load::Shape,
    operation::Operation,
    report::{Table, figure, times, verdict},
    server::System,
};

#[derive(clap::Args)]
pub struct Args {
    /// The number of nodes, or 1 for `serve`
    #[arg(long, default_value = "1", value_parser = system)]
    nodes: System,
    /// How long searches are timed
    #[arg(long, default_value = "5", value_parser = seconds)]
    seconds: Duration,
    #[command(flatten)]
    subject: Subject,
}

pub async fn run(args: Args) -> Result<()> {
    let mut table = Table::new([
        "Objects",
        "near20/s",
        "CPU µs each",
        "Bytes per object",
        "Restart s",
    ]);
    let mut rows = Vec::new();
    for size in [1, 10].map(|times| times * args.subject.objects) {
        let data = Dataset::fleet(size);
        let mut server = args.subject.loaded(args.nodes, &data).await?;
        server.await_idle().await;
        let bytes = server.bytes_per_object(&data)?;
        let (near20, cpu) = run_resp(
            &server,
            &data,
            Operation::Near20,
            Shape(4, 64),
            args.seconds,
        )
        .await?;
        let cpu_us = cpu.total_s * 1e6 / near20.succeeded() as f64;

        let restart_s = server.crash_and_restart().await?.as_secs_f64();
        let requests = Operation::Near20.requests(&data);
        let mut lanes = Lanes::open(&server, Interface::Resp, &requests, Shape(1, 1)).await?;
        check::reads(&mut lanes, &requests, &data).await?;
        table.row([size as f64, near20.per_s(), cpu_us, bytes, restart_s].map(figure));
        rows.push((cpu_us, bytes, restart_s));
    }
    let (small, large) = (rows[0], rows[1]);
    println!(
        "{table}\nA search costs {} as much ({}). {}. {}.",
        times(large.0 / small.0),
        verdict("at most 1.5x", large.0 <= 1.5 * small.0),
        verdict("No more bytes per object", large.1 <= small.1),
        verdict("Restart under 10 s", large.2 < 10.0)
    );
    Ok(())
}

//! The CPU that a loaded cluster takes when nobody asks anything.

use std::time::Duration;

use anyhow::Result;

use super::{Subject, seconds, system};
use crate::{
    dataset::Dataset,
    report::{figure, verdict},
    server::System,
};

#[derive(clap::Args)]
pub struct Args {
    /// The number of nodes, or 1 for `serve`
    #[arg(long, default_value = "3", value_parser = system)]
    nodes: System,
    #[arg(long, default_value = "20", value_parser = seconds)]
    seconds: Duration,
    #[command(flatten)]
    subject: Subject,
}

pub async fn run(args: Args) -> Result<()> {
    let data = Dataset::fleet(args.subject.objects);
    let server = args.subject.loaded(args.nodes, &data).await?;
    server.await_idle().await;
    let before = server.cpu();
    tokio::time::sleep(args.seconds).await;
    let percent = 100.0 * server.cpu().since(before).total_s / args.seconds.as_secs_f64();
    println!(
        "Idle, {}: all processes together take {}% of a core ({}).",
        args.nodes.name(),
        figure(percent),
        verdict("under 3%", percent < 3.0)
    );
    Ok(())
}

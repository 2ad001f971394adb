//! The inputs of a sizing model: CPU per request on the router and on the nodes, and fan-out.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result};
use nearby_client::{Client, Search};

use super::{Subject, count, run_resp, seconds};
use crate::{
    dataset::Dataset,
    load::Shape,
    operation::Operation,
    report::{NONE, Table, figure},
    request::Request,
    server::System,
};

const WORKLOADS: [(Operation, Shape); 6] = [
    (Operation::Near20, Shape(4, 64)),
    (Operation::Nearest(20), Shape(4, 64)),
    (Operation::All300, Shape(4, 64)),
    (Operation::Get, Shape(4, 64)),
    (Operation::Move, Shape(4, 1024)),
    (Operation::Jump, Shape(4, 1024)),
];
const EXPLAINED: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// The sizes of cluster
    #[arg(long, default_value = "3,5,9", value_delimiter = ',', value_parser = count)]
    nodes: Vec<usize>,
    /// How long each workload is timed
    #[arg(long, default_value = "3", value_parser = seconds)]
    seconds: Duration,
    #[command(flatten)]
    subject: Subject,
}

pub async fn run(args: Args) -> Result<()> {
    let data = Dataset::fleet(args.subject.objects);
    let mut table = Table::new([
        "Nodes",
        "Workload",
        "Requests/s",
        "Router CPU µs",
        "Nodes' CPU µs",
        "Shards asked",
        "Nodes asked",
    ]);
    for &nodes in &args.nodes {
        let server = args.subject.loaded(System::Cluster(nodes), &data).await?;
        server.await_idle().await;
        let client = server.client().await?;
        for (operation, shape) in WORKLOADS {
            let (measure, cpu) = run_resp(&server, &data, operation, shape, args.seconds).await?;
            let each_us = |cpu_s: f64| figure(cpu_s * 1e6 / measure.succeeded() as f64);
            let fan_out = fan_out(&client, &operation.requests(&data)).await?;
            let row = [
                nodes.to_string(),
                format!("{} {shape}", operation.name()),
                figure(measure.per_s()),
                each_us(cpu.front_s),
                each_us(cpu.total_s - cpu.front_s),
            ];
            let fan_out = fan_out.map_or([NONE, NONE].map(String::from), |means| means.map(figure));
            table.row(row.into_iter().chain(fan_out));
        }
    }
    println!("{table}");
    Ok(())
}

/// The mean number of questions to shards, and of nodes that they go to, if these are searches.
async fn fan_out(client: &Client, requests: &[Request]) -> Result<Option<[f64; 2]>> {
    let (mut shards, mut nodes) = (0, 0);
    for request in &requests[..EXPLAINED] {
        let Request::Search(search) = request else {
            return Ok(None);
        };
        let search = Search {
            explain: true,
            ..Search::clone(search)
        };
        let asked = client
            .search(&search)
            .await?
            .explanation
            .context("no explanation")?
            .asked;
        shards += asked.len();
        nodes += asked
            .iter()
            .map(|asked| &asked.node)
            .collect::<HashSet<_>>()
            .len();
    }
    Ok(Some(
        [shards, nodes].map(|total| total as f64 / EXPLAINED as f64),
    ))
}

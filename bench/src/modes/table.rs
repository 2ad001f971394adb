//! The headline table: every workload on the fleet, against nearby and its peers, one at a time.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::{Subject, seconds};
use crate::{
    chart::{self, Bar},
    check,
    dataset::Dataset,
    lane::{Interface, Lanes},
    load::{Measure, Shape, Until},
    operation::Operation,
    report::{NONE, Table, figure, millis, times, verdict},
    server::{Cpu, LOAD_SHAPE, Server, System},
};

/// In the order that they run, which has the reads before any object moves.
const WORKLOADS: [Workload; 10] = [
    Workload(Operation::Load, LOAD_SHAPE, Some([2.0, 0.7])),
    Workload(Operation::Near20, Shape(32, 1), Some([70.0, 35.0])),
    Workload(Operation::Near20, Shape(4, 64), Some([220.0, 100.0])),
    Workload(Operation::All300, Shape(4, 64), Some([6.0, 3.0])),
    Workload(Operation::Sparse, Shape(4, 64), Some([12.0, 6.0])),
    Workload(Operation::Empty, Shape(4, 64), None),
    Workload(Operation::Get, Shape(4, 64), Some([3.0, 1.0])),
    Workload(Operation::Move, Shape(32, 1), Some([1.5, 0.5])),
    Workload(Operation::Move, Shape(4, 256), Some([4.0, 1.5])),
    Workload(Operation::Move, Shape(4, 4096), None),
];

#[derive(clap::Args)]
pub struct Args {
    /// The servers to measure [default: nearby, and every peer on the path]
    #[arg(long, value_delimiter = ',')]
    targets: Vec<Target>,
    /// Only the workloads that start so, such as near20,move-4x256 [default: all]
    #[arg(long, value_delimiter = ',', value_parser = workload_prefix)]
    workloads: Vec<String>,
    /// How long each workload is timed
    #[arg(long, default_value = "3", value_parser = seconds)]
    seconds: Duration,
    /// Also draw the rates in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(flatten)]
    subject: Subject,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Target {
    Serve,
    Cluster,
    ServeSdk,
    ClusterSdk,
    Valkey,
    Redis,
    Tile38,
    Postgis,
}

/// The last field has the ratios to Valkey that `serve` and three nodes aim for.
#[derive(Clone, Copy)]
struct Workload(Operation, Shape, Option<[f64; 2]>);

struct Column {
    target: Target,
    /// By workload.
    cells: Vec<Option<(Measure, Cpu)>>,
    bytes_per_object: Option<f64>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut targets = args.targets.clone();
    if targets.is_empty() {
        let present = |t: &&Target| t.system().is_nearby() || t.system().installed().is_some();
        targets.extend(Target::value_variants().iter().filter(present));
    }
    let chosen = |workload: &Workload| {
        let chooses = |prefix: &String| workload.flag().starts_with(prefix);
        workload.0 == Operation::Load
            || args.workloads.is_empty()
            || args.workloads.iter().any(chooses)
    };
    let workloads = Vec::from_iter(WORKLOADS.into_iter().filter(chosen));
    let data = Dataset::fleet(args.subject.objects);
    let mut columns = Vec::new();
    for target in targets {
        let column = measure(target, &workloads, &data, &args).await;
        columns.push(column.with_context(|| target.name())?);
    }

    println!(
        "{} objects. Every server's answers agreed with a scan.\n",
        figure(data.size() as f64)
    );
    for (_, version) in columns
        .iter()
        .filter_map(|column| column.target.system().installed())
    {
        println!("- {version}");
    }
    println!("\n{}", rates(&workloads, &columns));
    if let Some(valkey) = columns
        .iter()
        .find(|column| column.target == Target::Valkey)
        && columns
            .iter()
            .any(|column| matches!(column.target, Target::Serve | Target::Cluster))
    {
        println!("{}", ratios(&workloads, &columns, valkey));
    }
    println!("{}", details(&workloads, &columns));
    if let Some(path) = args.chart {
        let title = format!(
            "Requests per second, {} objects",
            figure(data.size() as f64)
        );
        fs::write(path, chart::svg(&title, &panels(&workloads, &columns))?)?;
    }
    Ok(())
}

async fn measure(
    target: Target,
    workloads: &[Workload],
    data: &Dataset,
    args: &Args,
) -> Result<Column> {
    let (system, interface) = (target.system(), target.interface());
    let mut server = Server::start(system, &args.subject.setup).await?;
    let mut cells = vec![server.load(interface, data).await?];
    eprintln!("{}: loaded", target.name());
    server.await_idle().await;
    // PostGIS keeps its data in files and shared memory, which is not comparable.
    let bytes_per_object = (system != System::PostGis).then_some(server.bytes_per_object(data)?);
    for workload in &workloads[1..] {
        let Workload(operation, shape, _) = *workload;
        // Its last batch alone would take PostGIS many seconds.
        if system == System::PostGis && shape.1 > LOAD_SHAPE.1 {
            cells.push(None);
            continue;
        }
        let requests = operation.requests(data);
        let mut lanes = Lanes::open(&server, interface, &requests, shape).await?;
        check::reads(&mut lanes, &requests, data).await?;
        let (measure, cpu) = server
            .measure(&mut lanes, Until::Elapsed(args.seconds))
            .await?;
        eprintln!(
            "{}: {}: {}/s",
            target.name(),
            workload.name(),
            figure(measure.per_s())
        );
        cells.push(Some((measure.flawless().context(workload.name())?, cpu)));
    }
    check::writes(&server, interface, data).await?;
    Ok(Column {
        target,
        cells,
        bytes_per_object,
    })
}

fn rates(workloads: &[Workload], columns: &[Column]) -> Table {
    let row = |title: String, cell: &dyn Fn(&Column) -> Option<String>| {
        let cells = columns
            .iter()
            .map(|column| cell(column).unwrap_or(NONE.into()));
        Vec::from_iter([title].into_iter().chain(cells))
    };
    let mut table = Table::new(row("Requests/s".into(), &|column| {
        Some(column.target.name())
    }));
    for (at, workload) in workloads.iter().enumerate() {
        table.row(row(workload.name(), &|column| column.per_s(at).map(figure)));
    }
    table.row(row("bytes per object".into(), &|column| {
        column.bytes_per_object.map(figure)
    }));
    table
}

fn ratios(workloads: &[Workload], columns: &[Column], valkey: &Column) -> Table {
    let mut rows = vec![vec!["Against Valkey".to_owned()]];
    rows.extend(workloads.iter().map(|workload| vec![workload.name()]));
    rows.push(vec!["bytes per object".into()]);
    for column in columns {
        let aim = match column.target {
            Target::Serve => 0,
            Target::Cluster => 1,
            _ => continue,
        };
        rows[0].extend([column.target.name(), "Target".into()]);
        for (at, Workload(.., aims)) in workloads.iter().enumerate() {
            let ratio = column
                .per_s(at)
                .zip(valkey.per_s(at))
                .map_or(f64::NAN, |(a, b)| a / b);
            let aim = aims.map(|aims| verdict(format_args!("{}x", aims[aim]), ratio >= aims[aim]));
            rows[at + 1].extend([times(ratio), aim.unwrap_or(NONE.into())]);
        }
        let bytes = column.bytes_per_object.zip(valkey.bytes_per_object);
        let ratio = bytes.map_or(f64::NAN, |(a, b)| a / b);
        rows[workloads.len() + 1].extend([times(ratio), verdict("at most 1x", ratio <= 1.0)]);
    }
    let mut table = Table::new(rows.remove(0));
    rows.into_iter().for_each(|row| table.row(row));
    table
}

fn details(workloads: &[Workload], columns: &[Column]) -> Table {
    let mut table = Table::new([
        "Workload",
        "Server",
        "Per CPU-second",
        "Cores",
        "p50",
        "p99",
    ]);
    for (at, workload) in workloads.iter().enumerate() {
        for column in columns {
            let Some((measure, cpu)) = &column.cells[at] else {
                continue;
            };
            table.row([
                workload.name(),
                column.target.name(),
                figure(measure.succeeded() as f64 / cpu.total_s),
                format!("{:.2}", cpu.total_s / measure.elapsed.as_secs_f64()),
                millis(measure.latency(0.5)),
                millis(measure.latency(0.99)),
            ]);
        }
    }
    table
}

/// The workloads that have a target, without the SDK's columns.
fn panels(workloads: &[Workload], columns: &[Column]) -> Vec<(String, Vec<Bar>)> {
    let panel = |(at, workload): (usize, &Workload)| {
        let columns = columns
            .iter()
            .filter(|column| column.target.interface() != Interface::Sdk);
        let bars = columns.filter_map(|column| {
            let ours = column.target.system().is_nearby();
            Some(Bar {
                label: format!(
                    "{}{}",
                    if ours { "nearby " } else { "" },
                    column.target.name()
                ),
                per_s: column.per_s(at)?,
                ours,
            })
        });
        workload.2.map(|_| (workload.name(), bars.collect()))
    };
    let mut panels = Vec::from_iter(workloads.iter().enumerate().filter_map(panel));
    panels.rotate_left(1);
    panels
}

impl Column {
    fn per_s(&self, workload: usize) -> Option<f64> {
        self.cells[workload]
            .as_ref()
            .map(|(measure, _)| measure.per_s())
    }
}

impl Target {
    fn system(self) -> System {
        match self {
            Self::Serve | Self::ServeSdk => System::Serve,
            Self::Cluster | Self::ClusterSdk => System::Cluster(3),
            Self::Valkey => System::Valkey,
            Self::Redis => System::Redis,
            Self::Tile38 => System::Tile38,
            Self::Postgis => System::PostGis,
        }
    }

    fn interface(self) -> Interface {
        match self {
            Self::ServeSdk | Self::ClusterSdk => Interface::Sdk,
            _ => self.system().interface(),
        }
    }

    fn name(self) -> String {
        match self.interface() {
            Interface::Sdk => self.system().name() + ", SDK",
            _ => self.system().name(),
        }
    }
}

impl Workload {
    fn name(self) -> String {
        format!("{} {}", self.0.name(), self.1)
    }

    fn flag(self) -> String {
        self.name().replace(' ', "-").replace('×', "x")
    }
}

fn workload_prefix(text: &str) -> Result<String, String> {
    let flags = WORKLOADS.map(Workload::flag);
    match flags.iter().any(|flag| flag.starts_with(text)) {
        true => Ok(text.into()),
        false => Err(format!("the workloads are {}", flags.join(", "))),
    }
}

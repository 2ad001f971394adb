//! The headline table: every workload on the fleet, against nearby and its peers.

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
    server::{LOAD_SHAPE, Server, System},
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

/// The servers take this many turns at a workload, so that a change in the machine's speed meets all.
const TURNS: u32 = 5;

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
    server: Server,
    /// By workload, with the server's seconds of CPU.
    cells: Vec<Option<(Measure, f64)>>,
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
        let column = Column::load(target, &data, &args).await;
        columns.push(column.with_context(|| target.name())?);
    }
    for &workload in &workloads[1..] {
        let measured = measure(workload, &mut columns, &data, args.seconds).await;
        measured.with_context(|| workload.name())?;
    }
    for Column { target, server, .. } in &columns {
        let checked = check::writes(server, target.interface(), &data).await;
        checked.with_context(|| target.name())?;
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

/// Adds a cell to each column.
async fn measure(
    workload: Workload,
    columns: &mut [Column],
    data: &Dataset,
    length: Duration,
) -> Result<()> {
    let Workload(operation, shape, _) = workload;
    let requests = operation.requests(data);
    let mut entrants = Vec::new();
    for column in columns {
        // Its last batch alone would take PostGIS many seconds.
        if column.target == Target::Postgis && shape.1 > LOAD_SHAPE.1 {
            column.cells.push(None);
            continue;
        }
        let mut lanes =
            Lanes::open(&column.server, column.target.interface(), &requests, shape).await?;
        let checked = check::reads(&mut lanes, &requests, data).await;
        checked.with_context(|| column.target.name())?;
        entrants.push((column, lanes, Vec::new(), 0.0));
    }
    for _ in 0..TURNS {
        for (column, lanes, measures, cpu_s) in &mut entrants {
            let turn = column.server.measure(lanes, Until::Elapsed(length / TURNS));
            let (measure, cpu) = turn.await.with_context(|| column.target.name())?;
            measures.push(measure);
            *cpu_s += cpu.total_s;
        }
    }
    for (column, _, measures, cpu_s) in entrants {
        let name = column.target.name();
        let measure = Measure::sum(&measures).flawless().context(name.clone())?;
        eprintln!("{name}: {}: {}/s", workload.name(), figure(measure.per_s()));
        column.cells.push(Some((measure, cpu_s)));
    }
    Ok(())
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
            let Some((measure, cpu_s)) = &column.cells[at] else {
                continue;
            };
            table.row([
                workload.name(),
                column.target.name(),
                figure(measure.succeeded() as f64 / cpu_s),
                format!("{:.2}", cpu_s / measure.elapsed.as_secs_f64()),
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
    /// Starts the server, and times the first workload.
    async fn load(target: Target, data: &Dataset, args: &Args) -> Result<Self> {
        let mut server = Server::start(target.system(), &args.subject.setup).await?;
        let load = server.load(target.interface(), data).await?;
        eprintln!("{}: loaded", target.name());
        server.await_idle().await;
        // PostGIS keeps its data in files and shared memory, which is not comparable.
        let bytes_per_object =
            (target != Target::Postgis).then_some(server.bytes_per_object(data)?);
        Ok(Self {
            target,
            server,
            cells: vec![load.map(|(measure, cpu)| (measure, cpu.total_s))],
            bytes_per_object,
        })
    }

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

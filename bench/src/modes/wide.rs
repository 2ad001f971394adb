//! Every operation through every interface, with and without TLS, and on untuned inputs.
//!
//! The fleet is tried through all interfaces, and the other inputs through a few.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::{Subject, seconds, system};
use crate::{
    check,
    dataset::Dataset,
    lane::{Interface, Lanes, Unsupported},
    load::{Shape, Until},
    operation::Operation::{self, *},
    report::{NONE, Table, figure},
    server::{Server, System},
};

const READS: [Operation; 9] = [
    Near20,
    All300,
    Nearest(1),
    Nearest(100),
    Nearest(10_000),
    Count,
    Get,
    Distance,
    Scan,
];
const WRITES: [Operation; 3] = [Move, Recreate, Jump];
/// Requests in flight. Pipelining is left out, since most of the interfaces have none.
const SHAPE: Shape = Shape(32, 1);

#[derive(clap::Args)]
pub struct Args {
    /// The number of nodes, or 1 for `serve`
    #[arg(long, default_value = "3", value_parser = system)]
    nodes: System,
    /// The interfaces to try on the fleet [default: all]
    #[arg(long, value_delimiter = ',')]
    interfaces: Vec<Interface>,
    /// The inputs to try [default: all]
    #[arg(long, value_delimiter = ',')]
    inputs: Vec<Input>,
    /// The interfaces to try on the other inputs
    #[arg(long, value_delimiter = ',', default_value = "resp,sdk")]
    input_interfaces: Vec<Interface>,
    /// One more input: a gzipped CSV file with lat and lon columns
    #[arg(long, value_name = "FILE")]
    places: Option<PathBuf>,
    /// How long each cell is timed
    #[arg(long, default_value = "0.4", value_parser = seconds)]
    seconds: Duration,
    #[command(flatten)]
    subject: Subject,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Input {
    Fleet,
    FleetOverTls,
    /// 100 objects
    Tiny,
    /// Ten objects each
    SmallCollections,
    Globe,
    /// 200 bytes each, on a fifth of the objects
    LongIds,
    /// 4 KiB each, on a fiftieth of the objects
    LargeAttributes,
}

pub async fn run(mut args: Args) -> Result<()> {
    if args.interfaces.is_empty() {
        args.interfaces = Interface::value_variants().into();
    }
    if args.inputs.is_empty() {
        args.inputs = Input::value_variants().into();
    }
    let titles = ["Input", "Interface"].map(String::from).into_iter();
    let mut table = Table::new(titles.chain(READS.iter().chain(&WRITES).map(|each| each.name())));
    let size = args.subject.objects;
    for input in args.inputs.clone() {
        let (data, interfaces) = match input {
            Input::Fleet | Input::FleetOverTls => (Dataset::fleet(size), &args.interfaces),
            Input::Tiny => (Dataset::fleet(100), &args.input_interfaces),
            Input::SmallCollections => (Dataset::small_collections(size), &args.input_interfaces),
            Input::Globe => (Dataset::globe(size), &args.input_interfaces),
            Input::LongIds => (Dataset::long_ids(size.div_ceil(5)), &args.input_interfaces),
            Input::LargeAttributes => (
                Dataset::large_attributes(size.div_ceil(50)),
                &args.input_interfaces,
            ),
        };
        args.subject.setup.tls = input == Input::FleetOverTls;
        let name = input.to_possible_value().expect("none is skipped");
        rows(&args, name.get_name(), &data, interfaces, &mut table).await?;
    }
    if let Some(path) = &args.places {
        args.subject.setup.tls = false;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        rows(
            &args,
            &name,
            &Dataset::from_file(path)?,
            &args.input_interfaces,
            &mut table,
        )
        .await?;
    }
    println!(
        "Requests/s with {} in flight, {}.\n\n{table}",
        SHAPE.0,
        args.nodes.name()
    );
    Ok(())
}

async fn rows(
    args: &Args,
    input: &str,
    data: &Dataset,
    interfaces: &[Interface],
    table: &mut Table,
) -> Result<()> {
    let server = args.subject.loaded(args.nodes, data).await?;
    server.await_idle().await;
    let titles = |interface: &Interface| vec![input.to_owned(), interface.name().into()];
    let mut rows = Vec::from_iter(interfaces.iter().map(titles));
    for operation in READS.into_iter().chain(WRITES) {
        // A cell is short, so it needs only the start of the list.
        let requests = operation
            .requests(data)
            .iter()
            .take(50_000)
            .cloned()
            .collect();
        for (row, &interface) in rows.iter_mut().zip(interfaces) {
            let cell = async {
                let mut lanes = Lanes::open(&server, interface, &requests, SHAPE).await?;
                check::reads(&mut lanes, &requests[..3], data).await?;
                cell(&server, &mut lanes, args.seconds).await
            };
            let what = format!("{input}, {}, {}", interface.name(), operation.name());
            let cell = match cell.await {
                Err(error) if error.is::<Unsupported>() => NONE.into(),
                cell => cell.with_context(|| what.clone())?,
            };
            eprintln!("{what}: {cell}");
            row.push(cell);
        }
    }
    rows.into_iter().for_each(|row| table.row(row));
    Ok(())
}

async fn cell(server: &Server, lanes: &mut Lanes, length: Duration) -> Result<String> {
    let (measure, _) = server.measure(lanes, Until::Elapsed(length)).await?;
    Ok(match &measure.first_error {
        None => figure(measure.per_s()),
        Some(error) => {
            eprintln!("{error}");
            format!("{} ({} failed)", figure(measure.per_s()), measure.failed)
        }
    })
}

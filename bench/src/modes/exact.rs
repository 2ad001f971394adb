//! Imports real places into a cluster on each grid, and compares random searches with a scan.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use futures::{StreamExt, TryStreamExt, stream};
use nearby_client::{Client, Object, Point, Search, Select, Tally};
use rand::{Rng, RngExt};

use crate::{
    fleet,
    lane::Interface,
    oracle::{Kind, Oracle},
    report::Table,
    server::{Server, Setup, System},
};

const GRIDS: [&str; 2] = ["h3:4", "geohash:4"];
/// A search with more matches gets a limit, but for one in [`WHOLE_ONE_IN`].
const WHOLE_HITS_MAX: u64 = 5000;
const WHOLE_ONE_IN: u32 = 200;
const SEARCHES_AT_ONCE: usize = 12;
/// Answers are checked on the thread that waits for the others.
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    /// Gzipped CSV files with the columns id, lat and lon
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Searches by radius, by box and for the nearest, from a point and from an object, each.
    /// Other areas get a tenth of this
    #[arg(long, default_value = "10000")]
    searches: usize,
    #[arg(long, default_value = "1")]
    seed: u64,
    #[command(flatten)]
    setup: Setup,
}

pub async fn run(args: Args) -> Result<()> {
    let mut servers = Vec::new();
    for grid in GRIDS {
        let mut setup = args.setup.clone();
        setup.server_flags += &format!(" --grid {grid}");
        let server = Server::start(System::Cluster(3), &setup).await?;
        servers.push((server.client().await?.with_timeout(TIMEOUT), server));
    }
    let rng = &mut fleet::rng(args.seed);
    let mut table = Table::new(["File", "Kind", "From", "Searches", "Hits", "Longest answer"]);
    for (number, file) in args.files.iter().enumerate() {
        let collection = format!("file{number}");
        let oracle = Oracle::new(&collection, read(file)?);
        for (_, server) in &servers {
            let mut import = Command::new(server.binary());
            import.args(["import", &collection]).arg(file);
            import.args(["--server", &server.address(Interface::Sdk).to_string()]);
            ensure!(import.status()?.success(), "the import failed");
        }
        let clients = Vec::from_iter(servers.iter().map(|server| &server.0));
        for (kind, from_object) in Kind::ALL.into_iter().flat_map(|k| [(k, false), (k, true)]) {
            let is_main = matches!(kind, Kind::Radius | Kind::Box | Kind::Nearest);
            let searches = args.searches / if is_main { 1 } else { 10 };
            let from = if from_object { "object" } else { "point" };
            eprintln!("{}: {kind:?} from each {from}", file.display());
            let (mut hits, mut longest) = (0, 0);
            let seeds = stream::iter(0..searches).map(|_| fleet::rng(rng.random()));
            let mut compared = seeds
                .map(|rng| compare(&oracle, &clients, kind, from_object, rng))
                .buffer_unordered(SEARCHES_AT_ONCE);
            while let Some(found) = compared.try_next().await? {
                (hits, longest) = (hits + found, longest.max(found));
            }
            let name = file.file_name().unwrap_or_default().display().to_string();
            let figures = [searches, hits, longest].map(|figure| figure.to_string());
            table.row(
                [name, format!("{kind:?}"), from.into()]
                    .into_iter()
                    .chain(figures),
            );
        }
    }
    println!(
        "{table}\nEvery answer equals a scan, on {}.",
        GRIDS.join(" and ")
    );
    Ok(())
}

/// Runs one random search on every cluster, and gives the number of its hits.
async fn compare(
    oracle: &Oracle,
    clients: &[&Client],
    kind: Kind,
    from_object: bool,
    mut rng: impl Rng,
) -> Result<usize> {
    let query = oracle.query(kind, from_object, &mut rng);
    let tally = Tally {
        query: query.clone(),
        ..Tally::default()
    };
    let is_whole = kind != Kind::Nearest
        && (rng.random_ratio(1, WHOLE_ONE_IN)
            || clients[0].tally(&tally).await?.total() <= WHOLE_HITS_MAX);
    let search = Search {
        query,
        limit: (!is_whole).then(|| 3000f64.powf(rng.random()) as u32),
        select: Select::None,
        ..Search::default()
    };
    let answers = clients.iter().map(|client| client.search(&search));
    let mut answers = futures::future::try_join_all(answers).await?;
    for hit in answers.iter_mut().flat_map(|answer| &mut answer.hits) {
        hit.written_at_ms = 0;
    }
    oracle.check_search(&search, &answers[0].hits)?;
    let agree = answers.iter().all(|other| other.hits == answers[0].hits);
    ensure!(agree, "the grids disagree on {search:?}");
    Ok(answers[0].hits.len())
}

/// Reads the file without the importer, which is under test too.
fn read(path: &Path) -> Result<Vec<Object>> {
    let file = File::open(path).with_context(|| format!("opening {}", path.display()))?;
    let mut rows = csv::Reader::from_reader(GzDecoder::new(file));
    let header = rows.headers()?;
    let column = |name| header.iter().position(|title| title == name).context(name);
    let (id, lat, lon) = (column("id")?, column("lat")?, column("lon")?);
    let object = |row: csv::Result<csv::StringRecord>| {
        let row = row?;
        let point = Point::new(row[lat].parse()?, row[lon].parse()?)?;
        Ok(Object::new(row[id].into(), point, 0))
    };
    rows.records().map(object).collect()
}

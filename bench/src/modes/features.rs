//! What filters, polygons, heatmaps and expiry cost on the fleet, through the SDK.

use std::{
    f64::consts::TAU,
    fs,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use nearby_client::{Area, Client, Point, Query, Region, Search, Tally, Write, attr};
use rand::RngExt;

use super::{Subject, seconds, system};
use crate::{
    dataset::{COLLECTION, Dataset},
    fleet::{self, shift},
    lane::{Interface, Lanes},
    load::{Shape, Until},
    operation::Operation,
    report::{NONE, Table, figure, mebibytes, millis, times, verdict},
    request::Request,
    server::{Server, System},
};

const SHAPE: Shape = Shape(4, 64);
/// Each zone has 40 corners, 400 to 1,000 m from a busy place.
const ZONES: usize = 1000;
const ZONE_CORNERS: u32 = 40;
/// As many zones are compared between the two servers.
const ZONES_CHECKED: usize = 100;
const ZONE_CONNECTIONS: usize = 32;
/// Long enough to give every object its expiry before the first is due.
const EXPIRY_AFTER: Duration = Duration::from_secs(8);
const EXPIRY_WATCH: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// The number of nodes, or 1 for `serve`
    #[arg(long, default_value = "1", value_parser = system)]
    nodes: System,
    /// How long each workload is timed
    #[arg(long, default_value = "3", value_parser = seconds)]
    seconds: Duration,
    #[command(flatten)]
    subject: Subject,
}

pub async fn run(args: Args) -> Result<()> {
    let data = Dataset::fleet(args.subject.objects);
    let mut server = Server::start(args.nodes, &args.subject.setup).await?;
    let client = server.client().await?.with_timeout(Duration::from_secs(30));
    let fleet = client.collection(COLLECTION);
    let writes = data.objects.iter().enumerate().map(|(n, (key, point))| {
        let status = if n % 10 == 0 { "free" } else { "busy" };
        let put = fleet.put(&key.id, *point).attribute("status", status);
        put.attribute("seats", 2 + n as u32 % 6).build()
    });
    write_all(&client, writes.collect::<Result<_, _>>()?).await?;
    server.await_nearby_settled().await?;
    server.await_idle().await;

    let mut table = Table::new(["Workload", "Result", "Target"]);
    filters(&args, &server, &data, &mut table).await?;
    heatmaps(&client, data.size(), &mut table).await?;
    polygons(&args, &server, &data, &mut table).await?;
    expiry(&server, &client, &data, &mut table).await?;
    println!("{table}");
    Ok(())
}

async fn filters(args: &Args, server: &Server, data: &Dataset, table: &mut Table) -> Result<()> {
    let near20 = Operation::Near20.requests(data);
    let filtered = |status: &str| {
        let filter = Some(Arc::new(attr("status").eq(status)));
        Vec::from_iter(near20.iter().filter_map(|request| {
            let Request::Search(search) = request else {
                return None;
            };
            let mut search = Search::clone(search);
            search.query.filter = filter.clone();
            Some(search)
        }))
    };
    let plain = per_s(args, server, &near20, SHAPE).await?;
    table.row(["near20".into(), figure(plain) + "/s", NONE.into()]);
    let tenth = per_s(args, server, &requests(filtered("free")), SHAPE).await?;
    table.row([
        "near20, 10% pass".into(),
        format!("{}/s, {} the cost", figure(tenth), times(plain / tenth)),
        verdict("at most 3x", plain <= 3.0 * tenth),
    ]);
    let mut hopeless = filtered("flying");
    let mut boundless = hopeless.remove(0);
    let none = per_s(args, server, &requests(hopeless), SHAPE).await?;
    table.row(["near20, none pass".into(), figure(none) + "/s", NONE.into()]);

    boundless.query.region = Region::Everywhere;
    let client = server.client().await?;
    let took = median(async || {
        ensure!(client.search(&boundless).await?.hits.is_empty());
        Ok(())
    })
    .await?;
    table.row([
        "nearest 20 with no radius, none pass".into(),
        millis(took),
        NONE.into(),
    ]);
    Ok(())
}

async fn heatmaps(client: &Client, objects: usize, table: &mut Table) -> Result<()> {
    let grouped = Some("status");
    for (grid, group_by) in [
        ("h3:5", None),
        ("h3:7", None),
        ("h3:8", None),
        ("h3:7", grouped),
        ("geohash:5", None),
        ("s2:12", None),
    ] {
        let tally = Tally {
            query: Query::all(COLLECTION),
            grid: Some(grid.parse()?),
            group_by: group_by.map(Into::into),
        };
        let counts = client.tally(&tally).await?;
        ensure!(
            counts.total() == objects as u64,
            "{grid} counts {}",
            counts.total()
        );
        let took = median(async || Ok(client.tally(&tally).await.map(drop)?)).await?;
        table.row([
            format!("heatmap, {grid}{}", group_by.map_or("", |_| " by status")),
            format!(
                "{}, {} bins",
                millis(took),
                figure(counts.bins.len() as f64)
            ),
            verdict("under 100 ms", took < Duration::from_millis(100)),
        ]);
    }
    Ok(())
}

async fn polygons(args: &Args, server: &Server, data: &Dataset, table: &mut Table) -> Result<()> {
    let rng = &mut fleet::rng(5);
    let mut zones = Vec::new();
    for (_, point) in data.objects.iter().take(ZONES) {
        let centre = shift(*point, 100.0, rng);
        let corner = |corner| {
            let (east, north) = (TAU * f64::from(corner) / f64::from(ZONE_CORNERS)).sin_cos();
            let degrees = rng.random_range(400.0..1000.0) / 111_195.0;
            let east = east / centre.lat().to_radians().cos();
            Point::new(
                centre.lat() + north * degrees,
                centre.lon() + east * degrees,
            )
        };
        let mut ring = (0..ZONE_CORNERS)
            .map(corner)
            .collect::<Result<Vec<_>, _>>()?;
        ring.push(ring[0]);
        zones.push(ring);
    }
    let search = |ring: &Vec<Point>| {
        let region = Region::Area(Area::polygon(vec![vec![ring.clone()]])?);
        let query = Query {
            region,
            ..Query::all(COLLECTION)
        };
        Ok(Search {
            query,
            select: nearby_client::Select::None,
            ..Search::default()
        })
    };
    let searches = zones.iter().map(search).collect::<Result<Vec<_>>>()?;
    let checked = &searches[..searches.len().min(ZONES_CHECKED)];
    let answers = server.client().await?.search_many(checked).await;
    let counts = answers.into_iter().map(|found| Ok(found?.hits.len()));
    let counts = counts.collect::<Result<Vec<_>>>()?;
    let ours = per_s(
        args,
        server,
        &requests(searches),
        Shape(ZONE_CONNECTIONS, 1),
    )
    .await?;

    let name = format!(
        "polygon, {} hits",
        counts.iter().sum::<usize>() / counts.len()
    );
    if System::PostGis.installed().is_none() {
        table.row([
            name,
            figure(ours) + "/s",
            "PostGIS is not on the path".into(),
        ]);
        return Ok(());
    }
    let theirs = postgis_per_s(args, data, &zones, &counts).await?;
    table.row([
        name,
        format!(
            "{}/s, {} PostGIS's {}/s",
            figure(ours),
            times(ours / theirs),
            figure(theirs)
        ),
        verdict("at least 5x", ours >= 5.0 * theirs),
    ]);
    Ok(())
}

/// PostGIS at its best: planar geometry, clustered by its index, stored zones and unsorted hits.
async fn postgis_per_s(
    args: &Args,
    data: &Dataset,
    zones: &[Vec<Point>],
    counts: &[usize],
) -> Result<f64> {
    const INSIDE: &str = "FROM zones JOIN places ON ST_Covers(zone, at)";
    let mut server = Server::start(System::PostGis, &args.subject.setup).await?;
    server.load(Interface::Postgres, data).await?;
    let run = |sql: &str| server.sql(sql, |_| Ok(()));
    run(
        "CREATE TABLE places AS SELECT id, at::geometry FROM objects;
         CREATE INDEX tree ON places USING gist (at); CLUSTER places USING tree;
         CREATE TABLE zones (n int PRIMARY KEY, zone geometry)",
    )?;
    server.sql("COPY zones FROM STDIN", |rows| {
        for (n, ring) in zones.iter().enumerate() {
            let corners =
                Vec::from_iter(ring.iter().map(|at| format!("{} {}", at.lon(), at.lat())));
            writeln!(rows, "{n}\tSRID=4326;POLYGON(({}))", corners.join(","))?;
        }
        Ok(rows.flush()?)
    })?;
    run("VACUUM ANALYZE")?;
    run("CHECKPOINT")?;
    let found = run(&format!(
        "SELECT count(*) {INSIDE} WHERE n < {} GROUP BY n ORDER BY n",
        counts.len()
    ))?;
    let found = found
        .lines()
        .map(str::parse)
        .collect::<Result<Vec<usize>, _>>()?;
    ensure!(
        found == counts,
        "PostGIS counts {found:?}, and nearby {counts:?}"
    );

    let script = tempfile::NamedTempFile::new()?;
    let last = zones.len() - 1;
    fs::write(
        &script,
        format!(
            "\\set n random(0, {last})\nSELECT id, ST_Y(at), ST_X(at) {INSIDE} WHERE n = :n;\n"
        ),
    )?;
    let (postgres, _) = System::PostGis.installed().context("PostGIS has gone")?;
    let flags = format!(
        "-n -M prepared -U postgres -h 127.0.0.1 -p {} -c {ZONE_CONNECTIONS} -T {} -f",
        server.address(Interface::Postgres).port(),
        args.seconds.as_secs().max(1),
    );
    let mut pgbench = Command::new(postgres.with_file_name("pgbench"));
    let output = pgbench
        .args(flags.split(' '))
        .arg(script.path())
        .arg("postgres")
        .output()?;
    let report = String::from_utf8(output.stdout)?;
    let rate = report
        .split_once("tps = ")
        .and_then(|(_, rest)| rest.split(' ').next());
    Ok(rate
        .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?
        .parse()?)
}

/// Gives every object the same moment of expiry, and works on another collection across it.
async fn expiry(server: &Server, client: &Client, data: &Dataset, table: &mut Table) -> Result<()> {
    let (fleet, due) = (client.collection(COLLECTION), Instant::now() + EXPIRY_AFTER);
    for objects in data.objects.chunks(10_000) {
        let ttl = due
            .checked_duration_since(Instant::now())
            .context("the writes took too long")?;
        let puts = objects
            .iter()
            .map(|(key, point)| fleet.put(&key.id, *point).ttl(ttl).build());
        write_all(client, puts.collect::<Result<_, _>>()?).await?;
    }
    let held = async || {
        let shards = client.status().await?.shards;
        let bytes = shards.iter().map(|shard| shard.memory_bytes).sum();
        anyhow::Ok(format!(
            "{} held and {} resident",
            mebibytes(bytes),
            mebibytes(server.resident_bytes()?)
        ))
    };
    let before = held().await?;
    tokio::time::sleep_until(due.into()).await;

    let (others, mut latencies) = (client.collection("others"), Vec::new());
    for (key, point) in data.objects.iter().take(1000).cycle() {
        let started = Instant::now();
        others.put(&key.id, *point).await?;
        ensure!(others.near(*point).radius_m(100.0).first().await?.is_some());
        latencies.push(started.elapsed());
        if due.elapsed() > EXPIRY_WATCH {
            break;
        }
    }
    ensure!(
        fleet.all().count().await? == 0,
        "expired objects are counted"
    );
    latencies.sort();
    let (p99, slowest) = (
        latencies[latencies.len() * 99 / 100],
        latencies[latencies.len() - 1],
    );
    table.row([
        "a put and a search, while all expire".into(),
        format!("p99 {}, slowest {}", millis(p99), millis(slowest)),
        NONE.into(),
    ]);
    table.row(["memory before they expire".into(), before, NONE.into()]);
    table.row([
        format!("memory {} s after", EXPIRY_WATCH.as_secs()),
        held().await?,
        NONE.into(),
    ]);
    Ok(())
}

async fn write_all(client: &Client, writes: Vec<Write>) -> Result<()> {
    let mut results = client.write_batches(stream::iter(writes.chunks(2500).map(<[_]>::to_vec)));
    while let Some(batch) = results.next().await {
        batch.into_iter().try_for_each(|result| result.map(drop))?;
    }
    Ok(())
}

fn requests(searches: Vec<Search>) -> Arc<[Request]> {
    searches
        .into_iter()
        .map(|search| Request::Search(search.into()))
        .collect()
}

async fn per_s(
    args: &Args,
    server: &Server,
    requests: &Arc<[Request]>,
    shape: Shape,
) -> Result<f64> {
    let mut lanes = Lanes::open(server, Interface::Sdk, requests, shape).await?;
    let (measure, _) = server
        .measure(&mut lanes, Until::Elapsed(args.seconds))
        .await?;
    Ok(measure.flawless()?.per_s())
}

/// Of five runs.
async fn median(mut work: impl AsyncFnMut() -> Result<()>) -> Result<Duration> {
    let mut times = [Duration::ZERO; 5];
    for took in &mut times {
        let started = Instant::now();
        work().await?;
        *took = started.elapsed();
    }
    times.sort();
    Ok(times[2])
}

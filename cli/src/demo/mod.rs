//! `nearby demo`: a throwaway cluster on this machine, with something to search and to watch.

mod fleet;
mod processes;

use std::{
    env,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nearby_client::Client;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{MissedTickBehavior, interval, sleep},
};

pub use self::processes::follow_demo;
use self::{
    fleet::Fleet,
    processes::{Process, free_addresses},
};
use crate::{
    commands::SERVER_DEFAULT,
    import,
    output::{self, Format, Item},
    terminal::{self, counted, print, tell},
};

/// See NOTICE, beside it.
const PLACES: &[u8] = include_bytes!("places.csv.gz");
const EIFFEL_TOWER: &str = "48.8584,2.2945";
const START_TIME_MAX: Duration = Duration::from_secs(60);
const MOVE_EVERY: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(after_help = "Its data is in a temporary folder, which Ctrl-C removes.")]
pub struct Args {
    /// The router's gRPC port. It takes the next two for HTTP and RESP, and others for any in use
    #[arg(long, value_name = "PORT", default_value_t = 7420, value_parser = clap::value_parser!(u16).range(..65534))]
    first_port: u16,
    /// How long a killed node stays down
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = humantime::parse_duration)]
    restart_after: Duration,
}

struct Demo {
    /// Three nodes, then the router.
    processes: Vec<Process>,
    grpc: SocketAddr,
    http: SocketAddr,
    resp: SocketAddr,
}

pub async fn run(args: Args) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let folder = tempfile::Builder::new()
        .prefix("nearby-demo-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    tokio::select! {
        failed = show(&args, folder.path()) => failed?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hang_up.recv() => {}
    }
    folder.close()?;
    tell("stopped the cluster and removed its data");
    Ok(())
}

/// Runs until it fails or is dropped, which ends the processes.
async fn show(args: &Args, folder: &Path) -> Result<()> {
    print(format!(
        "Starting three nodes and a router, with their data and logs in {}",
        folder.display()
    ))?;
    let mut demo = Demo::start(args.first_port, folder)?;
    let client = demo.ready().await?;
    let places = import::embedded(client.clone(), "places", PLACES).await?;
    let mut fleet = Fleet::new();
    let cabs = client
        .write_many(fleet.step())
        .await
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?
        .len();
    print(format!(
        "Loaded {} (from GeoNames, geonames.org, CC BY 4.0) and {} that move.\n\nNearest to the Eiffel Tower:\n",
        counted(places, "place"),
        counted(cabs as u64, "made-up cab"),
    ))?;
    let nearest = client
        .collection("places")
        .near(EIFFEL_TOWER.parse()?)
        .limit(5)
        .await?;
    output::print(
        Format::Table,
        &nearest
            .hits
            .iter()
            .map(|hit| Item::Hit(hit, None))
            .collect::<Vec<_>>(),
    )?;
    print(demo.advice(args.restart_after)?)?;
    tokio::select! {
        () = drive(fleet, &client) => Ok(()),
        failed = demo.tend(args.restart_after) => failed,
    }
}

async fn drive(mut fleet: Fleet, client: &Client) {
    let mut ticks = interval(MOVE_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let answers = client.write_many(fleet.step()).await;
        if let Some(error) = answers.into_iter().find_map(Result::err) {
            tell(format!("some cabs could not report: {error}"));
        }
    }
}

impl Demo {
    fn start(first_port: u16, folder: &Path) -> Result<Self> {
        let wished = |offset| {
            if first_port == 0 {
                0
            } else {
                first_port + offset
            }
        };
        let [grpc, http, resp, nodes @ ..] =
            free_addresses([wished(0), wished(1), wished(2), 0, 0, 0])?;
        let seeds = format!(
            "--seeds={}",
            nodes.map(|address| address.to_string()).join(",")
        );
        let mut processes = Vec::new();
        for (address, number) in nodes.iter().zip(1..) {
            let data = format!(
                "--data-dir={}",
                folder.join(format!("node-{number}")).display()
            );
            let arguments = [
                "node".into(),
                data,
                format!("--grpc={address}"),
                "--http=127.0.0.1:0".into(),
                seeds.clone(),
            ];
            processes.push(Process::start(
                &format!("node {number}"),
                folder,
                arguments.into(),
            )?);
        }
        let arguments = [
            "router".into(),
            seeds,
            format!("--grpc={grpc}"),
            format!("--http={http}"),
            format!("--resp={resp}"),
        ];
        processes.push(Process::start("the router", folder, arguments.into())?);
        Ok(Self {
            processes,
            grpc,
            http,
            resp,
        })
    }

    async fn ready(&mut self) -> Result<Client> {
        let started = Instant::now();
        loop {
            self.processes.iter_mut().try_for_each(Process::check)?;
            if let Ok(client) = Client::connect(&self.grpc.to_string()).await
                && client.status().await.is_ok_and(|status| status.healthy)
            {
                return Ok(client.with_timeout(START_TIME_MAX));
            }
            ensure!(
                started.elapsed() < START_TIME_MAX,
                "the cluster did not form in {START_TIME_MAX:?}"
            );
            sleep(LOOK_EVERY).await;
        }
    }

    fn advice(&self, restart_after: Duration) -> Result<String> {
        let Self {
            grpc, http, resp, ..
        } = self;
        let (nearby, cabs) = (program()?, fleet::COLLECTION);
        let server = if grpc.to_string() == SERVER_DEFAULT {
            String::new()
        } else {
            format!(" --server {grpc}")
        };
        let ids: Vec<_> = self.processes.iter().map(|process| process.id()).collect();
        Ok(format!(
            "
See the map at http://{http}/

Try these in another terminal:
  {nearby} search places --near -33.87,151.21 --radius 100km{server}
  {nearby} search {cabs} --near {EIFFEL_TOWER} --where \"status = 'free'\" --limit 3{server}
  {nearby} import shops YOUR-FILE.csv{server}
  curl 'http://{http}/v1/collections/places/search?lat=35.68&lon=139.77&limit=3'
  redis-cli -p {} GEOSEARCH {cabs} FROMLONLAT 2.2945 48.8584 BYRADIUS 2 km COUNT 3 WITHDIST

Kill a node (they are processes {}, {} and {}) and watch the cabs carry on. It is back after {}:
  kill -9 {}
  {nearby} status{server}

Ctrl-C stops the cluster and removes its data.",
            resp.port(),
            ids[0],
            ids[1],
            ids[2],
            humantime::format_duration(restart_after),
            ids[0],
        ))
    }

    /// Starts each process again some time after it ends.
    async fn tend(&mut self, restart_after: Duration) -> Result<()> {
        let mut ended_at = vec![None::<Instant>; self.processes.len()];
        loop {
            sleep(LOOK_EVERY).await;
            for (process, ended_at) in self.processes.iter_mut().zip(&mut ended_at) {
                if ended_at.is_none() && process.has_ended()? {
                    *ended_at = Some(Instant::now());
                    print(format!("{} is down", process.name))?;
                } else if ended_at
                    .take_if(|at| at.elapsed() >= restart_after)
                    .is_some()
                {
                    process.restart()?;
                    print(format!(
                        "{} is back, as process {}",
                        process.name,
                        process.id()
                    ))?;
                }
            }
        }
    }
}

/// This program as it was called, in a form that also works from another folder.
fn program() -> Result<String> {
    let called = PathBuf::from(env::args_os().next().unwrap_or_default());
    let path = if called.components().count() > 1 {
        env::current_exe()?
    } else {
        called
    };
    let text = terminal::inert(&path.to_string_lossy()).into_owned();
    let is_one_word = text
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-".contains(c));
    Ok(if is_one_word {
        text
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    })
}

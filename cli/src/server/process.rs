//! What every server process has: logs, a runtime, and a signal that tells it to stop.

use std::{
    future::Future,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use super::{probes::Probes, traces::Traces};
use crate::allocator;

/// How long a stopping server waits for requests that it has begun.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// What a thread has allocated and another has freed is given back only when the first ends.
const BLOCKING_THREAD_IDLE_MAX: Duration = Duration::from_millis(500);
/// These libraries log each failed call. What matters of that is logged here in our own words.
const QUIET_LIBRARIES: &str = "openraft=off,h2=off,hyper_util=off,tonic=off,tower=off,sled=off";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct Logging {
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,

    /// error, warn, info or debug; or per module, such as info,nearby_link=warn
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: String,

    #[command(flatten)]
    traces: Traces,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub struct Process {
    /// Cancelled by SIGTERM or SIGINT. A second signal ends the process at once.
    pub stop: CancellationToken,
    pub probes: Probes,
}

impl Process {
    pub fn run<F>(
        logging: Logging,
        service: &'static str,
        server: impl FnOnce(Self) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        logging.start()?;
        // The usual soft limit of 1,024 files is far below the limit on connections.
        let mut files = getrlimit(Resource::Nofile);
        files.current = files.maximum;
        setrlimit(Resource::Nofile, files).ok();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .on_thread_park(allocator::tidy)
            .thread_keep_alive(BLOCKING_THREAD_IDLE_MAX)
            .build()?;
        let outcome = runtime.block_on(async {
            logging.traces.start(service);
            let stop = CancellationToken::new();
            let mut terminate = signal(SignalKind::terminate())?;
            let mut interrupt = signal(SignalKind::interrupt())?;
            let mut signalled = async || {
                tokio::select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
            };
            let signals = async {
                signalled().await;
                tracing::info!("stopping");
                stop.cancel();
                signalled().await;
            };
            let process = Self {
                stop: stop.clone(),
                probes: Probes::new(stop.clone()),
            };
            tokio::select! {
                outcome = server(process) => outcome,
                () = signals => Ok(()),
            }
        });
        runtime.shutdown_background();
        outcome
    }
}

impl Logging {
    fn start(&self) -> Result<()> {
        let filter = EnvFilter::try_new(format!("{QUIET_LIBRARIES},warn,{}", self.log_level));
        let logs = tracing_subscriber::fmt()
            .with_env_filter(filter.context("cannot read --log-level")?)
            .with_writer(io::stderr)
            .log_internal_errors(false);
        match self.log_format {
            LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
            LogFormat::Json => logs.json().flatten_event(true).init(),
        }
        Ok(())
    }
}

/// Tells whatever started the process, which may have stopped listening.
pub fn announce(line: &str) {
    writeln!(io::stdout(), "{line}").ok();
}

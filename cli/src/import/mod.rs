//! `nearby import`: a file or a Redis key into a collection.
//!
//! One thread reads ([`table`], [`json`] or [`redis`]) and hands rows to the [`Sink`], from which
//! they are sent in order. How to read a file is chosen from a [`sample`] of its first rows before
//! anything is written. Every row is either stored or in the [`Report`].

mod columns;
mod coordinates;
mod input;
mod json;
mod layout;
mod options;
mod position;
mod redis;
mod repeats;
mod report;
mod sample;
mod send;
mod sink;
mod table;
#[cfg(test)]
mod tests;

use std::{
    io::Read,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use nearby_client::Client;
use nearby_proto::model::{Expiry, Id};

use self::{
    input::Input,
    options::ReadOptions,
    report::{Problem, Report},
    send::{Sent, Target},
    sink::{Record, Sink},
};
pub use self::{json::scalar, sample::is_reserved};
use crate::{
    commands::{Connection, values},
    terminal::{self, counted},
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = values::id)]
    collection: Id,
    /// CSV, TSV, GeoJSON or GeoJSON lines, perhaps gzipped; - for standard input; or
    /// redis://HOST[:PORT]/KEY
    file: PathBuf,
    /// Read and check everything, but store nothing. Needs no server
    #[arg(long)]
    dry_run: bool,
    /// Let the objects expire after this long, such as 15s or 2h
    #[arg(long, value_parser = values::expiry)]
    ttl: Option<Expiry>,
    /// List every row that has a problem in this CSV file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Fail if any row was skipped. The others are stored all the same
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    options: ReadOptions,
    #[command(flatten)]
    connection: Connection,
}

enum Source {
    Bytes(Box<dyn Read + Send>),
    Redis(redis::Source),
}

pub async fn run(args: Args) -> Result<()> {
    let started = Instant::now();
    let (name, source, bar) = match redis::Source::parse(&args.file.to_string_lossy())? {
        Some(key) => (
            key.name.clone(),
            Source::Redis(key),
            terminal::progress(None),
        ),
        None => {
            let name = if args.file == *"-" {
                "standard input".into()
            } else {
                args.file.display().to_string()
            };
            let (bytes, bar) =
                input::open(&args.file).with_context(|| format!("cannot read {name}"))?;
            (name, Source::Bytes(bytes), bar)
        }
    };
    let client = match args.dry_run {
        true => None,
        false => Some(args.connection.open_for_bulk().await?),
    };
    if let Some(report) = args
        .report
        .as_ref()
        .and_then(|path| path.canonicalize().ok())
    {
        ensure!(
            args.file.canonicalize().ok() != Some(report),
            "--report would overwrite {name}"
        );
    }
    let report = Report::new(args.report.as_deref())?;
    let target = client.map(|client| Target {
        client,
        collection: args.collection.clone(),
        expiry: args.ttl.unwrap_or_default(),
    });
    let mut sent = Sent::default();
    let outcome = load(source, args.options, target, &report, &bar, &mut sent).await;
    bar.finish_and_clear();
    report.print()?;
    outcome.with_context(|| match sent.rows() {
        0 => format!("cannot import {name}"),
        rows => format!(
            "the import of {name} stopped after {}; running it again is safe",
            counted(rows, "row")
        ),
    })?;

    let skipped = report.count(..=Problem::Refused);
    ensure!(
        skipped == 0 || sent.rows() > 0,
        "no row of {name} could be imported"
    );
    terminal::print(summary(
        &args.collection,
        &sent,
        skipped,
        args.dry_run,
        started.elapsed(),
    ))?;
    ensure!(
        skipped == 0 || !args.strict,
        "--strict: {} skipped",
        counted(skipped, "row")
    );
    Ok(())
}

/// Imports a file that is known to be sound, without a word. Gives the number of rows.
pub async fn embedded(client: Client, collection: &str, file: &'static [u8]) -> Result<u64> {
    let options = ReadOptions {
        quiet: true,
        ..ReadOptions::default()
    };
    let target = Target {
        client,
        collection: collection.into(),
        expiry: Expiry::Keep,
    };
    let (source, report, mut sent) = (
        Source::Bytes(Box::new(file)),
        Report::new(None)?,
        Sent::default(),
    );
    load(
        source,
        options,
        Some(target),
        &report,
        &ProgressBar::hidden(),
        &mut sent,
    )
    .await?;
    report.print()?;
    Ok(sent.rows())
}

/// Without a target, the rows are only counted.
async fn load(
    source: Source,
    options: ReadOptions,
    target: Option<Target>,
    report: &Report,
    bar: &ProgressBar,
    sent: &mut Sent,
) -> Result<()> {
    let (mut sink, batches) = Sink::new(report.clone(), &options, bar.clone());
    let reader = tokio::task::spawn_blocking(move || {
        let read = source.read(&options, &mut sink);
        // The rows before a fault are good, and are stored whatever the size of a batch.
        read.and(sink.finish())
    });
    match target {
        Some(target) => target.store(batches, report, sent).await?,
        None => sent.count(batches).await,
    }
    reader.await?
}

impl Source {
    fn read(self, options: &ReadOptions, sink: &mut Sink) -> Result<()> {
        match self {
            Self::Redis(key) => key.read(sink),
            Self::Bytes(bytes) => match Input::new(bytes, options.encoding)? {
                input if json::is_json(input.head()) => json::read(input, options, sink),
                input => table::read(input, options, sink),
            },
        }
    }
}

fn summary(collection: &Id, sent: &Sent, skipped: u64, is_dry: bool, took: Duration) -> String {
    let (rows, collection) = (counted(sent.rows(), "row"), terminal::name(collection));
    if is_dry {
        let first = sent.first.as_ref().map_or(String::new(), |first| {
            format!(
                "\nthe first is {} at {}",
                terminal::name(&first.id),
                first.point
            )
        });
        return format!(
            "would import {rows} into {collection} and skip {}{first}",
            terminal::number(skipped)
        );
    }
    let parts = [
        (sent.created, "new"),
        (sent.updated, "updated"),
        (sent.outdated, "outdated"),
        (sent.superseded, "superseded in the file"),
        (skipped, "more skipped"),
    ];
    let parts: Vec<_> = (parts.iter().filter(|(count, _)| *count > 0))
        .map(|(count, what)| format!("{} {what}", terminal::number(*count)))
        .collect();
    let colon = if parts.is_empty() { "" } else { ": " };
    format!(
        "imported {rows} into {collection} in {:.1} s{colon}{}",
        took.as_secs_f64(),
        parts.join(", ")
    )
}

//! `nearby backup` and `nearby restore`.
//!
//! A backup holds objects, collections' expiries and memos (request ids and last observations), and
//! nothing about shards or grids. It is taken [`online`] through a router or [`offline`] from data
//! directories, in one [`format`].

pub mod format;
mod offline;
mod online;
mod restore;

use std::{collections::HashSet, fmt, fs, io::IsTerminal, path::PathBuf};

use anyhow::{Result, ensure};
use nearby_proto::model::Id;

use self::format::{Record, Writer};
pub use self::restore::{RestoreArgs, restore};
use crate::{
    commands::Connection,
    destination::Destination,
    terminal::{self, counted, tell},
};

/// Holds an object for each restore that has begun and not ended. It is never backed up.
const UNFINISHED: &str = "nearby:restoring";

#[derive(clap::Args)]
pub struct Args {
    /// Where to write, or - for standard output
    file: PathBuf,
    /// Read these data directories of stopped nodes, and not a running cluster
    #[arg(long, value_name = "DIR", num_args = 1.., alias = "data-dir")]
    offline: Vec<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    connection: Connection,
}

/// What a backup holds.
#[derive(Default)]
struct Contents {
    taken_at_ms: u64,
    collections: HashSet<Id>,
    objects: u64,
    memos: u64,
    caveats: Vec<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let (path, is_stdout) = (args.file.display(), args.file == *"-");
    let is_taken =
        !is_stdout && fs::metadata(&args.file).is_ok_and(|old| old.is_file() && old.len() > 0);
    ensure!(
        args.force || !is_taken,
        "{path} exists; choose another name, or replace it with --force"
    );
    ensure!(
        !(is_stdout && std::io::stdout().is_terminal()),
        "a backup is not text; send it to a file or a pipe"
    );

    // It holds everyone's positions, so only its owner may read it.
    let mut writer = Writer::new(Destination::create(&args.file, 0o600)?)?;
    let mut contents = Contents::default();
    let bar = terminal::progress(None);
    let mut add = |record: Record| {
        contents.add(&record);
        if contents.objects % 8192 == 0 {
            bar.set_message(counted(contents.objects, "object"));
        }
        writer.add(&record)
    };
    let mut shards_lost = 0;
    if args.offline.is_empty() {
        online::read(&args.connection.open_for_bulk().await?, &mut add).await?;
    } else {
        shards_lost = offline::read(&args.offline, &mut add)?;
    }
    writer.finish()?.commit()?;
    bar.finish_and_clear();
    contents.tell_caveats();
    tell(format!(
        "backed up {contents}{}",
        if is_stdout {
            String::new()
        } else {
            format!(" to {path}")
        }
    ));
    ensure!(
        shards_lost == 0,
        "the backup is written, but lacks {}",
        counted(shards_lost, "shard")
    );
    Ok(())
}

impl Contents {
    fn add(&mut self, record: &Record) {
        match record {
            Record::Taken { at_ms } => self.taken_at_ms = *at_ms,
            Record::Memo(..) => self.memos += 1,
            Record::Object { collection, .. } => {
                self.objects += 1;
                self.collections.insert(collection.clone());
            }
            Record::Expiry { .. } => {}
            Record::Caveat(caveat) => self.caveats.push(caveat.clone()),
        }
    }

    fn tell_caveats(&self) {
        self.caveats
            .iter()
            .for_each(|caveat| tell(format!("warning: {caveat}")));
    }
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let collections = counted(self.collections.len() as u64, "collection");
        write!(f, "{} in {collections}", counted(self.objects, "object"))?;
        match self.memos {
            0 => Ok(()),
            memos => write!(f, ", and {}", counted(memos, "remembered write")),
        }
    }
}

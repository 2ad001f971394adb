//! Loads a backup into a cluster.
//!
//! The whole file is checked before anything is written. A restore leaves a marker in the cluster
//! until it ends, by which a second run from any machine knows to go on and not to refuse. That run
//! writes only the objects that are absent, so it overwrites nothing, but brings back one that was
//! deleted in between.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Seek},
    path::{Path, PathBuf},
    pin::pin,
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use nearby_client::Client;
use nearby_geo::Point;
use nearby_proto::model::{
    Change, Consistency, ErrorKind, Id, Key, Memo, MemoKey, Object, Write, limits::MEMO_LIFE_MS,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    Contents, UNFINISHED,
    format::{Reader, Record},
};
use crate::{
    commands::{Connection, collections, values},
    destination,
    terminal::{self, counted, tell},
};

const BLOCKS_AT_ONCE: usize = 4;
const EXPIRIES_AT_ONCE: usize = 32;
/// How many of the collections that are in the way an error names.
const NAMED_MAX: usize = 10;

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// What `nearby backup` wrote, or - for standard input
    file: PathBuf,
    /// Restore only this collection. May be repeated
    #[arg(long = "collection", value_name = "NAME", value_parser = values::id)]
    only: Vec<Id>,
    /// Check the file and say what it holds. Needs no server
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    connection: Connection,
}

/// A file that has passed its check, and the part of it that is wanted.
struct Backup {
    file: File,
    only: Vec<Id>,
    contents: Contents,
    expiries: HashMap<Id, u64>,
    /// Names this file and this choice of collections.
    digest: u64,
}

pub async fn restore(args: RestoreArgs) -> Result<()> {
    let backup = Backup::check(&args.file, args.only)
        .with_context(|| format!("nothing was restored from {}", args.file.display()))?;
    let Backup { contents, .. } = &backup;
    contents.tell_caveats();
    if args.dry_run {
        let taken = terminal::time(contents.taken_at_ms);
        return Ok(terminal::print(format!(
            "the backup of {taken} is sound: {contents}"
        ))?);
    }

    let client = args.connection.open_for_bulk().await?;
    let marker = Key::new(UNFINISHED, format!("{:016x}", backup.digest));
    let is_resumed = client
        .get(marker.clone(), Consistency::Lease)
        .await?
        .is_some();
    if is_resumed {
        tell("going on with an earlier restore of this backup");
    } else {
        backup.ensure_room(&client).await?;
        // Only an admin may write this, so a weaker token is refused before it leaves a marker.
        let object = Object::new(
            marker.id.clone(),
            Point::new(0.0, 0.0)?,
            client.now_ms().await?,
        );
        client
            .write(Write::new(
                marker.clone(),
                Change::Restore(Box::new(object)),
            ))
            .await?;
    }
    let expired = backup
        .store(&client, is_resumed)
        .await
        .context("the restore stopped; run it again to go on")?;
    client.write(Write::new(marker, Change::Delete)).await?;
    let but = if expired == 0 {
        String::new()
    } else {
        format!(", but for {} that had expired", counted(expired, "object"))
    };
    Ok(terminal::print(format!("restored {contents}{but}"))?)
}

impl Backup {
    fn check(path: &Path, mut only: Vec<Id>) -> Result<Self> {
        only.sort();
        let file = rereadable(path)?;
        let (mut contents, mut expiries) = (Contents::default(), HashMap::new());
        let bar = terminal::progress(Some(file.metadata()?.len())).with_message("checking");
        let mut reader = Reader::new(bar.wrap_read(&file))?;
        while let Some(block) = reader.block()? {
            for record in block.into_iter().filter(|record| is_wanted(record, &only)) {
                contents.add(&record);
                if let Record::Expiry { collection, at_ms } = record {
                    expiries.insert(collection, at_ms);
                }
            }
        }
        for name in &only {
            ensure!(
                contents.collections.contains(name),
                "it has no collection {}",
                terminal::name(name)
            );
        }
        expiries.retain(|name, _| contents.collections.contains(name));
        let digest = only.iter().fold(reader.checksum(), |digest, name| {
            xxh3_64_with_seed(name, digest)
        });
        Ok(Self {
            file,
            only,
            contents,
            expiries,
            digest,
        })
    }

    async fn ensure_room(&self, client: &Client) -> Result<()> {
        let mut names = client.collections().await?;
        names.retain(|name| self.contents.collections.contains(name));
        let mut taken = collections::describe(client, names).await?;
        taken.retain(|(_, info)| info.objects > 0);
        let mut names: Vec<_> = taken
            .iter()
            .take(NAMED_MAX)
            .map(|(name, _)| terminal::name(name))
            .collect();
        if taken.len() > NAMED_MAX {
            names.push(format!("{} more", taken.len() - NAMED_MAX));
        }
        ensure!(
            names.is_empty(),
            "nothing was restored, because these collections are not empty: {}. Remove them with \
             `nearby drop`, or choose others with --collection",
            names.join(", ")
        );
        Ok(())
    }

    /// Gives the number of objects that have expired since the backup.
    async fn store(&self, client: &Client, is_resumed: bool) -> Result<u64> {
        let now_ms = client.now_ms().await?;
        let bar = terminal::progress(Some(self.file.metadata()?.len())).with_message("restoring");
        (&self.file).rewind()?;
        let mut reader = Reader::new(bar.wrap_read(&self.file))?;
        let mut expired = 0;
        let blocks =
            stream::iter(std::iter::from_fn(|| reader.block().transpose())).map_ok(|block| {
                let records = block
                    .into_iter()
                    .filter(|record| is_wanted(record, &self.only));
                let writes = records.filter_map(|record| self.write(record, now_ms, &mut expired));
                send(client, writes.collect(), is_resumed)
            });
        pin!(blocks)
            .try_buffered(BLOCKS_AT_ONCE)
            .try_collect::<()>()
            .await?;

        let expiries = self.expiries.iter().filter(|(_, at_ms)| **at_ms > now_ms);
        let expiries = stream::iter(expiries).map(async |(name, at_ms)| {
            match client.expire_collection(name, Some(*at_ms)).await {
                // All of its objects have expired.
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                set => set,
            }
        });
        expiries
            .buffer_unordered(EXPIRIES_AT_ONCE)
            .try_collect::<()>()
            .await?;
        Ok(expired)
    }

    fn write(&self, record: Record, now_ms: u64, expired: &mut u64) -> Option<Write> {
        let remember = |key, request_id, memo: Memo| {
            (memo.until_ms() > now_ms).then(|| Write {
                request_id,
                ..Write::new(key, Change::Remember(Box::new(memo)))
            })
        };
        match record {
            Record::Memo(MemoKey { key, request_id }, memo) => remember(key, request_id, memo),
            Record::Object { collection, object } => {
                let is_dropped = self
                    .expiries
                    .get(&collection)
                    .is_some_and(|at_ms| *at_ms <= now_ms);
                let key = Key {
                    collection,
                    id: object.id.clone(),
                };
                if !is_dropped && !object.is_expired(now_ms) {
                    return Some(Write::new(key, Change::Restore(Box::new(object))));
                }
                *expired += 1;
                // As if it had expired in the cluster, so that an older write stays ignored.
                let until_ms = object.expires_at_ms.filter(|_| !is_dropped)? + MEMO_LIFE_MS;
                remember(
                    key,
                    None,
                    Memo::Removed {
                        observed_at_ms: object.observed_at_ms?,
                        until_ms,
                    },
                )
            }
            Record::Taken { .. } | Record::Expiry { .. } | Record::Caveat(_) => None,
        }
    }
}

fn is_wanted(record: &Record, only: &[Id]) -> bool {
    let collection = match record {
        Record::Memo(memo, _) => &memo.key.collection,
        Record::Object { collection, .. } | Record::Expiry { collection, .. } => collection,
        Record::Taken { .. } | Record::Caveat(_) => return true,
    };
    only.is_empty() || only.binary_search(collection).is_ok()
}

/// The file, or for a pipe a temporary copy of it.
fn rereadable(path: &Path) -> Result<File> {
    let mut source: Box<dyn io::Read> = match path == "-" {
        true => Box::new(io::stdin()),
        false => match File::open(path)? {
            file if file.metadata()?.is_file() => return Ok(file),
            pipe => Box::new(pipe),
        },
    };
    let mut copy = destination::scratch()?;
    io::copy(&mut source, &mut copy)?;
    copy.rewind()?;
    Ok(copy)
}

async fn send(client: &Client, mut writes: Vec<Write>, is_resumed: bool) -> Result<()> {
    if is_resumed {
        let keys = writes.iter().map(|write| write.key.clone()).collect();
        let found = client.get_many(keys, Consistency::Lease).await;
        let mut found = found
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?
            .into_iter();
        writes.retain(|write| {
            found.next().flatten().is_none() || matches!(write.change, Change::Remember(_))
        });
    }
    client
        .write_many(writes)
        .await
        .into_iter()
        .try_for_each(|answer| answer.map(drop))?;
    Ok(())
}

//! Reads what is left of a cluster from the data directories of its stopped nodes.
//!
//! Each shard comes from the copy that is furthest on and undamaged. An object that had left one
//! shard is taken from there unless the next had received it. Copies of different ages may both hold
//! an object, and then its later write stands.

use std::{
    cmp::Reverse,
    collections::{HashMap, hash_map::Entry},
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use nearby_node::{cluster::stored_shape, raft::Offline, shard::Shard, storage::StorageError};
use nearby_proto::{
    map::{Homes, ShardId},
    model::{Id, Key, Object},
};

use super::{UNFINISHED, format::Record};

struct Survivors {
    directories: Vec<Offline>,
    homes: Homes,
    replication: u8,
    caveats: Vec<String>,
}

/// The best copy of a shard.
struct BestCopy {
    shard: Shard,
    /// The time of its last entry. Going by this, a wrong clock on this machine leaves nothing out.
    now_ms: u64,
    /// It is the newest of a majority, and so has every acknowledged write.
    is_complete: bool,
}

#[derive(Default)]
struct Objects(HashMap<Key, Object>);

/// Gives the number of shards of which no copy could be read.
pub fn read(paths: &[PathBuf], add: &mut impl FnMut(Record) -> Result<()>) -> Result<u64> {
    add(Record::Taken {
        at_ms: jiff::Timestamp::now().as_millisecond().try_into()?,
    })?;
    let mut survivors = Survivors::open(paths)?;
    let homes = survivors.homes;
    let (mut objects, mut leaving, mut received) = (Objects::default(), Vec::new(), HashMap::new());
    let (mut lost, mut doubtful) = (Vec::new(), Vec::new());
    for id in homes.all() {
        let Some(BestCopy {
            shard,
            now_ms,
            is_complete,
        }) = survivors.load(id)
        else {
            lost.push(id.to_string());
            continue;
        };
        if !is_complete {
            doubtful.push(id.to_string());
        }
        for (key, memo) in shard.memos() {
            add(Record::Memo(key.clone(), *memo))?;
        }
        for (collection, at_ms) in shard.collection_expiries() {
            add(Record::Expiry { collection, at_ms })?;
        }
        shard
            .objects(now_ms)
            .for_each(|(collection, object)| objects.add(collection, object));
        leaving.extend(shard.leaving(now_ms).map(|departure| (id, departure)));
        received.extend(homes.all().map(|from| ((from, id), shard.received(from))));
    }
    let mut caveats = survivors.caveats;
    ensure!(
        lost.len() < homes.shards.into(),
        "no shard could be read. {}",
        caveats.join("; ")
    );
    for (from, (to, number, collection, object)) in leaving {
        if received
            .get(&(from, to))
            .is_none_or(|received| number > *received)
        {
            objects.add(collection, object);
        }
    }
    for (Key { collection, .. }, object) in objects.0 {
        add(Record::Object { collection, object })?;
    }

    for (shards, trouble) in [
        (
            &doubtful,
            "had no majority of their copies here, and may lack their last writes",
        ),
        (&lost, "had no readable copy, and their objects are missing"),
    ] {
        if !shards.is_empty() {
            caveats.push(format!(
                "{} of {} shards {trouble}: {}",
                shards.len(),
                homes.shards,
                shards.join(", ")
            ));
        }
    }
    caveats
        .into_iter()
        .try_for_each(|caveat| add(Record::Caveat(caveat)))?;
    Ok(lost.len() as u64)
}

impl Survivors {
    /// Passes over a damaged directory, and refuses a wrong or a busy one.
    fn open(paths: &[PathBuf]) -> Result<Self> {
        let (mut directories, mut caveats) = (Vec::new(), Vec::new());
        for path in paths {
            match Offline::open(path) {
                Ok(directory) if directory.groups().is_empty() => {
                    caveats.push(format!("{} holds no replicas", path.display()))
                }
                Ok(directory) => directories.push(directory),
                Err(error @ StorageError::Damaged { .. }) => {
                    caveats.push(format!("a directory was passed over: {error}"))
                }
                Err(error @ StorageError::Locked { .. }) => {
                    bail!("{error}; stop its node, or back up without --offline")
                }
                Err(error) => bail!("{} is no readable data directory: {error}", path.display()),
            }
        }
        let mut dirs = directories.iter().map(Offline::dir);
        let first = dirs
            .next()
            .with_context(|| format!("there is nothing to read: {}", caveats.join("; ")))?;
        if let Some(other) = dirs.find(|dir| dir.cluster_id() != first.cluster_id()) {
            bail!(
                "{} and {} belong to different clusters",
                first.path().display(),
                other.path().display()
            );
        }
        // Any one sound record will do. If there is none, the first says what is wrong.
        let mut shapes = directories.iter().map(|found| stored_shape(found.dir()));
        let shape = match shapes.find_map(|shape| shape.ok().flatten()) {
            None => stored_shape(first)?,
            found => found,
        };
        let (homes, replication) = shape.context("the node never joined a cluster")?;
        Ok(Self {
            directories,
            homes,
            replication,
            caveats,
        })
    }

    fn load(&mut self, id: ShardId) -> Option<BestCopy> {
        let group = id.0.into();
        let mut copies: Vec<_> = (self.directories.iter())
            .filter_map(|directory| {
                let (_, recency) = directory
                    .groups()
                    .into_iter()
                    .find(|held| held.0 == group)?;
                Some((recency, directory))
            })
            .collect();
        copies.sort_by_key(|(recency, _)| Reverse(*recency));
        for (rank, (_, directory)) in copies.iter().enumerate() {
            match directory.load(group, Shard::new(id, self.homes)) {
                Ok((shard, now_ms)) => {
                    let is_complete = (copies.len() - rank) * 2 > self.replication.into();
                    return Some(BestCopy {
                        shard,
                        now_ms,
                        is_complete,
                    });
                }
                Err(error) => self
                    .caveats
                    .push(format!("a copy of shard {id} was passed over: {error}")),
            }
        }
        None
    }
}

impl Objects {
    fn add(&mut self, collection: Id, object: Object) {
        if collection.as_bytes() == UNFINISHED.as_bytes() {
            return;
        }
        match self.0.entry(Key {
            collection,
            id: object.id.clone(),
        }) {
            Entry::Occupied(other) if other.get().written_at_ms >= object.written_at_ms => {}
            entry => drop(entry.insert_entry(object)),
        }
    }
}

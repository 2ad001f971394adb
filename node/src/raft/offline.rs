//! Reads the machines of a data directory whose node is not running. Every function here blocks.

use std::{io, path::Path};

use openraft::{EntryPayload, LogIdOptionExt};

use super::{GroupId, Machine, commands, load};
use crate::storage::{
    At, DataDir, StorageError,
    checkpoint::Shelf,
    recovery::Recovered,
    types::{LogId, Progress},
};

const READ_BYTES: usize = 4 << 20;

/// A locked data directory, whose data stays as it is.
pub struct Offline {
    dir: DataDir,
    log: Recovered,
    groups: Vec<(GroupId, Recency)>,
}

/// How far a replica's log goes. The greatest of a majority holds every acknowledged write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Recency(Option<LogId>);

impl Offline {
    pub fn open(path: &Path) -> Result<Offline, StorageError> {
        let dir = DataDir::open_existing(path)?;
        let log = Recovered::scan(&dir)?;
        let mut groups = Vec::new();
        for (group, hard) in log.replicas() {
            let last = log
                .entries(group, hard.end.saturating_sub(1)..hard.end, 1)?
                .pop();
            groups.push((
                group,
                Recency(last.map(|entry| entry.log_id).or(hard.purged)),
            ));
        }
        groups.sort_unstable();
        Ok(Offline { dir, log, groups })
    }

    pub fn dir(&self) -> &DataDir {
        &self.dir
    }

    pub fn groups(&self) -> Vec<(GroupId, Recency)> {
        self.groups.clone()
    }

    /// The machine after its checkpoint and every later entry, and the time of the last.
    ///
    /// The newest entries may never have committed. Their writers were not told "not applied", and
    /// leaving them out could lose one that was acknowledged.
    pub fn load<M: Machine>(&self, group: GroupId, blank: M) -> Result<(M, u64), StorageError> {
        let path = self.dir.path();
        let stored = self.log.replicas().find(|(stored, _)| *stored == group);
        let absent = || io::Error::other(format!("it holds no replica of group {group}"));
        let (_, hard) = stored.ok_or_else(absent).at(path)?;
        let shelf = Shelf::new(self.dir.clone(), group, hard.incarnation);
        let (mut machine, mut progress) = match shelf.newest(hard.purged.next_index())? {
            Some(from) => (load(blank, &shelf, &from)?, from.progress().clone()),
            None => (blank, Progress::default()),
        };
        loop {
            let rest = progress.meta.last_log_id.next_index()..hard.end;
            let entries = self.log.entries(group, rest, READ_BYTES)?;
            if entries.is_empty() {
                return Ok((machine, progress.time_ms));
            }
            for entry in entries {
                progress.meta.last_log_id = Some(entry.log_id);
                if let EntryPayload::Normal(batch) = entry.payload {
                    let time_ms = progress.advance_time(&batch);
                    for command in commands::<M>(&batch) {
                        machine.apply(&command.at(path)?, time_ms);
                    }
                }
            }
        }
    }
}

//! One group's share of the node's log, as openraft wants it.

use std::{
    fmt::Debug,
    io,
    ops::{Bound, RangeBounds},
    sync::Arc,
};

use nearby_proto::{fault, shard::Trouble};
use openraft::{
    LogIdOptionExt, LogState, OptionalSend, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
};

use super::{applier::Core, metrics::METRICS};
use crate::storage::{
    group_log::HardState,
    types::{Entry, LogId, Types, Vote},
};

/// One message to a follower ends with the entry that reaches this size.
const MESSAGE_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct LogStore(pub Arc<Core>);

impl LogStore {
    fn hard_state(&self) -> HardState {
        self.0.log.hard_state(self.0.group).unwrap_or_default()
    }

    fn update(&self, update: impl FnOnce(&mut HardState)) -> io::Result<()> {
        self.0.log.update(self.0.group, update)
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + OptionalSend,
    {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        self.0.log.read(self.0.group, start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        (self.0.log.read(self.0.group, start..end, MESSAGE_BYTES)).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.hard_state().vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let hard = self.hard_state();
        let last = self
            .try_get_log_entries(hard.end.saturating_sub(1)..)
            .await?;
        Ok(LogState {
            last_purged_log_id: hard.purged,
            last_log_id: last.last().map(|entry| entry.log_id).or(hard.purged),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let core = &self.0;
        core.lease.voted(vote);
        let (term, chosen) = (vote.leader_id.term, vote.leader_id.node_id);
        let leader = vote.committed.then_some(chosen.node);
        core.machine.abandon(&Trouble::NotLeader(leader));
        match (vote.committed, chosen == core.id) {
            (true, true) => tracing::info!(group = core.group, term, "leading"),
            (false, true) => METRICS.elections.inc(),
            _ => tracing::debug!(group = core.group, %vote, "voted"),
        }
        METRICS.leader_changes.inc_by(vote.committed.into());
        self.update(|hard| hard.vote = Some(*vote))?;
        core.log.flush().await
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.0.log.set_committed(self.0.group, committed);
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.0.log.committed(self.0.group))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + OptionalSend,
        I::IntoIter: OptionalSend,
    {
        self.0.log.append(self.0.group, entries, flushed)
    }

    /// This reaches the disk before any later change does, which is all that Raft needs.
    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.update(|hard| hard.end = last.next_index().clamp(hard.purged.next_index(), hard.end))
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.update(|hard| {
            hard.purged = Some(last);
            hard.end = hard.end.max(last.index + 1);
        })?;
        fault::crash_point("log-purged");
        Ok(())
    }
}

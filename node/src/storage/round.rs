//! Lines groups up, so that one sync serves them all.
//!
//! Left alone, the first entry to arrive starts a sync that the others miss by microseconds, and
//! each group then waits for two. So a group makes its next entry when a sync ends, from all the
//! commands that came meanwhile, and the writer waits for the entries that it knows to be on their
//! way through Raft. Nobody waits for a command that has not arrived. Groups with followers make
//! their entries by [convoy](crate::raft) instead, and are only awaited here.

use std::sync::Arc;

use super::types::GroupId;

/// A group with commands that wait for the end of a sync.
pub trait Boarder: Send + Sync {
    fn board(self: Arc<Self>);
}

#[derive(Default)]
pub struct Round {
    pub writer: Activity,
    /// The groups whose entries are on their way to the log.
    pub awaited: Vec<GroupId>,
    /// The groups that have made an entry for the next sync.
    pub aboard: Vec<GroupId>,
    pub next: Vec<Arc<dyn Boarder>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Activity {
    /// It waits, and will go on by itself in a moment.
    #[default]
    Gathering,
    /// It waits until it is woken.
    Dormant,
    Writing,
}

impl Round {
    /// Whether the group may make an entry now. If so, that entry is awaited.
    pub fn try_board(&mut self, group: GroupId) -> bool {
        let may = self.writer != Activity::Writing && !self.aboard.contains(&group);
        if may {
            self.aboard.push(group);
            self.awaited.push(group);
        }
        may
    }

    pub fn arrived(&mut self, group: GroupId) {
        self.awaited.retain(|awaited| *awaited != group);
    }
}

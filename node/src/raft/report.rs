//! What a replica knows of itself and its group.

use std::collections::BTreeSet;

use nearby_proto::cluster::Role;
use openraft::{
    Instant, LogIdOptionExt, RaftMetrics, ServerState, type_config::alias::SerdeInstantOf,
};
use serde::{Deserialize, Serialize};

use super::{ReplicaId, member::Member, timing::LOYALTY};
use crate::storage::types::{LogId, Types};

/// Under load a healthy replica trails by the few entries that are on their way to it.
const CAUGHT_UP_LAG_ENTRIES_MAX: u64 = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub id: ReplicaId,
    pub role: Role,
    pub term: u64,
    /// It leads, and its lease holds.
    pub serving: bool,
    pub applied_index: u64,
    pub last_index: u64,
    /// It serves, or has just heard from a leader and applied about all that is committed.
    pub caught_up: bool,
    /// By the newest membership in the log. In mid-change, both the old and the new voters.
    pub voters: BTreeSet<ReplicaId>,
    pub learners: BTreeSet<ReplicaId>,
    /// A change of voters is half done.
    pub joint: bool,
    pub membership_committed: bool,
    /// The other voters and the learners. Only a leader knows them.
    pub followers: Vec<Follower>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Follower {
    pub id: ReplicaId,
    pub matched_index: Option<u64>,
    /// It answers, and has about all that is committed.
    pub caught_up: bool,
}

impl Report {
    pub(super) fn of(member: &Member) -> Report {
        let serving = member.is_serving();
        let ended = member.core.has_ended();
        member.inspect(|metrics| {
            let membership = &metrics.membership_config;
            let follows = is_current(metrics, metrics.last_leader_contact, metrics.last_applied);
            Report {
                id: member.core.id,
                role: match metrics.state {
                    _ if ended => Role::Down,
                    ServerState::Leader => Role::Leader,
                    ServerState::Follower | ServerState::Candidate => Role::Follower,
                    ServerState::Learner => Role::Learner,
                    ServerState::Shutdown => Role::Down,
                },
                term: metrics.current_term,
                serving,
                applied_index: metrics.last_applied.index().unwrap_or(0),
                last_index: metrics.last_log_index.unwrap_or(0),
                caught_up: serving || (follows && !ended),
                voters: membership.voter_ids().collect(),
                learners: membership.membership().non_write_voter_ids().collect(),
                joint: membership.get_joint_config().len() > 1,
                membership_committed: membership.log_id()
                    == metrics.committed_membership_config.log_id(),
                followers: followers(metrics),
            }
        })
    }
}

fn followers(metrics: &RaftMetrics<Types>) -> Vec<Follower> {
    let matches = metrics.replication.iter().flatten();
    let others = matches.filter(|(id, _)| **id != metrics.id);
    let describe = |(&id, &matched): (&ReplicaId, &Option<LogId>)| {
        let heard_at = (metrics.heartbeat.as_ref()).and_then(|heard| *heard.get(&id)?);
        Follower {
            id,
            matched_index: matched.index(),
            caught_up: is_current(metrics, heard_at, matched),
        }
    };
    others.map(describe).collect()
}

fn is_current(
    metrics: &RaftMetrics<Types>,
    heard_at: Option<SerdeInstantOf<Types>>,
    reached: Option<LogId>,
) -> bool {
    let committed = metrics.cluster_committed.next_index();
    heard_at.is_some_and(|at| at.into_inner().elapsed() < LOYALTY)
        && reached.is_some_and(|reached| reached.index + CAUGHT_UP_LAG_ENTRIES_MAX >= committed)
}

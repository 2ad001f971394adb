//! Changes of a group's members and leader. Each may be asked for again after any error.

use std::collections::{BTreeMap, BTreeSet};

use nearby_proto::cluster::NodeId;
use openraft::ChangeMembers;

use super::{ReplicaId, Report, member::Member, timing::CHANGE_WAIT_MAX};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ChangeError {
    #[error("this replica does not lead its group")]
    NotLeader,
    #[error("node {0} has no voter that has caught up")]
    NoSuccessor(NodeId),
    #[error("the change did not finish in time, and may yet")]
    TimedOut,
    #[error("{0}")]
    Refused(String),
}

impl Member {
    pub async fn add_learner(&self, id: ReplicaId) -> Result<(), ChangeError> {
        let is_done =
            |report: &Report| report.learners.contains(&id) || report.voters.contains(&id);
        let change = ChangeMembers::AddNodes(BTreeMap::from([(id, ())]));
        self.change(is_done, change).await
    }

    pub async fn set_voters(&self, voters: BTreeSet<ReplicaId>) -> Result<(), ChangeError> {
        let change = ChangeMembers::ReplaceAllVoters(voters.clone());
        (self.change(|report| !report.joint && report.voters == voters, change)).await
    }

    pub async fn remove_learner(&self, id: ReplicaId) -> Result<(), ChangeError> {
        let change = ChangeMembers::RemoveNodes(BTreeSet::from([id]));
        (self.change(|report| !report.learners.contains(&id), change)).await
    }

    async fn change(
        &self,
        is_done: impl FnOnce(&Report) -> bool,
        change: ChangeMembers<ReplicaId, ()>,
    ) -> Result<(), ChangeError> {
        let report = self.report_as_leader()?;
        if report.membership_committed && is_done(&report) {
            return Ok(());
        }
        let change = self.raft.change_membership(change, false);
        let outcome = tokio::time::timeout(CHANGE_WAIT_MAX, change).await;
        let outcome = outcome.map_err(|_| ChangeError::TimedOut)?;
        outcome
            .map(drop)
            .map_err(|error| ChangeError::Refused(error.to_string()))
    }

    pub async fn transfer_leader(&self, to: NodeId) -> Result<(), ChangeError> {
        if self.leader().is_some_and(|leader| leader.node == to) {
            return Ok(());
        }
        let report = self.report_as_leader()?;
        let mut ready = report
            .followers
            .iter()
            .filter(|follower| follower.caught_up);
        let successor = ready
            .find(|follower| follower.id.node == to && report.voters.contains(&follower.id))
            .ok_or(ChangeError::NoSuccessor(to))?
            .id;
        let asked = self.raft.trigger().transfer_leader(successor).await;
        asked.map_err(|error| ChangeError::Refused(error.to_string()))?;
        let wait = self.raft.wait(Some(CHANGE_WAIT_MAX));
        let taken = wait.metrics(|now| now.current_leader == Some(successor), "transfer");
        taken.await.map(drop).map_err(|_| ChangeError::TimedOut)
    }

    fn report_as_leader(&self) -> Result<Report, ChangeError> {
        let report = Some(Report::of(self)).filter(|report| report.serving);
        report.ok_or(ChangeError::NotLeader)
    }
}

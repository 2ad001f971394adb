//! What one node asks another about the cluster, and how that is answered.
//!
//! An answer is a `Result` in postcard, of the type that the question's comment names.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bytes::Bytes;
use nearby_link::Remote;
use nearby_proto::{
    cluster::{NodeId, Order},
    model::{Error, ErrorKind},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::timeout;

use super::{
    Node,
    hosted::Hosted,
    meta::{Member, Meta},
    survey::Detail,
};
use crate::raft::{GroupId, ReplicaId};

/// Long enough for a commit or a change of leader on a busy machine.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    /// `Introduction`. The only question that a node answers before it runs in a cluster.
    Introduce,
    /// `NodeReport`, made within about this time.
    Report(Detail, Duration),
    /// `()`. Hands over a committed version.
    Adopt(Arc<Meta>),
    /// `()`. The sender is new, or has a new address or zone.
    Admit(NodeId, Member),
    /// `Progress`, from the controller.
    Order(Order),
    /// `()`, from the group's leader. The voters are from metadata of this version.
    Reconfigure(GroupId, u64, BTreeSet<ReplicaId>),
    /// `()`, from the group's leader.
    Transfer(GroupId, NodeId),
}

pub fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, cause)
}

pub fn encode<T: Serialize>(answer: Result<T, Error>) -> Bytes {
    let encoded = postcard::to_vec(&answer);
    encoded
        .expect("every answer has a postcard encoding")
        .into()
}

fn decode<T: DeserializeOwned>(answer: &[u8]) -> Result<T, Error> {
    postcard::from_bytes(answer).map_err(unavailable)?
}

pub async fn ask_remote<T: DeserializeOwned>(
    remote: Remote,
    question: &Question,
    within: Duration,
) -> Result<T, Error> {
    let answer: Result<Bytes, _> = remote.consult(question, within).await;
    decode(&answer.map_err(unavailable)?)
}

impl Node {
    /// Asks a member, which may be this node. One that is cut off fails at once.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        node: NodeId,
        question: Question,
        within: Duration,
    ) -> Result<T, Error> {
        if node == self.id {
            let answer = timeout(within, self.answer(question)).await;
            return decode(&answer.map_err(unavailable)?);
        }
        let remote = self.link.remote(node);
        let remote = remote.ok_or_else(|| unavailable(format!("node {node} is unreachable")))?;
        ask_remote(remote, &question, within).await
    }

    pub(super) async fn answer(&self, question: Question) -> Bytes {
        match question {
            Question::Introduce => encode(Ok(self.introduction())),
            Question::Report(detail, within) => encode(Ok(self.report(detail, within).await)),
            Question::Adopt(meta) => {
                self.adopt(meta);
                encode(Ok(()))
            }
            Question::Admit(node, member) => encode(self.admit(node, member).await),
            Question::Order(order) => encode(self.take_order(order).await),
            Question::Reconfigure(group, version, voters) => encode(match self.leading(group) {
                Ok(hosted) => hosted
                    .reconfigure(version, voters)
                    .await
                    .map_err(unavailable),
                Err(error) => Err(error),
            }),
            Question::Transfer(group, to) => encode(match self.leading(group) {
                Ok(hosted) => hosted.transfer(to).await.map_err(unavailable),
                Err(error) => Err(error),
            }),
        }
    }

    fn leading(&self, group: GroupId) -> Result<Arc<Hosted>, Error> {
        let hosted = self.slot(group).load_full();
        let leading = hosted.filter(|hosted| hosted.serving().is_some());
        leading.ok_or_else(|| unavailable("the node no longer leads the group"))
    }
}

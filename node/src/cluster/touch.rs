//! Keeps a node and its cluster informed of each other: fetches newer metadata, and asks to be
//! admitted until the metadata lists the node as it is.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use nearby_link::resolve;
use nearby_proto::{
    cluster::{NodeId, NodeState},
    model::Error,
};
use tokio::time::sleep;

use super::{
    Network, Node,
    consult::{ANSWER_TIMEOUT, Question, ask_remote},
    entry::{Introduction, introductions},
    meta::Member,
};

const PAUSE: Duration = Duration::from_millis(200);

impl Network {
    pub(super) fn member(&self) -> Member {
        Member {
            address: self.address.clone(),
            zone: self.zone.clone(),
            state: NodeState::Active,
        }
    }
}

impl Node {
    pub(super) async fn keep_in_touch(self: Arc<Self>, network: Network) {
        loop {
            self.catch_up(&network).await;
            let meta = self.meta();
            let is_listed = meta.nodes.get(&self.id).is_some_and(|listed| {
                listed.address == network.address && listed.zone == network.zone
            });
            let may_join = meta.nodes.contains_key(&self.id) || self.host.stored().is_empty();
            if !is_listed && may_join && !meta.has_departed(self.id) {
                self.apply_for_admission(&network, meta.cluster_id).await;
            }
            sleep(PAUSE).await;
        }
    }

    async fn catch_up(&self, network: &Network) {
        let (meta, greetings) = (self.meta(), self.link.greetings());
        let others = greetings.iter().filter(|said| said.node != self.id);
        let mut heard = Vec::new();
        match others.max_by_key(|said| said.roster_version) {
            Some(said) if said.roster_version > meta.version => {
                let asked =
                    self.ask::<Introduction>(said.node, Question::Introduce, ANSWER_TIMEOUT);
                heard.extend(asked.await);
            }
            // Every node that this one knows may have gone.
            None if meta.nodes.keys().any(|&node| node != self.id) => {
                let answers = introductions(resolve(&network.seeds).await, &network.dialer).await;
                heard.extend(answers.into_values().flatten());
            }
            _ => {}
        }
        let versions = heard
            .into_iter()
            .filter_map(|introduction| introduction.meta);
        versions.for_each(|meta| self.adopt(meta));
    }

    /// Tells every member and every seed. If all addresses have changed at once, there is no
    /// controller until the nodes have found each other this way.
    async fn apply_for_admission(&self, network: &Network, cluster_id: u64) {
        let question = Question::Admit(self.id, network.member());
        let mut addresses = resolve(&network.seeds).await;
        let members = self.meta().roster().nodes.into_iter();
        addresses.extend(members.filter_map(|(node, _)| self.link.address(node)));
        addresses.sort();
        addresses.dedup();
        let others = addresses.iter().map(async |address| {
            let remote = network.dialer.reach(address, Some(cluster_id)).await.ok()?;
            ask_remote::<()>(remote, &question, ANSWER_TIMEOUT)
                .await
                .ok()
        });
        let (_, _) = tokio::join!(join_all(others), self.admit(self.id, network.member()));
    }

    pub(super) async fn admit(&self, node: NodeId, member: Member) -> Result<(), Error> {
        self.link.relocate(node, &member.address);
        let address = member.address.clone();
        let admitted = self.edit(|meta| {
            let is_new = !meta.nodes.contains_key(&node);
            meta.admit(node, member);
            Ok(is_new && meta.nodes.contains_key(&node))
        });
        if admitted.await? {
            tracing::info!(%node, address, "a node has joined");
        }
        Ok(())
    }

    pub(super) fn introduction(&self) -> Introduction {
        Introduction::new(self.id, &self.settings, Some(self.meta()))
    }
}

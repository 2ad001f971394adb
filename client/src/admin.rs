//! Calls about whole collections, and about the cluster.

use std::sync::Arc;

use nearby_proto::{
    cluster::{Order, Progress, Status},
    model::{CollectionInfo, Error, Id, Memo, MemoKey, limits},
    pb::v1 as pb,
    wire::{self, text},
};
use tokio::time::Instant;

use crate::{
    Client,
    client::assemble,
    link::Link,
    retry::{self, Effect},
};

impl Client {
    /// The names of all collections, in order.
    pub async fn collections(&self) -> Result<Vec<Id>, Error> {
        let question = pb::ListCollectionsRequest {};
        self.ask(
            Effect::None,
            self.deadline(),
            question,
            |mut rpc, request| async move { assemble(rpc.list_collections(request).await?).await },
        )
        .await
    }

    pub async fn describe_collection(&self, name: impl Into<Id>) -> Result<CollectionInfo, Error> {
        let question = pb::DescribeCollectionRequest {
            collection: text(&name.into()),
        };
        self.ask(
            Effect::None,
            self.deadline(),
            question,
            |mut rpc, request| async move {
                Ok(rpc.describe_collection(request).await?.into_inner().into())
            },
        )
        .await
    }

    /// Removes a collection's objects and expiry, and says whether it had any objects.
    pub async fn drop_collection(&self, name: impl Into<Id>) -> Result<bool, Error> {
        let collection = text(&name.into());
        let deadline = Instant::now() + self.timeout.min(limits::WRITE_TIMEOUT_MAX);
        let begin = |link: Arc<Link>| async move { Ok(self.writer.begin(&link, deadline)) };
        let ticket = self.retry(Effect::None, deadline, begin).await;
        let ticket = ticket.map_err(|error| retry::of_write(error, false))?;
        let question = pb::DropCollectionRequest {
            collection,
            attempt: Some(ticket.attempt.into()),
        };
        self.ask(
            Effect::Guarded,
            deadline,
            question,
            |mut rpc, request| async move {
                Ok(rpc.drop_collection(request).await?.into_inner().existed)
            },
        )
        .await
    }

    /// Sets or clears the time, by the cluster's clock, at which a collection is dropped.
    pub async fn expire_collection(
        &self,
        name: impl Into<Id>,
        at_ms: Option<u64>,
    ) -> Result<(), Error> {
        let question = pb::ExpireCollectionRequest {
            collection: text(&name.into()),
            expires_at_ms: at_ms,
        };
        self.ask(
            Effect::Unguarded,
            self.deadline(),
            question,
            |mut rpc, request| async move { rpc.expire_collection(request).await.map(drop) },
        )
        .await
    }

    /// The first request ids and last observations after the given one, for a backup. An empty
    /// page means that there are no more.
    pub async fn memos(
        &self,
        after: Option<MemoKey>,
        limit: usize,
    ) -> Result<Vec<(MemoKey, Memo)>, Error> {
        let question = pb::ListMemosRequest {
            after: after.as_ref().map(|after| (&after.key).into()),
            after_request_id: after.and_then(|after| after.request_id).as_ref().map(text),
            limit: limit.clamp(1, limits::SCAN_PAGE_MAX) as u32,
        };
        self.ask(
            Effect::None,
            self.deadline(),
            question,
            |mut rpc, request| async move { assemble(rpc.list_memos(request).await?).await },
        )
        .await
    }

    /// What the nodes report. It needs no quorum.
    pub async fn status(&self) -> Result<Status, Error> {
        self.report(pb::StatusRequest { audit: false }).await
    }

    /// The status with each replica's digest, which takes a pass over every object.
    pub async fn audit(&self) -> Result<Status, Error> {
        self.report(pb::StatusRequest { audit: true }).await
    }

    async fn report(&self, question: pb::StatusRequest) -> Result<Status, Error> {
        let status = self.ask(
            Effect::None,
            self.deadline(),
            question,
            |mut rpc, request| async move { Ok(rpc.status(request).await?.into_inner().status) },
        );
        wire::from_document(status.await?.unwrap_or_default())
    }

    /// Gives an order and says how far it has come. Repeat the call until it is done.
    pub async fn administer(&self, order: Order) -> Result<Progress, Error> {
        self.ask(
            Effect::None,
            self.deadline(),
            order,
            |mut rpc, request| async move {
                let progress = match request.get_ref().clone() {
                    Order::Decommission(node) => {
                        rpc.decommission(request.map(|_| pb::DecommissionRequest { node }))
                            .await
                    }
                    Order::Split(cell) => {
                        let cell = cell.to_string();
                        rpc.split(request.map(|_| pb::SplitRequest { cell })).await
                    }
                };
                Ok(progress?.into_inner().into())
            },
        )
        .await
    }
}

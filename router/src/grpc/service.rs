//! The calls of `nearby.v1.Nearby`.
//!
//! A stream finishes each step before it yields, so a client that stops reading holds no work open.

use futures::{
    Stream, StreamExt, TryStreamExt,
    future::join_all,
    stream::{self, BoxStream},
};
use nearby_proto::{
    cluster::Order,
    model::{Error, Id, Key, MemoKey, Write, limits::SCAN_PAGE_MAX},
    name::from_text,
    pb::v1::{self as pb, nearby_server::Nearby, search_many_response},
    wire,
};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::{
    operations::{self, ITEMS_MAX, convert, is_heavy},
    session, shutting_down,
    timeout::Timeout,
};
use crate::Router;

/// How many searches of one request run at once.
const SEARCHES_AT_ONCE: usize = 32;
/// How many objects or names a listing fetches in one step.
const STEP_ITEMS: usize = 2000;

type Reply<T> = Result<Response<T>, Status>;
type Parts<T> = BoxStream<'static, Result<T, Status>>;

pub struct Service {
    pub stop: CancellationToken,
}

fn open<T>(request: Request<T>) -> (Router, Timeout, T) {
    let (metadata, mut extensions, message) = request.into_parts();
    let router = extensions.remove().expect("every call has logged in");
    (router, Timeout::of(&metadata), message)
}

fn reply<T>(message: impl Into<T>) -> Reply<T> {
    Ok(Response::new(message.into()))
}

fn in_parts<T: Send + 'static>(parts: impl Iterator<Item = T> + Send + 'static) -> Reply<Parts<T>> {
    reply(stream::iter(parts.map(Ok)).boxed())
}

/// Sends the parts of each step.
fn in_steps<T, I>(steps: impl Stream<Item = Result<I, Error>> + Send + 'static) -> Reply<Parts<T>>
where
    T: Send + 'static,
    I: Iterator<Item = T> + Send + 'static,
{
    let steps = steps.map_ok(|parts| stream::iter(parts.map(Ok::<_, Error>)));
    reply(steps.try_flatten().err_into().boxed())
}

async fn write_one<R>(request: Request<R>) -> Reply<pb::Written>
where
    R: TryInto<Write, Error = Error>,
{
    let (router, timeout, request) = open(request);
    let writes = vec![request.try_into()?];
    let mut results = router.write(writes, None, timeout.deadline()).await;
    reply(results.remove(0)?)
}

/// Runs some searches, each with its place in the request, beside each other.
async fn search_group(
    router: Router,
    timeout: Timeout,
    group: Vec<(u32, pb::SearchRequest)>,
) -> Result<impl Iterator<Item = pb::SearchManyResponse> + Send, Error> {
    use search_many_response::Result as Found;

    let (router, deadline) = (&router, timeout.deadline());
    let answers = join_all(group.into_iter().map(|(index, search)| async move {
        let (parts, error) = match operations::search(router, search, deadline).await {
            Ok(parts) => (Some(parts.map(Found::Found)), None),
            Err(error) => (None, Some(Found::Error((&error).into()))),
        };
        let results = parts.into_iter().flatten().chain(error).map(Some);
        results.map(move |result| pb::SearchManyResponse { index, result })
    }));
    let answers = answers.await;
    // Searches that are answered in this process never wait, and so never yield by themselves.
    tokio::task::yield_now().await;
    Ok(answers.into_iter().flatten())
}

#[tonic::async_trait]
impl Nearby for Service {
    type WriteStreamStream = Parts<pb::WriteResponse>;
    type GetManyStream = Parts<pb::GetManyResponse>;
    type ScanStream = Parts<pb::ScanResponse>;
    type SearchStream = Parts<pb::SearchResponse>;
    type SearchManyStream = Parts<pb::SearchManyResponse>;
    type CountStream = Parts<pb::CountResponse>;
    type ListCollectionsStream = Parts<pb::ListCollectionsResponse>;
    type ListMemosStream = Parts<pb::ListMemosResponse>;
    type SessionStream = Parts<pb::Answer>;

    async fn put(&self, request: Request<pb::PutRequest>) -> Reply<pb::Written> {
        write_one(request).await
    }

    async fn update(&self, request: Request<pb::UpdateRequest>) -> Reply<pb::Written> {
        write_one(request).await
    }

    async fn delete(&self, request: Request<pb::DeleteRequest>) -> Reply<pb::Written> {
        write_one(request).await
    }

    async fn write(&self, request: Request<pb::WriteRequest>) -> Reply<pb::WriteResponse> {
        let (router, timeout, request) = open(request);
        reply(operations::write(&router, request, timeout.deadline()).await?)
    }

    async fn write_stream(
        &self,
        request: Request<Streaming<pb::WriteRequest>>,
    ) -> Reply<Self::WriteStreamStream> {
        let (router, timeout, batches) = open(request);
        let state = (router, batches, self.stop.child_token());
        let answers = stream::try_unfold(state, move |(router, mut batches, stop)| async move {
            let batch = stop.run_until_cancelled(batches.message()).await;
            let Some(batch) = batch.ok_or_else(shutting_down)?? else {
                return Ok(None);
            };
            let answer = operations::write(&router, batch, timeout.deadline()).await?;
            Ok::<_, Status>(Some((answer, (router, batches, stop))))
        });
        reply(answers.boxed())
    }

    async fn get(&self, request: Request<pb::GetRequest>) -> Reply<pb::GetResponse> {
        let (router, timeout, request) = open(request);
        let key = Key::new(from_text(&request.collection), from_text(&request.id));
        let consistency = wire::consistency(request.consistency)?;
        let mut found = router.get(vec![key], consistency, timeout.deadline()).await;
        let object = found.remove(0)?.as_ref().map(Into::into);
        reply(pb::GetResponse { object })
    }

    async fn get_many(&self, request: Request<pb::GetManyRequest>) -> Reply<Self::GetManyStream> {
        let (router, timeout, request) = open(request);
        in_parts(operations::get(&router, request, timeout.deadline()).await?)
    }

    async fn distance(&self, request: Request<pb::DistanceRequest>) -> Reply<pb::DistanceResponse> {
        let (router, timeout, request) = open(request);
        let distance = router.distance(
            from_text(&request.collection),
            from_text(&request.from_id),
            from_text(&request.to_id),
            wire::earth(request.earth)?,
            wire::consistency(request.consistency)?,
            timeout.deadline(),
        );
        let distance_m = distance.await?;
        reply(pb::DistanceResponse { distance_m })
    }

    async fn scan(&self, request: Request<pb::ScanRequest>) -> Reply<Self::ScanStream> {
        let (router, timeout, request) = open(request);
        let name = from_text(&request.collection);
        let consistency = wire::consistency(request.consistency)?;
        let limit = (request.limit != 0).then_some(request.limit as usize);
        in_steps(stream::try_unfold(Some(request.cursor), move |cursor| {
            let (router, name) = (router.clone(), name.clone());
            async move {
                let Some(cursor) = cursor else {
                    return Ok(None);
                };
                let items = limit.unwrap_or(STEP_ITEMS);
                let page = router.scan(name, cursor, items, consistency, timeout.deadline());
                let page = page.await?;
                let next = page.next.filter(|_| limit.is_none());
                Ok(Some((wire::scan_parts(page), next)))
            }
        }))
    }

    async fn search(&self, request: Request<pb::SearchRequest>) -> Reply<Self::SearchStream> {
        let (router, timeout, request) = open(request);
        in_parts(operations::search(&router, request, timeout.deadline()).await?)
    }

    async fn search_many(
        &self,
        request: Request<pb::SearchManyRequest>,
    ) -> Reply<Self::SearchManyStream> {
        let (router, timeout, request) = open(request);
        wire::at_most("searches", request.searches.len(), ITEMS_MAX)?;
        let groups = stream::iter((0..).zip(request.searches)).chunks(SEARCHES_AT_ONCE);
        in_steps(groups.then(move |group| search_group(router.clone(), timeout, group)))
    }

    async fn count(&self, request: Request<pb::CountRequest>) -> Reply<Self::CountStream> {
        let (router, timeout, request) = open(request);
        let tally = convert(is_heavy(&request.query), request).await?;
        in_parts(wire::count_parts(
            router.tally(tally, timeout.deadline()).await?,
        ))
    }

    async fn list_collections(
        &self,
        request: Request<pb::ListCollectionsRequest>,
    ) -> Reply<Self::ListCollectionsStream> {
        let (router, timeout, _) = open(request);
        in_steps(stream::try_unfold(
            Some(None),
            move |from: Option<Option<Id>>| {
                let router = router.clone();
                async move {
                    let Some(after) = from else { return Ok(None) };
                    let names = router
                        .collections(after, STEP_ITEMS, timeout.deadline())
                        .await?;
                    let next = names.get(STEP_ITEMS - 1).cloned().map(Some);
                    Ok(Some((wire::name_parts(names), next)))
                }
            },
        ))
    }

    async fn describe_collection(
        &self,
        request: Request<pb::DescribeCollectionRequest>,
    ) -> Reply<pb::CollectionInfo> {
        let (router, timeout, request) = open(request);
        let name = from_text(&request.collection);
        reply(router.collection(name, timeout.deadline()).await?)
    }

    async fn drop_collection(
        &self,
        request: Request<pb::DropCollectionRequest>,
    ) -> Reply<pb::DropCollectionResponse> {
        let (router, timeout, request) = open(request);
        let (name, attempt) = (
            from_text(&request.collection),
            request.attempt.map(Into::into),
        );
        let existed = router
            .drop_collection(name, attempt, timeout.deadline())
            .await?;
        reply(pb::DropCollectionResponse { existed })
    }

    async fn replace_collection(
        &self,
        request: Request<pb::ReplaceCollectionRequest>,
    ) -> Reply<pb::ReplaceCollectionResponse> {
        let (router, timeout, request) = open(request);
        let (name, objects) = (from_text(&request.collection), wire::each(request.objects)?);
        router
            .replace_collection(name, objects, timeout.deadline())
            .await?;
        reply(pb::ReplaceCollectionResponse {})
    }

    async fn expire_collection(
        &self,
        request: Request<pb::ExpireCollectionRequest>,
    ) -> Reply<pb::ExpireCollectionResponse> {
        let (router, timeout, request) = open(request);
        let name = from_text(&request.collection);
        router
            .expire_collection(name, request.expires_at_ms, timeout.deadline())
            .await?;
        reply(pb::ExpireCollectionResponse {})
    }

    async fn list_memos(
        &self,
        request: Request<pb::ListMemosRequest>,
    ) -> Reply<Self::ListMemosStream> {
        let (router, timeout, request) = open(request);
        let after = request.after.map(|key| MemoKey {
            key: key.into(),
            request_id: request.after_request_id.as_deref().map(from_text),
        });
        let limit = match request.limit {
            0 => SCAN_PAGE_MAX,
            limit => limit as usize,
        };
        in_parts(wire::memo_parts(
            router.memos(after, limit, timeout.deadline()).await?,
        ))
    }

    async fn time(&self, request: Request<pb::TimeRequest>) -> Reply<pb::TimeResponse> {
        let now_ms = open(request).0.now_ms();
        reply(pb::TimeResponse { now_ms })
    }

    async fn status(&self, request: Request<pb::StatusRequest>) -> Reply<pb::StatusResponse> {
        let (router, timeout, request) = open(request);
        let status = match request.audit {
            true => router.audit(timeout.deadline()).await?,
            false => router.status(timeout.deadline()).await?,
        };
        let status = Some(wire::to_document(&status));
        reply(pb::StatusResponse { status })
    }

    async fn decommission(&self, request: Request<pb::DecommissionRequest>) -> Reply<pb::Progress> {
        let (router, timeout, request) = open(request);
        let order = Order::Decommission(request.node);
        reply(router.administer(order, timeout.deadline()).await?)
    }

    async fn split(&self, request: Request<pb::SplitRequest>) -> Reply<pb::Progress> {
        let (router, timeout, request) = open(request);
        let order = Order::Split(request.cell.parse().map_err(wire::blame("cell"))?);
        reply(router.administer(order, timeout.deadline()).await?)
    }

    async fn session(&self, request: Request<Streaming<pb::Call>>) -> Reply<Self::SessionStream> {
        let (router, _, calls) = open(request);
        reply(session::start(router, calls, self.stop.child_token()).boxed())
    }
}

//! The operations that both a call of their own and a session carry.

use std::time::Instant;

use nearby_proto::{
    model::{Error, Search, limits::BATCH_WRITES_MAX},
    pb::v1 as pb,
    wire::{self, Batch},
};

use crate::{Router, aside::aside_if};

/// The most keys or searches in one request.
pub const ITEMS_MAX: usize = BATCH_WRITES_MAX;

pub async fn write(
    router: &Router,
    request: pb::WriteRequest,
    deadline: Instant,
) -> Result<pb::WriteResponse, Error> {
    let Batch { writes, invalid } = Batch::read(request.writes)?;
    let attempt = request.attempt.map(Into::into);
    let results = router.write(writes, attempt, deadline).await;
    Ok(wire::write_response(&results, &invalid, request.packed))
}

pub async fn get(
    router: &Router,
    request: pb::GetManyRequest,
    deadline: Instant,
) -> Result<impl Iterator<Item = pb::GetManyResponse> + use<>, Error> {
    wire::at_most("keys", request.keys.len(), ITEMS_MAX)?;
    let consistency = wire::consistency(request.consistency)?;
    let keys = request.keys.into_iter().map(Into::into).collect();
    Ok(wire::get_parts(
        router.get(keys, consistency, deadline).await,
    ))
}

pub async fn search(
    router: &Router,
    request: pb::SearchRequest,
    deadline: Instant,
) -> Result<impl Iterator<Item = pb::SearchResponse> + use<>, Error> {
    let is_packed = request.packed;
    let search: Search = convert(is_heavy(&request.query), request).await?;
    let found = router.search(search, deadline).await?;
    Ok(wire::hit_parts(found, is_packed))
}

pub fn is_heavy(query: &Option<pb::Query>) -> bool {
    query.as_ref().is_some_and(pb::Query::is_heavy)
}

/// Converts a request; a heavy one off the threads that serve others.
pub async fn convert<R, T>(is_heavy: bool, request: R) -> Result<T, Error>
where
    R: TryInto<T, Error = Error> + Send + 'static,
    T: Send + 'static,
{
    aside_if(is_heavy, move || request.try_into()).await
}

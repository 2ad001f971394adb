//! gRPC as generated code speaks it, without the SDK's merging and packing. Lanes share a channel.

use std::{ops::Range, sync::Arc};

use anyhow::{Context, Result};
use futures::{TryStreamExt, channel::mpsc, future::join_all};
use nearby_client::{Attributes, Key, Point, Search};
use nearby_proto::{
    json::Json,
    pb::v1::{self as pb, answer::Response, call, nearby_client::NearbyClient, write::Change},
    wire::{text, to_document},
};
use tonic::{
    Streaming,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

use super::{Interface, Replies, Unsupported};
use crate::{
    request::{Answer, Request, SCAN_PAGE},
    server::Server,
};

/// A call for each request.
pub struct Unary(pub NearbyClient<Channel>, pub Arc<[Request]>);

/// One long-lived stream.
pub struct Session {
    calls: mpsc::UnboundedSender<pb::Call>,
    answers: Streaming<pb::Answer>,
    requests: Arc<[Request]>,
}

pub async fn connect(server: &Server) -> Result<NearbyClient<Channel>> {
    let address = server.address(Interface::Grpc);
    let endpoint = match server.certificate() {
        None => Endpoint::try_from(format!("http://{address}"))?,
        Some(own) => Endpoint::try_from(format!("https://{address}"))?
            .tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(own.pem())))?,
    };
    Ok(NearbyClient::new(endpoint.connect().await?))
}

impl Unary {
    pub async fn exchange(&self, requests: Range<usize>) -> Replies {
        Replies::from_iter(join_all(requests.map(|request| self.ask(request))).await)
    }

    pub async fn ask(&self, request: usize) -> Result<Answer> {
        let mut client = self.0.clone();
        match &self.1[request] {
            Request::Search(search) => {
                let parts = client.search(unpacked(search)?).await?;
                return Ok(hits(parts.into_inner().try_collect().await?));
            }
            Request::Get(key) => {
                let get = pb::GetRequest {
                    collection: text(&key.collection),
                    id: text(&key.id),
                    ..Default::default()
                };
                return position(client.get(get).await?.into_inner().object);
            }
            Request::Put(key, point, attributes) => {
                _ = client.put(put(key, *point, attributes)).await?
            }
            Request::Delete(key) => _ = client.delete(delete(key)).await?,
            Request::Distance(key, other) => {
                let distance = pb::DistanceRequest {
                    collection: text(&key.collection),
                    from_id: text(&key.id),
                    to_id: text(other),
                    ..Default::default()
                };
                client.distance(distance).await?;
            }
            Request::Count(tally) => {
                let parts = client.count(pb::CountRequest::try_from(&**tally)?).await?;
                parts.into_inner().try_collect::<Vec<_>>().await?;
            }
            Request::Scan(collection) => {
                let scan = pb::ScanRequest {
                    collection: text(collection),
                    limit: SCAN_PAGE as u32,
                    ..Default::default()
                };
                client
                    .scan(scan)
                    .await?
                    .into_inner()
                    .try_collect::<Vec<_>>()
                    .await?;
            }
        }
        Ok(Answer::Unchecked)
    }
}

impl Session {
    pub async fn open(mut client: NearbyClient<Channel>, requests: Arc<[Request]>) -> Result<Self> {
        call_for(&requests[0])?;
        let (calls, outgoing) = mpsc::unbounded();
        Ok(Self {
            calls,
            answers: client.session(outgoing).await?.into_inner(),
            requests,
        })
    }

    pub async fn exchange(&mut self, requests: Range<usize>) -> Result<Replies> {
        let mut replies = Replies::default();
        for response in self.responses(requests, false).await? {
            replies.add(failure(response).map_or(Ok(()), |error| Err(error.message)));
        }
        Ok(replies)
    }

    pub async fn ask(&mut self, request: usize) -> Result<Answer> {
        let mut parts = Vec::new();
        for response in self.responses(request..request + 1, true).await? {
            match response {
                Response::Search(part) => parts.push(part),
                Response::Get(mut got) => match got.results.pop().and_then(|got| got.result) {
                    Some(pb::get_result::Result::Object(object)) => return position(Some(object)),
                    other => anyhow::bail!("{other:?}"),
                },
                other => {
                    return failure(other)
                        .map_or(Ok(Answer::Unchecked), |e| Err(anyhow::anyhow!(e.message)));
                }
            }
        }
        Ok(hits(parts))
    }

    /// The last part of each answer, or every part.
    async fn responses(&mut self, requests: Range<usize>, whole: bool) -> Result<Vec<Response>> {
        let (mut awaited, mut responses) = (requests.len(), Vec::new());
        for id in requests {
            self.calls.unbounded_send(pb::Call {
                id: id as u64,
                request: Some(call_for(&self.requests[id])?),
                ..Default::default()
            })?;
        }
        while awaited > 0 {
            let answer = self.answers.message().await?.context("the session ended")?;
            if let Some(response) = answer.response {
                awaited -= usize::from(!answer.more);
                responses.extend((whole || !answer.more).then_some(response));
            }
        }
        Ok(responses)
    }
}

fn call_for(request: &Request) -> Result<call::Request> {
    let change = match request {
        Request::Search(search) => return Ok(call::Request::Search(unpacked(search)?)),
        Request::Get(key) => {
            return Ok(call::Request::Get(pb::GetManyRequest {
                keys: vec![key.into()],
                ..Default::default()
            }));
        }
        Request::Put(key, point, attributes) => Change::Put(put(key, *point, attributes).into()),
        Request::Delete(key) => Change::Delete(delete(key).into()),
        _ => return Err(Unsupported.into()),
    };
    Ok(call::Request::Write(pb::WriteRequest {
        writes: vec![pb::Write {
            change: Some(change),
        }],
        ..Default::default()
    }))
}

fn failure(response: Response) -> Option<pb::Error> {
    match response {
        Response::Error(error) => Some(error),
        Response::Write(mut written) => match written.results.pop()?.result? {
            pb::write_result::Result::Error(error) => Some(error),
            pb::write_result::Result::Written(_) => None,
        },
        Response::Get(mut got) => match got.results.pop()?.result? {
            pb::get_result::Result::Error(error) => Some(error),
            pb::get_result::Result::Object(_) => None,
        },
        Response::Search(_) => None,
    }
}

fn unpacked(search: &Search) -> Result<pb::SearchRequest> {
    Ok(pb::SearchRequest {
        packed: false,
        ..search.try_into()?
    })
}

fn put(key: &Key, point: Point, attributes: &Attributes) -> pb::PutRequest {
    pb::PutRequest {
        collection: text(&key.collection),
        id: text(&key.id),
        point: Some(point.into()),
        attributes: (!attributes.is_empty()).then(|| to_document(&Json(attributes))),
        ..Default::default()
    }
}

fn delete(key: &Key) -> pb::DeleteRequest {
    pb::DeleteRequest {
        collection: text(&key.collection),
        id: text(&key.id),
        ..Default::default()
    }
}

fn hits(parts: Vec<pb::SearchResponse>) -> Answer {
    let hits = parts.into_iter().flat_map(|part| part.hits);
    Answer::Ids(hits.map(|hit| hit.id.into()).collect())
}

fn position(object: Option<pb::Object>) -> Result<Answer> {
    let point = object
        .and_then(|object| object.point)
        .context("no such object")?;
    Ok(Answer::Position(Point::new(point.lat, point.lon)?))
}

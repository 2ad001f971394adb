//! Sends requests through the SDK.

use std::time::{Duration, Instant};

use nearby_client::Client;
use nearby_proto::{
    filter::attr,
    model::{
        self, Attributes, Error, ErrorKind, Origin, Query, Region, ValueRef,
        limits::TIMEOUT_DEFAULT,
    },
};

use super::Names;
use crate::history::{
    Answer, Change, Circle, Key, Listing, Op, Reply, Request, Search, Seen, Tag, Write,
};

const PATIENCE_MIN: Duration = Duration::from_millis(400);
const PATIENCE_FACTOR: u32 = 20;

pub struct Sdk {
    client: Client,
    names: Names,
    /// If it gives up early: about the median time of its answers.
    typical: Option<Duration>,
}

impl Sdk {
    pub fn new(client: Client, names: Names) -> Self {
        Self {
            client,
            names,
            typical: None,
        }
    }

    /// Makes it give up early, and so keep asking while a shard is away. It waits longer on a slow
    /// machine, where it would otherwise bury the cluster in abandoned work.
    pub fn impatient(mut self) -> Self {
        self.typical = Some(PATIENCE_MIN / PATIENCE_FACTOR);
        self
    }

    pub async fn send(&mut self, request: Request) -> Op {
        let Some(typical) = self.typical else {
            return self.ask(request).await;
        };
        let patience = (typical * PATIENCE_FACTOR).clamp(PATIENCE_MIN, TIMEOUT_DEFAULT);
        self.client = self.client.with_timeout(patience);
        let began = Instant::now();
        let op = self.ask(request).await;
        let step = if began.elapsed() > typical { 1.2 } else { 0.8 };
        self.typical = Some(typical.mul_f64(step));
        op
    }

    async fn ask(&self, request: Request) -> Op {
        match request {
            Request::Write(write) => Op::Write(write, answer(self.write(write).await)),
            Request::Get(key, consistency) => {
                let object = self.client.get(self.key(key), consistency).await;
                let seen = object.map(|found| found.map(|o| seen(o.point, &o.attributes)));
                Op::Get(key, consistency, answer(seen))
            }
            Request::Search(search) => Op::Search(search, answer(self.search(search).await)),
            Request::Count(circle) => {
                let tally = model::Tally {
                    query: self.query(circle),
                    ..model::Tally::default()
                };
                let counts = self.client.tally(&tally).await;
                Op::Count(circle, answer(counts.map(|counts| counts.total())))
            }
        }
    }

    async fn write(&self, write: Write) -> Result<Reply, Error> {
        let change = match write.change {
            Change::Put {
                spot,
                tag,
                expiry,
                condition,
            } => model::Change::Put(model::Put {
                point: spot.point(),
                attributes: tag.map(attributes),
                expiry,
                condition,
            }),
            Change::Retag(tag) => model::Change::Update(Box::new(model::Update {
                set: attributes(tag),
                ..model::Update::default()
            })),
            Change::Delete => model::Change::Delete,
        };
        let written = self.client.write(model::Write {
            key: self.key(write.key),
            change,
            request_id: write.request_id.map(|id| id.to_string().into()),
            observed_at_ms: write.observed_at_ms,
        });
        match written.await {
            Ok(done) => Ok(Reply::Written(done.outcome, done.previous.map(Into::into))),
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(Reply::Conflict),
            Err(error) => Err(error),
        }
    }

    async fn search(&self, search: Search) -> Result<Listing, Error> {
        let search = model::Search {
            query: Query {
                filter: search.odd_only.then(|| attr("odd").eq(true).into()),
                consistency: search.consistency,
                partial: search.partial,
                ..self.query(search.circle)
            },
            limit: search.limit,
            ..model::Search::default()
        };
        let found = self.client.search(&search).await?;
        let hits = found.hits.iter();
        Ok(Listing {
            hits: hits
                .map(|hit| (Key::id_from(&hit.id), seen(hit.point, &hit.attributes)))
                .collect(),
            has_gaps: !found.gaps.is_empty(),
        })
    }

    fn key(&self, key: Key) -> model::Key {
        model::Key::new(self.names.of(key.collection), key.id.to_string())
    }

    fn query(&self, circle: Circle) -> Query {
        let radius_m = circle.radius_m;
        Query {
            from: Some(Origin::Point(circle.centre.point())),
            region: match radius_m.is_finite() {
                true => Region::Radius { radius_m },
                false => Region::Everywhere,
            },
            ..Query::all(self.names.of(circle.collection))
        }
    }
}

fn attributes(tag: Tag) -> Attributes {
    let pairs = [
        ("tag", ValueRef::Number(tag.0.into())),
        ("odd", ValueRef::Bool(tag.is_odd())),
    ];
    Attributes::new(pairs).expect("two small attributes")
}

fn seen(point: nearby_geo::Point, attributes: &Attributes) -> Seen {
    let tag = match attributes.get("tag") {
        Some(ValueRef::Number(tag)) => Tag(tag as u32),
        _ => Tag::default(),
    };
    Seen {
        spot: point.into(),
        tag: Some(tag),
    }
}

fn answer<T>(result: Result<T, Error>) -> Answer<T> {
    match result {
        Ok(value) => Answer::Ok(value),
        Err(e) if e.kind() == ErrorKind::OutcomeUnknown => Answer::Unknown(e.to_string()),
        Err(e) => Answer::Refused(format!("{:?}: {e}", e.kind())),
    }
}

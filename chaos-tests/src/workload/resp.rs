//! Sends plain requests as Redis commands, through an unmodified Redis client.

use std::time::Duration;

use nearby_geo::EARTH_RADIUS_M;
use nearby_proto::model::Condition;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, RedisResult, aio::MultiplexedConnection};

use super::Names;
use crate::{
    history::{Answer, Change, Key, Listing, Op, Reply, Request, Search, Seen, Write},
    spot::Spot,
};

const REDIS_EARTH_RADIUS_M: f64 = 6_372_797.560_856;
const WHOLE_EARTH_M: f64 = 30e6;
/// The error code of a write whose outcome is unknown.
const UNCERTAIN: &str = "UNCERTAIN";

pub struct Resp {
    url: String,
    names: Names,
    timeout: Duration,
    connection: Option<MultiplexedConnection>,
}

impl Resp {
    pub fn new(address: &str, names: Names, timeout: Duration) -> Self {
        Self {
            url: format!("redis://{address}"),
            names,
            timeout,
            connection: None,
        }
    }

    pub async fn send(&mut self, request: Request) -> Op {
        match request {
            Request::Write(write) => {
                let answer = self.ask(self.write(write), Reply::Counted).await;
                Op::Write(write, answer)
            }
            Request::Get(key, consistency) => {
                let mut command = redis::cmd("GEOPOS");
                command.arg(self.names.of(key.collection)).arg(key.id);
                let first = |found: Vec<Option<(f64, f64)>>| found[0].map(seen);
                Op::Get(key, consistency, self.ask(command, first).await)
            }
            Request::Search(search) => {
                let listing = |hits: Vec<(String, (f64, f64))>| Listing {
                    hits: (hits.into_iter())
                        .map(|(id, at)| (Key::id_from(id.as_bytes()), seen(at)))
                        .collect(),
                    has_gaps: false,
                };
                Op::Search(search, self.ask(self.search(search), listing).await)
            }
            Request::Count(circle) => {
                let mut command = redis::cmd("ZCARD");
                command.arg(self.names.of(circle.collection));
                Op::Count(circle, self.ask(command, |count| count).await)
            }
        }
    }

    fn write(&self, write: Write) -> Cmd {
        let name = self.names.of(write.key.collection);
        let mut command = Cmd::new();
        match write.change {
            Change::Put {
                spot, condition, ..
            } => {
                let option = match condition {
                    Condition::Always => None,
                    Condition::IfAbsent => Some("NX"),
                    Condition::IfPresent => Some("XX"),
                };
                command
                    .arg("GEOADD")
                    .arg(name)
                    .arg(option)
                    .arg(lon_lat(spot))
            }
            Change::Delete => command.arg("ZREM").arg(name),
            Change::Retag(_) => unreachable!("a plain request sets no attributes"),
        }
        .arg(write.key.id);
        command
    }

    fn search(&self, Search { circle, limit, .. }: Search) -> Cmd {
        let radius_m = circle.radius_m * REDIS_EARTH_RADIUS_M / EARTH_RADIUS_M;
        let mut command = redis::cmd("GEOSEARCH");
        command
            .arg(self.names.of(circle.collection))
            .arg(("FROMLONLAT", lon_lat(circle.centre)))
            .arg(("BYRADIUS", radius_m.min(WHOLE_EARTH_M), "m"))
            .arg(limit.map(|limit| ("COUNT", limit)))
            .arg(("ASC", "WITHCOORD"));
        command
    }

    async fn ask<R: FromRedisValue, T>(
        &mut self,
        command: Cmd,
        read: impl FnOnce(R) -> T,
    ) -> Answer<T> {
        let mut connection = match self.connect().await {
            Ok(connection) => connection,
            Err(error) => return Answer::Refused(error.to_string()),
        };
        let reply = command.query_async(&mut connection).await;
        // Without a reply from the server, the connection is given up.
        if reply.as_ref().err().is_none_or(|e| e.code().is_some()) {
            self.connection = Some(connection);
        }
        match reply {
            Ok(reply) => Answer::Ok(read(reply)),
            Err(error) if error.code().is_some_and(|code| code != UNCERTAIN) => {
                Answer::Refused(error.to_string())
            }
            Err(error) => Answer::Unknown(error.to_string()),
        }
    }

    async fn connect(&mut self) -> RedisResult<MultiplexedConnection> {
        if let Some(connection) = self.connection.take() {
            return Ok(connection);
        }
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(self.timeout))
            .set_response_timeout(Some(self.timeout));
        redis::Client::open(self.url.as_str())?
            .get_multiplexed_async_connection_with_config(&config)
            .await
    }
}

fn lon_lat(spot: Spot) -> (f64, f64) {
    (spot.point().lon(), spot.point().lat())
}

fn seen((lon, lat): (f64, f64)) -> Seen {
    Seen {
        spot: Spot::near(lat, lon),
        tag: None,
    }
}

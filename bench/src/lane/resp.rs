//! The two dialects of RESP: Redis GEO, which nearby also speaks, and Tile38's.

use std::{fmt::Arguments, io::Write};

use nearby_client::{Id, Point};
use nearby_proto::json::Json;
use redis::Value;

use super::socket::{Frame, Protocol};
use crate::request::{Answer, Circle, Request, SCAN_PAGE};

pub struct Redis;
pub struct Tile38;

impl Protocol for Redis {
    fn encode(&self, request: &Request, out: &mut Vec<u8>) -> Option<()> {
        let mut send = |words: Arguments<'_>| command(words, out);
        match request {
            Request::Put(key, point, attributes) => {
                let (key, id, lon, lat) = (&key.collection, &key.id, point.lon(), point.lat());
                let options = match attributes.is_empty() {
                    true => String::new(),
                    false => format!(
                        "ATTRIBUTES {} ",
                        serde_json::to_string(&Json(attributes)).ok()?
                    ),
                };
                send(format_args!("GEOADD {key} {options}{lon:.6} {lat:.6} {id}"));
            }
            Request::Delete(key) => send(format_args!("ZREM {} {}", key.collection, key.id)),
            Request::Get(key) => send(format_args!("GEOPOS {} {}", key.collection, key.id)),
            Request::Distance(key, other) => {
                send(format_args!(
                    "GEODIST {} {} {other}",
                    key.collection, key.id
                ));
            }
            Request::Search(search) => {
                let circle = Circle::of(&search.query)?;
                let (key, lon, lat) = (circle.collection, circle.centre.lon(), circle.centre.lat());
                let nearest = search.limit.map(|k| format!(" ASC COUNT {k} WITHDIST"));
                send(format_args!(
                    "GEOSEARCH {key} FROMLONLAT {lon:.6} {lat:.6} BYRADIUS {} m{}",
                    circle.reach_m(),
                    nearest.unwrap_or_default()
                ));
            }
            Request::Scan(key) => send(format_args!("ZSCAN {key} 0 COUNT {SCAN_PAGE}")),
            Request::Count(_) => return None,
        }
        Some(())
    }

    fn frame(&self, bytes: &[u8]) -> Option<Frame> {
        frame(bytes)
    }

    fn decode(&self, request: &Request, reply: &[u8]) -> Option<Answer> {
        let reply = redis::parse_redis_value(reply).ok()?;
        Some(match request {
            Request::Search(_) => Answer::Ids(ids(&reply)?),
            Request::Get(_) => {
                let (lon, lat) = pair(reply.as_sequence()?.first()?)?;
                Answer::Position(Point::new(lat, lon).ok()?)
            }
            _ => Answer::Unchecked,
        })
    }
}

impl Protocol for Tile38 {
    fn encode(&self, request: &Request, out: &mut Vec<u8>) -> Option<()> {
        let mut send = |words: Arguments<'_>| command(words, out);
        match request {
            Request::Put(key, point, _) => {
                let (key, id, lon, lat) = (&key.collection, &key.id, point.lon(), point.lat());
                send(format_args!("SET {key} {id} POINT {lat:.6} {lon:.6}"));
            }
            Request::Get(key) => send(format_args!("GET {} {} POINT", key.collection, key.id)),
            Request::Search(search) => {
                let circle = Circle::of(&search.query)?;
                let (key, lon, lat) = (circle.collection, circle.centre.lon(), circle.centre.lat());
                send(format_args!(
                    "NEARBY {key} LIMIT {} {}IDS POINT {lat:.6} {lon:.6} {}",
                    search.limit.unwrap_or(u32::MAX),
                    search.limit.map_or("", |_| "DISTANCE "),
                    circle.reach_m()
                ));
            }
            _ => return None,
        }
        Some(())
    }

    fn frame(&self, bytes: &[u8]) -> Option<Frame> {
        frame(bytes)
    }

    fn decode(&self, request: &Request, reply: &[u8]) -> Option<Answer> {
        let reply = redis::parse_redis_value(reply).ok()?;
        Some(match request {
            Request::Search(_) => Answer::Ids(ids(reply.as_sequence()?.get(1)?)?),
            Request::Get(_) => {
                let (lat, lon) = pair(&reply)?;
                Answer::Position(Point::new(lat, lon).ok()?)
            }
            _ => Answer::Unchecked,
        })
    }
}

/// No dataset has a space in a name or an attribute.
fn command(words: Arguments<'_>, out: &mut Vec<u8>) {
    let words = words.to_string();
    _ = write!(out, "*{}\r\n", words.split(' ').count());
    for word in words.split(' ') {
        _ = write!(out, "${}\r\n{word}\r\n", word.len());
    }
}

fn frame(bytes: &[u8]) -> Option<Frame> {
    let (mut at, mut values) = (0, 1);
    while values > 0 {
        let kind = *bytes.get(at)?;
        let (len, line) = match *bytes.get(at + 1..)? {
            [ones @ b'0'..=b'9', b'\r', ..] => (usize::from(ones - b'0'), 4),
            [tens @ b'0'..=b'9', ones @ b'0'..=b'9', b'\r', ..] => {
                (usize::from(10 * (tens - b'0') + ones - b'0'), 5)
            }
            ref rest => {
                let line = &rest[..rest.iter().position(|&byte| byte == b'\r')?];
                let len = str::from_utf8(line).ok().and_then(|text| text.parse().ok());
                // A null has length -1, and nothing follows it.
                let Some(len) = len else {
                    (at, values) = (at + line.len() + 3, values - 1);
                    continue;
                };
                (len, line.len() + 3)
            }
        };
        (at, values) = match kind {
            b'*' => (at + line, values - 1 + len),
            b'$' => (at + line + len + 2, values - 1),
            _ => (at + line, values - 1),
        };
    }
    (at <= bytes.len()).then(|| Frame {
        len: at,
        failed: bytes[0] == b'-',
    })
}

/// A hit is an id, or a list that starts with one.
fn ids(hits: &Value) -> Option<Vec<Id>> {
    let id = |hit: &Value| match hit.as_sequence().map_or(Some(hit), <[_]>::first)? {
        Value::BulkString(id) => Some(Id::new(id)),
        _ => None,
    };
    hits.as_sequence()?.iter().map(id).collect()
}

fn pair(value: &Value) -> Option<(f64, f64)> {
    redis::from_redis_value_ref(value).ok()
}

#[test]
fn a_reply_is_framed_only_once_it_is_whole() {
    let long = format!("$120\r\n{}\r\n", "\r".repeat(120));
    for reply in [
        "*2\r\n*2\r\n$1\r\na\r\n:-7\r\n*-1\r\n",
        "-ERR no\r\n",
        "+OK\r\n",
        &long,
    ] {
        let twice = reply.repeat(2).into_bytes();
        assert!((0..reply.len()).all(|len| frame(&twice[..len]).is_none()));
        let framed = frame(&twice).unwrap();
        assert_eq!(
            (framed.len, framed.failed),
            (reply.len(), reply.starts_with('-'))
        );
    }
}

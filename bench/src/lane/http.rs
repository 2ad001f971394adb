//! nearby's HTTP API, over HTTP/1.1.

use std::io::Write;

use nearby_client::{Key, Query};
use nearby_proto::json::Json;
use serde_json::json;

use super::socket::{Frame, Protocol};
use crate::request::{Answer, Circle, Request, SCAN_PAGE};

pub struct Http;

impl Protocol for Http {
    fn encode(&self, request: &Request, out: &mut Vec<u8>) -> Option<()> {
        let object = |key: &Key| format!("{}/objects/{}", key.collection, key.id);
        let (mut method, mut body) = ("GET", String::new());
        let path = match request {
            Request::Put(key, point, attributes) => {
                let mut put = json!({"lat": point.lat(), "lon": point.lon()});
                if !attributes.is_empty() {
                    put["attributes"] = json!(Json(attributes));
                }
                (method, body) = ("PUT", put.to_string());
                object(key)
            }
            Request::Delete(key) => {
                method = "DELETE";
                object(key)
            }
            Request::Get(key) => object(key),
            Request::Distance(key, other) => {
                format!("{}/distance?from={}&to={other}", key.collection, key.id)
            }
            Request::Search(search) => {
                let limit = search.limit.map(|limit| format!("&limit={limit}"));
                question("search", &search.query)? + &limit.unwrap_or_default()
            }
            Request::Count(tally) => question("count", &tally.query)?,
            Request::Scan(collection) => format!("{collection}/objects?limit={SCAN_PAGE}"),
        };
        let head = format!("{method} /v1/collections/{path} HTTP/1.1\r\nhost: localhost\r\n");
        match body.len() {
            0 => write!(out, "{head}\r\n"),
            len => write!(
                out,
                "{head}content-type: application/json\r\ncontent-length: {len}\r\n\r\n{body}"
            ),
        }
        .ok()
    }

    fn frame(&self, bytes: &[u8]) -> Option<Frame> {
        let (head, _) = split(bytes)?;
        let len = str::from_utf8(head)
            .ok()?
            .split("\r\n")
            .find_map(|line| line.strip_prefix("content-length: ")?.parse::<usize>().ok());
        let len = head.len() + len.expect("nearby gives the length of every answer");
        (len <= bytes.len()).then(|| Frame {
            len,
            failed: !head.starts_with(b"HTTP/1.1 200"),
        })
    }

    fn decode(&self, request: &Request, reply: &[u8]) -> Option<Answer> {
        super::json::answer(request, &serde_json::from_slice(split(reply)?.1).ok()?)
    }
}

fn question(verb: &str, query: &Query) -> Option<String> {
    let circle = Circle::of(query)?;
    let (lat, lon) = (circle.centre.lat(), circle.centre.lon());
    let radius = circle
        .radius_m
        .map(|radius_m| format!("&radius={radius_m}"));
    Some(format!(
        "{}/{verb}?lat={lat:.6}&lon={lon:.6}{}",
        circle.collection,
        radius.unwrap_or_default()
    ))
}

/// The head, with its blank line, and what follows.
fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    Some(bytes.split_at(bytes.windows(4).position(|four| four == b"\r\n\r\n")? + 4))
}

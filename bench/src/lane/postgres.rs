//! PostGIS, through prepared statements. Each request is its own transaction.
//!
//! This speaks the wire protocol itself so that the load generator costs as little as for the
//! other servers.

use std::iter;

use nearby_client::{Id, Point};

use super::socket::{Frame, Protocol};
use crate::request::{Answer, Circle, Request};

/// With a limit, the radius applies after the index has ranked: `ST_DWithin` there is far slower.
const STATEMENTS: &str = "
    PREPARE put (text, float8, float8) AS
        UPDATE objects SET at = ST_Point($2, $3)::geography WHERE id = $1;
    PREPARE get (text) AS SELECT ST_Y(at::geometry) || ',' || ST_X(at::geometry) FROM objects WHERE id = $1;
    PREPARE nearest (float8, float8, float8, int) AS SELECT * FROM (
        SELECT id, at <-> ST_Point($1, $2)::geography AS metres FROM objects ORDER BY metres LIMIT $4
    ) ranked WHERE metres <= $3;
    PREPARE inside (float8, float8, float8) AS
        SELECT id FROM objects WHERE ST_DWithin(at, ST_Point($1, $2)::geography, $3, false);
    SET plan_cache_mode = force_generic_plan;
    SET jit = off;
    SET max_parallel_workers_per_gather = 0;
    SET enable_seqscan = off;\0";

pub struct Postgres;

impl Protocol for Postgres {
    fn greeting(&self) -> Vec<Vec<u8>> {
        let mut greeting = [Vec::new(), Vec::new()];
        message(b"", b"\0\x03\0\0user\0postgres\0\0", &mut greeting[0]);
        message(b"Q", STATEMENTS.as_bytes(), &mut greeting[1]);
        greeting.into()
    }

    fn encode(&self, request: &Request, out: &mut Vec<u8>) -> Option<()> {
        let place = |point: Point| format!("{:.6} {:.6}", point.lon(), point.lat());
        let (statement, values) = match request {
            Request::Put(key, point, _) => ("put", format!("{} {}", key.id, place(*point))),
            Request::Get(key) => ("get", key.id.to_string()),
            Request::Search(search) => {
                let circle = Circle::of(&search.query)?;
                let values = format!("{} {}", place(circle.centre), circle.reach_m());
                match search.limit {
                    Some(limit) => ("nearest", format!("{values} {limit}")),
                    None => ("inside", values),
                }
            }
            _ => return None,
        };
        let mut bind = format!("\0{statement}\0\0\0").into_bytes();
        bind.extend((values.split(' ').count() as u16).to_be_bytes());
        for value in values.split(' ') {
            bind.extend((value.len() as u32).to_be_bytes());
            bind.extend(value.bytes());
        }
        bind.extend([0, 0]);
        message(b"B", &bind, out);
        message(b"E", &[0; 5], out);
        message(b"S", b"", out);
        Some(())
    }

    fn frame(&self, bytes: &[u8]) -> Option<Frame> {
        let (mut len, mut failed) = (0, false);
        messages(bytes).find_map(|(kind, body)| {
            len += 5 + body.len();
            failed |= kind == b'E';
            (kind == b'Z').then_some(Frame { len, failed })
        })
    }

    fn decode(&self, request: &Request, reply: &[u8]) -> Option<Answer> {
        let rows = messages(reply).filter(|(kind, _)| *kind == b'D');
        let mut firsts = rows.map(|(_, row)| {
            let (len, rest) = row.get(2..)?.split_first_chunk()?;
            str::from_utf8(rest.get(..u32::from_be_bytes(*len) as usize)?).ok()
        });
        Some(match request {
            Request::Search(_) => {
                Answer::Ids(firsts.map(|id| id.map(Id::from)).collect::<Option<_>>()?)
            }
            Request::Get(_) => Answer::Position(firsts.next()??.parse().ok()?),
            _ => Answer::Unchecked,
        })
    }
}

fn message(kind: &[u8], body: &[u8], out: &mut Vec<u8>) {
    out.extend([kind, &(body.len() as u32 + 4).to_be_bytes(), body].concat());
}

/// The kind and body of each whole message.
fn messages(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    iter::from_fn(move || {
        let (&[kind, len @ ..], rest) = bytes.split_first_chunk::<5>()?;
        let (body, rest) = rest.split_at_checked(u32::from_be_bytes(len) as usize - 4)?;
        bytes = rest;
        Some((kind, body))
    })
}

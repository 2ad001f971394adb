//! The Python SDK's asyncio client, in one process that relays requests from a socket.

use std::{io::Write, net::SocketAddr, process::Stdio};

use anyhow::{Context, Result};
use nearby_client::Query;
use nearby_proto::json::Json;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::{
    Interface, Unsupported,
    socket::{Frame, Protocol},
};
use crate::{
    request::{Answer, Circle, Request},
    server::Server,
};

pub struct Python;

/// The relay, which ends when dropped, and its address. It needs `python3` to have the SDK.
pub async fn relay(server: &Server) -> Result<(Child, SocketAddr)> {
    let mut command = Command::new("python3");
    command.args(["-c", include_str!("relay.py")]);
    command.arg(server.address(Interface::Grpc).to_string());
    command.args(server.certificate().map(|own| &own.file));
    let mut child = command
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context(Unsupported)?;
    let mut lines = BufReader::new(child.stdout.take().expect("piped")).lines();
    let address = lines.next_line().await?.ok_or(Unsupported)?;
    Ok((child, address.parse()?))
}

impl Protocol for Python {
    fn encode(&self, request: &Request, out: &mut Vec<u8>) -> Option<()> {
        let question = |query: &Query| {
            let Circle {
                centre, radius_m, ..
            } = Circle::of(query)?;
            Some(json!({"near": [centre.lat(), centre.lon()], "radius_m": radius_m}))
        };
        let (collection, method, arguments): (_, _, Value) = match request {
            Request::Put(key, point, attributes) => {
                let attributes = (!attributes.is_empty()).then_some(Json(attributes));
                let point = [point.lat(), point.lon()];
                (
                    &key.collection,
                    "put",
                    json!({"id": Json(&key.id), "point": point, "attributes": attributes}),
                )
            }
            Request::Delete(key) => (&key.collection, "delete", json!({"id": Json(&key.id)})),
            Request::Get(key) => (&key.collection, "get", json!({"id": Json(&key.id)})),
            Request::Distance(key, other) => (
                &key.collection,
                "distance_m",
                json!({"a": Json(&key.id), "b": Json(other)}),
            ),
            Request::Search(search) => {
                let mut arguments = question(&search.query)?;
                arguments["limit"] = search.limit.into();
                (&search.query.collection, "search", arguments)
            }
            Request::Count(tally) => (&tally.query.collection, "count", question(&tally.query)?),
            Request::Scan(_) => return None,
        };
        writeln!(out, "{}", json!([Json(collection), method, arguments])).ok()
    }

    fn frame(&self, bytes: &[u8]) -> Option<Frame> {
        Some(Frame {
            len: bytes.iter().position(|&byte| byte == b'\n')? + 1,
            failed: bytes[0] == b'-',
        })
    }

    fn decode(&self, request: &Request, reply: &[u8]) -> Option<Answer> {
        super::json::answer(request, &serde_json::from_slice(reply).ok()?)
    }
}

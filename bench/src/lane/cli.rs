//! The command line: a process and a connection for each request.

use std::{ffi::OsString, ops::Range, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use nearby_client::Query;
use tokio::process::Command;

use super::{Interface, Replies, Unsupported, json};
use crate::{
    request::{Answer, Circle, Request},
    server::Server,
};

pub struct Cli {
    program: PathBuf,
    flags: Vec<OsString>,
    requests: Arc<[Request]>,
}

impl Cli {
    pub fn new(server: &Server, requests: Arc<[Request]>) -> Result<Self> {
        arguments(&requests[0]).ok_or(Unsupported)?;
        let address = server.address(Interface::Cli).to_string();
        let mut flags = Vec::from(["--format", "json", "--server", &address].map(OsString::from));
        if let Some(certificate) = server.certificate() {
            flags.extend(["--tls-ca".into(), certificate.file.clone().into()]);
        }
        Ok(Self {
            program: server.binary().to_owned(),
            flags,
            requests,
        })
    }

    pub async fn exchange(&self, requests: Range<usize>) -> Replies {
        Replies::from_iter(join_all(requests.map(|request| self.run(request))).await)
    }

    pub async fn ask(&self, request: usize) -> Result<Answer> {
        let printed = serde_json::from_slice(&self.run(request).await?)?;
        json::answer(&self.requests[request], &printed).context("unexpected output")
    }

    async fn run(&self, request: usize) -> Result<Vec<u8>> {
        let arguments = arguments(&self.requests[request]).ok_or(Unsupported)?;
        let mut command = Command::new(&self.program);
        let output = command
            .args(arguments.split(' '))
            .args(&self.flags)
            .output()
            .await?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(output.stdout)
    }
}

fn arguments(request: &Request) -> Option<String> {
    let question = |query: &Query| {
        let circle = Circle::of(query)?;
        let radius = circle
            .radius_m
            .map(|radius_m| format!(" --radius {radius_m}"));
        Some(format!(
            "{} --near {}{}",
            circle.collection,
            circle.centre,
            radius.unwrap_or_default()
        ))
    };
    Some(match request {
        Request::Put(key, point, attributes) => {
            let pairs = attributes
                .iter()
                .map(|(name, value)| format!(" {name}={value}"));
            format!(
                "put {} {} {point}{}",
                key.collection,
                key.id,
                String::from_iter(pairs)
            )
        }
        Request::Delete(key) => format!("delete {} {}", key.collection, key.id),
        Request::Get(key) => format!("get {} {}", key.collection, key.id),
        Request::Distance(key, other) => format!("distance {} {} {other}", key.collection, key.id),
        Request::Search(search) => {
            let limit = search.limit.map(|limit| format!(" --limit {limit}"));
            format!(
                "search {}{}",
                question(&search.query)?,
                limit.unwrap_or_default()
            )
        }
        Request::Count(tally) => format!("count {}", question(&tally.query)?),
        Request::Scan(_) => return None,
    })
}

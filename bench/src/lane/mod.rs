//! A lane is one client of a server: it sends some requests at once, and awaits their replies.
//!
//! The load generator shares its cores with the server. So the text protocols are encoded before
//! the clock starts, and their replies are only counted while it runs.

mod cli;
mod grpc;
mod http;
mod json;
mod postgres;
mod python;
mod resp;
mod sdk;
mod socket;

use std::{fmt::Display, ops::Range, rc::Rc, sync::Arc};

use anyhow::Result;
use futures::future::try_join_all;

use self::{
    cli::Cli,
    grpc::{Session, Unary},
    sdk::Sdk,
    socket::{Protocol, Script, Socket},
};
use crate::{
    load::{Cursor, Shape},
    request::{Answer, Request},
    server::Server,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Interface {
    Resp,
    Http,
    /// The Rust SDK. All lanes share one client, as the tasks of a program would.
    Sdk,
    /// A gRPC call for each request
    Grpc,
    /// gRPC's long-lived stream
    GrpcStream,
    Cli,
    /// The Python SDK, if `python3` has it
    Python,
    #[value(skip)]
    Tile38,
    #[value(skip)]
    Postgres,
}

/// Lanes that share one list of requests.
pub struct Lanes {
    pub(crate) lanes: Vec<Lane>,
    pub(crate) depth: usize,
    pub(crate) cursor: Cursor,
    _relay: Option<tokio::process::Child>,
}

pub(crate) enum Lane {
    Socket(Socket),
    Sdk(Sdk),
    Unary(Unary),
    Session(Box<Session>),
    Cli(Cli),
}

/// Replies that arrived together.
#[derive(Default)]
pub struct Replies {
    pub succeeded: u64,
    pub failed: u64,
    pub first_error: Option<String>,
}

/// The interface has no such request.
#[derive(Debug)]
pub struct Unsupported;

impl Interface {
    pub fn name(self) -> &'static str {
        match self {
            Self::Resp | Self::Tile38 => "RESP",
            Self::Http => "HTTP",
            Self::Sdk => "Rust SDK",
            Self::Grpc => "gRPC unary",
            Self::GrpcStream => "gRPC stream",
            Self::Cli => "CLI",
            Self::Python => "Python SDK",
            Self::Postgres => "SQL",
        }
    }
}

impl Lanes {
    pub async fn open(
        server: &Server,
        interface: Interface,
        requests: &Arc<[Request]>,
        Shape(connections, depth): Shape,
    ) -> Result<Self> {
        let each = || (0..connections).map(|_| requests.clone());
        let (mut address, mut tls, mut relay) =
            (server.address(interface), server.certificate(), None);
        if interface == Interface::Python {
            let (child, listening) = python::relay(server).await?;
            (address, tls, relay) = (listening, None, Some(child));
        }
        let sockets = async |protocol: &'static dyn Protocol| {
            let script = Rc::new(Script::new(protocol, requests)?);
            let connect = |_| Socket::connect(address, tls, script.clone());
            let sockets = try_join_all((0..connections).map(connect)).await?;
            anyhow::Ok(sockets.into_iter().map(Lane::Socket).collect())
        };
        let lanes = match interface {
            Interface::Resp => sockets(&resp::Redis).await?,
            Interface::Tile38 => sockets(&resp::Tile38).await?,
            Interface::Http => sockets(&http::Http).await?,
            Interface::Postgres => sockets(&postgres::Postgres).await?,
            Interface::Python => sockets(&python::Python).await?,
            Interface::Sdk => {
                let client = server.client().await?;
                each()
                    .map(|list| Lane::Sdk(Sdk(client.clone(), list)))
                    .collect()
            }
            Interface::Grpc => {
                let client = grpc::connect(server).await?;
                each()
                    .map(|list| Lane::Unary(Unary(client.clone(), list)))
                    .collect()
            }
            Interface::GrpcStream => {
                let client = grpc::connect(server).await?;
                let sessions =
                    try_join_all(each().map(|list| Session::open(client.clone(), list))).await?;
                sessions
                    .into_iter()
                    .map(|session| Lane::Session(session.into()))
                    .collect()
            }
            Interface::Cli => each()
                .map(|list| Cli::new(server, list).map(Lane::Cli))
                .collect::<Result<_>>()?,
        };
        Ok(Self {
            lanes,
            depth,
            cursor: Cursor::new(requests.len()),
            _relay: relay,
        })
    }

    /// Sends one request of the list, and decodes its reply.
    pub async fn ask(&mut self, request: usize) -> Result<Answer> {
        match &mut self.lanes[0] {
            Lane::Socket(socket) => socket.ask(request).await,
            Lane::Sdk(sdk) => Ok(sdk.ask(request).await?),
            Lane::Unary(unary) => unary.ask(request).await,
            Lane::Session(session) => session.ask(request).await,
            Lane::Cli(cli) => cli.ask(request).await,
        }
    }
}

impl Lane {
    pub(crate) async fn exchange(
        &mut self,
        requests: Range<usize>,
        mut record: impl FnMut(Replies),
    ) -> Result<()> {
        match self {
            Self::Socket(socket) => return socket.exchange(requests, record).await,
            Self::Sdk(sdk) => record(sdk.exchange(requests).await),
            Self::Unary(unary) => record(unary.exchange(requests).await),
            Self::Session(session) => record(session.exchange(requests).await?),
            Self::Cli(cli) => record(cli.exchange(requests).await),
        }
        Ok(())
    }
}

impl Replies {
    fn add<T>(&mut self, result: Result<T, impl Display>) {
        match result {
            Ok(_) => self.succeeded += 1,
            Err(error) => {
                self.failed += 1;
                self.first_error.get_or_insert_with(|| error.to_string());
            }
        }
    }
}

impl<T, E: Display> FromIterator<Result<T, E>> for Replies {
    fn from_iter<I: IntoIterator<Item = Result<T, E>>>(results: I) -> Self {
        let mut replies = Self::default();
        results.into_iter().for_each(|result| replies.add(result));
        replies
    }
}

impl Display for Unsupported {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the interface has no such request")
    }
}

impl std::error::Error for Unsupported {}

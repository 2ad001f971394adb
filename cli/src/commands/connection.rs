//! How a command reaches the cluster, and what to try when it cannot.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use nearby_client::{Client, Config, Tls};
use nearby_proto::model::{Error, ErrorKind, limits};

pub const SERVER_DEFAULT: &str = "127.0.0.1:7420";

#[derive(clap::Args)]
#[command(next_help_heading = "Connecting")]
pub struct Connection {
    /// The gRPC address of a router or of `nearby serve`, or several with commas. https:// means TLS
    #[arg(long, value_name = "HOST:PORT", default_value = SERVER_DEFAULT)]
    server: String,
    /// A token. Other users can see a command line, so prefer the variable or --token-file
    #[arg(long)]
    token: Option<String>,
    /// A file that holds the token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust the certificate authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Use TLS, and expect this name in the server's certificate
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// How long one request may take [default: 5s, or 30s for bulk work]
    #[arg(long, value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

impl Connection {
    pub async fn open(&self) -> Result<Client> {
        self.open_with(limits::TIMEOUT_DEFAULT).await
    }

    /// For long jobs, which had better wait out a failover than start again.
    pub async fn open_for_bulk(&self) -> Result<Client> {
        self.open_with(limits::WRITE_TIMEOUT_MAX).await
    }

    async fn open_with(&self, timeout: Duration) -> Result<Client> {
        let read = |path: &PathBuf| {
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let token = match &self.token {
            Some(token) => Some(token.clone()),
            None => self.token_file.as_ref().map(read).transpose()?,
        };
        let tls = Tls {
            ca_pem: self
                .tls_ca
                .as_ref()
                .map(read)
                .transpose()?
                .map(String::into_bytes),
            server_name: self.tls_server_name.clone(),
        };
        let config = Config {
            token: token
                .map(|token| token.trim().to_owned())
                .filter(|token| !token.is_empty()),
            tls: (tls.ca_pem.is_some() || tls.server_name.is_some()).then_some(tls),
            timeout: self.timeout.unwrap_or(timeout),
            ..Config::new(&self.server)
        };
        Client::new(config)?.connected().await.map_err(|error| match error.kind() {
            ErrorKind::Unavailable => anyhow::anyhow!(
                "{error}\nhint: start a server with `nearby demo` or `nearby serve --data-dir DIR`, or \
                 give its gRPC address with --server (and --tls-ca FILE if it uses TLS)"
            ),
            _ => error.into(),
        })
    }
}

/// What to do about an error from the cluster, in the command line's terms.
pub fn hint(error: &anyhow::Error) -> Option<&'static str> {
    Some(match error.downcast_ref::<Error>()?.kind() {
        ErrorKind::Unauthenticated => "give a valid token in NEARBY_TOKEN or --token-file FILE",
        ErrorKind::Unavailable => {
            "`nearby status` shows what is down. A search can go on with --partial or \
             --consistency stale, and --timeout waits longer"
        }
        ErrorKind::OutcomeUnknown => {
            "the write may have been applied. One with a --request-id is safe to repeat"
        }
        ErrorKind::Full => "`nearby status` shows each node's memory and disk",
        ErrorKind::Overloaded => "try again in a moment",
        ErrorKind::Invalid | ErrorKind::NotFound | ErrorKind::Conflict | ErrorKind::Forbidden => {
            return None;
        }
    })
}

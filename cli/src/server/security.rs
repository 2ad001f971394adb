//! Tokens, TLS and the cluster secret, read from the files that flags name.
//!
//! No flag takes a secret itself, since others can read a process's command line.

use std::{
    fmt::Display,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use nearby_link::{Dialer, Membership, tls_provider};
use nearby_router::{Listener, Tokens, listener::CONNECTIONS_DEFAULT};
use tokio_rustls::rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::ports::bind;

/// How every listener is opened.
#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub struct Doors {
    /// Speak TLS to clients, with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Listen beyond loopback without credentials, and trust whoever connects
    #[arg(long)]
    insecure: bool,

    /// The most connections on each port for clients
    #[arg(long, value_name = "N", default_value_t = CONNECTIONS_DEFAULT, help_heading = "Limits")]
    max_connections: usize,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub struct ClusterSecret {
    /// The secret that all nodes and routers share, which gives them mutual TLS
    #[arg(long, value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
}

impl Doors {
    /// The gRPC, HTTP or RESP port of a router.
    pub fn front(&self, flag: &str, at: SocketAddr, tokens: Option<&Tokens>) -> Result<Listener> {
        self.check(flag, at, tokens.is_some(), "--tokens-file")?;
        if !is_loopback(at) && self.tls_cert.is_none() {
            tracing::warn!("--{flag} {at} has no TLS, so its traffic can be read; see --tls-cert");
        }
        self.open(flag, at)
    }

    /// A node's port for members, and its port for probes and metrics.
    pub fn node(
        &self,
        grpc: SocketAddr,
        http: SocketAddr,
        membership: Option<&Membership>,
    ) -> Result<(Listener, Listener)> {
        for (flag, at) in [("grpc", grpc), ("http", http)] {
            self.check(flag, at, membership.is_some(), "--cluster-secret-file")?;
        }
        let mut members = bind("grpc", grpc)?;
        if let Some(membership) = membership {
            members = members.with_tls(membership.acceptor.clone());
        }
        Ok((members, self.open("http", http)?))
    }

    fn check(&self, flag: &str, at: SocketAddr, guarded: bool, guard: &str) -> Result<()> {
        ensure!(
            guarded || self.insecure || is_loopback(at),
            "--{flag} {at} can be reached from other hosts, so it needs {guard}; \
             or give --insecure to trust whoever connects"
        );
        Ok(())
    }

    fn open(&self, flag: &str, at: SocketAddr) -> Result<Listener> {
        let listener = bind(flag, at)?.with_connections_max(self.max_connections);
        let (Some(cert), Some(key)) = (&self.tls_cert, &self.tls_key) else {
            return Ok(listener);
        };
        let mut tls = tls(cert, key)?;
        if flag == "grpc" {
            tls.alpn_protocols.push(b"h2".into());
        }
        Ok(listener.with_tls(Arc::new(tls)))
    }
}

impl ClusterSecret {
    pub fn read(&self) -> Result<Option<Membership>> {
        read("--cluster-secret-file", self.cluster_secret_file.as_deref())
    }
}

pub fn dialer(membership: Option<Membership>) -> Dialer {
    membership.map(|member| member.dialer).unwrap_or_default()
}

/// Parses the file that a flag names, if it names one.
pub fn read<T: FromStr<Err: Display>>(flag: &str, path: Option<&Path>) -> Result<Option<T>> {
    let parse = |path: &Path| {
        let text = fs::read_to_string(path).map_err(|error| error.to_string());
        let parsed = text.and_then(|text| text.parse().map_err(|error: T::Err| error.to_string()));
        parsed.map_err(|why| anyhow!("cannot use {flag} {}: {why}", path.display()))
    };
    path.map(parse).transpose()
}

fn tls(cert: &Path, key: &Path) -> Result<ServerConfig> {
    let chain =
        CertificateDer::pem_file_iter(cert).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.with_context(|| format!("cannot read --tls-cert {}", cert.display()))?;
    ensure!(
        !chain.is_empty(),
        "--tls-cert {} holds no PEM certificate",
        cert.display()
    );
    let pem = fs::read(key).with_context(|| format!("cannot read --tls-key {}", key.display()))?;
    // The parser's own error may quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(&pem)
        .map_err(|_| anyhow!("--tls-key {} holds no unencrypted PEM key", key.display()))?;
    ServerConfig::builder_with_provider(tls_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("--tls-key does not suit --tls-cert")
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

//! Where the routers are, and how to be admitted by them.

use std::{fmt, time::Duration};

use nearby_proto::model::{Error, limits::TIMEOUT_DEFAULT};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

/// A router that ignores a ping is left within the sum of these, which is below the default timeout.
const PING_EVERY: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
const FRAME_BYTES_MAX: u32 = 256 << 10;

/// The settings of a [`Client`](crate::Client).
#[derive(Clone)]
pub struct Config {
    /// Each is `host:port`, `http://host:port` or `https://host:port`. One, chosen at random, is
    /// used until it fails.
    pub routers: Vec<String>,
    pub token: Option<String>,
    /// Turns TLS on, as an `https://` address does too.
    pub tls: Option<Tls>,
    /// How long a call may take, retries included. A write takes at most 30 s.
    pub timeout: Duration,
}

/// How a router's certificate is checked.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// The authorities to trust. By default, the public ones.
    pub ca_pem: Option<Vec<u8>>,
    /// The name that the certificate must have. By default, the host of the address.
    pub server_name: Option<String>,
}

impl Config {
    /// The default settings for one address, or several with commas between them.
    pub fn new(routers: &str) -> Self {
        let routers = routers.split(',').map(str::trim).filter(|r| !r.is_empty());
        Self {
            routers: routers.map(Into::into).collect(),
            token: None,
            tls: None,
            timeout: TIMEOUT_DEFAULT,
        }
    }

    pub(crate) fn endpoint(&self, address: &str) -> Result<Endpoint, Error> {
        let invalid = |cause: &str| Error::invalid("routers", format!("{address:?} {cause}"));
        let (is_tls, authority) = match address.split_once("://") {
            None => (self.tls.is_some(), address),
            Some(("https", authority)) => (true, authority),
            Some(("http", authority)) if self.tls.is_none() => (false, authority),
            Some(("http", _)) => return Err(invalid("is without TLS, but TLS was asked for")),
            Some(_) => return Err(invalid("has a scheme other than http and https")),
        };
        let scheme = if is_tls { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{authority}"))
            .ok()
            .filter(|endpoint| endpoint.uri().port().is_some() || address != authority)
            .ok_or_else(|| invalid("is not an address; write HOST:PORT, such as 127.0.0.1:7420"))?
            .http2_keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES_MAX);
        if !is_tls {
            return Ok(endpoint);
        }
        let Tls {
            ca_pem,
            server_name,
        } = self.tls.clone().unwrap_or_default();
        let host = endpoint.uri().host().unwrap_or_default();
        let name = server_name.unwrap_or_else(|| host.trim_matches(['[', ']']).into());
        let tls = ClientTlsConfig::new().domain_name(name);
        let tls = match ca_pem {
            Some(pem) if !String::from_utf8_lossy(&pem).contains("BEGIN CERTIFICATE") => {
                return Err(Error::invalid(
                    "tls",
                    "the authority's file holds no PEM certificate",
                ));
            }
            Some(pem) => tls.ca_certificate(Certificate::from_pem(pem)),
            None => tls.trust_anchors(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
        };
        let invalid = |cause| Error::invalid("tls", nearby_proto::wire::root_cause(&cause));
        endpoint.tls_config(tls).map_err(invalid)
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::new("127.0.0.1:7420")
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("routers", &self.routers)
            .field("token", &self.token.as_ref().map(|_| "(hidden)"))
            .field("tls", &self.tls.is_some())
            .field("timeout", &self.timeout)
            .finish()
    }
}

//! Keeps web pages of other origins away from the API.
//!
//! A token is never sent unasked, so a router with tokens needs no more than CORS. One without
//! trusts whoever can reach it, and a browser would lend that reach to any page. So it refuses
//! requests that another origin made and, on loopback, those sent under a name that an attacker
//! could have pointed here (DNS rebinding).

use std::{
    net::{IpAddr, SocketAddr},
    str::FromStr,
    sync::Arc,
};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode, Uri, header, uri::Authority},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use nearby_proto::model::{Error, ErrorKind};

use super::reply::Failure;

/// A site as browsers name it, such as `https://app.example.com`.
#[derive(Clone, Debug)]
pub struct Origin(pub(super) String);

pub struct Policy {
    allowed_origins: Vec<Origin>,
    needs_token: bool,
    loopback: bool,
}

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let uri: Uri = text.to_ascii_lowercase().parse().ok()?;
            let (scheme, host) = (uri.scheme_str()?, uri.host()?);
            let plain = |c: char| c.is_ascii_alphanumeric() || "-._[]:".contains(c);
            (uri.path_and_query()? == "/" && host.chars().all(plain)).then_some(())?;
            // Browsers leave out the usual port.
            Some(Self(match (scheme, uri.port_u16()) {
                (_, None) | ("http", Some(80)) | ("https", Some(443)) => {
                    format!("{scheme}://{host}")
                }
                (_, Some(port)) => format!("{scheme}://{host}:{port}"),
            }))
        };
        parse().ok_or("give a scheme and a host, such as https://app.example.com")
    }
}

impl Policy {
    pub fn new(address: SocketAddr, allowed_origins: Vec<Origin>, needs_token: bool) -> Self {
        Self {
            allowed_origins,
            needs_token,
            loopback: address.ip().to_canonical().is_loopback(),
        }
    }

    pub fn guard(self, routes: axum::Router) -> axum::Router {
        routes.layer(middleware::from_fn_with_state(Arc::new(self), guard))
    }

    fn allows(&self, origin: &HeaderValue) -> bool {
        (self.allowed_origins.iter()).any(|allowed| *origin == allowed.0)
    }

    fn check(&self, request: &Request) -> Result<(), &'static str> {
        if self.needs_token {
            return Ok(());
        }
        let headers = request.headers();
        let host = match headers.get(header::HOST) {
            Some(host) => Some(host.to_str().unwrap_or_default()),
            None => request.uri().authority().map(Authority::as_str),
        };
        if self.loopback && !host.is_none_or(is_local) {
            return Err("without tokens, this server answers only as localhost or by IP address");
        }
        let origin = headers.get(header::ORIGIN);
        if origin.is_some_and(|origin| self.allows(origin)) {
            return Ok(());
        }
        let foreign = match (headers.get("sec-fetch-site"), origin) {
            (Some(site), _) => site != "same-origin" && site != "none",
            (None, Some(origin)) => {
                let origin = origin.to_str().unwrap_or_default();
                origin
                    .split_once("://")
                    .is_none_or(|(_, at)| Some(at) != host)
            }
            (None, None) => false,
        };
        // A link to the console may stand on any page.
        if foreign && request.uri().path() != "/" {
            return Err("pages of another origin may not use this server; see --allow-origin");
        }
        Ok(())
    }
}

/// Whether nobody else decides what this `Host` resolves to.
fn is_local(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

async fn guard(State(policy): State<Arc<Policy>>, request: Request, next: Next) -> Response {
    if let Err(why) = policy.check(&request) {
        return Failure::from(Error::new(ErrorKind::Forbidden, why)).into_response();
    }
    let origin = request.headers().get(header::ORIGIN);
    let origin = origin.filter(|origin| policy.allows(origin)).cloned();
    let mut response = if origin.is_some() && request.method() == Method::OPTIONS {
        let preflight = [
            (
                header::ACCESS_CONTROL_ALLOW_METHODS,
                "GET, POST, PUT, PATCH, DELETE",
            ),
            (
                header::ACCESS_CONTROL_ALLOW_HEADERS,
                "authorization, content-type, nearby-timeout-ms",
            ),
            (header::ACCESS_CONTROL_MAX_AGE, "600"),
        ];
        (StatusCode::NO_CONTENT, preflight).into_response()
    } else {
        next.run(request).await
    };
    let headers = response.headers_mut();
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    if let Some(origin) = origin {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::VARY, HeaderValue::from_static("origin"));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(headers: &[(&str, &str)]) -> bool {
        let allowed = vec!["http://Localhost:3000/".parse().unwrap()];
        let policy = Policy::new(([127, 0, 0, 1], 7421).into(), allowed, false);
        let request = Request::get("/v1/status");
        let request = (headers.iter()).fold(request, |r, (name, value)| r.header(*name, *value));
        let request = request.body(Default::default()).unwrap();
        policy.check(&request).is_ok()
    }

    #[test]
    fn only_names_that_cannot_be_rebound_pass() {
        for host in ["localhost", "LOCALHOST:1", "127.0.0.1:7421", "[::1]:7421"] {
            assert!(passes(&[("host", host)]), "{host}");
        }
        for host in ["example.com", "localhost.example.com", "127.0.0.1.example"] {
            assert!(!passes(&[("host", host)]), "{host}");
        }
    }

    #[test]
    fn only_the_console_and_allowed_origins_pass() {
        let from = |name, value| passes(&[("host", "localhost:7421"), (name, value)]);
        assert!(from("origin", "http://localhost:7421"));
        assert!(from("origin", "http://localhost:3000"));
        assert!(from("sec-fetch-site", "same-origin") && from("sec-fetch-site", "none"));
        assert!(!from("origin", "http://localhost:8000") && !from("origin", "null"));
        assert!(!from("sec-fetch-site", "cross-site") && !from("sec-fetch-site", "same-site"));
    }
}

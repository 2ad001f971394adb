//! Reads the parts of a request. Every refusal is a JSON error that names the field.

use std::{
    fmt::Display,
    time::{Duration, Instant},
};

use axum::{
    body::{HttpBody, to_bytes},
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::{StatusCode, header, request::Parts},
};
use nearby_proto::{
    model::{
        Error, Id, Key,
        limits::{BATCH_WRITES_MAX, TIMEOUT_DEFAULT},
    },
    name::from_text,
};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{sync::Semaphore, time::timeout};
use utoipa::IntoParams;

use super::{reply::Failure, strict::Keyed};
use crate::{Router, aside::aside_if};

pub const TIMEOUT_HEADER: &str = "Nearby-Timeout-Ms";
pub const TIMEOUT_MAX_MS: u64 = 600_000;
/// The most writes, ids or searches in one request, and the longest page.
const ITEMS_MAX: usize = BATCH_WRITES_MAX;
const BODY_BYTES_MAX: usize = 16 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// Bodies over this size take turns, which bounds their memory however many connections send one.
const SMALL_BODY_BYTES: u64 = 64 << 10;
static LARGE_BODIES: Semaphore = Semaphore::const_new(16);

/// The router, acting for the request's token, and the request's time limit.
pub struct Caller {
    pub router: Router,
    timeout: Duration,
}

/// The query string.
pub struct Params<T>(pub T);

/// A JSON body, whatever its `Content-Type`, so that a plain `curl -d` works.
pub struct Body<T>(pub T);

/// The names in the path.
pub struct Names<T>(pub T);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct CollectionPath {
    /// The collection's name, percent-encoded.
    #[param(min_length = 1, example = "drivers")]
    collection: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct ObjectPath {
    /// The collection's name, percent-encoded.
    #[param(min_length = 1, example = "drivers")]
    collection: String,
    /// The object's id, percent-encoded.
    #[param(min_length = 1, example = "ada")]
    id: String,
}

impl Caller {
    /// Counted from now, so that the time to send a body is not taken from the request's.
    pub fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }
}

impl CollectionPath {
    pub fn id(&self) -> Id {
        from_text(&self.collection)
    }
}

impl ObjectPath {
    pub fn key(&self) -> Key {
        Key::new(from_text(&self.collection), from_text(&self.id))
    }
}

/// An id from a body or a query string.
pub fn id(field: &str, text: &str) -> Result<Id, Error> {
    if text.is_empty() {
        return Err(Error::invalid(field, "it is empty"));
    }
    Ok(from_text(text))
}

/// Checks the length of a list, or the size asked of a page.
pub fn bounded(field: &str, items: usize) -> Result<usize, Failure> {
    if !(1..=ITEMS_MAX).contains(&items) {
        let message = format!("{items} is not between 1 and {ITEMS_MAX}");
        return Err(Failure::malformed(field, message));
    }
    Ok(items)
}

impl FromRequestParts<Router> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, router: &Router) -> Result<Self, Failure> {
        let header = parts.headers.get(header::AUTHORIZATION);
        let router = router.login_bearer(header.and_then(|value| value.to_str().ok()))?;
        let timeout = match parts.headers.get(TIMEOUT_HEADER) {
            None => TIMEOUT_DEFAULT,
            Some(value) => (value.to_str().ok())
                .and_then(|text| text.parse().ok())
                .filter(|ms| (1..=TIMEOUT_MAX_MS).contains(ms))
                .map(Duration::from_millis)
                .ok_or_else(|| {
                    let message = format!("give a whole number from 1 to {TIMEOUT_MAX_MS}");
                    Failure::malformed(TIMEOUT_HEADER, message)
                })?,
        };
        Ok(Self { router, timeout })
    }
}

impl<T: DeserializeOwned + Send> FromRequestParts<Router> for Names<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, router: &Router) -> Result<Self, Failure> {
        match Path::from_request_parts(parts, router).await {
            Ok(Path(names)) => Ok(Self(names)),
            Err(rejection) => Err(Failure::malformed("path", rejection.body_text())),
        }
    }
}

impl<T: DeserializeOwned> FromRequestParts<Router> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &Router) -> Result<Self, Failure> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs))
            .map(Self)
            .map_err(|error| misfit("query", error))
    }
}

impl<T: DeserializeOwned + Send + 'static> FromRequest<Router> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &Router) -> Result<Self, Failure> {
        let body = request.into_body();
        let small = (body.size_hint().upper()).is_some_and(|bytes| bytes <= SMALL_BODY_BYTES);
        let refuse = |status, message| Failure(status, Error::invalid("body", message));
        let read = async {
            let _turn = match small {
                true => None,
                false => LARGE_BODIES.acquire().await.ok(),
            };
            let bytes = to_bytes(body, BODY_BYTES_MAX).await.map_err(|error| {
                let message = format!("{error}; the limit is {BODY_BYTES_MAX} bytes");
                refuse(StatusCode::PAYLOAD_TOO_LARGE, message)
            })?;
            aside_if(!small, move || parse(&bytes)).await
        };
        let parsed = timeout(BODY_TIMEOUT, read).await.map_err(|_| {
            let message = format!("it did not arrive within {BODY_TIMEOUT:?}");
            refuse(StatusCode::REQUEST_TIMEOUT, message)
        })?;
        parsed.map(Self)
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Failure> {
    // Some editors begin a file with a byte-order mark.
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let Keyed(value) =
        serde_path_to_error::deserialize(&mut reader).map_err(|e| misfit("body", e))?;
    reader.end().map_err(|e| Failure::malformed("body", e))?;
    Ok(value)
}

/// Names the field at fault, such as `writes[3].put.lat`, or else the whole.
fn misfit<E: Display>(whole: &str, error: serde_path_to_error::Error<E>) -> Failure {
    let path = error.path().to_string();
    let field = if path == "." || path == "?" {
        whole
    } else {
        &path
    };
    Failure::malformed(field, error.inner())
}

//! Turns answers and errors into responses.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use nearby_proto::{
    json::Json,
    model::{Attributes, Error, ErrorKind, Id},
};
use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};
use utoipa::ToSchema;

use crate::aside::aside_if;

/// An answer with more items is written on a thread of its own, so that it delays no other.
const INLINE_ITEMS_MAX: usize = 2000;
/// The most that the answers to one batch may take, since a response is built in memory.
const BATCH_ANSWER_BYTES_MAX: usize = 256 << 20;
/// About what a hit or an object takes beside its id and attributes.
const ITEM_BYTES: usize = 128;

pub type Reply = Result<Response, Failure>;

/// An error, and the status that it is sent with.
#[derive(Debug)]
pub struct Failure(pub StatusCode, pub Error);

/// How objects, hits and heatmaps are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Geojson,
}

/// One answer of a batch: the value itself, or `{"error": ...}`.
pub struct Item<'a, T>(pub Result<T, &'a Error>);

impl Format {
    fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Geojson => "application/geo+json",
        }
    }

    pub fn respond(self, body: &impl Serialize) -> Response {
        let mut bytes = Vec::with_capacity(2048);
        serde_json::to_writer(&mut bytes, body).expect("answers have only text keys");
        bytes.push(b'\n');
        let content_type = HeaderValue::from_static(self.content_type());
        ([(header::CONTENT_TYPE, content_type)], bytes).into_response()
    }
}

pub fn json(body: &impl Serialize) -> Reply {
    Ok(Format::Json.respond(body))
}

/// Writes an answer of about this many items.
pub async fn sized(items: usize, write: impl FnOnce() -> Response + Send + 'static) -> Reply {
    Ok(aside_if(items > INLINE_ITEMS_MAX, write).await)
}

impl Failure {
    /// The request does not fit the OpenAPI document.
    pub fn malformed(field: &str, message: impl std::fmt::Display) -> Self {
        Self(StatusCode::BAD_REQUEST, Error::invalid(field, message))
    }
}

/// Gives the error's field the name that it has in this API.
fn in_our_terms(error: &Error) -> Error {
    let field = match error.field() {
        Some("filter") => "where",
        Some("ttl") => "ttl_ms",
        Some("ring") => "inner_radius",
        Some("box") => "width",
        Some("observed_at") => "observed_at_ms",
        _ => return error.clone(),
    };
    error.clone().with_field(field)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::Overloaded => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::Full => StatusCode::INSUFFICIENT_STORAGE,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::OutcomeUnknown => StatusCode::GATEWAY_TIMEOUT,
        };
        Self(status, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(status, error) = self;
        let mut response = Format::Json.respond(&Item::<()>(Err(&error)));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        if let Some(wait) = error.retry_after() {
            let seconds = wait.as_secs_f64().ceil() as u64;
            headers.insert(header::RETRY_AFTER, seconds.into());
        }
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl<T: Serialize> Serialize for Item<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Ok(value) => value.serialize(serializer),
            Err(error) => {
                let mut map = serializer.serialize_map(Some(1))?;
                map.serialize_entry("error", &Json(&in_our_terms(error)))?;
                map.end()
            }
        }
    }
}

/// Fails a whole batch that was turned away as one, so that its status and headers say why.
pub fn unless_refused<T>(results: &[Result<T, Error>]) -> Result<(), Failure> {
    use ErrorKind::{Forbidden, Overloaded};
    let failed = |kind| (results.iter()).all(|r| r.as_ref().is_err_and(|e| e.kind() == kind));
    match results.first() {
        Some(Err(error)) if failed(Forbidden) || failed(Overloaded) => Err(error.clone().into()),
        _ => Ok(()),
    }
}

/// How much a batch's answers have taken so far.
#[derive(Default)]
pub struct Allowance {
    spent_bytes: usize,
}

impl Allowance {
    /// Counts an answer's objects, and fails if the batch is then over its limit.
    pub fn spend<'a>(
        &mut self,
        field: &str,
        objects: impl Iterator<Item = (&'a Id, &'a Attributes)>,
    ) -> Result<(), Error> {
        let sizes = objects.map(|(id, held)| ITEM_BYTES + id.len() + held.bytes().len());
        self.spent_bytes += sizes.sum::<usize>();
        if self.spent_bytes <= BATCH_ANSWER_BYTES_MAX {
            return Ok(());
        }
        let limit_mib = BATCH_ANSWER_BYTES_MAX >> 20;
        let message = format!("the answers take over {limit_mib} MiB; ask for fewer at once");
        Err(Error::invalid(field, message))
    }
}

/// The answers of a batch, in its order.
pub fn results<T: Serialize>(items: impl Iterator<Item = T>) -> Response {
    #[derive(Serialize)]
    struct Results<T> {
        results: Vec<T>,
    }
    Format::Json.respond(&Results {
        results: items.collect(),
    })
}

/// Says which item of a batch an error is about.
pub fn within(item: &str, error: Error) -> Error {
    let error = in_our_terms(&error);
    let field = (error.field()).map_or(item.to_owned(), |field| format!("{item}.{field}"));
    error.with_field(field)
}

/// Makes an object a GeoJSON FeatureCollection, to which other members may be added.
pub fn features<M: SerializeMap>(
    map: &mut M,
    features: impl Iterator<Item: Serialize>,
) -> Result<(), M::Error> {
    map.serialize_entry("type", "FeatureCollection")?;
    map.serialize_entry("features", &features.collect::<Vec<_>>())
}

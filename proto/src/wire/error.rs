//! Errors, as messages and as the status of a call.

use std::time::Duration;

use tonic::{Code, Status};

use super::{pb, same_variants};
use crate::{
    json::kind_name,
    model::{Error, ErrorKind},
};

const KIND: &str = "nearby-kind";
const FIELD: &str = "nearby-field";
const RETRY_AFTER_MS: &str = "nearby-retry-after-ms";
/// A message may quote the request. In a status it is a header, escaped to thrice its length, and
/// clients drop headers over 8 KiB.
const MESSAGE_BYTES_MAX: usize = 1500;

same_variants!(ErrorKind, pb::ErrorKind, [
    Invalid, NotFound, Conflict, Unauthenticated, Forbidden, Overloaded, Full, Unavailable,
    OutcomeUnknown
] else OutcomeUnknown);

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid => Code::InvalidArgument,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::Conflict => Code::FailedPrecondition,
            ErrorKind::Unauthenticated => Code::Unauthenticated,
            ErrorKind::Forbidden => Code::PermissionDenied,
            ErrorKind::Overloaded | ErrorKind::Full => Code::ResourceExhausted,
            ErrorKind::Unavailable => Code::Unavailable,
            ErrorKind::OutcomeUnknown => Code::DeadlineExceeded,
        };
        let mut status = Status::new(code, shortened(&error.to_string()));
        let wait_ms = error.retry_after().map(|wait| wait.as_millis().to_string());
        for (key, value) in [
            (KIND, Some(kind_name(error.kind()))),
            (FIELD, error.field()),
            (RETRY_AFTER_MS, wait_ms.as_deref()),
        ] {
            if let Some(Ok(value)) = value.map(str::parse) {
                status.metadata_mut().insert(key, value);
            }
        }
        status
    }
}

/// The error that a router gave, or `None` if the status is from the transport or a proxy.
pub fn from_status(status: &Status) -> Option<Error> {
    let read = |key| status.metadata().get(key)?.to_str().ok();
    let kind = format!("ERROR_KIND_{}", read(KIND)?.to_ascii_uppercase());
    let field = read(FIELD).unwrap_or_default();
    let message = status.message();
    let error = pb::Error {
        kind: pb::ErrorKind::from_str_name(&kind)?.into(),
        message: (message.strip_prefix(&format!("{field}: ")))
            .unwrap_or(message)
            .into(),
        field: field.into(),
        retry_after_ms: read(RETRY_AFTER_MS).and_then(|ms| ms.parse().ok()),
    };
    Some(error.into())
}

fn shortened(message: &str) -> &str {
    &message[..message.floor_char_boundary(MESSAGE_BYTES_MAX)]
}

impl From<&Error> for pb::Error {
    fn from(error: &Error) -> Self {
        Self {
            kind: pb::ErrorKind::from(error.kind()).into(),
            message: shortened(error.message()).into(),
            field: error.field().unwrap_or_default().into(),
            retry_after_ms: error.retry_after().map(|wait| wait.as_millis() as u64),
        }
    }
}

impl From<pb::Error> for Error {
    fn from(given: pb::Error) -> Self {
        let mut error = Error::new(given.kind().into(), &given.message);
        if !given.field.is_empty() {
            error = error.with_field(given.field);
        }
        match given.retry_after_ms {
            Some(wait_ms) => error.with_retry_after(Duration::from_millis(wait_ms)),
            None => error,
        }
    }
}

/// The innermost error, since the transport's outer ones say only "transport error".
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

//! The one error type that every interface reports.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

/// Why a request failed. A failed write was not applied, unless the kind is
/// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Details {
    kind: ErrorKind,
    message: String,
    field: Option<String>,
    retry_after: Option<Duration>,
}

/// What the caller should do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The request is wrong. Sending it again will not help.
    Invalid,
    /// The object that a search starts from, or another named thing, does not exist.
    NotFound,
    /// The request id was used for another write, or the cluster's state forbids the request.
    Conflict,
    /// The token is missing or unknown.
    Unauthenticated,
    /// The token does not allow this.
    Forbidden,
    /// Too much is being asked. Wait, then retry.
    Overloaded,
    /// Memory, a disk or the table of request ids is full.
    Full,
    /// A shard or a router could not be reached in time. Safe to retry.
    Unavailable,
    /// The write may have been applied, or may yet be. Retry only with the same request id.
    OutcomeUnknown,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.to_string(),
            field: None,
            retry_after: None,
        }))
    }

    /// Bad input in the named field of the request.
    pub fn invalid(field: impl Into<String>, message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message).with_field(field)
    }

    pub fn with_field(mut self, field: impl Into<String>) -> Self {
        self.0.field = Some(field.into());
        self
    }

    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.0.retry_after = Some(wait);
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn field(&self) -> Option<&str> {
        self.0.field.as_deref()
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// Whether the same request may succeed later. That does not make it safe to send again.
    pub fn is_passing(&self) -> bool {
        use ErrorKind::{OutcomeUnknown, Overloaded, Unavailable};
        matches!(self.kind(), Unavailable | Overloaded | OutcomeUnknown)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field() {
            Some(field) => write!(f, "{field}: {}", self.message()),
            None => f.write_str(self.message()),
        }
    }
}

impl std::error::Error for Error {}

//! Turns a caller's timeout into the router's deadline.

use std::time::{Duration, Instant};

use nearby_proto::model::limits::TIMEOUT_DEFAULT;
use tonic::metadata::MetadataMap;

const TIMEOUT_MAX: Duration = Duration::from_secs(3600);
/// The router gives up an eighth early, but by no more than this, so that its error, which names
/// the cause, reaches the caller before the caller's own timer fires.
const MARGIN_MAX: Duration = Duration::from_millis(250);

/// The deadline of a call, if its caller set one.
#[derive(Clone, Copy)]
pub struct Timeout(Option<Instant>);

impl Timeout {
    pub fn after(timeout: Option<Duration>) -> Self {
        Self(timeout.map(|timeout| {
            Instant::now() + timeout.min(TIMEOUT_MAX + MARGIN_MAX) - (timeout / 8).min(MARGIN_MAX)
        }))
    }

    pub fn of(metadata: &MetadataMap) -> Self {
        let header = metadata.get("grpc-timeout");
        Self::after(header.and_then(|header| parse(header.to_str().ok()?)))
    }

    /// The deadline of a step that starts now.
    pub fn deadline(self) -> Instant {
        self.0.unwrap_or_else(|| Instant::now() + TIMEOUT_DEFAULT)
    }
}

fn parse(header: &str) -> Option<Duration> {
    let (amount, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(amount.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_header() {
        assert_eq!(parse("1500m"), Some(Duration::from_millis(1500)));
        assert_eq!(parse("2M"), Some(Duration::from_secs(120)));
        assert_eq!(["", "S", "5", "-1S"].map(parse), [None; 4]);
    }
}

//! Times as people and files write them.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

/// As seconds this is the year 5138 and as milliseconds 1973, so a number's size tells its unit.
const MILLISECONDS_MIN: f64 = 1e11;
/// 1973 in seconds. A smaller number is a date such as 20240131, or a spreadsheet's day count.
const SECONDS_MIN: f64 = 1e8;

/// Reads a time as milliseconds since the Unix epoch. One without an offset is in UTC.
pub fn parse_ms(text: &str) -> Result<u64, String> {
    let at_ms = match text.parse::<f64>() {
        Ok(ms) if ms >= MILLISECONDS_MIN && ms.is_finite() => Some(ms as i64),
        Ok(seconds) if (SECONDS_MIN..MILLISECONDS_MIN).contains(&seconds) => {
            Some((seconds * 1000.0).round() as i64)
        }
        Ok(_) => None,
        Err(_) => calendar_time(text).map(Timestamp::as_millisecond),
    };
    at_ms.and_then(|ms| ms.try_into().ok()).ok_or_else(|| {
        format!(
            "{text:?} is not a time; write one such as 2026-01-31T08:30:00Z, \
             or Unix seconds or milliseconds"
        )
    })
}

fn calendar_time(text: &str) -> Option<Timestamp> {
    let text = text.trim_end_matches(" UTC").replacen('/', "-", 2);
    text.parse().ok().or_else(|| {
        let civil: DateTime = text.parse().ok()?;
        TimeZone::UTC.to_timestamp(civil).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::parse_ms;

    #[test]
    fn reads_every_spelling_of_one_instant() {
        for text in [
            "2023-03-15T11:16:00Z",
            "2023-03-15 12:16:00+01:00",
            "2023/03/15 11:16:00+00",
            "2023-03-15 11:16",
            "2023-03-15 11:16:00 UTC",
            "1678878960",
            "1678878960000",
        ] {
            assert_eq!(parse_ms(text), Ok(1_678_878_960_000), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_ambiguous() {
        for text in ["01/02/2024", "45000.5", "20240131", "NaN", "inf", "-5", ""] {
            assert!(parse_ms(text).is_err(), "{text}");
        }
    }
}

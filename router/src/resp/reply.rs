//! Encodes replies in the client's version of RESP.

use std::{borrow::Cow, fmt};

use nearby_geo::Point;
use nearby_proto::model::{Error, ErrorKind};

use super::decimal::{Decimal, score_text};

/// No more commands run until this much has been sent.
const BACKLOG_BYTES: usize = 256 << 10;
/// How much of a client's own text an error repeats.
const QUOTED_BYTES_MAX: usize = 128;

/// An error reply: a code in capitals, then a message.
#[derive(Clone, Debug)]
pub struct Refusal(Cow<'static, str>);

/// The replies that wait to be sent.
#[derive(Default)]
pub struct Replies {
    bytes: Vec<u8>,
    pub resp3: bool,
}

impl Refusal {
    pub const SYNTAX: Self = Self::coded("ERR syntax error");

    pub const fn coded(line: &'static str) -> Self {
        Self(Cow::Borrowed(line))
    }

    #[cold]
    pub fn err(message: impl fmt::Display) -> Self {
        Self(format!("ERR {message}").into())
    }

    pub fn arity(command: &str) -> Self {
        Self::err(format_args!(
            "wrong number of arguments for '{command}' command"
        ))
    }

    /// The failure of a command that has had some of its effect.
    pub fn partly(error: &Error) -> Self {
        Self(format!("UNCERTAIN the command was partly applied: {error}").into())
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid | ErrorKind::NotFound | ErrorKind::Conflict => "ERR",
            ErrorKind::Unauthenticated => "NOAUTH",
            ErrorKind::Forbidden => "NOPERM",
            ErrorKind::Full => "OOM",
            ErrorKind::Overloaded | ErrorKind::Unavailable => "TRYAGAIN",
            ErrorKind::OutcomeUnknown => "UNCERTAIN",
        };
        let hint = error.retry_after().map_or(String::new(), |wait| {
            format!(" (retry after {} ms)", wait.as_millis())
        });
        Self(format!("{code} {error}{hint}").into())
    }
}

/// The start of a client's text, for an error message.
pub fn quoted(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&bytes[..bytes.len().min(QUOTED_BYTES_MAX)])
}

impl Replies {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(2 * BACKLOG_BYTES);
    }

    pub fn is_backlogged(&self) -> bool {
        self.bytes.len() >= BACKLOG_BYTES
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn ok(&mut self) {
        self.status("OK");
    }

    pub fn status(&mut self, status: &'static str) {
        self.line(b'+', status.as_bytes());
    }

    pub fn refuse(&mut self, refusal: Refusal) {
        // A line end in a client's text would otherwise start another reply.
        self.line(b'-', refusal.0.replace(['\r', '\n'], " ").as_bytes());
    }

    #[inline]
    pub fn count(&mut self, count: usize) {
        self.header(b':', count);
    }

    pub fn integer(&mut self, value: i64) {
        self.line(b':', itoa::Buffer::new().format(value).as_bytes());
    }

    #[inline]
    pub fn array(&mut self, len: usize) {
        self.header(b'*', len);
    }

    pub fn map(&mut self, pairs: usize) {
        match self.resp3 {
            true => self.header(b'%', pairs),
            false => self.array(2 * pairs),
        }
    }

    #[inline]
    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        self.header(b'$', bytes.len());
        self.bytes.extend_from_slice(bytes);
        self.bytes.extend_from_slice(b"\r\n");
    }

    /// Text for people to read.
    pub fn text(&mut self, text: &str) {
        if !self.resp3 {
            return self.bulk(text);
        }
        self.header(b'=', text.len() + 4);
        self.bytes.extend(format!("txt:{text}\r\n").bytes());
    }

    pub fn null(&mut self) {
        self.null_as(b'$');
    }

    pub fn null_array(&mut self) {
        self.null_as(b'*');
    }

    pub fn score(&mut self, score: f64) {
        self.double(score_text(score).as_bytes());
    }

    #[inline]
    pub fn distance(&mut self, distance: f64) {
        self.decimal(Decimal::distance(distance), false);
    }

    /// Longitude, then latitude.
    #[inline]
    pub fn position(&mut self, point: Point) {
        self.array(2);
        self.decimal(Decimal::degrees(point.lon()), self.resp3);
        self.decimal(Decimal::degrees(point.lat()), self.resp3);
    }

    #[inline]
    fn decimal(&mut self, mut text: Decimal, as_double: bool) {
        match as_double {
            true => self.bytes.push(b','),
            false => self.header(b'$', text.len),
        }
        text.push(*b"\r\n");
        // A copy of fixed size is two instructions, where one of any size is a call.
        let end = self.bytes.len() + text.len;
        self.bytes.extend_from_slice(&text.bytes);
        self.bytes.truncate(end);
    }

    fn double(&mut self, text: &[u8]) {
        match self.resp3 {
            true => self.line(b',', text),
            false => self.bulk(text),
        }
    }

    fn null_as(&mut self, kind: u8) {
        match self.resp3 {
            true => self.line(b'_', b""),
            false => self.line(kind, b"-1"),
        }
    }

    #[inline(always)]
    fn header(&mut self, kind: u8, number: usize) {
        let digit = |value: usize| b'0' + value as u8;
        match number {
            0..10 => (self.bytes).extend_from_slice(&[kind, digit(number), b'\r', b'\n']),
            10..100 => {
                let line = [kind, digit(number / 10), digit(number % 10), b'\r', b'\n'];
                self.bytes.extend_from_slice(&line);
            }
            _ => self.line(kind, itoa::Buffer::new().format(number).as_bytes()),
        }
    }

    fn line(&mut self, kind: u8, text: &[u8]) {
        self.bytes.push(kind);
        self.bytes.extend_from_slice(text);
        self.bytes.extend_from_slice(b"\r\n");
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn numbers_equal_the_standard_formatter() {
        let mut rng = SmallRng::seed_from_u64(1);
        let random = (0..50_000).map(|i| rng.random_range(-180.0..180.0) / 10f64.powi(i % 8));
        let awkward = [
            0.0,
            180.0,
            -0.5,
            1e-300,
            1e-17,
            0.5f64.powi(18),
            1f64.next_down(),
        ];
        for degrees in random.chain(awkward) {
            let text = Decimal::degrees(degrees);
            let expected = format!("{degrees:.17}");
            let expected = expected.trim_end_matches('0').trim_end_matches('.');
            assert_eq!(str::from_utf8(&text.bytes[..text.len]), Ok(expected));

            let distance = degrees.abs() * 4e5;
            let (mut fast, mut plain) = (Replies::default(), Replies::default());
            fast.distance(distance);
            // Valkey rounds the product, not the exact value.
            plain.bulk(format!("{:.4}", (distance * 1e4).round_ties_even() / 1e4));
            assert_eq!(fast.bytes, plain.bytes, "{distance}");
        }
    }

    #[test]
    fn scores_have_an_exponent_where_valkey_gives_one() {
        for text in [
            "0",
            "0.000012",
            "0.001234567891",
            "1.234567891e-4",
            "1e-7",
            "9999.1234567",
            "1.2345678901234e+4",
            "12345.5",
            "3479099956230698",
        ] {
            assert_eq!(score_text(text.parse().unwrap()), text);
        }
    }

    #[test]
    fn an_error_stays_on_one_line() {
        let mut replies = Replies::default();
        replies.refuse(Refusal::err(quoted(b"a\r\n+OK")));
        assert_eq!(replies.bytes, b"-ERR a  +OK\r\n");
    }
}

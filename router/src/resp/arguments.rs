//! Reads a command's arguments from left to right, by Redis's rules for numbers.

use nearby_geo::Point;
use nearby_proto::model::{Id, limits::ID_BYTES_MAX};

use super::{geometry, reply::Refusal};

/// Where an argument starts and ends.
pub type Span = (u32, u32);

#[derive(Clone)]
pub struct Arguments<'a> {
    bytes: &'a [u8],
    spans: &'a [Span],
}

/// A name in lower case, to match on. One that is longer than any keyword is empty.
pub struct Keyword([u8; Keyword::BYTES_MAX], usize);

impl<'a> Arguments<'a> {
    pub fn new(bytes: &'a [u8], spans: &'a [Span]) -> Self {
        Self { bytes, spans }
    }

    #[inline]
    pub fn peek(&self) -> Option<&'a [u8]> {
        self.clone().next()
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Refusal> {
        self.next().ok_or(Refusal::SYNTAX)
    }

    #[inline]
    pub fn keyword(&mut self) -> Option<Keyword> {
        self.next().map(Keyword::new)
    }

    #[inline]
    pub fn id(&mut self) -> Result<Id, Refusal> {
        let bytes = self.bytes()?;
        if bytes.len() > ID_BYTES_MAX {
            return Err(Refusal::err(format_args!(
                "a key or member takes {} bytes; the limit is {ID_BYTES_MAX}",
                bytes.len()
            )));
        }
        Ok(Id::new(bytes))
    }

    pub fn ids(mut self) -> Result<Vec<Id>, Refusal> {
        (0..self.len()).map(|_| self.id()).collect()
    }

    pub fn text(&mut self) -> Result<&'a str, Refusal> {
        str::from_utf8(self.bytes()?).map_err(|_| Refusal::err("the text is not UTF-8"))
    }

    #[inline]
    pub fn integer(&mut self) -> Result<i64, Refusal> {
        let parsed = match self.bytes()? {
            [b'+', ..] | [b'0', _, ..] | [b'-', b'0', ..] => None,
            digits => str::from_utf8(digits)
                .ok()
                .and_then(|text| text.parse().ok()),
        };
        parsed.ok_or_else(|| Refusal::err("value is not an integer or out of range"))
    }

    #[inline]
    pub fn float(&mut self, invalid: &str) -> Result<f64, Refusal> {
        float(self.bytes()?).ok_or_else(|| Refusal::err(invalid))
    }

    /// A longitude and a latitude.
    #[inline]
    pub fn point(&mut self) -> Result<Point, Refusal> {
        let lon = self.float("value is not a valid float")?;
        let lat = self.float("value is not a valid float")?;
        match Point::new(lat, lon) {
            Ok(point) if lat.abs() <= geometry::LAT_MAX => Ok(point),
            _ => Err(Refusal::err(format_args!(
                "invalid longitude,latitude pair {lon:.6},{lat:.6}"
            ))),
        }
    }

    /// The metres in a unit.
    #[inline]
    pub fn unit_m(&mut self) -> Result<f64, Refusal> {
        match self.bytes()? {
            [b'm' | b'M'] => Ok(1.0),
            [b'k' | b'K', b'm' | b'M'] => Ok(1000.0),
            [b'f' | b'F', b't' | b'T'] => Ok(0.3048),
            [b'm' | b'M', b'i' | b'I'] => Ok(1609.34),
            _ => Err(Refusal::err(
                "unsupported unit provided. please use M, KM, FT, MI",
            )),
        }
    }

    pub fn end(&self) -> Result<(), Refusal> {
        self.spans.is_empty().then_some(()).ok_or(Refusal::SYNTAX)
    }
}

impl<'a> Iterator for Arguments<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let &(from, to) = self.spans.split_off_first()?;
        Some(&self.bytes[from as usize..to as usize])
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.spans.len(), Some(self.spans.len()))
    }
}

impl ExactSizeIterator for Arguments<'_> {}

/// Infinity counts when it is spelt out. NaN and a number that overflows do not.
#[inline]
fn float(bytes: &[u8]) -> Option<f64> {
    let value: f64 = str::from_utf8(bytes).ok()?.parse().ok()?;
    let spelt_out = || value.is_infinite() && !bytes.iter().any(u8::is_ascii_digit);
    (value.is_finite() || spelt_out()).then_some(value)
}

impl Keyword {
    const BYTES_MAX: usize = 24;

    #[inline]
    pub fn new(bytes: &[u8]) -> Self {
        let mut lower = [0; Self::BYTES_MAX];
        if bytes.len() > lower.len() {
            return Self(lower, 0);
        }
        for (to, from) in lower.iter_mut().zip(bytes) {
            *to = from.to_ascii_lowercase();
        }
        Self(lower, bytes.len())
    }

    #[inline]
    pub fn get(&self) -> &[u8] {
        &self.0[..self.1]
    }
}

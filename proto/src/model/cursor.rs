//! Where a page of a search ended. The server keeps nothing between pages.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use nearby_geo::Point;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Error, Id};

/// The last hit of a page. Its text form is opaque and carries a checksum.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// The first page's origin, so that a search from an object survives that object's moves.
    pub from: Point,
    pub distance_m: f64,
    pub id: Id,
    /// A digest of the collection, the order and the model of the Earth, which must stay the same.
    pub search: u32,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = postcard::to_vec(self).map_err(|_| fmt::Error)?;
        bytes.extend_from_slice(&checksum(&bytes));
        f.write_str(&BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
            let (body, sum) = bytes.split_last_chunk()?;
            let cursor: Self = postcard::from_bytes(body).ok()?;
            (*sum == checksum(body) && cursor.distance_m.is_finite()).then_some(cursor)
        };
        parse().ok_or_else(|| Error::invalid("cursor", "this is not a cursor that a search gave"))
    }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    (xxh3_64(bytes) as u32).to_le_bytes()
}

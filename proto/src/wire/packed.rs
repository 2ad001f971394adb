//! The packed forms of puts, results and hits, which the end of `nearby.proto` defines.
//!
//! They exist for speed: a record is written and read in place, where a message would allocate for
//! each of its strings and be measured again at each level of nesting.

use nearby_geo::Point;

use super::{blame, choice, pb, write::expiry};
use crate::model::{
    Attributes, Change, Error, Expiry, Hit, Id, Key, Put, ValueRef, Write, Written,
    limits::ATTRIBUTES_BYTES_MAX,
};

const COLLECTION: u8 = 1;
const ATTRIBUTES: u8 = 2;
const TTL: u8 = 4;
const OBSERVED_AT: u8 = 8;
const REQUEST_ID: u8 = 16;
const PERSIST: u8 = 32;
const CONDITION_SHIFT: u8 = 6;

const FAILED: u8 = 0;
const HAS_PREVIOUS: u8 = 128;

/// What a hit takes without its id and attributes.
pub(super) const HIT_BYTES: usize = 40;

/// The packed bytes end in the middle of a record.
pub(super) struct Cut;

/// The records that are still to be read.
pub(super) struct Reader<'a>(pub &'a [u8]);

/// Appends a put. `collection` is that of the put before.
pub(super) fn push_put(out: &mut Vec<u8>, write: &Write, put: &Put, collection: Option<&Id>) {
    let flags_at = out.len();
    let mut flags = (pb::Condition::from(put.condition) as u8) << CONDITION_SHIFT;
    out.push(0);
    push_point(out, put.point);
    push_bytes(out, &write.key.id);
    if collection != Some(&write.key.collection) {
        flags |= COLLECTION;
        push_bytes(out, &write.key.collection);
    }
    if let Some(attributes) = &put.attributes {
        flags |= ATTRIBUTES;
        push_bytes(out, attributes.bytes());
    }
    match put.expiry {
        Expiry::Keep => {}
        Expiry::Never => flags |= PERSIST,
        Expiry::AfterMs(ttl_ms) => {
            flags |= TTL;
            out.extend_from_slice(&ttl_ms.to_le_bytes());
        }
    }
    if let Some(at_ms) = write.observed_at_ms {
        flags |= OBSERVED_AT;
        out.extend_from_slice(&at_ms.to_le_bytes());
    }
    if let Some(request_id) = &write.request_id {
        flags |= REQUEST_ID;
        push_bytes(out, request_id);
    }
    out[flags_at] = flags;
}

/// Appends a write's answer, or for `None`, the mark of a failed write.
pub(super) fn push_result(out: &mut Vec<u8>, written: Option<&Written>) {
    let Some(written) = written else {
        return out.push(FAILED);
    };
    let outcome = pb::Outcome::from(written.outcome) as u8;
    match written.previous {
        None => out.push(outcome),
        Some(previous) => {
            out.push(outcome | HAS_PREVIOUS);
            push_point(out, previous);
        }
    }
}

pub(super) fn push_hit(out: &mut Vec<u8>, hit: &Hit) {
    push_point(out, hit.point);
    out.extend_from_slice(&hit.distance_m.to_le_bytes());
    out.extend_from_slice(&hit.written_at_ms.to_le_bytes());
    push_bytes(out, &hit.id);
    push_bytes(out, hit.attributes.bytes());
}

fn push_point(out: &mut Vec<u8>, point: Point) {
    out.extend_from_slice(&point.lat().to_le_bytes());
    out.extend_from_slice(&point.lon().to_le_bytes());
}

fn push_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next put, or why it is invalid. `collection` is that of the put before.
    pub fn put(&mut self, collection: &mut Id) -> Result<Result<Write, Error>, Cut> {
        let [flags] = self.array()?;
        let has = |flag| flags & flag != 0;
        let point = self.point()?;
        let id = self.bytes()?;
        if has(COLLECTION) {
            *collection = self.bytes()?.into();
        }
        let attributes = has(ATTRIBUTES).then(|| self.bytes()).transpose()?;
        let ttl_ms = has(TTL).then(|| self.u64()).transpose()?;
        let observed_at_ms = has(OBSERVED_AT).then(|| self.u64()).transpose()?;
        let request_id = has(REQUEST_ID).then(|| self.bytes()).transpose()?;
        let condition = i32::from(flags >> CONDITION_SHIFT);
        let checked = || {
            Ok(Write {
                key: Key::new(&*collection, id),
                change: Change::Put(Put {
                    point: point?,
                    attributes: attributes.map(checked_attributes).transpose()?,
                    expiry: expiry(ttl_ms, has(PERSIST))?,
                    condition: choice::<pb::Condition, _>("condition", condition)?,
                }),
                request_id: request_id.map(Id::new),
                observed_at_ms,
            })
        };
        Ok(checked())
    }

    /// `None` for a failed write.
    pub fn result(&mut self) -> Result<Option<Written>, Error> {
        let [mark] = self.array()?;
        if mark == FAILED {
            return Ok(None);
        }
        Ok(Some(Written {
            outcome: choice::<pb::Outcome, _>("outcome", (mark & !HAS_PREVIOUS).into())?,
            previous: match mark & HAS_PREVIOUS {
                0 => None,
                _ => Some(self.point()??),
            },
        }))
    }

    pub fn hit(&mut self) -> Result<Hit, Error> {
        Ok(Hit {
            point: self.point()??,
            distance_m: self.f64()?,
            written_at_ms: self.u64()?,
            id: self.bytes()?.into(),
            attributes: Attributes::from_packed(self.bytes()?),
        })
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Cut> {
        let (first, rest) = self.0.split_first_chunk().ok_or(Cut)?;
        self.0 = rest;
        Ok(*first)
    }

    fn u64(&mut self) -> Result<u64, Cut> {
        self.array().map(u64::from_le_bytes)
    }

    fn f64(&mut self) -> Result<f64, Cut> {
        self.array().map(f64::from_le_bytes)
    }

    fn bytes(&mut self) -> Result<&'a [u8], Cut> {
        let len = u32::from_le_bytes(self.array()?) as usize;
        self.0.split_off(..len).ok_or(Cut)
    }

    fn point(&mut self) -> Result<Result<Point, Error>, Cut> {
        Ok(Point::new(self.f64()?, self.f64()?).map_err(blame("point")))
    }
}

/// Accepts only what [`Attributes::new`] could have made.
fn checked_attributes(bytes: &[u8]) -> Result<Attributes, Error> {
    let attributes = Attributes::from_packed(bytes);
    let (mut last_name, mut read) = ("", 0);
    let is_sound = attributes.iter().all(|(name, value)| {
        let tag = bytes[read + 1 + name.len()];
        let (value_bytes, is_valid) = match value {
            ValueRef::Bool(value) => (0, tag == u8::from(value)),
            ValueRef::Number(number) => (8, number.is_finite()),
            ValueRef::Text(text) => (4 + text.len(), true),
        };
        read += 2 + name.len() + value_bytes;
        is_valid && std::mem::replace(&mut last_name, name) < name
    });
    if is_sound && read == bytes.len() && read <= ATTRIBUTES_BYTES_MAX {
        return Ok(attributes);
    }
    // Building them afresh names the cause, if it is one that a message could have had too.
    Attributes::new(attributes.iter())?;
    Err(Error::invalid(
        "attributes",
        "their packed form is malformed",
    ))
}

impl From<Cut> for Error {
    fn from(Cut: Cut) -> Self {
        Error::invalid("packed", "the bytes end in the middle of a record")
    }
}

//! Typed attributes, packed into one shared allocation that filters read in place.
//!
//! Each attribute is `name length (u8), name, tag, value`, in order of name. A number is 8 bytes,
//! a text is its length (u32) and bytes, a bool is its tag alone. All are little-endian.

use std::{cmp::Ordering, collections::BTreeMap, fmt, iter, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    Error,
    limits::{ATTRIBUTE_NAME_BYTES_MAX, ATTRIBUTES_BYTES_MAX},
};

const FALSE: u8 = 0;
const TRUE: u8 = 1;
const NUMBER: u8 = 2;
const TEXT: u8 = 3;

/// An attribute's value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Bool(bool),
    Number(f64),
    Text(String),
}

/// A borrowed [`Value`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueRef<'a> {
    Bool(bool),
    Number(f64),
    Text(&'a str),
}

/// Named values. Cloning copies a pointer, and an empty set allocates nothing.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Attributes(Option<Arc<[u8]>>);

impl Value {
    #[inline]
    pub fn as_ref(&self) -> ValueRef<'_> {
        match self {
            Self::Bool(value) => ValueRef::Bool(*value),
            Self::Number(value) => ValueRef::Number(*value),
            Self::Text(value) => ValueRef::Text(value),
        }
    }
}

impl ValueRef<'_> {
    pub fn to_value(self) -> Value {
        match self {
            Self::Bool(value) => Value::Bool(value),
            Self::Number(value) => Value::Number(value),
            Self::Text(value) => Value::Text(value.to_owned()),
        }
    }

    /// Orders two values of one type. Values of different types have no order.
    #[inline]
    pub fn compare(self, other: ValueRef<'_>) -> Option<Ordering> {
        match (self, other) {
            (Self::Bool(a), ValueRef::Bool(b)) => Some(a.cmp(&b)),
            (Self::Number(a), ValueRef::Number(b)) => a.partial_cmp(&b),
            (Self::Text(a), ValueRef::Text(b)) => Some(a.cmp(b)),
            _ => None,
        }
    }
}

impl Attributes {
    pub const EMPTY: Self = Self(None);

    /// Packs the pairs. Of two with one name, the later stands.
    ///
    /// # Errors
    /// A name is empty or too long, a number is not finite, or the whole is too large.
    pub fn new<'a>(
        pairs: impl IntoIterator<Item = (&'a str, ValueRef<'a>)>,
    ) -> Result<Self, Error> {
        let invalid = |message: String| Err(Error::invalid("attributes", message));
        let sorted: BTreeMap<_, _> = pairs.into_iter().collect();
        for (name, value) in &sorted {
            if !(1..=ATTRIBUTE_NAME_BYTES_MAX).contains(&name.len()) {
                return invalid(format!(
                    "an attribute's name takes 1 to {ATTRIBUTE_NAME_BYTES_MAX} bytes, not {}",
                    name.len()
                ));
            }
            if matches!(value, ValueRef::Number(number) if !number.is_finite()) {
                return invalid(format!(
                    "attribute {name:?} is {value}, not a finite number"
                ));
            }
        }
        let packed = Self::pack(sorted);
        if packed.bytes().len() > ATTRIBUTES_BYTES_MAX {
            return invalid(format!(
                "the attributes take {} bytes; the limit is {ATTRIBUTES_BYTES_MAX}",
                packed.bytes().len()
            ));
        }
        Ok(packed)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The packed form.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<ValueRef<'_>> {
        let (_, tag, value) = self.fields().find(|field| field.0 == name.as_bytes())?;
        decode(tag, value)
    }

    /// The attributes in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, ValueRef<'_>)> {
        self.fields().filter_map(|(name, tag, value)| {
            Some((str::from_utf8(name).ok()?, decode(tag, value)?))
        })
    }

    /// The attributes whose names pass.
    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self::pack(self.iter().filter(|(name, _)| keep(name)))
    }

    fn pack<'a>(sorted: impl IntoIterator<Item = (&'a str, ValueRef<'a>)>) -> Self {
        let mut bytes = Vec::new();
        for (name, value) in sorted {
            bytes.push(name.len() as u8);
            bytes.extend_from_slice(name.as_bytes());
            match value {
                ValueRef::Bool(value) => bytes.push(if value { TRUE } else { FALSE }),
                ValueRef::Number(value) => {
                    bytes.push(NUMBER);
                    bytes.extend_from_slice(&value.to_le_bytes());
                }
                ValueRef::Text(value) => {
                    bytes.push(TEXT);
                    bytes.extend_from_slice(&(value.len() as u32).to_le_bytes());
                    bytes.extend_from_slice(value.as_bytes());
                }
            }
        }
        Self::from_packed(&bytes)
    }

    /// Takes the form that is kept in memory, unchecked.
    #[inline]
    pub(crate) fn from_packed(bytes: &[u8]) -> Self {
        Self((!bytes.is_empty()).then(|| bytes.into()))
    }

    /// Each attribute's name, tag and value bytes.
    #[inline]
    fn fields(&self) -> impl Iterator<Item = (&[u8], u8, &[u8])> {
        let mut rest = self.bytes();
        iter::from_fn(move || {
            let name_len = usize::from(*rest.split_off_first()?);
            let name = rest.split_off(..name_len)?;
            let tag = *rest.split_off_first()?;
            let len = match tag {
                NUMBER => 8,
                TEXT => u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as usize,
                _ => 0,
            };
            Some((name, tag, rest.split_off(..len)?))
        })
    }
}

#[inline]
fn decode(tag: u8, bytes: &[u8]) -> Option<ValueRef<'_>> {
    Some(match tag {
        NUMBER => ValueRef::Number(f64::from_le_bytes(bytes.try_into().ok()?)),
        TEXT => ValueRef::Text(str::from_utf8(bytes).ok()?),
        tag => ValueRef::Bool(tag == TRUE),
    })
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
value_from!(bool => Bool, f64 => Number, i32 => Number, u32 => Number, &str => Text, String => Text);

impl fmt::Display for ValueRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Number(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
        }
    }
}

impl fmt::Debug for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl Serialize for Attributes {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.bytes())
    }
}

impl<'de> Deserialize<'de> for Attributes {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(Self::from_packed)
    }
}

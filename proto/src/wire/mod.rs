//! Converts between the model and the public gRPC messages, for the router and the SDK alike.
//!
//! Whatever comes off the wire is checked here, and an error names the field at fault. A long
//! answer is cut into parts that any gRPC client accepts, and put together again by [`Assemble`].

mod answer;
mod error;
mod object;
mod packed;
mod query;
#[cfg(test)]
mod tests;
mod value;
mod write;

use std::{fmt::Display, iter};

pub use answer::{count_parts, hit_parts};
pub use error::{from_status, root_cause};
use nearby_geo::{Earth, Point};
pub use object::{get_parts, memo_parts, name_parts, scan_parts};
pub use query::cells;
pub use value::{from_document, to_document};
pub use write::{Batch, read_results, write_request, write_response};

use crate::{
    cluster::Progress,
    model::{Consistency, Error, Id},
    name,
    pb::v1 as pb,
};

/// The most that a request may take. It has room for the largest polygon.
pub const REQUEST_BYTES_MAX: usize = 16 << 20;
/// A part of an answer ends once its items take this much.
const PART_BYTES: usize = 64 << 10;
/// About what an item's fixed fields take.
const ITEM_BYTES: usize = 64;

/// An answer that arrives in parts.
pub trait Assemble<Part>: Default {
    /// Adds the next part.
    fn absorb(&mut self, part: Part) -> Result<(), Error>;
}

/// Builds at least one part from runs of the items. `build` is told whether a run is the last.
fn parts<T, Part>(
    items: Vec<T>,
    extra_bytes: impl Fn(&T) -> usize,
    mut build: impl FnMut(&[T], bool) -> Part,
) -> impl Iterator<Item = Part> {
    let mut next = Some(0);
    iter::from_fn(move || {
        let start = next?;
        let (mut end, mut bytes) = (start, 0);
        while end < items.len() && bytes < PART_BYTES {
            bytes += ITEM_BYTES + extra_bytes(&items[end]);
            end += 1;
        }
        next = (end < items.len()).then_some(end);
        Some(build(&items[start..end], next.is_none()))
    })
}

/// Refuses a request with more items than the limit.
pub fn at_most(field: &str, items: usize, limit: usize) -> Result<(), Error> {
    if items <= limit {
        return Ok(());
    }
    let message = format!("a request may hold {limit}, and this has more; send several");
    Err(Error::invalid(field, message))
}

pub fn text(id: &Id) -> String {
    name::to_text(id).into_owned()
}

/// Reads a field that is an enum.
pub fn choice<Wire, T>(field: &str, number: i32) -> Result<T, Error>
where
    Wire: TryFrom<i32> + Into<T>,
{
    let unknown = |_| Error::invalid(field, format!("{number} is not one of its values"));
    Wire::try_from(number).map(Into::into).map_err(unknown)
}

pub fn consistency(number: i32) -> Result<Consistency, Error> {
    choice::<pb::Consistency, _>("consistency", number)
}

pub fn earth(number: i32) -> Result<Earth, Error> {
    choice::<pb::Earth, _>("earth", number)
}

/// Makes a complaint into an error about the field.
pub fn blame<E: Display>(field: &str) -> impl Fn(E) -> Error {
    move |cause| Error::invalid(field, cause)
}

fn required<T>(field: &str, value: Option<T>) -> Result<T, Error> {
    value.ok_or_else(|| Error::invalid(field, "it is missing"))
}

fn point(field: &str, point: Option<pb::Point>) -> Result<Point, Error> {
    let pb::Point { lat, lon } = required(field, point)?;
    Point::new(lat, lon).map_err(blame(field))
}

/// Converts each item, and stops at the first error.
pub fn each<A, B: TryFrom<A, Error = Error>>(items: Vec<A>) -> Result<Vec<B>, Error> {
    items.into_iter().map(B::try_from).collect()
}

impl From<Point> for pb::Point {
    fn from(point: Point) -> Self {
        Self {
            lat: point.lat(),
            lon: point.lon(),
        }
    }
}

/// Converts both ways between two enums whose variants have the same names. The message's
/// `Unspecified`, if it has one, is read as the variant after `else`.
macro_rules! same_variants {
    ($model:ty, $wire:ty, [$($variant:ident),*] $(else $unspecified:ident)?) => {
        impl From<$model> for $wire {
            fn from(value: $model) -> Self {
                match value {
                    $(<$model>::$variant => Self::$variant,)*
                }
            }
        }

        impl From<$wire> for $model {
            fn from(value: $wire) -> Self {
                match value {
                    $(<$wire>::$variant => Self::$variant,)*
                    $(<$wire>::Unspecified => Self::$unspecified,)?
                }
            }
        }
    };
}
use same_variants;

same_variants!(Consistency, pb::Consistency, [Lease, Quorum, Stale]);
same_variants!(Earth, pb::Earth, [Sphere, Wgs84]);

/// Converts both ways between two structs whose fields have the same names and types.
macro_rules! same_fields {
    ($model:ty, $wire:ty, [$($field:ident),*]) => {
        same_fields!($model => $wire, [$($field),*]);
        same_fields!($wire => $model, [$($field),*]);
    };
    ($from:ty => $to:ty, [$($field:ident),*]) => {
        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                Self { $($field: value.$field),* }
            }
        }
    };
}
use same_fields;

same_fields!(Progress, pb::Progress, [done, remaining, detail]);

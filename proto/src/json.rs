//! The JSON and GeoJSON forms of the model, shared by the HTTP API and the command line.
//!
//! Ids are written by [`name::to_text`]. Fields that are not set are left out.

use std::{fmt::Display, time::Duration};

use nearby_geo::{Cell, Point};
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::{Map, Value as Any};

use crate::{
    model::{
        Asked, Attributes, Bin, CollectionInfo, Error, ErrorKind, Explanation, Gap, Hit, Id,
        Object, Outcome, Value, ValueRef, Written,
    },
    name,
};

/// Serializes a value of the model, or a slice of them, in its public form.
pub struct Json<'a, T: ?Sized>(pub &'a T);

/// Serializes a hit, an object or a bin as a GeoJSON Feature. An object's properties are its
/// attributes alone, so that importing the feature gives the object back.
pub struct Feature<'a, T>(pub &'a T);

/// Reads attributes from an object, leaving out nulls.
///
/// # Errors
/// A value is an array or an object, or the attributes are over their limits.
pub fn attributes(map: &Map<String, Any>) -> Result<Attributes, Error> {
    let mut pairs = Vec::with_capacity(map.len());
    for (name, value) in map {
        let value = match value {
            Any::Null => continue,
            Any::Bool(value) => ValueRef::Bool(*value),
            Any::Number(value) => ValueRef::Number(value.as_f64().unwrap_or(f64::NAN)),
            Any::String(value) => ValueRef::Text(value),
            Any::Array(_) | Any::Object(_) => return Err(not_scalar(name)),
        };
        pairs.push((name.as_str(), value));
    }
    Attributes::new(pairs)
}

pub(crate) fn not_scalar(name: &str) -> Error {
    let message = format!("attribute {name:?} is not a string, a number or a boolean");
    Error::invalid("attributes", message)
}

pub fn outcome_name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Created => "created",
        Outcome::Updated => "updated",
        Outcome::Deleted => "deleted",
        Outcome::Exists => "exists",
        Outcome::Missing => "missing",
        Outcome::Outdated => "outdated",
    }
}

pub fn kind_name(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Invalid => "invalid",
        ErrorKind::NotFound => "not_found",
        ErrorKind::Conflict => "conflict",
        ErrorKind::Unauthenticated => "unauthenticated",
        ErrorKind::Forbidden => "forbidden",
        ErrorKind::Overloaded => "overloaded",
        ErrorKind::Full => "full",
        ErrorKind::Unavailable => "unavailable",
        ErrorKind::OutcomeUnknown => "outcome_unknown",
    }
}

/// The number as an integer, if every JSON reader takes that for the same number.
pub(crate) fn whole(number: f64) -> Option<i64> {
    let integer = number as i64;
    let is_same = (integer as f64).to_bits() == number.to_bits();
    (is_same && integer.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS).then_some(integer)
}

/// Serializes `$type` as a map. An entry marked `?` is an option, and is left out if `None`.
macro_rules! form {
    ($type:ty, |$it:ident| { $($key:literal $sign:tt $value:expr),* $(,)? }) => {
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let $it = self.0;
                let mut map = serializer.serialize_map(None)?;
                $(form!(@entry map $key $sign $value);)*
                map.end()
            }
        }
    };
    (@entry $map:ident $key:literal : $value:expr) => { $map.serialize_entry($key, &$value)? };
    (@entry $map:ident $key:literal ? $value:expr) => {
        if let Some(value) = $value {
            $map.serialize_entry($key, &value)?;
        }
    };
}

form!(Json<'_, Hit>, |hit| {
    "id": Json(&hit.id),
    "lat": hit.point.lat(),
    "lon": hit.point.lon(),
    "distance_m": hit.distance_m,
    "attributes": Json(&hit.attributes),
    "written_at_ms": hit.written_at_ms,
});

form!(Json<'_, Object>, |object| {
    "id": Json(&object.id),
    "lat": object.point.lat(),
    "lon": object.point.lon(),
    "attributes": Json(&object.attributes),
    "written_at_ms": object.written_at_ms,
    "observed_at_ms"? object.observed_at_ms,
    "expires_at_ms"? object.expires_at_ms,
    "score"? object.score,
});

form!(Json<'_, Written>, |written| {
    "outcome": outcome_name(written.outcome),
    "previous"? written.previous,
});

form!(Json<'_, Bin>, |bin| {
    "cell"? bin.cell.as_ref().map(Json),
    "group"? bin.group.as_ref().map(Json),
    "count": bin.count,
});

form!(Json<'_, Gap>, |gap| {
    "shard": gap.shard.0,
    "cells": Json(&gap.cells[..]),
    "cause": gap.cause,
});

form!(Json<'_, Explanation>, |explanation| {
    "took_ms": millis(explanation.took),
    "asked": Json(&explanation.asked[..]),
});

form!(Json<'_, Asked>, |asked| {
    "round": asked.round,
    "shard": asked.shard.0,
    "node": asked.node,
    "cells": Json(&asked.cells[..]),
    "candidates": asked.candidates,
    "hits": asked.hits,
    "took_ms": millis(asked.took),
});

form!(Json<'_, CollectionInfo>, |info| {
    "objects": info.objects,
    "memory_bytes": info.memory_bytes,
    "expires_at_ms"? info.expires_at_ms,
});

form!(Json<'_, Error>, |error| {
    "kind": kind_name(error.kind()),
    "message": error.message(),
    "field"? error.field(),
    "retry_after_ms"? error.retry_after().map(|wait| wait.as_millis() as u64),
});

form!(Feature<'_, Hit>, |hit| {
    "type": "Feature",
    "id": Json(&hit.id),
    "geometry": Geometry::Point(position(hit.point)),
    "properties": Properties(hit),
    "distance_m": hit.distance_m,
    "written_at_ms": hit.written_at_ms,
});

form!(Feature<'_, Object>, |object| {
    "type": "Feature",
    "id": Json(&object.id),
    "geometry": Geometry::Point(position(object.point)),
    "properties": Json(&object.attributes),
    "written_at_ms": object.written_at_ms,
    "observed_at_ms"? object.observed_at_ms,
    "expires_at_ms"? object.expires_at_ms,
    "score"? object.score,
});

form!(Feature<'_, Bin>, |bin| {
    "type": "Feature",
    "geometry": bin.cell.map(|cell| Geometry::Polygon([outline(cell)])),
    "properties": Json(bin),
});

impl<'a, T> Serialize for Json<'a, [T]>
where
    Json<'a, T>: Serialize,
{
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(Json))
    }
}

impl Serialize for Json<'_, Id> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&name::to_text(self.0))
    }
}

impl Serialize for Json<'_, Cell> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self.0 as &dyn Display)
    }
}

impl Serialize for Json<'_, Attributes> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, Scalar(value))))
    }
}

impl Serialize for Json<'_, Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Scalar(self.0.as_ref()).serialize(serializer)
    }
}

struct Scalar<'a>(ValueRef<'a>);

impl Serialize for Scalar<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            ValueRef::Bool(value) => serializer.serialize_bool(value),
            ValueRef::Text(value) => serializer.serialize_str(value),
            ValueRef::Number(value) => match whole(value) {
                Some(integer) => serializer.serialize_i64(integer),
                None => serializer.serialize_f64(value),
            },
        }
    }
}

/// Map tools show only properties, so the distance joins them, unless an attribute has its name.
struct Properties<'a>(&'a Hit);

impl Serialize for Properties<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let attributes = &self.0.attributes;
        let distance = Some(("distance_m", ValueRef::Number(self.0.distance_m)))
            .filter(|(name, _)| attributes.get(name).is_none());
        let properties = attributes.iter().chain(distance);
        serializer.collect_map(properties.map(|(name, value)| (name, Scalar(value))))
    }
}

#[derive(Serialize)]
#[serde(tag = "type", content = "coordinates")]
enum Geometry {
    Point([f64; 2]),
    Polygon([Vec<[f64; 2]>; 1]),
}

fn position(point: Point) -> [f64; 2] {
    [point.lon(), point.lat()]
}

/// A closed ring that a flat map draws in one piece: longitudes run on past the antimeridian, and
/// a cell around a pole reaches up to it.
fn outline(cell: Cell) -> Vec<[f64; 2]> {
    let corners = cell.boundary();
    let mut last_lon = cell.centre().lon();
    let mut ring = Vec::with_capacity(corners.len() + 1);
    for corner in corners.iter().chain(corners.first()) {
        last_lon = corner.lon() + 360.0 * ((last_lon - corner.lon()) / 360.0).round();
        ring.push([last_lon, corner.lat()]);
    }
    let first = ring[0];
    if last_lon != first[0] {
        let pole = 90f64.copysign(first[1]);
        ring.extend([[last_lon, pole], [first[0], pole], first]);
    }
    ring
}

fn millis(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

#[cfg(test)]
mod tests {
    use nearby_geo::Grid;
    use serde_json::{json, to_value};

    use super::*;

    #[test]
    fn writes_a_hit_in_both_forms() {
        let given = json!({"seats": 4, "rating": 4.5, "free": true, "name": "Ada", "note": null});
        let hit = Hit {
            id: "ada".into(),
            point: Point::new(48.5, 2.25).unwrap(),
            distance_m: 12.5,
            attributes: attributes(given.as_object().unwrap()).unwrap(),
            written_at_ms: 7,
        };
        assert_eq!(
            serde_json::to_string(&Json(&hit)).unwrap(),
            r#"{"id":"ada","lat":48.5,"lon":2.25,"distance_m":12.5,"attributes":{"free":true,"name":"Ada","rating":4.5,"seats":4},"written_at_ms":7}"#
        );
        let feature = to_value(Feature(&hit)).unwrap();
        let geometry = json!({"type": "Point", "coordinates": [2.25, 48.5]});
        assert_eq!(feature["geometry"], geometry);
        assert_eq!(feature["properties"]["distance_m"], 12.5);
    }

    #[test]
    fn refuses_nested_attributes() {
        let error = attributes(json!({"tags": ["a"]}).as_object().unwrap()).unwrap_err();
        assert!(error.to_string().contains("\"tags\""), "{error}");
    }

    #[test]
    fn outlines_stay_whole_at_the_antimeridian_and_the_poles() {
        let grid: Grid = "h3:2".parse().unwrap();
        let ring = outline(grid.cell(Point::new(10.0, 180.0).unwrap()));
        assert_eq!(ring.first(), ring.last());
        assert!(ring.iter().all(|at| (at[0] - ring[0][0]).abs() < 10.0));

        let ring = outline(grid.cell(Point::new(-90.0, 0.0).unwrap()));
        assert_eq!(ring.first(), ring.last());
        assert_eq!(ring.iter().filter(|at| at[1] == -90.0).count(), 2);
    }
}

//! Reads a search area from GeoJSON: the union of all the polygons that a document holds.

use nearby_geo::{Area, Point};
use serde_json::Value;

use crate::model::Error;

/// How far rounding in other tools takes a coordinate past a pole or the antimeridian.
const ROUNDING_DEGREES: f64 = 1e-9;

type Polygon = Vec<Vec<Point>>;

/// Reads the text of a document. See [`area`].
pub fn parse_area(text: &str) -> Result<Area, Error> {
    let document = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|cause| invalid(format!("this is not JSON: {cause}")))?;
    area(&document)
}

/// Reads a Polygon, a MultiPolygon, or features or collections of them.
///
/// # Errors
/// The document holds no polygon or another kind of geometry, a position is out of range, or a
/// ring is open or crosses itself.
pub fn area(document: &Value) -> Result<Area, Error> {
    let mut polygons = Vec::new();
    gather(document, &mut polygons)?;
    if polygons.is_empty() {
        return Err(invalid("the GeoJSON holds no polygon"));
    }
    Area::polygon(polygons).map_err(invalid)
}

fn gather(object: &Value, polygons: &mut Vec<Polygon>) -> Result<(), Error> {
    let member = |name| array(&object[name], name);
    match object["type"].as_str() {
        Some("Polygon") => polygons.push(polygon(&object["coordinates"])?),
        Some("MultiPolygon") => {
            for rings in member("coordinates")? {
                polygons.push(polygon(rings)?);
            }
        }
        Some("Feature") if object["geometry"].is_null() => {}
        Some("Feature") => gather(&object["geometry"], polygons)?,
        Some(kind @ ("FeatureCollection" | "GeometryCollection")) => {
            let name = match kind {
                "FeatureCollection" => "features",
                _ => "geometries",
            };
            for part in member(name)? {
                gather(part, polygons)?;
            }
        }
        Some(kind) => {
            return Err(invalid(format!(
                "a {kind:.40} encloses no area; give a Polygon or a MultiPolygon"
            )));
        }
        None => return Err(invalid("this is not GeoJSON: an object has no \"type\"")),
    }
    Ok(())
}

fn polygon(rings: &Value) -> Result<Polygon, Error> {
    let ring = |ring| array(ring, "a ring")?.iter().map(position).collect();
    array(rings, "coordinates")?.iter().map(ring).collect()
}

fn position(position: &Value) -> Result<Point, Error> {
    let degrees = |axis: usize, max: f64| {
        let given = position[axis].as_f64()?;
        let is_rounded = given.abs() <= max + ROUNDING_DEGREES;
        Some(if is_rounded {
            given.clamp(-max, max)
        } else {
            given
        })
    };
    let (lon, lat) = degrees(0, 180.0).zip(degrees(1, 90.0)).ok_or_else(|| {
        invalid("a position is not [longitude, latitude]; check how deep the coordinates nest")
    })?;
    Point::new(lat, lon).map_err(|cause| {
        invalid(format!(
            "{cause}; a GeoJSON position is [longitude, latitude] in WGS84 degrees"
        ))
    })
}

fn array<'a>(value: &'a Value, name: &str) -> Result<&'a Vec<Value>, Error> {
    (value.as_array()).ok_or_else(|| invalid(format!("{name} is missing or not an array")))
}

fn invalid(message: impl std::fmt::Display) -> Error {
    Error::invalid("within", message)
}

#[cfg(test)]
mod tests {
    use nearby_geo::Earth;
    use serde_json::json;

    use super::*;

    fn square(west: f64, side: f64) -> Value {
        let (east, south, north) = (west + side, west, west + side);
        json!([
            [west, south, 9],
            [east, south],
            [east, north],
            [west, north],
            [west, south]
        ])
    }

    #[test]
    fn unites_the_polygons_of_a_collection() {
        let document = json!({"type": "FeatureCollection", "features": [
            {"type": "Feature", "geometry": null},
            {"type": "Feature", "geometry":
                {"type": "Polygon", "coordinates": [square(0.0, 10.0), square(4.0, 2.0)]}},
            {"type": "Feature", "geometry":
                {"type": "MultiPolygon", "coordinates": [[square(20.0, 1.0)]]}},
        ]});
        let area = parse_area(&format!("\u{feff}{document}")).unwrap();
        let holds = |at| area.contains(Point::new(at, at).unwrap(), Earth::Sphere);
        assert_eq!(
            [1.0, 5.0, 15.0, 20.5].map(holds),
            [true, false, false, true]
        );
    }

    #[test]
    fn says_what_is_wrong() {
        let polygon = |rings| json!({"type": "Polygon", "coordinates": rings});
        for (document, expected) in [
            (json!([1]), "no \"type\""),
            (json!({"type": "Point"}), "a Point encloses no area"),
            (json!({"type": "Feature"}), "no polygon"),
            (polygon(square(0.0, 1.0)), "how deep"),
            (polygon(json!([square(500_000.0, 1.0)])), "WGS84 degrees"),
            (polygon(json!([[[0, 0], [1, 0], [1, 1], [0, 1]]])), "open"),
            (
                polygon(json!([[[0, 0], [1, 1], [1, 0], [0, 1], [0, 0]]])),
                "crosses itself",
            ),
        ] {
            let error = area(&document).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}

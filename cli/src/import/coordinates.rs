//! Reads coordinates out of cells. Ranges are not checked here.

use serde_json::Value;

use super::sample::{self, Role};

/// Two numbers that may be a position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LatLon(pub f64, pub f64);

#[derive(Clone, Copy, PartialEq)]
pub enum Axis {
    Lat,
    Lon,
}

/// Reads `-73.5`, `-73,5`, `73.5°W` or `73°30'0"W`.
#[inline]
pub fn degrees(cell: &str, axis: Axis) -> Option<f64> {
    cell.parse().ok().or_else(|| spelled_degrees(cell, axis))
}

fn spelled_degrees(cell: &str, axis: Axis) -> Option<f64> {
    let text = cell.to_uppercase().replace(',', ".").replace('−', "-");
    let (positive, negative) = match axis {
        Axis::Lat => ('N', 'S'),
        Axis::Lon => ('E', 'W'),
    };
    let unsigned = text.trim_matches([positive, negative]).trim_start();
    let (sign, unsigned) = match unsigned.strip_prefix('-') {
        Some(_) if text.contains(positive) => return None,
        Some(rest) => (-1.0, rest),
        None if text.contains(negative) => (-1.0, unsigned),
        None => (1.0, unsigned),
    };
    let parts: Vec<f64> = unsigned
        .split(['°', 'º', '\'', '′', '’', '"', '″', '”'])
        .map(str::trim)
        .filter(|part| !part.is_empty())
        .map(|part| part.parse().ok())
        .collect::<Option<_>>()?;
    let (degrees, sixtieths) = parts.split_first()?;
    let is_sound = sixtieths.len() <= 2 && sixtieths.iter().all(|n| (0.0..60.0).contains(n));
    let fraction = sixtieths.iter().rfold(0.0, |sum, part| (sum + part) / 60.0);
    is_sound.then_some(sign * (degrees + fraction))
}

/// Reads a WKT point, a GeoJSON point or a pair of numbers. Only a bare pair heeds `lon_first`.
pub fn point(cell: &str, lon_first: bool) -> Result<LatLon, String> {
    let unreadable = || format!("{:?} is not a point", shortened(cell));
    if cell.starts_with('{') {
        return geometry(&serde_json::from_str(cell).map_err(|_| unreadable())?);
    }
    wkt(cell)
        .or_else(|| pair(cell, lon_first))
        .ok_or_else(unreadable)
}

fn geometry(geometry: &Value) -> Result<LatLon, String> {
    let coordinates = &geometry["coordinates"];
    let position = match geometry["type"].as_str() {
        Some("Point") => coordinates,
        Some("MultiPoint") if coordinates[1].is_null() => &coordinates[0],
        Some(other) => return Err(format!("the geometry is a {other}, not a Point")),
        None => return by_keys(geometry).ok_or_else(|| "the geometry has no type".into()),
    };
    match (number(&position[1]), number(&position[0])) {
        (Some(lat), Some(lon)) => Ok(LatLon(lat, lon)),
        _ => Err(format!(
            "{:?} is not a position",
            shortened(&position.to_string())
        )),
    }
}

/// Reads `{"lat": 48.5, "lng": 2.5}`.
fn by_keys(object: &Value) -> Option<LatLon> {
    let axis = |role: Role| {
        let mut members = object.as_object()?.iter();
        number(members.find(|(key, _)| sample::role(key) == role)?.1)
    };
    Some(LatLon(
        axis(Role::Lat(Vec::new()))?,
        axis(Role::Lon(Vec::new()))?,
    ))
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

fn wkt(cell: &str) -> Option<LatLon> {
    let (tag, body) = cell.split_once('(')?;
    let tag = tag.to_ascii_uppercase();
    let tag = tag.trim_start_matches("SRID=4326;");
    if !matches!(
        tag.trim_end_matches([' ', 'Z', 'M']),
        "POINT" | "MULTIPOINT"
    ) || body.contains(',')
    {
        return None;
    }
    let mut numbers = body.trim_matches(['(', ')', ' ']).split_whitespace();
    let lon = numbers.next()?.parse().ok()?;
    Some(LatLon(numbers.next()?.parse().ok()?, lon))
}

fn pair(cell: &str, lon_first: bool) -> Option<LatLon> {
    let bare = cell.trim_matches(['(', ')', '[', ']', ' ']);
    let (first, second) = [";", ", ", ",", " "]
        .into_iter()
        .find_map(|separator| bare.split_once(separator))?;
    let (lat, lon) = if lon_first {
        (second, first)
    } else {
        (first, second)
    };
    Some(LatLon(
        degrees(lat.trim(), Axis::Lat)?,
        degrees(lon.trim(), Axis::Lon)?,
    ))
}

/// Enough of a cell to know it by.
pub fn shortened(cell: &str) -> &str {
    &cell[..cell.floor_char_boundary(60)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_degrees_however_spelled() {
        for cell in [
            "-73.5",
            "-73,5",
            "−73.5",
            "73.5°W",
            "W 73.5",
            "73°30'0\"W",
            "-73° 30′",
        ] {
            assert_eq!(degrees(cell, Axis::Lon), Some(-73.5), "{cell}");
        }
        for cell in ["73.5N", "-73.5E", "1,234.5", "73°61'", "", "W", "n/a"] {
            assert_eq!(degrees(cell, Axis::Lon), None, "{cell}");
        }
    }

    #[test]
    fn reads_points_however_spelled() {
        for cell in [
            "POINT (2.5 48.5)",
            "SRID=4326;point z(2.5 48.5 30)",
            "MULTIPOINT ((2.5 48.5))",
            r#"{"type": "Point", "coordinates": [2.5, 48.5, 30]}"#,
            r#"{"lng": "2.5", "lat": 48.5}"#,
            "(48.5, 2.5)",
            "48,5; 2,5",
            "48.5 2.5",
        ] {
            assert_eq!(point(cell, false), Ok(LatLon(48.5, 2.5)), "{cell}");
        }
        for cell in [
            "LINESTRING (1 2, 3 4)",
            "MULTIPOINT (1 2, 3 4)",
            "SRID=27700;POINT(1 2)",
        ] {
            assert!(point(cell, false).is_err(), "{cell}");
        }
    }
}

//! Compares every fast path with a plain scan or another library, on seeded and awkward input.
//!
//! `NEARBY_TEST_SCALE=50` runs fifty times the rounds.

mod areas;
mod awkward;
mod covers;
mod grids;
mod index;
mod points;

use nearby_geo::Point;

/// In the order of GeoJSON and Redis.
fn lon_lat(lon: f64, lat: f64) -> Point {
    Point::new(lat, lon).unwrap()
}

fn ring(corners: &[(f64, f64)]) -> Vec<Point> {
    corners
        .iter()
        .chain(&corners[..1])
        .map(|&(lon, lat)| lon_lat(lon, lat))
        .collect()
}

fn round_trip<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    postcard::from_bytes(&postcard::to_vec(value).unwrap()).unwrap()
}

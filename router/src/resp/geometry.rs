//! Redis's Earth: a slightly larger sphere than ours, and positions rounded to 26 bits an axis.
//!
//! Distances on the two spheres differ by one factor, so a search is scaled on the way in and
//! out. The factor leaves an error of nanometres. Where that could move a member across a
//! boundary or change a printed digit, Redis's own formula decides.

use nearby_geo::{EARTH_RADIUS_M, Point};
use nearby_proto::model::Object;

/// The edge of the Web Mercator square.
pub const LAT_MAX: f64 = 85.051_128_78;
const RADIUS_M: f64 = 6_372_797.560_856;
const SCALE: f64 = RADIUS_M / EARTH_RADIUS_M;
const CELLS: f64 = (1 << 26) as f64;
/// Up to `SCALED_MAX_M`, scaled distances are well within this of Redis's. Towards the antipode
/// its formula loses precision.
const ERROR_M: f64 = 1e-7;
const SCALED_MAX_M: f64 = 1e7;

/// The centre of the point's cell, which is what Redis stores.
#[inline]
pub fn rounded(point: Point) -> Point {
    let centre = |cell: u32, max: f64| {
        let edge = |cell: u32| -max + f64::from(cell) / CELLS * (2.0 * max);
        ((edge(cell) + edge(cell + 1)) / 2.0).min(max)
    };
    let (lat, lon) = (cell(point.lat(), LAT_MAX), cell(point.lon(), 180.0));
    // At longitude 180 a score has 54 bits, and the double that holds it drops the last.
    let lat = lat & !(lon >> 26);
    Point::new(centre(lat, LAT_MAX), centre(lon, 180.0)).expect("a cell's centre is in range")
}

/// The point's cell as a sorted set's score.
pub fn hash(point: Point) -> u64 {
    interleave(point, LAT_MAX)
}

pub fn score(object: &Object) -> f64 {
    object.score.unwrap_or_else(|| hash(object.point) as f64)
}

/// The standard geohash to 10 characters, and a `0`.
pub fn geohash(point: Point) -> [u8; 11] {
    let bits = interleave(point, 90.0);
    std::array::from_fn(|at| match at {
        10 => b'0',
        _ => b"0123456789bcdefghjkmnpqrstuvwxyz"[(bits >> (47 - 5 * at)) as usize & 31],
    })
}

/// A distance on our sphere that reaches everything within `redis_m` on Redis's.
#[inline]
pub fn reach_m(redis_m: f64) -> f64 {
    (redis_m / SCALE + ERROR_M).min(4.0 * std::f64::consts::PI * EARTH_RADIUS_M)
}

/// Whether a point that is `our_m` away on our sphere is within the radius on Redis's.
#[inline]
pub fn in_circle(centre: Point, radius_m: f64, point: Point, our_m: f64) -> bool {
    our_m * SCALE + ERROR_M < radius_m || distance_m(centre, point) <= radius_m
}

/// The width is measured at the point's own latitude.
pub fn in_box(centre: Point, width_m: f64, height_m: f64, point: Point) -> bool {
    let abreast = Point::new(point.lat(), centre.lon()).expect("both axes are in range");
    distance_m(centre, abreast) <= height_m / 2.0 && distance_m(point, abreast) <= width_m / 2.0
}

/// A distance in units that agrees with Redis's to 4 decimals.
#[inline]
pub fn printable_distance(centre: Point, point: Point, our_m: f64, unit_m: f64) -> f64 {
    let distance = our_m * (SCALE / unit_m);
    let steps = distance * 1e4;
    let from_rounding_edge = (steps - steps as i64 as f64 - 0.5).abs();
    if our_m < SCALED_MAX_M && from_rounding_edge > ERROR_M * 1e4 / unit_m {
        distance
    } else {
        distance_m(centre, point) / unit_m
    }
}

/// The haversine distance, with each operation in Redis's order so that it rounds alike.
pub fn distance_m(a: Point, b: Point) -> f64 {
    let (lat_a, lat_b) = (a.lat().to_radians(), b.lat().to_radians());
    let across = ((b.lon().to_radians() - a.lon().to_radians()) / 2.0).sin();
    if across == 0.0 {
        return RADIUS_M * (lat_b - lat_a).abs();
    }
    let along = ((lat_b - lat_a) / 2.0).sin();
    let haversine = along * along + lat_a.cos() * lat_b.cos() * across * across;
    2.0 * RADIUS_M * haversine.min(1.0).sqrt().asin()
}

/// Where `BYPOLYGON` measures from: the mean of the vertices as unit vectors.
pub fn centroid(vertices: &[Point]) -> Point {
    let [mut x, mut y, mut z] = [0.0; 3];
    for vertex in vertices {
        let (lat, lon) = (vertex.lat().to_radians(), vertex.lon().to_radians());
        x += lat.cos() * lon.cos();
        y += lat.cos() * lon.sin();
        z += lat.sin();
    }
    Point::new(z.atan2(x.hypot(y)).to_degrees(), y.atan2(x).to_degrees())
        .expect("an arctangent is in range")
}

/// The upper edge falls in a cell of its own, as in Redis. So does anything beyond it.
#[inline]
fn cell(degrees: f64, max: f64) -> u32 {
    ((degrees + max) / (2.0 * max) * CELLS).min(CELLS) as u32
}

fn interleave(point: Point, lat_max: f64) -> u64 {
    let spread = |cell: u32| {
        let spread_by = |bits: u64, by: u32| (bits | bits << by) & (u64::MAX / ((1 << by) + 1));
        [16, 8, 4, 2, 1].into_iter().fold(cell.into(), spread_by)
    };
    spread(cell(point.lat(), lat_max)) | spread(cell(point.lon(), 180.0)) << 1
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn scaling_stays_within_its_stated_error() {
        let mut rng = SmallRng::seed_from_u64(2);
        for i in 0..50_000 {
            let (lat, lon) = (
                rng.random_range(-85.0..85.0),
                rng.random_range(-180.0..180.0),
            );
            let shrink = 0.1f64.powi(i % 7);
            let a = Point::new(lat, lon).unwrap();
            let b = Point::new(
                lat + (rng.random_range(-85.0..85.0) - lat) * shrink,
                lon + (rng.random_range(-180.0..180.0) - lon) * shrink,
            );
            let b = rounded(b.unwrap());
            assert_eq!(rounded(b), b);
            let our_m = a.distance_m(b);
            if our_m < SCALED_MAX_M {
                assert!((our_m * SCALE - distance_m(a, b)).abs() < ERROR_M / 4.0);
            }
        }
    }
}

//! A fast way to the S2 cell of a point.
//!
//! S2 projects the sphere onto a cube and cuts each face into rows and columns. A point too close to
//! an edge for rounding to be ruled out goes to the `s2` crate, so the answer is always the one that
//! it would give.

use s2::{cellid::CellID, latlng::LatLng};

use crate::{Point, sphere::Vector};

/// The columns, and the rows, of a face at the finest level.
const STEPS: f64 = (1 << 30) as f64;
/// In steps: a thousand times the rounding error.
const DOUBT: f64 = 1e-3;

#[inline]
pub(super) fn cell(point: Point, Vector(x, y, z): Vector, level: u8) -> u64 {
    let (axis, depth, [u, v]) = if z.abs() > x.abs().max(y.abs()) {
        (2, z, if z > 0.0 { [-x, -y] } else { [-y, -x] })
    } else if y.abs() > x.abs() {
        (1, y, if y > 0.0 { [-x, z] } else { [z, -x] })
    } else {
        (0, x, if x > 0.0 { [y, z] } else { [z, y] })
    };
    let step = |across: f64| {
        let slope = across / depth;
        let steps = (0.5 + (0.5 * (1.0 + 3.0 * slope.abs()).sqrt() - 0.5).copysign(slope)) * STEPS;
        let (low, high) = ((steps - DOUBT) as i32, (steps + DOUBT) as i32);
        (steps > DOUBT && (low ^ high) >> (30 - level) == 0).then_some(low)
    };
    let leaf = match step(u).zip(step(v)) {
        Some((i, j)) => CellID::from_face_ij(axis + 3 * u8::from(depth < 0.0), i, j),
        None => LatLng::from_degrees(point.lat, point.lon).into(),
    };
    leaf.parent(level.into()).0
}

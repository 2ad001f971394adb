//! The surface that distances are measured on.

use std::sync::LazyLock;

use geographiclib_rs::{Geodesic, InverseGeodesic};
use serde::{Deserialize, Serialize};

use crate::Point;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Earth {
    /// Great circles: fast, and within 0.6% of the ellipsoid.
    #[default]
    Sphere,
    /// Geodesics on the WGS84 ellipsoid, as PostGIS measures them.
    Wgs84,
}

static WGS84: LazyLock<Geodesic> = LazyLock::new(Geodesic::wgs84);

/// The ellipsoid's radii of curvature run from 0.99441 to 1.00449 of the sphere's, so the length of
/// any path differs by no more than that.
const WGS84_RATIO_MIN: f64 = 0.9944;
const WGS84_RATIO_MAX: f64 = 1.0045;
/// Geodesics are computed to within 15 nm.
const WGS84_ERROR_M: f64 = 1e-6;

impl Earth {
    #[inline]
    pub fn distance_m(self, a: Point, b: Point) -> f64 {
        match self {
            Earth::Sphere => a.distance_m(b),
            Earth::Wgs84 => WGS84.inverse(a.lat, a.lon, b.lat, b.lon),
        }
    }

    /// The most that `distance_m` on this surface can measure on the sphere.
    #[inline]
    pub(crate) fn sphere_max_m(self, distance_m: f64) -> f64 {
        match self {
            Earth::Sphere => distance_m,
            Earth::Wgs84 => distance_m / WGS84_RATIO_MIN + WGS84_ERROR_M,
        }
    }

    /// The least that `distance_m` on this surface can measure on the sphere.
    #[inline]
    pub(crate) fn sphere_min_m(self, distance_m: f64) -> f64 {
        match self {
            Earth::Sphere => distance_m,
            Earth::Wgs84 => (distance_m / WGS84_RATIO_MAX - WGS84_ERROR_M).max(0.0),
        }
    }

    /// Whether `distance_m(a, b)` lies in `min_m..=max_m`. Only a close call pays for a geodesic.
    #[inline]
    pub(crate) fn is_between(self, a: Point, b: Point, min_m: f64, max_m: f64) -> bool {
        let sphere_m = a.distance_m(b);
        let possible = self.sphere_min_m(min_m)..=self.sphere_max_m(max_m);
        let certain = self.sphere_max_m(min_m)..=self.sphere_min_m(max_m);
        certain.contains(&sphere_m)
            || possible.contains(&sphere_m) && (min_m..=max_m).contains(&self.distance_m(a, b))
    }
}

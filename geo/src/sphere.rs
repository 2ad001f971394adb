//! Trigonometry on the sphere.
//!
//! Distances are compared as haversines, `sin²(angle / 2)`, which grow with the distance and take
//! only additions and multiplications. A vectorised scan therefore computes the very bits that
//! [`Point::distance_m`] does.

use std::f64::consts::PI;
use std::ops::{Add, Mul, Sub};

use crate::{Point, bounds::Bounds};

/// The mean radius of the WGS84 ellipsoid.
pub const EARTH_RADIUS_M: f64 = 6_371_008.8;
pub(crate) const DEGREE_M: f64 = EARTH_RADIUS_M * PI / 180.0;
const ANTIPODE_M: f64 = EARTH_RADIUS_M * PI;

/// The sine of -90 to 90 degrees, by a Taylor series whose first omitted term is under 2e-18.
#[inline(always)]
fn sin_deg(degrees: f64) -> f64 {
    const C: [f64; 10] = {
        let (mut terms, mut term, mut i) = ([0.0; 10], 1.0, 0);
        while i < terms.len() {
            term /= -(((2 * i + 2) * (2 * i + 3)) as f64);
            terms[i] = term;
            i += 1;
        }
        terms
    };
    let x = degrees.to_radians();
    let x2 = x * x;
    let x4 = x2 * x2;
    let x8 = x4 * x4;
    let low = (C[0] + C[1] * x2) + (C[2] + C[3] * x2) * x4;
    let high = (C[4] + C[5] * x2) + (C[6] + C[7] * x2) * x4 + (C[8] + C[9] * x2) * x8;
    x + x * x2 * (low + high * x8)
}

/// The cosine of -180 to 180 degrees. It is exactly 0 at the poles.
#[inline(always)]
pub(crate) fn cos_deg(degrees: f64) -> f64 {
    sin_deg(90.0 - degrees.abs())
}

#[inline(always)]
pub(crate) fn haversine_deg(degrees: f64) -> f64 {
    let sine = sin_deg(degrees * 0.5);
    sine * sine
}

/// The degrees between two longitudes, the short way round.
#[inline(always)]
pub(crate) fn lon_gap(a: f64, b: f64) -> f64 {
    let gap = (a - b).abs();
    if gap > 180.0 { 360.0 - gap } else { gap }
}

/// The distance whose haversine is given. It loses precision near the antipode.
#[inline(always)]
pub(crate) fn metres(haversine: f64) -> f64 {
    let (h, sine) = (haversine, haversine.sqrt());
    // Up to 400 km, the series of the arcsine is exact to the last bit.
    let angle = if h < 1.0 / 1024.0 {
        let series = (1.0 / 6.0 + 3.0 / 40.0 * h) + (5.0 / 112.0 + 35.0 / 1152.0 * h) * (h * h);
        sine + sine * h * series
    } else {
        sine.min(1.0).asin()
    };
    2.0 * EARTH_RADIUS_M * angle
}

/// Thousands of times the rounding error of a haversine.
const SLACK: f64 = 1e-12;

/// A haversine above that of every point within `distance_m`.
#[inline]
pub(crate) fn haversine_above(distance_m: f64) -> f64 {
    haversine_deg(distance_m.min(ANTIPODE_M) / DEGREE_M) * (1.0 + SLACK) + 1e-30
}

/// A haversine below that of every point at `distance_m` or beyond.
#[inline]
pub(crate) fn haversine_below(distance_m: f64) -> f64 {
    haversine_deg(distance_m.min(ANTIPODE_M) / DEGREE_M) * (1.0 - SLACK) - 1e-30
}

/// A point that many distances are measured from.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub point: Point,
    pub cos_lat: f64,
}

impl Origin {
    #[inline(always)]
    pub fn new(point: Point) -> Origin {
        Origin {
            point,
            cos_lat: cos_deg(point.lat),
        }
    }

    #[inline(always)]
    fn combine(&self, lat_gap: f64, lat: f64, lon_gap: f64) -> f64 {
        haversine_deg(lat_gap) + self.cos_lat * cos_deg(lat) * haversine_deg(lon_gap)
    }

    #[inline(always)]
    pub fn haversine(&self, lat: f64, lon: f64) -> f64 {
        self.combine(lat - self.point.lat, lat, lon_gap(lon, self.point.lon))
    }

    #[inline]
    pub fn distance_m(&self, to: Point) -> f64 {
        self.finish_m(to, self.haversine(to.lat, to.lon))
    }

    /// The distance to a point whose haversine is known.
    #[inline(always)]
    pub fn finish_m(&self, to: Point, haversine: f64) -> f64 {
        if haversine <= 0.5 {
            metres(haversine)
        } else {
            self.via_antipode_m(to)
        }
    }

    /// Haversines flatten out towards the antipode, so the far side is measured from there.
    #[inline(never)]
    fn via_antipode_m(&self, to: Point) -> f64 {
        let lon_gap = 180.0 - lon_gap(to.lon, self.point.lon);
        ANTIPODE_M - metres(self.combine(to.lat + self.point.lat, to.lat, lon_gap))
    }

    fn antipode(&self) -> Origin {
        let Point { lat, lon } = self.point;
        Origin {
            point: Point {
                lat: -lat,
                lon: lon - 180f64.copysign(lon),
            },
            ..*self
        }
    }

    /// No point in `bounds` has a smaller haversine, but for rounding.
    #[inline(always)]
    pub fn haversine_min(&self, bounds: &Bounds) -> f64 {
        let least = self.least(bounds);
        if least > 0.5 {
            least.max(1.0 - self.antipode().most(bounds))
        } else {
            least
        }
    }

    /// No point in `bounds` has a greater haversine, but for rounding.
    #[inline]
    pub fn haversine_max(&self, bounds: &Bounds) -> f64 {
        let most = self.most(bounds);
        if most > 0.5 {
            most.min(1.0 - self.antipode().least(bounds))
        } else {
            most
        }
    }

    /// Every factor of the formula at its smallest.
    #[inline(always)]
    pub fn least(&self, bounds: &Bounds) -> f64 {
        let Point { lat, lon } = self.point;
        self.combine(
            bounds.lat_gap_min(lat),
            bounds.lat_max(),
            bounds.lon_gap_min(lon),
        )
    }

    /// Every factor of the formula at its greatest.
    fn most(&self, bounds: &Bounds) -> f64 {
        let Point { lat, lon } = self.point;
        self.combine(
            bounds.lat_gap_max(lat),
            bounds.lat_min(),
            bounds.lon_gap_max(lon),
        )
    }
}

/// A direction from the Earth's centre.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Vector(pub f64, pub f64, pub f64);

impl Vector {
    #[inline(always)]
    pub fn dot(self, other: Vector) -> f64 {
        self.0 * other.0 + self.1 * other.1 + self.2 * other.2
    }

    pub fn cross(self, other: Vector) -> Vector {
        Vector(
            self.1 * other.2 - self.2 * other.1,
            self.2 * other.0 - self.0 * other.2,
            self.0 * other.1 - self.1 * other.0,
        )
    }

    pub fn length(self) -> f64 {
        self.dot(self).sqrt()
    }

    pub fn unit(self) -> Vector {
        self * self.length().recip()
    }

    /// The place that this points at. The zero vector gives 0,0.
    pub fn point(self) -> Point {
        let lat = self.2.atan2(self.0.hypot(self.1));
        Point::wrapped(lat.to_degrees(), self.1.atan2(self.0).to_degrees())
    }
}

impl From<Point> for Vector {
    #[inline(always)]
    fn from(Point { lat, lon }: Point) -> Vector {
        let cos_lat = cos_deg(lat);
        let sin_lon = cos_deg(90.0 - lon.abs()).copysign(lon);
        Vector(cos_lat * cos_deg(lon), cos_lat * sin_lon, sin_deg(lat))
    }
}

impl Add for Vector {
    type Output = Vector;

    fn add(self, other: Vector) -> Vector {
        Vector(self.0 + other.0, self.1 + other.1, self.2 + other.2)
    }
}

impl Sub for Vector {
    type Output = Vector;

    fn sub(self, other: Vector) -> Vector {
        Vector(self.0 - other.0, self.1 - other.1, self.2 - other.2)
    }
}

impl Mul<f64> for Vector {
    type Output = Vector;

    fn mul(self, factor: f64) -> Vector {
        Vector(self.0 * factor, self.1 * factor, self.2 * factor)
    }
}

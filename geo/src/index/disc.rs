//! A small ring on the sphere, flattened so that testing a point takes no trigonometry.
//!
//! With half the gaps in latitude and longitude as `y` and `x`, a haversine is
//! `sin²y + cos(centre) cos(lat) sin²x`. Close to the centre the sines are nearly their angles and
//! the cosines nearly equal, so two ellipses enclose the ring tightly.

use super::quad::Quad;
use crate::{Point, bounds::larger, sphere::Origin};

/// The greatest `sin²x`. It keeps a disc within 3.6° of longitude of its centre, and off the poles.
const FLAT_MAX: f64 = 1.0 / 1024.0;
/// Turns a haversine into square degrees.
pub(super) const SQUARE_DEGREES: f64 = 2f64.to_degrees() * 2f64.to_degrees();
/// Far above the rounding error of any step.
const SLACK: f64 = 1e-9;

pub(super) struct Disc {
    centre: Point,
    /// The least that a square degree of longitude weighs against one of latitude.
    weight: f64,
    /// The range of [`Disc::gap`] that may hold a point of the ring.
    pub inner: f64,
    pub outer: f64,
}

impl Disc {
    /// Holds every point whose haversine is in `min..=max`. There is none for a ring that is wide,
    /// or that nears a pole or the antimeridian.
    #[inline]
    pub fn new(origin: &Origin, min: f64, max: f64) -> Option<Disc> {
        // A cosine changes by no more than its angle does.
        let lat_reach = 2.001 * max.sqrt() + SLACK * origin.cos_lat;
        let weight_min = origin.cos_lat * (origin.cos_lat - lat_reach);
        let weight_max = origin.cos_lat * (origin.cos_lat + lat_reach);
        // An angle's square exceeds its sine's by less than the sine's fourth power.
        let sine_squared = max / weight_min;
        let outer = max * (1.0 + sine_squared + SLACK) * SQUARE_DEGREES;
        let room = 180.0 - origin.point.lon.abs();
        (weight_min > 0.0 && sine_squared < FLAT_MAX && outer < room * room * weight_min).then_some(
            Disc {
                centre: origin.point,
                weight: weight_min,
                inner: min * (weight_min / weight_max - SLACK) * SQUARE_DEGREES,
                outer,
            },
        )
    }

    /// The south-west and north-east corners of a rectangle around the disc.
    #[inline]
    pub fn corners(&self) -> [Point; 2] {
        let (north, east) = (self.outer.sqrt(), (self.outer / self.weight).sqrt());
        [-1.0, 1.0].map(|sign| Point {
            lat: self.centre.lat + sign * north,
            lon: self.centre.lon + sign * east,
        })
    }

    /// The squared distance from the centre, in degrees.
    #[inline(always)]
    pub fn gap(&self, lat: f64, lon: f64) -> f64 {
        let (y, x) = (lat - self.centre.lat, lon - self.centre.lon);
        y * y + self.weight * (x * x)
    }

    /// Which children of a square the disc may reach into.
    #[inline(always)]
    pub fn may_touch_children(&self, quad: Quad) -> [bool; 4] {
        let (west, south, size) = quad.extent();
        let half = size / 2.0;
        // The least and the greatest squared gap to a stretch of one axis.
        let gaps = |start: f64, centre: f64| {
            let (before, after) = (start - centre, centre - (start + half));
            let (near, far) = (larger(larger(before, after), 0.0), larger(-before, -after));
            (near * near, far * far)
        };
        let Point { lat, lon } = self.centre;
        let (low, high) = (gaps(south, lat), gaps(south + half, lat));
        let (left, right) = (gaps(west, lon), gaps(west + half, lon));
        let touches = |y: (f64, f64), x: (f64, f64)| {
            (y.0 + self.weight * x.0 <= self.outer) & (y.1 + self.weight * x.1 >= self.inner)
        };
        [
            touches(low, left),
            touches(low, right),
            touches(high, left),
            touches(high, right),
        ]
    }
}

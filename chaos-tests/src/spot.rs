//! Positions that survive both front ends, so that each can name the one put that wrote it.
//!
//! RESP rounds a position to the centre of a 26-bit by 26-bit cell. A [`Spot`] is such a centre.

use std::fmt;

use nearby_geo::Point;
use rand::{Rng, RngExt};

const STEPS: u32 = 1 << 26;
const LAT_MAX: f64 = 85.051_128_78;

/// The centre of one of Redis's smallest cells, about 0.3 m by 0.6 m.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Spot {
    row: u32,
    column: u32,
}

/// Where a run takes place: a square of about 100 km, which holds about a dozen routing cells.
#[derive(Clone, Copy, Debug)]
pub struct World(Spot);

impl World {
    pub fn new(seed: u64) -> Self {
        const PLACES: [(f64, f64); 5] = [
            (48.85, 2.35),
            // On the antimeridian.
            (-16.8, 180.0),
            // Where four of geohash's largest cells meet.
            (0.0, 0.0),
            // One of H3's pentagons.
            (64.7, 10.536),
            (-33.87, 151.21),
        ];
        let (lat, lon) = PLACES[(seed % PLACES.len() as u64) as usize];
        Self(Spot::near(lat, lon))
    }

    pub fn centre(self) -> Spot {
        self.0
    }

    pub fn anywhere(self, rng: &mut impl Rng) -> Spot {
        self.0.within(0.45, rng)
    }
}

impl Spot {
    /// The spot nearest to a position. Longitudes wrap.
    pub fn near(lat: f64, lon: f64) -> Self {
        let step = |fraction: f64| ((fraction * f64::from(STEPS)) as u32).min(STEPS - 1);
        Self {
            row: step((lat + LAT_MAX) / (2.0 * LAT_MAX)),
            column: step((lon + 180.0).rem_euclid(360.0) / 360.0),
        }
    }

    pub fn point(self) -> Point {
        let fraction = |step: u32| (f64::from(step) + 0.5) / f64::from(STEPS);
        let lat = fraction(self.row) * 2.0 * LAT_MAX - LAT_MAX;
        Point::new(lat, fraction(self.column) * 360.0 - 180.0).expect("a spot is in range")
    }

    /// A spot up to about 200 m away.
    pub fn nearby(self, rng: &mut impl Rng) -> Self {
        self.within(0.002, rng)
    }

    fn within(self, degrees: f64, rng: &mut impl Rng) -> Self {
        let (lat, lon) = (self.point().lat(), self.point().lon());
        let mut offset = || rng.random_range(-degrees..degrees);
        Self::near(lat + offset(), lon + offset() / lat.to_radians().cos())
    }

    pub fn distance_m(self, other: Self) -> f64 {
        self.point().distance_m(other.point())
    }
}

impl From<Point> for Spot {
    fn from(point: Point) -> Self {
        Self::near(point.lat(), point.lon())
    }
}

impl fmt::Display for Spot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let point = self.point();
        write!(f, "{:.6},{:.6}", point.lat(), point.lon())
    }
}

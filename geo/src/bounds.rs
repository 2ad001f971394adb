//! Rectangles of latitude and longitude, which is what searches and covers prune with.

use crate::Point;
use crate::sphere::{DEGREE_M, cos_deg, lon_gap};

/// A closed rectangle with `west <= east`.
///
/// One that crosses the antimeridian runs past ±180. [`Bounds::pieces`] cuts it there, and the
/// other methods take only such pieces.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub west: f64,
    pub south: f64,
    pub east: f64,
    pub north: f64,
}

/// How much of a rectangle lies in an area. `Part` is always a safe answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Overlap {
    None,
    Part,
    All,
}

/// Covers rounding, at about a tenth of a millimetre.
pub(crate) const MARGIN_DEG: f64 = 1e-9;

impl Bounds {
    pub const WORLD: Bounds = Bounds {
        west: -180.0,
        south: -90.0,
        east: 180.0,
        north: 90.0,
    };

    /// Holds every point within `radius_m` on the sphere.
    #[inline]
    pub fn around(centre: Point, radius_m: f64) -> Bounds {
        Bounds::reaching(centre, radius_m, radius_m)
    }

    /// Holds every point within `north_m` of the centre's latitude that a path of `east_m` in that
    /// band joins to the centre's meridian.
    #[inline]
    pub fn reaching(centre: Point, east_m: f64, north_m: f64) -> Bounds {
        let lat_reach = north_m / DEGREE_M + MARGIN_DEG;
        let band = Bounds {
            south: (centre.lat - lat_reach).max(-90.0),
            north: (centre.lat + lat_reach).min(90.0),
            ..Bounds::WORLD
        };
        let lon_reach = (east_m / DEGREE_M + MARGIN_DEG) / cos_deg(band.lat_max());
        if lon_reach >= 180.0 {
            return band;
        }
        Bounds {
            west: centre.lon - lon_reach,
            east: centre.lon + lon_reach,
            ..band
        }
    }

    /// Holds all of some pieces, across the antimeridian if that is narrower.
    pub fn enclosing(pieces: impl Iterator<Item = Bounds> + Clone) -> Bounds {
        let eastward = |piece: Bounds| {
            if piece.east < 0.0 {
                piece.shifted(360.0)
            } else {
                piece
            }
        };
        let plain = pieces
            .clone()
            .reduce(Bounds::union)
            .unwrap_or(Bounds::WORLD);
        let across = pieces
            .map(eastward)
            .reduce(Bounds::union)
            .unwrap_or(Bounds::WORLD);
        if across.east - across.west + 1.0 < plain.east - plain.west {
            Bounds {
                west: across.west - MARGIN_DEG,
                east: across.east + MARGIN_DEG,
                ..across
            }
        } else {
            plain
        }
    }

    /// The parts on either side of the antimeridian. A rectangle that touches it is on both.
    #[inline]
    pub fn pieces(self) -> impl Iterator<Item = Bounds> + Clone {
        [0.0, -360.0, 360.0]
            .into_iter()
            .map(move |turn| self.shifted(turn))
            .filter(|piece| piece.west <= 180.0 && piece.east >= -180.0)
            .map(|piece| Bounds {
                west: piece.west.max(-180.0),
                east: piece.east.min(180.0),
                ..piece
            })
    }

    fn shifted(self, degrees: f64) -> Bounds {
        Bounds {
            west: self.west + degrees,
            east: self.east + degrees,
            ..self
        }
    }

    pub fn union(self, other: Bounds) -> Bounds {
        Bounds {
            west: self.west.min(other.west),
            south: self.south.min(other.south),
            east: self.east.max(other.east),
            north: self.north.max(other.north),
        }
    }

    #[inline]
    pub fn touches(&self, other: &Bounds) -> bool {
        (self.west <= other.east)
            & (other.west <= self.east)
            & (self.south <= other.north)
            & (other.south <= self.north)
    }

    pub fn holds(&self, other: &Bounds) -> bool {
        self.west <= other.west
            && other.east <= self.east
            && self.south <= other.south
            && other.north <= self.north
    }

    pub fn centre(&self) -> Point {
        Point::wrapped(
            self.south.midpoint(self.north),
            self.west.midpoint(self.east),
        )
    }

    /// Counter-clockwise from the south-west.
    pub fn corners(&self) -> [Point; 4] {
        let Bounds {
            west,
            south,
            east,
            north,
        } = *self;
        [(south, west), (south, east), (north, east), (north, west)]
            .map(|(lat, lon)| Point { lat, lon })
    }

    /// The degrees from the equator to the nearest point.
    #[inline(always)]
    pub fn lat_min(&self) -> f64 {
        self.lat_gap_min(0.0)
    }

    /// The degrees from the equator to the farthest point.
    #[inline(always)]
    pub fn lat_max(&self) -> f64 {
        self.lat_gap_max(0.0)
    }

    #[inline(always)]
    pub fn lat_gap_min(&self, lat: f64) -> f64 {
        larger(larger(self.south - lat, lat - self.north), 0.0)
    }

    #[inline(always)]
    pub fn lat_gap_max(&self, lat: f64) -> f64 {
        larger(lat - self.south, self.north - lat)
    }

    #[inline(always)]
    pub fn lon_gap_min(&self, lon: f64) -> f64 {
        let direct = larger(larger(self.west - lon, lon - self.east), 0.0);
        let round_the_back = 360.0 - larger(lon - self.west, self.east - lon);
        if direct < round_the_back {
            direct
        } else {
            round_the_back
        }
    }

    #[inline]
    pub fn lon_gap_max(&self, lon: f64) -> f64 {
        if (self.west..=self.east).contains(&(lon - 180f64.copysign(lon))) {
            180.0
        } else {
            larger(lon_gap(self.west, lon), lon_gap(self.east, lon))
        }
    }
}

impl From<Point> for Bounds {
    #[inline]
    fn from(Point { lat, lon }: Point) -> Bounds {
        Bounds {
            west: lon,
            south: lat,
            east: lon,
            north: lat,
        }
    }
}

/// One instruction, where `f64::max` spends several on NaN.
#[inline(always)]
pub(crate) fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

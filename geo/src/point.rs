//! A validated position. Its coordinates are kept exactly as given.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::sphere::Origin;

/// WGS84 degrees: latitude within ±90 and longitude within ±180.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Point {
    pub(crate) lat: f64,
    pub(crate) lon: f64,
}

#[derive(Deserialize)]
struct Unchecked {
    lat: f64,
    lon: f64,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InvalidPoint {
    #[error("latitude {0:?} is not between -90 and 90")]
    Latitude(f64),
    #[error("longitude {0:?} is not between -180 and 180")]
    Longitude(f64),
    #[error(
        "latitude {lat:?} is not between -90 and 90; latitude and longitude look swapped \
         (try latitude {lon:?}, longitude {lat:?})"
    )]
    Swapped { lat: f64, lon: f64 },
    #[error("{0:?} is not a position; write LAT,LON in degrees, such as 48.8584,2.2945")]
    Syntax(String),
}

impl Point {
    #[inline]
    pub fn new(lat: f64, lon: f64) -> Result<Point, InvalidPoint> {
        if lat.abs() <= 90.0 && lon.abs() <= 180.0 {
            Ok(Point { lat, lon })
        } else if lat.abs() <= 90.0 {
            Err(InvalidPoint::Longitude(lon))
        } else if lat.abs() <= 180.0 && lon.abs() <= 90.0 {
            Err(InvalidPoint::Swapped { lat, lon })
        } else {
            Err(InvalidPoint::Latitude(lat))
        }
    }

    /// Brings computed coordinates, which may have run past a pole or the antimeridian, into range.
    pub(crate) fn wrapped(lat: f64, lon: f64) -> Point {
        let lon = if lon.abs() <= 180.0 {
            lon
        } else {
            (lon + 180.0).rem_euclid(360.0) - 180.0
        };
        Point {
            lat: lat.clamp(-90.0, 90.0),
            lon,
        }
    }

    #[inline]
    pub fn lat(self) -> f64 {
        self.lat
    }

    #[inline]
    pub fn lon(self) -> f64 {
        self.lon
    }

    /// The great-circle distance on a sphere of [`EARTH_RADIUS_M`](crate::EARTH_RADIUS_M).
    ///
    /// It is the same in both directions, never NaN, and exactly 0 between two names of one place,
    /// such as longitudes 180 and -180.
    #[inline]
    pub fn distance_m(self, other: Point) -> f64 {
        Origin::new(self).distance_m(other)
    }
}

impl TryFrom<Unchecked> for Point {
    type Error = InvalidPoint;

    #[inline]
    fn try_from(point: Unchecked) -> Result<Point, InvalidPoint> {
        Point::new(point.lat, point.lon)
    }
}

impl FromStr for Point {
    type Err = InvalidPoint;

    fn from_str(text: &str) -> Result<Point, InvalidPoint> {
        let numbers = text
            .split_once(',')
            .and_then(|(lat, lon)| lat.trim().parse().ok().zip(lon.trim().parse().ok()));
        let (lat, lon) = numbers.ok_or_else(|| InvalidPoint::Syntax(text.to_owned()))?;
        Point::new(lat, lon)
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.lat, self.lon)
    }
}

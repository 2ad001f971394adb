//! The offset coordinate systems of Chinese maps.
//!
//! GCJ-02 shifts WGS84 by some hundreds of metres inside a rectangle around China, and BD-09 shifts
//! GCJ-02 again. Only the forward formulas are known, so the way back is found by iteration.
//! Outside the rectangle nothing is converted.

use std::{f64::consts::PI, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Point, bounds::Bounds};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Crs {
    #[default]
    Wgs84,
    /// Used by Amap and Tencent Maps.
    Gcj02,
    /// Used by Baidu Maps.
    Bd09,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a coordinate system; choose wgs84, gcj02 or bd09")]
pub struct InvalidCrs(String);

const CHINA: Bounds = Bounds {
    west: 72.004,
    south: 0.8293,
    east: 137.8347,
    north: 55.8271,
};
/// Each round divides the error by 30 or more, so this leaves under a micrometre.
const ROUNDS: usize = 8;

impl Crs {
    pub fn from_wgs84(self, point: Point) -> Point {
        if CHINA.holds(&point.into()) {
            self.shift(point)
        } else {
            point
        }
    }

    pub fn to_wgs84(self, point: Point) -> Point {
        // The shift carries points near the rectangle's edge out of it, so the answer is what must
        // lie inside. This first test only keeps the iteration where the formulas behave.
        if self == Crs::Wgs84 || CHINA.lat_gap_min(point.lat) + CHINA.lon_gap_min(point.lon) > 1.0 {
            return point;
        }
        let mut guess = point;
        for _ in 0..ROUNDS {
            let shifted = self.shift(guess);
            guess.lat += point.lat - shifted.lat;
            guess.lon += point.lon - shifted.lon;
        }
        if CHINA.holds(&guess.into()) {
            guess
        } else {
            point
        }
    }

    fn shift(self, point: Point) -> Point {
        match self {
            Crs::Wgs84 => point,
            Crs::Gcj02 => gcj02(point),
            Crs::Bd09 => bd09(gcj02(point)),
        }
    }
}

fn gcj02(Point { lat, lon }: Point) -> Point {
    // The Krasovsky 1940 ellipsoid.
    const RADIUS_M: f64 = 6_378_245.0;
    const ECCENTRICITY_SQUARED: f64 = 0.006_693_421_622_965_943;

    let (x, y) = (lon - 105.0, lat - 35.0);
    let wave = |size: f64, half_turns: f64| size * 2.0 / 3.0 * (half_turns * PI).sin();
    let swell = |t: f64| wave(20.0, t) + wave(40.0, t / 3.0);
    let ripple = wave(20.0, 6.0 * x) + wave(20.0, 2.0 * x);
    let root = x.abs().sqrt();
    let north_m = (-100.0 + 2.0 * x + 3.0 * y + 0.2 * y * y + 0.1 * x * y + 0.2 * root)
        + (ripple + swell(y) + wave(160.0, y / 12.0) + wave(320.0, y / 30.0));
    let east_m = (300.0 + x + 2.0 * y + 0.1 * x * x + 0.1 * x * y + 0.1 * root)
        + (ripple + swell(x) + wave(150.0, x / 12.0) + wave(300.0, x / 30.0));

    let (sin_lat, cos_lat) = lat.to_radians().sin_cos();
    let w = 1.0 - ECCENTRICITY_SQUARED * sin_lat * sin_lat;
    let meridian_m = RADIUS_M * (1.0 - ECCENTRICITY_SQUARED) / (w * w.sqrt());
    let parallel_m = RADIUS_M / w.sqrt() * cos_lat;
    Point {
        lat: lat + (north_m / meridian_m).to_degrees(),
        lon: lon + (east_m / parallel_m).to_degrees(),
    }
}

fn bd09(Point { lat, lon }: Point) -> Point {
    let radius = lon.hypot(lat) + 0.00002 * (lat * 3000.0).to_radians().sin();
    let angle = lat.atan2(lon) + 0.000003 * (lon * 3000.0).to_radians().cos();
    Point {
        lat: radius * angle.sin() + 0.006,
        lon: radius * angle.cos() + 0.0065,
    }
}

impl FromStr for Crs {
    type Err = InvalidCrs;

    fn from_str(text: &str) -> Result<Crs, InvalidCrs> {
        match text.to_ascii_lowercase().replace('-', "").as_str() {
            "wgs84" => Ok(Crs::Wgs84),
            "gcj02" => Ok(Crs::Gcj02),
            "bd09" => Ok(Crs::Bd09),
            _ => Err(InvalidCrs(text.to_owned())),
        }
    }
}

impl fmt::Display for Crs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Crs::Wgs84 => "wgs84",
            Crs::Gcj02 => "gcj02",
            Crs::Bd09 => "bd09",
        })
    }
}

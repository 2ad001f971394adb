//! The benchmark fleet: objects that crowd into cities as vehicles do, and the requests made of them.
//!
//! There are 80 cities of Zipf size, so the largest holds a fifth of the fleet. In each, 60% of the
//! objects sit around 30 hot spots (sigma 0.4 to 2 km) and the rest around the centre (sigma 10 km).
//! A seed gives the same cities at every fleet size.

use std::f64::consts::TAU;

use nearby_geo::{EARTH_RADIUS_M, Point};
use rand::distr::{Distribution, weighted::WeightedIndex};
use rand::{Rng, RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

const CITIES: usize = 80;
const HOT_SPOTS: usize = 30;
const HOT_SHARE: f64 = 0.6;
const CITY_SIGMA_M: f64 = 10_000.0;

/// A generator whose output depends on the seed alone.
pub fn rng(seed: u64) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(seed)
}

pub struct Fleet {
    /// Object `n` is called [`Fleet::id`]`(n)`. Consecutive objects are unrelated in space.
    pub points: Vec<Point>,
}

struct City {
    centre: Point,
    /// Each with its sigma in metres.
    hot_spots: [(Point, f64); HOT_SPOTS],
}

impl Fleet {
    pub fn new(size: usize, seed: u64) -> Fleet {
        Fleet::in_cities(CITIES, size, seed)
    }

    pub fn in_cities(cities: usize, size: usize, seed: u64) -> Fleet {
        let rng = &mut rng(seed);
        let cities: Vec<City> = (0..cities).map(|_| City::new(rng)).collect();
        let zipf = WeightedIndex::new((1..=cities.len()).map(|rank| 1.0 / rank as f64))
            .expect("weights are positive");
        Fleet {
            points: (0..size)
                .map(|_| cities[zipf.sample(rng)].point(rng))
                .collect(),
        }
    }

    pub fn id(object: usize) -> String {
        format!("driver:{object}")
    }

    pub fn random_object(&self, rng: &mut impl Rng) -> usize {
        rng.random_range(0..self.points.len())
    }

    /// Where `near20` and `all300` search from: 100 m from a random object.
    pub fn busy_place(&self, rng: &mut impl Rng) -> Point {
        shift(self.points[self.random_object(rng)], 100.0, rng)
    }

    /// Where `sparse` searches from: 60 km from a random object.
    pub fn sparse_place(&self, rng: &mut impl Rng) -> Point {
        shift(self.points[self.random_object(rng)], 60_000.0, rng)
    }

    /// A random object, and a position 40 m from where it started.
    pub fn random_move(&self, rng: &mut impl Rng) -> (usize, Point) {
        let object = self.random_object(rng);
        (object, shift(self.points[object], 40.0, rng))
    }
}

impl City {
    fn new(rng: &mut impl Rng) -> City {
        let centre = Point::new(
            rng.random_range(-40.0..60.0),
            rng.random_range(-125.0..150.0),
        )
        .expect("in range");
        let hot_spot = |_| {
            (
                scatter(centre, CITY_SIGMA_M, rng),
                rng.random_range(400.0..2000.0),
            )
        };
        City {
            centre,
            hot_spots: std::array::from_fn(hot_spot),
        }
    }

    fn point(&self, rng: &mut impl Rng) -> Point {
        let (around, sigma_m) = if rng.random_bool(HOT_SHARE) {
            self.hot_spots[rng.random_range(0..HOT_SPOTS)]
        } else {
            (self.centre, CITY_SIGMA_M)
        };
        scatter(around, sigma_m, rng)
    }
}

/// A sample of the two-dimensional normal distribution.
pub fn scatter(centre: Point, sigma_m: f64, rng: &mut impl Rng) -> Point {
    let distance_m = sigma_m * (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt();
    shift(centre, distance_m, rng)
}

/// A point about `distance_m` away in a random direction.
pub fn shift(from: Point, distance_m: f64, rng: &mut impl Rng) -> Point {
    let degrees = (distance_m / EARTH_RADIUS_M).to_degrees();
    let (east, north) = rng.random_range(0.0..TAU).sin_cos();
    let lat = (from.lat() + north * degrees).clamp(-90.0, 90.0);
    let lon = from.lon() + east * degrees / from.lat().to_radians().cos();
    Point::new(lat, (lon + 180.0).rem_euclid(360.0) - 180.0).expect("brought into range")
}

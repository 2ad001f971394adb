//! Made-up cabs that wander around a few cities.

use std::f64::consts::TAU;

use nearby_geo::Point;
use nearby_proto::model::{Attributes, Change, Expiry, Key, Put, ValueRef, Write};
use rand::{RngExt, SeedableRng, rngs::StdRng};

pub const COLLECTION: &str = "cabs";
/// Each city's centre and its number of cabs: Paris, London, New York, Tokyo, São Paulo, Nairobi.
const CITIES: [(f64, f64, usize); 6] = [
    (48.8566, 2.3422, 600),
    (51.5074, -0.1278, 400),
    (40.7306, -73.9566, 400),
    (35.6895, 139.6917, 300),
    (-23.5505, -46.6333, 200),
    (-1.2864, 36.8172, 100),
];
const CITY_RADIUS_M: f64 = 9000.0;
const METRES_PER_DEGREE: f64 = 111_195.0;
/// Faster than real traffic, so that the moves show on a map of a whole city.
const STEP_M: f64 = 60.0;
const TTL_MS: u64 = 15_000;

pub struct Fleet {
    cabs: Vec<Cab>,
    random: StdRng,
}

struct Cab {
    city: (f64, f64),
    /// Metres north and east of the city's centre.
    at: (f64, f64),
    goal: (f64, f64),
    is_free: bool,
    seats: f64,
}

impl Fleet {
    pub fn new() -> Self {
        let mut random = StdRng::seed_from_u64(1);
        let cities = CITIES
            .iter()
            .flat_map(|&(lat, lon, cabs)| vec![(lat, lon); cabs]);
        let cab = |city| Cab {
            city,
            at: somewhere(&mut random),
            goal: somewhere(&mut random),
            is_free: random.random_bool(0.5),
            seats: if random.random_bool(0.2) { 7.0 } else { 4.0 },
        };
        Self {
            cabs: cities.map(cab).collect(),
            random,
        }
    }

    /// Moves every cab, and gives the writes that report it.
    pub fn step(&mut self) -> Vec<Write> {
        let cabs = self.cabs.iter_mut().enumerate();
        cabs.map(|(number, cab)| {
            cab.step(&mut self.random);
            Write::new(
                Key::new(COLLECTION, format!("cab:{number}")),
                Change::Put(cab.report()),
            )
        })
        .collect()
    }
}

impl Cab {
    fn step(&mut self, random: &mut StdRng) {
        let (north_m, east_m) = (self.goal.0 - self.at.0, self.goal.1 - self.at.1);
        let left_m = north_m.hypot(east_m);
        if left_m <= STEP_M {
            self.goal = somewhere(random);
            self.is_free = !self.is_free;
        } else {
            self.at.0 += north_m / left_m * STEP_M;
            self.at.1 += east_m / left_m * STEP_M;
        }
    }

    fn report(&self) -> Put {
        let lat = self.city.0 + self.at.0 / METRES_PER_DEGREE;
        let lon = self.city.1 + self.at.1 / METRES_PER_DEGREE / lat.to_radians().cos();
        let rounded = |degrees: f64| (degrees * 1e6).round() / 1e6;
        let point = Point::new(rounded(lat), rounded(lon)).expect("no city is near a limit");
        let status = ValueRef::Text(if self.is_free { "free" } else { "busy" });
        let attributes =
            Attributes::new([("status", status), ("seats", ValueRef::Number(self.seats))]);
        Put {
            attributes: Some(attributes.expect("the attributes are small")),
            expiry: Expiry::AfterMs(TTL_MS),
            ..Put::new(point)
        }
    }
}

/// A place in a city, likelier near its centre.
fn somewhere(random: &mut StdRng) -> (f64, f64) {
    let (sin, cos) = random.random_range(0.0..TAU).sin_cos();
    let far_m = random.random_range(0.0..CITY_RADIUS_M);
    (far_m * cos, far_m * sin)
}

//! Generates the input that breaks geospatial code: poles, the antimeridian, pentagons, the corners
//! of cells and squares, ties, and every scale from a micrometre to the planet.

use std::f64::consts::TAU;

use geographiclib_rs::{DirectGeodesic, Geodesic};
use nearby_geo::{Area, Cell, EARTH_RADIUS_M, Earth, Grid, Point, Scheme};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::lon_lat;

pub struct Awkward {
    pub rng: Xoshiro256PlusPlus,
    sphere: Geodesic,
}

/// Runs `check` once per seed. A failing test's output ends with its seed.
pub fn for_seeds(seeds: u64, check: impl Fn(&mut Awkward)) {
    let scale = std::env::var("NEARBY_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap());
    for seed in 0..seeds * scale {
        println!("seed {seed}");
        check(&mut Awkward {
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            sphere: Geodesic::new(EARTH_RADIUS_M, 0.0),
        });
    }
}

impl Awkward {
    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.rng.random_range(0..items.len())].clone()
    }

    pub fn one_in(&mut self, n: u32) -> bool {
        self.rng.random_ratio(1, n)
    }

    /// Spread evenly over the orders of magnitude.
    pub fn scale(&mut self, min: f64, max: f64) -> f64 {
        self.rng.random_range(min.ln()..max.ln()).exp()
    }

    pub fn earth(&mut self) -> Earth {
        if self.one_in(4) {
            Earth::Wgs84
        } else {
            Earth::Sphere
        }
    }

    pub fn grid(&mut self) -> Grid {
        let scheme = self.pick(&[Scheme::H3, Scheme::H3, Scheme::Geohash, Scheme::S2]);
        Grid::new(scheme, self.rng.random_range(scheme.precisions())).unwrap()
    }

    pub fn uniform(&mut self) -> Point {
        let lat = self.rng.random_range(-1.0..=1.0f64).asin().to_degrees();
        lon_lat(self.rng.random_range(-180.0..=180.0), lat)
    }

    pub fn place(&mut self) -> Point {
        let any = self.uniform();
        let pentagons = |resolution| {
            h3o::Resolution::pentagons(resolution)
                .map(|index| index.to_string().parse::<Cell>().unwrap())
        };
        let place = match self.rng.random_range(0..9) {
            0 => lon_lat(any.lon(), self.pick(&[90.0, -90.0])),
            1 => lon_lat(self.pick(&[180.0, -180.0]), any.lat()),
            2 => lon_lat(
                self.pick(&[0.0, 45.0, 128.0, -180.0]),
                self.pick(&[0.0, 64.0, -45.0, 90.0]),
            ),
            3 => self
                .pick(&Vec::from_iter(pentagons(h3o::Resolution::Zero)))
                .centre(),
            4 => {
                // On an edge of the icosahedron, which runs between two neighbouring pentagons.
                let mut corners =
                    Vec::from_iter(pentagons(h3o::Resolution::Zero).map(Cell::centre));
                let from = self.pick(&corners);
                corners.retain(|to| (1.0..8e6).contains(&from.distance_m(*to)));
                let (to, share) = (self.pick(&corners), self.rng.random());
                self.between(from, to, share)
            }
            5 => Grid::new(Scheme::H3, 0).unwrap().cell(any).centre(),
            6 => {
                let cell = self.grid().cell(any);
                self.on_boundary(cell)
            }
            _ => any,
        };
        if self.one_in(2) {
            place
        } else {
            self.near(place, 1e5)
        }
    }

    pub fn on_boundary(&mut self, cell: Cell) -> Point {
        let corners = cell.boundary();
        let at = self.rng.random_range(0..corners.len());
        let share = self.rng.random();
        if self.one_in(2) {
            corners[at]
        } else {
            self.between(corners[at], corners[(at + 1) % corners.len()], share)
        }
    }

    fn between(&self, from: Point, to: Point, share: f64) -> Point {
        use geographiclib_rs::InverseGeodesic;
        let (distance_m, bearing, _, _): (f64, f64, f64, f64) =
            self.sphere
                .inverse(from.lat(), from.lon(), to.lat(), to.lon());
        self.towards(from, bearing, distance_m * share)
    }

    fn towards(&self, from: Point, bearing: f64, distance_m: f64) -> Point {
        let (lat, lon) = self
            .sphere
            .direct(from.lat(), from.lon(), bearing, distance_m);
        lon_lat(lon, lat)
    }

    pub fn at_distance(&mut self, from: Point, distance_m: f64) -> Point {
        let bearing = self.rng.random_range(-180.0..180.0);
        self.towards(from, bearing, distance_m)
    }

    /// Within `reach_m`: half of the time anywhere, and otherwise very close.
    pub fn near(&mut self, from: Point, reach_m: f64) -> Point {
        let share = if self.one_in(2) {
            self.rng.random::<f64>().sqrt()
        } else {
            self.scale(1e-10, 1.0)
        };
        self.at_distance(from, reach_m * share)
    }

    /// Any kind of area, of roughly this radius.
    pub fn area(&mut self, centre: Point, size_m: f64) -> Area {
        let degrees = (size_m / 111_000.0).min(80.0);
        let wrap = |lon: f64| {
            if lon.abs() > 180.0 {
                lon - 360f64.copysign(lon)
            } else {
                lon
            }
        };
        let offset = |east: f64, north: f64| {
            lon_lat(
                wrap(centre.lon() + east * degrees),
                (centre.lat() + north * degrees).clamp(-90.0, 90.0),
            )
        };
        match self.rng.random_range(0..9) {
            0 => Area::ring(centre, size_m * self.rng.random::<f64>(), size_m),
            1 => Area::rect(centre, size_m * 2.0, size_m * self.scale(0.1, 3.0)),
            2 => {
                let (low, high) = (
                    offset(-1.0, self.pick(&[0.0, -1.0])),
                    offset(self.pick(&[0.0, 1.0]), 1.0),
                );
                Area::viewport(low.lon(), low.lat(), high.lon(), high.lat())
            }
            3 | 4 => {
                let corners = self.rng.random_range(3..40);
                let mut star = |min: f64, max: f64| {
                    let mut ring = Vec::from_iter((0..corners).map(|at| {
                        let (angle, radius) = (
                            TAU * f64::from(at) / f64::from(corners),
                            self.rng.random_range(min..max),
                        );
                        offset(radius * angle.cos(), radius * angle.sin())
                    }));
                    ring.push(ring[0]);
                    ring
                };
                let (outer, hole) = (star(0.5, 1.0), star(0.1, 0.2));
                // Clamping at a pole can make the star cross itself.
                Area::polygon(vec![vec![outer.clone(), hole]])
                    .or_else(|_| Area::even_odd_polygon(outer))
            }
            5 => Area::cells(Vec::from_iter((0..3).map(|_| {
                let point = self.near(centre, size_m);
                let mut grid = self.grid();
                while grid.cell(point).boundary()[0].distance_m(point) > size_m
                    && let Some(finer) = grid.finer()
                {
                    grid = finer;
                }
                grid.cell(point)
            }))),
            _ => Area::circle(centre, if self.one_in(10) { 0.0 } else { size_m }),
        }
        .unwrap()
    }
}

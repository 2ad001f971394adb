//! Seeded questions of every kind, and the places where geometry tends to break.

use std::f64::consts::TAU;

use nearby_client::{Area, Grid, Origin, Point, Query, Region};
use nearby_geo::Scheme;
use rand::{Rng, RngExt, seq::IndexedRandom};

use super::Oracle;
use crate::fleet::shift;

const RADIUS_MAX_M: f64 = 20_000_000.0;
/// The base cells that are H3's twelve pentagons.
const PENTAGONS: [u64; 12] = [4, 14, 24, 38, 49, 58, 63, 72, 83, 97, 107, 117];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Radius,
    Box,
    /// No region.
    Nearest,
    Ring,
    Viewport,
    Polygon,
    Cells,
    KRing,
}

impl Kind {
    pub const ALL: [Self; 8] = {
        use Kind::*;
        [Radius, Box, Nearest, Ring, Viewport, Polygon, Cells, KRing]
    };
}

impl Oracle {
    /// A query from an object, or from a point on, near or far from one. Lengths run from 0 to
    /// 20,000 km, and some end exactly on an object.
    pub fn query(&self, kind: Kind, from_object: bool, rng: &mut impl Rng) -> Query {
        let place = rng.random_range(0..self.objects.len());
        let object = &self.objects[place];
        let centre = match rng.random_range(0..10) {
            _ if from_object => object.point,
            0 => anywhere(rng),
            1 | 2 => object.point,
            _ => shift(object.point, up_to(100_000.0, rng), rng),
        };
        let neighbour = &self.objects[place.saturating_sub(rng.random_range(0..50))];
        let mut length_m = || match rng.random_range(0..20) {
            0 => 0.0,
            1 => RADIUS_MAX_M,
            2..=4 => centre.distance_m(neighbour.point),
            _ => up_to(RADIUS_MAX_M, rng),
        };
        let (a_m, b_m) = (length_m(), length_m());
        let area = |area: Result<Area, _>| Region::Area(area.expect("a valid area"));
        let region = match kind {
            Kind::Nearest => Region::Everywhere,
            Kind::Radius => Region::Radius { radius_m: a_m },
            Kind::Box => Region::Box {
                width_m: a_m,
                height_m: b_m,
            },
            Kind::Ring => Region::Ring {
                inner_m: a_m.min(b_m),
                outer_m: a_m.max(b_m),
            },
            Kind::Viewport => {
                let [across, up] = [a_m, b_m].map(|length_m| length_m / 112_000.0);
                let [south_west, north_east] =
                    [-1.0, 1.0].map(|s| moved(centre, s * up, s * across));
                area(Area::viewport(
                    south_west.lon(),
                    south_west.lat(),
                    north_east.lon(),
                    north_east.lat(),
                ))
            }
            Kind::Polygon => area(Area::polygon(vec![star(centre, rng)])),
            Kind::Cells => {
                let points = [centre, neighbour.point];
                area(Area::cells(points.map(|point| Self::grid(rng).cell(point))))
            }
            Kind::KRing => {
                let grid = Grid::new(Scheme::H3, rng.random_range(0..10)).expect("a resolution");
                area(Area::k_ring(grid.cell(centre), rng.random_range(0..4)))
            }
        };
        let from = match from_object {
            true => Origin::Object(object.id.clone()),
            false => Origin::Point(centre),
        };
        Query {
            from: Some(from),
            region,
            ..Query::all(&self.collection)
        }
    }

    /// Any scheme at any precision.
    pub fn grid(rng: &mut impl Rng) -> Grid {
        let scheme = [Scheme::H3, Scheme::Geohash, Scheme::S2][rng.random_range(0..3)];
        Grid::new(scheme, rng.random_range(scheme.precisions())).expect("one of its precisions")
    }
}

/// Points on and around the poles, the antimeridian, H3's pentagons and the corners of this grid's
/// cells. Many share a position.
pub fn awkward_points(count: usize, grid: Grid, rng: &mut impl Rng) -> Vec<Point> {
    let at = |lat, lon| Point::new(lat, lon).expect("in range");
    let mut places = vec![
        at(90.0, 0.0),
        at(90.0, 77.0),
        at(-90.0, -180.0),
        at(0.0, 0.0),
    ];
    places.extend(
        [0.0, 65.0, -16.5]
            .into_iter()
            .flat_map(|lat| [at(lat, 180.0), at(lat, -180.0)]),
    );
    places.extend(PENTAGONS.map(|base| {
        let cell = format!("{:x}", 0x800_1fff_ffff_ffff | base << 45);
        cell.parse::<nearby_client::Cell>()
            .expect("a base cell")
            .centre()
    }));
    let corners = places.iter().flat_map(|&place| grid.cell(place).boundary());
    places.extend(Vec::from_iter(corners.step_by(2)));
    let point = |_| {
        let place = *places.choose(rng).expect("not empty");
        match rng.random_range(0..10) {
            0 => anywhere(rng),
            1..=3 => place,
            _ => shift(place, up_to(1e9, rng) / 2000.0, rng),
        }
    };
    (0..count).map(point).collect()
}

/// From 1 to `max`, evenly over the orders of magnitude.
fn up_to(max: f64, rng: &mut impl Rng) -> f64 {
    max.powf(rng.random())
}

fn anywhere(rng: &mut impl Rng) -> Point {
    let lat = rng.random_range(-1f64..=1.0).asin().to_degrees();
    Point::new(lat, rng.random_range(-180.0..=180.0)).expect("in range")
}

fn moved(from: Point, north: f64, east: f64) -> Point {
    let lon = (from.lon() + east + 180.0).rem_euclid(360.0) - 180.0;
    Point::new((from.lat() + north).clamp(-90.0, 90.0), lon).expect("brought into range")
}

/// A jagged outline near the point, wound either way, and a hole in it.
fn star(near: Point, rng: &mut impl Rng) -> Vec<Vec<Point>> {
    let size = up_to(40_000.0, rng) / 1000.0;
    let centre = moved(
        near,
        near.lat().clamp(size - 90.0, 90.0 - size) - near.lat(),
        0.0,
    );
    let rings = [size, size / 5.0].map(|size| {
        let (corners, turn) = (
            rng.random_range(5..12),
            if rng.random() { TAU } else { -TAU },
        );
        let mut ring = Vec::from_iter((0..corners).map(|corner| {
            let (east, north) = (turn * f64::from(corner) / f64::from(corners)).sin_cos();
            let reach = size * rng.random_range(0.4..1.0);
            moved(centre, north * reach, east * reach)
        }));
        ring.push(ring[0]);
        ring
    });
    rings.into()
}

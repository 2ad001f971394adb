//! The edges of a polygon, laid flat on the plane of longitude and latitude.
//!
//! An edge that reaches the antimeridian is laid down once on each side, running past ±180, so that
//! everything else is plane geometry. Sides are decided exactly.

use robust::{Coord, orient2d};

use crate::{Point, bounds::Bounds};

#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub from: Point,
    pub to: Point,
    /// Which polygon of the multipolygon this belongs to.
    pub part: u32,
    /// Which ring of the multipolygon this belongs to.
    pub ring: u32,
}

impl Edge {
    pub fn bounds(&self) -> Bounds {
        Bounds::from(self.from).union(self.to.into())
    }

    /// Positive to the left of the edge, negative to the right, and 0 on its line.
    #[inline]
    pub fn side(&self, point: Point) -> f64 {
        let coord = |point: Point| Coord {
            x: point.lon,
            y: point.lat,
        };
        orient2d(coord(self.from), coord(self.to), coord(point))
    }

    /// Whether each passes through the other. Touching does not count.
    pub fn crosses(&self, other: &Edge) -> bool {
        let parts = |a: &Edge, b: &Edge| a.side(b.from) * a.side(b.to) < 0.0;
        parts(self, other) && parts(other, self)
    }

    /// Whether the edge's line has the whole rectangle strictly on one side.
    pub fn passes(&self, bounds: &Bounds) -> bool {
        let sides = bounds.corners().map(|corner| self.side(corner));
        sides.iter().all(|side| *side > 0.0) || sides.iter().all(|side| *side < 0.0)
    }
}

/// Lays out a closed ring whose edges take the short way round the Earth.
pub(super) fn lay_out(ring: &[Point], mut emit: impl FnMut(Point, Point)) {
    let mut ring = ring.to_vec();
    ring.dedup();
    let count = ring.len() - 1;
    let mut turns: Vec<f64> = (0..count).map(|at| turn(&ring, at)).collect();
    let mut winding: f64 = turns.iter().sum();
    // An edge along a pole has no length, so it goes whichever way closes the ring.
    let along_pole = |at: &usize| ring[*at].lat.abs() == 90.0 && ring[*at].lat == ring[at + 1].lat;
    if let Some(at) = (0..count).find(along_pole) {
        turns[at] -= std::mem::take(&mut winding);
    }

    let mut northness = 0.0;
    for (pair, turn) in ring.windows(2).zip(turns) {
        let (from, to) = (pair[0], pair[1]);
        northness += (to.lon + turn - from.lon) * (from.lat + to.lat);
        for shift in [0.0, -360.0, 360.0] {
            let (start, end) = (from.lon + shift, to.lon + (turn + shift));
            if start.min(end) <= 180.0 && start.max(end) >= -180.0 {
                emit(Point { lon: start, ..from }, Point { lon: end, ..to });
            }
        }
    }
    // A ring that goes round the Earth encloses the nearer pole. Crossings are counted northwards,
    // so only the north pole needs an edge.
    if northness * winding > 0.0 {
        emit(
            Point {
                lat: 90.0,
                lon: -181.0,
            },
            Point {
                lat: 90.0,
                lon: 181.0,
            },
        );
    }
}

/// What to add to the longitude at the end of edge `at` for the edge to be a straight line.
fn turn(ring: &[Point], at: usize) -> f64 {
    let count = ring.len() - 1;
    let (from, to) = (ring[at].lon, ring[at + 1].lon);
    let (before, after) = (
        ring[(at + count - 1) % count].lon,
        ring[(at + 2) % count].lon,
    );
    // From -180 to 180 is either a step across the antimeridian or the whole width of the map. It
    // is the whole width where the ring then runs along the map's edge, as a band or the world does.
    let whole_width = (to - from).abs() == 360.0 && (before == from || after == to);
    if (to - from).abs() <= 180.0 || whole_width {
        0.0
    } else {
        -360f64.copysign(to - from)
    }
}

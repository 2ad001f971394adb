//! Polygons with GeoJSON's meaning, indexed by their edges.

use std::{fmt, ops::ControlFlow};

use serde::{Deserialize, Serialize, Serializer};

use super::edge::{self, Edge};
use super::{InvalidArea, box_tree::BoxTree};
use crate::bounds::{Bounds, Overlap};
use crate::{Point, sphere::Vector};

/// One or more polygons, each with any number of holes.
///
/// Edges are straight in longitude and latitude, and rings may wind either way. An edge that spans
/// more than 180° of longitude crosses the antimeridian. A ring that goes round the Earth encloses
/// the nearer pole. Parts may overlap.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Rings")]
pub struct Polygon {
    rings: Rings,
    /// In the order of their parts.
    edges: Vec<Edge>,
    tree: BoxTree,
    bounds: Bounds,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Rings {
    parts: Vec<Vec<Vec<Point>>>,
    even_odd: bool,
}

/// Pairs of edges that the search for crossings may compare. Real outlines need a few per vertex.
const COMPARISONS_MAX: usize = 50_000_000;

impl Polygon {
    pub const VERTICES_MAX: usize = 1_000_000;

    /// The closed rings of each part, the outer one first.
    pub fn parts(&self) -> &[Vec<Vec<Point>>] {
        &self.rings.parts
    }

    /// Whether this came from [`Area::even_odd_polygon`](super::Area::even_odd_polygon).
    pub fn is_even_odd(&self) -> bool {
        self.rings.even_odd
    }

    pub(super) fn checked(parts: Vec<Vec<Vec<Point>>>) -> Result<Polygon, InvalidArea> {
        let polygon = Polygon::try_from(Rings {
            parts,
            even_odd: false,
        })?;
        for ring in polygon.parts().iter().flatten() {
            let corners = ring.windows(2).filter(|pair| pair[0] != pair[1]).count();
            if corners < 3 {
                return Err(InvalidArea::ShortRing(corners.max(1)));
            }
        }
        polygon
            .find_crossing()
            .break_value()
            .map_or(Ok(polygon), Err)
    }

    pub(super) fn even_odd(mut ring: Vec<Point>) -> Result<Polygon, InvalidArea> {
        if ring.first() != ring.last() {
            ring.push(ring[0]);
        }
        Polygon::try_from(Rings {
            parts: vec![vec![ring]],
            even_odd: true,
        })
    }

    fn find_crossing(&self) -> ControlFlow<InvalidArea> {
        let mut comparisons = 0;
        for (at, edge) in self.edges.iter().enumerate() {
            self.tree.search(&edge.bounds(), |other_at| {
                comparisons += 1;
                let other = &self.edges[other_at];
                if other_at > at + 1 && other.ring == edge.ring && edge.crosses(other) {
                    let start = |edge: &Edge| Point::wrapped(edge.from.lat, edge.from.lon);
                    ControlFlow::Break(InvalidArea::SelfCrossing(start(edge), start(other)))
                } else if comparisons > COMPARISONS_MAX {
                    ControlFlow::Break(InvalidArea::TooIntricate)
                } else {
                    ControlFlow::Continue(())
                }
            })?;
        }
        ControlFlow::Continue(())
    }

    /// Counts, for each part, the edges due north of the point.
    pub(super) fn contains(&self, point: Point) -> bool {
        let (mut part, mut inside) = (0, false);
        let ray = Bounds {
            north: 90.0,
            ..point.into()
        };
        let found = self.tree.search(&ray, |at| {
            let edge = &self.edges[at];
            if edge.part != part && inside {
                return ControlFlow::Break(());
            }
            part = edge.part;
            let side = edge.side(point);
            if side == 0.0 && self.tree.boxes()[at].south <= point.lat {
                return ControlFlow::Break(());
            }
            // An edge owns its western end only, so a ray through a vertex counts once.
            let eastward = edge.from.lon <= point.lon;
            inside ^= eastward != (edge.to.lon <= point.lon) && eastward == (side < 0.0);
            ControlFlow::Continue(())
        });
        inside || found.is_break()
    }

    pub(super) fn overlap(&self, bounds: &Bounds) -> Overlap {
        let cut = self.tree.search(bounds, |at| {
            if self.edges[at].passes(bounds) {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        match cut {
            ControlFlow::Break(()) => Overlap::Part,
            _ if self.contains(bounds.centre()) => Overlap::All,
            _ => Overlap::None,
        }
    }

    pub(super) fn bounds(&self) -> Bounds {
        self.bounds
    }

    /// The mean of the outer rings' vertices.
    pub(super) fn centre(&self) -> Point {
        let vertices = self.parts().iter().flat_map(|rings| &rings[0][1..]);
        vertices
            .fold(Vector::default(), |sum, vertex| sum + (*vertex).into())
            .point()
    }
}

impl TryFrom<Rings> for Polygon {
    type Error = InvalidArea;

    fn try_from(rings: Rings) -> Result<Polygon, InvalidArea> {
        if rings.parts.is_empty() || rings.parts.iter().any(Vec::is_empty) {
            return Err(InvalidArea::NoRings);
        }
        let vertices = rings.parts.iter().flatten().map(Vec::len).sum();
        if vertices > Polygon::VERTICES_MAX {
            return Err(InvalidArea::TooManyVertices(vertices));
        }

        let mut edges = Vec::with_capacity(vertices);
        let with_part = (0..)
            .zip(&rings.parts)
            .flat_map(|(part, rings)| rings.iter().map(move |ring| (part, ring)));
        for (ring, (part, points)) in (0..).zip(with_part) {
            let mut emit = |from, to| {
                edges.push(Edge {
                    from,
                    to,
                    part,
                    ring,
                })
            };
            match points[..] {
                [] | [_] => return Err(InvalidArea::ShortRing(points.len())),
                [first, .., last] if first != last => {
                    return Err(InvalidArea::OpenRing { first, last });
                }
                _ if rings.even_odd => points.windows(2).for_each(|pair| emit(pair[0], pair[1])),
                _ => edge::lay_out(points, emit),
            }
        }

        let tree = BoxTree::new(edges.iter().map(Edge::bounds).collect());
        let bounds = Bounds::enclosing(tree.boxes().iter().flat_map(|bounds| bounds.pieces()));
        let mut polygon = Polygon {
            rings,
            edges,
            tree,
            bounds,
        };
        if polygon.contains(Point {
            lat: -90.0,
            lon: 0.0,
        }) {
            polygon.bounds.south = -90.0;
        }
        Ok(polygon)
    }
}

impl Serialize for Polygon {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.rings.serialize(serializer)
    }
}

impl PartialEq for Polygon {
    fn eq(&self, other: &Polygon) -> bool {
        self.rings == other.rings
    }
}

impl fmt::Debug for Polygon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rings.fmt(f)
    }
}

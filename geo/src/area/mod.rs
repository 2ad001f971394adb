//! The shapes that a search can be confined to. Every shape includes its boundary.

mod box_tree;
mod cell_set;
mod edge;
mod polygon;
mod prune;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::{cell_set::CellSet, polygon::Polygon};
use crate::{Cell, Earth, InvalidPoint, Point, bounds::Bounds};

/// Build one with the constructors, which validate it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Area {
    #[default]
    Everywhere,
    Circle {
        centre: Point,
        radius_m: f64,
    },
    Ring {
        centre: Point,
        inner_m: f64,
        outer_m: f64,
    },
    /// Redis's `BYBOX`: the width is measured at each point's own latitude.
    Box {
        centre: Point,
        width_m: f64,
        height_m: f64,
    },
    /// A rectangle of longitude and latitude. With `west > east` it crosses the antimeridian.
    Viewport {
        west: f64,
        south: f64,
        east: f64,
        north: f64,
    },
    Polygon(Arc<Polygon>),
    Cells(Arc<CellSet>),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InvalidArea {
    #[error("{name} {value:?} is not a finite distance of 0 or more")]
    Length { name: &'static str, value: f64 },
    #[error("the inner radius ({inner_m} m) is greater than the outer one ({outer_m} m)")]
    InsideOut { inner_m: f64, outer_m: f64 },
    #[error(transparent)]
    Corner(#[from] InvalidPoint),
    #[error(
        "south ({south}) is greater than north ({north}); the order is west, south, east, north"
    )]
    UpsideDown { south: f64, north: f64 },
    #[error("a polygon needs at least one ring")]
    NoRings,
    #[error("a ring needs at least 3 distinct corners, and one has {0}")]
    ShortRing(usize),
    #[error("a ring is open: it starts at {} and ends at {}; repeat its first position at the end", place(.first), place(.last))]
    OpenRing { first: Point, last: Point },
    #[error("a ring crosses itself: the edges that start at {} and at {} intersect", place(.0), place(.1))]
    SelfCrossing(Point, Point),
    #[error("the polygon has {0} vertices and the limit is {max}; simplify it", max = Polygon::VERTICES_MAX)]
    TooManyVertices(usize),
    #[error("the polygon has too many long edges side by side to be checked; simplify it")]
    TooIntricate,
    #[error("an area of cells needs at least one cell")]
    NoCells,
    #[error("the area has {0} cells and the limit is {max}; use coarser cells", max = CellSet::CELLS_MAX)]
    TooManyCells(u64),
    #[error("a k-ring needs an H3 cell, not {0}")]
    NotH3(Cell),
}

/// Spells out the axes, since GeoJSON has them the other way round.
fn place(point: &Point) -> String {
    format!("(lat {}, lon {})", point.lat, point.lon)
}

#[inline]
fn length(name: &'static str, value: f64) -> Result<f64, InvalidArea> {
    if value.is_finite() && value >= 0.0 {
        Ok(value)
    } else {
        Err(InvalidArea::Length { name, value })
    }
}

impl Area {
    #[inline]
    pub fn circle(centre: Point, radius_m: f64) -> Result<Area, InvalidArea> {
        Ok(Area::Circle {
            centre,
            radius_m: length("radius", radius_m)?,
        })
    }

    pub fn ring(centre: Point, inner_m: f64, outer_m: f64) -> Result<Area, InvalidArea> {
        if length("inner radius", inner_m)? > length("outer radius", outer_m)? {
            return Err(InvalidArea::InsideOut { inner_m, outer_m });
        }
        Ok(Area::Ring {
            centre,
            inner_m,
            outer_m,
        })
    }

    pub fn rect(centre: Point, width_m: f64, height_m: f64) -> Result<Area, InvalidArea> {
        Ok(Area::Box {
            centre,
            width_m: length("width", width_m)?,
            height_m: length("height", height_m)?,
        })
    }

    pub fn viewport(west: f64, south: f64, east: f64, north: f64) -> Result<Area, InvalidArea> {
        Point::new(south, west)?;
        Point::new(north, east)?;
        if south > north {
            return Err(InvalidArea::UpsideDown { south, north });
        }
        Ok(Area::Viewport {
            west,
            south,
            east,
            north,
        })
    }

    /// A multipolygon: each part is a list of closed rings, the outer one first. See [`Polygon`].
    pub fn polygon(parts: Vec<Vec<Vec<Point>>>) -> Result<Area, InvalidArea> {
        Ok(Area::Polygon(Arc::new(Polygon::checked(parts)?)))
    }

    /// Valkey's `BYPOLYGON`: one ring that may be open or cross itself, filled by the even-odd rule.
    /// Its edges never cross the antimeridian.
    pub fn even_odd_polygon(ring: Vec<Point>) -> Result<Area, InvalidArea> {
        Ok(Area::Polygon(Arc::new(Polygon::even_odd(ring)?)))
    }

    /// The points that lie in any of these cells, which may be of mixed grids.
    pub fn cells(cells: impl IntoIterator<Item = Cell>) -> Result<Area, InvalidArea> {
        Ok(Area::Cells(Arc::new(CellSet::try_from(Vec::from_iter(
            cells,
        ))?)))
    }

    /// An H3 cell and those up to `k` steps from it.
    pub fn k_ring(cell: Cell, k: u32) -> Result<Area, InvalidArea> {
        let index = cell.h3().ok_or(InvalidArea::NotH3(cell))?;
        let count = (u64::from(k) * (u64::from(k) + 1))
            .saturating_mul(3)
            .saturating_add(1);
        if count > CellSet::CELLS_MAX as u64 {
            return Err(InvalidArea::TooManyCells(count));
        }
        Area::cells(index.grid_disk::<Vec<_>>(k).into_iter().map(Cell::from_h3))
    }

    #[inline]
    pub fn contains(&self, point: Point, earth: Earth) -> bool {
        match *self {
            Area::Everywhere => true,
            Area::Circle { centre, radius_m } => {
                earth.is_between(centre, point, f64::MIN, radius_m)
            }
            Area::Ring {
                centre,
                inner_m,
                outer_m,
            } => earth.is_between(centre, point, inner_m, outer_m),
            Area::Box {
                centre,
                width_m,
                height_m,
            } => {
                let abreast = Point {
                    lat: point.lat,
                    lon: centre.lon,
                };
                earth.is_between(centre, abreast, f64::MIN, height_m / 2.0)
                    && earth.is_between(abreast, point, f64::MIN, width_m / 2.0)
            }
            Area::Viewport {
                west,
                south,
                east,
                north,
            } => {
                viewport_pieces(west, south, east, north).any(|piece| piece.touches(&point.into()))
            }
            Area::Polygon(ref polygon) => polygon.contains(point),
            Area::Cells(ref cells) => cells.contains(point),
        }
    }

    /// A natural place to measure from. It need not lie in the area.
    pub fn centre(&self) -> Option<Point> {
        match self {
            Area::Everywhere => None,
            Area::Circle { centre, .. } | Area::Ring { centre, .. } | Area::Box { centre, .. } => {
                Some(*centre)
            }
            &Area::Viewport {
                west,
                south,
                east,
                north,
            } => {
                let east = if west > east { east + 360.0 } else { east };
                Some(
                    Bounds {
                        west,
                        south,
                        east,
                        north,
                    }
                    .centre(),
                )
            }
            Area::Polygon(polygon) => Some(polygon.centre()),
            Area::Cells(cells) => Some(cells.centre()),
        }
    }
}

/// A viewport on either side of the antimeridian, with its edges unrounded.
#[inline]
fn viewport_pieces(
    west: f64,
    south: f64,
    east: f64,
    north: f64,
) -> impl Iterator<Item = Bounds> + Clone {
    let piece = |west, east| {
        Some(Bounds {
            west,
            south,
            east,
            north,
        })
    };
    let pieces = match (west, east) {
        _ if west > east => [piece(west, 180.0), piece(-180.0, east)],
        (-180.0, _) => [piece(west, east), piece(180.0, 180.0)],
        (_, 180.0) => [piece(west, east), piece(-180.0, -180.0)],
        _ => [piece(west, east), None],
    };
    pieces.into_iter().flatten()
}

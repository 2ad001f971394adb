//! H3, geohash and S2 behind one interface. In each grid, every point has exactly one cell.

mod cell;
mod cube;
pub(crate) mod geohash;
pub(crate) mod lattice;

use std::{fmt, ops::RangeInclusive, str::FromStr};

use serde::{Deserialize, Serialize};

pub use self::cell::{Cell, InvalidCell};
use self::{cell::Id, geohash::Geohash};
use crate::Point;
use crate::bounds::{Bounds, MARGIN_DEG};
use crate::sphere::{Vector, cos_deg};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Scheme {
    H3,
    Geohash,
    S2,
}

impl Scheme {
    /// H3's resolutions, a geohash's lengths or S2's levels.
    pub fn precisions(self) -> RangeInclusive<u8> {
        match self {
            Scheme::H3 => 0..=15,
            Scheme::Geohash => 1..=geohash::LENGTH_MAX,
            Scheme::S2 => 0..=30,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Scheme::H3 => "h3",
            Scheme::Geohash => "geohash",
            Scheme::S2 => "s2",
        }
    }

    /// Splits `h3:rest`.
    fn strip(text: &str) -> Option<(Scheme, &str)> {
        let (name, rest) = text.split_once(':')?;
        let schemes = [Scheme::H3, Scheme::Geohash, Scheme::S2];
        Some((
            schemes
                .into_iter()
                .find(|scheme| scheme.name().eq_ignore_ascii_case(name))?,
            rest,
        ))
    }
}

/// A scheme at one precision, written `h3:4`, `geohash:4` or `s2:10`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "(Scheme, u8)", into = "(Scheme, u8)")]
pub struct Grid {
    scheme: Scheme,
    precision: u8,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a grid; choose h3:0 to h3:15, geohash:1 to geohash:12, or s2:0 to s2:30")]
pub struct InvalidGrid(String);

impl Grid {
    pub fn new(scheme: Scheme, precision: u8) -> Result<Grid, InvalidGrid> {
        let grid = Grid { scheme, precision };
        if scheme.precisions().contains(&precision) {
            Ok(grid)
        } else {
            Err(InvalidGrid(grid.to_string()))
        }
    }

    pub fn scheme(self) -> Scheme {
        self.scheme
    }

    pub fn precision(self) -> u8 {
        self.precision
    }

    /// The same scheme at the next precision, if there is one.
    pub fn finer(self) -> Option<Grid> {
        (self.precision < *self.scheme.precisions().end()).then_some(Grid {
            precision: self.precision + 1,
            ..self
        })
    }

    #[inline]
    pub fn cell(self, point: Point) -> Cell {
        self.cell_towards(point, || point.into())
    }

    /// The cell of a point whose direction the caller has a quicker way to.
    #[inline(always)]
    pub(crate) fn cell_towards(self, point: Point, direction: impl FnOnce() -> Vector) -> Cell {
        Cell(match self.scheme {
            Scheme::H3 => {
                Id::H3(lattice::Projected::towards(point, direction()).cell(self.precision))
            }
            Scheme::Geohash => Id::Geohash(Geohash::at(point, self.precision)),
            Scheme::S2 => Id::S2(cube::cell(point, direction(), self.precision)),
        })
    }

    /// The cell of every point in `bounds`, if that is surely one cell.
    pub(crate) fn sole_cell(self, bounds: &Bounds) -> Option<Cell> {
        let width = (bounds.east - bounds.west).to_radians();
        let shared = |corners: &[Point]| {
            let cell = self.cell(corners[0]);
            (corners[1..].iter().all(|corner| self.cell(*corner) == cell)).then_some(cell)
        };
        match self.scheme {
            Scheme::H3 => {
                let across = width * cos_deg(bounds.lat_min());
                let height = (bounds.north - bounds.south).to_radians();
                let reach = (across * across + height * height).sqrt() / 2.0;
                let index =
                    lattice::Projected::new(bounds.centre()).cell_around(self.precision, reach);
                index.map(Cell::from_h3)
            }
            Scheme::Geohash => {
                let [low, _, high, _] = bounds.corners();
                shared(&[low, high])
            }
            Scheme::S2 => {
                // A cell is convex, so it holds the great circles between corners that it holds.
                // Those stray from the parallels by about width² / 16 at most.
                let pad = (width * width / 8.0).to_degrees() + MARGIN_DEG;
                let padded = Bounds {
                    west: bounds.west - pad,
                    south: bounds.south - pad,
                    east: bounds.east + pad,
                    north: bounds.north + pad,
                };
                let corners = padded
                    .corners()
                    .map(|corner| Point::wrapped(corner.lat, corner.lon));
                (width < 0.2 && padded.lat_max() < 89.0).then(|| shared(&corners))?
            }
        }
    }
}

impl Default for Grid {
    fn default() -> Grid {
        Grid {
            scheme: Scheme::H3,
            precision: 4,
        }
    }
}

impl TryFrom<(Scheme, u8)> for Grid {
    type Error = InvalidGrid;

    fn try_from((scheme, precision): (Scheme, u8)) -> Result<Grid, InvalidGrid> {
        Grid::new(scheme, precision)
    }
}

impl From<Grid> for (Scheme, u8) {
    fn from(grid: Grid) -> (Scheme, u8) {
        (grid.scheme, grid.precision)
    }
}

impl FromStr for Grid {
    type Err = InvalidGrid;

    fn from_str(text: &str) -> Result<Grid, InvalidGrid> {
        Scheme::strip(text.trim())
            .and_then(|(scheme, precision)| Grid::new(scheme, precision.parse().ok()?).ok())
            .ok_or_else(|| InvalidGrid(text.to_owned()))
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.scheme.name(), self.precision)
    }
}

impl fmt::Debug for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

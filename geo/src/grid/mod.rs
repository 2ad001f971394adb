//! H3, geohash and S2 behind one interface. In each grid, every point has exactly one cell.

mod cell;
pub(crate) mod geohash;
pub(crate) mod lattice;

use std::{fmt, ops::RangeInclusive, str::FromStr};

use s2::{cellid::CellID, latlng::LatLng};
use serde::{Deserialize, Serialize};

pub use self::cell::{Cell, InvalidCell};
use self::{cell::Id, geohash::Geohash};
use crate::Point;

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
        Cell(match self.scheme {
            Scheme::H3 => Id::H3(lattice::Projected::new(point).cell(self.precision)),
            Scheme::Geohash => Id::Geohash(Geohash::at(point, self.precision)),
            Scheme::S2 => {
                let leaf = CellID::from(LatLng::from_degrees(point.lat, point.lon));
                Id::S2(leaf.parent(self.precision.into()).0)
            }
        })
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

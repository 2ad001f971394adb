//! One cell of any grid: its names and its shape.

use std::{fmt, str::FromStr};

use h3o::CellIndex;
use s2::cellid::CellID;
use serde::{Deserialize, Serialize};

use super::{Grid, Scheme, geohash::Geohash, lattice::H3_ERROR_RAD};
use crate::{EARTH_RADIUS_M, Point, bounds::Bounds};

/// Written `h3:841f24bffffffff`, `geohash:u09t` or `s2:47e66f`. A bare H3 index is read too.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "(Scheme, u64)", into = "(Scheme, u64)")]
pub struct Cell(pub(super) Id);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Id {
    H3(CellIndex),
    Geohash(Geohash),
    S2(u64),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a cell; write one such as h3:841f24bffffffff, geohash:u09t or s2:47e66f")]
pub struct InvalidCell(String);

impl Cell {
    pub(crate) fn from_h3(index: CellIndex) -> Cell {
        Cell(Id::H3(index))
    }

    pub(crate) fn from_geohash(hash: Geohash) -> Cell {
        Cell(Id::Geohash(hash))
    }

    pub(crate) fn h3(self) -> Option<CellIndex> {
        if let Id::H3(index) = self.0 {
            Some(index)
        } else {
            None
        }
    }

    pub fn grid(self) -> Grid {
        let (scheme, precision) = match self.0 {
            Id::H3(index) => (Scheme::H3, index.resolution().into()),
            Id::Geohash(hash) => (Scheme::Geohash, hash.length()),
            Id::S2(id) => (Scheme::S2, CellID(id).level() as u8),
        };
        Grid { scheme, precision }
    }

    pub fn precision(self) -> u8 {
        self.grid().precision
    }

    /// The same on every platform and in every release, so that placement may hash them.
    pub fn stable_bytes(self) -> [u8; 9] {
        let (scheme, bits) = self.into();
        let mut bytes = [scheme as u8; 9];
        bytes[1..].copy_from_slice(&bits.to_be_bytes());
        bytes
    }

    pub fn centre(self) -> Point {
        match self.0 {
            Id::H3(index) => h3_point(index.into()),
            Id::Geohash(hash) => hash.bounds().centre(),
            Id::S2(id) => s2_point(CellID(id).into()),
        }
    }

    /// The corners, counter-clockwise. The first is not repeated.
    pub fn boundary(self) -> Vec<Point> {
        match self.0 {
            Id::H3(index) => index.boundary().iter().copied().map(h3_point).collect(),
            Id::Geohash(hash) => hash.bounds().corners().into(),
            Id::S2(id) => s2::cell::Cell::from(CellID(id))
                .vertices()
                .map(s2_point)
                .into(),
        }
    }

    /// A rectangle that holds every point of the cell. It may run past ±180.
    pub(crate) fn bounds(self) -> Bounds {
        if let Id::Geohash(hash) = self.0 {
            return hash.bounds();
        }
        // Edges are arcs of great circles, so no point is farther out than a corner.
        let centre = self.centre();
        let radius_m = self
            .boundary()
            .iter()
            .map(|corner| centre.distance_m(*corner))
            .fold(0.0, f64::max);
        Bounds::around(centre, radius_m + H3_ERROR_RAD * EARTH_RADIUS_M)
    }
}

fn h3_point(point: h3o::LatLng) -> Point {
    Point::wrapped(point.lat(), point.lng())
}

fn s2_point(point: s2::point::Point) -> Point {
    Point::wrapped(point.latitude().deg(), point.longitude().deg())
}

impl From<Cell> for (Scheme, u64) {
    fn from(cell: Cell) -> (Scheme, u64) {
        match cell.0 {
            Id::H3(index) => (Scheme::H3, index.into()),
            Id::Geohash(hash) => (Scheme::Geohash, hash.bits()),
            Id::S2(id) => (Scheme::S2, id),
        }
    }
}

impl TryFrom<(Scheme, u64)> for Cell {
    type Error = InvalidCell;

    fn try_from((scheme, bits): (Scheme, u64)) -> Result<Cell, InvalidCell> {
        let id = match scheme {
            Scheme::H3 => CellIndex::try_from(bits).ok().map(Id::H3),
            Scheme::Geohash => Geohash::from_bits(bits).map(Id::Geohash),
            Scheme::S2 => (bits != 0 && CellID(bits).is_valid()).then_some(Id::S2(bits)),
        };
        id.map(Cell)
            .ok_or_else(|| InvalidCell(format!("{}:{bits:x}", scheme.name())))
    }
}

impl FromStr for Cell {
    type Err = InvalidCell;

    fn from_str(text: &str) -> Result<Cell, InvalidCell> {
        let (scheme, name) = Scheme::strip(text.trim()).unwrap_or((Scheme::H3, text.trim()));
        let bits = match scheme {
            Scheme::H3 => u64::from_str_radix(name, 16).ok(),
            Scheme::Geohash => Geohash::parse(name).map(Geohash::bits),
            Scheme::S2 => u64::from_str_radix(&format!("{name:0<16}"), 16).ok(),
        };
        bits.and_then(|bits| Cell::try_from((scheme, bits)).ok())
            .ok_or_else(|| InvalidCell(text.to_owned()))
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Id::H3(index) => write!(f, "h3:{index}"),
            Id::Geohash(hash) => write!(f, "geohash:{hash}"),
            Id::S2(id) => write!(f, "s2:{}", CellID(id).to_token()),
        }
    }
}

impl fmt::Debug for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

//! An area made of cells. A point is inside when its own cell, in the same grid, is listed.

use std::{fmt, ops::ControlFlow};

use serde::{Deserialize, Serialize, Serializer};

use super::{InvalidArea, box_tree::BoxTree};
use crate::bounds::{Bounds, Overlap};
use crate::{Cell, Grid, Point, sphere::Vector};

#[derive(Clone, Deserialize)]
#[serde(try_from = "Vec<Cell>")]
pub struct CellSet {
    cells: Vec<Cell>,
    grids: Vec<Grid>,
    tree: BoxTree,
    bounds: Bounds,
}

impl CellSet {
    pub const CELLS_MAX: usize = 100_000;

    /// Sorted, without repeats.
    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    pub(super) fn contains(&self, point: Point) -> bool {
        self.grids
            .iter()
            .any(|grid| self.cells.binary_search(&grid.cell(point)).is_ok())
    }

    pub(super) fn overlap(&self, bounds: &Bounds) -> Overlap {
        let listed = |cell| self.cells.binary_search(&cell).is_ok();
        if self.tree.search(bounds, ControlFlow::Break).is_continue() {
            Overlap::None
        } else if (self.grids.iter()).any(|grid| grid.sole_cell(bounds).is_some_and(listed)) {
            Overlap::All
        } else {
            Overlap::Part
        }
    }

    pub(super) fn bounds(&self) -> Bounds {
        self.bounds
    }

    pub(super) fn centre(&self) -> Point {
        match self.cells[..] {
            [only] => only.centre(),
            _ => self
                .cells
                .iter()
                .fold(Vector::default(), |sum, cell| sum + cell.centre().into())
                .point(),
        }
    }
}

impl TryFrom<Vec<Cell>> for CellSet {
    type Error = InvalidArea;

    fn try_from(mut cells: Vec<Cell>) -> Result<CellSet, InvalidArea> {
        match cells.len() {
            0 => return Err(InvalidArea::NoCells),
            count if count > CellSet::CELLS_MAX => {
                return Err(InvalidArea::TooManyCells(count as u64));
            }
            _ => {}
        }
        cells.sort_unstable();
        cells.dedup();
        let mut grids: Vec<Grid> = cells.iter().map(|cell| cell.grid()).collect();
        grids.sort_unstable();
        grids.dedup();
        let tree = BoxTree::new(
            cells
                .iter()
                .flat_map(|cell| cell.bounds().pieces())
                .collect(),
        );
        let bounds = Bounds::enclosing(tree.boxes().iter().copied());
        Ok(CellSet {
            cells,
            grids,
            tree,
            bounds,
        })
    }
}

impl Serialize for CellSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.cells.serialize(serializer)
    }
}

impl PartialEq for CellSet {
    fn eq(&self, other: &CellSet) -> bool {
        self.cells == other.cells
    }
}

impl fmt::Debug for CellSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cells.fmt(f)
    }
}

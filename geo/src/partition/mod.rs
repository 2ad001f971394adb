//! Which cell a point is routed to, and which cells a search must ask.
//!
//! A point's *leaf* starts as its cell in the grid. While that cell is split, the point takes its
//! own cell at the next precision. In H3 that need not be a child of the split cell, since children
//! stick out of their parent. A cover follows the same rule, so it holds the leaf of every point in
//! its area.

mod cover;
mod outline;

use std::fmt;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub use self::cover::Cover;
use self::outline::Outline;
use crate::grid::lattice::Projected;
use crate::{Cell, Grid, Point, Scheme};

/// A routing grid, and the cells of it that have been split into finer ones.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "(Grid, Vec<Cell>)", into = "(Grid, Vec<Cell>)")]
pub struct Partition {
    grid: Grid,
    /// Sorted.
    splits: Vec<Cell>,
    /// For each split, the H3 cells of the next resolution that overlap it, once a cover asked.
    finer: HashMap<Cell, Arc<OnceLock<Vec<Outline>>>>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InvalidPartition {
    #[error("{0} cannot route; choose an h3 or geohash grid")]
    Grid(Grid),
    #[error("{0} is already split")]
    AlreadySplit(Cell),
    #[error("{0} is of the finest precision and cannot be split")]
    Finest(Cell),
    #[error(
        "nothing is routed to {cell}; split a cell of {grid}, or one that an earlier split made"
    )]
    NotALeaf { cell: Cell, grid: Grid },
}

impl Partition {
    pub fn new(grid: Grid) -> Result<Partition, InvalidPartition> {
        Partition::try_from((grid, Vec::new()))
    }

    pub fn grid(&self) -> Grid {
        self.grid
    }

    /// The split cells, sorted.
    pub fn splits(&self) -> &[Cell] {
        &self.splits
    }

    #[inline]
    pub fn is_split(&self, cell: Cell) -> bool {
        self.finer.contains_key(&cell)
    }

    #[inline]
    pub fn leaf(&self, point: Point) -> Cell {
        if self.grid.scheme() == Scheme::H3 {
            let projected = Projected::new(point);
            self.descend(|grid| Cell::from_h3(projected.cell(grid.precision())))
        } else {
            self.descend(|grid| grid.cell(point))
        }
    }

    #[inline]
    fn descend(&self, mut cell_in: impl FnMut(Grid) -> Cell) -> Cell {
        let mut grid = self.grid;
        loop {
            let cell = cell_in(grid);
            match grid.finer() {
                Some(finer) if self.is_split(cell) => grid = finer,
                _ => return cell,
            }
        }
    }

    /// This partition with one more leaf split. Only points whose leaf was `cell` get a new one.
    pub fn split(&self, cell: Cell) -> Result<Partition, InvalidPartition> {
        let Err(at) = self.splits.binary_search(&cell) else {
            return Err(InvalidPartition::AlreadySplit(cell));
        };
        if cell.grid() != self.grid && !self.splits.iter().any(|split| self.leads_to(*split, cell))
        {
            return Err(InvalidPartition::NotALeaf {
                cell,
                grid: self.grid,
            });
        }
        if cell.grid().finer().is_none() {
            return Err(InvalidPartition::Finest(cell));
        }
        let mut next = self.clone();
        next.splits.insert(at, cell);
        next.finer.insert(cell, Arc::default());
        Ok(next)
    }

    /// Whether points of `split` go on to `cell`.
    fn leads_to(&self, split: Cell, cell: Cell) -> bool {
        split.grid().finer() == Some(cell.grid())
            && match split.h3() {
                Some(_) => self
                    .overlapping(split)
                    .iter()
                    .any(|outline| outline.cell == cell),
                None => split.grid().cell(cell.centre()) == split,
            }
    }

    /// The cells of the next resolution that overlap a split H3 cell.
    fn overlapping(&self, split: Cell) -> &[Outline] {
        self.finer[&split].get_or_init(|| Outline::new(split).finer())
    }
}

impl TryFrom<(Grid, Vec<Cell>)> for Partition {
    type Error = InvalidPartition;

    fn try_from((grid, mut splits): (Grid, Vec<Cell>)) -> Result<Partition, InvalidPartition> {
        if grid.scheme() == Scheme::S2 {
            return Err(InvalidPartition::Grid(grid));
        }
        if let Some(&cell) = splits.iter().find(|cell| cell.grid().finer().is_none()) {
            return Err(InvalidPartition::Finest(cell));
        }
        splits.sort_unstable();
        let finer = splits.iter().map(|cell| (*cell, Arc::default())).collect();
        Ok(Partition {
            grid,
            splits,
            finer,
        })
    }
}

impl From<Partition> for (Grid, Vec<Cell>) {
    fn from(partition: Partition) -> (Grid, Vec<Cell>) {
        (partition.grid, partition.splits)
    }
}

impl PartialEq for Partition {
    fn eq(&self, other: &Partition) -> bool {
        self.grid == other.grid && self.splits == other.splits
    }
}

impl Eq for Partition {}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition")
            .field("grid", &self.grid)
            .field("splits", &self.splits)
            .finish()
    }
}

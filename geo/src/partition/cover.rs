//! Finds the leaves that an area may reach.

use smallvec::SmallVec;

use super::Partition;
use super::outline::{Cap, Outline};
use crate::bounds::{Bounds, Overlap};
use crate::grid::{geohash::Geohash, lattice::Projected};
use crate::{Area, Cell, Earth, Scheme};

/// Past this many cells nearly every shard is asked anyway.
const CELLS_MAX: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Cover {
    /// Distinct leaves, in no particular order.
    Cells(SmallVec<Cell, 9>),
    /// Too many to list.
    Everything,
}

type Cells = SmallVec<Cell, 9>;

impl Partition {
    /// Holds [`leaf`](Partition::leaf) of every point in `area`.
    pub fn cover(&self, area: &Area, earth: Earth) -> Cover {
        let cells = match self.grid.scheme() {
            Scheme::H3 => self.cover_h3(area, earth),
            _ => self.cover_geohash(area, earth),
        };
        cells.map_or(Cover::Everything, Cover::Cells)
    }

    fn cover_h3(&self, area: &Area, earth: Earth) -> Option<Cells> {
        let (centre, angle) = area.cap(earth);
        let (first, clearance) = Projected::new(centre).locate(self.grid.precision());
        let start = Cell::from_h3(first);
        if angle < clearance && !self.is_split(start) {
            return Some(SmallVec::from([start]));
        }
        // A cap covers about angle² / 4 of the sphere.
        if angle > 1.0
            || angle * angle / 4.0 * first.resolution().cell_count() as f64 > CELLS_MAX as f64
        {
            return None;
        }

        // The cells that a cap touches are connected, so they are found by spreading from its centre.
        let cap = Cap::new(centre, angle);
        let in_area = |outline: &Outline| {
            matches!(area, Area::Circle { .. })
                || outline
                    .bounds
                    .pieces()
                    .any(|piece| area.overlap(&piece, earth) != Overlap::None)
        };
        let mut level: SmallVec<Cell, 16> = SmallVec::from([start]);
        let mut reached = level.clone();
        let mut spread = usize::from(angle < clearance);
        while let Some(index) = reached.get(spread).and_then(|cell| cell.h3()) {
            for outline in Outline::neighbourhood(index).iter() {
                if outline.touches(&cap) && !reached.contains(&outline.cell) {
                    reached.push(outline.cell);
                    level.extend(in_area(outline).then_some(outline.cell));
                }
            }
            spread += 1;
            if reached.len() > 2 * CELLS_MAX {
                return None;
            }
        }

        let mut leaves = Cells::new();
        while !level.is_empty() {
            for cell in std::mem::take(&mut level) {
                if !self.is_split(cell) {
                    leaves.push(cell);
                    continue;
                }
                for outline in self.overlapping(cell) {
                    if outline.touches(&cap) && !level.contains(&outline.cell) && in_area(outline) {
                        level.push(outline.cell);
                    }
                }
            }
            if leaves.len() + level.len() > CELLS_MAX {
                return None;
            }
        }
        Some(leaves)
    }

    fn cover_geohash(&self, area: &Area, earth: Earth) -> Option<Cells> {
        let mut leaves = Cells::new();
        for piece in area.bounds(earth).pieces() {
            self.gather_geohashes(&piece, self.grid.precision(), area, earth, &mut leaves)?;
        }
        Some(leaves)
    }

    fn gather_geohashes(
        &self,
        within: &Bounds,
        length: u8,
        area: &Area,
        earth: Earth,
        leaves: &mut Cells,
    ) -> Option<()> {
        let (count, hashes) = Geohash::covering(within, length);
        if count > 2 * CELLS_MAX as u64 {
            return None;
        }
        for hash in hashes {
            let (cell, bounds) = (Cell::from_geohash(hash), hash.bounds());
            // The part of `within` that is this cell's. Its north and east edges are its neighbours'.
            let own = |edge: f64, limit: f64| {
                if edge == limit {
                    edge
                } else {
                    edge.next_down()
                }
            };
            let part = Bounds {
                west: bounds.west.max(within.west),
                south: bounds.south.max(within.south),
                east: own(bounds.east, 180.0).min(within.east),
                north: own(bounds.north, 90.0).min(within.north),
            };
            if count > 1 && area.overlap(&part, earth) == Overlap::None {
                continue;
            }
            if self.is_split(cell) {
                self.gather_geohashes(&part, length + 1, area, earth, leaves)?;
            } else if !leaves.contains(&cell) {
                leaves.push(cell);
            }
        }
        (leaves.len() <= CELLS_MAX).then_some(())
    }
}

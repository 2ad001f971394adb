//! Visits everything in an area, depth first. What holds for a whole square, that it lies in the area
//! or in one cell, is settled once for all the objects below it.

use std::{cell::LazyCell, ops::ControlFlow};

use super::blocks::{Block, LANES};
use super::kernels::{self, prefetch};
use super::quad::Quad;
use super::tree::{Link, Node, Tree};
use crate::{Area, Cell, Earth, Grid, Point, bounds::Overlap, sphere::Vector};

impl Tree {
    pub fn for_each_in(
        &self,
        area: &Area,
        earth: Earth,
        mut visit: impl FnMut(u32, Point) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let visit = |block: &Block, mut lanes: Lanes, _| {
            lanes.try_for_each(|lane| visit(block.slots[lane], block.get(lane).1))
        };
        Walk {
            tree: self,
            earth,
            grid: None,
            visit,
        }
        .start(area)
    }

    pub fn for_each_cell(
        &self,
        area: &Area,
        earth: Earth,
        grid: Grid,
        mut visit: impl FnMut(u32, Cell),
    ) {
        let visit = |block: &Block, lanes: Lanes, cell: Option<Cell>| {
            if let Some(cell) = cell {
                lanes.for_each(|lane| visit(block.slots[lane], cell));
            } else {
                let directions = LazyCell::new(|| kernels::directions(block));
                for lane in lanes {
                    let (slot, point) = block.get(lane);
                    let direction = || {
                        let [xs, ys, zs] = &*directions;
                        Vector(xs[lane], ys[lane], zs[lane])
                    };
                    visit(slot, grid.cell_towards(point, direction));
                }
            }
            ControlFlow::Continue(())
        };
        let _finished = Walk {
            tree: self,
            earth,
            grid: Some(grid),
            visit,
        }
        .start(area);
    }
}

/// Some lanes of a block, a bit for each.
struct Lanes(u8);

impl Iterator for Lanes {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let lane = (self.0 != 0).then_some(self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(lane)
    }
}

struct Walk<'a, Visit> {
    tree: &'a Tree,
    earth: Earth,
    grid: Option<Grid>,
    /// Gets the lanes of a block that are in the area, and their cell if it is surely one.
    visit: Visit,
}

impl<Visit: FnMut(&Block, Lanes, Option<Cell>) -> ControlFlow<()>> Walk<'_, Visit> {
    fn start(&mut self, area: &Area) -> ControlFlow<()> {
        let (link, quad) = self.tree.enclosing(area.bounds(self.earth));
        self.below(link, quad, Some(area), None)
    }

    /// `area` is `None` below a node that lies wholly inside it.
    fn below(
        &mut self,
        link: Link,
        quad: Quad,
        mut area: Option<&Area>,
        cell: Option<Cell>,
    ) -> ControlFlow<()> {
        if link == Link::EMPTY {
            return ControlFlow::Continue(());
        }
        match area.map(|area| area.overlap(&quad.bounds(), self.earth)) {
            Some(Overlap::None) => return ControlFlow::Continue(()),
            Some(Overlap::All) => area = None,
            _ => {}
        }
        let cell = cell.or_else(|| self.grid?.sole_cell(&quad.bounds()));
        match link.node() {
            Node::Empty => {}
            Node::Branch(id) => {
                for (quadrant, link) in self.tree.branches.items[id].into_iter().enumerate() {
                    self.below(link, quad.child(quadrant), area, cell)?;
                }
            }
            Node::Leaf(id) => {
                let leaf = &self.tree.leaves.items[id];
                let blocks = leaf.blocks.iter().map(|id| self.tree.blocks.block(*id));
                blocks.clone().for_each(prefetch);
                for (first, block) in (0..).step_by(LANES).zip(blocks) {
                    let mut lanes = u8::MAX >> LANES.saturating_sub(leaf.len - first);
                    if let Some(area) = area {
                        for lane in Lanes(lanes) {
                            lanes ^=
                                u8::from(!area.contains(block.get(lane).1, self.earth)) << lane;
                        }
                    }
                    (self.visit)(block, Lanes(lanes), cell)?;
                }
            }
        }
        ControlFlow::Continue(())
    }
}

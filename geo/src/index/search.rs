//! Walks the tree: best first for the nearest, depth first for everything in an area.

use std::cmp::Ordering;
use std::{cell::Cell, collections::BinaryHeap, ops::ControlFlow};

use super::Nearest;
use super::blocks::LANES;
use super::kernels::{self, BATCH};
use super::quad::Quad;
use super::ranking::Ranking;
use super::tree::{Leaf, Link, Node, Tree};
use crate::{Area, Earth, Point, bounds::Overlap};

/// A node that may hold something that ranks.
#[derive(Clone, Copy)]
struct Pending {
    /// The best haversine that it could hold, negated when the farthest rank first.
    bound: f64,
    link: Link,
    quad: Quad,
    surely_in_area: bool,
}

impl Ord for Pending {
    /// The most promising is the greatest.
    #[inline]
    fn cmp(&self, other: &Pending) -> Ordering {
        other.bound.total_cmp(&self.bound)
    }
}

impl PartialOrd for Pending {
    #[inline]
    fn partial_cmp(&self, other: &Pending) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Pending {
    fn eq(&self, other: &Pending) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Pending {}

thread_local! {
    /// Kept between searches so that they allocate nothing.
    static FRONTIER: Cell<BinaryHeap<Pending>> = const { Cell::new(BinaryHeap::new()) };
}

impl Tree {
    pub fn nearest(
        &self,
        ranking: &mut Ranking<impl FnMut(u32, f64) -> bool, impl Fn(u32, u32) -> Ordering>,
    ) {
        let Nearest {
            area,
            earth,
            farthest,
            ..
        } = *ranking.query;
        let (link, quad) = self.enclosing(area.bounds(earth));
        let mut frontier = FRONTIER.take();
        frontier.push(Pending {
            bound: f64::MIN,
            link,
            quad,
            surely_in_area: ranking.concentric,
        });
        let mut haversines = [0.0; BATCH];

        while let Some(Pending {
            bound,
            link,
            quad,
            mut surely_in_area,
        }) = frontier.pop()
        {
            // The nodes that remain are no better than this one.
            if bound
                > if farthest {
                    -ranking.haversine_min
                } else {
                    ranking.haversine_max
                }
            {
                break;
            }
            if !surely_in_area {
                match area.overlap(&quad.bounds(), earth) {
                    Overlap::None => continue,
                    overlap => surely_in_area = overlap == Overlap::All,
                }
            }
            match link.node() {
                Node::Empty => {}
                Node::Leaf(id) => self.scan(
                    &self.leaves.items[id],
                    surely_in_area,
                    ranking,
                    &mut haversines,
                ),
                Node::Branch(id) => {
                    let minima = kernels::minima(&ranking.origin, quad);
                    for (quadrant, (link, least)) in
                        self.branches.items[id].into_iter().zip(minima).enumerate()
                    {
                        if link == Link::EMPTY || least > ranking.haversine_max {
                            continue;
                        }
                        let quad = quad.child(quadrant);
                        let mut bound = if least > 0.5 {
                            ranking.origin.haversine_min(&quad.bounds())
                        } else {
                            least
                        };
                        if farthest || ranking.haversine_min > least {
                            let most = ranking.origin.haversine_max(&quad.bounds());
                            if most < ranking.haversine_min {
                                continue;
                            }
                            bound = if farthest { -most } else { bound };
                        }
                        frontier.push(Pending {
                            bound,
                            link,
                            quad,
                            surely_in_area,
                        });
                    }
                }
            }
        }
        frontier.clear();
        FRONTIER.set(frontier);
    }

    #[inline]
    fn scan(
        &self,
        leaf: &Leaf,
        surely_in_area: bool,
        ranking: &mut Ranking<impl FnMut(u32, f64) -> bool, impl Fn(u32, u32) -> Ordering>,
        haversines: &mut [f64; BATCH],
    ) {
        let mut left = leaf.len;
        for ids in leaf.blocks.chunks(BATCH / LANES) {
            let (min, max) = (ranking.haversine_min, ranking.haversine_max);
            let mut marks = kernels::scan(&ranking.origin, &self.blocks, ids, min, max, haversines);
            // The last block's spare lanes hold what was there before.
            marks &= u128::MAX >> BATCH.saturating_sub(left);
            left = left.saturating_sub(BATCH);
            while marks != 0 {
                let at = marks.trailing_zeros() as usize;
                marks &= marks - 1;
                let (slot, point) = self.blocks.block(ids[at / LANES]).get(at % LANES);
                ranking.offer(slot, point, haversines[at], surely_in_area);
            }
            ranking.trim();
        }
    }

    pub fn for_each_in(
        &self,
        area: &Area,
        earth: Earth,
        visit: &mut impl FnMut(u32, Point) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let (link, quad) = self.enclosing(area.bounds(earth));
        self.walk(link, quad, Some(area), earth, visit)
    }

    /// `area` is `None` below a node that lies wholly inside it.
    fn walk(
        &self,
        link: Link,
        quad: Quad,
        mut area: Option<&Area>,
        earth: Earth,
        visit: &mut impl FnMut(u32, Point) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        match area
            .filter(|_| link != Link::EMPTY)
            .map(|area| area.overlap(&quad.bounds(), earth))
        {
            Some(Overlap::None) => return ControlFlow::Continue(()),
            Some(Overlap::All) => area = None,
            _ => {}
        }
        match link.node() {
            Node::Empty => {}
            Node::Branch(id) => {
                for (quadrant, link) in self.branches.items[id].into_iter().enumerate() {
                    self.walk(link, quad.child(quadrant), area, earth, visit)?;
                }
            }
            Node::Leaf(id) => {
                let leaf = &self.leaves.items[id];
                for at in 0..leaf.len {
                    let (slot, point) = self.blocks.get(leaf.place(at));
                    if area.is_none_or(|area| area.contains(point, earth)) {
                        visit(slot, point)?;
                    }
                }
            }
        }
        ControlFlow::Continue(())
    }
}

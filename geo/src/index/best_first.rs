//! The general search: visits nodes in order of the best distance that each could hold. It suits any
//! area, order and distance, and finishes what a [sweep](super::sweep) cannot.

use std::{cmp::Ordering, collections::BinaryHeap};

use super::Nearest;
use super::kernels::{self, BATCH_BLOCKS, Batch};
use super::quad::Quad;
use super::ranking::Ranking;
use super::tree::{Link, Node, Tree};
use crate::bounds::Overlap;

#[derive(Default)]
pub(super) struct Frontier(BinaryHeap<Pending>);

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

impl Tree {
    pub fn best_first(
        &self,
        ranking: &mut Ranking<impl FnMut(u32, f64) -> bool, impl Fn(u32, u32) -> Ordering>,
        batch: &mut Batch,
        Frontier(frontier): &mut Frontier,
    ) {
        let Nearest {
            area,
            earth,
            farthest,
            ..
        } = *ranking.query;
        let (link, quad) = self.enclosing(area.bounds(earth));
        frontier.clear();
        frontier.push(Pending {
            bound: f64::MIN,
            link,
            quad,
            surely_in_area: ranking.concentric,
        });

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
                Node::Leaf(id) => {
                    for ids in self.leaves.items[id].blocks.chunks(BATCH_BLOCKS) {
                        let range = [ranking.haversine_min, ranking.haversine_max];
                        kernels::sift_sphere(&ranking.origin, range, &self.blocks, ids, batch);
                        ranking.offer(batch, f64::INFINITY, surely_in_area);
                        ranking.trim();
                    }
                }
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
    }
}

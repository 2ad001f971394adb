//! Finds which of a fixed list of rectangles touch a given one.
//!
//! Neighbours in the list are grouped as they stand, which suits the edges of a ring and sorted
//! cells, and builds in linear time.

use std::ops::ControlFlow;

use crate::bounds::Bounds;

const FAN_OUT: usize = 8;

#[derive(Clone)]
pub(super) struct BoxTree {
    /// The rectangles themselves, then ever fewer unions of them.
    levels: Vec<Vec<Bounds>>,
}

impl BoxTree {
    pub fn new(boxes: Vec<Bounds>) -> BoxTree {
        let levels = std::iter::successors(Some(boxes), |below| {
            let union = |group: &[Bounds]| group.iter().copied().fold(group[0], Bounds::union);
            (below.len() > FAN_OUT).then(|| below.chunks(FAN_OUT).map(union).collect())
        });
        BoxTree {
            levels: levels.collect(),
        }
    }

    pub fn boxes(&self) -> &[Bounds] {
        &self.levels[0]
    }

    /// Offers the position of each rectangle that touches `query`, in ascending order.
    pub fn search<B>(
        &self,
        query: &Bounds,
        mut visit: impl FnMut(usize) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        self.descend(self.levels.len() - 1, 0, query, &mut visit)
    }

    fn descend<B>(
        &self,
        level: usize,
        first: usize,
        query: &Bounds,
        visit: &mut impl FnMut(usize) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        for (at, bounds) in (first..).zip(self.levels[level][first..].iter().take(FAN_OUT)) {
            match (bounds.touches(query), level) {
                (false, _) => {}
                (true, 0) => visit(at)?,
                (true, _) => self.descend(level - 1, at * FAN_OUT, query, visit)?,
            }
        }
        ControlFlow::Continue(())
    }
}

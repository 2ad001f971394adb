//! The positions of one collection, searchable by distance and by area.
//!
//! Objects are known only by *slot*: a small number that the caller allocates and reuses. Every
//! answer is the one that a scan with [`Area::contains`] and [`Earth::distance_m`] would give.
//!
//! A `tree` of `quad`s keeps the coordinates in `blocks`. A search tries a `sweep` of a `disc` and
//! falls back on `best_first`; both sift blocks with `kernels` and feed a `ranking`. Counts `walk`.

mod best_first;
mod blocks;
mod disc;
mod kernels;
mod quad;
mod ranking;
mod sweep;
mod tree;
mod walk;

use std::{cmp::Ordering, fmt, ops::ControlFlow};

use self::ranking::{Candidates, Ranking};
use self::{best_first::Frontier, kernels::Batch, sweep::Reached, tree::Tree};
use crate::{Area, Cell, Earth, Grid, Point};

/// Up to this many objects are a plain list, which is smaller than a tree and as fast.
const FEW_MAX: usize = 32;

#[derive(Clone, Default)]
pub struct Index(Layout);

#[derive(Clone)]
enum Layout {
    /// It is longer than [`FEW_MAX`] only while it is being loaded.
    List(Vec<(u32, Point)>),
    Tree(Box<Tree>),
}

impl Default for Layout {
    fn default() -> Layout {
        Layout::List(Vec::new())
    }
}

impl Layout {
    fn of(mut list: Vec<(u32, Point)>) -> Layout {
        if list.len() > FEW_MAX {
            return Layout::Tree(Box::new(Tree::of(&list)));
        }
        list.shrink_to_fit();
        Layout::List(list)
    }
}

/// What [`Index::nearest`] looks for.
#[derive(Clone, Copy, Debug)]
pub struct Nearest<'a> {
    pub from: Point,
    pub area: &'a Area,
    pub earth: Earth,
    /// `usize::MAX` lists every match.
    pub limit: usize,
    /// Ranks the farthest first.
    pub farthest: bool,
    /// Skips what ranks strictly before this distance, without visiting it.
    pub start_m: Option<f64>,
    pub warm: Option<Warm<'a>>,
}

/// Is shown the slots that a search is about to weigh, so that it can overlap their cache misses.
#[derive(Clone, Copy)]
pub struct Warm<'a>(pub &'a dyn Fn(&[u32]));

impl fmt::Debug for Warm<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Warm")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Found {
    pub slot: u32,
    pub point: Point,
    pub distance_m: f64,
}

/// The buffers of a search. Each thread keeps one, so that searches allocate nothing.
#[derive(Default)]
struct Scratch {
    candidates: Candidates,
    batch: Batch,
    reached: Reached,
    frontier: Frontier,
}

thread_local! {
    static SCRATCH: std::cell::Cell<Option<Box<Scratch>>> = const { std::cell::Cell::new(None) };
}

impl Index {
    /// Loads an object into the next slot, of an index whose slots are dense. Changes that keep them
    /// so stay cheap, and searches scan it all, until [`settle`](Self::settle) builds the tree in one pass.
    pub fn append(&mut self, point: Point) {
        let slot = self.len() as u32;
        match &mut self.0 {
            Layout::List(list) => list.push((slot, point)),
            Layout::Tree(tree) => tree.insert(slot, point),
        }
    }

    pub fn settle(&mut self) {
        if let Layout::List(list) = &mut self.0 {
            self.0 = Layout::of(std::mem::take(list));
        }
    }

    pub fn len(&self) -> usize {
        match &self.0 {
            Layout::List(list) => list.len(),
            Layout::Tree(tree) => tree.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The heap memory held.
    pub fn memory_bytes(&self) -> usize {
        match &self.0 {
            Layout::List(list) => heap_bytes(list),
            Layout::Tree(tree) => size_of::<Tree>() + tree.memory_bytes(),
        }
    }

    /// Makes inserting these points quicker, if that follows soon. It changes nothing.
    pub fn warm(&self, points: impl Iterator<Item = Point>) {
        if let Layout::Tree(tree) = &self.0 {
            tree.warm(points);
        }
    }

    /// Panics if the slot is in use.
    pub fn insert(&mut self, slot: u32, point: Point) {
        match &mut self.0 {
            Layout::List(list) if list.len() > FEW_MAX && list.len() == slot as usize => {
                self.append(point);
            }
            Layout::List(list) => {
                assert!(
                    list.iter().all(|entry| entry.0 != slot),
                    "slot {slot} is in use"
                );
                list.reserve_exact(1);
                list.push((slot, point));
                self.settle();
            }
            Layout::Tree(tree) => tree.insert(slot, point),
        }
    }

    /// Panics if the slot is vacant.
    #[inline]
    pub fn update(&mut self, slot: u32, point: Point) {
        match &mut self.0 {
            Layout::List(list) => {
                let at = find(list, slot);
                list[at].1 = point;
            }
            Layout::Tree(tree) => tree.update(slot, point),
        }
    }

    /// Panics if the slot is vacant.
    pub fn remove(&mut self, slot: u32) {
        match &mut self.0 {
            Layout::List(list) => {
                list.swap_remove(find(list, slot));
                if list.len() <= FEW_MAX {
                    list.shrink_to(2 * list.len());
                }
            }
            Layout::Tree(tree) => {
                tree.remove(slot);
                if tree.is_mostly_vacant() {
                    self.rebuild();
                }
            }
        }
    }

    /// Panics if the slot is vacant.
    #[inline]
    pub fn position(&self, slot: u32) -> Point {
        match &self.0 {
            Layout::List(list) => list[find(list, slot)].1,
            Layout::Tree(tree) => tree.position(slot),
        }
    }

    /// Moves everything into the layout that suits its size, with no room to spare.
    fn rebuild(&mut self) {
        let mut list = Vec::with_capacity(self.len());
        self.for_each_in(&Area::Everywhere, Earth::Sphere, |slot, point| {
            list.push((slot, point));
            ControlFlow::Continue(())
        });
        self.0 = Layout::of(list);
    }

    /// Replaces `out` with the best matches, ordered by distance and then by `tie`.
    ///
    /// `accept` gets the slot and distance of objects in the area that could still rank, at most
    /// once each and in no order. What it refuses does not count towards the limit.
    pub fn nearest(
        &self,
        query: &Nearest,
        accept: impl FnMut(u32, f64) -> bool,
        tie: impl Fn(u32, u32) -> Ordering,
        out: &mut Vec<Found>,
    ) {
        out.clear();
        if query.limit == 0 {
            return;
        }
        let mut scratch = SCRATCH.take().unwrap_or_default();
        let Scratch {
            candidates,
            batch,
            reached,
            frontier,
        } = &mut *scratch;
        let mut ranking = Ranking::new(query, accept, tie, candidates, out);
        match &self.0 {
            Layout::List(list) => {
                for objects in list.chunks(FEW_MAX) {
                    batch.fill(objects);
                    ranking.offer(batch, f64::INFINITY, ranking.concentric);
                }
            }
            Layout::Tree(tree) => {
                if !tree.sweep(&mut ranking, batch, reached) {
                    tree.best_first(&mut ranking, batch, frontier);
                }
            }
        }
        ranking.finish();
        SCRATCH.set(Some(scratch));
    }

    /// Visits each object in the area, in no order, until `visit` breaks.
    pub fn for_each_in(
        &self,
        area: &Area,
        earth: Earth,
        mut visit: impl FnMut(u32, Point) -> ControlFlow<()>,
    ) {
        let _stopped = match &self.0 {
            Layout::List(list) => (list.iter().filter(|entry| area.contains(entry.1, earth)))
                .try_for_each(|&(slot, point)| visit(slot, point)),
            Layout::Tree(tree) => tree.for_each_in(area, earth, visit),
        };
    }

    /// Visits each object in the area with its cell of `grid`. Neighbours come one after another,
    /// so the cell is often that of the call before.
    pub fn for_each_cell(
        &self,
        area: &Area,
        earth: Earth,
        grid: Grid,
        mut visit: impl FnMut(u32, Cell),
    ) {
        match &self.0 {
            Layout::List(_) => self.for_each_in(area, earth, |slot, point| {
                visit(slot, grid.cell(point));
                ControlFlow::Continue(())
            }),
            Layout::Tree(tree) => tree.for_each_cell(area, earth, grid, visit),
        }
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

#[inline]
fn find(list: &[(u32, Point)], slot: u32) -> usize {
    let is_it = |entry: &(u32, Point)| entry.0 == slot;
    if list.get(slot as usize).is_some_and(is_it) {
        return slot as usize;
    }
    list.iter().position(is_it).unwrap_or_else(|| vacant(slot))
}

#[cold]
fn vacant(slot: u32) -> ! {
    panic!("slot {slot} is vacant")
}

fn heap_bytes<T>(items: &Vec<T>) -> usize {
    items.capacity() * size_of::<T>()
}

/// Makes room for `len` items, growing by a sixteenth where `Vec` would double.
fn reserve<T>(items: &mut Vec<T>, len: usize) {
    if len > items.capacity() {
        items.reserve_exact(len + len / 16 - items.len());
    }
}

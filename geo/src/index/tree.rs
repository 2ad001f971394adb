//! A quadtree whose leaves are lists of blocks, and how it changes.
//!
//! A leaf divides when it outgrows [`LEAF_MAX`], and siblings merge when together they hold half of
//! that. Each object is packed into its leaf's blocks with no gaps, and `places` leads from its slot
//! straight to it. A move within a leaf therefore touches no node.

use std::hint::black_box;

use smallvec::SmallVec;

use super::blocks::{Blocks, LANES, Place};
use super::quad::{DEPTH_MAX, Key, Quad};
use super::{heap_bytes, reserve, vacant};
use crate::{Point, bounds::Bounds};

/// Smaller leaves waste more of their last block; larger ones scan more misses.
pub(super) const LEAF_MAX: usize = 96;
const LEAF_BLOCKS: usize = LEAF_MAX / LANES;

/// The low bits of a link to a leaf, which count its blocks.
const COUNT_BITS: u32 = 4;
const COUNT_MAX: usize = (1 << COUNT_BITS) - 1;

/// A [`Node`] in four bytes, with a leaf's rough size, which saves a search one cache miss.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Link(i32);

pub(super) enum Node {
    Empty,
    Branch(usize),
    Leaf(usize),
}

impl Link {
    pub const EMPTY: Link = Link(0);

    fn branch(id: usize) -> Link {
        Link(id as i32 + 1)
    }

    fn leaf(id: usize, blocks: usize) -> Link {
        let bits = id << COUNT_BITS | blocks.min(COUNT_MAX);
        Link(!i32::try_from(bits).expect("the index is full"))
    }

    /// About how many objects a leaf holds, unless it is a crowd. It is 0 for any other node.
    #[inline]
    pub fn rough_len(self) -> usize {
        let blocks = if self.is_leaf() {
            !self.0 as usize & COUNT_MAX
        } else {
            0
        };
        (blocks * LANES).saturating_sub(LANES / 2)
    }

    #[inline]
    pub fn is_branch(self) -> bool {
        self.0 > 0
    }

    #[inline]
    pub fn is_leaf(self) -> bool {
        self.0 < 0
    }

    #[inline]
    pub fn node(self) -> Node {
        match self.0 {
            1.. => Node::Branch(self.0 as usize - 1),
            0 => Node::Empty,
            _ => Node::Leaf(!self.0 as usize >> COUNT_BITS),
        }
    }
}

#[derive(Clone, Default)]
#[repr(align(64))]
pub(super) struct Leaf {
    pub len: usize,
    /// Only a crowd at [`DEPTH_MAX`] spills to the heap.
    pub blocks: SmallVec<u32, LEAF_BLOCKS>,
}

impl Leaf {
    #[inline]
    pub fn place(&self, at: usize) -> Place {
        Place::new(self.blocks[at / LANES], at % LANES)
    }

    fn spilled_bytes(&self) -> usize {
        if self.blocks.spilled() {
            self.blocks.capacity() * size_of::<u32>()
        } else {
            0
        }
    }
}

/// Items whose positions are reused.
#[derive(Clone, Default)]
pub(super) struct Pool<T> {
    pub items: Vec<T>,
    free: Vec<usize>,
}

impl<T: Default> Pool<T> {
    fn allocate(&mut self) -> usize {
        self.free.pop().unwrap_or_else(|| {
            let id = self.items.len();
            reserve(&mut self.items, id + 1);
            self.items.push(T::default());
            id
        })
    }

    fn take(&mut self, id: usize) -> T {
        self.free.push(id);
        std::mem::take(&mut self.items[id])
    }

    fn memory_bytes(&self) -> usize {
        heap_bytes(&self.items) + heap_bytes(&self.free)
    }
}

/// Where a link is kept: a branch and a quadrant, or else the root.
type Hook = Option<(usize, usize)>;

#[derive(Clone, Default)]
pub(super) struct Tree {
    pub root: Link,
    pub branches: Pool<[Link; 4]>,
    pub leaves: Pool<Leaf>,
    pub blocks: Blocks,
    /// By slot.
    places: Vec<Place>,
    len: usize,
    peak_len: usize,
    spilled_bytes: usize,
}

impl Tree {
    /// Builds leaf after leaf, so that none divides and neighbours lie together in memory.
    pub fn of(objects: &[(u32, Point)]) -> Tree {
        let paths = objects.iter().map(|object| Key::new(object.1).path());
        let mut order = Vec::from_iter(paths.zip(0..));
        order.sort_unstable_by_key(|entry| entry.0);
        let slots = objects.iter().map(|object| object.0 as usize + 1).max();
        let mut tree = Tree {
            places: vec![Place::NOWHERE; slots.unwrap_or(0)],
            len: objects.len(),
            peak_len: objects.len(),
            ..Tree::default()
        };
        tree.fill(None, 0, &order, objects);
        tree
    }

    /// `order` has the path and the index of each object that belongs below `hook`.
    fn fill(&mut self, hook: Hook, depth: u8, mut order: &[(u64, u32)], objects: &[(u32, Point)]) {
        if order.len() <= LEAF_MAX || depth == DEPTH_MAX {
            // Gathered first, so that their cache misses overlap.
            let leaf = order.iter().map(|entry| objects[entry.1 as usize]);
            for (slot, point) in SmallVec::<_, LEAF_MAX>::from_iter(leaf) {
                self.attach(hook, depth, slot, point);
            }
            return;
        }
        let branch = self.branches.allocate();
        self.set_link(hook, Link::branch(branch));
        for quadrant in 0..4 {
            let len =
                order.partition_point(|entry| entry.0 << (2 * depth) >> 62 == quadrant as u64);
            self.fill(Some((branch, quadrant)), depth + 1, &order[..len], objects);
            order = &order[len..];
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_mostly_vacant(&self) -> bool {
        self.len < self.peak_len / 4
    }

    pub fn memory_bytes(&self) -> usize {
        let nodes = self.branches.memory_bytes() + self.leaves.memory_bytes() + self.spilled_bytes;
        nodes + self.blocks.memory_bytes() + heap_bytes(&self.places)
    }

    #[inline]
    pub fn position(&self, slot: u32) -> Point {
        self.blocks.get(self.place(slot)).1
    }

    /// Reads what inserting these points will. All descend in step, so their cache misses overlap.
    pub fn warm(&self, points: impl Iterator<Item = Point>) {
        let mut paths: SmallVec<_, 32> = points.map(|p| (Key::new(p), self.root)).collect();
        for depth in 0..DEPTH_MAX {
            let mut descended = false;
            for (key, link) in &mut paths {
                if let Node::Branch(branch) = link.node() {
                    *link = self.branches.items[branch][key.quadrant(depth)];
                    descended = true;
                }
            }
            if !descended {
                break;
            }
        }
        for (_, link) in &paths {
            if let Node::Leaf(id) = link.node()
                && let Some(&last) = self.leaves.items[id].blocks.last()
            {
                black_box(self.blocks.block(last).get(LANES - 1));
            }
        }
    }

    pub fn insert(&mut self, slot: u32, point: Point) {
        let slots = self.places.len().max(slot as usize + 1);
        reserve(&mut self.places, slots);
        self.places.resize(slots, Place::NOWHERE);
        assert!(
            self.places[slot as usize] == Place::NOWHERE,
            "slot {slot} is in use"
        );
        self.attach(None, 0, slot, point);
        self.len += 1;
        self.peak_len = self.peak_len.max(self.len);
    }

    #[inline]
    pub fn update(&mut self, slot: u32, point: Point) {
        let place = self.place(slot);
        let old = Key::new(self.blocks.get(place).1);
        let shared_depth = old.shared_depth(Key::new(point));
        if shared_depth >= self.blocks.depth(place) {
            self.blocks.set_point(place, point);
        } else {
            self.relocate(slot, place, old, shared_depth, point);
        }
    }

    fn relocate(&mut self, slot: u32, place: Place, old: Key, shared_depth: u8, point: Point) {
        let (fork, _) = self.descend(None, 0, old, shared_depth);
        // The object arrives before it leaves, since leaving may merge the fork away.
        self.attach(fork, shared_depth, slot, point);
        self.detach(fork, shared_depth, place, old);
    }

    pub fn remove(&mut self, slot: u32) {
        let place = self.place(slot);
        self.detach(None, 0, place, Key::new(self.blocks.get(place).1));
        self.places[slot as usize] = Place::NOWHERE;
        self.len -= 1;
    }

    /// The smallest node that holds everything in `bounds`.
    #[inline]
    pub fn enclosing(&self, bounds: Bounds) -> (Link, Quad) {
        let crosses = bounds.west <= -180.0 || bounds.east >= 180.0;
        let [low, _, high, _] = if crosses { Bounds::WORLD } else { bounds }.corners();
        let key = Key::new(low);
        let (hook, depth) = self.descend(None, 0, key, key.shared_depth(Key::new(high)));
        (self.link(hook), key.quad(depth))
    }

    #[inline]
    fn place(&self, slot: u32) -> Place {
        match self.places.get(slot as usize) {
            Some(&place) if place != Place::NOWHERE => place,
            _ => vacant(slot),
        }
    }

    #[inline]
    fn link(&self, hook: Hook) -> Link {
        hook.map_or(self.root, |(branch, quadrant)| {
            self.branches.items[branch][quadrant]
        })
    }

    fn set_link(&mut self, hook: Hook, link: Link) {
        *hook.map_or(&mut self.root, |(branch, quadrant)| {
            &mut self.branches.items[branch][quadrant]
        }) = link;
    }

    /// Follows `key` from `hook`, which is at `depth`, as far as `depth_max` or the last branch.
    #[inline]
    fn descend(&self, mut hook: Hook, mut depth: u8, key: Key, depth_max: u8) -> (Hook, u8) {
        let mut link = self.link(hook);
        while depth < depth_max
            && let Node::Branch(branch) = link.node()
        {
            let quadrant = key.quadrant(depth);
            link = self.branches.items[branch][quadrant];
            hook = Some((branch, quadrant));
            depth += 1;
        }
        (hook, depth)
    }

    /// Stores an object somewhere below `hook`.
    fn attach(&mut self, hook: Hook, depth: u8, slot: u32, point: Point) {
        let (hook, depth) = self.descend(hook, depth, Key::new(point), DEPTH_MAX);
        let id = match self.link(hook).node() {
            Node::Leaf(id) => id,
            _ => self.leaves.allocate(),
        };
        let leaf = &mut self.leaves.items[id];
        if leaf.len == LEAF_MAX && depth < DEPTH_MAX {
            let branch = Link::branch(self.branches.allocate());
            self.set_link(hook, branch);
            self.dissolve(id, hook, depth);
            return self.attach(hook, depth, slot, point);
        }
        if leaf.len.is_multiple_of(LANES) {
            self.spilled_bytes -= leaf.spilled_bytes();
            leaf.blocks.push(self.blocks.allocate(depth));
            self.spilled_bytes += leaf.spilled_bytes();
        }
        let place = leaf.place(leaf.len);
        leaf.len += 1;
        let link = Link::leaf(id, leaf.blocks.len());
        self.set_link(hook, link);
        self.blocks.set(place, slot, point);
        self.places[slot as usize] = place;
    }

    /// Frees a leaf that nothing links to, and stores its objects again below `hook`.
    fn dissolve(&mut self, id: usize, hook: Hook, depth: u8) {
        let leaf = self.leaves.take(id);
        self.spilled_bytes -= leaf.spilled_bytes();
        for (first, &id) in (0..).step_by(LANES).zip(&leaf.blocks) {
            let block = self.blocks.block(id).clone();
            self.blocks.release(id);
            for lane in 0..LANES.min(leaf.len - first) {
                let (slot, point) = block.get(lane);
                self.attach(hook, depth, slot, point);
            }
        }
    }

    /// Takes the object at `place` out of its leaf, which is below `hook`.
    fn detach(&mut self, hook: Hook, depth: u8, place: Place, key: Key) {
        let (hook, depth) = self.descend(hook, depth, key, DEPTH_MAX);
        let Node::Leaf(id) = self.link(hook).node() else {
            unreachable!("an object has no leaf")
        };
        let leaf = &mut self.leaves.items[id];
        leaf.len -= 1;
        let last = leaf.place(leaf.len);
        if last != place {
            let (slot, point) = self.blocks.get(last);
            self.blocks.set(place, slot, point);
            self.places[slot as usize] = place;
        }
        self.blocks.vacate(last);
        if leaf.len.is_multiple_of(LANES) {
            leaf.blocks.pop();
            self.blocks.release(last.block());
            if let blocks @ 1.. = leaf.blocks.len() {
                self.set_link(hook, Link::leaf(id, blocks));
            } else {
                self.set_link(hook, Link::EMPTY);
                self.dissolve(id, hook, depth);
            }
            self.merge(hook, depth, key);
        }
    }

    /// Turns the branches above `hook` into a leaf for as long as they hold little.
    fn merge(&mut self, mut hook: Hook, mut depth: u8, key: Key) {
        while let Some((branch, _)) = hook {
            let sizes = self.branches.items[branch].map(|link| match link.node() {
                Node::Empty => 0,
                Node::Leaf(id) => self.leaves.items[id].len,
                Node::Branch(_) => LEAF_MAX,
            });
            if sizes.iter().sum::<usize>() > LEAF_MAX / 2 {
                return;
            }
            (hook, depth) = self.descend(None, 0, key, depth - 1);
            self.set_link(hook, Link::EMPTY);
            for link in self.branches.take(branch) {
                if let Node::Leaf(id) = link.node() {
                    self.dissolve(id, hook, depth);
                }
            }
        }
    }
}

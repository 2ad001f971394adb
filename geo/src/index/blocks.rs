//! Where coordinates live: blocks of eight objects, each as wide as a vector register.
//!
//! All blocks are one size and come from one pool, so moving objects fragment nothing. The pool
//! grows by pages and never copies more than one.

use super::{heap_bytes, reserve};
use crate::Point;

pub(super) const LANES: usize = 8;
const PAGE_BLOCKS: usize = 256;

/// A spare lane has a latitude of NaN, which fails every comparison, so scans need no lengths.
#[derive(Clone)]
#[repr(C, align(32))]
pub(super) struct Block {
    pub lats: [f64; LANES],
    pub lons: [f64; LANES],
    pub slots: [u32; LANES],
}

impl Block {
    const SPARE: Block = Block {
        lats: [f64::NAN; LANES],
        lons: [0.0; LANES],
        slots: [0; LANES],
    };

    #[inline(always)]
    pub fn get(&self, lane: usize) -> (u32, Point) {
        (
            self.slots[lane],
            Point {
                lat: self.lats[lane],
                lon: self.lons[lane],
            },
        )
    }
}

/// One lane of one block.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Place(u32);

impl Place {
    pub const NOWHERE: Place = Place(u32::MAX);

    pub fn new(block: u32, lane: usize) -> Place {
        Place(block * LANES as u32 + lane as u32)
    }

    #[inline]
    pub fn block(self) -> u32 {
        self.0 / LANES as u32
    }

    #[inline]
    fn lane(self) -> usize {
        self.0 as usize % LANES
    }
}

#[derive(Clone, Default)]
pub(super) struct Blocks {
    pages: Vec<Vec<Block>>,
    /// The depth of the leaf that each block belongs to.
    depths: Vec<u8>,
    free: Vec<u32>,
}

impl Blocks {
    pub fn allocate(&mut self, depth: u8) -> u32 {
        if let Some(id) = self.free.pop() {
            self.depths[id as usize] = depth;
            *self.block_mut(id) = Block::SPARE;
            return id;
        }
        let id = self.depths.len();
        assert!(id < u32::MAX as usize / LANES, "the index is full");
        if id.is_multiple_of(PAGE_BLOCKS) {
            self.pages
                .push(Vec::with_capacity(if id == 0 { 0 } else { PAGE_BLOCKS }));
        }
        let page = &mut self.pages[id / PAGE_BLOCKS];
        if page.len() == page.capacity() {
            page.reserve_exact((page.len() / 4 + 1).min(PAGE_BLOCKS - page.len()));
        }
        page.push(Block::SPARE);
        reserve(&mut self.depths, id + 1);
        self.depths.push(depth);
        id as u32
    }

    pub fn release(&mut self, id: u32) {
        self.free.push(id);
    }

    #[inline]
    pub fn block(&self, id: u32) -> &Block {
        &self.pages[id as usize / PAGE_BLOCKS][id as usize % PAGE_BLOCKS]
    }

    #[inline]
    fn block_mut(&mut self, id: u32) -> &mut Block {
        &mut self.pages[id as usize / PAGE_BLOCKS][id as usize % PAGE_BLOCKS]
    }

    pub fn vacate(&mut self, place: Place) {
        self.block_mut(place.block()).lats[place.lane()] = f64::NAN;
    }

    #[inline]
    pub fn depth(&self, place: Place) -> u8 {
        self.depths[place.block() as usize]
    }

    #[inline]
    pub fn get(&self, place: Place) -> (u32, Point) {
        self.block(place.block()).get(place.lane())
    }

    #[inline]
    pub fn set(&mut self, place: Place, slot: u32, point: Point) {
        self.set_point(place, point).slots[place.lane()] = slot;
    }

    #[inline]
    pub fn set_point(&mut self, place: Place, point: Point) -> &mut Block {
        let block = self.block_mut(place.block());
        block.lats[place.lane()] = point.lat;
        block.lons[place.lane()] = point.lon;
        block
    }

    pub fn memory_bytes(&self) -> usize {
        // Every page but the last is full.
        let pages = self.pages.split_last().map_or(0, |(last, full)| {
            full.len() * PAGE_BLOCKS * size_of::<Block>() + heap_bytes(last)
        });
        pages + heap_bytes(&self.pages) + heap_bytes(&self.depths) + heap_bytes(&self.free)
    }
}

//! The squares of the quadtree.
//!
//! The root runs from -256° to 256° on both axes. That wastes a level, but every edge is then a
//! power of two, so no rounding can put a point outside the square that holds it.

use crate::{Point, bounds::Bounds};

/// Squares this deep are 1.3 cm across. They are never divided, however many objects they hold.
pub(super) const DEPTH_MAX: u8 = 32;
const STEPS_PER_DEGREE: f64 = (1u32 << 23) as f64;

/// The deepest square of a point. Each bit, from the top, chooses a half.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    x: u32,
    y: u32,
}

impl Key {
    #[inline]
    pub fn new(point: Point) -> Key {
        let step = |degrees: f64| {
            let steps = degrees * STEPS_PER_DEGREE;
            let floor = steps as i32 - i32::from(f64::from(steps as i32) > steps);
            floor as u32 ^ 1 << 31
        };
        Key {
            x: step(point.lon),
            y: step(point.lat),
        }
    }

    /// Which child of its square at `depth` holds the point.
    #[inline]
    pub fn quadrant(self, depth: u8) -> usize {
        (self.x << depth >> 31 | self.y << depth >> 31 << 1) as usize
    }

    /// Its quadrant at each depth, two bits each from the top, so that paths order as the tree does.
    #[inline]
    pub fn path(self) -> u64 {
        let step = |bits: u64, width: u32| (bits | bits << width) & (u64::MAX / ((1 << width) + 1));
        let spread = |half: u32| step(step(step(step(step(half.into(), 16), 8), 4), 2), 1);
        spread(self.x) | spread(self.y) << 1
    }

    /// The depth of the smallest square that holds both.
    #[inline]
    pub fn shared_depth(self, other: Key) -> u8 {
        ((self.x ^ other.x) | (self.y ^ other.y)).leading_zeros() as u8
    }

    #[inline]
    pub fn quad(self, depth: u8) -> Quad {
        let kept = !((u64::from(u32::MAX) >> depth) as u32);
        Quad {
            corner: Key {
                x: self.x & kept,
                y: self.y & kept,
            },
            depth,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Quad {
    corner: Key,
    pub depth: u8,
}

impl Quad {
    #[inline(always)]
    pub fn child(self, quadrant: usize) -> Quad {
        let half = 1 << 31 >> self.depth;
        let corner = Key {
            x: self.corner.x + half * (quadrant as u32 & 1),
            y: self.corner.y + half * (quadrant as u32 >> 1),
        };
        Quad {
            corner,
            depth: self.depth + 1,
        }
    }

    /// The west and south edges and the length of a side, in degrees.
    #[inline(always)]
    pub fn extent(self) -> (f64, f64, f64) {
        let degrees = |step: u32| f64::from((step ^ 1 << 31) as i32) / STEPS_PER_DEGREE;
        let size = (1i64 << 32 >> self.depth) as f64 / STEPS_PER_DEGREE;
        (degrees(self.corner.x), degrees(self.corner.y), size)
    }

    /// The part of the square that lies on Earth.
    #[inline(always)]
    pub fn bounds(self) -> Bounds {
        let (west, south, size) = self.extent();
        Bounds {
            west: west.max(-180.0),
            south: south.max(-90.0),
            east: (west + size).min(180.0),
            north: (south + size).min(90.0),
        }
    }
}

//! Geohashes as integers, so that routing allocates nothing.
//!
//! A cell owns its south and west edges. The last row and column also own latitude 90 and
//! longitude 180.

use std::fmt::{self, Write};

use crate::{Point, bounds::Bounds};

pub(crate) const LENGTH_MAX: u8 = 12;
const ALPHABET: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
/// The columns, and the rows, of the finest grid.
const STEPS: u32 = 1 << 30;

/// Five bits per character from the top, and the length in the lowest four.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Geohash(u64);

impl Geohash {
    #[inline]
    pub fn at(point: Point, length: u8) -> Geohash {
        Geohash::from_steps(step(point.lon, 180.0), step(point.lat, 90.0), length)
    }

    #[inline]
    fn from_steps(column: u32, row: u32, length: u8) -> Geohash {
        let bits = (spread(column) << 1 | spread(row)) << 4;
        Geohash(bits & !(u64::MAX >> (5 * length)) | u64::from(length))
    }

    /// Every cell of this length that holds a point of `bounds`, and how many there are.
    pub fn covering(bounds: &Bounds, length: u8) -> (u64, impl Iterator<Item = Geohash> + use<>) {
        let (width, height) = size(length);
        let columns = step(bounds.west, 180.0) / width..step(bounds.east, 180.0) / width + 1;
        let rows = step(bounds.south, 90.0) / height..step(bounds.north, 90.0) / height + 1;
        let count = columns.len() as u64 * rows.len() as u64;
        let cells = rows.flat_map(move |row| {
            columns
                .clone()
                .map(move |column| Geohash::from_steps(column * width, row * height, length))
        });
        (count, cells)
    }

    pub fn from_bits(bits: u64) -> Option<Geohash> {
        let length = Geohash(bits).length();
        ((1..=LENGTH_MAX).contains(&length) && (bits & !15) << (5 * length) == 0)
            .then_some(Geohash(bits))
    }

    pub fn parse(text: &str) -> Option<Geohash> {
        if !(1..=usize::from(LENGTH_MAX)).contains(&text.len()) {
            return None;
        }
        let mut bits = text.len() as u64;
        for (at, letter) in text.bytes().enumerate() {
            let digit = ALPHABET
                .iter()
                .position(|known| *known == letter.to_ascii_lowercase())?;
            bits |= (digit as u64) << (59 - 5 * at);
        }
        Some(Geohash(bits))
    }

    pub fn bits(self) -> u64 {
        self.0
    }

    pub fn length(self) -> u8 {
        (self.0 & 15) as u8
    }

    pub fn bounds(self) -> Bounds {
        let (column, row) = (gather(self.0 >> 5), gather(self.0 >> 4));
        let (width, height) = size(self.length());
        Bounds {
            west: edge(column, 180.0),
            south: edge(row, 90.0),
            east: edge(column + width, 180.0),
            north: edge(row + height, 90.0),
        }
    }
}

impl fmt::Display for Geohash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (0..self.length()).try_for_each(|at| {
            f.write_char(ALPHABET[(self.0 >> (59 - 5 * at)) as usize & 31].into())
        })
    }
}

/// A cell's width and height in steps.
fn size(length: u8) -> (u32, u32) {
    let bits = 5 * u32::from(length);
    (STEPS >> bits.div_ceil(2), STEPS >> (bits / 2))
}

/// Where a step begins on an axis from `-limit` to `limit`. No rounding occurs.
#[inline]
fn edge(step: u32, limit: f64) -> f64 {
    f64::from(step) * (2.0 * limit / f64::from(STEPS)) - limit
}

#[inline]
fn step(degrees: f64, limit: f64) -> u32 {
    let guess = (((degrees + limit) / (2.0 * limit) * f64::from(STEPS)) as u32).min(STEPS - 1);
    // Rounding can carry a point just short of an edge onto it.
    guess - u32::from(edge(guess, limit) > degrees)
}

const MASKS: [u64; 6] = [
    0x5555_5555_5555_5555,
    0x3333_3333_3333_3333,
    0x0f0f_0f0f_0f0f_0f0f,
    0x00ff_00ff_00ff_00ff,
    0x0000_ffff_0000_ffff,
    0x0000_0000_ffff_ffff,
];

/// Moves bit `n` to bit `2n`.
#[inline]
fn spread(bits: u32) -> u64 {
    (0..5).rev().fold(bits.into(), |bits: u64, round| {
        (bits | bits << (1 << round)) & MASKS[round]
    })
}

/// Moves bit `2n` to bit `n`.
fn gather(bits: u64) -> u32 {
    (0..5).fold(bits & MASKS[0], |bits, round| {
        (bits | bits >> (1 << round)) & MASKS[round + 1]
    }) as u32
}

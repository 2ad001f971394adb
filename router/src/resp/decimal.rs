//! Writes distances, coordinates and scores digit for digit as Valkey does.
//!
//! For the first two, the standard formatter would take most of a search's time.

/// A number being written out.
pub struct Decimal {
    pub bytes: [u8; 32],
    pub len: usize,
}

impl Decimal {
    const EMPTY: Self = Self {
        bytes: [0; 32],
        len: 0,
    };

    /// A distance of less than 10^11, with exactly 4 decimals.
    #[inline(always)]
    pub fn distance(distance: f64) -> Self {
        // Adding 2^52 rounds to the nearest even, and leaves the integer in the low bits.
        const ROUNDER: f64 = (1u64 << 52) as f64;
        let scaled = (distance * 1e4 + ROUNDER).to_bits() - ROUNDER.to_bits();
        let mut text = Self::EMPTY;
        text.push_whole(scaled / 10_000);
        text.push(*b".");
        text.push(four_digits((scaled % 10_000) as u32));
        text
    }

    /// The exact value rounded to 17 decimals, without trailing zeros.
    #[inline]
    pub fn degrees(degrees: f64) -> Self {
        // The value is `mantissa / 2^shift`. Past a shift of 127 it rounds to 0 all the same.
        let bits = degrees.abs().to_bits();
        let mantissa = u128::from(bits & ((1 << 52) - 1) | 1 << 52);
        let shift = (1075 - (bits >> 52)).min(127);
        let below_point = (1u128 << shift) - 1;
        let scaled = u128::from((mantissa & below_point) as u64) * 10u128.pow(17);
        let to_even = (scaled >> shift) & 1;
        let decimals = ((scaled + (below_point >> 1) + to_even) >> shift) as u64;
        let whole = (mantissa >> shift) as u64;

        let mut text = Self::EMPTY;
        if degrees < 0.0 && (whole, decimals) != (0, 0) {
            text.push(*b"-");
        }
        text.push_whole(whole);
        if decimals != 0 {
            let (high, low) = (decimals / 100_000_000, decimals % 100_000_000);
            text.push([b'.', b'0' + (high / 100_000_000) as u8]);
            for eight in [(high % 100_000_000) as u32, low as u32] {
                text.push(four_digits(eight / 10_000));
                text.push(four_digits(eight % 10_000));
            }
            while text.bytes[text.len - 1] == b'0' {
                text.len -= 1;
            }
        }
        text
    }

    #[inline(always)]
    fn push_whole(&mut self, value: u64) {
        if value >= 10_000 {
            let mut digits = itoa::Buffer::new();
            return digits
                .format(value)
                .bytes()
                .for_each(|digit| self.push([digit]));
        }
        let zeros = [10, 100, 1000].map(|bound| usize::from(value < bound));
        let zeros = zeros[0] + zeros[1] + zeros[2];
        self.push((u32::from_le_bytes(four_digits(value as u32)) >> (8 * zeros)).to_le_bytes());
        self.len -= zeros;
    }

    #[inline(always)]
    pub fn push<const N: usize>(&mut self, bytes: [u8; N]) {
        self.bytes[self.len..self.len + N].copy_from_slice(&bytes);
        self.len += N;
    }
}

/// Writes 0 to 9999 with leading zeros, both pairs of digits at once.
#[inline(always)]
fn four_digits(value: u32) -> [u8; 4] {
    let pairs = (value / 100) | (value % 100) << 16;
    let tens = ((pairs * 103) >> 10) & 0x000f_000f;
    (tens | (pairs - 10 * tens) << 8 | 0x3030_3030).to_le_bytes()
}

/// The shortest text that reads back as the score. Valkey gives it an exponent if it has over six
/// decimals and is at least four powers of ten away from 1.
pub fn score_text(score: f64) -> String {
    let plain = score.to_string();
    let decimals = plain
        .split_once('.')
        .map_or(0, |(_, decimals)| decimals.len());
    match score.abs() {
        ..1e-3 if decimals > 6 => format!("{score:e}"),
        1e4.. if decimals > 6 => format!("{score:e}").replace('e', "e+"),
        _ => plain,
    }
}

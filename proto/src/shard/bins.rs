//! Adds up counts per cell and group, on a shard and again on the router.

use foldhash::HashMap;
use nearby_geo::Cell;

use crate::model::{Bin, ValueRef, limits::BINS_MAX};

/// Counts under construction. It takes no new bins past [`BINS_MAX`].
#[derive(Debug, Default)]
pub struct Bins<'a> {
    counts: HashMap<BinKey<'a>, u64>,
    /// Neighbouring objects mostly share a bin, so a run of them costs one lookup.
    run: Option<(BinKey<'a>, u64)>,
    overflowed: bool,
}

type BinKey<'a> = (Option<Cell>, Option<Group<'a>>);

/// A value that can be hashed and ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Group<'a> {
    Bool(bool),
    Number(u64),
    Text(&'a str),
}

impl<'a> Bins<'a> {
    #[inline]
    pub fn add(&mut self, cell: Option<Cell>, group: Option<ValueRef<'a>>, count: u64) {
        let key = (cell, group.map(Group::from));
        match &mut self.run {
            Some((running, total)) if *running == key => *total += count,
            _ => {
                self.end_run();
                self.run = Some((key, count));
            }
        }
    }

    /// The bins that are not empty, by cell and then group, or `None` if there are too many.
    pub fn finish(mut self) -> Option<Vec<Bin>> {
        self.end_run();
        if self.overflowed {
            return None;
        }
        let mut counts: Vec<_> = self.counts.into_iter().filter(|bin| bin.1 > 0).collect();
        counts.sort_unstable_by_key(|&((cell, group), _)| (cell, group.map(Group::rank)));
        let bins = counts.into_iter().map(|((cell, group), count)| Bin {
            cell,
            group: group.map(|group| ValueRef::from(group).to_value()),
            count,
        });
        Some(bins.collect())
    }

    fn end_run(&mut self) {
        if let Some((key, count)) = self.run.take()
            && !self.overflowed
        {
            *self.counts.entry(key).or_default() += count;
            self.overflowed = self.counts.len() > BINS_MAX;
        }
    }
}

impl<'a> Group<'a> {
    /// Bools, then numbers, then texts, each in its own order.
    fn rank(self) -> (u8, u64, &'a str) {
        match self {
            Self::Bool(value) => (0, value.into(), ""),
            Self::Number(bits) if bits >> 63 == 1 => (1, !bits, ""),
            Self::Number(bits) => (1, bits | 1 << 63, ""),
            Self::Text(text) => (2, 0, text),
        }
    }
}

impl<'a> From<ValueRef<'a>> for Group<'a> {
    #[inline]
    fn from(value: ValueRef<'a>) -> Self {
        match value {
            ValueRef::Bool(value) => Self::Bool(value),
            // Adding 0 turns -0 into 0.
            ValueRef::Number(value) => Self::Number((value + 0.0).to_bits()),
            ValueRef::Text(text) => Self::Text(text),
        }
    }
}

impl<'a> From<Group<'a>> for ValueRef<'a> {
    fn from(group: Group<'a>) -> Self {
        match group {
            Group::Bool(value) => Self::Bool(value),
            Group::Number(bits) => Self::Number(f64::from_bits(bits)),
            Group::Text(text) => Self::Text(text),
        }
    }
}

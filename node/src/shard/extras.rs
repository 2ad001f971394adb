//! The fields that most objects lack, by slot. A collection pays for each only once it is used.

use std::{collections::BTreeSet, mem, num::NonZeroU64};

use nearby_proto::model::{Attributes, Object};

#[derive(Default)]
pub struct Extras {
    attributes: Column<Attributes>,
    observed: Column<Time>,
    expires: Column<Time>,
    scores: Column<Option<f64>>,
    /// Each expiry and its slot.
    by_expiry: BTreeSet<(u64, u32)>,
    attribute_bytes: usize,
}

/// Holds the default beyond its end.
#[derive(Default)]
struct Column<T>(Vec<T>);

/// An optional time in 8 bytes.
#[derive(Clone, Copy, Default, PartialEq)]
struct Time(Option<NonZeroU64>);

impl Extras {
    #[inline]
    pub fn are_needed_by(object: &Object) -> bool {
        !object.attributes.is_empty()
            || object.observed_at_ms.is_some()
            || object.expires_at_ms.is_some()
            || object.score.is_some()
    }

    #[inline]
    pub fn attributes(&self, slot: u32) -> Option<&Attributes> {
        self.attributes.get(slot)
    }

    #[inline]
    pub fn expires_at_ms(&self, slot: u32) -> Option<u64> {
        self.expires.get(slot)?.ms()
    }

    /// The expiries and their slots, earliest first.
    pub fn expiries(&self) -> impl Iterator<Item = (u64, u32)> {
        self.by_expiry.iter().copied()
    }

    /// Fills in the object's optional fields.
    #[inline]
    pub fn read(&self, slot: u32, object: &mut Object) {
        object.attributes = self.attributes(slot).cloned().unwrap_or_default();
        object.observed_at_ms = self.observed.get(slot).and_then(|time| time.ms());
        object.expires_at_ms = self.expires_at_ms(slot);
        object.score = self.scores.get(slot).copied().flatten();
    }

    #[inline]
    pub fn write(&mut self, slot: u32, object: &Object) {
        self.observed.set(slot, Time::new(object.observed_at_ms));
        self.scores.set(slot, object.score);
        self.attribute_bytes += object.attributes.bytes().len();
        let former = self.attributes.set(slot, object.attributes.clone());
        self.attribute_bytes -= former.bytes().len();

        let expiry = Time::new(object.expires_at_ms);
        let former = self.expires.set(slot, expiry);
        if former != expiry {
            if let Some(at_ms) = former.ms() {
                self.by_expiry.remove(&(at_ms, slot));
            }
            self.by_expiry
                .extend(expiry.ms().map(|at_ms| (at_ms, slot)));
        }
    }

    /// Forgets the last slot.
    pub fn pop(&mut self, slot: u32) {
        self.observed.pop(slot);
        self.scores.pop(slot);
        self.attribute_bytes -= self.attributes.pop(slot).bytes().len();
        if let Some(at_ms) = self.expires.pop(slot).ms() {
            self.by_expiry.remove(&(at_ms, slot));
        }
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + size_of_val(&self.attributes.0[..])
            + size_of_val(&self.observed.0[..])
            + size_of_val(&self.expires.0[..])
            + size_of_val(&self.scores.0[..])
            + self.by_expiry.len() * size_of::<(u64, u32)>()
            + self.attribute_bytes
    }
}

impl<T: Default + PartialEq> Column<T> {
    #[inline]
    fn get(&self, slot: u32) -> Option<&T> {
        self.0.get(slot as usize)
    }

    /// Returns what was there.
    #[inline]
    fn set(&mut self, slot: u32, value: T) -> T {
        let at = slot as usize;
        if at >= self.0.len() {
            if value == T::default() {
                return value;
            }
            self.0.resize_with(at + 1, T::default);
        }
        mem::replace(&mut self.0[at], value)
    }

    fn pop(&mut self, slot: u32) -> T {
        if slot as usize >= self.0.len() {
            return T::default();
        }
        let value = self.0.pop().unwrap_or_default();
        shrink_if_sparse(&mut self.0);
        value
    }
}

impl Time {
    #[inline]
    fn new(ms: Option<u64>) -> Self {
        Self(ms.map(|ms| NonZeroU64::MIN.saturating_add(ms)))
    }

    #[inline]
    fn ms(self) -> Option<u64> {
        self.0.map(|ms| ms.get() - 1)
    }
}

/// Gives memory back, seldom enough that removals stay cheap.
pub fn shrink_if_sparse<T>(items: &mut Vec<T>) {
    if items.len() < items.capacity() / 4 {
        items.shrink_to(2 * items.len());
    }
}

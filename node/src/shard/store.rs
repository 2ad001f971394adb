//! The objects of one collection that one shard owns.
//!
//! Slots are dense: a removal moves the last object into the gap. They depend on the log alone, so
//! they are the same on every replica.

use std::{hint::black_box, ops::Range};

use hashbrown::HashTable;
use nearby_geo::Index;
use nearby_proto::{
    map::{Fingerprint, Homes},
    model::{Attributes, Id, Object},
};

use super::{
    extras::{Extras, shrink_if_sparse},
    past::{Past, Pasts},
};

static NO_ATTRIBUTES: Attributes = Attributes::EMPTY;

pub struct Store {
    seed: u64,
    rows: Vec<Row>,
    slots: HashTable<u32>,
    index: Index,
    extras: Option<Box<Extras>>,
    id_heap_bytes: usize,
    pasts: Pasts,
}

pub struct Row {
    pub id: Id,
    pub written_at_ms: u64,
}

impl Store {
    /// The most ids that [`Store::find_each`] takes.
    pub const LOOKAHEAD: usize = 32;

    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            rows: Vec::new(),
            slots: HashTable::new(),
            index: Index::default(),
            extras: None,
            id_heap_bytes: 0,
            pasts: Pasts::default(),
        }
    }

    /// Those that have expired included.
    #[inline]
    pub fn len(&self) -> u32 {
        self.rows.len() as u32
    }

    #[inline]
    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn settle(&mut self) {
        self.index.settle();
    }

    #[inline]
    pub fn fingerprint(&self, id: &Id) -> Fingerprint {
        Homes::seeded(self.seed, id)
    }

    #[inline]
    pub fn find(&self, id: &Id) -> Option<u32> {
        let is_it = |&slot: &u32| self.row(slot).id == *id;
        self.slots.find(hash(self.seed, id), is_it).copied()
    }

    /// Finds several ids. Each step is taken for all before the next, so their cache misses overlap.
    #[inline]
    pub fn find_each<'a>(
        &self,
        ids: impl Iterator<Item = &'a Id> + Clone,
    ) -> [Option<u32>; Self::LOOKAHEAD] {
        let mut slots = [None; Self::LOOKAHEAD];
        for (slot, id) in slots.iter_mut().zip(ids.clone()) {
            *slot = self.slots.iter_hash(hash(self.seed, id)).next().copied();
        }
        for &slot in slots.iter().flatten() {
            black_box((self.row(slot).written_at_ms, self.index.position(slot)));
        }
        for (slot, id) in slots.iter_mut().zip(ids) {
            if slot.is_some_and(|likely| self.row(likely).id != *id) {
                *slot = self.find(id);
            }
        }
        slots
    }

    /// Reads what inserting these objects will, with the cache misses overlapping.
    pub fn warm<'a>(&self, objects: impl Iterator<Item = &'a Object> + Clone) {
        for object in objects.clone() {
            self.warm_slots(hash(self.seed, &object.id));
        }
        self.index.warm(objects.map(|object| object.point));
    }

    pub fn find_all(&self, fingerprint: Fingerprint) -> impl Iterator<Item = u32> {
        let alike = self.slots.iter_hash(spread(fingerprint)).copied();
        alike.filter(move |&slot| self.fingerprint(&self.row(slot).id) == fingerprint)
    }

    #[inline]
    pub fn row(&self, slot: u32) -> &Row {
        &self.rows[slot as usize]
    }

    #[inline]
    pub fn attributes(&self, slot: u32) -> &Attributes {
        let extras = self.extras.as_ref();
        let attributes = extras.and_then(|extras| extras.attributes(slot));
        attributes.unwrap_or(&NO_ATTRIBUTES)
    }

    #[inline]
    pub fn is_expired(&self, slot: u32, now_ms: u64) -> bool {
        let expiry = self.extras.as_ref().and_then(|e| e.expires_at_ms(slot));
        expiry.is_some_and(|at_ms| at_ms <= now_ms)
    }

    /// The earliest expiry, and its slot.
    #[inline]
    pub fn first_expiry(&self) -> Option<(u64, u32)> {
        self.extras.as_ref()?.expiries().next()
    }

    #[inline]
    pub fn has_expired(&self, now_ms: u64) -> bool {
        self.first_expiry().is_some_and(|first| first.0 <= now_ms)
    }

    pub fn has_live(&self, now_ms: u64) -> bool {
        (0..self.len()).any(|slot| !self.is_expired(slot, now_ms))
    }

    #[inline]
    pub fn object(&self, slot: u32) -> Object {
        let row = self.row(slot);
        let mut object = Object::new(row.id.clone(), self.index.position(slot), row.written_at_ms);
        if let Some(extras) = &self.extras {
            extras.read(slot, &mut object);
        }
        object
    }

    /// In order of slot.
    pub fn objects(&self) -> impl Iterator<Item = Object> {
        (0..self.len()).map(|slot| self.object(slot))
    }

    /// The objects as they are now, to be read later.
    pub fn past(&self) -> Past {
        self.pasts.open(self.len())
    }

    /// The id must be new.
    pub fn insert(&mut self, object: Object) {
        self.index.insert(self.len(), object.point);
        self.add_row(object);
    }

    /// Adds saved objects. Searches are slow until the store has [settled](Self::settle).
    pub fn load(&mut self, objects: Vec<Object>) {
        self.warm(objects.iter());
        for object in objects {
            self.index.append(object.point);
            self.add_row(object);
        }
    }

    fn add_row(&mut self, object: Object) {
        let slot = self.len();
        self.write_extras(slot, &object);
        self.id_heap_bytes += object.id.heap_bytes();
        self.rows.push(Row {
            id: object.id,
            written_at_ms: object.written_at_ms,
        });
        if self.slots.len() == self.slots.capacity() {
            self.rebuild_slots(self.rows.len() * 3 / 2);
        } else {
            self.enter(slot, hash(self.seed, &self.row(slot).id));
        }
    }

    /// The slot must hold the same id.
    #[inline]
    pub fn update(&mut self, slot: u32, object: &Object) {
        self.before_changing(slot..slot + 1);
        self.rows[slot as usize].written_at_ms = object.written_at_ms;
        self.index.update(slot, object.point);
        self.write_extras(slot, object);
    }

    pub fn remove(&mut self, slot: u32) {
        let last = self.len() - 1;
        self.before_changing(slot..slot + 1);
        self.before_changing(last..last + 1);
        self.entry(slot).remove();
        if slot != last {
            *self.entry(last).get_mut() = slot;
            let moved = self.object(last);
            self.update(slot, &moved);
        }
        self.index.remove(last);
        if let Some(extras) = &mut self.extras {
            extras.pop(last);
        }
        self.id_heap_bytes -= self.rows.swap_remove(slot as usize).id.heap_bytes();

        shrink_if_sparse(&mut self.rows);
        if self.slots.len() < self.slots.capacity() / 8 {
            self.rebuild_slots(self.rows.len());
        }
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + size_of_val(&self.rows[..])
            + self.slots.allocation_size()
            + self.index.memory_bytes()
            + self.extras.as_ref().map_or(0, |e| e.memory_bytes())
            + self.id_heap_bytes
    }

    #[inline]
    fn before_changing(&mut self, slots: Range<u32>) {
        if self.pasts.are_open() {
            self.pasts.keep(slots, |slot| self.object(slot));
        }
    }

    #[inline]
    fn write_extras(&mut self, slot: u32, object: &Object) {
        if self.extras.is_some() || Extras::are_needed_by(object) {
            self.extras.get_or_insert_default().write(slot, object);
        }
    }

    /// Reads the rows in order. The table would resize itself with a cache miss for each.
    fn rebuild_slots(&mut self, capacity: usize) {
        self.slots = HashTable::with_capacity(capacity);
        let mut hashes = Vec::new();
        for first in (0..self.len()).step_by(Self::LOOKAHEAD) {
            let rows = self.rows[first as usize..].iter().take(Self::LOOKAHEAD);
            hashes.extend(rows.map(|row| hash(self.seed, &row.id)));
            hashes.iter().for_each(|&hash| self.warm_slots(hash));
            for (slot, hash) in (first..).zip(hashes.drain(..)) {
                self.enter(slot, hash);
            }
        }
    }

    #[inline]
    fn warm_slots(&self, hash: u64) {
        black_box(self.slots.iter_hash(hash));
    }

    #[inline]
    fn enter(&mut self, slot: u32, its_hash: u64) {
        let rehash = |&slot: &u32| hash(self.seed, &self.rows[slot as usize].id);
        self.slots.insert_unique(its_hash, slot, rehash);
    }

    fn entry(&mut self, slot: u32) -> hashbrown::hash_table::OccupiedEntry<'_, u32> {
        let hash = hash(self.seed, &self.row(slot).id);
        let entry = self.slots.find_entry(hash, |&other| other == slot);
        entry.expect("every row is in the table")
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.before_changing(0..self.len());
    }
}

#[inline]
fn hash(seed: u64, id: &Id) -> u64 {
    spread(Homes::seeded(seed, id))
}

/// The table takes its tags from the top bits, which a fingerprint leaves empty.
#[inline]
fn spread(fingerprint: Fingerprint) -> u64 {
    fingerprint.0.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

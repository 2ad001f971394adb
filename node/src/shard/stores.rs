//! The objects that one shard owns, by collection.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use nearby_proto::{map::Homes, model::Id};

use super::store::Store;

pub struct Stores {
    homes: Homes,
    /// None is empty.
    by_name: BTreeMap<Id, Store>,
    /// Each store's earliest expiry.
    expiries: BTreeSet<(u64, Id)>,
}

impl Stores {
    pub fn new(homes: Homes) -> Self {
        Self {
            homes,
            by_name: BTreeMap::new(),
            expiries: BTreeSet::new(),
        }
    }

    pub fn settle(&mut self) {
        self.by_name.values_mut().for_each(Store::settle);
    }

    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    #[inline]
    pub fn get(&self, collection: &Id) -> Option<&Store> {
        self.by_name.get(collection)
    }

    /// In order of name.
    pub fn from(&self, first: Bound<&Id>) -> impl Iterator<Item = (&Id, &Store)> + use<'_> {
        self.by_name.range((first, Bound::Unbounded))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Id, &Store)> {
        self.by_name.iter()
    }

    /// The earliest expiry of any object, and its collection.
    pub fn first_expiry(&self) -> Option<&(u64, Id)> {
        self.expiries.first()
    }

    /// The only way to change a store's objects. One that is missing is made, and one left empty is dropped.
    #[inline]
    pub fn edit<T>(&mut self, collection: &Id, edit: impl FnOnce(&mut Store) -> T) -> T {
        let store = (self.by_name.entry(collection.clone()))
            .or_insert_with(|| Store::new(self.homes.seed(collection)));
        let expiry = |store: &Store| store.first_expiry().map(|first| first.0);
        let before = expiry(store);
        let result = edit(store);
        let after = expiry(store);
        if before != after {
            if let Some(at_ms) = before {
                self.expiries.remove(&(at_ms, collection.clone()));
            }
            (self.expiries).extend(after.map(|at_ms| (at_ms, collection.clone())));
        }
        if store.len() == 0 {
            self.by_name.remove(collection);
        }
        result
    }

    pub fn take(&mut self, collection: &Id) -> Store {
        let empty = Store::new(0);
        self.edit(collection, |store| std::mem::replace(store, empty))
    }
}

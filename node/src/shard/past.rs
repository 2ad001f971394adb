//! A store as it was when a checkpoint began, so that writes need not wait until it is saved.
//!
//! Before a store changes a slot that the checkpoint has yet to read, it leaves the old object here.

use std::{
    ops::Range,
    sync::{Arc, Weak},
};

use foldhash::HashMap;
use nearby_proto::model::Object;
use parking_lot::Mutex;

#[derive(Clone)]
pub struct Past(Arc<Mutex<Unread>>);

/// The pasts of one store that someone still holds.
#[derive(Default)]
pub struct Pasts(Mutex<Vec<Weak<Mutex<Unread>>>>);

struct Unread {
    slots: Range<u32>,
    changed: HashMap<u32, Object>,
}

impl Past {
    /// The objects of the next slots. `present` is asked for those that have not changed.
    pub fn read(&self, count: usize, present: impl Fn(u32) -> Object) -> Vec<Object> {
        let Unread { slots, changed } = &mut *self.0.lock();
        let object = |slot| changed.remove(&slot).unwrap_or_else(|| present(slot));
        slots.take(count).map(object).collect()
    }
}

impl Pasts {
    pub fn open(&self, len: u32) -> Past {
        let unread = Arc::new(Mutex::new(Unread {
            slots: 0..len,
            changed: HashMap::default(),
        }));
        let mut pasts = self.0.lock();
        pasts.retain(|past| past.strong_count() > 0);
        pasts.push(Arc::downgrade(&unread));
        Past(unread)
    }

    #[inline]
    pub fn are_open(&mut self) -> bool {
        !self.0.get_mut().is_empty()
    }

    /// Must be called before these slots change.
    pub fn keep(&self, slots: Range<u32>, present: impl Fn(u32) -> Object) {
        self.0.lock().retain(|past| {
            let Some(past) = past.upgrade() else {
                return false;
            };
            let unread = &mut *past.lock();
            for slot in slots.start.max(unread.slots.start)..slots.end.min(unread.slots.end) {
                unread.changed.entry(slot).or_insert_with(|| present(slot));
            }
            true
        });
    }
}

//! How much a shard holds and does, with samples from which hot cells can be told.

use std::sync::atomic::{AtomicU64, Ordering};

use nearby_geo::Point;
use nearby_proto::shard::Load;
use parking_lot::Mutex;

use super::Shard;

const OBJECT_SAMPLE_MAX: u64 = 1024;
const OPERATION_SAMPLE_MAX: usize = 256;
/// One operation in this many is sampled. A prime, so that no regular pattern hides in between.
const OPERATION_STRIDE: u64 = 31;

/// What one replica has served since it started.
#[derive(Default)]
pub struct Activity {
    operations: AtomicU64,
    sample: Mutex<Vec<Point>>,
    /// The handoffs that have ended at this home since they were last taken.
    handoffs: AtomicU64,
}

impl Activity {
    pub fn note_handoff(&self) {
        self.handoffs.fetch_add(1, Ordering::Relaxed);
    }

    pub fn take_handoffs(&self) -> u64 {
        self.handoffs.swap(0, Ordering::Relaxed)
    }

    /// Counts operations, and asks for the positions of a few.
    #[inline]
    pub fn note(&self, count: usize, position: impl Fn(usize) -> Option<Point>) {
        let first = self.operations.fetch_add(count as u64, Ordering::Relaxed);
        let mut number = first.next_multiple_of(OPERATION_STRIDE);
        while number < first + count as u64 {
            if let Some(point) = position((number - first) as usize) {
                let at = (number / OPERATION_STRIDE) as usize % OPERATION_SAMPLE_MAX;
                let mut sample = self.sample.lock();
                match sample.get_mut(at) {
                    Some(oldest) => *oldest = point,
                    None => sample.push(point),
                }
            }
            number += OPERATION_STRIDE;
        }
    }
}

impl Shard {
    pub(super) fn load_report(&self) -> Load {
        let stores = || self.stores.iter().map(|(_, store)| store);
        let directories = || self.home.directories.values();
        let objects = stores().map(|store| u64::from(store.len())).sum();
        let memory_bytes = stores().map(|store| store.memory_bytes()).sum::<usize>()
            + directories().map(|d| d.memory_bytes()).sum::<usize>()
            + self.memos.memory_bytes();
        let messages: usize = self.post.iter().map(|(_, _, outbox)| outbox.len()).sum();
        Load {
            objects,
            memory_bytes: memory_bytes as u64,
            home_entries: directories().map(|d| d.len() as u64).sum(),
            unsettled: (self.home.errands() + self.coordinator.orders().count() + messages) as u64,
            operations: self.activity.operations.load(Ordering::Relaxed),
            object_sample: self.object_sample(objects),
            operation_sample: self.activity.sample.lock().clone(),
        }
    }

    fn object_sample(&self, objects: u64) -> Vec<Point> {
        let size = objects.min(OBJECT_SAMPLE_MAX);
        let mut picks = (0..size).map(|n| n * objects / size).peekable();
        let (mut sample, mut first) = (Vec::new(), 0);
        for (_, store) in self.stores.iter() {
            let end = first + u64::from(store.len());
            while let Some(pick) = picks.next_if(|&pick| pick < end) {
                sample.push(store.index().position((pick - first) as u32));
            }
            first = end;
        }
        sample
    }
}

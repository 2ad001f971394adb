//! What makes it safe to send a batch of writes again.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Names a batch of writes. Shards apply each write of it at most once, provided that every
/// sending carries the same sender, sequence, deadline and writes, in the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    /// Drawn at random by each sending process.
    pub sender: u64,
    pub sequence: u64,
    /// In cluster time. Shards remember the batch until then, and refuse it afterwards.
    pub deadline_ms: u64,
    /// The sender has finished with every lower sequence, so shards may forget and refuse them.
    pub done_below: u64,
}

/// Numbers one process's batches.
#[derive(Clone, Debug)]
pub struct Sender {
    id: u64,
    window: Arc<Mutex<Window>>,
}

/// For each sequence from `first` on, whether it is finished. The first is not.
#[derive(Debug, Default)]
struct Window {
    first: u64,
    finished: VecDeque<bool>,
}

/// A batch in flight. Dropping it says that the batch will not be sent again.
#[derive(Debug)]
pub struct Ticket {
    pub attempt: Attempt,
    window: Arc<Mutex<Window>>,
}

impl Sender {
    /// Starts a batch that may be retried until `deadline_ms`.
    pub fn begin(&self, deadline_ms: u64) -> Ticket {
        let mut window = self.window.lock();
        let sequence = window.first + window.finished.len() as u64;
        window.finished.push_back(false);
        Ticket {
            attempt: Attempt {
                sender: self.id,
                sequence,
                deadline_ms,
                done_below: window.first,
            },
            window: self.window.clone(),
        }
    }
}

impl Default for Sender {
    fn default() -> Self {
        Self {
            id: rand::random(),
            window: Arc::default(),
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut window = self.window.lock();
        let at = (self.attempt.sequence - window.first) as usize;
        window.finished[at] = true;
        while window.finished.pop_front_if(|finished| *finished).is_some() {
            window.first += 1;
        }
    }
}

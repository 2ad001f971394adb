//! The one core behind every front end.
//!
//! [`Router`] decides whether a request may run, and `Core` runs it: it places writes
//! (`dispatch`), finds objects by id (`get`, `scan`), and scatters searches and counts over the
//! shards of an area (`search`, `tally`). It keeps nothing that a restart could lose.

mod collections;
mod dispatch;
mod gate;
mod get;
mod owners;
mod resolve;
mod round;
mod scan;
mod scatter;
mod search;
mod tally;
mod write;

use std::sync::{Arc, atomic::AtomicBool};

pub use gate::{InvalidTokens, Policy, Router, SlowLog, SlowRequest, Tokens};
use nearby_proto::{model::Sender, shard::Shards};

struct Core {
    shards: Arc<dyn Shards>,
    owners: owners::Owners,
    /// Numbers the batches whose callers do not retry them.
    sender: Sender,
    /// Whether the last long batch mostly created objects.
    is_loading: AtomicBool,
}

impl Core {
    fn new(shards: Arc<dyn Shards>) -> Self {
        Self {
            owners: owners::Owners::new(shards.map().homes()),
            shards,
            sender: Sender::default(),
            is_loading: AtomicBool::new(false),
        }
    }
}

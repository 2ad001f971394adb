//! Makes one batch of the small ones that are waiting at the same moment.
//!
//! A batch costs a message, a log entry on each shard and a place in its memory of attempts, so a
//! thousand callers with one write each should share one. Nothing waits for an earlier batch.

use std::{ops::Range, sync::Arc, time::Duration};

use nearby_proto::model::{Error, ErrorKind, Write};
use tokio::sync::{mpsc, oneshot};

use super::{Courier, Results, ledger::Ledger};
use crate::{link::gather, room::Room};

pub struct Small {
    writes: Vec<Write>,
    timeout: Duration,
    reply: oneshot::Sender<Results>,
}

#[derive(Default)]
struct Merged {
    writes: Vec<Write>,
    /// Those who still wait, and the places of their writes.
    callers: Vec<(Range<usize>, oneshot::Sender<Results>)>,
    room: Room,
}

pub async fn join(
    queue: &mpsc::UnboundedSender<Small>,
    writes: Vec<Write>,
    timeout: Duration,
) -> Results {
    let (count, (reply, results)) = (writes.len(), oneshot::channel());
    _ = queue.send(Small {
        writes,
        timeout,
        reply,
    });
    results.await.unwrap_or_else(|_| {
        let message = "outcome unknown: the runtime that made this client has stopped";
        vec![Err(Error::new(ErrorKind::OutcomeUnknown, message)); count]
    })
}

/// Runs until every client that shares the queue is dropped.
pub async fn run(courier: Arc<Courier>, mut queue: mpsc::UnboundedReceiver<Small>) {
    while let Some(first) = gather(&mut queue).await {
        let (mut merged, mut timeout) = (Merged::default(), first.timeout);
        let waiting = queue.len();
        let others = std::iter::from_fn(|| queue.try_recv().ok()).take(waiting);
        for small in [first].into_iter().chain(others) {
            let count = small.writes.len();
            let bytes = small.writes.iter().map(Write::size_bytes).sum();
            if small.timeout != timeout || !merged.room.take(count, bytes) {
                tokio::spawn(std::mem::take(&mut merged).deliver(courier.clone(), timeout));
                merged.room.take(count, bytes);
                timeout = small.timeout;
            }
            let start = merged.writes.len();
            merged.writes.extend(small.writes);
            merged.callers.push((start..start + count, small.reply));
        }
        tokio::spawn(merged.deliver(courier.clone(), timeout));
    }
}

impl Merged {
    async fn deliver(self, courier: Arc<Courier>, timeout: Duration) {
        let Self {
            writes,
            mut callers,
            ..
        } = self;
        // Those whose writes are settled need not wait while the others' are sent again.
        let release = |ledger: &Ledger| {
            for (places, reply) in std::mem::take(&mut callers) {
                match places.clone().map(|at| ledger.settled(at)).collect() {
                    Some(results) => _ = reply.send(results),
                    None => callers.push((places, reply)),
                }
            }
        };
        let results = courier.deliver(&writes, timeout, release).await;
        for (places, reply) in callers {
            _ = reply.send(results[places].to_vec());
        }
    }
}

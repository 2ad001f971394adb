//! The latest slow requests of one router. Entries hold no position, object id or attribute.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use nearby_proto::model::Id;
use parking_lot::Mutex;

use super::work::Work;

const ENTRIES_MAX: usize = 128;
/// Under overload everything is slow, and a line for each request would add to it.
const LINE_INTERVAL_MS: u64 = 1000;

pub struct SlowLog {
    threshold: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    newest_first: VecDeque<SlowRequest>,
    next_id: u64,
    next_line_at_ms: u64,
}

#[derive(Clone, Debug)]
pub struct SlowRequest {
    /// Rises by one for each slow request.
    pub id: u64,
    /// When it ended, in cluster time.
    pub at_ms: u64,
    pub took: Duration,
    /// The name of the token that made it.
    pub token: Arc<str>,
    work: Work,
    shard_calls: u32,
}

impl SlowLog {
    pub(super) fn new(threshold: Duration) -> Self {
        Self {
            threshold,
            state: Mutex::default(),
        }
    }

    #[inline]
    pub fn threshold(&self) -> Duration {
        self.threshold
    }

    /// Newest first.
    pub fn entries(&self) -> Vec<SlowRequest> {
        self.state.lock().newest_first.iter().cloned().collect()
    }

    pub fn clear(&self) {
        self.state.lock().newest_first.clear();
    }

    #[cold]
    pub(super) fn add(
        &self,
        work: &Work,
        token: &Arc<str>,
        shard_calls: u32,
        took: Duration,
        at_ms: u64,
    ) {
        let mut state = self.state.lock();
        let entry = SlowRequest {
            id: state.next_id,
            at_ms,
            took,
            token: token.clone(),
            work: work.clone(),
            shard_calls,
        };
        let line = (at_ms >= state.next_line_at_ms).then(|| {
            state.next_line_at_ms = at_ms + LINE_INTERVAL_MS;
            entry.clone()
        });
        state.next_id += 1;
        state.newest_first.truncate(ENTRIES_MAX - 1);
        state.newest_first.push_front(entry);
        drop(state);
        if let Some(entry) = line {
            tracing::info!(
                id = entry.id,
                operation = entry.operation(),
                collection = ?entry.collection(),
                detail = entry.detail(),
                token = &*entry.token,
                took_ms = took.as_millis() as u64,
                "slow request"
            );
        }
    }
}

impl SlowRequest {
    pub fn operation(&self) -> &'static str {
        self.work.operation.name()
    }

    /// For a batch, that of its first item.
    pub fn collection(&self) -> &Id {
        &self.work.collection
    }

    /// Its size and shape, such as `items=1 limit=20 reach=2000m shard_reads=2`.
    pub fn detail(&self) -> String {
        format!("{} shard_reads={}", self.work, self.shard_calls)
    }
}

//! Keeps several batches on their way, while the writes to each object stay in order.

use std::{collections::VecDeque, hash::BuildHasher};

use foldhash::{HashSet, fast::RandomState};
use futures::{Stream, StreamExt};
use nearby_proto::model::Write;
use tokio_util::sync::CancellationToken;

use super::Results;
use crate::Client;

const BATCHES_AT_ONCE: usize = 4;

impl Client {
    /// Writes batch after batch, several at once, and gives their results in order. A batch waits
    /// for any earlier one that writes to one of its objects. Keep polling the results: the batches
    /// move only then.
    pub fn write_batches<S: Stream<Item = Vec<Write>>>(
        &self,
        batches: S,
    ) -> impl Stream<Item = Results> + use<S> {
        let client = self.clone();
        let hasher = RandomState::default();
        // The hashes of each recent batch's keys, and the sign that it has ended.
        let mut recent = VecDeque::<(HashSet<u64>, CancellationToken)>::new();
        let started = batches.map(move |writes| {
            let keys: HashSet<_> = writes
                .iter()
                .map(|write| hasher.hash_one(&write.key))
                .collect();
            recent.retain(|(_, ended)| !ended.is_cancelled());
            let sharing = recent
                .iter()
                .filter(|(earlier, _)| !earlier.is_disjoint(&keys));
            let awaited: Vec<_> = sharing.map(|(_, ended)| ended.clone()).collect();
            let ended = CancellationToken::new();
            recent.push_back((keys, ended.clone()));
            let client = client.clone();
            async move {
                let _ending = ended.drop_guard();
                for earlier in awaited {
                    earlier.cancelled().await;
                }
                client.write_many(writes).await
            }
        });
        started.buffered(BATCHES_AT_ONCE)
    }
}

//! Spares a follower the work that no writer waits for.
//!
//! An entry commits once a majority has it, so the other followers may as well take many entries in
//! one message. A follower whose answer came after the commit is sent nothing more until the next
//! [`BEAT`]. If the others then lag or fail, its answer is needed again, and it is served at once.
//! Likewise every follower hears of commits once a beat, and applies many entries together.

use std::{
    pin::Pin,
    sync::LazyLock,
    task::{Context, Poll, ready},
};

use openraft::raft::AppendEntriesRequest;
use tokio::time::{Instant, Sleep, sleep_until};

use super::timing::BEAT;
use crate::storage::types::{LogId, Types, entry_bytes};

/// A message of this size gains nothing by growing, and its follower may be catching up.
const AMPLE_BYTES: usize = 32 << 10;

/// The pace of one group's entries to one follower.
#[derive(Default)]
pub struct Pace {
    rest: Option<Pin<Box<Sleep>>>,
    /// The commit that the follower has been told of, and until when it is told no later one.
    announced: Option<(Option<LogId>, Instant)>,
}

impl Pace {
    /// Whether the next message may be made.
    pub fn poll_due(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let Some(rest) = &mut self.rest {
            ready!(rest.as_mut().poll(context));
            self.rest = None;
        }
        Poll::Ready(())
    }

    /// Holds a message's commit back, and says whether the message is ample.
    pub fn send(&mut self, request: &mut AppendEntriesRequest<Types>) -> bool {
        let is_ample = request.entries.iter().map(entry_bytes).sum::<usize>() >= AMPLE_BYTES;
        match self.announced {
            Some((commit, until)) if !is_ample && Instant::now() < until => {
                request.leader_commit = commit;
            }
            _ => self.announced = Some((request.leader_commit, next_beat())),
        }
        is_ample
    }

    /// Takes the answer to a message, which was spare if its entries had committed without it.
    pub fn answered(&mut self, was_ample: bool, was_spare: bool) {
        if was_ample || !was_spare {
            self.rest = None;
        } else if self.rest.is_none() {
            self.rest = Some(Box::pin(sleep_until(next_beat())));
        }
    }
}

/// The same for all groups, so that their messages share a frame and a sync.
fn next_beat() -> Instant {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    let beats = FIRST.elapsed().div_duration_f64(BEAT).floor() + 1.0;
    *FIRST + BEAT.mul_f64(beats)
}

#[cfg(test)]
mod tests {
    use std::{future::poll_fn, task::Waker};

    use super::*;

    #[tokio::test]
    async fn a_spare_follower_rests_until_the_beat_or_until_it_is_needed() {
        let mut pace = Pace::default();
        for (was_ample, was_spare) in [(false, false), (true, true)] {
            pace.answered(false, true);
            assert!(pace.rest.is_some());
            pace.answered(was_ample, was_spare);
            assert!(
                pace.poll_due(&mut Context::from_waker(Waker::noop()))
                    .is_ready()
            );
        }
        let beat = next_beat();
        pace.answered(false, true);
        poll_fn(|context| pace.poll_due(context)).await;
        assert!(Instant::now() >= beat);
    }
}

//! Which errors are worth another try, how long to wait for it, and what to report in the end.

use std::time::Duration;

use nearby_proto::model::{Error, ErrorKind};
use tokio::time::{Instant, sleep};

const PAUSE_FIRST: Duration = Duration::from_millis(4);
/// Short enough that a call goes through soon after an election.
const PAUSE_MAX: Duration = Duration::from_millis(200);
/// A try with less time could only replace the cause of the failure by a timeout.
const TRY_MIN: Duration = Duration::from_millis(20);

/// What a call does to the cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// Nothing that a repeat would harm.
    None,
    /// A change that carries an attempt, and so takes effect once.
    Guarded,
    /// A change that must not be repeated if it may have been applied.
    Unguarded,
}

/// Pauses that double, with jitter.
pub struct Backoff {
    deadline: Instant,
    pause: Duration,
}

impl Backoff {
    pub fn until(deadline: Instant) -> Self {
        Self {
            deadline,
            pause: PAUSE_FIRST,
        }
    }

    /// Waits for the next try, at least as long as the router asked. False if there is no time.
    pub async fn wait(&mut self, asked: Option<Duration>) -> bool {
        let pause = self.pause.max(asked.unwrap_or_default());
        let pause = pause.mul_f64(rand::random_range(1.0..1.5));
        self.pause = (self.pause * 2).min(PAUSE_MAX);
        let has_time = pause + TRY_MIN < self.deadline - Instant::now();
        if has_time {
            Box::pin(sleep(pause)).await;
        }
        has_time
    }
}

/// The last error of a write, given whether any sending of it may have been applied.
pub fn of_write(error: Error, may_be_applied: bool) -> Error {
    const NOT_APPLIED: &str = "not applied: ";
    const UNKNOWN: &str = "outcome unknown: ";
    let cause = error.message();
    if may_be_applied && !cause.starts_with(UNKNOWN) {
        let cause = cause.trim_start_matches(NOT_APPLIED);
        Error::new(ErrorKind::OutcomeUnknown, format!("{UNKNOWN}{cause}"))
    } else if error.kind() == ErrorKind::Unavailable && !cause.starts_with(NOT_APPLIED) {
        Error::new(ErrorKind::Unavailable, format!("{NOT_APPLIED}{cause}"))
    } else {
        error
    }
}

/// The last error of a call that changes nothing.
pub fn of_read(error: Error) -> Error {
    match error.kind() {
        ErrorKind::OutcomeUnknown => Error::new(ErrorKind::Unavailable, error.message()),
        _ => error,
    }
}

//! Passes an operator's questions and orders to a node. All of them are safe to repeat.

use std::{
    cmp::Reverse,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use nearby_proto::{
    cluster::{Cluster, Order, Pending, Progress, Status},
    model::{Error, ErrorKind},
};
use tokio::time::sleep;

use crate::{
    Link,
    messages::{Operation, Outcome},
};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How long a new link waits for every shard, before it settles for those that have a leader.
const STARTUP_PATIENCE: Duration = Duration::from_secs(10);

impl Link {
    pub(crate) fn leaderless(&self) -> usize {
        let leaders = self.routes.iter().map(|route| route.leader.get());
        let reachable = leaders.flatten().filter(|&leader| self.is_up(leader));
        self.routes.len() - reachable.count()
    }

    /// Asks the best-informed node first, then the others, until the deadline.
    async fn operate(&self, operation: Operation, deadline: Instant) -> Result<Outcome, Error> {
        let unavailable = |cause| Error::new(ErrorKind::Unavailable, cause);
        let mut failure = unavailable("no node answers".to_owned());
        while Instant::now() + RETRY_PAUSE < deadline {
            let mut greetings = self.greetings();
            greetings.sort_by_key(|said| Reverse((said.roster_version, said.controls)));
            for remote in greetings.iter().filter_map(|said| self.remote(said.node)) {
                let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                    break;
                };
                failure = match remote.operate(&operation, left).await {
                    Ok(Err(error)) if error.kind() == ErrorKind::Unavailable => error,
                    Ok(outcome) => return outcome,
                    Err(cause) => unavailable(format!("a node was asked, but {cause}")),
                };
            }
            sleep(RETRY_PAUSE).await;
        }
        Err(failure)
    }

    fn describe(&self, operation: Operation, deadline: Instant) -> Pending<'_, Status> {
        Box::pin(async move {
            match self.operate(operation, deadline).await? {
                Outcome::Status(status) => Ok(*status),
                Outcome::Progress(_) => Err(misunderstood()),
            }
        })
    }
}

impl Cluster for Link {
    fn status(&self, deadline: Instant) -> Pending<'_, Status> {
        self.describe(Operation::Status, deadline)
    }

    fn audit(&self, deadline: Instant) -> Pending<'_, Status> {
        self.describe(Operation::Audit, deadline)
    }

    fn administer(&self, order: Order, deadline: Instant) -> Pending<'_, Progress> {
        Box::pin(async move {
            match self.operate(Operation::Administer(order), deadline).await? {
                Outcome::Progress(progress) => Ok(progress),
                Outcome::Status(_) => Err(misunderstood()),
            }
        })
    }

    /// One shard without a leader must not take every router out of service.
    fn is_ready(&self) -> bool {
        let leaderless = self.leaderless();
        let was_whole = self.was_whole.fetch_or(leaderless == 0, Relaxed) || leaderless == 0;
        leaderless < self.routes.len() && (was_whole || self.started.elapsed() > STARTUP_PATIENCE)
    }
}

fn misunderstood() -> Error {
    Error::new(ErrorKind::Unavailable, "a node answered another question")
}

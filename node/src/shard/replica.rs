//! Serves requests from one replica of a shard.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Instant,
};

use nearby_proto::{
    model::Consistency,
    shard::{Answer, Call, Command, Failure, Read, Request, Shards, Trouble},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinHandle,
    time::timeout_at,
};

use super::{
    Applied, Effort, Entry, Shard,
    leader::{self, Waiter},
};
use crate::raft::Group;

/// The most long reads that wait or run in one process.
static LONG_READ_QUEUE: Semaphore = Semaphore::const_new(4096);
/// One runs per core, so that they cannot crowd out heartbeats and short reads.
static LONG_READ_CORES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(thread::available_parallelism().map_or(1, usize::from)));

/// What a replica needs from its node.
#[derive(Clone)]
pub struct ShardContext {
    pub peers: Arc<dyn Shards>,
    /// While it is set, new objects are refused.
    pub memory_full: Arc<AtomicBool>,
}

pub struct Replica {
    group: Group<Shard>,
    memory_full: Arc<AtomicBool>,
    waiters: mpsc::UnboundedSender<Waiter>,
    duties: Mutex<Option<JoinHandle<()>>>,
}

impl Replica {
    pub fn start(group: Group<Shard>, context: ShardContext) -> Self {
        // Bounded by the errands that a home takes on.
        let (waiters, arriving) = mpsc::unbounded_channel();
        let duties = tokio::spawn(leader::run(group.clone(), context.peers, arriving));
        Self {
            group,
            memory_full: context.memory_full,
            waiters,
            duties: Mutex::new(Some(duties)),
        }
    }

    /// Serves a request without retrying it. A short read under a lease is answered at once.
    #[inline]
    pub fn call(&self, request: Request, deadline: Instant) -> Call {
        match request {
            Request::Read(consistency, read) => self.read(consistency, read, deadline),
            Request::Change(command) => self.change(command, deadline),
        }
    }

    pub async fn stop(&self) {
        let duties = self.duties.lock().take();
        if let Some(duties) = duties {
            duties.abort();
            let _cancelled = duties.await;
        }
    }

    #[inline]
    fn read(&self, consistency: Consistency, read: Read, deadline: Instant) -> Call {
        let group = &self.group;
        if consistency != Consistency::Stale {
            group.note_request();
        }
        let is_readable = group.is_readable(consistency);
        if is_readable
            && let Some(reply) = group.machine().read(&read, group.now_ms(), Effort::Brief)
        {
            return Call::ready(Ok(reply));
        }
        let (group, (answer, call)) = (group.clone(), Call::pending());
        tokio::spawn(async move {
            let reading = async {
                if !is_readable {
                    group.readable(consistency).await?;
                    let brief = group.machine().read(&read, group.now_ms(), Effort::Brief);
                    if let Some(reply) = brief {
                        return Ok(reply);
                    }
                }
                read_long(&group, read, deadline).await
            };
            let outcome = timeout_at(deadline.into(), reading).await;
            let _gone = answer.send(outcome.unwrap_or(Err(Failure::refused(Trouble::TimedOut))));
        });
        call
    }

    fn change(&self, command: Arc<Command>, deadline: Instant) -> Call {
        let entry = Entry::Command {
            command,
            memory_full: self.memory_full.load(Ordering::Relaxed),
        };
        let (waiters, (answer, call)) = (self.waiters.clone(), Call::pending());
        self.group.propose(entry, move |applied| match applied {
            Ok(Applied::Pending(pending)) => {
                let _stopped = waiters.send(Waiter {
                    pending,
                    deadline,
                    answer,
                });
            }
            Ok(Applied::Reply(reply)) => _ = answer.send(Ok(reply)),
            Err(failure) => _ = answer.send(Err(failure)),
        });
        call
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.duties.get_mut().iter().for_each(JoinHandle::abort);
    }
}

async fn read_long(group: &Group<Shard>, read: Read, deadline: Instant) -> Answer {
    let overloaded = || Failure::refused(Trouble::Overloaded);
    let place = LONG_READ_QUEUE.try_acquire().map_err(|_| overloaded())?;
    let core = LONG_READ_CORES.acquire().await.map_err(|_| overloaded())?;
    let clock_ms = group.now_ms();
    let reading = group.read_long(move |shard| {
        let _held = (place, core);
        shard.read(&read, clock_ms, Effort::Until(deadline))
    });
    reading.await.ok_or(Failure::refused(Trouble::TimedOut))
}

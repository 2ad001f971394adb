//! Gathers commands into entries, and keeps each with its caller until it is applied.
//!
//! Commands wait for the next [convoy](super::convoy) or, where there are no followers, for the
//! log's next [round](crate::storage::round). Only a full entry goes ahead at once.

use std::{collections::VecDeque, mem, sync::Arc};

use futures::FutureExt;
use nearby_proto::shard::{Failure, Trouble};
use openraft::{errors::ClientWriteError, raft::ClientWriteResult};
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{
    GroupId, Machine, Raft, Surroundings,
    convoy::{Berth, Convoy, Passenger},
    metrics::METRICS,
};
use crate::storage::{
    log::Log,
    round::Boarder,
    types::{Batch, Callback, Types, encode_into},
};

/// An entry takes no further command once it is this large.
const ENTRY_BYTES: usize = 64 << 10;
const ENTRIES_UNDER_WAY_MAX: usize = 4;
/// Commands are refused while this much waits behind the entries under way.
const WAITING_BYTES_MAX: usize = 8 << 20;

pub type Done<M> = Box<dyn FnOnce(Result<<M as Machine>::Reply, Failure>) + Send>;
pub type Callers<M> = SmallVec<Caller<M>, 1>;

/// A command, and who waits for it. One that is dropped unanswered says "outcome unknown".
pub struct Caller<M: Machine> {
    pub command: M::Command,
    done: Option<Done<M>>,
}

impl<M: Machine> Caller<M> {
    pub fn answer(&mut self, outcome: Result<M::Reply, Failure>) {
        if let Some(done) = self.done.take() {
            done(outcome);
        }
    }
}

impl<M: Machine> Drop for Caller<M> {
    fn drop(&mut self) {
        self.answer(Err(Failure::unknown(Trouble::NotLeader(None))));
    }
}

pub struct Proposals<M: Machine> {
    group: GroupId,
    queue: Mutex<Queue<M>>,
    log: Arc<Log>,
    convoy: Convoy,
    surroundings: Arc<dyn Surroundings>,
}

struct Queue<M: Machine> {
    /// `None` before the replica runs and after it stops.
    raft: Option<Raft>,
    waiting: VecDeque<Draft<M>>,
    waiting_bytes: usize,
    under_way: VecDeque<(u64, Callers<M>)>,
    /// Whether an entry has been claimed and its callers have yet to be answered.
    applying: bool,
    /// Whether the log or the convoy has promised to call back.
    booked: bool,
    berth: Option<Berth>,
    /// Whether the leader was the only voter when the last command came.
    alone: bool,
    next_ticket: u64,
}

struct Draft<M: Machine> {
    encoded: Vec<u8>,
    callers: Callers<M>,
}

impl<M: Machine> Proposals<M> {
    pub fn new(
        group: GroupId,
        log: Arc<Log>,
        convoy: Convoy,
        surroundings: Arc<dyn Surroundings>,
    ) -> Arc<Self> {
        let queue = Queue {
            raft: None,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            under_way: VecDeque::new(),
            applying: false,
            booked: false,
            berth: None,
            alone: false,
            next_ticket: rand::random(),
        };
        Arc::new(Proposals {
            group,
            queue: Mutex::new(queue),
            log,
            convoy,
            surroundings,
        })
    }

    pub fn set_raft(&self, raft: Option<Raft>) {
        self.queue.lock().raft = raft;
    }

    pub fn push(self: &Arc<Self>, command: M::Command, done: Done<M>, alone: bool) {
        let mut queue = self.queue.lock();
        queue.alone = alone;
        let trouble = match queue.raft {
            None => Some(Trouble::NotLeader(None)),
            Some(_) => (queue.waiting_bytes >= WAITING_BYTES_MAX).then_some(Trouble::Overloaded),
        };
        if let Some(trouble) = trouble {
            drop(queue);
            return done(Err(Failure::refused(trouble)));
        }
        if queue.waiting.back().is_none_or(Draft::is_full) {
            queue.waiting.push_back(Draft {
                encoded: Vec::with_capacity(256),
                callers: Callers::<M>::new(),
            });
        }
        let draft = queue.waiting.back_mut().expect("a draft was just ensured");
        let before = draft.encoded.len();
        encode_into(&mut draft.encoded, &command);
        let done = Some(done);
        draft.callers.push(Caller { command, done });
        let added = draft.encoded.len() - before;
        queue.waiting_bytes += added;
        self.submit_due(queue, None);
    }

    /// The commands of an entry that was proposed here. Call [`resume`](Self::resume) afterwards.
    pub fn claim(&self, ticket: u64) -> Option<Callers<M>> {
        let mut queue = self.queue.lock();
        let callers = queue.take(ticket)?;
        queue.applying = true;
        Some(callers)
    }

    pub fn resume(self: &Arc<Self>) {
        let mut queue = self.queue.lock();
        queue.applying = false;
        // It is given up only once the next is booked.
        let _berth = queue.berth.take();
        self.submit_due(queue, None);
    }

    pub fn leave_convoy(&self) {
        self.queue.lock().berth = None;
    }

    /// Answers everyone at once, since this replica can no longer bring their commands to an end.
    pub fn abandon(&self, trouble: &Trouble) {
        let mut queue = self.queue.lock();
        let under_way = mem::take(&mut queue.under_way);
        let waiting = mem::take(&mut queue.waiting);
        (queue.waiting_bytes, queue.berth) = (0, None);
        drop(queue);
        for (_, callers) in under_way {
            fail::<M>(callers, &Failure::unknown(trouble.clone()));
        }
        for draft in waiting {
            fail::<M>(draft.callers, &Failure::refused(trouble.clone()));
        }
    }

    /// `offered` is a place for one entry in a convoy that is leaving.
    fn submit_due(
        self: &Arc<Self>,
        mut queue: MutexGuard<'_, Queue<M>>,
        mut offered: Option<Berth>,
    ) {
        let mut refused = Vec::new();
        while let Some(draft) = self.pop_due(&mut queue, &mut offered) {
            let ticket = queue.next_ticket;
            queue.next_ticket = ticket.wrapping_add(1);
            let batch = Batch {
                ticket,
                time_ms: self.surroundings.now_ms(),
                count: draft.callers.len() as u32,
                commands: draft.encoded.into(),
            };
            match self.submit(queue.raft.as_ref(), batch) {
                Ok(()) => queue.under_way.push_back((ticket, draft.callers)),
                Err(trouble) => refused.push((draft.callers, trouble)),
            }
        }
        if queue.under_way.is_empty() && !queue.applying {
            queue.berth = None;
        }
        drop(queue);
        for (callers, trouble) in refused {
            fail::<M>(callers, &Failure::refused(trouble));
        }
    }

    fn pop_due(
        self: &Arc<Self>,
        queue: &mut Queue<M>,
        offered: &mut Option<Berth>,
    ) -> Option<Draft<M>> {
        let is_full = queue.waiting.front()?.is_full();
        let under_way = queue.under_way.len() + usize::from(queue.applying);
        let allowed = if is_full || queue.alone {
            ENTRIES_UNDER_WAY_MAX
        } else {
            1
        };
        if under_way >= allowed {
            return None;
        }
        if offered.is_some() {
            queue.berth = offered.take();
            self.log.expect(self.group);
        } else if !is_full {
            queue.booked = queue.booked || self.book(queue.alone);
            if queue.booked {
                return None;
            }
        }
        let draft = queue.waiting.pop_front()?;
        queue.waiting_bytes -= draft.encoded.len();
        Some(draft)
    }

    /// Asks to be called when the next entry is due. False if it is due now.
    fn book(self: &Arc<Self>, alone: bool) -> bool {
        if alone {
            return !self.log.try_board(self.group, || self.clone());
        }
        self.convoy.book(self.clone());
        true
    }

    fn submit(self: &Arc<Self>, raft: Option<&Raft>, batch: Batch) -> Result<(), Trouble> {
        let raft = raft.ok_or(Trouble::NotLeader(None))?;
        if self.log.is_full() {
            return Err(Trouble::DiskFull);
        }
        METRICS.entries.inc();
        METRICS.commands.inc_by(batch.count.into());
        let (proposals, ticket) = (self.clone(), batch.ticket);
        let responder = Callback(Box::new(move |outcome: ClientWriteResult<Types>| {
            if let Err(error) = outcome {
                proposals.rejected(ticket, &error);
            }
        }));
        // This only puts a message in a channel, which has room unless the replica is swamped.
        let send = tokio::task::unconstrained(raft.client_write_ff(batch, Some(responder)));
        match send.now_or_never() {
            Some(Ok(())) => Ok(()),
            Some(Err(_)) => Err(Trouble::NotLeader(None)),
            None => Err(Trouble::Overloaded),
        }
    }

    fn rejected(self: &Arc<Self>, ticket: u64, error: &ClientWriteError<Types>) {
        let failure = match error {
            ClientWriteError::ForwardToLeader(to) => {
                Failure::refused(Trouble::NotLeader(to.leader_id.map(|id| id.node)))
            }
            _ => Failure::unknown(Trouble::NotLeader(None)),
        };
        let mut queue = self.queue.lock();
        let callers = queue.take(ticket);
        self.submit_due(queue, None);
        fail::<M>(callers.unwrap_or_default(), &failure);
    }
}

impl<M: Machine> Boarder for Proposals<M> {
    fn board(self: Arc<Self>) {
        let mut queue = self.queue.lock();
        queue.booked = false;
        self.submit_due(queue, None);
    }
}

impl<M: Machine> Passenger for Proposals<M> {
    fn depart(self: Arc<Self>, berth: Berth) {
        let mut queue = self.queue.lock();
        queue.booked = false;
        self.submit_due(queue, Some(berth));
    }
}

impl<M: Machine> Queue<M> {
    fn take(&mut self, ticket: u64) -> Option<Callers<M>> {
        let at = self.under_way.iter().position(|(t, _)| *t == ticket)?;
        self.under_way.remove(at).map(|(_, callers)| callers)
    }
}

impl<M: Machine> Draft<M> {
    fn is_full(&self) -> bool {
        self.encoded.len() >= ENTRY_BYTES
    }
}

fn fail<M: Machine>(callers: Callers<M>, failure: &Failure) {
    for mut caller in callers {
        caller.answer(Err(failure.clone()));
    }
}

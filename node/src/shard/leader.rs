//! A leader's duties: it carries the shard's mail, answers the writes that waited for other shards,
//! and reaps what has expired. All of it is safe for a deposed leader to go on doing.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use nearby_proto::{
    map::ShardId,
    shard::{Answer, Command, Failure, Mail, Reply, Shards, Trouble},
};
use prometheus::{IntCounter, register_int_counter};
use tokio::{
    sync::{mpsc, oneshot},
    time::{self, MissedTickBehavior},
};

use super::{
    Entry, Pending, Shard,
    route::{Parcel, Route},
};
use crate::raft::Group;

/// How often a quiet leader looks at the time, and logs what its peers have taken.
const TICK: Duration = Duration::from_millis(200);
/// Peers' receipt of this many messages is logged without waiting for the tick.
const CONFIRM_EVERY: u64 = 4096;
const MAIL_TIMEOUT: Duration = Duration::from_secs(3);
/// The pause after a delivery or an entry has failed.
const BACKOFF: Duration = Duration::from_millis(20);

static HANDOFFS: LazyLock<IntCounter> = LazyLock::new(|| {
    let help = "Objects that changed shard, counted by the leader of their home";
    register_int_counter!("nearby_handoffs_total", help).expect("the name is unique")
});

/// A caller whose jobs the home has taken on.
pub struct Waiter {
    pub pending: Pending,
    pub deadline: Instant,
    pub answer: oneshot::Sender<Answer>,
}

struct Leader<'a> {
    group: &'a Group<Shard>,
    peers: &'a dyn Shards,
    waiters: Vec<Waiter>,
    routes: BTreeMap<ShardId, Route>,
    /// How many messages have been taken since that was last logged.
    unconfirmed: u64,
    is_reaping: bool,
    under_way: FuturesUnordered<BoxFuture<'static, Ended>>,
}

enum Ended {
    /// With the last message that the peer has, if it took the mail.
    Delivery(ShardId, Parcel, Option<u64>),
    Reap,
}

/// Does the duties whenever the replica leads.
pub async fn run(
    group: Group<Shard>,
    peers: Arc<dyn Shards>,
    mut arriving: mpsc::UnboundedReceiver<Waiter>,
) {
    LazyLock::force(&HANDOFFS);
    let mut leading = group.leading();
    loop {
        let leads = leading.borrow_and_update().is_some();
        let mut leader = Leader {
            group: &group,
            peers: &*peers,
            waiters: Vec::new(),
            routes: BTreeMap::new(),
            unconfirmed: 0,
            is_reaping: false,
            under_way: FuturesUnordered::new(),
        };
        let duties = async {
            if leads {
                return leader.lead(&mut arriving).await;
            }
            while let Some(waiter) = arriving.recv().await {
                waiter.fail(Trouble::NotLeader(None));
            }
        };
        tokio::select! {
            Ok(()) = leading.changed() => {}
            () = duties => return,
        }
        for waiter in leader.waiters {
            waiter.fail(Trouble::NotLeader(None));
        }
    }
}

impl Waiter {
    fn fail(self, trouble: Trouble) {
        let _gone = self.answer.send(Err(Failure::unknown(trouble)));
    }
}

impl Leader<'_> {
    /// Returns when the group stops.
    async fn lead(&mut self, arriving: &mut mpsc::UnboundedReceiver<Waiter>) {
        // The former leader has counted these.
        self.group.machine().activity.take_handoffs();
        let mut applied = self.group.applied();
        let mut ticks = time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.look();
            tokio::select! {
                changed = applied.changed() => if changed.is_err() { return },
                1.. = arriving.recv_many(&mut self.waiters, usize::MAX) => {}
                Some(ended) = self.under_way.next() => {
                    self.note(ended);
                    while let Some(Some(ended)) = self.under_way.next().now_or_never() {
                        self.note(ended);
                    }
                }
                _ = ticks.tick() => self.tick(),
            }
        }
    }

    /// Does whatever the shard's state calls for.
    fn look(&mut self) {
        let shard = self.group.machine();
        let mut mails = Vec::new();
        for peer in shard.addressees() {
            let route = self.routes.entry(peer).or_default();
            if let Some(sent) = route.open_after()
                && let Some((mail, last)) = shard.mail(peer, sent)
            {
                mails.push((peer, route.send(&mail, last), mail));
            }
        }
        let mut replies = Vec::new();
        for at in (0..self.waiters.len()).rev() {
            if let Some(reply) = shard.reply(&self.waiters[at].pending) {
                replies.push((self.waiters.swap_remove(at).answer, reply));
            }
        }
        let reap_at_ms = shard.reap_at_ms();
        drop(shard);

        for (peer, parcel, mail) in mails {
            self.deliver(peer, parcel, mail);
        }
        for (answer, reply) in replies {
            let _gone = answer.send(Ok(reply));
        }
        if !self.is_reaping && reap_at_ms.is_some_and(|at_ms| at_ms <= self.group.now_ms()) {
            self.reap();
        }
    }

    fn deliver(&mut self, peer: ShardId, parcel: Parcel, mail: Mail) {
        let (first, request) = (mail.first, Command::Deliver(mail).into());
        let call = (self.peers).call(peer, request, Instant::now() + MAIL_TIMEOUT);
        self.under_way.push(Box::pin(async move {
            let taken = match call.await {
                Ok(Reply::Received(taken)) if taken >= first => Some(taken),
                _ => None,
            };
            if taken.is_none() {
                time::sleep(BACKOFF).await;
            }
            Ended::Delivery(peer, parcel, taken)
        }));
    }

    fn reap(&mut self) {
        self.is_reaping = true;
        let (done, is_applied) = oneshot::channel();
        (self.group).propose(Entry::Reap, |applied| _ = done.send(applied.is_ok()));
        self.under_way.push(Box::pin(async move {
            if is_applied.await != Ok(true) {
                time::sleep(BACKOFF).await;
            }
            Ended::Reap
        }));
    }

    fn note(&mut self, ended: Ended) {
        let Ended::Delivery(peer, parcel, taken) = ended else {
            self.is_reaping = false;
            return;
        };
        let route = self.routes.entry(peer).or_default();
        self.unconfirmed += route.end(parcel, taken);
        if self.unconfirmed >= CONFIRM_EVERY {
            self.confirm();
        }
    }

    fn tick(&mut self) {
        HANDOFFS.inc_by(self.group.machine().activity.take_handoffs());
        let now = Instant::now();
        for waiter in self.waiters.extract_if(.., |waiter| waiter.deadline <= now) {
            waiter.fail(Trouble::TimedOut);
        }
        self.confirm();
    }

    /// Logs what peers have taken. If the entry fails, the next tick finds the same to do.
    fn confirm(&mut self) {
        self.unconfirmed = 0;
        let shard = self.group.machine();
        let taken = self
            .routes
            .iter()
            .map(|(peer, route)| (*peer, route.taken()));
        let news: Vec<_> = taken
            .filter(|&(peer, n)| n > shard.post.confirmed(peer))
            .collect();
        drop(shard);
        if !news.is_empty() {
            self.group.propose(Entry::Confirm(news), |_| {});
        }
    }
}

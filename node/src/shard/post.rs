//! Channels to the other shards, on which each message is taken once and in order.
//!
//! Both ends are replicated state. A message gets its number when the entry that causes it is
//! applied, and stays in the outbox until the receiver is known to have it. The receiver takes only
//! the next number. So a message that comes again, late or from a deposed leader changes nothing.

use std::collections::{BTreeMap, VecDeque};

use nearby_proto::{
    map::ShardId,
    model::{Id, Object},
    shard::{Flow, Mail, Span},
};
use serde::{Deserialize, Serialize};

use super::{message::Message, pages::size_bytes};

/// One piece of mail is one log entry at its receiver, which holds up that shard's searches.
const MAIL_MESSAGES_MAX: usize = 512;
const MAIL_BYTES_MAX: usize = 1 << 20;
/// How much is kept, over all channels, of the departures that have been received.
const HISTORY_BYTES_MAX: usize = 2 << 20;

pub struct Post {
    own: ShardId,
    channels: BTreeMap<ShardId, Channel>,
    /// Messages from this shard to itself. They are taken within the entry that sent them.
    local: VecDeque<Message>,
}

#[derive(Default)]
struct Channel {
    counts: Counts,
    /// The messages after `counts.confirmed`.
    outbox: VecDeque<Message>,
    history: History,
}

/// Each is the number of the last such message.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Counts {
    confirmed: u64,
    departed: u64,
    received: u64,
}

/// The latest departures that have left the outbox. Replicas need not agree on it.
#[derive(Default)]
struct History {
    /// No departure with a higher number is missing.
    forgotten: u64,
    departures: VecDeque<(u64, Message)>,
    bytes: usize,
}

impl Post {
    pub fn new(own: ShardId) -> Self {
        Self {
            own,
            channels: BTreeMap::new(),
            local: VecDeque::new(),
        }
    }

    pub fn send(&mut self, to: ShardId, message: Message) {
        if to == self.own {
            return self.local.push_back(message);
        }
        let channel = self.channels.entry(to).or_default();
        if message.departure().is_some() {
            channel.counts.departed = channel.last() + 1;
        }
        channel.outbox.push_back(message);
    }

    #[inline]
    pub fn next_local(&mut self) -> Option<Message> {
        self.local.pop_front()
    }

    /// The messages of the mail that are next in line, and the number of the last one taken.
    pub fn receive(&mut self, mail: &Mail) -> (Vec<Message>, u64) {
        let counts = &mut self.channels.entry(mail.from).or_default().counts;
        let (mut number, mut rest, mut taken) = (mail.first, &mail.messages[..], Vec::new());
        while let Ok((message, after)) = postcard::take_from_bytes(rest) {
            if number == counts.received + 1 {
                counts.received = number;
                taken.push(message);
            }
            (number, rest) = (number + 1, after);
        }
        (taken, counts.received)
    }

    /// The peers for which messages wait.
    pub fn addressees(&self) -> impl Iterator<Item = ShardId> {
        let waiting = self.channels.iter().filter(|(_, c)| !c.outbox.is_empty());
        waiting.map(|(peer, _)| *peer)
    }

    /// The first messages after number `sent` that the peer may lack, and the number of the last.
    pub fn mail(&self, peer: ShardId, sent: u64) -> Option<(Mail, u64)> {
        let channel = self.channels.get(&peer)?;
        let first = sent.max(channel.counts.confirmed) + 1;
        let (mut messages, mut last) = (Vec::new(), None);
        for (number, message) in channel.after(first - 1).take(MAIL_MESSAGES_MAX) {
            postcard::to_extend(message, &mut messages).expect("a message has an encoding");
            last = Some(number);
            if messages.len() >= MAIL_BYTES_MAX {
                break;
            }
        }
        let (last, from, messages) = (last?, self.own, messages.into());
        Some((
            Mail {
                from,
                first,
                messages,
            },
            last,
        ))
    }

    /// Lets go of the messages that the peer has taken.
    pub fn confirm(&mut self, peer: ShardId, taken: u64) {
        let history_bytes_max = HISTORY_BYTES_MAX / self.channels.len().clamp(1, 32);
        let channel = self.channels.entry(peer).or_default();
        while channel.counts.confirmed < taken
            && let Some(message) = channel.outbox.pop_front()
        {
            channel.counts.confirmed += 1;
            (channel.history).keep(channel.counts.confirmed, message, history_bytes_max);
        }
        channel.outbox.shrink_to(2 * channel.outbox.len());
    }

    pub fn confirmed(&self, peer: ShardId) -> u64 {
        self.channels.get(&peer).map_or(0, |c| c.counts.confirmed)
    }

    /// How many messages to the peer are unconfirmed.
    pub fn backlog(&self, peer: ShardId) -> usize {
        self.channels.get(&peer).map_or(0, |c| c.outbox.len())
    }

    #[inline]
    pub fn flow(&self, peer: ShardId) -> Flow {
        let counts = self.channels.get(&peer).map(|channel| channel.counts);
        let Counts {
            departed, received, ..
        } = counts.unwrap_or_default();
        Flow {
            peer,
            departed,
            received,
        }
    }

    /// The collections and objects that left in a span, unless some are forgotten.
    pub fn departures(&self, span: Span) -> Option<impl Iterator<Item = (&Id, &Object)>> {
        let channel = self.channels.get(&span.to)?;
        let history = &channel.history.departures;
        let old = history.range(history.partition_point(|old| old.0 <= span.after)..);
        let messages = (old.map(|(number, message)| (*number, message)))
            .chain(channel.after(span.after))
            .take_while(move |(number, _)| *number <= span.through);
        let is_whole = channel.history.forgotten <= span.after && span.through <= channel.last();
        is_whole.then(|| messages.filter_map(|(_, message)| message.departure()))
    }

    /// Every channel's counts and outbox.
    pub fn iter(&self) -> impl Iterator<Item = (ShardId, Counts, &VecDeque<Message>)> {
        (self.channels.iter()).map(|(peer, channel)| (*peer, channel.counts, &channel.outbox))
    }

    pub fn restore(&mut self, peer: ShardId, counts: Counts) {
        let channel = self.channels.entry(peer).or_default();
        channel.counts = counts;
        channel.history.forgotten = counts.confirmed.min(counts.departed);
    }
}

impl Channel {
    fn last(&self) -> u64 {
        self.counts.confirmed + self.outbox.len() as u64
    }

    /// The messages in the outbox with higher numbers.
    fn after(&self, number: u64) -> impl Iterator<Item = (u64, &Message)> {
        let number = number.clamp(self.counts.confirmed, self.last());
        let skipped = (number - self.counts.confirmed) as usize;
        (number + 1..).zip(self.outbox.range(skipped..))
    }
}

impl History {
    fn keep(&mut self, number: u64, message: Message, bytes_max: usize) {
        let weight = |message: &Message| {
            let departure = message.departure();
            departure.map(|(_, object)| size_of::<Message>() + size_bytes(object))
        };
        let Some(bytes) = weight(&message) else {
            return;
        };
        self.bytes += bytes;
        self.departures.push_back((number, message));
        while self.bytes > bytes_max
            && let Some((number, oldest)) = self.departures.pop_front()
        {
            self.forgotten = number;
            self.bytes -= weight(&oldest).unwrap_or(0);
        }
    }
}

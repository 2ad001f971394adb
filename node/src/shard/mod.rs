//! One shard: a pure state machine, and the [`Replica`] that runs it in a Raft group.
//!
//! A shard plays three roles.
//!
//! - It **owns** the objects whose positions lie in its cells (`owner`, `store`). A put to an
//!   object that is already here takes one entry, and involves no other shard.
//! - It is **home** to the ids that hash to it (`home`, `handoff`, `memos`). It knows their owners,
//!   and orders every write that the owner cannot settle alone.
//! - It **coordinates** the collections whose names hash to it (`coordinator`, `freeze`).
//!
//! Shards talk through channels that are part of their replicated state (`post`), so the protocol
//! never meets a lost, repeated or reordered message, whichever replica leads. [`Shard`] does no IO
//! and reads no clock: time comes with each entry.

mod apply;
mod coordinator;
mod directory;
mod extras;
mod freeze;
mod handoff;
mod home;
mod leader;
mod load;
mod memos;
mod message;
mod owner;
mod pages;
mod past;
mod post;
mod read;
mod receipts;
mod replica;
mod route;
mod rules;
mod select;
pub mod split;
mod store;
mod stores;
#[cfg(test)]
mod tests;
mod watch;

use std::{collections::BTreeMap, sync::Arc};

pub use apply::{Applied, Entry, Pending};
use nearby_proto::{
    map::{CellMap, Homes, ShardId},
    model::{Id, Memo, MemoKey, Object},
    shard::Mail,
};
pub use replica::{Replica, ShardContext};
pub use select::Effort;

use crate::raft::{Machine, Saving, Undecodable};

pub struct Shard {
    id: ShardId,
    homes: Homes,
    /// The time of the last entry.
    now_ms: u64,
    /// The last fence. Until the first split there is none.
    map: Option<Arc<CellMap>>,
    stores: stores::Stores,
    home: home::Home,
    memos: memos::Memos,
    receipts: receipts::Receipts,
    post: post::Post,
    collection_expiries: BTreeMap<Id, u64>,
    freezes: freeze::Freezes,
    coordinator: coordinator::Coordinator,

    // The rest is not replicated.
    /// What the entry that is being applied says.
    memory_full: bool,
    watches: watch::Watches,
    activity: Arc<load::Activity>,
}

impl Shard {
    pub fn new(id: ShardId, homes: Homes) -> Self {
        Self {
            id,
            homes,
            now_ms: 0,
            map: None,
            stores: stores::Stores::new(homes),
            home: Default::default(),
            memos: Default::default(),
            receipts: Default::default(),
            post: post::Post::new(id),
            collection_expiries: BTreeMap::new(),
            freezes: Default::default(),
            coordinator: Default::default(),
            memory_full: false,
            watches: Default::default(),
            activity: Arc::default(),
        }
    }

    /// The time of the last entry that was applied.
    pub fn time_ms(&self) -> u64 {
        self.now_ms
    }

    /// Each live object that the shard owns, and its collection.
    pub fn objects(&self, now_ms: u64) -> impl Iterator<Item = (Id, Object)> {
        (self.stores.iter())
            .flat_map(|(name, store)| store.objects().map(move |object| (name.clone(), object)))
            .filter(move |(name, object)| self.is_live(name, object, now_ms))
    }

    /// The live objects that may not have reached their next owner: that shard, the number of their
    /// message, and their collection. One has arrived if its number is not above what that shard
    /// has [`received`](Self::received) from this one.
    pub fn leaving(&self, now_ms: u64) -> impl Iterator<Item = (ShardId, u64, Id, Object)> {
        let messages = self.post.iter().flat_map(|(to, _, outbox)| {
            let numbers = self.post.confirmed(to) + 1..;
            numbers.zip(outbox).map(move |(number, m)| (to, number, m))
        });
        messages.filter_map(move |(to, number, message)| {
            let (name, object) = message.departure()?;
            (self.is_live(name, object, now_ms)).then(|| (to, number, name.clone(), object.clone()))
        })
    }

    /// The number of the last message taken from a peer.
    pub fn received(&self, from: ShardId) -> u64 {
        self.post.flow(from).received
    }

    pub fn collection_expiries(&self) -> impl Iterator<Item = (Id, u64)> {
        (self.collection_expiries.iter()).map(|(name, at_ms)| (name.clone(), *at_ms))
    }

    pub fn memos(&self) -> impl Iterator<Item = (&MemoKey, &Memo)> {
        self.memos.after(None)
    }

    /// The peers for which messages wait.
    pub fn addressees(&self) -> impl Iterator<Item = ShardId> {
        self.post.addressees()
    }

    /// The messages for a peer that follow number `sent`, and the number of the last.
    pub fn mail(&self, peer: ShardId, sent: u64) -> Option<(Mail, u64)> {
        self.post.mail(peer, sent)
    }

    fn is_live(&self, collection: &Id, object: &Object, now_ms: u64) -> bool {
        !self.has_expired(collection, now_ms) && !object.is_expired(now_ms)
    }

    fn epoch(&self) -> u64 {
        self.map.as_ref().map_or(1, |map| map.epoch())
    }
}

impl Machine for Shard {
    type Command = Entry;
    type Reply = Applied;

    fn apply(&mut self, entry: &Entry, now_ms: u64) -> Applied {
        self.apply_entry(entry, now_ms)
    }

    fn save(&self) -> Saving<Self> {
        self.save_pages()
    }

    fn blank(&self) -> Self {
        Self {
            activity: self.activity.clone(),
            ..Self::new(self.id, self.homes)
        }
    }

    fn load(&mut self, page: &[u8]) -> Result<(), Undecodable> {
        self.load_page(page)
    }

    fn settle(&mut self) {
        self.stores.settle();
    }
}

//! A shard's replicated state as pages of records. Equal states give equal pages.

use std::{borrow::Cow, mem, sync::Arc};

use nearby_proto::{
    map::{CellMap, ShardId},
    model::{Id, Memo, MemoKey, Object},
};
use serde::{Deserialize, Serialize};

use super::{
    Shard, coordinator::Coordinator, directory, freeze::Freezes, home::Errand, memos::Schedule,
    message::Message, past::Past, post::Counts, receipts::Receipts,
};
use crate::raft::{Saving, Slice, Undecodable};

/// A page ends with the record that takes it past this size.
const PAGE_BYTES: usize = 32 << 10;
/// Likewise for the objects in one record.
const RECORD_BYTES: usize = 16 << 10;
/// Writes wait while this many objects are saved, for about half a millisecond.
pub const SLICE_OBJECTS: usize = 4096;
/// Likewise for this many chunks of a directory.
const SLICE_CHUNKS: usize = 256;

/// New kinds go at the end: a record's position here is its tag on disk.
#[derive(Serialize, Deserialize)]
enum Record<'a> {
    /// In order of slot.
    Objects(Id, Cow<'a, [Object]>),
    DirectoryChunk(Id, Cow<'a, [directory::Entry]>),
    Errand(Cow<'a, Errand>),
    Memo(Cow<'a, MemoKey>, Memo),
    CollectionExpiry(Id, u64),
    Message(ShardId, Cow<'a, Message>),
    /// Follows the channel's messages.
    Channel(ShardId, Counts),
    Rest {
        now_ms: u64,
        map: Option<Arc<CellMap>>,
        schedule: Schedule,
        receipts: Cow<'a, Receipts>,
        freezes: Cow<'a, Freezes>,
        coordinator: Cow<'a, Coordinator>,
    },
}

#[derive(Default)]
struct Pages {
    full: Vec<Vec<u8>>,
    open: Vec<u8>,
}

/// About how many bytes an object takes in a record or a message.
#[inline]
pub fn size_bytes(object: &Object) -> usize {
    28 + object.id.len() + object.attributes.bytes().len()
}

impl Shard {
    /// The objects and directories of large collections are left for later.
    pub(super) fn save_pages(&self) -> Saving<Self> {
        let (mut pages, mut later) = (Pages::default(), Vec::new());
        for (name, store) in self.stores.iter() {
            let slices = (store.len() as usize).div_ceil(SLICE_OBJECTS);
            if slices == 1 {
                pages.add_objects(name, &Vec::from_iter(store.objects()));
            } else {
                let past = store.past();
                later.extend((0..slices).map(|_| next_slice(name.clone(), past.clone())));
            }
        }
        for (name, directory) in &self.home.directories {
            if directory.len() <= SLICE_OBJECTS {
                pages.add_chunks(name, directory.chunks());
            } else {
                let runs = directory.chunks().chunks(SLICE_CHUNKS);
                later.extend(runs.map(|chunks| chunks_slice(name.clone(), chunks.to_vec())));
            }
        }
        for errand in self.home.lines().flat_map(|(_, queue)| queue) {
            pages.add(Record::Errand(Cow::Borrowed(errand)));
        }
        for (key, memo) in self.memos.after(None) {
            pages.add(Record::Memo(Cow::Borrowed(key), *memo));
        }
        for (name, at_ms) in self.collection_expiries() {
            pages.add(Record::CollectionExpiry(name, at_ms));
        }
        for (peer, counts, outbox) in self.post.iter() {
            for message in outbox {
                pages.add(Record::Message(peer, Cow::Borrowed(message)));
            }
            pages.add(Record::Channel(peer, counts));
        }
        pages.add(Record::Rest {
            now_ms: self.now_ms,
            map: self.map.clone(),
            schedule: self.memos.schedule,
            receipts: Cow::Borrowed(&self.receipts),
            freezes: Cow::Borrowed(&self.freezes),
            coordinator: Cow::Borrowed(&self.coordinator),
        });
        Saving {
            pages: pages.finish(),
            later,
        }
    }

    pub(super) fn load_page(&mut self, mut page: &[u8]) -> Result<(), Undecodable> {
        while !page.is_empty() {
            let record;
            (record, page) = postcard::take_from_bytes(page)?;
            self.load_record(record);
        }
        Ok(())
    }

    fn load_record(&mut self, record: Record) {
        match record {
            Record::Objects(name, objects) => {
                (self.stores).edit(&name, |store| store.load(objects.into_owned()));
            }
            Record::DirectoryChunk(name, chunk) => {
                let directory = self.home.directories.entry(name).or_default();
                directory.append(chunk.into_owned());
            }
            Record::Errand(errand) => {
                let line = self.line(errand.task.key());
                self.home.join(line, errand.into_owned());
            }
            Record::Memo(key, memo) => {
                let MemoKey { key, request_id } = key.into_owned();
                self.memos.insert(key, request_id, memo);
            }
            Record::CollectionExpiry(name, at_ms) => {
                self.collection_expiries.insert(name, at_ms);
            }
            Record::Message(peer, message) => self.post.send(peer, message.into_owned()),
            Record::Channel(peer, counts) => self.post.restore(peer, counts),
            Record::Rest {
                now_ms,
                map,
                schedule,
                receipts,
                freezes,
                coordinator,
            } => {
                (self.now_ms, self.map, self.memos.schedule) = (now_ms, map, schedule);
                self.receipts = receipts.into_owned();
                self.freezes = freezes.into_owned();
                self.coordinator = coordinator.into_owned();
            }
        }
    }
}

fn next_slice(name: Id, past: Past) -> Slice<Shard> {
    Box::new(move |shard| {
        let store = shard.stores.get(&name);
        let present = |slot| store.expect("a store leaves its past whole").object(slot);
        let mut pages = Pages::default();
        pages.add_objects(&name, &past.read(SLICE_OBJECTS, present));
        pages.finish()
    })
}

/// The chunks are copied at once and encoded later, so that writes go on in between.
fn chunks_slice(name: Id, chunks: Vec<Vec<directory::Entry>>) -> Slice<Shard> {
    Box::new(move |_| {
        let mut pages = Pages::default();
        pages.add_chunks(&name, &chunks);
        pages.finish()
    })
}

impl Pages {
    fn add_chunks(&mut self, name: &Id, chunks: &[Vec<directory::Entry>]) {
        for chunk in chunks {
            self.add(Record::DirectoryChunk(name.clone(), Cow::Borrowed(chunk)));
        }
    }

    fn add_objects(&mut self, name: &Id, objects: &[Object]) {
        let (mut first, mut bytes) = (0, 0);
        for (at, object) in objects.iter().enumerate() {
            bytes += size_bytes(object);
            if bytes >= RECORD_BYTES || at + 1 == objects.len() {
                self.add(Record::Objects(
                    name.clone(),
                    Cow::Borrowed(&objects[first..=at]),
                ));
                (first, bytes) = (at + 1, 0);
            }
        }
    }

    fn finish(mut self) -> Vec<Vec<u8>> {
        self.full.push(self.open);
        self.full
    }

    fn add(&mut self, record: Record) {
        if self.open.len() >= PAGE_BYTES {
            let room = Vec::with_capacity(PAGE_BYTES + RECORD_BYTES);
            self.full.push(mem::replace(&mut self.open, room));
        }
        postcard::to_extend(&record, &mut self.open).expect("a record has an encoding");
    }
}

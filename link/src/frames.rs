//! Packs numbered messages into frames, and unpacks them.
//!
//! A frame of a stream holds parts: a message's number (8 bytes), a length (4), whether more of
//! that message follows (1), and that many bytes of it. A small message is one part. A large one
//! is encoded and decoded off the async threads and travels a part at a time, so small ones pass it.

use std::{
    collections::{HashMap, VecDeque},
    mem,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BufMut, Bytes};
use futures::{Stream, StreamExt, stream::FuturesUnordered};
use nearby_proto::pb::cluster::Frame;
use postcard::{BufferFull, ser_flavors::Flavor};
use serde::{Serialize, de::DeserializeOwned};
use tokio::task::{JoinHandle, spawn_blocking};
use tonic::Status;

/// The version of every message between a link and a node.
const VERSION: u32 = 1;
/// The largest part, and the size at which a frame takes no more.
const PART_BYTES: usize = 256 << 10;
const HEADER_BYTES: usize = 13;

/// A frame that holds one whole message, for calls that are not streams.
pub fn pack(cluster_id: u64, message: &impl Serialize) -> Frame {
    frame(cluster_id, encode(message))
}

pub fn unpack<T: DeserializeOwned>(frame: &Frame) -> Result<T, Status> {
    check_version(frame)?;
    decode(&frame.body)
}

/// The sending half of a stream.
pub struct Outbox {
    cluster_id: u64,
    body: Vec<u8>,
    encoding: FuturesUnordered<JoinHandle<(u64, Bytes)>>,
    large: VecDeque<(u64, Bytes)>,
}

impl Outbox {
    pub fn new(cluster_id: u64) -> Self {
        Self {
            cluster_id,
            body: Vec::new(),
            encoding: FuturesUnordered::new(),
            large: VecDeque::new(),
        }
    }

    /// Whether it holds no small message.
    pub fn is_empty(&self) -> bool {
        self.body.is_empty()
    }

    /// Whether a frame should be taken before more is added.
    pub fn is_full(&self) -> bool {
        self.body.len() >= PART_BYTES
    }

    /// Adds a message, unless it is one for [`push_large`](Self::push_large).
    #[must_use]
    pub fn push_small(&mut self, number: u64, message: &impl Serialize) -> bool {
        let start = self.body.len();
        self.body.put_bytes(0, HEADER_BYTES);
        let capped = Capped {
            end: self.body.len() + PART_BYTES,
            body: &mut self.body,
        };
        if postcard::serialize_with_flavor(message, capped).is_err() {
            self.body.truncate(start);
            return false;
        }
        let length = self.body.len() - start - HEADER_BYTES;
        put_header(&mut self.body[start..], number, length, false);
        true
    }

    pub fn push_large(&mut self, number: u64, message: impl Serialize + Send + 'static) {
        let encoding = spawn_blocking(move || (number, encode(&message).into()));
        self.encoding.push(encoding);
    }

    /// All small messages, and one part of a large one. Large ones take turns.
    pub fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<Frame> {
        while let Poll::Ready(Some(encoded)) = self.encoding.poll_next_unpin(context) {
            // Only a runtime that is shutting down fails the task.
            self.large.extend(encoded);
        }
        if let Some((number, mut rest)) = self.large.pop_front() {
            let part = rest.split_to(rest.len().min(PART_BYTES));
            put_header(&mut self.body, number, part.len(), !rest.is_empty());
            self.body.extend_from_slice(&part);
            if !rest.is_empty() {
                self.large.push_back((number, rest));
            }
        }
        if self.body.is_empty() {
            return Poll::Pending;
        }
        let next = Vec::with_capacity(self.body.len().min(PART_BYTES).next_power_of_two());
        Poll::Ready(frame(self.cluster_id, mem::replace(&mut self.body, next)))
    }
}

/// The receiving half of a stream.
pub struct Inbox<S, T> {
    cluster_id: u64,
    frames: S,
    body: Bytes,
    partial: HashMap<u64, Vec<Bytes>>,
    decoding: FuturesUnordered<JoinHandle<Result<(u64, T), Status>>>,
}

impl<S, T> Inbox<S, T>
where
    S: Stream<Item = Result<Frame, Status>> + Unpin,
    T: DeserializeOwned + Send + 'static,
{
    pub fn new(cluster_id: u64, frames: S) -> Self {
        Self {
            cluster_id,
            frames,
            body: Bytes::new(),
            partial: HashMap::new(),
            decoding: FuturesUnordered::new(),
        }
    }

    /// The next whole message. The end of the stream is an error, after which the inbox is spent.
    pub fn poll_message(&mut self, context: &mut Context<'_>) -> Poll<Result<(u64, T), Status>> {
        loop {
            while !self.body.is_empty() {
                if let Some(message) = self.take_part()? {
                    return Poll::Ready(Ok(message));
                }
            }
            if let Poll::Ready(Some(decoded)) = self.decoding.poll_next_unpin(context) {
                return Poll::Ready(decoded.map_err(|error| Status::internal(error.to_string()))?);
            }
            let frame = ready!(self.frames.poll_next_unpin(context));
            let frame = frame.ok_or_else(|| Status::unavailable("the stream has ended"))??;
            check_version(&frame)?;
            check_cluster(&frame, Some(self.cluster_id))?;
            self.body = frame.body;
        }
    }

    fn take_part(&mut self) -> Result<Option<(u64, T)>, Status> {
        let cut_short = || Status::invalid_argument("a frame is cut short");
        if self.body.len() < HEADER_BYTES {
            return Err(cut_short());
        }
        let number = self.body.get_u64_le();
        let length = self.body.get_u32_le() as usize;
        let more = self.body.get_u8() != 0;
        let part = self.body.get(..length).ok_or_else(cut_short)?;
        if !more && !self.partial.contains_key(&number) {
            let message = decode(part)?;
            self.body.advance(length);
            return Ok(Some((number, message)));
        }
        let mut parts = self.partial.remove(&number).unwrap_or_default();
        parts.push(self.body.split_to(length));
        if more {
            self.partial.insert(number, parts);
        } else {
            let decoding = spawn_blocking(move || Ok((number, decode(&parts.concat())?)));
            self.decoding.push(decoding);
        }
        Ok(None)
    }
}

/// Refuses a frame that is meant for another cluster than `ours`.
pub fn check_cluster(frame: &Frame, ours: Option<u64>) -> Result<(), Status> {
    let theirs = frame.cluster_id;
    if theirs == 0 || Some(theirs) == ours {
        return Ok(());
    }
    Err(Status::failed_precondition(match ours {
        Some(ours) => format!("it belongs to cluster {ours:016x}, not to {theirs:016x}"),
        None => format!("it has not joined cluster {theirs:016x}"),
    }))
}

fn check_version(frame: &Frame) -> Result<(), Status> {
    if frame.version == VERSION {
        return Ok(());
    }
    Err(Status::failed_precondition(format!(
        "a message has version {}, and its receiver reads version {VERSION}",
        frame.version
    )))
}

fn frame(cluster_id: u64, body: Vec<u8>) -> Frame {
    Frame {
        version: VERSION,
        cluster_id,
        body: body.into(),
    }
}

fn put_header(mut out: impl BufMut, number: u64, length: usize, more: bool) {
    out.put_u64_le(number);
    out.put_u32_le(length as u32);
    out.put_u8(more.into());
}

fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(message).expect("every message has a postcard encoding")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Status> {
    postcard::from_bytes(bytes)
        .map_err(|error| Status::invalid_argument(format!("a message is unreadable: {error:?}")))
}

/// Appends to a buffer, and gives up once it has passed `end`.
struct Capped<'a> {
    body: &'a mut Vec<u8>,
    end: usize,
}

impl Flavor for Capped<'_> {
    type Output = ();
    type PushError = BufferFull;
    type FinalizeError = std::convert::Infallible;

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> Result<(), BufferFull> {
        if self.body.len() + bytes.len() > self.end {
            return Err(BufferFull);
        }
        self.body.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    fn try_push(&mut self, byte: u8) -> Result<(), BufferFull> {
        self.try_extend(&[byte])
    }

    fn finalize(self) -> Result<(), Self::FinalizeError> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use futures::stream;

    use super::*;

    async fn read_all(frames: Vec<Frame>, count: usize) -> Result<Vec<(u64, Bytes)>, Status> {
        let frames = stream::iter(frames).map(Ok).chain(stream::pending());
        let mut inbox = Inbox::new(7, frames);
        let mut messages = Vec::new();
        while messages.len() < count {
            messages.push(poll_fn(|context| inbox.poll_message(context)).await?);
        }
        Ok(messages)
    }

    #[tokio::test]
    async fn a_small_message_passes_a_large_one_that_has_started() {
        let large: Bytes = (0..3 * PART_BYTES).map(|i| (i % 251) as u8).collect();
        let small = Bytes::from("small");
        let mut outbox = Outbox::new(7);
        assert!(!outbox.push_small(1, &large));
        outbox.push_large(1, large.clone());
        let mut frames = vec![poll_fn(|context| outbox.poll_frame(context)).await];
        assert!(outbox.push_small(2, &small));
        while !outbox.large.is_empty() {
            frames.push(poll_fn(|context| outbox.poll_frame(context)).await);
        }
        assert_eq!(frames.len(), 4);
        assert!(read_all(frames, 2).await.unwrap() == [(2, small), (1, large)]);
    }

    #[tokio::test]
    async fn refuses_frames_that_it_cannot_trust() {
        let newer = Frame {
            version: VERSION + 1,
            ..frame(7, Vec::new())
        };
        for (bad, cause) in [
            (newer, "version 2"),
            (frame(8, Vec::new()), "cluster"),
            (frame(7, vec![9; 5]), "cut short"),
            (frame(7, vec![9; 20]), "cut short"),
        ] {
            let refusal = read_all(vec![bad], 1).await.unwrap_err();
            assert!(refusal.message().contains(cause), "{refusal}");
        }
    }
}

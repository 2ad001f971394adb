//! Moves one client's bytes, within bounds on memory.
//!
//! Many clients send a whole pipeline before they read any reply. So while replies are stuck,
//! no more commands run but reading goes on; otherwise both ends would wait for ever.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::{Sleep, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    reply::Replies,
    request::Requests,
    session::{Pause, Session},
};

/// The most that one client may have sent and not yet had run: a command, a transaction, or a
/// pipeline whose replies it is not reading.
const UNRUN_BYTES_MAX: usize = 256 << 20;
const UNRUN_BYTES_BEFORE_LOGIN_MAX: usize = 1 << 20;
/// Once all clients' buffers take this much, any client that holds more than its share is dropped.
const BUFFERED_BYTES_MAX: usize = 1 << 30;
const SHARE_BYTES: usize = 256 << 10;
/// How long a client may take none of its replies: in general, and once the server is stopping.
const STALL_MAX: Duration = Duration::from_secs(60);
const STALL_WHEN_STOPPING_MAX: Duration = Duration::from_secs(1);

/// The bytes in all clients' buffers.
#[derive(Default)]
pub struct Buffered(AtomicUsize);

struct Connection<'a, S> {
    stream: S,
    requests: Requests,
    replies: Replies,
    /// How much of `replies` the stream has taken.
    sent: usize,
    /// No more will be read.
    ended: bool,
    stall: Option<Pin<Box<Sleep>>>,
    stall_max: Duration,
    unrun_bytes_max: usize,
    buffered: &'a Buffered,
    /// This connection's part of `buffered`.
    held: usize,
}

pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    mut session: Session,
    buffered: &Buffered,
    stop: CancellationToken,
) -> io::Result<()> {
    let mut connection = Connection {
        stream,
        requests: Requests::default(),
        replies: Replies::default(),
        sent: 0,
        ended: false,
        stall: None,
        stall_max: STALL_MAX,
        unrun_bytes_max: 0,
        buffered,
        held: 0,
    };
    let mut stopped = pin!(stop.cancelled());
    loop {
        let pause = session
            .run(&mut connection.requests, &mut connection.replies)
            .await;
        connection.unrun_bytes_max = if session.is_logged_in() {
            UNRUN_BYTES_MAX
        } else {
            UNRUN_BYTES_BEFORE_LOGIN_MAX
        };
        let last = pause == Pause::Closed || (pause == Pause::Starved && connection.ended);
        connection.ended |= last;
        poll_fn(|cx| {
            if connection.stall_max == STALL_MAX && stopped.as_mut().poll(cx).is_ready() {
                connection.ended = true;
                connection.stall = None;
                connection.stall_max = STALL_WHEN_STOPPING_MAX;
            }
            connection.poll_exchange(cx, pause)
        })
        .await?;
        if last {
            return connection.stream.shutdown().await;
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<'_, S> {
    /// Sends and receives until the cause of the pause is gone.
    fn poll_exchange(&mut self, cx: &mut Context<'_>, pause: Pause) -> Poll<io::Result<()>> {
        let drained = self.poll_send(cx)?.is_ready();
        if drained && (self.ended || pause == Pause::Backlogged) {
            return Poll::Ready(Ok(()));
        }
        self.account()?;
        while !self.ended {
            if self.requests.unrun_bytes() > self.unrun_bytes_max {
                return Poll::Ready(Err(self.evict(format!(
                    "more than {} MiB were sent that cannot run yet",
                    self.unrun_bytes_max >> 20
                ))));
            }
            let read = ready!(pin!(self.stream.read_buf(self.requests.space())).poll(cx))?;
            self.ended = read == 0;
            if pause == Pause::Starved && (drained || !self.ended) {
                return Poll::Ready(Ok(()));
            }
            self.account()?;
        }
        Poll::Pending
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.replies.bytes().is_empty() {
            let stream = Pin::new(&mut self.stream);
            let progress = match &self.replies.bytes()[self.sent..] {
                [] => stream.poll_flush(cx)?.map(|()| {
                    self.sent = 0;
                    self.replies.clear();
                }),
                unsent => stream.poll_write(cx, unsent)?.map(|len| self.sent += len),
            };
            if progress.is_pending() {
                let stall = (self.stall).get_or_insert_with(|| Box::pin(sleep(self.stall_max)));
                ready!(stall.as_mut().poll(cx));
                return Poll::Ready(Err(self.evict("it does not read its replies".into())));
            }
            self.stall = None;
        }
        Poll::Ready(Ok(()))
    }

    fn account(&mut self) -> io::Result<()> {
        let held = self.requests.held_bytes() + self.replies.held_bytes();
        if held == self.held {
            return Ok(());
        }
        let change = held.wrapping_sub(std::mem::replace(&mut self.held, held));
        let total = self.buffered.0.fetch_add(change, Relaxed);
        if total.wrapping_add(change) > BUFFERED_BYTES_MAX && held > SHARE_BYTES {
            return Err(self.evict("the clients' buffers are full".into()));
        }
        Ok(())
    }

    fn evict(&self, cause: String) -> io::Error {
        tracing::warn!(cause, held_bytes = self.held, "dropped a RESP client");
        io::Error::other(cause)
    }
}

impl<S> Drop for Connection<'_, S> {
    fn drop(&mut self) {
        self.buffered.0.fetch_sub(self.held, Relaxed);
    }
}

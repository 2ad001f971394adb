//! A pipelined connection that replays encoded requests, for any protocol that answers in order.

use std::{net::SocketAddr, ops::Range, rc::Rc, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

use super::{Replies, Unsupported};
use crate::{
    request::{Answer, Request},
    server::Certificate,
};

const READ_BYTES: usize = 64 << 10;

pub trait Protocol {
    /// Messages that open a connection, each with one reply.
    fn greeting(&self) -> Vec<Vec<u8>> {
        Vec::new()
    }

    /// Appends the request, or gives `None` if the protocol has no such request.
    fn encode(&self, request: &Request, out: &mut Vec<u8>) -> Option<()>;

    /// The first reply, if all of it is there.
    fn frame(&self, bytes: &[u8]) -> Option<Frame>;

    fn decode(&self, request: &Request, reply: &[u8]) -> Option<Answer>;
}

pub struct Frame {
    pub len: usize,
    pub failed: bool,
}

/// Requests, encoded end to end.
pub struct Script {
    protocol: &'static dyn Protocol,
    requests: Arc<[Request]>,
    bytes: Vec<u8>,
    /// Where each request starts, and where the last ends.
    starts: Vec<usize>,
}

pub struct Socket {
    stream: Box<dyn Stream>,
    script: Rc<Script>,
    unread: Vec<u8>,
}

trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

impl Script {
    pub fn new(protocol: &'static dyn Protocol, requests: &Arc<[Request]>) -> Result<Self> {
        let (mut bytes, mut starts) = (Vec::new(), vec![0]);
        for request in requests.iter() {
            protocol.encode(request, &mut bytes).ok_or(Unsupported)?;
            starts.push(bytes.len());
        }
        Ok(Self {
            protocol,
            requests: requests.clone(),
            bytes,
            starts,
        })
    }

    fn encoded(&self, requests: Range<usize>) -> &[u8] {
        &self.bytes[self.starts[requests.start]..self.starts[requests.end]]
    }
}

impl Socket {
    pub async fn connect(
        address: SocketAddr,
        tls: Option<&Certificate>,
        script: Rc<Script>,
    ) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let mut socket = Self {
            stream: match tls {
                Some(own) => Box::new(
                    own.connector()?
                        .connect(address.ip().into(), stream)
                        .await?,
                ),
                None => Box::new(stream),
            },
            script,
            unread: Vec::new(),
        };
        for message in socket.script.protocol.greeting() {
            socket.call(&message).await?;
        }
        Ok(socket)
    }

    pub async fn exchange(
        &mut self,
        requests: Range<usize>,
        mut record: impl FnMut(Replies),
    ) -> Result<()> {
        let script = self.script.clone();
        let mut awaited = requests.len();
        self.send(script.encoded(requests)).await?;
        while awaited > 0 {
            self.receive().await?;
            let (mut rest, mut replies) = (&self.unread[..], Replies::default());
            while let Some(Frame { len, failed }) = script.protocol.frame(rest) {
                replies.add(if failed {
                    Err(rest[..len].escape_ascii())
                } else {
                    Ok(())
                });
                rest = &rest[len..];
                awaited -= 1;
            }
            self.unread.drain(..self.unread.len() - rest.len());
            record(replies);
        }
        Ok(())
    }

    pub async fn ask(&mut self, request: usize) -> Result<Answer> {
        let script = self.script.clone();
        let reply = self.call(script.encoded(request..request + 1)).await?;
        let answer = script.protocol.decode(&script.requests[request], &reply);
        answer.ok_or_else(|| anyhow!("unexpected reply: {}", reply.escape_ascii()))
    }

    async fn call(&mut self, message: &[u8]) -> Result<Vec<u8>> {
        self.send(message).await?;
        loop {
            self.receive().await?;
            if let Some(frame) = self.script.protocol.frame(&self.unread) {
                ensure!(!frame.failed, "refused: {}", self.unread.escape_ascii());
                return Ok(std::mem::take(&mut self.unread));
            }
        }
    }

    async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream.write_all(bytes).await?;
        Ok(self.stream.flush().await?)
    }

    async fn receive(&mut self) -> Result<()> {
        self.unread.reserve(READ_BYTES);
        let read = self.stream.read_buf(&mut self.unread).await?;
        ensure!(read > 0, "the server closed the connection");
        Ok(())
    }
}

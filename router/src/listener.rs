//! Accepts connections for every front end, with or without TLS.
//!
//! Connections are bounded: one past the limit is closed at once. TLS handshakes run beside each
//! other and time out, so a silent client delays nobody. Accepting never fails.

use std::{
    convert::Infallible,
    io::{self, IoSlice},
    net::SocketAddr,
    os::fd::AsFd,
    pin::Pin,
    sync::{Arc, LazyLock},
    task::{Context, Poll},
    time::Duration,
};

use futures::Stream;
use prometheus::{IntCounterVec, register_int_counter_vec};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig, server::TlsStream};

/// How many connections a listener holds, unless told otherwise.
pub const CONNECTIONS_DEFAULT: usize = 10_000;
const BACKLOG: u32 = 4096;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// `accept` fails while the process is out of file descriptors. Retrying at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

static REFUSED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!(
        "nearby_connections_refused_total",
        "Connections closed for being over the limit, or for a failed TLS handshake.",
        &["reason"]
    )
    .expect("the metric is registered once")
});

/// A bound socket.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    slots: Arc<Semaphore>,
    tls: Option<TlsAcceptor>,
    handshakes: JoinSet<Option<Connection>>,
}

/// An accepted connection. Under TLS, writes are buffered until flushed.
pub struct Connection {
    stream: Transport,
    peer: SocketAddr,
    _slot: OwnedSemaphorePermit,
}

enum Transport {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl Listener {
    /// Listens without TLS.
    ///
    /// # Errors
    /// The address is in use, or is not one of this host's.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        // A restarted server must not wait for its old connections to time out.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        let socket = socket.listen(BACKLOG)?;
        for reason in ["limit", "tls"] {
            REFUSED.with_label_values(&[reason]);
        }
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            slots: Arc::new(Semaphore::new(CONNECTIONS_DEFAULT)),
            tls: None,
            handshakes: JoinSet::new(),
        })
    }

    pub fn with_tls(mut self, config: Arc<ServerConfig>) -> Self {
        self.tls = Some(config.into());
        self
    }

    pub fn with_connections_max(mut self, connections: usize) -> Self {
        self.slots = Arc::new(Semaphore::new(connections.min(Semaphore::MAX_PERMITS)));
        self
    }

    /// Another listener on the same socket, with the same limit and TLS. Connections that arrive
    /// while one server hands over to the next then wait, and are not refused.
    pub fn try_clone(&self) -> io::Result<Self> {
        let socket = std::net::TcpListener::from(self.socket.as_fd().try_clone_to_owned()?);
        Ok(Self {
            socket: TcpListener::from_std(socket)?,
            address: self.address,
            slots: self.slots.clone(),
            tls: self.tls.clone(),
            handshakes: JoinSet::new(),
        })
    }

    /// The bound address, with the port that the system chose for port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The next connection that is ready for use. Cancelling this loses none.
    pub async fn accept(&mut self) -> Connection {
        loop {
            let ready = tokio::select! {
                Some(done) = self.handshakes.join_next() => done.ok().flatten(),
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, peer)) => self.admit(stream, peer),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => None,
                    Err(error) => {
                        tracing::warn!(address = %self.address, %error, "cannot accept connections");
                        sleep(ACCEPT_PAUSE).await;
                        None
                    }
                },
            };
            if let Some(connection) = ready {
                return connection;
            }
        }
    }

    /// The connections, in the form that tonic's `serve_with_incoming` takes.
    pub fn into_stream(self) -> impl Stream<Item = Result<Connection, Infallible>> + Send {
        futures::stream::unfold(self, |mut listener| async {
            Some((Ok(listener.accept().await), listener))
        })
    }

    /// Returns a plain connection, or starts its handshake.
    fn admit(&mut self, stream: TcpStream, peer: SocketAddr) -> Option<Connection> {
        let Ok(slot) = self.slots.clone().try_acquire_owned() else {
            REFUSED.with_label_values(&["limit"]).inc();
            return None;
        };
        stream.set_nodelay(true).ok()?;
        let connection = move |stream| Connection {
            stream,
            peer,
            _slot: slot,
        };
        let Some(tls) = &self.tls else {
            return Some(connection(Transport::Plain(stream)));
        };
        let handshake = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream));
        self.handshakes.spawn(async move {
            match handshake.await.unwrap_or_else(|late| Err(late.into())) {
                Ok(stream) => Some(connection(Transport::Tls(Box::new(stream)))),
                Err(error) => {
                    REFUSED.with_label_values(&["tls"]).inc();
                    tracing::debug!(%peer, %error, "TLS handshake failed");
                    None
                }
            }
        });
        None
    }
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = SocketAddr;

    fn connect_info(&self) -> SocketAddr {
        self.peer
    }
}

macro_rules! forward {
    ($connection:ident.$method:ident($($argument:expr),*)) => {
        match &mut $connection.get_mut().stream {
            Transport::Plain(stream) => Pin::new(stream).$method($($argument),*),
            Transport::Tls(stream) => Pin::new(stream).$method($($argument),*),
        }
    };
}

impl AsyncRead for Connection {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        forward!(self.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_shutdown(cx))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn closes_connections_over_the_limit_until_a_slot_is_free() {
        let listener = Listener::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let mut listener = listener.with_connections_max(1);
        let address = listener.address();
        let _first = TcpStream::connect(address).await.unwrap();
        let held = listener.accept().await;

        let mut second = TcpStream::connect(address).await.unwrap();
        tokio::select! {
            _ = listener.accept() => panic!("accepted a connection over the limit"),
            read = second.read_u8() => assert!(read.is_err()),
        }

        drop(held);
        let third = TcpStream::connect(address).await.unwrap();
        assert_eq!(listener.accept().await.peer, third.local_addr().unwrap());
    }
}

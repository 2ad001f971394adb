//! The handle that every call starts from, and the loop that retries a call.

use std::{fmt, sync::Arc, time::Duration};

use nearby_proto::{
    model::{Error, ErrorKind, Id},
    wire::Assemble,
};
use tokio::time::Instant;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    Collection, Config,
    link::{Link, Rpc},
    retry::{self, Backoff, Effect},
    routers::Routers,
    write::Writer,
};

/// As good as no timeout, and still a valid instant when added to the present.
const TIMEOUT_MAX: Duration = Duration::from_secs(365 * 24 * 3600);

/// A connection to a cluster. Clones share it, and are cheap.
#[derive(Clone)]
pub struct Client {
    pub(crate) routers: Arc<Routers>,
    pub(crate) writer: Writer,
    pub(crate) timeout: Duration,
}

impl Client {
    /// A client that connects at its first call.
    ///
    /// # Errors
    /// An address, the token or the certificate is malformed.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn new(config: Config) -> Result<Self, Error> {
        let routers = Routers::new(&config)?;
        Ok(Self {
            writer: Writer::start(routers.clone()),
            routers,
            timeout: config.timeout.min(TIMEOUT_MAX),
        })
    }

    /// Connects with the default settings to one address, or several with commas between them.
    pub async fn connect(routers: &str) -> Result<Self, Error> {
        Self::new(Config::new(routers))?.connected().await
    }

    /// Tries each router once, so that a wrong address, certificate or token shows at once.
    pub async fn connected(self) -> Result<Self, Error> {
        self.routers.link(self.deadline()).await?;
        Ok(self)
    }

    /// The same connection, with another timeout for each call.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            timeout: timeout.min(TIMEOUT_MAX),
            ..self.clone()
        }
    }

    /// A collection needs no set-up, so this asks nothing of the cluster.
    pub fn collection(&self, name: impl Into<Id>) -> Collection {
        Collection::new(self.clone(), name.into())
    }

    /// The cluster's clock, in milliseconds since the Unix epoch.
    pub async fn now_ms(&self) -> Result<u64, Error> {
        let read = |link: Arc<Link>| async move { Ok(link.cluster_ms(Instant::now())) };
        self.retry(Effect::None, self.deadline(), read).await
    }

    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }

    /// Makes a call until it succeeds, fails for good, or runs out of time.
    pub(crate) async fn retry<T, F: Future<Output = Result<T, Error>>>(
        &self,
        effect: Effect,
        deadline: Instant,
        mut call: impl FnMut(Arc<Link>) -> F,
    ) -> Result<T, Error> {
        let mut backoff = Backoff::until(deadline);
        let mut may_be_applied = false;
        loop {
            let error = match self.routers.link(deadline).await {
                Ok(link) => match call(link.clone()).await {
                    Ok(answer) => return Ok(answer),
                    Err(error) => {
                        self.routers.note(&link, &error);
                        error
                    }
                },
                Err(error) => error,
            };
            may_be_applied |= error.kind() == ErrorKind::OutcomeUnknown;
            let is_safe = !(may_be_applied && effect == Effect::Unguarded);
            if !(is_safe && error.is_passing() && backoff.wait(error.retry_after()).await) {
                return Err(match effect {
                    Effect::None => retry::of_read(error),
                    _ => retry::of_write(error, may_be_applied),
                });
            }
        }
    }

    /// Retries a gRPC call of its own, outside the session.
    pub(crate) async fn ask<Q: Clone, T, F: Future<Output = Result<T, Status>>>(
        &self,
        effect: Effect,
        deadline: Instant,
        question: Q,
        call: impl Fn(Rpc, Request<Q>) -> F,
    ) -> Result<T, Error> {
        self.retry(effect, deadline, move |link| {
            let mut request = Request::new(question.clone());
            request.set_timeout(deadline - Instant::now());
            let answer = call(link.rpc.clone(), request);
            async move { link.finish(answer, deadline).await }
        })
        .await
    }
}

/// Reads a streamed answer to its end.
pub async fn assemble<P, T: Assemble<P>>(parts: Response<Streaming<P>>) -> Result<T, Status> {
    let (mut parts, mut answer) = (parts.into_inner(), T::default());
    while let Some(part) = parts.message().await? {
        answer.absorb(part)?;
    }
    Ok(answer)
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Client").field("timeout", &self.timeout)).finish_non_exhaustive()
    }
}

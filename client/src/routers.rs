//! Chooses the router that calls go to.
//!
//! There is one link at a time. When it closes, callers wait together for one dialling of the
//! routers in turn. When it only gives poor answers, another is dialled while it stays in use.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared, ready},
};
use nearby_proto::model::{Error, ErrorKind};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::transport::Endpoint;

use crate::{
    Config,
    link::{Bearer, Link, unreached},
};

/// How long one of several routers has to answer, before the next is tried.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// The least time between two rounds of dialling that fail.
const REDIAL_PAUSE: Duration = Duration::from_millis(25);
/// The least time between two changes of router, when every router may be as bad.
const CHANGE_PAUSE: Duration = Duration::from_secs(1);

type Dialling = Shared<BoxFuture<'static, Result<Arc<Link>, Error>>>;

pub struct Routers {
    endpoints: Vec<(String, Endpoint)>,
    bearer: Bearer,
    dial_timeout: Duration,
    state: Mutex<State>,
}

struct State {
    current: Option<Dialling>,
    /// The router that was dialled last with success.
    index: usize,
    changed: Instant,
}

impl Routers {
    pub fn new(config: &Config) -> Result<Arc<Self>, Error> {
        if config.routers.is_empty() {
            return Err(Error::invalid("routers", "give at least one address"));
        }
        let endpoint = |address: &String| Ok((address.clone(), config.endpoint(address)?));
        Ok(Arc::new(Self {
            endpoints: config
                .routers
                .iter()
                .map(endpoint)
                .collect::<Result<_, Error>>()?,
            bearer: Bearer::new(config.token.as_deref())?,
            dial_timeout: match config.routers.len() {
                1 => config.timeout.max(DIAL_TIMEOUT),
                _ => DIAL_TIMEOUT,
            },
            state: Mutex::new(State {
                current: None,
                index: rand::random_range(0..config.routers.len()),
                changed: Instant::now(),
            }),
        }))
    }

    pub fn are_several(&self) -> bool {
        self.endpoints.len() > 1
    }

    /// The open link, or the outcome of one round of dialling.
    pub async fn link(self: &Arc<Self>, deadline: Instant) -> Result<Arc<Link>, Error> {
        let dialling = {
            let mut state = self.state.lock();
            match state
                .current
                .as_ref()
                .map(|current| (current, current.peek()))
            {
                Some((_, Some(Ok(link)))) if link.is_open() => return Ok(link.clone()),
                Some((dialling, None)) => dialling.clone(),
                last => {
                    let has_failed = matches!(last, Some((_, Some(Err(_)))));
                    state
                        .current
                        .insert(self.start_dialling(has_failed))
                        .clone()
                }
            }
        };
        // Boxed, to keep the timer out of every call's future.
        let dialled = Box::pin(timeout_at(deadline, dialling)).await;
        dialled.unwrap_or_else(|_| {
            let addresses: Vec<_> = self.endpoints.iter().map(|e| e.0.as_str()).collect();
            Err(unreached(&addresses.join(" or "), "the time ran out"))
        })
    }

    /// Takes note of an error that this link's router gave, and that another might not.
    pub fn note(self: &Arc<Self>, link: &Link, error: &Error) {
        let is_cut_off = matches!(
            error.kind(),
            ErrorKind::Unavailable | ErrorKind::OutcomeUnknown
        );
        if !(is_cut_off && self.are_several() && link.is_open()) {
            return;
        }
        let mut state = self.state.lock();
        if state.changed.max(link.opened()).elapsed() < CHANGE_PAUSE {
            return;
        }
        state.changed = Instant::now();
        let routers = self.clone();
        tokio::spawn(async move {
            if let Ok(link) = routers.dial(routers.endpoints.len() - 1).await {
                routers.state.lock().current = Some(ready(Ok(link)).boxed().shared());
            }
        });
    }

    /// In a task of its own, so that it goes on when a caller gives up.
    fn start_dialling(self: &Arc<Self>, has_failed: bool) -> Dialling {
        let routers = self.clone();
        let task = tokio::spawn(async move {
            if has_failed {
                sleep(REDIAL_PAUSE).await;
            }
            routers.dial(routers.endpoints.len()).await
        });
        let stopped = |cause| Err(Error::new(ErrorKind::Unavailable, cause));
        task.map(move |done| done.unwrap_or_else(stopped))
            .boxed()
            .shared()
    }

    /// Tries this many routers, from the one after the last that answered.
    async fn dial(&self, count: usize) -> Result<Arc<Link>, Error> {
        let first = self.state.lock().index + 1;
        let mut errors = Vec::new();
        for index in (first..first + count).map(|index| index % self.endpoints.len()) {
            let (address, endpoint) = &self.endpoints[index];
            let opening = Link::open(address, endpoint, self.bearer.clone());
            match timeout(self.dial_timeout, opening).await {
                Ok(Ok(link)) => {
                    self.state.lock().index = index;
                    return Ok(Arc::new(link));
                }
                Ok(Err(error)) => errors.push(error),
                Err(_) => errors.push(unreached(address, "it did not answer in time")),
            }
        }
        let refusal = errors.iter().find(|e| e.kind() != ErrorKind::Unavailable);
        Err(refusal.cloned().unwrap_or_else(|| {
            let causes: Vec<_> = errors.iter().map(Error::message).collect();
            Error::new(ErrorKind::Unavailable, causes.join("; "))
        }))
    }
}

//! Follows a sample of requests from the router to the nodes, as OpenTelemetry spans.
//!
//! The router draws the sample. While a drawn request is polled, its span is the thread's
//! [`current`] one, and goes along with each question to a shard. Until [`start`] is called,
//! nothing is recorded. Spans hold no position, object id or attribute.

use std::{
    cell::Cell,
    num::NonZeroU64,
    sync::OnceLock,
    time::{Duration, Instant, SystemTime},
};

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

/// More finished spans than this are dropped, so that a slow collector slows no request.
const QUEUE_SPANS_MAX: usize = 4096;

static TRACER: OnceLock<Tracer> = OnceLock::new();

thread_local! {
    static CURRENT: Cell<Option<SpanId>> = const { Cell::new(None) };
}

struct Tracer {
    ratio: f64,
    finished: mpsc::Sender<Box<Span>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpanId {
    pub trace: [u8; 16],
    pub span: NonZeroU64,
}

/// A piece of work, timed from its making to [`finish`](Self::finish).
#[derive(Debug)]
pub struct Span {
    pub id: SpanId,
    pub parent: Option<NonZeroU64>,
    pub name: &'static str,
    pub attributes: Vec<(&'static str, String)>,
    pub error: Option<&'static str>,
    pub began: SystemTime,
    pub took: Duration,
    clock: Instant,
}

/// Records this share of the requests that begin here, and whatever another process has drawn.
///
/// # Panics
/// It was called before.
pub fn start(ratio: f64) -> mpsc::Receiver<Box<Span>> {
    let (finished, spans) = mpsc::channel(QUEUE_SPANS_MAX);
    let started = TRACER.set(Tracer { ratio, finished });
    assert!(started.is_ok(), "tracing is started once");
    spans
}

/// The span of the request being polled, if it was drawn.
#[inline]
pub fn current() -> Option<SpanId> {
    CURRENT.get()
}

impl Span {
    /// Begins a trace, if the request is drawn.
    #[inline]
    pub fn sample(name: &'static str) -> Option<Box<Self>> {
        let drawn = rand::random_bool(TRACER.get()?.ratio);
        drawn.then(|| Self::begin(name, rand::random(), None))
    }

    /// Goes on with another process's trace.
    pub fn under(parent: SpanId, name: &'static str) -> Option<Box<Self>> {
        (TRACER.get()).map(|_| Self::begin(name, parent.trace, Some(parent.span)))
    }

    fn begin(name: &'static str, trace: [u8; 16], parent: Option<NonZeroU64>) -> Box<Self> {
        let span = rand::random();
        Box::new(Self {
            id: SpanId { trace, span },
            parent,
            name,
            attributes: Vec::new(),
            error: None,
            began: SystemTime::now(),
            took: Duration::ZERO,
            clock: Instant::now(),
        })
    }

    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(Some(self.id));
        let done = work();
        CURRENT.set(outer);
        done
    }

    pub fn finish(mut self: Box<Self>, error: Option<&'static str>) {
        (self.took, self.error) = (self.clock.elapsed(), error);
        if let Some(tracer) = TRACER.get() {
            _ = tracer.finished.try_send(self);
        }
    }
}

//! Request metrics, by operation. No label holds anything that a user chose.
//!
//! A histogram that threads share costs a good part of a small search. So each thread counts in a
//! stripe of its own, and a scrape adds the stripes up.

use std::{
    collections::HashMap,
    sync::{
        Once,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use nearby_proto::{json::kind_name, model::ErrorKind};
use prometheus::{
    core::{Collector, Desc},
    proto::{self, LabelPair, Metric, MetricFamily, MetricType},
};

use super::work::{Operation, Work};

const STRIPES: usize = 32;
const OPERATIONS: usize = Operation::NAMES.len();
const KINDS: [ErrorKind; ErrorKind::OutcomeUnknown as usize + 1] = {
    use ErrorKind::*;
    [
        Invalid,
        NotFound,
        Conflict,
        Unauthenticated,
        Forbidden,
        Overloaded,
        Full,
        Unavailable,
        OutcomeUnknown,
    ]
};

const FAMILIES: [(&str, MetricType, &str); 6] = [
    (
        "nearby_operations_total",
        MetricType::COUNTER,
        "Operations asked of the router, failed ones included. Each item of a batch counts.",
    ),
    (
        "nearby_errors_total",
        MetricType::COUNTER,
        "Operations that failed or were refused.",
    ),
    (
        "nearby_request_duration_seconds",
        MetricType::HISTOGRAM,
        "How long admitted requests took in the router. A batch is one request.",
    ),
    (
        "nearby_search_fanout",
        MetricType::HISTOGRAM,
        "Questions put to shards for one search.",
    ),
    (
        "nearby_pending_work",
        MetricType::GAUGE,
        "Work that waits for shards, in the units of --max-pending.",
    ),
    (
        "nearby_unknown_tokens_total",
        MetricType::COUNTER,
        "Requests and logins with a token that the router does not have.",
    ),
];

static ALL: [Stripe; STRIPES] = [const { Stripe::new() }; STRIPES];

thread_local! {
    static MINE: &'static Stripe = {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        &ALL[NEXT.fetch_add(1, Relaxed) % STRIPES]
    };
}

#[repr(align(128))]
struct Stripe {
    operations: [AtomicU64; OPERATIONS],
    errors: [[AtomicU64; KINDS.len()]; OPERATIONS],
    /// From 4 µs to 8 s.
    durations_us: [Powers<2, 23>; OPERATIONS],
    fanout: Powers<0, 12>,
    /// Wraps, since work may end on another thread than it began on. The sum is right.
    pending: AtomicU64,
    unknown_tokens: AtomicU64,
}

/// A histogram whose bounds are powers of two from `2^FIRST`. The last bucket has no bound.
struct Powers<const FIRST: u32, const BUCKETS: usize> {
    counts: [AtomicU64; BUCKETS],
    sum: AtomicU64,
}

struct Requests([Desc; FAMILIES.len()]);

pub fn register() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let descriptions = FAMILIES.map(|(name, _, help)| {
            Desc::new(name.into(), help.into(), Vec::new(), HashMap::new()).expect("a valid name")
        });
        prometheus::register(Box::new(Requests(descriptions))).expect("it is registered once");
    });
}

#[inline]
pub fn count_run(
    work: &Work,
    took: Duration,
    shard_calls: u32,
    errors: impl Iterator<Item = ErrorKind>,
) {
    let (stripe, operation) = (mine(), work.operation as usize);
    stripe.operations[operation].fetch_add(work.items as u64, Relaxed);
    stripe.durations_us[operation].observe((took.as_nanos() as u64 + 500) / 1000);
    if work.operation == Operation::Search {
        stripe.fanout.observe(shard_calls.into());
    }
    for kind in errors {
        stripe.errors[operation][kind as usize].fetch_add(1, Relaxed);
    }
}

pub fn count_refused(work: &Work, kind: ErrorKind) {
    let (stripe, operation) = (mine(), work.operation as usize);
    stripe.operations[operation].fetch_add(work.items as u64, Relaxed);
    stripe.errors[operation][kind as usize].fetch_add(work.items as u64, Relaxed);
}

pub fn count_unknown_token() {
    mine().unknown_tokens.fetch_add(1, Relaxed);
}

#[inline]
pub fn add_pending(cost: i64) {
    mine().pending.fetch_add(cost as u64, Relaxed);
}

#[inline]
fn mine() -> &'static Stripe {
    MINE.with(|stripe| *stripe)
}

impl Stripe {
    const fn new() -> Self {
        Self {
            operations: zeros(),
            errors: [const { zeros() }; OPERATIONS],
            durations_us: [const { Powers::new() }; OPERATIONS],
            fanout: Powers::new(),
            pending: AtomicU64::new(0),
            unknown_tokens: AtomicU64::new(0),
        }
    }
}

const fn zeros<const N: usize>() -> [AtomicU64; N] {
    [const { AtomicU64::new(0) }; N]
}

impl<const FIRST: u32, const BUCKETS: usize> Powers<FIRST, BUCKETS> {
    const fn new() -> Self {
        Self {
            counts: zeros(),
            sum: AtomicU64::new(0),
        }
    }

    #[inline]
    fn observe(&self, value: u64) {
        let power = u64::BITS - value.saturating_sub(1).leading_zeros();
        let bucket = (power.saturating_sub(FIRST) as usize).min(BUCKETS - 1);
        self.counts[bucket].fetch_add(1, Relaxed);
        self.sum.fetch_add(value, Relaxed);
    }

    /// The histogram over all stripes, with its values divided by `per_unit`.
    fn total(pick: impl Fn(&Stripe) -> &Self, per_unit: f64, labels: &[(&str, &str)]) -> Metric {
        let mut count = 0;
        let mut buckets = Vec::from_iter((0..BUCKETS).map(|at| {
            count += total(|stripe| &pick(stripe).counts[at]);
            let mut bucket = proto::Bucket::default();
            bucket.set_cumulative_count(count);
            bucket.set_upper_bound((1u64 << (FIRST + at as u32)) as f64 / per_unit);
            bucket
        }));
        // The encoder writes the unbounded bucket from the count.
        buckets.pop();
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(buckets);
        histogram.set_sample_count(count);
        histogram.set_sample_sum(total(|stripe| &pick(stripe).sum) as f64 / per_unit);
        let mut metric = labelled(labels);
        metric.set_histogram(histogram);
        metric
    }
}

impl Collector for Requests {
    fn desc(&self) -> Vec<&Desc> {
        self.0.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let (mut operations, mut errors, mut durations) = (Vec::new(), Vec::new(), Vec::new());
        for (at, name) in Operation::NAMES.into_iter().enumerate() {
            let label = ("operation", name);
            operations.push(counter(|stripe| &stripe.operations[at], &[label]));
            durations.push(Powers::total(|s| &s.durations_us[at], 1e6, &[label]));
            for kind in KINDS {
                let labels = [("kind", kind_name(kind)), label];
                errors.push(counter(|s| &s.errors[at][kind as usize], &labels));
            }
        }
        let mut pending = proto::Gauge::default();
        pending.set_value((total(|stripe| &stripe.pending) as i64).max(0) as f64);
        let series = [
            operations,
            errors,
            durations,
            vec![Powers::total(|stripe| &stripe.fanout, 1.0, &[])],
            vec![Metric::from_gauge(pending)],
            vec![counter(|stripe| &stripe.unknown_tokens, &[])],
        ];
        let families = FAMILIES.into_iter().zip(series);
        Vec::from_iter(families.map(|((name, kind, help), series)| {
            let mut family = MetricFamily::default();
            family.set_name(name.into());
            family.set_help(help.into());
            family.set_field_type(kind);
            family.set_metric(series);
            family
        }))
    }
}

fn total(pick: impl Fn(&Stripe) -> &AtomicU64) -> u64 {
    let counts = ALL.iter().map(|stripe| pick(stripe).load(Relaxed));
    counts.fold(0, u64::wrapping_add)
}

fn counter(pick: impl Fn(&Stripe) -> &AtomicU64, labels: &[(&str, &str)]) -> Metric {
    let mut counter = proto::Counter::default();
    counter.set_value(total(pick) as f64);
    let mut metric = labelled(labels);
    metric.set_counter(counter);
    metric
}

fn labelled(labels: &[(&str, &str)]) -> Metric {
    Metric::from_label(Vec::from_iter(labels.iter().map(|&(name, value)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    })))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_counts_under_the_first_bound_that_holds_it() {
        for (value, bucket) in [(0, 0), (4, 0), (5, 1), (8, 1), (9, 2), (u64::MAX, 3)] {
            let powers = Powers::<2, 4>::new();
            powers.observe(value);
            assert_eq!(powers.counts[bucket].load(Relaxed), 1, "{value}");
        }
    }
}

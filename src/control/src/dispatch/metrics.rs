//! What the lanes measure of themselves. The queues' own figures are read at each scrape.

use std::sync::{Arc, OnceLock};

use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry,
};
use slimgate_model::Function;
use slimgate_store::calls::{Stage, Summary};

/// The gauges that count a queue's calls: each one's name, help and stages.
pub const QUEUE_GAUGES: [(&str, &str, &[Stage]); 5] = [
    (
        "slimfaas_function_queue_ready_items",
        "Async calls that wait for a replica.",
        &[Stage::Fresh, Stage::Ready],
    ),
    (
        "slimfaas_function_queue_in_flight_items",
        "Async calls that are running, or await their callback.",
        &[Stage::Open, Stage::Deferred],
    ),
    (
        "slimfaas_function_queue_retry_pending_items",
        "Async calls that are between two tries.",
        &[Stage::Resting],
    ),
    (
        "slimgate_function_queue_delayed_items",
        "Async calls whose delay has not ended.",
        &[Stage::Delayed],
    ),
    (
        "slimgate_function_queue_dead_letters",
        "Failed async calls that are kept.",
        &[Stage::Failed],
    ),
];

/// What has happened to a queue's calls, by the `event` label.
pub fn queue_events(queue: &Summary) -> [(&'static str, u64); 6] {
    let totals = queue.totals();
    [
        ("accepted", totals.accepted),
        ("succeeded", totals.succeeded),
        ("failed", totals.failed),
        ("cancelled", totals.cancelled),
        ("purged", totals.purged),
        ("retried", totals.retried),
    ]
}

pub(super) struct Metrics {
    histograms: [HistogramVec; 3],
    /// For HTTP and for WebSocket. A transport that is never used has no series.
    durations: [OnceLock<Durations>; 2],
    wakes: IntCounterVec,
    pub(super) unkept_results: IntCounter,
}

pub(super) struct Durations {
    pub(super) cycle: Histogram,
    pub(super) snapshot: Histogram,
    pub(super) dequeue: Histogram,
}

const TRANSPORTS: [&str; 2] = ["http", "websocket"];

fn transport(function: Option<&Arc<Function>>) -> usize {
    usize::from(function.is_some_and(|it| it.is_worker()))
}

impl Metrics {
    pub(super) fn register(registry: &Registry) -> prometheus::Result<Self> {
        let histogram = |part: &str, help: &str| {
            let options =
                HistogramOpts::new(format!("slimfaas_async_{part}_duration_seconds"), help);
            let buckets = prometheus::exponential_buckets(0.0001, 4.0, 9)?;
            let histogram = HistogramVec::new(options.buckets(buckets), &["transport"])?;
            registry
                .register(Box::new(histogram.clone()))
                .map(|()| histogram)
        };
        let wakes = Opts::new(
            "slimfaas_async_dispatch_wake_total",
            "Times that a queue's dispatch was woken.",
        );
        let metrics = Self {
            histograms: [
                histogram("worker_cycle", "Time of one pass of a queue's dispatch.")?,
                histogram(
                    "queue_snapshot",
                    "Time to compare a queue with the tries that run.",
                )?,
                histogram(
                    "dequeue",
                    "Time to commit one step of settlements and claims.",
                )?,
            ],
            durations: Default::default(),
            wakes: IntCounterVec::new(wakes, &["transport", "cause"])?,
            unkept_results: IntCounter::new(
                "slimgate_async_results_not_kept_total",
                "Results that were over the size limit, or that the store could not take.",
            )?,
        };
        registry.register(Box::new(metrics.wakes.clone()))?;
        registry.register(Box::new(metrics.unkept_results.clone()))?;
        Ok(metrics)
    }

    pub(super) fn of(&self, function: Option<&Arc<Function>>) -> &Durations {
        let transport = transport(function);
        self.durations[transport].get_or_init(|| {
            let series = |of: &HistogramVec| of.with_label_values(&[TRANSPORTS[transport]]);
            let [cycle, snapshot, dequeue] = self.histograms.each_ref().map(series);
            Durations {
                cycle,
                snapshot,
                dequeue,
            }
        })
    }

    pub(super) fn woke(&self, function: Option<&Arc<Function>>, cause: &str) {
        let transport = TRANSPORTS[transport(function)];
        self.wakes.with_label_values(&[transport, cause]).inc();
    }
}

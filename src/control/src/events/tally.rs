//! What became of events. A publisher is told 204 whatever happens, so this is the only record.

use std::time::Duration;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{IntCounterVec, Opts};
use slimgate_model::Function;
use tokio::time::Instant;

/// Every failure is counted, but a subscriber that is down must not flood the log.
const WARNING_PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Fate {
    Delivered,
    Failed,
    Skipped,
}

pub(super) struct Tally {
    /// By [`Fate`]. They are in no registry, so that a private function's can be left out.
    counters: [IntCounterVec; 3],
    warned: Mutex<Option<Instant>>,
}

impl Tally {
    pub(super) fn new() -> prometheus::Result<Self> {
        let counter = |name, help| IntCounterVec::new(Opts::new(name, help), &["function"]);
        let counters = [
            counter(
                "slimgate_event_deliveries_total",
                "Events that a replica took.",
            )?,
            counter(
                "slimgate_event_failures_total",
                "Events that a replica had not taken after the last try.",
            )?,
            counter(
                "slimgate_event_skips_total",
                "Events that found a subscriber with no ready replica.",
            )?,
        ];
        let warned = Mutex::default();
        Ok(Self { counters, warned })
    }

    pub(super) fn delivered(&self, function: &Function) {
        self.count(function, Fate::Delivered);
    }

    pub(super) fn skipped(&self, function: &Function) {
        self.count(function, Fate::Skipped);
    }

    pub(super) fn failed(&self, function: &Function, event: &str, reason: &str) {
        self.count(function, Fate::Failed);
        let mut warned = self.warned.lock();
        if warned.is_none_or(|at| at.elapsed() >= WARNING_PERIOD) {
            *warned = Some(Instant::now());
            let function = function.name().as_str();
            tracing::warn!(function, event, reason, "an event was not delivered");
        }
    }

    pub(super) fn families(&self, is_shown: impl Fn(&str) -> bool) -> Vec<MetricFamily> {
        let mut families: Vec<_> = self.counters.iter().flat_map(Collector::collect).collect();
        families.retain_mut(|family| {
            (family.mut_metric()).retain(|it| it.get_label().iter().all(|it| is_shown(it.value())));
            !family.get_metric().is_empty()
        });
        families
    }

    fn count(&self, function: &Function, fate: Fate) {
        (self.counters[fate as usize].with_label_values(&[function.name().as_str()])).inc();
    }
}

//! What a binding shows at `/metrics` and to its function's triggers.

use std::sync::Arc;

use prometheus::{GaugeVec, IntCounterVec, Opts, Registry};
use slimgate_model::{Function, KafkaBinding};

use super::lag::Verdict;
use crate::Scaler;

const PENDING: &str = "slimfaaskafka_pending_messages";
const LAST_ACTIVITY: &str = "slimfaaskafka_last_activity_timestamp_seconds";

#[derive(Clone)]
pub(super) struct Metrics {
    wake_ups: IntCounterVec,
    pending: GaugeVec,
    last_activity: GaugeVec,
    up: GaugeVec,
}

impl Metrics {
    pub(super) fn register(registry: &Registry) -> prometheus::Result<Self> {
        let labels = ["topic", "group", "function", "reason"];
        let gauge = |name, help| {
            let gauge = GaugeVec::new(Opts::new(name, help), &labels[..3])?;
            registry.register(Box::new(gauge.clone())).map(|()| gauge)
        };
        let wake_ups = Opts::new(
            "slimfaaskafka_wakeups_total",
            "Wake-ups for Kafka messages.",
        );
        let wake_ups = IntCounterVec::new(wake_ups, &labels)?;
        registry.register(Box::new(wake_ups.clone()))?;
        Ok(Self {
            wake_ups,
            pending: gauge(PENDING, "Messages that the group has not committed.")?,
            last_activity: gauge(LAST_ACTIVITY, "When the group's commits last advanced.")?,
            up: gauge(
                "slimgate_kafka_up",
                "Whether every offset was read at the last pass.",
            )?,
        })
    }

    pub(super) fn of(
        &self,
        scaler: &Scaler,
        function: &Arc<Function>,
        binding: &KafkaBinding,
    ) -> Gauges {
        Gauges {
            metrics: self.clone(),
            scaler: scaler.clone(),
            function: function.clone(),
            binding: binding.clone(),
        }
    }
}

/// One binding's series. They go when it is dropped, so that only the leader shows any.
pub(super) struct Gauges {
    metrics: Metrics,
    scaler: Scaler,
    function: Arc<Function>,
    binding: KafkaBinding,
}

impl Gauges {
    pub(super) fn show(&self, verdict: &Verdict) {
        self.set(PENDING, &self.metrics.pending, Some(verdict.pending as f64));
        if verdict.has_advanced {
            let now = jiff::Timestamp::now().as_second() as f64;
            self.set(LAST_ACTIVITY, &self.metrics.last_activity, Some(now));
        }
        if let Some(reason) = verdict.reason.filter(|_| verdict.is_wake_up) {
            let [topic, group, function] = self.labels();
            let wake_ups = &self.metrics.wake_ups;
            wake_ups
                .with_label_values(&[topic, group, function, reason])
                .inc();
        }
    }

    /// An unknown lag is not the last one known, nor zero.
    pub(super) fn hide_lag(&self) {
        self.set(PENDING, &self.metrics.pending, None);
    }

    pub(super) fn set_up(&self, is_up: bool) {
        (self.metrics.up.with_label_values(&self.labels())).set(is_up.into());
    }

    fn set(&self, name: &'static str, family: &GaugeVec, value: Option<f64>) {
        let labels @ [topic, group, _] = self.labels();
        match value {
            Some(value) => family.with_label_values(&labels).set(value),
            None => drop(family.remove_label_values(&labels)),
        }
        let labels = [("topic", topic), ("group", group)];
        self.scaler.set_gauge(&self.function, name, &labels, value);
    }

    fn labels(&self) -> [&str; 3] {
        let binding = &self.binding;
        [
            &binding.topic,
            &binding.consumer_group_id,
            self.function.name().as_str(),
        ]
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        self.hide_lag();
        self.set(LAST_ACTIVITY, &self.metrics.last_activity, None);
        let _ = self.metrics.up.remove_label_values(&self.labels());
    }
}

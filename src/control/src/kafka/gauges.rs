//! What a binding shows at `/metrics`, to its function's triggers, and in its scaling status.

use std::sync::Arc;

use prometheus::{GaugeVec, IntCounterVec, Opts, Registry};
use slimgate_model::{Function, KafkaBinding};

use super::lag::{REASONS, Verdict};
use crate::Scaler;
use crate::scaler::KafkaLook;

const WAKE_UPS: &str = "slimfaaskafka_wakeups_total";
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
        let wake_ups = Opts::new(WAKE_UPS, "Wake-ups for Kafka messages.");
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
        let gauges = Gauges {
            metrics: self.clone(),
            scaler: scaler.clone(),
            function: function.clone(),
            binding: binding.clone(),
        };
        // With no series, a rate of wake-ups has no value, and its function could never shrink.
        for reason in REASONS {
            gauges.share_wake_ups(reason, Some(0));
        }
        gauges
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
            let count =
                (self.metrics.wake_ups).with_label_values(&[topic, group, function, reason]);
            count.inc();
            self.share_wake_ups(reason, Some(count.get()));
        }
    }

    /// An unknown lag is not the last one known, nor zero.
    pub(super) fn hide_lag(&self) {
        self.set(PENDING, &self.metrics.pending, None);
    }

    /// Shows how a pass went.
    pub(super) fn report(&self, look: KafkaLook) {
        (self.metrics.up.with_label_values(&self.labels())).set(look.error.is_none().into());
        (self.scaler).set_kafka_look(&self.function, &self.binding, Some(look));
    }

    fn share_wake_ups(&self, reason: &str, count: Option<u64>) {
        let [topic, group, _] = self.labels();
        let labels = [("topic", topic), ("group", group), ("reason", reason)];
        let count = count.map(|it| it as f64);
        (self.scaler).set_gauge(&self.function, WAKE_UPS, &labels, count);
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
        let labels @ [topic, group, function] = self.labels();
        let _ = self.metrics.up.remove_label_values(&labels);
        for reason in REASONS {
            let _ = (self.metrics.wake_ups).remove_label_values(&[topic, group, function, reason]);
            self.share_wake_ups(reason, None);
        }
        (self.scaler).set_kafka_look(&self.function, &self.binding, None);
    }
}

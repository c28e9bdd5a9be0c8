//! The queues' figures. They are the cluster's, so every node reports the same.

use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, IntCounterVec, IntGaugeVec, Opts, Registry};
use slimgate_control::{QUEUE_GAUGES, queue_events};
use slimgate_model::Caller;
use slimgate_store::calls::QueueName;

use super::super::status::visible;
use crate::node::Node;

pub(in crate::routes) fn gather(
    node: &Node,
    caller: Caller,
) -> prometheus::Result<Vec<MetricFamily>> {
    let (queues, registry) = (node.store.queues(), Registry::new());
    let functions = visible(&node.catalog, caller);
    let mut names: Vec<QueueName> = functions.map(|it| it.name().as_str().into()).collect();
    // The calls of a function that is gone are the ones most in need of an alert.
    if caller.is_internal() {
        names.extend(queues.all().into_iter().map(|(name, _)| name));
        names.sort_unstable();
        names.dedup();
    }
    let gauge = |name, help| {
        let gauge = IntGaugeVec::new(Opts::new(name, help), &["function"])?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let counter = |name, help, labels: &[&str]| {
        let counter = IntCounterVec::new(Opts::new(name, help), labels)?;
        registry
            .register(Box::new(counter.clone()))
            .map(|()| counter)
    };
    let counts = QUEUE_GAUGES
        .iter()
        .map(|&(name, help, stages)| Ok((gauge(name, help)?, stages)));
    let counts = counts.collect::<prometheus::Result<Vec<_>>>()?;
    let bytes = gauge(
        "slimgate_function_queue_bytes",
        "What unfinished calls take of the queue's share.",
    )?;
    let paused = gauge(
        "slimgate_function_queue_paused",
        "1 while the queue is paused.",
    )?;
    let age = Opts::new(
        "slimgate_function_queue_oldest_age_seconds",
        "Age of the oldest unfinished call, not counting its delay.",
    );
    let age = GaugeVec::new(age, &["function"])?;
    registry.register(Box::new(age.clone()))?;
    let events = counter(
        "slimgate_function_queue_calls_total",
        "Async calls, by what happened to them.",
        &["function", "event"],
    )?;
    for name in &names {
        let (summary, label) = (queues.summary(name), [&**name]);
        let milliseconds = summary.as_ref().and_then(|_| queues.oldest_age(name).ok());
        age.with_label_values(&label)
            .set(milliseconds.unwrap_or(0) as f64 / 1000.0);
        let summary = summary.unwrap_or_default();
        for (gauge, stages) in &counts {
            gauge
                .with_label_values(&label)
                .set(summary.count(stages) as i64);
        }
        bytes.with_label_values(&label).set(summary.bytes() as i64);
        paused
            .with_label_values(&label)
            .set(summary.is_paused().into());
        for (event, count) in queue_events(&summary) {
            events.with_label_values(&[name, event]).inc_by(count);
        }
    }
    let early = counter(
        "slimgate_async_dropped_for_space_total",
        "What was removed before its time, because the store was at its quota.",
        &["kind"],
    )?;
    if let Ok(dropped) = queues.dropped() {
        for (kind, count) in [
            ("result", dropped.results),
            ("dead_letter", dropped.dead_letters),
            ("idempotency_key", dropped.keys),
        ] {
            early.with_label_values(&[kind]).inc_by(count);
        }
    }
    Ok(registry.gather())
}

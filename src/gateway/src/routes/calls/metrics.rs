//! The queues' figures. They are the cluster's, so every node reports the same.

use slimgate_control::{QUEUE_GAUGES, queue_events};
use slimgate_model::Caller;
use slimgate_store::calls::QueueName;

use super::super::status::visible;
use crate::node::Node;
use crate::routes::metrics::Family;

pub(in crate::routes) fn gather(node: &Node, caller: Caller) -> Vec<Family> {
    let queues = node.store.queues();
    let functions = visible(&node.catalog, caller);
    let mut names: Vec<QueueName> = functions.map(|it| it.name().as_str().into()).collect();
    // The calls of a function that is gone are the ones most in need of an alert.
    if caller.is_internal() {
        names.extend(queues.all().into_iter().map(|(name, _)| name));
        names.sort_unstable();
        names.dedup();
    }
    let counts = QUEUE_GAUGES.iter();
    let mut counts = Vec::from_iter(counts.map(|(name, help, _)| Family::gauge(name, help)));
    let mut bytes = Family::gauge(
        "slimgate_function_queue_bytes",
        "What unfinished calls take of the queue's share.",
    );
    let mut paused = Family::gauge(
        "slimgate_function_queue_paused",
        "1 while the queue is paused.",
    );
    let mut age = Family::gauge(
        "slimgate_function_queue_oldest_age_seconds",
        "Age of the oldest unfinished call, not counting its delay.",
    );
    let mut events = Family::counter(
        "slimgate_function_queue_calls_total",
        "Async calls, by what happened to them.",
    );
    for name in &names {
        let (summary, label) = (queues.summary(name), ("function", &**name));
        let milliseconds = summary.as_ref().and_then(|_| queues.oldest_age(name).ok());
        age.add(&[label], milliseconds.unwrap_or(0) as f64 / 1000.0);
        let summary = summary.unwrap_or_default();
        for (gauge, (_, _, stages)) in counts.iter_mut().zip(QUEUE_GAUGES) {
            gauge.add(&[label], summary.count(stages) as f64);
        }
        bytes.add(&[label], summary.bytes() as f64);
        paused.add(&[label], summary.is_paused().into());
        for (event, count) in queue_events(&summary) {
            events.add(&[("event", event), label], count as f64);
        }
    }
    let mut early = Family::counter(
        "slimgate_async_dropped_for_space_total",
        "What was removed before its time, because the store was at its quota.",
    );
    if let Ok(dropped) = queues.dropped() {
        for (kind, count) in [
            ("result", dropped.results),
            ("dead_letter", dropped.dead_letters),
            ("idempotency_key", dropped.keys),
        ] {
            early.add(&[("kind", kind)], count as f64);
        }
    }
    counts.extend([bytes, paused, age, events, early]);
    counts
}

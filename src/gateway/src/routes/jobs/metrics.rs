//! The jobs' figures. They are the cluster's, so every node reports the same.

use std::collections::BTreeSet;

use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, IntCounterVec, Opts, Registry};
use slimgate_model::Caller;
use slimgate_store::calls::Stage;

use crate::node::Node;

/// Prometheus keeps the label `job` for its targets.
const LABEL: &str = "job_name";

pub(in crate::routes) fn gather(
    node: &Node,
    caller: Caller,
) -> prometheus::Result<Vec<MetricFamily>> {
    let (runs, registry) = (node.store.runs(), Registry::new());
    let gauge = |name, help| {
        let gauge = GaugeVec::new(Opts::new(name, help), &[LABEL])?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let queued = gauge(
        "slimgate_job_queued_runs",
        "Runs that wait for a slot or a dependency.",
    )?;
    let active = gauge(
        "slimgate_job_active_runs",
        "Runs that have a slot and have not ended.",
    )?;
    let waited = gauge(
        "slimgate_job_queue_age_seconds",
        "How long the next run has been queued.",
    )?;
    let events = Opts::new("slimgate_job_runs_total", "Runs, by what happened to them.");
    let events = IntCounterVec::new(events, &[LABEL, "event"])?;
    registry.register(Box::new(events.clone()))?;

    let defined = node.catalog.jobs().definitions();
    let open = defined.values().filter(|it| caller.sees(it.visibility));
    let mut jobs: BTreeSet<_> = (open.filter(|it| !it.name.is_default()))
        .map(|it| it.name.clone())
        .collect();
    // The default, once it is used; and removed jobs, whose runs are the most in need of an alert.
    let is_shown =
        |job: &_| caller.is_internal() || defined.get(job).is_some_and(|it| it.is_open_to(false));
    jobs.extend(runs.jobs().into_iter().filter(is_shown));
    for job in &jobs {
        let (queue, label) = (runs.summary(job).unwrap_or_default(), [job.as_str()]);
        let age = || {
            let view = runs.local(job).ok()?;
            let next = view.get(view.queued(1).ok()?.pop()?).ok()??;
            Some(runs.now().saturating_sub(next.status.accepted_at) as f64 / 1000.0)
        };
        queued.with_label_values(&label).set(queue.ready() as f64);
        (active.with_label_values(&label)).set(queue.count(&[Stage::Open]) as f64);
        waited.with_label_values(&label).set(age().unwrap_or(0.0));
        let totals = queue.totals();
        for (event, count) in [
            ("accepted", totals.accepted),
            ("succeeded", totals.succeeded),
            ("failed", totals.failed),
            ("cancelled", totals.cancelled),
        ] {
            (events.with_label_values(&[job.as_str(), event])).inc_by(count);
        }
    }
    Ok(registry.gather())
}

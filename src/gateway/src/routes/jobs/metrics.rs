//! The jobs' figures. They are the cluster's, so every node reports the same.

use std::collections::BTreeSet;

use slimgate_model::Caller;
use slimgate_store::calls::Stage;

use crate::node::Node;
use crate::routes::metrics::Family;

/// Prometheus keeps the label `job` for its targets.
const LABEL: &str = "job_name";

pub(in crate::routes) fn gather(node: &Node, caller: Caller) -> Vec<Family> {
    let runs = node.store.runs();
    let mut queued = Family::gauge(
        "slimgate_job_queued_runs",
        "Runs that wait for a slot or a dependency.",
    );
    let mut active = Family::gauge(
        "slimgate_job_active_runs",
        "Runs that have a slot and have not ended.",
    );
    let mut waited = Family::gauge(
        "slimgate_job_queue_age_seconds",
        "How long the next run has been queued.",
    );
    let mut events = Family::counter("slimgate_job_runs_total", "Runs, by what happened to them.");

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
        let (queue, label) = (runs.summary(job).unwrap_or_default(), (LABEL, job.as_str()));
        let age = || {
            let view = runs.local(job).ok()?;
            let next = view.get(view.queued(1).ok()?.pop()?).ok()??;
            Some(runs.now().saturating_sub(next.status.accepted_at) as f64 / 1000.0)
        };
        queued.add(&[label], queue.ready() as f64);
        active.add(&[label], queue.count(&[Stage::Open]) as f64);
        waited.add(&[label], age().unwrap_or(0.0));
        let totals = queue.totals();
        for (event, count) in [
            ("accepted", totals.accepted),
            ("succeeded", totals.succeeded),
            ("failed", totals.failed),
            ("cancelled", totals.cancelled),
        ] {
            events.add(&[("event", event), label], count as f64);
        }
    }
    vec![queued, active, waited, events]
}

//! The scaling annotations that parse, and would not do what their author expects.

use slimgate_model::{FunctionSpec, Trigger};
use slimgate_promql::Query;

use super::format::Annotations;

/// `is_started_here` says whether the function's replicas take ports of the pool.
pub(super) fn check(annotations: &Annotations, spec: &FunctionSpec, is_started_here: bool) {
    if let Some(at) = annotations.get("SlimFaas/Scale") {
        match spec.scale.replica_max {
            Some(most) if most < spec.awake_replicas() => at.error(format_args!(
                "has a ReplicaMax of {}: expected at least ReplicasMin, ReplicasAtStart and 1",
                at.shown(most)
            )),
            None if is_started_here && !spec.scale.triggers.is_empty() => {
                at.warn("has Triggers and no ReplicaMax, so in local mode they add no replica");
            }
            _ => {}
        }
        for (index, trigger) in spec.scale.triggers.iter().enumerate() {
            let unparsable = || {
                let error =
                    Query::parse(&Trigger::fill(&trigger.query, "app", "namespace")).err()?;
                Some(at.shown(error))
            };
            if let Some(fault) = trigger.fault().map(String::from).or_else(unparsable) {
                at.warn(format_args!(
                    "has an invalid Triggers[{index}], which keeps the function from shrinking: {fault}"
                ));
            }
        }
    }
    if let (Some(at), Some(schedule)) = (annotations.get("SlimFaas/Schedule"), &spec.schedule) {
        for time in &schedule.skipped {
            let time = at.shown(time);
            at.warn(format_args!(
                "has the time {time}, which is skipped: expected H:MM"
            ));
        }
    }
    if let Some(at) = annotations.get("prometheus.io/scrape")
        && spec.scrape.is_asked
        && !spec.scrape.is_on()
    {
        at.warn("has no effect without prometheus.io/port, which can be \"{port}\"");
    }
}

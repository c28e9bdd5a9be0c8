//! Why a function has its size, as any node tells it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use slimgate_model::{Function, FunctionName, FunctionSpec, Trigger, Workload};
use slimgate_promql::Query;
use tokio::time::Instant;

use super::demand::Demand;
use super::explanation::{Activity, Explanation, Hold, KafkaLine, Metrics, Replicas, TriggerLine};
use super::ledger::{Change, KafkaLook};
use super::talk::Message;
use super::{Scaler, Shared};
use crate::scale::{Advice, Decision, Reading, Restraint, Seen, Verdict, active_until, decide};

/// What one node knows. Past `leads`, only the leader's counts.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct View {
    is_open: bool,
    quiet_for: Option<Duration>,
    awaited: Option<String>,
    leads: bool,
    kept_for: Option<Duration>,
    is_starting: bool,
    reading: Reading,
    advice: Option<Advice>,
    obstacle: Option<Restraint>,
    changes: Vec<Change>,
    kafka: Vec<((String, String), KafkaLook)>,
}

impl Shared {
    pub(super) fn view(&self, name: &FunctionName) -> Option<View> {
        let graph = self.graph.borrow().clone();
        let (member, demand) = (graph.get(name)?, Demand::of(&graph.sources(name)));
        let ledger = member.bell.ledger.lock();
        Some(View {
            is_open: demand.is_open,
            quiet_for: demand.quiet_for(),
            awaited: member.function.awaited().map(|it| it.name),
            leads: self.leads(),
            kept_for: ledger.kept_since.map(|it| it.elapsed()),
            is_starting: ledger.is_starting,
            reading: ledger.reading.clone(),
            advice: ledger.advice(&member.function.workload(), Instant::now()),
            obstacle: ledger.obstacle,
            changes: ledger.changes.iter().cloned().collect(),
            kafka: ledger.kafka.clone().into_iter().collect(),
        })
    }
}

impl Scaler {
    /// What each tier wants for `function`, what holds it back, and its last changes.
    pub async fn explain(&self, function: &Function, namespace: &str) -> Explanation {
        let name = function.name();
        let others = self.0.ask::<View>(&Message::View(name.clone())).await;
        let mut view = self.0.view(name).unwrap_or_default();
        for mut other in others.into_iter().flatten() {
            if other.leads {
                std::mem::swap(&mut view, &mut other);
            }
            view.is_open |= other.is_open;
            view.quiet_for = view.quiet_for.into_iter().chain(other.quiet_for).min();
            view.awaited = view.awaited.or(other.awaited);
            // A node that has restarted remembers less.
            if other.changes.len() > view.changes.len() {
                view.changes = other.changes;
            }
        }
        report(name, &function.workload(), namespace, &view)
    }
}

fn report(name: &FunctionName, workload: &Workload, namespace: &str, view: &View) -> Explanation {
    let (spec, now, clock) = (&workload.spec, Instant::now(), Timestamp::now());
    let size = workload.requested() as u32;
    let kept_for = view.kept_for.filter(|_| size > 0);
    let quiet_for = view.quiet_for.into_iter().chain(kept_for).min();
    let seen = Seen {
        requested: size,
        is_starting: view.is_starting && workload.failure.is_none(),
        // Left out, so that `desired` shows the rise which it cancels.
        has_failure: false,
        is_wanted: view.is_open,
        quiet_since: quiet_for.and_then(|it| now.checked_sub(it)),
        idle_timeout: spec.idle_timeout_at(clock),
        advised: view.advice.as_ref().map(|it| it.replicas),
    };
    let active_until = active_until(spec, seen, now);
    let desired = match decide(spec, seen, now) {
        Decision::Resize { replicas, .. } => replicas,
        Decision::Hold { .. } => size,
    };
    let ending = active_until.filter(|_| !view.is_open);
    let next_wake_up = (spec.schedule.as_ref()).and_then(|it| it.next_wake_up(clock));
    let triggers = spec.scale.triggers.iter().enumerate().map(|(index, it)| {
        let query = Trigger::fill(&it.query, name.as_str(), namespace);
        trigger(it, query, view.reading.verdicts.get(index))
    });
    let sampled_at = Timestamp::from_millisecond(view.reading.at).ok();
    let held_by = restraints(workload, view, desired, active_until.is_some());
    let held_by = held_by.into_iter().map(|cause| Hold {
        cause,
        detail: detail(cause, workload, view),
    });
    let kafka = view.kafka.iter().cloned();
    let kafka = kafka.map(|((topic, group), look)| KafkaLine {
        topic,
        group,
        pending: look.pending,
        wakes_for: look.wakes_for,
        error: look.error,
    });
    Explanation {
        function: name.clone(),
        replicas: Replicas {
            requested: size,
            ready: workload.replicas.iter().filter(|it| it.ready).count(),
            desired,
            min: spec.replicas_min,
            at_start: spec.replicas_at_start,
            max: spec.scale.replica_max,
        },
        activity: Activity {
            state: active_until.map_or("idle", |_| "active"),
            wants: active_until.map_or(spec.replicas_min, |_| spec.awake_replicas()),
            seconds_since_last_call: view.quiet_for.map(seconds),
            idle_timeout_seconds: seen.idle_timeout.as_secs(),
            seconds_until_idle: ending.map(|it| seconds(it - now)),
            next_wake_up: next_wake_up.map(|it| it.to_string()),
        },
        metrics: Metrics {
            wants: view.reading.highest().map(|it| it.1),
            allowed: seen.advised,
            sampled_at: (sampled_at.filter(|_| view.reading.at > 0)).map(|it| format!("{it:.3}")),
        },
        triggers: triggers.collect(),
        kafka: kafka.collect(),
        held_by: held_by.collect(),
        changes: view.changes.clone(),
    }
}

fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}

/// A function that sleeps has no verdicts, but a mistake in a trigger should show before it wakes.
fn trigger(trigger: &Trigger, query: String, verdict: Option<&Verdict>) -> TriggerLine {
    let error = match verdict {
        Some(verdict) => verdict.wants.clone().err(),
        None => (trigger.fault().map(String::from))
            .or_else(|| Query::parse(&query).err().map(|it| it.to_string())),
    };
    TriggerLine {
        name: trigger.name.clone(),
        kind: trigger.kind,
        query,
        threshold: trigger.threshold,
        value: verdict.and_then(|it| it.value),
        wants: verdict.and_then(|it| it.wants.clone().ok()),
        error,
    }
}

fn restraints(workload: &Workload, view: &View, desired: u32, is_active: bool) -> Vec<Restraint> {
    let (spec, size) = (&workload.spec, workload.requested() as u32);
    let advised = view.advice.as_ref().map(|it| it.replicas);
    let is_vetoed = !is_active && advised.is_some_and(|it| it > spec.replicas_min);
    let conditions = [
        (workload.scale.is_none(), Restraint::FixedReplicas),
        (!view.leads, Restraint::NoLeader),
        (has_bad_bounds(spec), Restraint::BadBounds),
        (workload.failure.is_some(), Restraint::StartFailure),
        (
            desired > size && view.awaited.is_some(),
            Restraint::Dependency,
        ),
        (
            is_active && advised.is_some_and(|it| it < desired),
            Restraint::ReplicasAtStart,
        ),
        (is_vetoed, Restraint::Triggers),
    ];
    let met = conditions.into_iter().filter(|it| it.0).map(|it| it.1);
    let of_triggers = view.advice.iter().flat_map(|it| &it.restraints).copied();
    met.chain(of_triggers).chain(view.obstacle).collect()
}

fn has_bad_bounds(spec: &FunctionSpec) -> bool {
    (spec.scale.replica_max).is_some_and(|most| most < spec.awake_replicas())
}

fn detail(restraint: Restraint, workload: &Workload, view: &View) -> String {
    let (spec, scale) = (&workload.spec, &workload.spec.scale);
    let (least, most) = (spec.replicas_min, scale.replica_max.unwrap_or(u32::MAX));
    match restraint {
        Restraint::MissingMetric => {
            let why = view.reading.blindness(&scale.triggers);
            format!("It does not shrink, because {why}.")
        }
        Restraint::ReplicaMax => format!("ReplicaMax is {most}."),
        Restraint::ReplicasMin => format!("ReplicasMin is {least}."),
        Restraint::ScaleUpPolicy => "The ScaleUp policies allow no more for now.".into(),
        Restraint::ScaleDownPolicy => "The ScaleDown policies allow no fewer for now.".into(),
        Restraint::ScaleUpWindow => format!(
            "Its size changed within the ScaleUp window of {} s.",
            scale.up.window.as_secs()
        ),
        Restraint::ScaleDownWindow => format!(
            "More replicas were wanted within the ScaleDown window of {} s.",
            scale.down.window.as_secs()
        ),
        Restraint::NewLeader => format!(
            "A new leader gathers samples for {} s before it shrinks this function.",
            scale.down.window.max(view.reading.warm_up).as_secs()
        ),
        Restraint::ReplicasAtStart => format!(
            "It is not idle, and so keeps at least {}.",
            spec.awake_replicas()
        ),
        Restraint::Triggers => "It is idle, but its triggers keep it above ReplicasMin.".into(),
        Restraint::StartFailure => format!(
            "A replica cannot start, and it does not grow until that one does: {}.",
            workload.failure.as_deref().unwrap_or_default()
        ),
        Restraint::Dependency => format!(
            "It waits for {}.",
            view.awaited.as_deref().unwrap_or_default()
        ),
        Restraint::Draining => {
            "Replicas stop once their calls have ended, and one that stays is ready.".into()
        }
        Restraint::SilentNode => "No replica stops while a node does not answer.".into(),
        Restraint::FixedReplicas => "The gateway does not start or stop its replicas.".into(),
        Restraint::NoLeader => {
            "Without a leader, functions wake, but no trigger is read and nothing stops.".into()
        }
        Restraint::BadBounds => format!(
            "ReplicaMax is {most}, below the {} of ReplicasMin or ReplicasAtStart, which win.",
            spec.awake_replicas()
        ),
    }
}

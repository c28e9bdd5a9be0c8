//! How far a function may go now towards the size that its triggers want.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slimgate_model::{FunctionSpec, Pace, Policy, ScaleSpec, Unit};
use tokio::time::Instant;

use super::Reading;

/// Of each kind. Only a window of days with a size that never rests could fill it.
const MAX_ENTRIES: usize = 1024;

/// What the leader remembers of a function since it woke, or since this node began to lead.
#[derive(Debug, Default)]
pub(crate) struct History {
    /// The sizes that were wanted and that no later one has reached, so the highest is first.
    wanted: VecDeque<(Instant, u32)>,
    /// The changes that were made: when, from and to.
    applied: VecDeque<(Instant, u32, u32)>,
    /// When this node took over a running function, and at what size.
    inherited: Option<(Instant, u32)>,
}

/// The second tier's answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Advice {
    pub(crate) replicas: u32,
    /// Why that is not what the highest trigger wants.
    pub(crate) restraints: Vec<Restraint>,
}

/// What keeps a function from the size that one of the tiers wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Restraint {
    MissingMetric,
    ReplicaMax,
    ReplicasMin,
    ScaleUpPolicy,
    ScaleUpWindow,
    ScaleDownPolicy,
    ScaleDownWindow,
    NewLeader,
    ReplicasAtStart,
    Triggers,
    StartFailure,
    Dependency,
    Draining,
    SilentNode,
    FixedReplicas,
    NoLeader,
    BadBounds,
}

impl Restraint {
    pub(crate) fn ends_with_time(self) -> bool {
        matches!(
            self,
            Self::ScaleUpPolicy
                | Self::ScaleUpWindow
                | Self::ScaleDownPolicy
                | Self::ScaleDownWindow
                | Self::NewLeader
        )
    }
}

impl History {
    pub(crate) fn inherited(size: u32, now: Instant) -> Self {
        Self {
            inherited: Some((now, size)),
            ..Self::default()
        }
    }

    pub(crate) fn note_wanted(&mut self, scale: &ScaleSpec, size: u32, now: Instant) {
        (self.wanted).retain(|&(at, it)| it > size && at + scale.down.window >= now);
        self.wanted.truncate(MAX_ENTRIES);
        self.wanted.push_back((now, size));
    }

    pub(crate) fn note_applied(&mut self, from: u32, to: u32, now: Instant) {
        if self.applied.len() >= MAX_ENTRIES {
            self.applied.pop_front();
        }
        self.applied.push_back((now, from, to));
    }

    /// The changes of the last `span`, as from and to.
    fn changes(&self, span: Duration, now: Instant) -> impl Iterator<Item = (u32, u32)> {
        let recent = self.applied.iter().rev();
        (recent.take_while(move |it| it.0 + span >= now)).map(|it| (it.1, it.2))
    }

    /// The most that any one policy allows. Each counts from the size at its period's start.
    fn ceiling(&self, up: &Pace, size: u32, now: Instant) -> u32 {
        let reach = |policy: &Policy| {
            let changes = self.changes(policy.period, now);
            let start = changes.fold(size, |it, (from, to)| {
                it.saturating_sub(to.saturating_sub(from))
            });
            start.saturating_add(step(policy, start))
        };
        let allowed = up.policies.iter().filter(|it| it.value > 0).map(reach);
        allowed.max().unwrap_or(size).max(size)
    }

    /// The least that every policy allows.
    fn floor(&self, down: &Pace, size: u32, now: Instant) -> u32 {
        let reach = |policy: &Policy| {
            let changes = self.changes(policy.period, now);
            let start = changes.fold(size, |it, (from, to)| {
                it.saturating_add(from.saturating_sub(to))
            });
            start.saturating_sub(step(policy, start))
        };
        let allowed = down.policies.iter().filter(|it| it.value > 0).map(reach);
        allowed.max().unwrap_or(size).min(size)
    }
}

fn step(policy: &Policy, start: u32) -> u32 {
    match policy.unit {
        Unit::Pods => policy.value,
        Unit::Percent => {
            let step = (u64::from(start) * u64::from(policy.value)).div_ceil(100);
            step.try_into().unwrap_or(u32::MAX)
        }
    }
}

/// `ReplicaMax`, unless the minimum is above it: the first tier would undo each fall below that.
pub(crate) fn most_replicas(spec: &FunctionSpec) -> u32 {
    (spec.scale.replica_max).map_or(u32::MAX, |most| most.max(spec.replicas_min))
}

/// The size for a function that has `size`, given its latest reading.
pub(crate) fn advise(
    spec: &FunctionSpec,
    reading: &Reading,
    history: &History,
    size: u32,
    now: Instant,
) -> Advice {
    let (up, down) = (&spec.scale.up, &spec.scale.down);
    let mut advice = Advice {
        replicas: reading.highest().map_or(0, |it| it.1),
        restraints: Vec::new(),
    };
    advice.at_least(reading.raw(size), Restraint::MissingMetric);
    advice.at_most(most_replicas(spec), Restraint::ReplicaMax);
    advice.at_least(spec.replicas_min, Restraint::ReplicasMin);

    advice.at_most(history.ceiling(up, size, now), Restraint::ScaleUpPolicy);
    let recent = history.changes(up.window, now).map(|it| it.1).max();
    if let Some(highest) = recent.filter(|_| !up.window.is_zero()) {
        advice.at_most(highest.max(size), Restraint::ScaleUpWindow);
    }

    advice.at_least(history.floor(down, size, now), Restraint::ScaleDownPolicy);
    if let Some((_, highest)) = history.wanted.iter().find(|it| it.0 + down.window >= now) {
        advice.at_least(size.min(*highest), Restraint::ScaleDownWindow);
    }
    // A rate over a range that is still half empty is half of the truth.
    let is_new = |it: &(Instant, u32)| it.0 + down.window.max(reading.warm_up) >= now;
    if let Some((_, inherited)) = history.inherited.filter(is_new) {
        advice.at_least(size.min(inherited), Restraint::NewLeader);
    }

    // Bounds that have changed hold at once.
    advice.replicas = (advice.replicas).clamp(spec.replicas_min, most_replicas(spec));
    advice
}

impl Advice {
    fn at_least(&mut self, replicas: u32, why: Restraint) {
        if self.replicas < replicas {
            self.replicas = replicas;
            self.restraints.push(why);
        }
    }

    fn at_most(&mut self, replicas: u32, why: Restraint) {
        if self.replicas > replicas {
            self.replicas = replicas;
            self.restraints.push(why);
        }
    }
}

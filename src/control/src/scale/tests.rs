//! Both tiers together, case by case.

use serde_json::{Value, json};

use super::Reason::{BelowMinimum, Called, Idle};
use super::*;

const MIN: &str = "SlimFaas/ReplicasMin";
const START: &str = "SlimFaas/ReplicasAtStart";
const SCHEDULE: &str = "SlimFaas/Schedule";
const NO_DATA: Option<f64> = None;

fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A function on the leader, with the defaults, called just now. Every change is applied at once.
struct Case {
    annotations: Vec<(&'static str, String)>,
    scale: Value,
    values: Vec<Option<f64>>,
    size: u32,
    /// `None` is all of them.
    ready: Option<u32>,
    last_call: Option<u64>,
    has_failure: bool,
    gap: Option<String>,
    history: History,
    restraints: Vec<Restraint>,
    now: Instant,
    clock: Timestamp,
}

fn size(size: u32) -> Case {
    Case {
        annotations: Vec::new(),
        scale: json!({ "Triggers": [] }),
        values: Vec::new(),
        size,
        ready: None,
        last_call: Some(0),
        has_failure: false,
        gap: None,
        history: History::default(),
        restraints: Vec::new(),
        now: Instant::now() + secs(100_000),
        clock: Timestamp::UNIX_EPOCH,
    }
}

impl Case {
    fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.annotations.push((name, value.to_string()));
        self
    }

    fn trigger(mut self, kind: &str, value: impl Into<Option<f64>>, threshold: f64) -> Self {
        let trigger = json!({ "MetricType": kind, "Query": "q", "Threshold": threshold });
        self.scale["Triggers"].as_array_mut().unwrap().push(trigger);
        self.values.push(value.into());
        self
    }

    fn average(self, value: impl Into<Option<f64>>, threshold: f64) -> Self {
        self.trigger("AverageValue", value, threshold)
    }

    fn value(self, value: f64, threshold: f64) -> Self {
        self.trigger("Value", value, threshold)
    }

    fn max(mut self, replicas: u32) -> Self {
        self.scale["ReplicaMax"] = replicas.into();
        self
    }

    /// Each policy is its type, value and period.
    fn pace(mut self, direction: &str, window: u32, policies: &[(&str, i32, u32)]) -> Self {
        let policy =
            |it: &(&str, _, _)| json!({ "Type": it.0, "Value": it.1, "PeriodSeconds": it.2 });
        let policies = Vec::from_iter(policies.iter().map(policy));
        self.scale["Behavior"][direction] =
            json!({ "StabilizationWindowSeconds": window, "Policies": policies });
        self
    }

    fn called(mut self, seconds_ago: impl Into<Option<u64>>) -> Self {
        self.last_call = seconds_ago.into();
        self
    }

    fn idle(self) -> Self {
        self.called(None)
    }

    fn at(mut self, time: &str) -> Self {
        self.clock = time.parse().unwrap();
        self
    }

    fn spec(&self) -> FunctionSpec {
        let scale = self.scale.to_string();
        let annotations = self.annotations.iter().map(|(name, it)| (*name, &**it));
        FunctionSpec::from_annotations(annotations.chain([("SlimFaas/Scale", &*scale)])).unwrap()
    }

    fn reading(&self) -> Reading {
        let sizes = (self.ready.unwrap_or(self.size), self.size);
        let triggers = self.spec().scale.triggers;
        let verdicts = triggers
            .iter()
            .zip(&self.values)
            .map(|(trigger, value)| Verdict::new(trigger, value.ok_or("no data".into()), sizes));
        Reading {
            verdicts: verdicts.collect(),
            gap: self.gap.clone(),
            warm_up: secs(60),
            ..Reading::default()
        }
    }

    /// The size after one decision.
    fn next(&mut self) -> u32 {
        let (spec, reading, now) = (self.spec(), self.reading(), self.now);
        let advice = (!self.values.is_empty() && self.size > 0).then(|| {
            let wanted = reading.raw(self.size).min(most_replicas(&spec));
            self.history.note_wanted(&spec.scale, wanted, now);
            advise(&spec, &reading, &self.history, self.size, now)
        });
        let seen = Seen {
            requested: self.size,
            has_failure: self.has_failure,
            is_wanted: due_wake_up(&spec, self.clock).is_some(),
            quiet_since: self.last_call.map(|ago| now - secs(ago)),
            idle_timeout: spec.idle_timeout_at(self.clock),
            advised: advice.as_ref().map(|it| it.replicas),
            ..Seen::default()
        };
        self.restraints = advice.map(|it| it.restraints).unwrap_or_default();
        if let Decision::Resize { replicas, why } = decide(&spec, seen, now) {
            if why == Reason::Triggers {
                self.history.note_applied(self.size, replicas, now);
            }
            self.size = replicas;
        }
        self.size
    }

    fn after(&mut self, seconds: u64) -> u32 {
        self.now += secs(seconds);
        self.next()
    }

    /// The same, with a new value for its first trigger.
    fn reads(&mut self, seconds: u64, value: impl Into<Option<f64>>) -> u32 {
        self.values[0] = value.into();
        self.after(seconds)
    }
}

mod calls;
mod metrics;

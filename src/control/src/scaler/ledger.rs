//! What a node has on record of one function's size.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use slimgate_model::{FunctionSpec, Workload};
use tokio::time::Instant;

use crate::scale::{Advice, History, Reading, Reason, Restraint, advise, most_replicas};

/// How many changes the status route lists.
const KEPT_CHANGES: usize = 50;

/// The sampler writes readings into it, and the function's task all the rest.
#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// Whether this node leads, and the function has triggers and runs.
    pub(super) is_sampled: bool,
    /// It has no verdicts until the first is taken.
    pub(super) reading: Reading,
    pub(super) history: History,
    /// The latest of its waking, its becoming ready, this node's becoming leader, and the last call
    /// that another node has told of.
    pub(super) kept_since: Option<Instant>,
    /// Whether it was woken, by any node, and has not been ready since.
    pub(super) is_starting: bool,
    /// What keeps the leader from stopping replicas that it has decided to stop.
    pub(super) obstacle: Option<Restraint>,
    /// Made by any node. The newest is first.
    pub(super) changes: VecDeque<Change>,
    /// By topic and group. Only the leader has any.
    pub(super) kafka: BTreeMap<(String, String), KafkaLook>,
}

/// What the last pass over a Kafka binding found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct KafkaLook {
    /// `None` if no broker could tell.
    pub(crate) pending: Option<u64>,
    /// Why it keeps the function awake, if it does.
    pub(crate) wakes_for: Option<String>,
    pub(crate) error: Option<String>,
}

/// One write of a new size.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub(super) struct Change {
    /// RFC 3339.
    pub(super) at: String,
    pub(super) from: u32,
    pub(super) to: u32,
    pub(super) reason: Reason,
    pub(super) detail: String,
}

impl Ledger {
    pub(super) fn keep_since(&mut self, time: Instant) {
        self.kept_since = self.kept_since.max(Some(time));
    }

    /// Takes a reading. One that an alarm brought forward is there to show a rise, and no fall.
    pub(super) fn record(&mut self, workload: &Workload, reading: Reading, is_alarmed: bool) {
        let (spec, size) = (&workload.spec, workload.requested() as u32);
        let raw = reading.raw(size);
        if self.is_sampled && !(is_alarmed && raw < self.reading.raw(size)) {
            let wanted = raw.min(most_replicas(spec));
            (self.history).note_wanted(&spec.scale, wanted, Instant::now());
            self.reading = reading;
        }
    }

    pub(super) fn advice(&self, workload: &Workload, now: Instant) -> Option<Advice> {
        let size = workload.requested() as u32;
        (self.is_sampled).then(|| advise(&workload.spec, &self.reading, &self.history, size, now))
    }

    /// Describes a change that is about to be made.
    pub(super) fn describe(&self, spec: &FunctionSpec, from: u32, to: u32, why: Reason) -> Change {
        let highest = self.reading.highest().and_then(|(index, wants)| {
            let (trigger, value) = (
                spec.scale.triggers.get(index)?,
                self.reading.verdicts[index].value?,
            );
            let (name, threshold) = (&trigger.name, trigger.threshold);
            // Six digits, where a rate would have seventeen.
            let value = format!("{value:.5e}").parse().unwrap_or(value);
            Some(format!(
                "The trigger {name} is at {value}, with a threshold of {threshold}, and wants {wants}."
            ))
        });
        let now = Timestamp::now();
        let waking = self.kafka.iter().find(|it| it.1.wakes_for.is_some());
        let why = match why {
            Reason::Called if waking.is_some() => Reason::Kafka,
            why => why,
        };
        let detail = match why {
            Reason::Kafka => waking.map_or_else(String::new, |((topic, group), _)| {
                format!("The group {group} has work in the Kafka topic {topic}.")
            }),
            Reason::Called => "It was called or woken, or a function that needs it was.".into(),
            Reason::Scheduled => "Its schedule has a WakeUp at this time.".into(),
            Reason::Idle => {
                let seconds = spec.idle_timeout_at(now).as_secs();
                format!("It had no call for {seconds} s.")
            }
            Reason::BelowMinimum => "It was below ReplicasMin.".into(),
            Reason::Triggers => highest.unwrap_or("It was outside its bounds.".into()),
        };
        Change {
            at: format!("{now:.3}"),
            from,
            to,
            reason: why,
            detail,
        }
    }

    pub(super) fn note_change(&mut self, change: Change) {
        self.changes.truncate(KEPT_CHANGES - 1);
        self.changes.push_front(change);
    }
}

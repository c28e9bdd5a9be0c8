//! How many replicas a trigger's value asks for.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use slimgate_model::{MetricType, Trigger};

/// A function's triggers at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reading {
    /// Milliseconds since the Unix epoch.
    pub(crate) at: i64,
    /// One for each trigger, in their order.
    pub(crate) verdicts: Vec<Verdict>,
    /// Which replica or node gave no figures, so that the values may be too low.
    pub(crate) gap: Option<String>,
    /// How long it takes to gather all the samples that the queries look back on.
    pub(crate) warm_up: Duration,
}

/// One trigger at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Verdict {
    /// Always finite.
    pub(crate) value: Option<f64>,
    /// The replicas, before any bound, or why the trigger is invalid.
    pub(crate) wants: Result<u32, String>,
}

impl Verdict {
    /// `value` is what its query gave while `ready` of the `requested` replicas were.
    pub(crate) fn new(
        trigger: &Trigger,
        value: Result<f64, String>,
        (ready, requested): (u32, u32),
    ) -> Self {
        let finite = value.as_ref().ok().copied().filter(|it| it.is_finite());
        let wants = match (trigger.fault(), value) {
            (Some(fault), _) => Err(fault.into()),
            (None, Err(error)) => Err(error),
            (None, Ok(value)) if value.is_finite() && value >= 0.0 => Ok(wants(
                trigger.kind,
                value / trigger.threshold,
                ready,
                requested,
            )),
            (None, Ok(value)) => Err(format!("its value is {value}, which is no load")),
        };
        Self {
            value: finite,
            wants,
        }
    }
}

fn wants(kind: MetricType, ratio: f64, ready: u32, requested: u32) -> u32 {
    // 0.7 over 0.1 is a hair above 7, and must not ask for 8.
    let whole = |replicas: f64| (replicas * (1.0 - 1e-12)).ceil() as u32;
    match kind {
        MetricType::AverageValue => whole(ratio),
        // Replicas that are not ready have not lowered the value yet, and are still needed for that.
        MetricType::Value if ratio > 1.0 || (ready == 0 && ratio > 0.0) => {
            whole(f64::from(ready) * ratio).max(requested)
        }
        MetricType::Value => whole(f64::from(ready) * ratio),
    }
}

impl Reading {
    /// The valid trigger that wants the most: its position, and that size.
    pub(crate) fn highest(&self) -> Option<(usize, u32)> {
        let verdicts = self.verdicts.iter().enumerate().rev();
        let valid = verdicts.filter_map(|(index, it)| Some((index, *it.wants.as_ref().ok()?)));
        valid.max_by_key(|it| it.1)
    }

    /// Whether the load may be higher than it shows. No data is not zero load.
    pub(crate) fn is_blind(&self) -> bool {
        let is_invalid = |it: &Verdict| it.wants.is_err();
        self.gap.is_some() || self.verdicts.is_empty() || self.verdicts.iter().any(is_invalid)
    }

    /// Why it [is blind](Self::is_blind), given the `triggers` that it is a reading of.
    pub(crate) fn blindness(&self, triggers: &[Trigger]) -> String {
        let invalid = triggers
            .iter()
            .zip(&self.verdicts)
            .find_map(|(trigger, verdict)| {
                let error = verdict.wants.as_ref().err()?;
                Some(format!("the trigger {} is invalid: {error}", trigger.name))
            });
        (self.gap.clone().or(invalid)).unwrap_or("the triggers have not been read yet".into())
    }

    /// The size that it asks of a function that has `size`, before any bound.
    pub(crate) fn raw(&self, size: u32) -> u32 {
        let floor = if self.is_blind() { size } else { 0 };
        self.highest().map_or(floor, |it| it.1.max(floor))
    }
}

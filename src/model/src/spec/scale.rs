//! The JSON of `SlimFaas/Scale`.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::FunctionSpec;

/// Each is evaluated at every scrape, and labels two metrics.
const MAX_TRIGGERS: usize = 100;

/// How a running function is sized by metrics.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScaleSpec {
    /// `ReplicaMax`: the most replicas that triggers can ask for.
    pub replica_max: Option<u32>,
    /// `ScrapeIntervalMilliseconds`. `None` is the gateway's setting.
    pub scrape_interval: Option<Duration>,
    /// `Triggers`. The one that wants the most replicas wins.
    pub triggers: Vec<Trigger>,
    /// `Behavior.ScaleUp`.
    pub up: Pace,
    /// `Behavior.ScaleDown`.
    pub down: Pace,
}

/// A query, and the value at which it asks for more replicas.
#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    /// `MetricName`, which only labels it. It is never blank.
    pub name: String,
    /// `MetricType`.
    pub kind: MetricType,
    /// `Query`, as it was written.
    pub query: String,
    /// `Threshold`.
    pub threshold: f64,
}

/// JSON has no NaN.
impl Eq for Trigger {}

/// What a trigger's threshold is compared with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, utoipa::ToSchema)]
pub enum MetricType {
    /// The value is a total, and the threshold is one replica's share of it.
    #[default]
    AverageValue,
    /// The value falls as replicas are added, and the threshold is its target.
    Value,
}

/// How fast the size may change in one direction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pace {
    /// `StabilizationWindowSeconds`.
    pub window: Duration,
    /// `Policies`.
    pub policies: Vec<Policy>,
}

/// A bound on the change within a period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// `Type`.
    pub unit: Unit,
    /// `Value`. A policy with 0 is skipped.
    pub value: u32,
    /// `PeriodSeconds`, and at least a second.
    pub period: Duration,
}

/// What a policy's value counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    /// Hundredths of the size at the period's start, rounded up.
    #[default]
    Percent,
    /// Replicas.
    Pods,
}

const DOUBLE: Policy = Policy {
    unit: Unit::Percent,
    value: 100,
    period: Duration::from_secs(15),
};
const FOUR: Policy = Policy {
    unit: Unit::Pods,
    value: 4,
    ..DOUBLE
};

impl Default for ScaleSpec {
    fn default() -> Self {
        Self {
            replica_max: None,
            scrape_interval: None,
            triggers: Vec::new(),
            up: Pace {
                window: Duration::ZERO,
                policies: vec![DOUBLE, FOUR],
            },
            down: Pace {
                window: Duration::from_secs(300),
                policies: vec![DOUBLE],
            },
        }
    }
}

impl Trigger {
    /// `query` with `${app}` and `${namespace}` filled in.
    pub fn fill(query: &str, app: &str, namespace: &str) -> String {
        (query.replace("${app}", app)).replace("${namespace}", namespace)
    }

    /// Why it can never be used, as far as that shows without parsing the query.
    pub fn fault(&self) -> Option<&'static str> {
        if self.query.trim().is_empty() {
            Some("its Query is blank")
        } else {
            (self.threshold <= 0.0).then_some("its Threshold is not above 0")
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ScaleJson {
    replica_max: Option<u32>,
    scrape_interval_milliseconds: Option<u64>,
    triggers: Option<Vec<TriggerJson>>,
    behavior: Option<BehaviorJson>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TriggerJson {
    metric_type: Option<MetricType>,
    metric_name: Option<String>,
    query: Option<String>,
    threshold: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct BehaviorJson {
    scale_up: Option<PaceJson>,
    scale_down: Option<PaceJson>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PaceJson {
    stabilization_window_seconds: Option<u32>,
    policies: Option<Vec<PolicyJson>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PolicyJson {
    r#type: Option<Unit>,
    value: Option<i32>,
    period_seconds: Option<u32>,
}

impl<'de> Deserialize<'de> for MetricType {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        either(
            json,
            [("AverageValue", Self::AverageValue), ("Value", Self::Value)],
        )
    }
}

impl<'de> Deserialize<'de> for Unit {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        either(json, [("Percent", Self::Percent), ("Pods", Self::Pods)])
    }
}

/// One of two words, in any case.
fn either<'de, D: Deserializer<'de>, T: Copy>(
    json: D,
    words: [(&str, T); 2],
) -> Result<T, D::Error> {
    let given = String::deserialize(json)?;
    let found = words.iter().find(|it| it.0.eq_ignore_ascii_case(&given));
    let [(first, _), (second, _)] = words;
    (found.map(|it| it.1))
        .ok_or_else(|| D::Error::custom(format!("{given:?} is neither {first} nor {second}")))
}

impl PaceJson {
    fn apply(self, pace: &mut Pace) {
        let seconds = |count: u32| Duration::from_secs(count.into());
        pace.window = seconds(self.stabilization_window_seconds.unwrap_or(0));
        let policy = |it: PolicyJson| Policy {
            unit: it.r#type.unwrap_or_default(),
            value: it.value.map_or(DOUBLE.value, |it| it.max(0).unsigned_abs()),
            period: (it.period_seconds).map_or(DOUBLE.period, |it| seconds(it.max(1))),
        };
        if let Some(policies) = self.policies.filter(|it| !it.is_empty()) {
            pace.policies = policies.into_iter().map(policy).collect();
        }
    }
}

pub(super) fn apply(spec: &mut FunctionSpec, json: &str) -> Result<(), String> {
    let given: ScaleJson = serde_json::from_str(json).map_err(|error| {
        format!(r#"JSON such as {{"ReplicaMax":4,"Triggers":[{{"Query":"sum(jobs)","Threshold":10}}]}} ({error})"#)
    })?;
    let (interval, triggers) = (
        given.scrape_interval_milliseconds,
        given.triggers.unwrap_or_default(),
    );
    if interval.is_some_and(|it| !(1000..=300_000).contains(&it)) {
        return Err("a ScrapeIntervalMilliseconds from 1000 to 300000".into());
    } else if triggers.len() > MAX_TRIGGERS {
        return Err(format!("at most {MAX_TRIGGERS} Triggers"));
    }
    let trigger = |it: TriggerJson| Trigger {
        name: (it.metric_name.filter(|it| !it.trim().is_empty())).unwrap_or("unnamed".into()),
        kind: it.metric_type.unwrap_or_default(),
        query: it.query.unwrap_or_default(),
        threshold: it.threshold.unwrap_or(0.0),
    };
    let scale = &mut spec.scale;
    scale.replica_max = given.replica_max;
    scale.scrape_interval = interval.map(Duration::from_millis);
    scale.triggers = triggers.into_iter().map(trigger).collect();
    if let Some(behavior) = given.behavior {
        (behavior.scale_up.into_iter()).for_each(|it| it.apply(&mut scale.up));
        (behavior.scale_down.into_iter()).for_each(|it| it.apply(&mut scale.down));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(json: &str) -> Result<ScaleSpec, String> {
        let mut spec = FunctionSpec::default();
        apply(&mut spec, json).map(|()| spec.scale)
    }

    #[test]
    fn a_direction_that_is_given_has_no_window_unless_it_says_so() {
        assert_eq!(parse(r#"{"Other":1}"#), Ok(ScaleSpec::default()));
        let json = r#"{"Behavior":{"ScaleDown":{"Policies":[]},
            "ScaleUp":{"Policies":[{"Type":"pods","Value":-1,"PeriodSeconds":0},{}]}}}"#;
        let scale = parse(json).unwrap();
        assert_eq!(scale.down.window, Duration::ZERO);
        assert_eq!(scale.down.policies, [DOUBLE]);
        let skipped = Policy {
            value: 0,
            period: Duration::from_secs(1),
            ..FOUR
        };
        assert_eq!(scale.up.policies, [skipped, DOUBLE]);
    }

    #[test]
    fn bad_values_say_what_was_expected() {
        for (json, expected) in [
            (r#"{"ScrapeIntervalMilliseconds":999}"#, "from 1000 to"),
            (r#"{"Triggers":[{"MetricType":"Sum"}]}"#, "nor Value"),
            (r#"{"ReplicaMax":-1}"#, "JSON such as"),
        ] {
            assert!(parse(json).unwrap_err().contains(expected), "{json}");
        }
    }
}

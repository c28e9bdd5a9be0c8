//! The shape of the answer to why a function has its size.

use serde::Serialize;
use slimgate_model::{FunctionName, MetricType};
use utoipa::ToSchema;

use super::ledger::Change;
use crate::scale::Restraint;

/// What each tier wants for a function, what holds it back, and its last changes.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    #[schema(value_type = String)]
    pub(super) function: FunctionName,
    #[schema(inline)]
    pub(super) replicas: Replicas,
    #[schema(inline)]
    pub(super) activity: Activity,
    #[schema(inline)]
    pub(super) metrics: Metrics,
    #[schema(inline)]
    pub(super) triggers: Vec<TriggerLine>,
    #[schema(inline)]
    pub(super) kafka: Vec<KafkaLine>,
    #[schema(inline)]
    pub(super) held_by: Vec<Hold>,
    #[schema(inline)]
    pub(super) changes: Vec<Change>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Replicas {
    pub(super) requested: u32,
    pub(super) ready: usize,
    pub(super) desired: u32,
    pub(super) min: u32,
    pub(super) at_start: u32,
    pub(super) max: Option<u32>,
}

/// What calls and the schedule ask for.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Activity {
    #[schema(pattern = "^(active|idle)$")]
    pub(super) state: &'static str,
    pub(super) wants: u32,
    pub(super) seconds_since_last_call: Option<f64>,
    pub(super) idle_timeout_seconds: u64,
    pub(super) seconds_until_idle: Option<f64>,
    #[schema(format = DateTime)]
    pub(super) next_wake_up: Option<String>,
}

/// What the triggers ask for together, and what their policies and windows allow of that.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Metrics {
    pub(super) wants: Option<u32>,
    pub(super) allowed: Option<u32>,
    #[schema(format = DateTime)]
    pub(super) sampled_at: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct TriggerLine {
    pub(super) name: String,
    #[serde(rename = "type")]
    pub(super) kind: MetricType,
    pub(super) query: String,
    pub(super) threshold: f64,
    pub(super) value: Option<f64>,
    pub(super) wants: Option<u32>,
    pub(super) error: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct KafkaLine {
    pub(super) topic: String,
    pub(super) group: String,
    pub(super) pending: Option<u64>,
    pub(super) wakes_for: Option<String>,
    pub(super) error: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Hold {
    pub(super) cause: Restraint,
    pub(super) detail: String,
}

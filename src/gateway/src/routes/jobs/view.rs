//! A run as JSON. Nothing of its request is shown, so no variable is.

use serde::Serialize;
use slimgate_control::{RunStatus, RunView};
use slimgate_model::job::ticks;
use slimgate_model::{Caller, Catalog, Dependency, Visibility};
use utoipa::ToSchema;

/// An orchestrator's words may name paths, registries and Secrets.
const HIDDEN_ERROR: &str = "a try failed or could not start; internal callers are shown why";

/// Times are in ticks: 100 ns since the year 1. The keys after `StartTimestamp` come only with a
/// run that is given in full, and only where they apply.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[schema(as = JobRun)]
pub(super) struct RunItem {
    name: String,
    status: RunStatus,
    id: String,
    /// From 0 for queued runs, and from -1 downwards for the others.
    position_in_queue: i64,
    in_queue_timestamp: i64,
    /// -1 until it starts.
    start_timestamp: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    end_timestamp: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tries: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<i32>,
    /// Why it failed, or is held up.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    /// Its dependencies that are not ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    waits_for: Option<Vec<String>>,
}

pub(super) fn time(milliseconds: Option<u64>) -> i64 {
    milliseconds.map_or(-1, ticks)
}

/// Those of the dependencies that `caller` may know of.
pub(super) fn visible(all: &[Dependency], catalog: &Catalog, caller: &Caller) -> Vec<String> {
    let is_shown = |it: &&Dependency| {
        let function = it.function().and_then(|it| catalog.get(it.as_str()));
        caller.sees(function.map_or(Visibility::Private, |it| it.workload().spec.visibility))
    };
    all.iter()
        .filter(is_shown)
        .map(ToString::to_string)
        .collect()
}

/// As [`visible`], for a request's list.
pub(crate) fn screen_names(names: &mut Option<Vec<String>>, catalog: &Catalog, caller: &Caller) {
    if let Some(names) = names {
        let all = Vec::from_iter(names.iter().filter_map(|it| it.parse().ok()));
        *names = visible(&all, catalog, caller);
    }
}

impl RunItem {
    /// `at` is its place in the list.
    pub(super) fn brief(run: &RunView, at: usize) -> Self {
        Self {
            name: run.name.clone(),
            status: run.status,
            id: run.id.clone(),
            position_in_queue: run.position.map_or(-1 - at as i64, |it| it as i64),
            in_queue_timestamp: time(run.queued_at),
            start_timestamp: time(run.started_at),
            end_timestamp: None,
            tries: None,
            exit_code: None,
            error: None,
            waits_for: None,
        }
    }

    pub(super) fn full(run: RunView, at: usize, catalog: &Catalog, caller: &Caller) -> Self {
        let brief = Self::brief(&run, at);
        let waits_for = visible(&run.waits_for, catalog, caller);
        Self {
            end_timestamp: run.ended_at.map(ticks),
            tries: Some(run.tries),
            exit_code: run.exit_code,
            error: run.error.map(|error| match caller.is_internal() {
                true => error,
                false => HIDDEN_ERROR.into(),
            }),
            waits_for: Some(waits_for).filter(|it| !it.is_empty()),
            ..brief
        }
    }
}

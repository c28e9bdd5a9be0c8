//! Every job that a caller may see, with its schedules and its started runs.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use serde::Serialize;
use slimgate_control::cron::{ScheduleStatus, Timetable};
use slimgate_control::{RunStatus, RunView};
use slimgate_model::job::{JobDefinition, Resources};
use slimgate_model::{Caller, Refusal, Visibility};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use super::view::{screen_names, time, visible};
use crate::node::Node;
use crate::routes::openapi::{Routes, routes};

pub(super) fn router() -> Routes<Arc<Node>> {
    routes!(status_of_jobs, status_by_other_path)
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
struct JobStatus {
    name: String,
    visibility: Visibility,
    image: String,
    images_whitelist: Vec<String>,
    number_parallel_job: u32,
    resources: Resources,
    depends_on: Vec<String>,
    schedules: Vec<ScheduleStatus>,
    /// Its started runs, newest first, until their TTL is over.
    running_jobs: Vec<StartedRun>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
struct StartedRun {
    name: String,
    status: RunStatus,
    element_id: String,
    in_queue_timestamp: i64,
    start_timestamp: i64,
}

/// Writes the answer to `/status-jobs`. That grows with the schedules and the runs, so it is done
/// off the serving threads, for one caller at a time.
#[derive(Clone, Default)]
pub(crate) struct JobStatuses(Arc<Mutex<Timetable>>);

impl JobStatuses {
    /// From this node's own copy of the store.
    pub(crate) async fn json(&self, node: &Node, caller: Caller) -> String {
        let (mut timetable, node) = (self.0.clone().lock_owned().await, node.clone());
        let written = spawn_blocking(move || {
            timetable.refresh(&node.store, node.catalog.jobs());
            serde_json::to_string(&items(&node, &timetable, caller))
        });
        match written.await {
            Ok(json) => json.expect("every key of a status is text"),
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is ending.
            Err(_) => std::future::pending().await,
        }
    }
}

fn items(node: &Node, timetable: &Timetable, caller: Caller) -> Vec<JobStatus> {
    let started = |run: RunView| StartedRun {
        name: run.name,
        status: run.status,
        element_id: run.id,
        in_queue_timestamp: time(run.queued_at),
        start_timestamp: time(run.started_at),
    };
    let screened = |mut schedule: ScheduleStatus| {
        screen_names(&mut schedule.depends_on, &node.catalog, &caller);
        schedule
    };
    let status = |job: &Arc<JobDefinition>| JobStatus {
        name: job.title.clone(),
        visibility: job.visibility,
        image: job.image.clone(),
        images_whitelist: job.images_whitelist.clone(),
        number_parallel_job: job.parallelism,
        resources: job.resources.clone(),
        depends_on: visible(&job.depends_on, &node.catalog, &caller),
        schedules: timetable.of(&job.name).cloned().map(screened).collect(),
        running_jobs: node
            .jobs
            .started(&job.name)
            .into_iter()
            .map(started)
            .collect(),
    };
    let jobs = node.catalog.jobs().definitions();
    let open = jobs.values().filter(|it| caller.sees(it.visibility));
    open.map(status).collect()
}

/// List the jobs that the caller may see
#[utoipa::path(
    get, path = "/status-jobs", tag = "Jobs", operation_id = "listJobs",
    responses((status = 200, description = "Their states.", body = Vec<JobStatus>)),
)]
async fn status_of_jobs(
    State(node): State<Arc<Node>>,
    caller: Caller,
) -> Result<Response, Refusal> {
    node.catalog.jobs().defined().await?;
    let json = node.job_statuses.json(&node, caller).await;
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}

/// The same as `/status-jobs`
#[utoipa::path(
    get, path = "/jobs/status", tag = "Jobs", operation_id = "listJobsByOtherPath",
    responses((status = 200, description = "Their states.", body = Vec<JobStatus>)),
)]
async fn status_by_other_path(node: State<Arc<Node>>, caller: Caller) -> Result<Response, Refusal> {
    status_of_jobs(node, caller).await
}

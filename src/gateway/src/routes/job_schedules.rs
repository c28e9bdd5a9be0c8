//! Makes, lists and deletes the schedules of jobs.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use http::header::IF_NONE_MATCH;
use http::{HeaderMap, StatusCode, Uri};
use serde::Serialize;
use slimgate_control::cron::{job_of, now};
use slimgate_model::job::{JobName, JobRequest};
use slimgate_model::{Caller, Cause, Refusal, Visibility};
use slimgate_store::Id;
use slimgate_store::schedules::{Origin, Put, Schedule};
use tokio::task::yield_now;
use utoipa::ToSchema;

use super::calls::segment;
use super::jobs::{RouteName, open_job, read_request, screen_names};
use super::openapi::shared::{Hidden, Reads, Upload, Writes};
use super::openapi::{Routes, routes};
use crate::node::Node;

pub(super) fn router() -> Routes<Arc<Node>> {
    routes!(add, list, put, delete)
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[schema(as = JobScheduleId)]
struct Made {
    id: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[schema(as = JobSchedule)]
struct Item {
    id: String,
    #[serde(flatten)]
    request: JobRequest,
}

impl Item {
    /// Fills in the defaults that SlimFaas lists.
    fn new(id: String, mut request: JobRequest) -> Self {
        request.backoff_limit.get_or_insert(1);
        request.ttl_seconds_after_finished.get_or_insert(60);
        request.restart_policy.get_or_insert_with(|| "Never".into());
        request.depends_on.get_or_insert_default();
        Self { id, request }
    }
}

async fn read_schedule(headers: &HeaderMap, body: Body) -> Result<JobRequest, Refusal> {
    let request = read_request(headers, body).await?;
    let detail = match request.cron() {
        Ok(cron) if cron.ever_occurs() => return Ok(request),
        Ok(_) => "Schedule never occurs: no year has that date.".into(),
        Err(error) => format!("{error}."),
    };
    Err(Refusal::new(Cause::BadRequest, detail))
}

fn schedule(name: &JobName, id: &str, request: &JobRequest, caller: &Caller) -> Schedule {
    Schedule {
        job: name.to_string(),
        id: id.to_owned(),
        origin: match caller.is_internal() {
            true => Origin::Internal,
            false => Origin::Outside,
        },
        body: request.to_json().into(),
        last: now(),
        takes_default: false,
    }
}

/// A configured schedule is no caller's. That of a removed job is left to internal callers.
fn is_shown(node: &Node, schedule: &Schedule, caller: &Caller) -> bool {
    schedule.origin != Origin::Configured
        && (caller.is_internal() || job_of(node.catalog.jobs(), schedule).is_some())
}

/// Of version 4.
fn random_uuid() -> String {
    let digits = Id::generate();
    let [a, b, c, d, e] = [0..8, 8..12, 13..16, 17..20, 20..32].map(|it| &digits.as_str()[it]);
    format!("{a}-{b}-4{c}-8{d}-{e}")
}

/// Make a schedule
///
/// The body needs a `Schedule`.
#[utoipa::path(
    post, path = "/job-schedules/{name}", tag = "Jobs", operation_id = "addSchedule",
    params(("name" = String, Path, description = "The job's name.", pattern = "^[a-zA-Z0-9_-]{3,30}$")),
    request_body = JobRequest,
    responses(
        Upload, Writes,
        (status = 201, description = "It is stored.", body = Made),
        (status = 400, description = "The name, the body or the expression is wrong, the job is private, or its definition does not allow this.",
            content((String = "application/json"), (Object = "application/problem+json"))),
    ),
)]
async fn add(
    State(node): State<Arc<Node>>,
    RouteName(name): RouteName,
    caller: Caller,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Made>), Refusal> {
    let job = open_job(&node, name.as_str(), &caller, Cause::BadRequest).await?;
    let (request, id) = (read_schedule(&headers, body).await?, random_uuid());
    job.admit(&request, caller.is_internal())?;
    let schedule = Schedule {
        takes_default: job.name != name,
        ..schedule(&name, &id, &request, &caller)
    };
    node.store.schedules().put(schedule, Put::Add).await?;
    Ok((StatusCode::CREATED, Json(Made { id })))
}

/// Store a schedule under a given id
///
/// For internal callers. If the job has no definition, the schedule is held until it has one.
#[utoipa::path(
    put, path = "/job-schedules/{name}/{id}", tag = "Jobs", operation_id = "putSchedule",
    params(
        ("name" = String, Path, description = "The job's name.", pattern = "^[a-zA-Z0-9_-]{3,30}$"),
        ("id" = String, Path, description = "The schedule's id.", pattern = "^[a-zA-Z0-9._-]{1,200}$"),
        ("If-None-Match" = Option<String>, Header, nullable = false,
            description = "With `*`, a schedule that has the id is kept."),
    ),
    request_body = JobRequest,
    responses(
        Hidden, Upload, Writes,
        (status = 200, description = "It has replaced another.", body = Made),
        (status = 201, description = "It is stored.", body = Made),
        (status = 400, description = "The name, the id, the body or the expression is wrong, or the job's definition does not allow this.",
            content((String = "application/json"), (Object = "application/problem+json"))),
        (status = 412, description = "The id is taken."),
    ),
)]
async fn put(
    State(node): State<Arc<Node>>,
    RouteName(name): RouteName,
    caller: Caller,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Made>), Refusal> {
    caller.must_see(Visibility::Private, "choosing a schedule's id")?;
    let id = Id::try_from(segment(&uri, 1).to_owned());
    let id = id.map_err(|error| Refusal::new(Cause::BadRequest, error.to_string()))?;
    let job = open_job(&node, name.as_str(), &caller, Cause::BadRequest).await?;
    let request = read_schedule(&headers, body).await?;
    if job.name == name {
        job.admit(&request, true)?;
    }
    let mode = match headers.get(IF_NONE_MATCH) {
        Some(tags) if tags == "*" => Put::Add,
        _ => Put::Replace,
    };
    let schedule = schedule(&name, id.as_str(), &request, &caller);
    let status = match node.store.schedules().put(schedule, mode).await? {
        true => StatusCode::CREATED,
        false if mode == Put::Replace => StatusCode::OK,
        false => return Err(slimgate_store::Error::ConditionUnmet.into()),
    };
    let id = id.to_string();
    Ok((status, Json(Made { id })))
}

/// List the schedules that were made through the API
///
/// An outsider is not shown the `Environments` of those that an internal caller made.
#[utoipa::path(
    get, path = "/job-schedules/{name}", tag = "Jobs", operation_id = "listSchedules",
    params(("name" = String, Path, description = "The job's name.")),
    responses(Hidden, Reads, (status = 200, description = "The oldest is first.", body = Vec<Item>)),
)]
async fn list(
    State(node): State<Arc<Node>>,
    caller: Caller,
    uri: Uri,
) -> Result<Json<Vec<Item>>, Refusal> {
    let (name, schedules) = (segment(&uri, 0), node.store.schedules());
    open_job(&node, name, &caller, Cause::NotFound).await?;
    schedules.catch_up().await?;
    let mut items = Vec::new();
    for numbers in schedules.of(&name.to_ascii_lowercase())?.chunks(256) {
        for &number in numbers {
            let schedule = schedules.get(number)?;
            let Some(schedule) = schedule.filter(|it| is_shown(&node, it, &caller)) else {
                continue;
            };
            let request = JobRequest::parse(&schedule.body);
            let mut request = request.map_err(|_| slimgate_store::Error::Unreadable)?;
            if !caller.is_internal() && schedule.origin != Origin::Outside {
                request.environments = None;
                screen_names(&mut request.depends_on, &node.catalog, &caller);
            }
            items.push(Item::new(schedule.id, request));
        }
        yield_now().await;
    }
    Ok(Json(items))
}

/// Delete a schedule
///
/// The runs that it has queued stay.
#[utoipa::path(
    delete, path = "/job-schedules/{name}/{id}", tag = "Jobs", operation_id = "deleteSchedule",
    params(
        ("name" = String, Path, description = "The job's name.", pattern = "^[a-zA-Z0-9_-]{3,30}$"),
        ("id" = String, Path, description = "The schedule's id."),
    ),
    responses(
        Writes,
        (status = 204, description = "It will not fire again."),
        (status = 400, description = "The name is wrong, or the job is private.",
            content((String = "application/json"), (Object = "application/problem+json"))),
        (status = 404, description = "The job has no such schedule."),
    ),
)]
async fn delete(
    State(node): State<Arc<Node>>,
    RouteName(name): RouteName,
    caller: Caller,
    uri: Uri,
) -> Result<StatusCode, Refusal> {
    open_job(&node, name.as_str(), &caller, Cause::BadRequest).await?;
    let schedules = node.store.schedules();
    schedules.catch_up().await?;
    if let Some(number) = schedules.find(name.as_str(), segment(&uri, 1))?
        && (schedules.get(number)?).is_some_and(|it| is_shown(&node, &it, &caller))
        && schedules.remove(number).await?
    {
        return Ok(StatusCode::NO_CONTENT);
    }
    let detail = "The job has no such schedule.";
    Err(Refusal::new(Cause::NotFound, detail))
}

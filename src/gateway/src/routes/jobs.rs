//! Starts, shows and cancels the runs of jobs. Outsiders reach public jobs only, and no log.

pub(super) mod metrics;
pub(crate) mod status;
mod view;

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::{FromRequestParts, State};
use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, LOCATION, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderMap, StatusCode, Uri};
use serde::{Deserialize, Serialize};
use slimgate_control::RunKey;
use slimgate_layers::queue::idempotency_key;
use slimgate_model::job::{JobDefinition, JobName, JobRequest};
use slimgate_model::{Caller, Cause, Refusal, Visibility};
use utoipa::{IntoParams, ToSchema};

use self::view::RunItem;
pub(super) use self::view::screen_names;
use super::calls::segment;
use super::openapi::shared::{Hidden, Invalid, Reads, Upload, Writes};
use super::openapi::{Routes, routes};
use super::query;
use crate::node::Node;

const BODY_DEADLINE: Duration = Duration::from_secs(30);
const MAX_HISTORY: usize = 1000;

pub(super) fn router() -> Routes<Arc<Node>> {
    routes!(start, list, show, delete, logs).merge(status::router())
}

/// The name in the path of a `POST` or `DELETE`, which must keep to the rule.
pub(super) struct RouteName(pub(super) JobName);

impl<S: Sync> FromRequestParts<S> for RouteName {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        let refusal = || (StatusCode::BAD_REQUEST, Json(JobName::ROUTE_RULE)).into_response();
        (JobName::in_route(segment(&parts.uri, 0)).map(Self)).ok_or_else(refusal)
    }
}

/// The job that a name stands for. A caller to whom it is not open is refused with `cause`.
pub(super) async fn open_job(
    node: &Node,
    name: &str,
    caller: &Caller,
    cause: Cause,
) -> Result<Arc<JobDefinition>, Refusal> {
    node.catalog.jobs().defined().await?;
    let job = node.catalog.jobs().resolve(name);
    match caller.must_see(job.visibility, &format!("the job {}", job.title)) {
        Ok(()) => Ok(job),
        Err(hidden) => Err(JobDefinition::closed(cause).with_note(hidden.note().unwrap_or(""))),
    }
}

/// Reads the body of a request for a run or a schedule.
pub(super) async fn read_request(headers: &HeaderMap, body: Body) -> Result<JobRequest, Refusal> {
    let kind = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let kind = kind.and_then(|it| it.split(';').next()).unwrap_or_default();
    let kind = kind.trim().to_ascii_lowercase();
    if kind != "application/json" && !kind.ends_with("+json") {
        let detail = "Send the header Content-Type: application/json, and a body such as {}.";
        return Err(Refusal::new(Cause::BadRequest, detail));
    }
    let late = |_| Refusal::new(Cause::SlowBody, "The request did not arrive in time.");
    let body = tokio::time::timeout(BODY_DEADLINE, to_bytes(body, JobRequest::MAX_BYTES));
    let body = body.await.map_err(late)?;
    let body = body.map_err(|_| Refusal::too_large(JobRequest::MAX_BYTES as u64))?;
    let wrong = |error| Refusal::new(Cause::BadRequest, format!("The body is wrong: {error}."));
    JobRequest::parse(&body).map_err(wrong)
}

/// The queues that a name reaches: its job's, and for an internal caller that of a removed job.
async fn queues(node: &Node, uri: &Uri, caller: &Caller) -> Result<Vec<JobName>, Refusal> {
    let name = segment(uri, 0);
    let job = open_job(node, name, caller, Cause::NotFound).await?;
    let removed = (name.parse().ok()).filter(|it| *it != job.name && caller.is_internal());
    Ok(removed.into_iter().chain([job.name.clone()]).collect())
}

fn run_id(uri: &Uri) -> String {
    segment(uri, 1).to_ascii_lowercase()
}

fn no_such_run() -> Refusal {
    Refusal::new(Cause::NotFound, "The job has no such run.")
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[schema(as = JobRunId)]
struct Accepted {
    id: String,
}

/// Queue a run
///
/// A name that has no definition stands for the job `Default`.
#[utoipa::path(
    post, path = "/job/{name}", tag = "Jobs", operation_id = "startRun",
    params(
        ("name" = String, Path, description = "The job's name.", pattern = "^[a-zA-Z0-9_-]{3,30}$"),
        ("Idempotency-Key" = Option<String>, Header, nullable = false,
            min_length = 1, max_length = 255,
            description = "A repeat with this key gives the first run's id, and queues nothing."),
    ),
    request_body = JobRequest,
    responses(
        Upload, Writes,
        (status = 202, description = "It is queued, and cannot be lost.", body = Accepted),
        (status = 400, description = "The name or the body is wrong, the job is private, or its definition does not allow this.",
            content((String = "application/json"), (Object = "application/problem+json"))),
        (status = 422, description = "The key was used for another request."),
    ),
)]
async fn start(
    State(node): State<Arc<Node>>,
    RouteName(name): RouteName,
    caller: Caller,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let job = open_job(&node, name.as_str(), &caller, Cause::BadRequest).await?;
    let key = idempotency_key(&headers)?.map(|key| RunKey {
        key,
        headers: &headers,
        address: caller.address,
    });
    let mut request = read_request(&headers, body).await?;
    job.admit(&request, caller.is_internal())?;
    if request.depends_on.is_some() && !caller.is_internal() {
        node.catalog.complete().await?;
        job.confine(&mut request, &node.catalog);
    }
    let id = node.jobs.accept(&job, &request, key).await?.to_string();
    let location = [(LOCATION, format!("/job/{name}/{id}"))];
    Ok((StatusCode::ACCEPTED, location, Json(Accepted { id })).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ListQuery {
    /// Adds this many of the last runs that ended, at most 1,000, and gives every run in full.
    #[param(nullable = false)]
    history: Option<u32>,
}

/// List a job's runs
///
/// First the started runs, newest first, until their TTL is over. Then the queued ones, in order.
#[utoipa::path(
    get, path = "/job/{name}", tag = "Jobs", operation_id = "listRuns",
    params(("name" = String, Path, description = "The job's name."), ListQuery),
    responses(Hidden, Invalid, Reads, (status = 200, description = "The runs.", body = Vec<RunItem>)),
)]
async fn list(
    State(node): State<Arc<Node>>,
    caller: Caller,
    uri: Uri,
) -> Result<Json<Vec<RunItem>>, Refusal> {
    let jobs = queues(&node, &uri, &caller).await?;
    let history = query::<ListQuery>(&uri)?.history;
    let count = MAX_HISTORY.min(history.unwrap_or(0) as usize);
    let mut runs = Vec::new();
    for job in jobs {
        runs.extend(node.jobs.list(&job, count).await?);
    }
    runs.sort_by_key(|it| it.position.is_some());
    let item = |(at, run)| match history {
        Some(_) => RunItem::full(run, at, &node.catalog, &caller),
        None => RunItem::brief(&run, at),
    };
    Ok(Json(runs.into_iter().enumerate().map(item).collect()))
}

/// Show a run
///
/// It is known for `SlimGate__JobHistorySeconds` after its end.
#[utoipa::path(
    get, path = "/job/{name}/{id}", tag = "Jobs", operation_id = "getRun",
    params(
        ("name" = String, Path, description = "The job's name."),
        ("id" = String, Path, description = "The run's id."),
    ),
    responses(Hidden, Reads, (status = 200, description = "The run, in full.", body = RunItem)),
)]
async fn show(
    State(node): State<Arc<Node>>,
    caller: Caller,
    uri: Uri,
) -> Result<Json<RunItem>, Refusal> {
    for job in queues(&node, &uri, &caller).await? {
        if let Some(run) = node.jobs.find(&job, &run_id(&uri)).await? {
            return Ok(Json(RunItem::full(run, 0, &node.catalog, &caller)));
        }
    }
    Err(no_such_run())
}

/// Cancel or remove a run
#[utoipa::path(
    delete, path = "/job/{name}/{id}", tag = "Jobs", operation_id = "deleteRun",
    params(
        ("name" = String, Path, description = "The job's name.", pattern = "^[a-zA-Z0-9_-]{3,30}$"),
        ("id" = String, Path, description = "The run's id."),
    ),
    responses(
        Hidden, Writes,
        (status = 200, description = "It has left the queue, or is being stopped and removed."),
        (status = 400, description = "The name is wrong.", body = String, content_type = "application/json"),
    ),
)]
async fn delete(
    State(node): State<Arc<Node>>,
    _: RouteName,
    caller: Caller,
    uri: Uri,
) -> Result<StatusCode, Refusal> {
    for job in queues(&node, &uri, &caller).await? {
        if node.jobs.delete(&job, &run_id(&uri)).await? {
            return Ok(StatusCode::OK);
        }
    }
    Err(no_such_run())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct LogsQuery {
    /// With `false`, the answer ends after what has been printed so far.
    #[param(nullable = false, default = true)]
    follow: Option<bool>,
}

/// Stream a run's log
///
/// For internal callers. It waits for the run to start, and goes on until that try ends.
#[utoipa::path(
    get, path = "/job/{name}/{id}/logs", tag = "Jobs", operation_id = "getRunLog",
    params(
        ("name" = String, Path, description = "The job's name."),
        ("id" = String, Path, description = "The run's id."),
        LogsQuery,
    ),
    responses(
        Hidden, Invalid, Reads,
        (status = 200, description = "Its output and errors.", body = String, content_type = "text/plain"),
        (status = 410, description = "The run was removed with its log, or never started."),
    ),
)]
async fn logs(
    State(node): State<Arc<Node>>,
    caller: Caller,
    uri: Uri,
) -> Result<Response, Refusal> {
    caller.must_see(Visibility::Private, "the log of a job's run")?;
    let follow = query::<LogsQuery>(&uri)?.follow.unwrap_or(true);
    let headers = [
        (CONTENT_TYPE, "text/plain; charset=utf-8"),
        // A browser must neither take a run's output for a page, nor hold it back to guess.
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    for job in queues(&node, &uri, &caller).await? {
        if let Some(log) = node.jobs.logs(&job, &run_id(&uri), follow).await? {
            return Ok((headers, Body::new(log)).into_response());
        }
    }
    Err(no_such_run())
}

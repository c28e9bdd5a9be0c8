//! Listing and steering a queue, for internal callers.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use http::request::Parts;
use http::{StatusCode, Uri};
use serde::{Deserialize, Serialize};
use slimgate_control::{Stall, stall};
use slimgate_model::{Caller, Cause, Refusal, Visibility};
use slimgate_store::calls::{self, QueueName, Stage};
use utoipa::{IntoParams, ToSchema};

use super::view::CallView;
use super::{Call, CallInPath, judge, query, segment};
use crate::node::Node;
use crate::routes::openapi::shared::{FunctionInPath, Guarded, Hidden, Invalid, Reads, Writes};
use crate::routes::openapi::{Routes, routes};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

pub(super) fn router() -> Routes<Arc<Node>> {
    routes!(list, retry, retry_all, pause, resume, purge)
}

/// The queue of a function, which may be gone, for an internal caller with its token.
struct Queue(QueueName);

impl FromRequestParts<Arc<Node>> for Queue {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, Refusal> {
        let Ok(caller) = Caller::from_request_parts(parts, node).await;
        let name = segment(&parts.uri, 0);
        caller.must_see(Visibility::Private, &format!("the queue of {name}"))?;
        node.catalog.complete().await?;
        judge(node, name, &caller, &parts.headers).await?;
        if node.store.queues().summary(name).is_some() {
            return Ok(Self(name.into()));
        }
        // A worker is found in any case, and its calls are queued under its own spelling.
        let function = node.catalog.get(name).ok_or_else(Refusal::not_found)?;
        Ok(Self(function.name().as_str().into()))
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = CallList)]
struct List {
    items: Vec<CallView>,
    /// The `after` of the next page.
    #[schema(required)]
    next: Option<String>,
    paused: bool,
    /// Why the queue is not moving.
    #[schema(required)]
    reason: Option<Stall>,
    /// The same, as a sentence.
    #[schema(required)]
    detail: Option<&'static str>,
    #[schema(inline)]
    counts: Counts,
}

#[derive(Serialize, ToSchema)]
struct Counts {
    ready: u64,
    delayed: u64,
    running: u64,
    retrying: u64,
    succeeded: u64,
    failed: u64,
    cancelled: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Selection {
    /// Keeps the calls in this state.
    #[param(inline)]
    state: Option<calls::State>,
    /// The `next` of the page before.
    #[serde(alias = "next", alias = "cursor")]
    after: Option<u64>,
    /// The most calls on a page.
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct Retried {
    retried: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Doomed {
    /// The state whose calls are forgotten.
    #[param(inline)]
    state: calls::State,
}

#[derive(Serialize, ToSchema)]
struct Purged {
    purged: u64,
}

/// List a function's calls, oldest first
#[utoipa::path(
    get, path = "/async-calls/{function}", tag = "Queues", operation_id = "listCalls",
    params(FunctionInPath, Selection),
    responses(
        Invalid, Hidden, Guarded, Reads,
        (status = 200, description = "A page, which may be short before the last.", body = List),
    ),
)]
async fn list(
    State(node): State<Arc<Node>>,
    Queue(name): Queue,
    uri: Uri,
) -> Result<Json<List>, Refusal> {
    let Selection {
        state,
        after,
        limit,
    } = query(&uri)?;
    let limit = limit.unwrap_or(DEFAULT_LIMIT);
    if !(1..=MAX_LIMIT).contains(&limit) {
        let detail = format!("limit must be a whole number from 1 to {MAX_LIMIT}.");
        return Err(Refusal::new(Cause::BadRequest, detail));
    }
    let queues = node.store.queues();
    let page = queues.list(&name, state, after.unwrap_or(0), limit).await?;
    let summary = page.summary;
    let reason = stall(&summary, node.catalog.get(&name).as_deref());
    Ok(Json(List {
        items: page.calls.iter().map(CallView::of).collect(),
        next: page.next.map(|next| next.to_string()),
        paused: summary.is_paused(),
        reason,
        detail: reason.map(Stall::detail),
        counts: Counts {
            ready: summary.ready(),
            delayed: summary.count(&[Stage::Delayed]),
            running: summary.count(&[Stage::Open, Stage::Deferred]),
            retrying: summary.count(&[Stage::Resting]),
            succeeded: summary.count(&[Stage::Succeeded]),
            failed: summary.count(&[Stage::Failed]),
            cancelled: summary.count(&[Stage::Cancelled]),
        },
    }))
}

/// Queue a dead letter again
#[utoipa::path(
    post, path = "/async-calls/{function}/{id}/retry", tag = "Queues", operation_id = "retryCall",
    params(FunctionInPath, CallInPath),
    responses(
        Hidden, Guarded, Writes,
        (status = 202, description = "It has a full set of tries.", body = Retried),
        (status = 409, description = "The call has not failed."),
    ),
)]
async fn retry(
    State(node): State<Arc<Node>>,
    Queue(name): Queue,
    call: Call,
) -> Result<(StatusCode, Json<Retried>), Refusal> {
    match node
        .store
        .queues()
        .revive(name, call.status.id.number)
        .await?
    {
        true => Ok(retried(1)),
        false => Err(Refusal::new(
            Cause::WrongState,
            "Only a call that has failed can be retried.",
        )),
    }
}

/// Queue every dead letter again
#[utoipa::path(
    post, path = "/async-calls/{function}/retry", tag = "Queues", operation_id = "retryCalls",
    params(FunctionInPath),
    responses(
        Hidden, Guarded, Writes,
        (status = 202, description = "How many there were.", body = Retried),
    ),
)]
async fn retry_all(
    State(node): State<Arc<Node>>,
    Queue(name): Queue,
) -> Result<(StatusCode, Json<Retried>), Refusal> {
    Ok(retried(node.store.queues().revive_all(name).await?))
}

fn retried(retried: u64) -> (StatusCode, Json<Retried>) {
    (StatusCode::ACCEPTED, Json(Retried { retried }))
}

/// Pause a queue
#[utoipa::path(
    post, path = "/async-calls/{function}/pause", tag = "Queues", operation_id = "pauseQueue",
    params(FunctionInPath),
    responses(
        Hidden, Guarded, Writes,
        (status = 204, description = "It accepts calls, starts none, and lets its function sleep."),
    ),
)]
async fn pause(State(node): State<Arc<Node>>, Queue(name): Queue) -> Result<StatusCode, Refusal> {
    node.store.queues().pause(name, true).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Resume a queue
#[utoipa::path(
    post, path = "/async-calls/{function}/resume", tag = "Queues", operation_id = "resumeQueue",
    params(FunctionInPath),
    responses(
        Hidden, Guarded, Writes,
        (status = 204, description = "It starts calls again."),
    ),
)]
async fn resume(State(node): State<Arc<Node>>, Queue(name): Queue) -> Result<StatusCode, Refusal> {
    node.store.queues().pause(name, false).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Forget the calls in one state
#[utoipa::path(
    post, path = "/async-calls/{function}/purge", tag = "Queues", operation_id = "purgeCalls",
    params(FunctionInPath, Doomed),
    responses(
        Hidden, Guarded, Writes, Invalid,
        (status = 200, description = "How many there were.", body = Purged),
    ),
)]
async fn purge(
    State(node): State<Arc<Node>>,
    Queue(name): Queue,
    uri: Uri,
) -> Result<Json<Purged>, Refusal> {
    let purged = node
        .store
        .queues()
        .purge(name, query::<Doomed>(&uri)?.state)
        .await?;
    Ok(Json(Purged { purged }))
}

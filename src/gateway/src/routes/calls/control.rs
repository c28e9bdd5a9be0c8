//! Listing and steering a queue, for internal callers.

use std::sync::Arc;

use axum::extract::{FromRequestParts, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::request::Parts;
use http::{StatusCode, Uri};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slimgate_control::{Stall, stall};
use slimgate_model::{Caller, Cause, Refusal, Visibility};
use slimgate_store::calls::{self, QueueName, Stage};

use super::view::CallView;
use super::{Call, judge, query, segment};
use crate::node::Node;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

pub(super) fn router() -> Router<Arc<Node>> {
    Router::new()
        .route("/async-calls/{function}", get(list))
        .route("/async-calls/{function}/retry", post(retry_all))
        .route("/async-calls/{function}/pause", post(pause))
        .route("/async-calls/{function}/resume", post(resume))
        .route("/async-calls/{function}/purge", post(purge))
        .route("/async-calls/{function}/{id}/retry", post(retry))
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

#[derive(Serialize)]
struct List {
    items: Vec<CallView>,
    next: Option<String>,
    paused: bool,
    /// Why the queue is not moving, as a word and as a sentence.
    reason: Option<Stall>,
    detail: Option<&'static str>,
    counts: Value,
}

async fn list(
    State(node): State<Arc<Node>>,
    Queue(name): Queue,
    uri: Uri,
) -> Result<Json<List>, Refusal> {
    #[derive(Deserialize)]
    struct Query {
        state: Option<calls::State>,
        #[serde(alias = "next", alias = "cursor")]
        after: Option<u64>,
        limit: Option<usize>,
    }
    let Query {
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
        counts: json!({
            "ready": summary.ready(),
            "delayed": summary.count(&[Stage::Delayed]),
            "running": summary.count(&[Stage::Open, Stage::Deferred]),
            "retrying": summary.count(&[Stage::Resting]),
            "succeeded": summary.count(&[Stage::Succeeded]),
            "failed": summary.count(&[Stage::Failed]),
            "cancelled": summary.count(&[Stage::Cancelled]),
        }),
    }))
}

async fn retry(
    State(node): State<Arc<Node>>,
    Queue(name): Queue,
    call: Call,
) -> Result<(StatusCode, Json<Value>), Refusal> {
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

async fn retry_all(
    State(node): State<Arc<Node>>,
    Queue(name): Queue,
) -> Result<(StatusCode, Json<Value>), Refusal> {
    Ok(retried(node.store.queues().revive_all(name).await?))
}

fn retried(count: u64) -> (StatusCode, Json<Value>) {
    (StatusCode::ACCEPTED, Json(json!({ "retried": count })))
}

async fn pause(State(node): State<Arc<Node>>, Queue(name): Queue) -> Result<StatusCode, Refusal> {
    node.store.queues().pause(name, true).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn resume(State(node): State<Arc<Node>>, Queue(name): Queue) -> Result<StatusCode, Refusal> {
    node.store.queues().pause(name, false).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn purge(
    State(node): State<Arc<Node>>,
    Queue(name): Queue,
    uri: Uri,
) -> Result<Json<Value>, Refusal> {
    #[derive(Deserialize)]
    struct Query {
        state: calls::State,
    }
    let purged = node
        .store
        .queues()
        .purge(name, query::<Query>(&uri)?.state)
        .await?;
    Ok(Json(json!({ "purged": purged })))
}

//! The status stream, and one node's activity.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::{StatusCode, Uri};
use serde::Deserialize;
use slimgate_model::{Caller, Cause, Refusal};
use utoipa::IntoParams;

use super::openapi::shared::Invalid;
use super::openapi::{Routes, routes};
use super::query;
use crate::node::Node;
use crate::server::Endless;
use crate::status::{Event, Wishes};

pub(super) fn router() -> Routes<Arc<Node>> {
    routes!(watch, activity)
}

/// Watch the cluster
#[utoipa::path(
    get, path = "/status-functions-stream", tag = "Functions", operation_id = "watchStatus",
    params(Wishes),
    responses(
        Invalid,
        (status = 200, body = String, content_type = "text/event-stream",
            description = "`state`, `changes`, `activity` and `activity_batch` events, until the node stops."),
        (status = 429, description = "The node has too many streams, or is over its CPU limit.",
            content((String = "text/plain"), (Object = "application/problem+json"))),
    ),
)]
async fn watch(
    State(node): State<Arc<Node>>,
    caller: Caller,
    uri: Uri,
) -> Result<Response, Refusal> {
    let wishes = query(&uri)?;
    node.catalog.complete().await?;
    let Some(frames) = node.status.watch(&node.store, caller, wishes).await else {
        let text = "Too many status stream clients.";
        return Ok((StatusCode::TOO_MANY_REQUESTS, text).into_response());
    };
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-cache"),
        ("x-accel-buffering", "no"),
    ];
    Ok((headers, Extension(Endless), Body::from_stream(frames)).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Since {
    /// Only events after this time, in milliseconds since 1970.
    since: Option<i64>,
}

/// This node's recent activity
#[utoipa::path(
    get, path = "/internal/activity-events", tag = "Node", operation_id = "listActivity",
    params(Since),
    responses(
        Invalid,
        (status = 200, body = Vec<Event>,
            description = "Oldest first. Events are recorded for 30 s after a request for them."),
        (status = 403, description = "The caller is an outsider."),
    ),
)]
async fn activity(
    State(node): State<Arc<Node>>,
    caller: Caller,
    uri: Uri,
) -> Result<Json<Vec<Event>>, Refusal> {
    if !caller.is_internal() {
        let detail = "This route is for internal callers.";
        return Err(Refusal::new(Cause::NotAllowed, detail));
    }
    let since = query::<Since>(&uri)?.since.unwrap_or(0);
    Ok(Json(node.status.recorder.own_events(since)))
}

//! The cluster as a whole: its members for internal callers, backup and restore for the admin.

use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Query, Request, State};
use axum::middleware::map_request;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use futures_util::TryStreamExt;
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use serde::Deserialize;
use slimgate_model::{Caller, Cause, Refusal};
use slimgate_store::{Archive, ClusterStatus, RestoreError};
use tokio_util::io::StreamReader;

use crate::node::Node;

/// Outsiders are turned away above.
pub(super) fn router() -> Router<Arc<Node>> {
    Router::new()
        .route("/cluster/backup", get(backup))
        .route("/cluster/restore", get(may_restore).post(restore))
        .route_layer(map_request(admin_only))
        .route("/cluster", get(status))
}

async fn status(State(node): State<Arc<Node>>) -> Json<ClusterStatus> {
    Json(node.store.status().await)
}

/// A backup holds the credentials of queued calls, which no function may see.
async fn admin_only(request: Request) -> Result<Request, Refusal> {
    if Caller::of(&request).is_admin {
        return Ok(request);
    }
    let detail = "This route needs the admin token, also from an internal address.";
    Err(Refusal::new(Cause::AdminOnly, detail))
}

async fn backup(State(node): State<Arc<Node>>) -> Result<impl IntoResponse, Refusal> {
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (CACHE_CONTROL, "no-store"),
    ];
    let archive = node.store.backup().await?.into_stream();
    Ok((headers, Body::from_stream(archive)))
}

#[derive(Deserialize)]
struct Needs {
    /// What the backup takes of a quota.
    #[serde(default)]
    bytes: u64,
}

/// Lets a caller learn of a refusal before it is in the middle of a long upload.
async fn may_restore(
    State(node): State<Arc<Node>>,
    Query(needs): Query<Needs>,
) -> Result<StatusCode, Refusal> {
    node.store.may_restore(needs.bytes).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn restore(State(node): State<Arc<Node>>, body: Body) -> Result<StatusCode, Refusal> {
    let bytes = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let archive = Archive::open(bytes).await.map_err(RestoreError::from)?;
    node.store.restore(archive).await?;
    Ok(StatusCode::NO_CONTENT)
}

//! The cluster as a whole: its members for internal callers, backup and restore for the admin.

use std::io;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::map_request;
use axum::response::IntoResponse;
use futures_util::TryStreamExt;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{StatusCode, Uri};
use serde::Deserialize;
use slimgate_model::{Caller, Cause, Refusal};
use slimgate_store::{Archive, ClusterStatus, RestoreError};
use tokio_util::io::StreamReader;
use utoipa::IntoParams;

use super::openapi::shared::{Binary, Hidden, Invalid, Reads, Writes, refusals};
use super::openapi::{Routes, routes};
use super::query;
use crate::node::Node;

/// Outsiders are turned away above.
pub(super) fn router() -> Routes<Arc<Node>> {
    routes!(backup, may_restore, restore)
        .map(|router| router.route_layer(map_request(admin_only)))
        .merge(routes!(status))
}

refusals! {
    AdminOnly {
        403: "The caller is internal, but has not sent the admin token.",
        404: "The caller is an outsider.",
    }
    Restoring {
        409: "The store is not empty.",
        507: "The backup does not fit in the quota.",
    }
}

/// Show the members, their lag and the space in use
#[utoipa::path(
    get, path = "/cluster", tag = "Cluster", operation_id = "getCluster",
    responses(Hidden, (status = 200, description = "As this node sees it.", body = ClusterStatus)),
)]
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

/// Download a backup
#[utoipa::path(
    get, path = "/cluster/backup", tag = "Cluster", operation_id = "getBackup",
    security(("admin" = []), ("token" = [])),
    responses(AdminOnly, Reads, (status = 200, description = "The whole store at one moment.",
        body = Binary, content_type = "application/octet-stream")),
)]
async fn backup(State(node): State<Arc<Node>>) -> Result<impl IntoResponse, Refusal> {
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (CACHE_CONTROL, "no-store"),
    ];
    let archive = node.store.backup().await?.into_stream();
    Ok((headers, Body::from_stream(archive)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Needs {
    /// What the backup takes of a quota.
    #[serde(default)]
    bytes: u64,
}

/// Ask whether a restore could begin
///
/// This lets a caller learn of a refusal before it is in the middle of a long upload.
#[utoipa::path(
    get, path = "/cluster/restore", tag = "Cluster", operation_id = "checkRestore", params(Needs),
    security(("admin" = []), ("token" = [])),
    responses(Invalid, AdminOnly, Reads, Restoring, (status = 204, description = "It could.")),
)]
async fn may_restore(State(node): State<Arc<Node>>, uri: Uri) -> Result<StatusCode, Refusal> {
    node.store.may_restore(query::<Needs>(&uri)?.bytes).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Restore a backup into an empty store
#[utoipa::path(
    post, path = "/cluster/restore", tag = "Cluster", operation_id = "restoreBackup",
    request_body(content = Binary, content_type = "application/octet-stream"),
    security(("admin" = []), ("token" = [])),
    responses(
        AdminOnly, Writes, Restoring,
        (status = 204, description = "The backup's data is now the cluster's."),
        (status = 400, description = "The body is not a whole backup."),
    ),
)]
async fn restore(State(node): State<Arc<Node>>, body: Body) -> Result<StatusCode, Refusal> {
    let bytes = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let archive = Archive::open(bytes).await.map_err(RestoreError::from)?;
    node.store.restore(archive).await?;
    Ok(StatusCode::NO_CONTENT)
}

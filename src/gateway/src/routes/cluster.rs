//! Shows the cluster's members, to internal callers.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use slimgate_store::ClusterStatus;

use crate::node::Node;

/// Who may call it is decided above.
pub(super) fn router() -> Router<Arc<Node>> {
    Router::new().route("/cluster", get(status))
}

async fn status(State(node): State<Arc<Node>>) -> Json<ClusterStatus> {
    Json(node.store.status().await)
}

//! What a node says of itself to probes and load balancers.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::any;
use http::StatusCode;

use crate::node::Node;

pub(super) fn router() -> Router<Arc<Node>> {
    Router::new()
        .route("/health", any("OK"))
        .route("/ready", any(ready))
        .route("/serving", any(serving))
}

/// Whether everything works, the store included, or cannot until this node has said so.
async fn ready(State(node): State<Arc<Node>>) -> (StatusCode, &'static str) {
    match node.is_serving() && (node.store.is_ready() || node.is_awaited()) {
        true => (StatusCode::OK, "READY"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "NOT_READY"),
    }
}

/// Whether the node should be sent calls. Trouble in the store does not change that.
async fn serving(State(node): State<Arc<Node>>) -> (StatusCode, &'static str) {
    match node.is_serving() {
        true => (StatusCode::OK, "SERVING"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "NOT_SERVING"),
    }
}

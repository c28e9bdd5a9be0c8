//! What a node says of itself to probes and load balancers.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::any;
use http::StatusCode;

use super::openapi::{Routes, described};
use crate::node::Node;

/// A probe may use any method.
pub(super) fn router() -> Routes<Arc<Node>> {
    described!(health, ready, serving).merge(
        Router::new()
            .route("/health", any(health))
            .route("/ready", any(ready))
            .route("/serving", any(serving)),
    )
}

/// Whether the process answers
#[utoipa::path(
    get, path = "/health", tag = "Node", operation_id = "getHealth",
    responses((status = 200, description = "`OK`.", body = String)),
)]
async fn health() -> &'static str {
    "OK"
}

/// Whether everything works, the store included
///
/// A node also says so while the store cannot work until it has.
#[utoipa::path(
    get, path = "/ready", tag = "Node", operation_id = "getReady",
    responses(
        (status = 200, description = "`READY`.", body = String),
        (status = 503, description = "`NOT_READY`.", body = String),
    ),
)]
async fn ready(State(node): State<Arc<Node>>) -> (StatusCode, &'static str) {
    match node.is_serving() && (node.store.is_ready() || node.is_awaited()) {
        true => (StatusCode::OK, "READY"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "NOT_READY"),
    }
}

/// Whether the node should be sent calls
///
/// Trouble in the store does not change that.
#[utoipa::path(
    get, path = "/serving", tag = "Node", operation_id = "getServing",
    responses(
        (status = 200, description = "`SERVING`.", body = String),
        (status = 503, description = "`NOT_SERVING`.", body = String),
    ),
)]
async fn serving(State(node): State<Arc<Node>>) -> (StatusCode, &'static str) {
    match node.is_serving() {
        true => (StatusCode::OK, "SERVING"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "NOT_SERVING"),
    }
}

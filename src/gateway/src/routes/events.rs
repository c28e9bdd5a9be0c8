//! `/publish-event`. The resolve layer has found its name, so the router matches no path for it.

use std::sync::Arc;

use axum::extract::{Request, State};
use slimgate_model::{Body, Outcome, Refusal, Tags, Target};

use crate::node::Node;

/// The router's fallback: what is not an event is unknown.
pub(super) async fn publish(State(node): State<Arc<Node>>, request: Request) -> Outcome {
    let prefix_len = prefix_len(&request).ok_or_else(Refusal::not_found)?;
    let worker_room = |request: &_| node.workers.body_room(request);
    let events = node.events.clone();
    (events.publish(request.map(Body::new), prefix_len, worker_room)).await
}

/// Where the subscribers' path starts, if `request` is an event.
pub(super) fn prefix_len<B>(request: &http::Request<B>) -> Option<usize> {
    match Tags::of(request).target {
        Some(Target::Event { prefix_len }) => Some(prefix_len),
        _ => None,
    }
}

//! `/publish-event`. The resolve layer has found its name, so the router matches no path for it.

use std::sync::Arc;

use axum::extract::{Request, State};
use futures_util::future::join_all;
use http::HeaderMap;
use slimgate_control::Subscriber;
use slimgate_layers::auth::Auth;
use slimgate_layers::mcp_meta;
use slimgate_model::{Body, Cause, Function, Outcome, Refusal, Tags, Target};

use super::openapi::parameter::{self, parameters, text};
use super::openapi::shared::{Guarded, Invalid, Rest, Upload};
use super::openapi::{Routes, described};
use crate::node::Node;

/// [`publish`] is the router's fallback: what is not an event is unknown.
pub(super) fn description() -> Routes<Arc<Node>> {
    described!(publish)
}

parameters! {
    Event: [parameter::path("event", text(), "The event's name, which is case-sensitive.")]
}

/// Publish an event
///
/// The request, with any method, is copied to every ready replica of every subscriber.
#[utoipa::path(
    method(post, get, put, patch, delete), path = "/publish-event/{event}/{*path}", tag = "Calls",
    operation_id = "publishEvent", params(Event, Rest),
    request_body(content_type = "*/*"),
    responses(
        Invalid, Guarded, Upload,
        (status = 204, description = "Every delivery has ended, well or not."),
        (status = 404, description = "No subscription is open to this caller."),
        (status = 429, description = "A subscriber's rate limit is reached, or the node's CPU limit."),
        (status = 503, description = "The node is delivering as many events as it can."),
    ),
)]
pub(super) async fn publish(State(node): State<Arc<Node>>, request: Request) -> Outcome {
    let prefix_len = prefix_len(&request).ok_or_else(Refusal::not_found)?;
    let request = request.map(Body::new);
    let (name, functions) = node.events.subscribers(&request, prefix_len)?;
    let path = request.uri().path().get(prefix_len..);
    let path = path.filter(|it| !it.is_empty()).unwrap_or("/");
    let (tags, headers) = (Tags::of(&request), request.headers());
    let subscribers = admitted(&node, functions, path, tags, headers).await?;
    let worker_room = |request: &_| node.workers.body_room(request);
    let events = node.events.clone();
    (events.publish(request, name, subscribers, prefix_len, worker_room)).await
}

/// The subscribers whose token rules admit the publisher. There is at least one.
///
/// What a later try could pass, a rate limit or an issuer that is down, refuses the whole event.
/// Otherwise a 204 would hide that one subscriber has missed it.
async fn admitted(
    node: &Node,
    functions: Vec<Arc<Function>>,
    path: &str,
    tags: &Tags,
    headers: &HeaderMap,
) -> Result<Vec<Subscriber>, Refusal> {
    let (auth, caller) = (&node.auth, tags.caller());
    let judged = functions.into_iter().map(|function| async move {
        let rule = auth.rule(&function);
        let token = match &rule {
            Some(rule) => auth.judge_by(rule, Some(path), caller, headers).await?,
            None => None,
        };
        mcp_meta::guard_tools(&function, path)?;
        Ok::<_, Refusal>((function, rule, token))
    });
    let (mut passed, mut refused) = (Vec::new(), None);
    for verdict in join_all(judged).await {
        match verdict {
            Ok(it) => passed.push(it),
            Err(refusal) if refusal.cause() == Cause::IssuerUnavailable => return Err(refusal),
            // It says more that one rule knew the token than that another did not.
            Err(refusal) if refusal.cause() == Cause::Forbidden => refused = Some(refusal),
            Err(refusal) => refused = refused.or(Some(refusal)),
        }
    }
    if let Some(refusal) = refused.filter(|_| passed.is_empty()) {
        return Err(refusal);
    }
    // A publisher that keeps trying one subscriber's limit must not use up the others'.
    for (function, _, token) in &passed {
        (node.rate_limit).hold_back(function, caller, token.as_deref())?;
    }
    let mut subscribers = Vec::new();
    for (function, rule, token) in passed {
        node.rate_limit.count(&function, caller, token.as_deref())?;
        let mut headers = headers.clone();
        Auth::prepare(
            rule.as_deref(),
            token.as_deref(),
            tags.has_grant,
            &mut headers,
        );
        subscribers.push(Subscriber { function, headers });
    }
    Ok(subscribers)
}

/// Where the subscribers' path starts, if `request` is an event.
pub(super) fn prefix_len<B>(request: &http::Request<B>) -> Option<usize> {
    match Tags::of(request).target {
        Some(Target::Event { prefix_len }) => Some(prefix_len),
        _ => None,
    }
}

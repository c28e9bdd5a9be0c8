//! `/ws`, where WebSocket workers connect, and who may use it.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::routing::any;
use ring::hmac;
use slimgate_layers::reply;
use slimgate_model::{Body, Caller, Refusal, Response, Tags, path};
use subtle::ConstantTimeEq;

use super::openapi::{Routes, described};
use crate::node::Node;

pub(super) fn router() -> Routes<Arc<Node>> {
    described!(connect).map(|router| router.route("/ws", any(connect)))
}

/// The worker token that goes with a cluster's minted admin token, and does not reveal it.
pub(crate) fn minted_worker_token(minted_admin_token: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, minted_admin_token.as_bytes());
    let tag = hmac::sign(&key, b"worker token");
    format!("slimgate-worker-{}", hex::encode(&tag.as_ref()[..16]))
}

/// Connect as a WebSocket worker
///
/// An outsider without the worker token is let in, and its socket is then closed with 1008.
#[utoipa::path(
    get, path = "/ws", tag = "Functions", operation_id = "connectWorker",
    params(("token" = Option<String>, Query, description = "What `slimgate token --worker` prints.")),
    responses(
        (status = 101, description = "The socket is open, and awaits a registration."),
        (status = 400, description = "The request is not a WebSocket handshake."),
        (status = 404, description = "This is not the port of `SlimFaas__WebSocketPort`."),
    ),
)]
async fn connect(State(node): State<Arc<Node>>, request: Request) -> Result<Response, Refusal> {
    // The listener decides. `Host` is only the caller's word.
    let port = Tags::of(&request).peer.map(|peer| peer.port);
    if !(node.is_local || port.is_some() && port == node.worker_port) {
        return Err(Refusal::not_found());
    }
    let (caller, objection) = (*Caller::of(&request), objection(&node, &request));
    let response = (node.workers).accept(request.map(Body::new), objection.is_none())?;
    if let Some(objection) = objection {
        reply::warn(caller.address, &objection);
    }
    Ok(response)
}

/// Why the caller may not register, for the log.
fn objection(node: &Node, request: &Request) -> Option<String> {
    let outside_because = Caller::of(request).outside_because?;
    let pairs = request.uri().query().unwrap_or_default().split('&');
    // Not read as a form: a token may have a `+`, and people paste it as it is.
    let given = pairs
        .filter_map(|pair| pair.strip_prefix("token="))
        .next_back();
    let is_it = |given: &[u8], token: &str| bool::from(given.ct_eq(token.as_bytes()));
    let fault = match (given, node.worker_token.get()) {
        (None, _) => "has no ?token=",
        (Some(_), None) => "has a token that this node cannot check until it has joined",
        (Some(given), Some(token))
            if is_it(given.as_bytes(), token) || is_it(&path::decoded(given), token) =>
        {
            return None;
        }
        (Some(_), Some(_)) => "has a wrong token",
    };
    Some(format!(
        "a worker may not register: it {fault} (see `slimgate token --worker`, or \
         SlimGate__WorkerToken), and is an outsider: {outside_because}"
    ))
}

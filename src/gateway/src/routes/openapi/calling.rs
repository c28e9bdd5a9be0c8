//! Describes the routes that the layers serve, and that so have no handler.

#![expect(dead_code, reason = "only the annotations are used")]

use super::parameter::{header, parameters, seconds, text};
use super::shared::{Guarded, Hidden, Invalid, Name, Rest, Upload, Writes};
use super::{Routes, described};

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Routes<S> {
    described!(call, enqueue)
}

parameters! {
    Queueing: [
        header(
            "SlimGate-Delay",
            seconds().maximum(Some(366 * 24 * 3600)),
            "Seconds before the first try.",
        ),
        header(
            "Idempotency-Key",
            text().min_length(Some(1)).max_length(Some(255)),
            "A repeat by the same caller gets the first call's id, and queues nothing.",
        ),
    ]
}

/// Call a function
///
/// A sleeping function is woken first. Any method, query and header is passed on, as are WebSockets
/// and gRPC.
#[utoipa::path(
    method(post, get, put, patch, delete), path = "/function/{name}/{*path}", tag = "Calls",
    operation_id = "callFunction", params(Name, Rest),
    request_body(content_type = "*/*"),
    responses(
        Invalid, Hidden, Guarded, Upload,
        (status = 429, description = "A rate limit is reached, or too many calls are waiting."),
        (status = 503, description = "No replica became ready, could be reached or answered in time."),
        (status = "default", description = "The function's own answer, which may have any status.",
            content_type = "*/*"),
    ),
)]
fn call() {}

/// Queue a call
///
/// Any method, query and header is stored with it. It is delivered at least once.
#[utoipa::path(
    method(post, get, put, patch, delete), path = "/async-function/{name}/{*path}",
    tag = "Async calls", operation_id = "queueCall", params(Name, Rest, Queueing),
    request_body(content_type = "*/*"),
    responses(
        Invalid, Hidden, Guarded, Upload, Writes,
        (status = 202, description = "A majority of the nodes have the call on disk.", headers(
            ("SlimFaas-Element-Id" = String, description = "The call's id."),
            ("Location" = String, description = "Where to follow it."),
        )),
        (status = 422, description = "The `Idempotency-Key` was used for another request."),
    ),
)]
fn enqueue() {}

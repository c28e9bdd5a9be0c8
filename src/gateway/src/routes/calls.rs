//! Following an async call, and the callback that ends one.

mod control;
pub(super) mod metrics;
mod view;

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use serde::Deserialize;
use slimgate_control::status_of;
use slimgate_layers::reply;
use slimgate_model::headers::{self, TRY_NUMBER};
use slimgate_model::{Body, Caller, Cause, Function, Refusal, Visibility};
use slimgate_store::calls::{self, CallId, Payload, Status};
use tower_http::set_header::SetResponseHeaderLayer;

use self::view::CallView;
use super::openapi::parameter::{self, header, parameters, path, seconds, text, whole};
use super::openapi::shared::{
    FunctionInPath, Guarded, Hidden, Invalid, Name, Reads, Upload, Writes,
};
use super::openapi::{Routes, routes};
use super::{INERT, query};
use crate::node::Node;

const MAX_WAIT: Duration = Duration::from_secs(300);

pub(super) fn router() -> Routes<Arc<Node>> {
    let no_store = HeaderValue::from_static("no-store");
    routes!(show, cancel, result)
        .merge(control::router())
        .map(|router| {
            router.route_layer(SetResponseHeaderLayer::overriding(CACHE_CONTROL, no_store))
        })
        .merge(routes!(call_back))
}

parameters! {
    CallInPath: [path("id", text(), "The call's id, from the 202 that accepted it.")]
    Wait: [parameter::query(
        "wait",
        seconds(),
        "Holds the request until the call ends, for so many seconds and at most 300.",
    )]
    Verdict: [
        path("status", text(), "`success`. Any other word counts as a 500."),
        header("SlimFaas-Try-Number", whole(0, u32::MAX.into()), "Ends only this try."),
    ]
}

/// A segment of the path, counted from the one after the route's word. Neither names nor ids have
/// anything to escape, so none is decoded.
pub(super) fn segment(uri: &Uri, position: usize) -> &str {
    uri.path().split('/').nth(position + 2).unwrap_or_default()
}

/// A call that exists, and that the caller may follow. Its function need not exist.
struct Call {
    function: String,
    status: Status,
    result: Option<Payload>,
}

impl FromRequestParts<Arc<Node>> for Call {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, Refusal> {
        let Ok(caller) = Caller::from_request_parts(parts, node).await;
        let function = segment(&parts.uri, 0);
        let id = CallId::parse(segment(&parts.uri, 1)).ok_or_else(Refusal::not_found)?;
        let call = Self::read(node, function.to_owned(), id).await?;
        if call.status.is_private {
            // Not the path: the id is what opens the call.
            caller.must_see(Visibility::Private, &format!("a call to {function}"))?;
        }
        if call.status.is_guarded && !judge(node, function, &caller, &parts.headers).await? {
            // The function is gone, or has dropped its rule. Only the second opens its calls.
            node.catalog.get(function).ok_or_else(Refusal::not_found)?;
        }
        Ok(call)
    }
}

/// Asks for the token of the function, or for the default one if it is gone, as a worker's is
/// between connections. Gives false if there is no rule to judge by.
///
/// The admin needs no token: it can read the whole store in a backup.
async fn judge(
    node: &Node,
    function: &str,
    caller: &Caller,
    headers: &HeaderMap,
) -> Result<bool, Refusal> {
    if caller.is_admin {
        return Ok(true);
    }
    node.catalog.complete().await?;
    let rule = match node.catalog.get(function) {
        Some(function) => node.auth.rule(&function),
        None => node.auth.default_rule(),
    };
    if let Some(rule) = &rule {
        node.auth.judge_by(rule, None, caller, headers).await?;
    }
    Ok(rule.is_some())
}

impl Call {
    async fn read(node: &Node, function: String, id: CallId) -> Result<Self, Refusal> {
        let found = node.store.queues().get(&function, id).await?;
        let (status, result) = found.ok_or_else(Refusal::not_found)?;
        Ok(Self {
            function,
            status,
            result,
        })
    }

    /// The call as it is after the request's `?wait=`.
    async fn awaited(self, node: &Node, uri: &Uri) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Query {
            wait: Option<f64>,
        }
        let seconds = query::<Query>(uri)?.wait.unwrap_or(0.0);
        let bad = |_| {
            Refusal::new(
                Cause::BadRequest,
                "wait must be a number of seconds, 0 or more.",
            )
        };
        let wait = Duration::try_from_secs_f64(seconds).map_err(bad)?;
        if wait.is_zero() || self.status.state().has_ended() {
            return Ok(self);
        }
        let id = self.status.id;
        (node
            .dispatcher
            .until_ended(&self.function, id, wait.min(MAX_WAIT)))
        .await;
        Self::read(node, self.function, id).await
    }
}

/// Show a call
#[utoipa::path(
    get, path = "/async-calls/{function}/{id}", tag = "Async calls", operation_id = "getCall",
    params(FunctionInPath, CallInPath, Wait),
    responses(
        Invalid, Hidden, Guarded, Reads,
        (status = 200, description = "Its state.", body = CallView),
    ),
)]
async fn show(
    State(node): State<Arc<Node>>,
    uri: Uri,
    call: Call,
) -> Result<Json<CallView>, Refusal> {
    Ok(Json(CallView::of(&call.awaited(&node, &uri).await?.status)))
}

/// Read a call's result
#[utoipa::path(
    get, path = "/async-calls/{function}/{id}/result", tag = "Async calls",
    operation_id = "getCallResult", params(FunctionInPath, CallInPath, Wait),
    responses(
        Invalid, Hidden, Guarded, Reads,
        (status = 202, description = "It has not ended.", body = CallView),
        (status = 410, description = "It was cancelled, or its result was not kept."),
        (status = "default", content_type = "*/*",
            description = "The function's own status, type and body, or a problem if it gave none."),
    ),
)]
async fn result(State(node): State<Arc<Node>>, uri: Uri, call: Call) -> Result<Response, Refusal> {
    let Call { status, result, .. } = call.awaited(&node, &uri).await?;
    let gone = |detail| Err(Refusal::new(Cause::Gone, detail));
    match (status.state(), status.last_code.map(status_of), result) {
        (_, Some(code), Some(result)) => {
            // The headers that the function guarded its answer with are not kept.
            Ok((INERT, node.dispatcher.answer(code, result).await?).into_response())
        }
        (calls::State::Failed, Some(code), None) => {
            let detail = "The last try gave no answer that could be kept.";
            Ok(reply::problem_with(code, "The call failed", detail).into_response())
        }
        (calls::State::Cancelled, ..) => gone("The call was cancelled, so it has no result."),
        (calls::State::Succeeded, ..) => gone(
            "The call succeeded, but its result was not kept: it was over \
             SlimGate__MaxAsyncResultBytes, or the store had no room for it.",
        ),
        _ => {
            let view = Json(CallView::of(&status));
            Ok((StatusCode::ACCEPTED, [(RETRY_AFTER, "1")], view).into_response())
        }
    }
}

/// Cancel a call
#[utoipa::path(
    delete, path = "/async-calls/{function}/{id}", tag = "Async calls", operation_id = "cancelCall",
    params(FunctionInPath, CallInPath),
    responses(
        Hidden, Guarded, Writes,
        (status = 204, description = "It is cancelled, and a running try's connection is closed."),
        (status = 409, description = "It had succeeded or failed."),
    ),
)]
async fn cancel(State(node): State<Arc<Node>>, call: Call) -> Result<StatusCode, Refusal> {
    let (
        queues,
        Call {
            function, status, ..
        },
    ) = (node.store.queues(), call);
    let is_cancelled = status.state() == calls::State::Cancelled
        || queues.cancel(function.as_str().into(), status.id.number).await?
        // Another request may have come between.
        || Call::read(&node, function, status.id).await?.status.state() == calls::State::Cancelled;
    match is_cancelled {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(Refusal::new(
            Cause::WrongState,
            "The call has already ended.",
        )),
    }
}

/// End a try that its function answered with 202
///
/// This is for internal callers and the function's replicas. The body becomes the call's result.
#[utoipa::path(
    post, path = "/async-function-callback/{name}/{id}/{status}", tag = "Async calls",
    operation_id = "callBack", params(Name, CallInPath, Verdict),
    request_body(content_type = "*/*"),
    responses(
        Invalid, Hidden, Upload, Writes,
        (status = 200, description = "The try has ended, or there was no such try."),
    ),
)]
async fn call_back(
    State(node): State<Arc<Node>>,
    caller: Caller,
    request: axum::extract::Request,
) -> Result<StatusCode, Refusal> {
    let (parts, body) = request.into_parts();
    let (name, word) = (segment(&parts.uri, 0), segment(&parts.uri, 2));
    node.catalog.complete().await?;
    let function = node.catalog.get(name).filter(|it| !it.is_worker());
    if !is_replica(&*function.ok_or_else(Refusal::not_found)?, &caller, &parts) {
        caller.must_see(Visibility::Private, &format!("the callback of {name}"))?;
    }
    let try_number = parts.headers.get(&TRY_NUMBER).map(|given| {
        let number = given.to_str().ok().and_then(|text| text.parse().ok());
        let detail = "SlimFaas-Try-Number must be a whole number.";
        number.ok_or_else(|| Refusal::new(Cause::BadRequest, detail))
    });
    let try_number = try_number.transpose()?;
    if let Some(id) = CallId::parse(segment(&parts.uri, 1)) {
        let mut answer = http::Response::new(Body::new(body));
        if !word.eq_ignore_ascii_case("success") {
            *answer.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
        }
        *answer.headers_mut() = parts.headers;
        node.dispatcher
            .call_back(name, id, try_number, answer)
            .await?;
    }
    Ok(StatusCode::OK)
}

/// An untrusted function's replicas are not internal, and may still end their own tries.
fn is_replica(function: &Function, caller: &Caller, parts: &Parts) -> bool {
    let is_relayed = !caller.via_trusted_proxy && parts.headers.keys().any(headers::is_forwarding);
    let replicas = &function.workload().replicas;
    !is_relayed && replicas.iter().any(|it| it.address == Some(caller.address))
}

#[cfg(test)]
mod tests {
    use slimgate_model::{Catalog, ReplicaInfo, Workload};

    use super::*;

    #[test]
    fn a_replica_is_known_by_its_address_unless_it_relays_for_another() {
        let replica = ReplicaInfo {
            id: "a".into(),
            endpoint: "http://10.0.0.1:1".parse().unwrap(),
            ready: true,
            address: "10.0.0.1".parse().ok(),
        };
        let workload = Workload {
            replicas: vec![replica],
            ..Workload::default()
        };
        let function = Catalog::default().update(&"app".parse().unwrap(), workload);
        for (address, header, expected) in [
            ("10.0.0.1", "accept", true),
            ("10.0.0.12", "accept", false),
            ("10.0.0.1", "x-forwarded-for", false),
        ] {
            let request = http::Request::builder()
                .header(header, "x")
                .body(())
                .unwrap();
            let mut caller = *Caller::of(&request);
            caller.address = address.parse().unwrap();
            assert_eq!(
                is_replica(&function, &caller, &request.into_parts().0),
                expected
            );
        }
    }
}

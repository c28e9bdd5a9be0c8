//! Shows and wakes functions. Outsiders see and wake public ones only, and waking
//! needs the function's token.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use futures_util::future::join_all;
use http::{HeaderMap, StatusCode, Uri};
use serde::Serialize;
use slimgate_model::{Caller, Catalog, Function, FunctionName, Refusal, Visibility};
use utoipa::ToSchema;

use super::openapi::shared::{Guarded, Hidden, Name};
use super::openapi::{Routes, routes};
use crate::node::Node;

pub(super) fn router() -> Routes<Arc<Node>> {
    routes!(status_of_one, status_of_all, wake_one, wake_all)
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[schema(as = FunctionStatus)]
struct Status {
    number_ready: usize,
    number_requested: usize,
    /// `Deployment`, `StatefulSet` or `WebSocket`.
    pod_type: &'static str,
    visibility: Visibility,
    #[schema(value_type = String)]
    name: FunctionName,
    /// What is wrong with its definition.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    /// Why a replica cannot start. Only internal callers are shown it.
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<String>,
}

/// An error quotes annotations, which may name private paths and issuers.
const HIDDEN_ERROR: &str = "its definition has a fault, which only internal callers are shown";

impl Status {
    fn of(function: &Function, is_internal: bool) -> Self {
        let workload = function.workload();
        Self {
            number_ready: workload.replicas.iter().filter(|it| it.ready).count(),
            number_requested: workload.requested(),
            pod_type: match function.is_worker() {
                true => "WebSocket",
                false if workload.is_stateful_set => "StatefulSet",
                false => "Deployment",
            },
            visibility: workload.spec.visibility,
            name: function.name().clone(),
            error: workload.error.as_ref().map(|error| match is_internal {
                true => error.clone(),
                false => HIDDEN_ERROR.into(),
            }),
            failure: workload.failure.clone().filter(|_| is_internal),
        }
    }
}

/// The keys that a function has in the status stream too.
pub(crate) fn function_status(function: &Function, is_internal: bool) -> serde_json::Value {
    serde_json::json!(Status::of(function, is_internal))
}

/// Show a function
#[utoipa::path(
    get, path = "/status-function/{name}", tag = "Functions", operation_id = "getFunction",
    params(Name),
    responses(Hidden, (status = 200, description = "Its state.", body = Status)),
)]
async fn status_of_one(
    State(node): State<Arc<Node>>,
    caller: Caller,
    uri: Uri,
) -> Result<Json<Status>, Refusal> {
    Ok(Json(Status::of(
        &*named(&node, caller, &uri).await?,
        caller.is_internal(),
    )))
}

/// List the functions that the caller may see
#[utoipa::path(
    get, path = "/status-functions", tag = "Functions", operation_id = "listFunctions",
    responses((status = 200, description = "Their states.", body = Vec<Status>)),
)]
async fn status_of_all(
    State(node): State<Arc<Node>>,
    caller: Caller,
) -> Result<Json<Vec<Status>>, Refusal> {
    let functions = visible(complete(&node).await?, caller);
    Ok(Json(
        functions
            .map(|it| Status::of(&it, caller.is_internal()))
            .collect(),
    ))
}

/// Wake a function
#[utoipa::path(
    method(post, get), path = "/wake-function/{name}", tag = "Functions",
    operation_id = "wakeFunction", params(Name),
    responses(Hidden, Guarded, (status = 204, description = "It is awake, or is waking.")),
)]
async fn wake_one(
    State(node): State<Arc<Node>>,
    caller: Caller,
    uri: Uri,
    headers: HeaderMap,
) -> Result<StatusCode, Refusal> {
    let function = named(&node, caller, &uri).await?;
    // Workers start themselves.
    if function.is_worker() {
        return Err(Refusal::not_found());
    }
    wake(&node, function, &caller, &headers).await
}

/// Wake every function that the caller may
///
/// The request is refused only if every function refuses it.
#[utoipa::path(
    method(post, get), path = "/wake-functions", tag = "Functions", operation_id = "wakeFunctions",
    responses(Guarded, (status = 204, description = "They are awake, or are waking.")),
)]
async fn wake_all(
    State(node): State<Arc<Node>>,
    caller: Caller,
    headers: HeaderMap,
) -> Result<StatusCode, Refusal> {
    let functions = visible(complete(&node).await?, caller);
    let outcomes = join_all(functions.map(|it| wake(&node, it, &caller, &headers))).await;
    let best = outcomes.into_iter().reduce(Result::or);
    best.unwrap_or(Ok(StatusCode::NO_CONTENT))
}

async fn wake(
    node: &Node,
    function: Arc<Function>,
    caller: &Caller,
    headers: &HeaderMap,
) -> Result<StatusCode, Refusal> {
    let token = node.auth.judge(&function, None, caller, headers).await?;
    // Not counted, since pages send a wake ahead of the calls that the limit is meant for.
    (node.rate_limit).hold_back(&function, caller, token.as_deref())?;
    node.scaler.wake(&function);
    Ok(StatusCode::NO_CONTENT)
}

/// The functions that `caller` may know of.
pub(super) fn visible(catalog: &Catalog, caller: Caller) -> impl Iterator<Item = Arc<Function>> {
    (catalog.list().into_iter()).filter(move |it| caller.sees(it.workload().spec.visibility))
}

/// The function that the path ends with. Names have nothing to escape, so none is decoded.
async fn named(node: &Node, caller: Caller, uri: &Uri) -> Result<Arc<Function>, Refusal> {
    let name = uri.path().rsplit('/').next().unwrap_or_default();
    let function = complete(node)
        .await?
        .get(name)
        .ok_or_else(Refusal::not_found)?;
    caller.must_see(function.workload().spec.visibility, uri.path())?;
    Ok(function)
}

async fn complete(node: &Node) -> Result<&Catalog, Refusal> {
    node.catalog.complete().await.map(|()| &node.catalog)
}

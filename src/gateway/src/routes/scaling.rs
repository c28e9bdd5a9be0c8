//! Why a function has its size, and queries on the leader's samples. For internal callers only.

mod schemas;

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, Uri};
use serde_json::{Map, Value, json};
use slimgate_control::{Explanation, Inquiry, InquiryError};
use slimgate_model::{Caller, Cause, Refusal, Visibility};

use self::schemas::{PromqlError, PromqlQuery, PromqlValue, Samples};
use super::openapi::shared::{Hidden, Name, Upload};
use super::openapi::{Routes, routes};
use crate::node::Node;

const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_DEADLINE: Duration = Duration::from_secs(10);
/// SlimFaas's words, which its clients may look for.
const NO_VALUE: &str = "PromQL result is NaN or Infinity (probably no data or division by zero).";

/// The resolve layer marks all of `/debug` as private.
pub(super) fn router() -> Routes<Arc<Node>> {
    routes!(explain, evaluate, contents)
}

/// Say why a function has its size
#[utoipa::path(
    get, path = "/status-function/{name}/scaling", tag = "Functions",
    operation_id = "explainScaling", params(Name),
    responses(Hidden, (status = 200, description = "The leader's view.", body = Explanation)),
)]
async fn explain(
    State(node): State<Arc<Node>>,
    caller: Caller,
    uri: Uri,
) -> Result<Json<Explanation>, Refusal> {
    caller.must_see(Visibility::Private, uri.path())?;
    node.catalog.complete().await?;
    let name = uri.path().rsplit('/').nth(1).unwrap_or_default();
    let function = node.catalog.get(name).ok_or_else(Refusal::not_found)?;
    Ok(Json(node.scaler.explain(&function, &node.namespace).await))
}

/// Evaluate a PromQL query on the leader's samples
#[utoipa::path(
    post, path = "/debug/promql/eval", tag = "Debug", operation_id = "evaluateQuery",
    request_body = PromqlQuery,
    responses(
        Hidden, Upload,
        (status = 200, description = "Its one number.", body = PromqlValue),
        (status = 400, description = "It is malformed, or gives no number.", body = PromqlError),
        (status = 500, description = "Its evaluation broke off, as on a many-to-many match."),
        (status = 503, description = "No leader answered, or too many queries are waiting."),
    ),
)]
async fn evaluate(State(node): State<Arc<Node>>, body: Body) -> Result<Response, Refusal> {
    let late = |_| Refusal::new(Cause::SlowBody, "The query did not arrive in time.");
    let body = tokio::time::timeout(BODY_DEADLINE, axum::body::to_bytes(body, MAX_BODY_BYTES));
    let body =
        (body.await.map_err(late)?).map_err(|_| Refusal::too_large(MAX_BODY_BYTES as u64))?;
    match inquiry(&body) {
        Ok(inquiry) => answer(&node, inquiry).await,
        Err(error) => Ok(bad_request(json!({ "error": error }))),
    }
}

/// Show which metrics the leader gathers
#[utoipa::path(
    get, path = "/debug/store", tag = "Debug", operation_id = "getSamples",
    responses(
        Hidden,
        (status = 200, description = "Their names, and how much is held.", body = Samples),
        (status = 503, description = "No leader answered, or too many queries are waiting."),
    ),
)]
async fn contents(State(node): State<Arc<Node>>) -> Result<Response, Refusal> {
    answer(&node, Inquiry::Store).await
}

fn inquiry(body: &[u8]) -> Result<Inquiry, String> {
    let object: Map<String, Value> = serde_json::from_slice(body)
        .map_err(|error| format!(r#"expected JSON such as {{"query":"sum(up)"}} ({error})"#))?;
    let field = |name: &str| {
        let mut given = object.iter().filter(|(_, value)| !value.is_null());
        given.find_map(|(key, value)| key.eq_ignore_ascii_case(name).then_some(value))
    };
    let text = |name| match field(name).map(Value::as_str) {
        Some(None) => Err(format!("{name} must be a string")),
        text => Ok((text.flatten().filter(|it| !it.trim().is_empty())).map(String::from)),
    };
    let milliseconds = |seconds: &Value| {
        let seconds = seconds.as_f64().filter(|it| it.abs() < 1e12);
        (seconds.map(|it| (it * 1000.0).round() as i64))
            .ok_or("nowUnixSeconds must be a number of seconds since 1970")
    };
    Ok(Inquiry::Value {
        query: text("query")?.ok_or("query is required")?,
        at: field("nowUnixSeconds").map(milliseconds).transpose()?,
        function: text("deployment")?,
    })
}

async fn answer(node: &Node, inquiry: Inquiry) -> Result<Response, Refusal> {
    node.catalog.complete().await?;
    match node.scaler.inquire(inquiry).await {
        Ok(answer) => Ok(Json(answer).into_response()),
        Err(InquiryError::Invalid(error)) => Ok(bad_request(json!({ "error": error }))),
        Err(InquiryError::NoValue(detail)) => {
            Ok(bad_request(json!({ "error": NO_VALUE, "detail": detail })))
        }
        Err(InquiryError::Failed(detail)) => Err(Refusal::new(Cause::Evaluation, detail)),
        Err(error @ InquiryError::Unavailable) => {
            let refusal = Refusal::new(Cause::NodeBusy, error.to_string());
            Err(refusal.with_retry_after(Duration::from_secs(1)))
        }
    }
}

fn bad_request(body: Value) -> Response {
    (StatusCode::BAD_REQUEST, Json(body)).into_response()
}

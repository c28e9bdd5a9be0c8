//! The gateway's own routes.

mod calls;
mod cluster;
mod dashboard;
mod data;
mod events;
mod health;
mod job_schedules;
pub(crate) mod jobs;
mod logs;
pub(crate) mod mcp;
mod metrics;
mod openapi;
mod scaling;
mod status;
mod stream;
mod workers;

use axum::extract::Query;
use axum::response::IntoResponse;
use http::Uri;
use serde::de::DeserializeOwned;
use slimgate_layers::adapt::App;
use slimgate_layers::{Inner, RouteTable};
use slimgate_mcp::Endpoint;
use slimgate_model::{Cause, Refusal, Request};
use tower::ServiceBuilder;
use tower_http::catch_panic::CatchPanicLayer;

pub(crate) use self::metrics::all_metrics;
use self::openapi::Routes;
pub(crate) use self::status::function_status;
pub(crate) use self::workers::minted_worker_token;
use crate::node::Node;

/// Every route: the `endpoint` label of the metrics, and the spelling that the router knows.
pub fn table() -> RouteTable {
    RouteTable::new([
        "/function/{name}/{*path}",
        "/async-function/{name}/{*path}",
        "/publish-event/{event}/{*path}",
        "/data/sets/{id}",
        "/data/sets",
        "/mcp/{function}",
        "/mcp",
        "/data/sets/{id}/incr",
        "/data/sets/{id}/incrby",
        "/data/sets/{id}/incrbyfloat",
        "/data/sets/{id}/decr",
        "/data/sets/{id}/decrby",
        "/data/hashsets/{id}",
        "/data/hashsets",
        "/data/files/{id}",
        "/data/files",
        "/async-function-callback/{name}/{id}/{status}",
        "/async-calls/{function}",
        "/async-calls/{function}/retry",
        "/async-calls/{function}/pause",
        "/async-calls/{function}/resume",
        "/async-calls/{function}/purge",
        "/async-calls/{function}/{id}",
        "/async-calls/{function}/{id}/result",
        "/async-calls/{function}/{id}/retry",
        "/job/{name}",
        "/job/{name}/{id}",
        "/job/{name}/{id}/logs",
        "/job-schedules/{name}",
        "/job-schedules/{name}/{id}",
        "/jobs/status",
        "/status-jobs",
        "/wake-function/{name}",
        "/wake-functions",
        "/status-function/{name}",
        "/status-function/{name}/scaling",
        "/status-function/{name}/logs",
        "/status-functions",
        "/status-functions-stream",
        "/internal/activity-events",
        "/tools",
        "/tools/{name}",
        "/.well-known/oauth-protected-resource/{*path}",
        "/debug/promql/eval",
        "/debug/store",
        "/ws",
        "/cluster",
        "/cluster/backup",
        "/cluster/restore",
        "/health",
        "/ready",
        "/serving",
        "/metrics",
        "/openapi.json",
        "/",
        "/dashboard/{file}",
    ])
}

/// Serves every request that is not a call to a function.
pub(crate) fn service(
    node: &Node,
    endpoint: &'static Endpoint,
    max_body_bytes: u64,
) -> impl Inner + use<> {
    let router = Routes::new()
        .merge(calls::router())
        .merge(cluster::router())
        .merge(dashboard::router())
        .merge(events::description())
        .merge(health::router())
        .merge(jobs::router())
        .merge(job_schedules::router())
        .merge(mcp::api::routes())
        .merge(logs::router())
        .merge(metrics::router())
        .merge(scaling::router())
        .merge(status::router())
        .merge(stream::router())
        .merge(workers::router())
        .map(|router| router.fallback(events::publish))
        .map(|router| router.with_state(std::sync::Arc::new(node.clone())))
        .merge(data::router(node.store.clone(), max_body_bytes))
        .finish()
        .method_not_allowed_fallback(async || {
            Refusal::new(
                Cause::MethodNotAllowed,
                "The route does not take this method.",
            )
        })
        .layer(CatchPanicLayer::custom(|_| {
            Refusal::new(
                Cause::Internal,
                "The gateway failed. Its log has the cause.",
            )
            .into_response()
        }))
        // Turns the handlers into services now, and not at each request.
        .with_state(());
    let table = std::sync::Arc::new(table());
    ServiceBuilder::new()
        .layer_fn(|others| mcp::Fork { endpoint, others })
        .map_request(move |request| respell(&table, request))
        .map_future(|future| -> slimgate_layers::Waiting { Box::pin(future) })
        .service(App(router))
}

/// For a stored body, which must not run as a page of the gateway's origin even if a browser shows it.
const INERT: [(&str, &str); 2] = [
    ("x-content-type-options", "nosniff"),
    ("content-security-policy", "default-src 'none'; sandbox"),
];

/// A request's query. axum's own extractor would refuse a bad one in plain text.
fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T, Refusal> {
    match Query::try_from_uri(uri) {
        Ok(query) => Ok(query.0),
        Err(error) => Err(Refusal::new(
            Cause::BadRequest,
            format!("{}.", error.body_text()),
        )),
    }
}

/// SlimFaas takes a route's words in any case, and a trailing slash. axum does not.
fn respell(table: &RouteTable, mut request: Request) -> Request {
    let path = request.uri().path();
    if (path.ends_with('/') || path.bytes().any(|byte| byte.is_ascii_uppercase()))
        && events::prefix_len(&request).is_none()
        && let Some(canonical) = table.canonical(path).filter(|canonical| canonical != path)
    {
        let query = request.uri().query().unwrap_or_default();
        if let Ok(uri) = Uri::try_from(format!("{canonical}?{query}")) {
            *request.uri_mut() = uri;
        }
    }
    request
}

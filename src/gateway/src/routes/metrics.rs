//! `/metrics`, in Prometheus's text format.

mod family;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use prometheus::TextEncoder;
use prometheus::proto::MetricFamily;
use slimgate_model::{Caller, Cause, Function, Refusal, Relay, Tags, Visibility, headers};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

pub(super) use self::family::Family;
use super::openapi::{Routes, routes};
use super::status::visible;
use crate::node::Node;

/// SlimFaas's names for two gauges, with endings that Prometheus keeps for other types.
const UNTYPED: [&str; 2] = [
    "slimdata_raft_member_count",
    "slimdata_process_cpu_seconds_total",
];

/// A page of many functions takes milliseconds. So it is written off the serving threads, for one
/// caller at a time.
static WRITING: Mutex<()> = Mutex::const_new(());

pub(super) fn router() -> Routes<Arc<Node>> {
    routes!(metrics)
}

/// Read the node's metrics
///
/// An outsider is shown only the series of public functions.
#[utoipa::path(
    get, path = "/metrics", tag = "Node", operation_id = "getMetrics",
    responses(
        (status = 200, description = "Prometheus's text format.", body = String),
        (status = 404, description = "The caller is an outsider, and came through a proxy."),
    ),
)]
async fn metrics(
    State(node): State<Arc<Node>>,
    caller: Caller,
    request: Request,
) -> Result<impl IntoResponse, Refusal> {
    // A scraper calls directly. What comes through a proxy comes from the internet.
    let is_relayed = (Tags::of(&request).peer).is_some_and(|it| it.relay != Relay::None);
    if is_relayed || request.headers().keys().any(headers::is_forwarding) {
        caller.must_see(Visibility::Private, "/metrics through a proxy")?;
    }
    let turn = WRITING.lock().await;
    let written = spawn_blocking(move || {
        let _turn = turn;
        page(&node, caller)
    });
    let failed = |error: &dyn ToString| Refusal::new(Cause::Internal, error.to_string());
    let text = written.await.map_err(|it| failed(&it))?;
    Ok((
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        text.map_err(|it| failed(&it))?,
    ))
}

fn page(node: &Node, caller: Caller) -> prometheus::Result<String> {
    let mut text = TextEncoder.encode_to_string(&gather(node, caller)?)?;
    for name in UNTYPED {
        let line = format!("TYPE {name} gauge");
        if let Some(at) = text.find(&line) {
            text.replace_range(at..at + line.len(), &format!("TYPE {name} untyped"));
        }
    }
    Ok(text)
}

/// Every metric, as an internal caller sees them.
pub(crate) fn all_metrics(node: &Node) -> Vec<MetricFamily> {
    let mut caller = *Tags::default().caller();
    caller.outside_because = None;
    gather(node, caller).unwrap_or_else(|error| {
        tracing::error!(%error, "cannot gather the metrics");
        Vec::new()
    })
}

fn gather(node: &Node, caller: Caller) -> prometheus::Result<Vec<MetricFamily>> {
    let is_shown = |name: &str| {
        let function = node.catalog.get(name);
        caller.sees(function.map_or(Visibility::Private, |it| it.workload().spec.visibility))
    };
    let mut families = node.registry.gather();
    families.retain_mut(|family| {
        family.mut_metric().retain(|series| {
            let mut labels = series.get_label().iter();
            labels.all(|it| it.name() != "function" || is_shown(it.value()))
        });
        !family.get_metric().is_empty()
    });
    families.extend(
        node.mcp
            .get()
            .into_iter()
            .flat_map(|it| it.metrics(&caller)),
    );
    families.extend(node.events.metrics(is_shown));
    families.extend(node.scaler.metrics(is_shown)?);
    let read = [
        of_functions(&visible(&node.catalog, caller).collect::<Vec<_>>()),
        super::calls::metrics::gather(node, caller),
        super::jobs::metrics::gather(node, caller),
    ];
    families.extend(read.into_iter().flatten().filter_map(Family::finish));
    Ok(families)
}

type Gauge = (&'static str, &'static str, fn(&Function) -> usize);

const GAUGES: [Gauge; 5] = [
    (
        "slimgate_function_open_calls",
        "Calls that are waiting or being served.",
        Function::open_calls,
    ),
    (
        "slimgate_function_open_sync_calls",
        "Sync calls that are waiting or being served.",
        Function::sync_calls,
    ),
    (
        "slimgate_function_waiting_calls",
        "Calls that are waiting for a replica.",
        Function::waiting_calls,
    ),
    (
        "slimfaas_autoscaler_ready_replicas",
        "Replicas that can take calls.",
        Function::ready_replicas,
    ),
    (
        "slimfaas_autoscaler_current_replicas",
        "Replicas that are asked for.",
        |it| it.workload().requested(),
    ),
];

/// Read from the functions' own counters at each scrape, so that a call looks up no label and a
/// private function can be left out.
fn of_functions(functions: &[Arc<Function>]) -> Vec<Family> {
    let mut gauges = GAUGES.map(|(name, help, _)| Family::gauge(name, help));
    let mut calls = Family::counter(
        "slimgate_function_calls_total",
        "Calls, by the status of their answer.",
    );
    for function in functions {
        let label = ("function", function.name().as_str());
        for (gauge, (_, _, read)) in gauges.iter_mut().zip(GAUGES) {
            gauge.add(&[label], read(function) as f64);
        }
        for (code, count) in function.answers().iter() {
            calls.add(&[("code", &code.to_string()), label], count as f64);
        }
    }
    gauges.into_iter().chain([calls]).collect()
}

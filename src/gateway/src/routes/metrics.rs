//! `/metrics`, in Prometheus's text format.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use prometheus::proto::MetricFamily;
use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};
use slimgate_model::{Caller, Cause, Function, Refusal, Relay, Tags, Visibility, headers};

use super::openapi::{Routes, routes};
use super::status::visible;
use crate::node::Node;

/// SlimFaas's names for two gauges, with endings that Prometheus keeps for other types.
const UNTYPED: [&str; 2] = [
    "slimdata_raft_member_count",
    "slimdata_process_cpu_seconds_total",
];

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
    let text = gather(&node, caller).and_then(|families| TextEncoder.encode_to_string(&families));
    let mut text = text.map_err(|error| Refusal::new(Cause::Internal, error.to_string()))?;
    for name in UNTYPED {
        text = text.replacen(
            &format!("TYPE {name} gauge"),
            &format!("TYPE {name} untyped"),
            1,
        );
    }
    Ok((
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        text,
    ))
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
    families.extend(of_functions(
        &visible(&node.catalog, caller).collect::<Vec<_>>(),
    )?);
    families.extend(
        node.mcp
            .get()
            .into_iter()
            .flat_map(|it| it.metrics(&caller)),
    );
    families.extend(node.events.metrics(is_shown));
    families.extend(node.scaler.metrics(is_shown)?);
    families.extend(super::calls::metrics::gather(node, caller)?);
    families.extend(super::jobs::metrics::gather(node, caller)?);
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
fn of_functions(functions: &[Arc<Function>]) -> prometheus::Result<Vec<MetricFamily>> {
    let registry = Registry::new();
    for (name, help, read) in GAUGES {
        let gauge = IntGaugeVec::new(Opts::new(name, help), &["function"])?;
        for function in functions {
            gauge
                .with_label_values(&[function.name().as_str()])
                .set(read(function) as i64);
        }
        registry.register(Box::new(gauge))?;
    }
    let options = Opts::new(
        "slimgate_function_calls_total",
        "Calls, by the status of their answer.",
    );
    let calls = IntCounterVec::new(options, &["function", "code"])?;
    for function in functions {
        for (code, count) in function.answers().iter() {
            calls
                .with_label_values(&[function.name().as_str(), &code.to_string()])
                .inc_by(count);
        }
    }
    registry.register(Box::new(calls))?;
    Ok(registry.gather())
}

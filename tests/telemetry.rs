//! Export by OTLP, and the access log.

mod access_log;
mod delivery;
mod official;
mod traces;

use std::sync::{Arc, Mutex};

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, Uri};
use http_body_util::{BodyExt, Full};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::LogRecord;
use opentelemetry_proto::tonic::metrics::v1::Metric;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use tokio_rustls::TlsAcceptor;

use crate::support::{Call, ClosedPort, Setup, Upstream, eventually, wait_for};

/// The id of the span that a test's caller says that it is in.
const CALLER: u64 = 0xca11e4;

/// Makes a call part of the trace with this id.
pub(crate) fn in_trace(call: Call, trace: u128) -> Call {
    call.header("traceparent", &format!("00-{trace:032x}-{CALLER:016x}-01"))
}

/// The settings that send spans and log records to `url` without delay.
pub(crate) fn settings(url: &str) -> [(&'static str, &str); 5] {
    [
        ("OpenTelemetry__Enable", "true"),
        ("OpenTelemetry__Endpoint", url),
        ("OTEL_BSP_SCHEDULE_DELAY", "10"),
        ("OTEL_BLRP_SCHEDULE_DELAY", "10"),
        ("SlimGate__ShutdownDelayMilliseconds", "0"),
    ]
}

pub(crate) fn exporting(setup: Setup, url: &str) -> Setup {
    (settings(url).into_iter()).fold(setup, |setup, (name, value)| setup.setting(name, value))
}

/// An OTLP receiver, over gRPC and HTTP.
pub(crate) struct Collector {
    pub(crate) server: Upstream,
    /// Each message, with the path that it came to.
    messages: Arc<Mutex<Vec<(String, Bytes)>>>,
}

impl Collector {
    pub(crate) fn new() -> Self {
        Self::on(ClosedPort::new(), None)
    }

    fn on(port: ClosedPort, tls: Option<TlsAcceptor>) -> Self {
        let messages = Arc::<Mutex<Vec<_>>>::default();
        let kept = messages.clone();
        let handler = async move |uri: Uri, body: Bytes| {
            let is_grpc = uri.path().ends_with("/Export");
            let message = body.slice(if is_grpc { 5 } else { 0 }..);
            kept.lock().unwrap().push((uri.path().to_owned(), message));
            let ok = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
            let empty = Full::new(Bytes::from_static(&[0; 5]));
            match is_grpc {
                true => Body::new(empty.with_trailers(async { Some(Ok(ok)) })),
                false => Body::empty(),
            }
        };
        let server = Upstream::on(port, tls, handler);
        Self { server, messages }
    }

    fn requests<M: Message + Default>(&self, signal: &str) -> impl Iterator<Item = M> + use<M> {
        let mut messages = self.messages.lock().unwrap().clone();
        messages.retain(|(path, _)| path.contains(signal));
        messages.into_iter().map(|it| M::decode(it.1).unwrap())
    }

    /// Every span so far, with the attributes of its node added to its own.
    pub(crate) fn spans(&self) -> Vec<Span> {
        let requests = self.requests::<ExportTraceServiceRequest>("trace");
        let mut all = Vec::new();
        for node in requests.flat_map(|it| it.resource_spans) {
            let resource = node.resource.unwrap();
            for mut span in node.scope_spans.into_iter().flat_map(|it| it.spans) {
                span.attributes.extend(resource.attributes.clone());
                all.push(span);
            }
        }
        all
    }

    fn logs(&self) -> Vec<LogRecord> {
        let requests = self.requests::<ExportLogsServiceRequest>("logs");
        let scopes = (requests.flat_map(|it| it.resource_logs)).flat_map(|it| it.scope_logs);
        scopes.flat_map(|it| it.log_records).collect()
    }

    fn metrics(&self) -> Vec<Metric> {
        let requests = self.requests::<ExportMetricsServiceRequest>("metrics");
        let scopes = (requests.flat_map(|it| it.resource_metrics)).flat_map(|it| it.scope_metrics);
        scopes.flat_map(|it| it.metrics).collect()
    }

    /// Waits for the first span of this name.
    pub(crate) async fn span(&self, name: &str) -> Span {
        let named = async || self.spans().into_iter().find(|it| it.name == name);
        wait_for(name, named).await
    }

    /// Waits until a trace's spans form exactly this [`outline`] beneath the caller's.
    pub(crate) async fn until_trace(&self, trace: u128, expected: &[&str]) {
        let mut shown = Vec::new();
        eventually(&expected.join("\n"), async || {
            let mut spans = self.spans();
            spans.retain(|it| it.trace_id == trace.to_be_bytes());
            let lines = outline(&spans, &CALLER.to_be_bytes());
            if lines != shown {
                eprintln!("{} spans: {lines:#?}", spans.len());
                shown = lines;
            }
            shown == expected && spans.len() == expected.len()
        })
        .await;
    }
}

/// The spans beneath `parent` by name, with their children indented and `!` after one that failed.
fn outline(spans: &[Span], parent: &[u8]) -> Vec<String> {
    let branch = |span: &Span| {
        let mark = if span.status.is_some() { "!" } else { "" };
        let below = outline(spans, &span.span_id).into_iter();
        let mut lines = vec![format!("{}{mark}", span.name)];
        lines.extend(below.map(|line| format!("  {line}")));
        lines
    };
    let children = spans.iter().filter(|it| it.parent_span_id == parent);
    let mut branches: Vec<_> = children.map(branch).collect();
    branches.sort();
    branches.concat()
}

/// An attribute as text, which is empty if there is none.
pub(crate) fn attribute(attributes: &[KeyValue], key: &str) -> String {
    let found = attributes.iter().find(|it| it.key == key);
    match found.and_then(|it| it.value.clone()?.value) {
        Some(any_value::Value::StringValue(text)) => text,
        Some(any_value::Value::IntValue(number)) => number.to_string(),
        Some(any_value::Value::BoolValue(flag)) => flag.to_string(),
        _ => String::new(),
    }
}

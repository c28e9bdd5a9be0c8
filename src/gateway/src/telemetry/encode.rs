//! Spans, log records and Prometheus's metrics as OTLP messages.

use std::collections::BTreeMap;
use std::time::SystemTime;

use bytes::Bytes;
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::metrics::v1 as metrics;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1 as trace;
use prometheus::proto::{Metric, MetricFamily, MetricType};
use prost::Message;
use slimgate_model::trace::{Record, SpanKind, Value};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The node, as the operator's attributes describe it and else as it knows itself.
pub(super) fn resource(given: &BTreeMap<String, String>) -> Resource {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    // Without one, the series of a cluster's nodes would overwrite each other.
    let instance = format!("{:032x}", fastrand::u128(..));
    let mut all = BTreeMap::from([
        ("host.name", host.trim()),
        ("service.instance.id", &instance),
        ("service.name", "slimgate"),
        ("service.version", VERSION),
    ]);
    all.extend(given.iter().map(|(key, value)| (&**key, &**value)));
    all.retain(|_, value| !value.is_empty());
    Resource {
        attributes: (all.into_iter().map(|(key, it)| attribute(key, it))).collect(),
        ..Default::default()
    }
}

pub(super) fn any_value(value: impl Into<Value>) -> Option<AnyValue> {
    let value = Some(match value.into() {
        Value::Text(text) => any_value::Value::StringValue(text),
        Value::Number(number) => any_value::Value::IntValue(number),
        Value::Flag(flag) => any_value::Value::BoolValue(flag),
    });
    Some(AnyValue { value })
}

pub(super) fn attribute(key: &str, value: impl Into<Value>) -> KeyValue {
    KeyValue {
        key: key.into(),
        value: any_value(value),
        ..Default::default()
    }
}

pub(super) fn nanoseconds(time: SystemTime) -> u64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH);
    since.unwrap_or_default().as_nanos() as u64
}

fn scope() -> Option<InstrumentationScope> {
    Some(InstrumentationScope {
        name: "slimgate".into(),
        version: VERSION.into(),
        ..Default::default()
    })
}

pub(super) fn traces(resource: &Resource, batch: Vec<Record>) -> Bytes {
    let resource_spans = vec![trace::ResourceSpans {
        resource: Some(resource.clone()),
        scope_spans: vec![trace::ScopeSpans {
            scope: scope(),
            spans: batch.into_iter().filter_map(span).collect(),
            ..Default::default()
        }],
        ..Default::default()
    }];
    let request = ExportTraceServiceRequest { resource_spans };
    request.encode_to_vec().into()
}

fn span(record: Record) -> Option<trace::Span> {
    use trace::SpanFlags::{ContextHasIsRemoteMask, ContextIsRemoteMask};
    use trace::span::SpanKind as Kind;
    let end = record.start + record.duration();
    let context = record.context?;
    let kind = match record.kind {
        SpanKind::Internal => Kind::Internal,
        SpanKind::Server => Kind::Server,
        SpanKind::Client => Kind::Client,
        SpanKind::Producer => Kind::Producer,
        SpanKind::Consumer => Kind::Consumer,
    };
    let remote = u32::from(record.has_remote_parent) * ContextIsRemoteMask as u32;
    let attributes = record.attributes.into_iter();
    Some(trace::Span {
        trace_id: context.trace_id.to_be_bytes().into(),
        span_id: context.span_id.to_be_bytes().into(),
        parent_span_id: (record.parent).map_or_else(Vec::new, |id| id.to_be_bytes().into()),
        flags: u32::from(context.is_sampled) | ContextHasIsRemoteMask as u32 | remote,
        trace_state: context.state,
        name: record.name,
        kind: kind.into(),
        start_time_unix_nano: nanoseconds(record.start),
        end_time_unix_nano: nanoseconds(end),
        attributes: attributes.map(|(key, it)| attribute(key, it)).collect(),
        status: record.failure.map(|message| trace::Status {
            message,
            code: trace::status::StatusCode::Error.into(),
        }),
        ..Default::default()
    })
}

pub(super) fn logs(resource: &Resource, log_records: Vec<LogRecord>) -> Bytes {
    let resource_logs = vec![ResourceLogs {
        resource: Some(resource.clone()),
        scope_logs: vec![ScopeLogs {
            scope: scope(),
            log_records,
            ..Default::default()
        }],
        ..Default::default()
    }];
    let request = ExportLogsServiceRequest { resource_logs };
    request.encode_to_vec().into()
}

/// The names stay as they are on `/metrics`, so that one dashboard serves both ways.
pub(super) fn metrics(resource: &Resource, families: &[MetricFamily], start: SystemTime) -> Bytes {
    let times = (nanoseconds(start), nanoseconds(SystemTime::now()));
    let resource_metrics = vec![metrics::ResourceMetrics {
        resource: Some(resource.clone()),
        scope_metrics: vec![metrics::ScopeMetrics {
            scope: scope(),
            metrics: families.iter().map(|it| metric(it, times)).collect(),
            ..Default::default()
        }],
        ..Default::default()
    }];
    let request = ExportMetricsServiceRequest { resource_metrics };
    request.encode_to_vec().into()
}

fn metric(family: &MetricFamily, times: (u64, u64)) -> metrics::Metric {
    use metrics::metric::Data;
    let series = || family.get_metric().iter();
    let numbers = |read: fn(&Metric) -> f64| {
        let point = |it| metrics::NumberDataPoint {
            attributes: labels(it),
            start_time_unix_nano: times.0,
            time_unix_nano: times.1,
            value: Some(metrics::number_data_point::Value::AsDouble(read(it))),
            ..Default::default()
        };
        series().map(point).collect()
    };
    let aggregation_temporality = metrics::AggregationTemporality::Cumulative.into();
    let data = match family.get_field_type() {
        MetricType::COUNTER => Data::Sum(metrics::Sum {
            data_points: numbers(|it| it.get_counter().get_value()),
            aggregation_temporality,
            is_monotonic: true,
        }),
        MetricType::HISTOGRAM => Data::Histogram(metrics::Histogram {
            data_points: series().map(|it| histogram(it, times)).collect(),
            aggregation_temporality,
        }),
        // The prometheus crate makes no other kind.
        _ => Data::Gauge(metrics::Gauge {
            data_points: numbers(|it| it.get_gauge().get_value()),
        }),
    };
    metrics::Metric {
        name: family.name().into(),
        description: family.help().into(),
        data: Some(data),
        ..Default::default()
    }
}

/// Prometheus's buckets each include those below. OTLP's do not, and it has one for the rest.
fn histogram(series: &Metric, times: (u64, u64)) -> metrics::HistogramDataPoint {
    let histogram = series.get_histogram();
    let (buckets, count) = (histogram.get_bucket(), histogram.get_sample_count());
    let totals = buckets.iter().map(|it| it.cumulative_count());
    let mut below = 0;
    let own = |total: u64| total.saturating_sub(std::mem::replace(&mut below, total));
    metrics::HistogramDataPoint {
        attributes: labels(series),
        start_time_unix_nano: times.0,
        time_unix_nano: times.1,
        count,
        sum: Some(histogram.get_sample_sum()),
        bucket_counts: totals.chain([count]).map(own).collect(),
        explicit_bounds: buckets.iter().map(|it| it.upper_bound()).collect(),
        ..Default::default()
    }
}

fn labels(series: &Metric) -> Vec<KeyValue> {
    let labels = series.get_label().iter();
    labels.map(|it| attribute(it.name(), it.value())).collect()
}

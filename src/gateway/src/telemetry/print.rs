//! What goes to standard output, as one JSON object a line: the access log and the console exporter.

use std::io::{self, BufWriter, Write};

use prometheus::TextEncoder;
use prometheus::proto::MetricFamily;
use serde_json::{Map, Value as Json, json};
use slimgate_model::trace::{Record, Value};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::export::Losses;
use super::queue::Queue;

/// A pipe keeps a write of this size whole, so the log on standard error cannot cut into a line.
const PIPE_BUF: usize = 4096;
/// What nginx logs for a caller who left before the answer.
const CALLER_LEFT: u16 = 499;

/// The access log's fields, and the attributes of a request's span that fill them.
const FIELDS: [(&str, &str); 13] = [
    ("client", "client.address"),
    ("method", "http.request.method"),
    ("method", "http.request.method_original"),
    ("host", "server.address"),
    ("path", "url.path"),
    ("protocol", "network.protocol.version"),
    ("status", "http.response.status_code"),
    ("bytes", "http.response.body.size"),
    ("function", "faas.invoked_name"),
    ("cold_start", "faas.coldstart"),
    ("refusal", "slimgate.refusal"),
    ("user_agent", "user_agent.original"),
    ("request_id", "slimgate.request.id"),
];

pub(super) fn access(record: &Record) -> String {
    let mut line = timed(record);
    (line["status"], line["bytes"]) = (CALLER_LEFT.into(), 0.into());
    for (field, key) in FIELDS {
        if let Some(value) = record.get(key) {
            line[field] = to_json(value);
        }
    }
    format!("{line}\n")
}

pub(super) fn span(record: &Record) -> String {
    let mut line = timed(record);
    let attributes = record.attributes.iter();
    let attributes: Map<_, _> =
        (attributes.map(|(key, it)| ((*key).into(), to_json(it)))).collect();
    line["span"] = record.name.as_str().into();
    line["kind"] = format!("{:?}", record.kind).into();
    line["span_id"] = json!((record.context.as_ref()).map(|it| format!("{:016x}", it.span_id)));
    line["parent_id"] = json!(record.parent.map(|id| format!("{id:016x}")));
    line["error"] = json!(record.failure);
    line["attributes"] = attributes.into();
    format!("{line}\n")
}

pub(super) fn metric(family: &MetricFamily) -> String {
    let text = TextEncoder.encode_to_string(std::slice::from_ref(family));
    let text = text.unwrap_or_default();
    let samples: Vec<_> = text.lines().filter(|it| !it.starts_with('#')).collect();
    let time = format!("{:.3}", jiff::Timestamp::now());
    let line = json!({ "timestamp": time, "metric": family.name(), "samples": samples });
    format!("{line}\n")
}

fn timed(record: &Record) -> Json {
    let start = jiff::Timestamp::try_from(record.start).unwrap_or_default();
    let mut line = json!({
        "timestamp": format!("{start:.3}"),
        "duration_ms": record.duration().as_micros() as f64 / 1000.0,
    });
    if let Some(context) = &record.context {
        line["trace_id"] = format!("{:032x}", context.trace_id).into();
    }
    line
}

fn to_json(value: &Value) -> Json {
    match value {
        Value::Text(text) => text.as_str().into(),
        Value::Number(number) => (*number).into(),
        Value::Flag(flag) => (*flag).into(),
    }
}

/// Writes the lines until `stop` has emptied the queue. While a write blocks, the queue overflows.
pub(super) async fn run(lines: &Queue<String>, losses: &mut Losses, stop: &CancellationToken) {
    while let Some(batch) = lines.next_batch(stop).await {
        let count = batch.len();
        let written = spawn_blocking(move || {
            let mut out = BufWriter::with_capacity(PIPE_BUF, io::stdout().lock());
            (batch.iter()).try_for_each(|line| out.write_all(line.as_bytes()))?;
            out.flush()
        });
        match written.await.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(()) => losses.warn_of_news(),
            Err(error) => {
                losses.add(count);
                losses.warn(&error.to_string());
            }
        }
    }
}

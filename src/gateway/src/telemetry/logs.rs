//! The log's lines, as OTLP's records.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::SystemTime;

use opentelemetry_proto::tonic::logs::v1::{LogRecord, SeverityNumber};
use slimgate_model::trace::{Span, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use super::encode::{any_value, attribute, nanoseconds};
use super::queue::Queue;

/// Queues every line that passes the log's levels.
#[derive(Clone)]
pub(crate) struct LogLayer(pub(super) Arc<Queue<LogRecord>>);

impl<S: Subscriber> Layer<S> for LogLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (about, now) = (event.metadata(), nanoseconds(SystemTime::now()));
        let severity = match *about.level() {
            Level::TRACE => SeverityNumber::Trace,
            Level::DEBUG => SeverityNumber::Debug,
            Level::INFO => SeverityNumber::Info,
            Level::WARN => SeverityNumber::Warn,
            Level::ERROR => SeverityNumber::Error,
        };
        let mut record = LogRecord {
            time_unix_nano: now,
            observed_time_unix_nano: now,
            severity_number: severity.into(),
            severity_text: about.level().as_str().into(),
            attributes: vec![attribute("target", about.target())],
            ..Default::default()
        };
        if let Some(context) = Span::current().context() {
            record.trace_id = context.trace_id.to_be_bytes().into();
            record.span_id = context.span_id.to_be_bytes().into();
            record.flags = context.is_sampled.into();
        }
        event.record(&mut Fields(&mut record));
        self.0.push(record);
    }
}

struct Fields<'a>(&'a mut LogRecord);

impl Fields<'_> {
    fn add(&mut self, field: &Field, value: impl Into<Value>) {
        match field.name() {
            "message" => self.0.body = any_value(value),
            name => self.0.attributes.push(attribute(name, value)),
        }
    }
}

impl Visit for Fields<'_> {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.add(field, format_args!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        match i64::try_from(value) {
            Ok(value) => self.add(field, value),
            Err(_) => self.record_debug(field, &value),
        }
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, value);
    }
}

//! Which requests are traced, and where their spans go.

use std::sync::Arc;

use slimgate_model::trace::{Record, Recorder, SpanKind};

use super::print;
use super::queue::Queue;
use crate::settings::telemetry::Telemetry;

/// W3C Trace Context asks that this many of a trace id's lowest bits are random.
const RANDOM_BITS: u32 = 56;

pub(super) struct Spans {
    /// False if spans are only for the access log.
    pub(super) is_tracing: bool,
    pub(super) settings: Telemetry,
    pub(super) exported: Option<Arc<Queue<Record>>>,
    pub(super) lines: Arc<Queue<String>>,
}

impl Recorder for Spans {
    fn traces(&self, path: &str) -> bool {
        let is_under = |prefix: &String| {
            (path.get(..prefix.len())).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
        };
        self.is_tracing && !self.settings.excluded_paths.iter().any(is_under)
    }

    /// By the id, so that every node decides alike.
    fn samples(&self, trace_id: u128, parent: Option<bool>) -> bool {
        let (sampler, range) = (self.settings.sampler, 1_u64 << RANDOM_BITS);
        let is_drawn = (trace_id as u64 % range) < (sampler.ratio * range as f64) as u64;
        (parent.filter(|_| sampler.follows_parent)).unwrap_or(is_drawn)
    }

    fn wants_every_request(&self) -> bool {
        self.settings.access_log
    }

    fn take(&self, record: Record) {
        if self.settings.access_log && record.kind == SpanKind::Server {
            self.lines.push(print::access(&record));
        }
        if record.context.as_ref().is_some_and(|it| it.is_sampled) {
            if self.settings.traces.is_printed {
                self.lines.push(print::span(&record));
            }
            if let Some(queue) = &self.exported {
                queue.push(record);
            }
        }
    }
}

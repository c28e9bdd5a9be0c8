//! Counts, times and traces the calls of each tool.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts};
use slimgate_model::trace::{Span, SpanKind};

/// How many tools have labels of their own, of one function and of all.
const MAX_TOOLS: usize = 500;
const MAX_TOOLS_IN_ALL: usize = 2000;
/// The label of every further tool, and of a name that no list has. No tool can be named so.
pub(crate) const OTHER: &str = "(other)";

const OUTCOMES: [&str; 3] = ["ok", "error", "cancelled"];

pub(crate) struct Metrics {
    calls: IntCounterVec,
    duration: HistogramVec,
    meters: Mutex<HashMap<String, HashMap<String, Arc<Meter>>>>,
}

/// The series of one tool. Keep it, so that a call looks up no label.
pub(crate) struct Meter {
    function: String,
    calls: [IntCounter; OUTCOMES.len()],
    duration: Histogram,
}

impl Metrics {
    pub(crate) fn new() -> prometheus::Result<Self> {
        let labels = ["function", "tool", "outcome"];
        let calls = Opts::new(
            "slimgate_mcp_tool_calls_total",
            "Tool calls that have ended.",
        );
        let help = "Time from a tool call to its result.";
        let duration = HistogramOpts::new("slimgate_mcp_tool_call_duration_seconds", help)
            .buckets(prometheus::exponential_buckets(0.001, 3.0, 11)?);
        Ok(Self {
            calls: IntCounterVec::new(calls, &labels)?,
            duration: HistogramVec::new(duration, &labels[..2])?,
            meters: Mutex::default(),
        })
    }

    /// The meter of a tool that has labels already.
    pub(crate) fn known(&self, function: &str, tool: &str) -> Option<Arc<Meter>> {
        self.meters.lock().get(function)?.get(tool).cloned()
    }

    pub(crate) fn meter(&self, function: &str, tool: &str) -> Arc<Meter> {
        if let Some(meter) = self.known(function, tool) {
            return meter;
        }
        let mut meters = self.meters.lock();
        let in_all: usize = meters.values().map(HashMap::len).sum();
        let tools = meters.entry(function.to_owned()).or_default();
        let has_room = tools.len() < MAX_TOOLS && in_all < MAX_TOOLS_IN_ALL && tool.len() <= 128;
        let tool = if has_room { tool } else { OTHER };
        let new = || Meter {
            function: function.to_owned(),
            calls: OUTCOMES.map(|it| self.calls.with_label_values(&[function, tool, it])),
            duration: self.duration.with_label_values(&[function, tool]),
        };
        (tools.entry(tool.to_owned()).or_insert_with(|| new().into())).clone()
    }

    /// The series of the functions that are shown.
    pub(crate) fn gather(&self, is_shown: impl Fn(&str) -> bool) -> Vec<MetricFamily> {
        let mut families = [self.calls.collect(), self.duration.collect()].concat();
        families.retain_mut(|family| {
            family.mut_metric().retain(|series| {
                let mut labels = series.get_label().iter();
                labels.any(|it| it.name() == "function" && is_shown(it.value()))
            });
            !family.get_metric().is_empty()
        });
        families
    }
}

/// One call, which is recorded when this is dropped: as cancelled, unless it has ended.
pub(crate) struct Tally {
    pub(crate) meter: Arc<Meter>,
    started: Instant,
    outcome: usize,
    pub(crate) span: Span,
}

impl Meter {
    pub(crate) fn begin(self: &Arc<Self>, parent: &Span, tool: &str) -> Tally {
        let span = parent.child(SpanKind::Internal, format_args!("tools/call {tool:.128}"));
        if span.is_on() {
            span.set("mcp.method.name", "tools/call");
            span.set("gen_ai.operation.name", "execute_tool");
            span.set("gen_ai.tool.name", tool);
            span.set("faas.invoked_name", &*self.function);
        }
        Tally {
            meter: self.clone(),
            started: Instant::now(),
            outcome: 2,
            span,
        }
    }
}

impl Tally {
    pub(crate) fn end(&mut self, is_error: bool) {
        self.outcome = is_error.into();
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.meter.calls[self.outcome].inc();
        (self.meter.duration).observe(self.started.elapsed().as_secs_f64());
        if let Some(kind) = [None, Some("tool_error"), Some("cancelled")][self.outcome] {
            self.span.fail(kind, "");
        }
    }
}

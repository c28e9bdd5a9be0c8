//! Spans: the timed steps of a request's trace.
//!
//! A request's [`Tags`](crate::Tags) hold the span that it is in. Where nothing is traced that is
//! [`Span::OFF`], on which every method is one branch, so callers need no test of their own:
//!
//! ```
//! use slimgate_model::trace::SpanKind;
//! use slimgate_model::{Request, Tags};
//!
//! fn step(outer: &Request, inner: &mut Request, tool: &str) {
//!     let name = format_args!("tools/call {tool}");
//!     let span = Tags::of(outer).span.child(SpanKind::Internal, name);
//!     span.set("gen_ai.tool.name", tool);
//!     // The stack's spans become its children, and a function is told of the trace.
//!     Tags::of_mut(inner).span = span;
//! }
//! ```

mod context;
mod record;

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::SystemTime;

use http::HeaderMap;
use parking_lot::Mutex;

pub use self::context::TraceContext;
pub use self::record::{Record, SpanKind, Value};
use crate::Refusal;

tokio::task_local! {
    static CURRENT: Span;
}

/// Chooses the requests that are traced, and takes their spans.
pub trait Recorder: Send + Sync + 'static {
    /// Whether a request for `path` takes part in a trace.
    fn traces(&self, path: &str) -> bool;

    /// Whether the trace's spans are wanted. `parent` is the caller's own choice, if it made one.
    fn samples(&self, trace_id: u128, parent: Option<bool>) -> bool;

    /// Whether every [`SpanKind::Server`] span is wanted, traced or not, as for an access log.
    fn wants_every_request(&self) -> bool;

    /// Takes a span that has ended. It must not block.
    fn take(&self, record: Record);
}

/// Starts the first span that a request has on this node. The default one is off.
#[derive(Clone, Default)]
pub struct Tracer(Option<Arc<dyn Recorder>>);

impl Tracer {
    /// A tracer whose spans go to `recorder`.
    pub fn new(recorder: impl Recorder) -> Self {
        Self(Some(Arc::new(recorder)))
    }

    /// Whether it can start a span.
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// A span in the trace that the request's `traceparent` names, or else in a new trace.
    pub fn start<B>(&self, request: &http::Request<B>, kind: SpanKind, name: impl Display) -> Span {
        let Some(recorder) = &self.0 else {
            return Span::OFF;
        };
        let is_wanted = kind == SpanKind::Server && recorder.wants_every_request();
        if !recorder.traces(request.uri().path()) {
            return match is_wanted {
                true => Span::new(recorder, None, Some(Record::new(kind, name, None))),
                false => Span::OFF,
            };
        }
        let parent = TraceContext::read(request.headers());
        let mut context = (parent.as_ref()).map_or_else(TraceContext::root, TraceContext::child);
        let choice = parent.as_ref().map(|it| it.is_sampled);
        context.is_sampled = recorder.samples(context.trace_id, choice);
        let record = (is_wanted || context.is_sampled).then(|| Record {
            has_remote_parent: parent.is_some(),
            ..Record::new(kind, name, parent.map(|it| it.span_id))
        });
        Span::new(recorder, Some(context), record)
    }
}

/// A handle on a span, which is recorded when its last handle is dropped.
#[derive(Clone, Default)]
pub struct Span(Option<Arc<Open>>);

struct Open {
    recorder: Arc<dyn Recorder>,
    /// `None` for a request that is only logged.
    context: Option<TraceContext>,
    /// `None` for a span that only passes its context on.
    record: Mutex<Option<Record>>,
}

impl Span {
    /// The span of a request that is not traced.
    pub const OFF: Self = Self(None);

    fn new(
        recorder: &Arc<dyn Recorder>,
        context: Option<TraceContext>,
        record: Option<Record>,
    ) -> Self {
        Self(Some(Arc::new(Open {
            recorder: recorder.clone(),
            context,
            record: Mutex::new(record),
        })))
    }

    /// The span whose [`scope`](Self::scope) is being polled.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Runs `future` so that what it logs is tied to this span.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), future)
    }

    /// Whether it is anything but [`Span::OFF`]. Ask before working out a costly attribute.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Its place in a trace.
    #[inline]
    pub fn context(&self) -> Option<&TraceContext> {
        self.0.as_ref()?.context.as_ref()
    }

    /// Starts a span within this one. Its name must be one of few, so it holds no id or raw path.
    #[must_use]
    pub fn child(&self, kind: SpanKind, name: impl Display) -> Self {
        let Some((open, parent)) = self.0.as_ref().zip(self.context()) else {
            return Self::OFF;
        };
        let record = (parent.is_sampled).then(|| Record::new(kind, name, Some(parent.span_id)));
        Self::new(&open.recorder, Some(parent.child()), record)
    }

    /// Sets an attribute, which must hold no secret. Long text is cut.
    pub fn set(&self, key: &'static str, value: impl Into<Value>) {
        self.edit(|record| record.set(key, value));
    }

    /// Marks the span as failed. `kind` is its `error.type`, one of few; `why` may be empty.
    pub fn fail(&self, kind: impl Display, why: &str) {
        self.edit(|record| record.fail(kind, why));
    }

    /// Marks the span as failed by a refusal of the gateway's.
    pub fn refused(&self, refusal: &Refusal) {
        let why = refusal.note().unwrap_or(refusal.detail());
        self.fail(format_args!("{:?}", refusal.cause()), why);
    }

    /// Marks the span as the `send` or `process` of a message for a queue or an event.
    pub fn set_messaging(&self, operation: &str, destination: &str) {
        self.edit(|record| {
            record.set("messaging.system", "slimgate");
            record.set("messaging.operation.name", operation);
            record.set("messaging.operation.type", operation);
            record.set("messaging.destination.name", destination);
        });
    }

    /// Fixes the span's end as now, though handles on it remain. A later call moves it.
    pub fn end(&self) {
        self.edit(|record| record.end = Some(SystemTime::now()));
    }

    /// Changes what will be recorded, if anything will.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Record) -> T) -> Option<T> {
        self.0.as_ref()?.record.lock().as_mut().map(change)
    }

    /// Leaves the span out of its trace. It must have no children.
    pub fn discard(&self) {
        if let Some(open) = &self.0 {
            *open.record.lock() = None;
        }
    }

    /// Names this span as the parent in the headers of an outgoing request. The stack does so
    /// itself for a call to a function.
    pub fn propagate(&self, headers: &mut HeaderMap) {
        if let Some(context) = self.context() {
            context.write(headers);
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if let Some(mut record) = self.record.get_mut().take() {
            record.context = self.context.take();
            record.end.get_or_insert_with(SystemTime::now);
            self.recorder.take(record);
        }
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Span").field(&self.context()).finish()
    }
}

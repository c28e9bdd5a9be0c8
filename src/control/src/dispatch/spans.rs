//! A try's part in its call's trace. The stored `traceparent` header joins the two, so it holds on
//! any node and across restarts.

use std::time::{Duration, SystemTime};

use slimgate_model::trace::{Span, SpanKind};
use slimgate_model::{Function, Refusal, Request, Tags};
use slimgate_store::calls::{Ending, Status};

use super::Shared;

/// The spans of one try. They are recorded when it is dropped.
#[derive(Default)]
pub(super) struct Spans {
    process: Span,
    wait: Span,
    wake: Span,
}

impl Spans {
    /// Puts `request` in its try's span. `delay` is what its caller asked for, in milliseconds.
    pub(super) fn begin(
        shared: &Shared,
        request: &mut Request,
        function: &Function,
        status: &Status,
        delay: u64,
    ) -> Self {
        if !shared.tracer.is_on() {
            return Self::default();
        }
        let name = function.name();
        let start =
            |kind, verb| (shared.tracer).start(request, kind, format_args!("{verb} {name}"));
        let mut spans = Self {
            process: start(SpanKind::Consumer, "process"),
            ..Self::default()
        };
        let process = &spans.process;
        process.set_messaging("process", name.as_str());
        process.set("faas.invoked_name", name.as_str());
        process.set("slimgate.try", i64::from(status.tries));
        // With no parent, the wait would be a trace by itself.
        if status.tries == 1 && process.edit(|it| it.parent.is_some()) == Some(true) {
            let waited = shared.queues.now().saturating_sub(status.accepted_at);
            let now = SystemTime::now();
            let accepted = now - Duration::from_millis(waited);
            spans.wait = start(SpanKind::Internal, "wait");
            (spans.wait).edit(|it| (it.start, it.end) = (accepted, Some(now)));
            let due = accepted + Duration::from_millis(delay);
            let woke = function.ready_since().map(|since| now - since.elapsed());
            if woke > Some(due) && function.workload().scale.is_some() {
                spans.wake = (spans.wait).child(SpanKind::Internal, format_args!("wake {name}"));
                (spans.wake).edit(|it| (it.start, it.end) = (due, woke));
            }
        }
        Tags::of_mut(request).span = spans.process.clone();
        spans
    }

    /// Notes why the try got no answer.
    pub(super) fn refused(&self, refusal: &Refusal) {
        self.process.refused(refusal);
    }

    pub(super) fn end(self, ending: &Ending) {
        let fail = |code: &u16| {
            if self.process.edit(|it| it.failure.is_none()) == Some(true) {
                self.process.fail(code, "");
            }
        };
        match ending {
            Ending::Succeeded(..) | Ending::Deferred(_) | Ending::Noted(_) => {}
            Ending::Failed(code, _) | Ending::Retry(code, _) => fail(code),
            // It is made again under the same number, perhaps hundreds of times.
            Ending::Unsent => [&self.process, &self.wait, &self.wake]
                .into_iter()
                .for_each(Span::discard),
        }
        self.process.end();
    }
}

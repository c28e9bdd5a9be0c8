//! What the spans of incoming and outgoing requests have in common.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use slimgate_model::trace::{Record, Span};
use slimgate_model::{Body, Refusal, Request, Response};

const METHODS: [&str; 9] = [
    "GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS", "CONNECT", "TRACE",
];

/// Records the method, and gives the word for it in a span's name, which a caller cannot invent.
pub(super) fn set_method(record: &mut Record, request: &Request) -> &'static str {
    let given = request.method().as_str();
    let known = METHODS.into_iter().find(|&name| name == given);
    record.set("http.request.method", known.unwrap_or("_OTHER"));
    if known.is_none() {
        record.set("http.request.method_original", given);
    }
    known.unwrap_or("HTTP")
}

/// Records the status, and has the span last until the body ends.
pub(super) fn answered(span: Span, response: Response) -> Response {
    let status = i64::from(response.status().as_u16());
    let is_kept = span.edit(|record| record.set("http.response.status_code", status));
    if is_kept.is_none() || response.body().is_end_stream() {
        span.end();
        return response;
    }
    response.map(|body| {
        Body::new(Counted {
            body,
            span,
            size: 0,
        })
    })
}

struct Counted {
    body: Body,
    span: Span,
    size: i64,
}

impl http_body::Body for Counted {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let next = ready!(Pin::new(&mut self.body).poll_frame(cx));
        match &next {
            Some(Ok(frame)) => self.size += frame.data_ref().map_or(0, Bytes::len) as i64,
            Some(Err(refusal)) => self.span.refused(refusal),
            None => {}
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.span.set("http.response.body.size", self.size);
        self.span.end();
    }
}

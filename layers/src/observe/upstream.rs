//! The span of a request that goes to a replica.

use slimgate_model::trace::{Record, Span, SpanKind, Value};
use slimgate_model::{Cause, ErrandKind, Request, Tags};

use super::exchange::{answered, set_method};
use crate::Waiting;

const UNSENT: &str = "slimgate.unsent_tries";
/// A port that is about to open is tried dozens of times. After this many, they are only counted.
const SHOWN_UNSENT: i64 = 3;

/// Sends a request that has been given a replica, in a span that the replica is told of.
pub fn upstream(mut request: Request, send: impl FnOnce(Request) -> Waiting) -> Waiting {
    let tags = Tags::of(&request);
    let parent = tags.span.clone();
    let span = parent.child(SpanKind::Client, "");
    span.edit(|record| set_destination(record, &request));
    let is_try = (tags.errand.as_ref()).is_some_and(|it| matches!(it.kind, ErrandKind::Try { .. }));
    span.propagate(request.headers_mut());
    let sent = send(request);
    Box::pin(async move {
        match sent.await {
            Ok(response) => {
                if response.status().as_u16() >= 400 {
                    span.fail(response.status().as_str(), "");
                }
                Ok(answered(span, response))
            }
            Err(refusal) => {
                span.refused(&refusal);
                let is_unsent = !matches!(refusal.cause(), Cause::NoAnswer | Cause::SlowBody);
                // An async try that was not sent is taken back, and its own span with it.
                if is_unsent && (is_try || count_unsent(&parent) > SHOWN_UNSENT) {
                    span.discard();
                }
                Err(refusal)
            }
        }
    })
}

fn set_destination(record: &mut Record, request: &Request) {
    let (method, tags) = (set_method(record, request), Tags::of(request));
    let Some((call, replica)) = tags.call().zip(tags.replica.as_ref()) else {
        return record.name = method.into();
    };
    let (function, to) = (call.function.name(), replica.endpoint());
    record.name = format!("{method} {function}");
    record.set("faas.invoked_name", function.as_str());
    record.set("slimgate.replica", replica.id());
    if !call.function.is_worker() {
        record.set("server.address", to.host());
        record.set("server.port", i64::from(to.port()));
        // Without the query, where tokens travel.
        let (scheme, authority, base) = (to.scheme(), to.authority(), to.base_path());
        let (_, path) = call.split(request.uri());
        record.set(
            "url.full",
            format_args!("{scheme}://{authority}{base}{path}"),
        );
    }
}

fn count_unsent(parent: &Span) -> i64 {
    let count = parent.edit(|record| {
        let count = match record.get(UNSENT) {
            Some(Value::Number(earlier)) => earlier + 1,
            _ => 1,
        };
        record.set(UNSENT, count);
        count
    });
    count.unwrap_or_default()
}

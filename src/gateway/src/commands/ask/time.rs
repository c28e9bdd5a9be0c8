//! Times as people type and read them.

use std::time::Duration;

use anyhow::{Context, anyhow};
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use serde_json::Value;
use slimgate_model::job;

use crate::commands::output::NOTHING;

/// A duration such as `90s`, `1h30m` or `2d`, or a number of seconds.
pub(super) fn seconds(text: &str) -> Result<Duration, &'static str> {
    with_unit(text).or_else(|_| with_unit(&format!("{text}s")))
}

/// The same without the bare number, where the API's would be milliseconds.
pub(super) fn with_unit(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse::<Span>();
    let length = span.and_then(|it| it.to_duration(SpanRelativeTo::days_are_24_hours()));
    (length.ok().and_then(|it| it.try_into().ok()))
        .ok_or("expected a duration with its unit, such as 500ms, 90s, 1h30m or 2d")
}

/// Such as `1h 30m`.
pub(super) fn length(duration: Duration) -> String {
    let duration = SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
    format!("{duration:#}")
}

/// Gives `work` until `--timeout`, if there is one.
pub(super) async fn within<T>(
    timeout: Option<Duration>,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let Some(timeout) = timeout else {
        return work.await;
    };
    let done = tokio::time::timeout(timeout, work).await.ok();
    done.with_context(|| anyhow!("gave up after {}", length(timeout)))?
}

/// From RFC 3339.
pub(super) fn moment(value: &Value) -> String {
    shown(value.as_str().and_then(|it| it.parse().ok()))
}

/// From Unix seconds.
pub(super) fn unix(value: &Value) -> String {
    shown(
        value
            .as_i64()
            .and_then(|it| Timestamp::from_second(it).ok()),
    )
}

/// From .NET's ticks, of which -1 is no time.
pub(super) fn ticks(value: &Value) -> String {
    let epoch = job::ticks(0);
    let ticks = value.as_i64().filter(|it| *it >= epoch);
    let seconds = ticks.map(|it| (it - epoch) / 10_000_000);
    shown(seconds.map(|it| Timestamp::from_second(it).unwrap_or(Timestamp::MAX)))
}

/// One word, in UTC like the gateway's log.
fn shown(time: Option<Timestamp>) -> String {
    time.map_or(NOTHING.into(), |it| format!("{it:.0}"))
}

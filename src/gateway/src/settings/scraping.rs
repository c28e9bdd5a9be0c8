//! The settings of the autoscaler's scrapes.

use std::time::Duration;

use slimgate_control::SamplerOptions;

use super::reader::Reader;
use super::value::{seconds, whole};

const RESPONSE_BYTES: &str = "SlimFaas__MetricsScraping__MaxResponseBytes";
const LINE_BYTES: &str = "SlimFaas__MetricsScraping__MaxLineBytes";
const LARGEST: usize = i32::MAX as usize;

#[rustfmt::skip]
pub(super) fn read(r: &mut Reader) -> SamplerOptions {
    let mut s = SamplerOptions::default();
    let interval = |text: &str| whole(1..=86_400_000)(text).map(Duration::from_millis);
    r.set("SlimFaas__Namespace", &mut s.namespace, |text: &str| Ok(text.to_owned()));
    r.set("SlimFaas__MetricsScraping__ScrapeIntervalMilliseconds", &mut s.interval, interval);
    r.set("SlimFaas__MetricsScraping__MaxConcurrentTargets", &mut s.concurrency, whole(1..=100_000));
    r.set("SlimFaas__MetricsScraping__RequestTimeoutSeconds", &mut s.timeout, seconds(1));
    r.set(RESPONSE_BYTES, &mut s.limits.response_bytes, whole(1..=LARGEST));
    r.set(LINE_BYTES, &mut s.limits.line_bytes, whole(1..=LARGEST));
    r.set("SlimFaas__MetricsScraping__MaxSelectedSeriesPerTarget", &mut s.limits.series, whole(1..=LARGEST));
    r.set("SlimGate__MaxSeries", &mut s.max_series, whole(1..=LARGEST));
    if s.limits.line_bytes > s.limits.response_bytes {
        r.refuse(&[LINE_BYTES, RESPONSE_BYTES], "MaxLineBytes no larger than MaxResponseBytes");
    }
    s
}

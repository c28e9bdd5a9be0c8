//! W3C Trace Context: the `traceparent` and `tracestate` headers.

use http::{HeaderMap, HeaderName, HeaderValue};

static TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
static TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

/// The standard asks that this much is passed on, and lets more be dropped.
const MAX_STATE_BYTES: usize = 512;

/// A span's place in a trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceContext {
    /// Never 0.
    pub trace_id: u128,
    /// Never 0.
    pub span_id: u64,
    /// Whether the trace is being recorded.
    pub is_sampled: bool,
    /// The caller's `tracestate`, which may be empty.
    pub state: String,
}

impl TraceContext {
    pub(super) fn root() -> Self {
        Self {
            trace_id: fastrand::u128(1..),
            span_id: fastrand::u64(1..),
            is_sampled: false,
            state: String::new(),
        }
    }

    pub(super) fn child(&self) -> Self {
        Self {
            span_id: fastrand::u64(1..),
            ..self.clone()
        }
    }

    /// The context that a caller sent, unless it is malformed or given twice.
    pub fn read(headers: &HeaderMap) -> Option<Self> {
        let mut lines = headers.get_all(&TRACEPARENT).iter();
        let line = lines.next().filter(|_| lines.next().is_none())?;
        let mut fields = line.to_str().ok()?.split('-');
        let mut hex = |digits: usize| {
            let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let is_fit = |it: &&str| it.len() == digits && it.bytes().all(is_digit);
            u128::from_str_radix(fields.next().filter(is_fit)?, 16).ok()
        };
        let (version, trace_id, span_id, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        // A later version may add fields.
        let is_known = version != 0xff && (version > 0 || fields.next().is_none());
        let mut state = String::new();
        for member in crate::headers::items(headers, &TRACESTATE) {
            if let Ok(member) = str::from_utf8(member)
                && !member.is_empty()
                && state.len() + member.len() <= MAX_STATE_BYTES
            {
                state.extend([member, ","]);
            }
        }
        state.pop();
        (is_known && trace_id != 0 && span_id != 0).then_some(Self {
            trace_id,
            span_id: span_id as u64,
            is_sampled: flags & 1 == 1,
            state,
        })
    }

    pub(super) fn write(&self, headers: &mut HeaderMap) {
        let (trace, span, flags) = (self.trace_id, self.span_id, u8::from(self.is_sampled));
        let parent = HeaderValue::try_from(format!("00-{trace:032x}-{span:016x}-{flags:02x}"));
        headers.insert(&TRACEPARENT, parent.expect("hex digits are a header value"));
        match HeaderValue::try_from(&self.state) {
            Ok(state) if !state.is_empty() => headers.insert(&TRACESTATE, state),
            _ => headers.remove(&TRACESTATE),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: &str = "0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7";

    fn headers(lines: &[(&HeaderName, &str)]) -> HeaderMap {
        let line = |&(name, value): &(&HeaderName, &str)| (name.clone(), value.parse().unwrap());
        lines.iter().map(line).collect()
    }

    #[test]
    fn only_a_well_formed_parent_is_taken() {
        for (line, is_sampled) in [
            (format!("00-{IDS}-01"), Some(true)),
            (format!("00-{IDS}-02"), Some(false)),
            (format!("01-{IDS}-03-more"), Some(true)),
            (format!("00-{IDS}-01-more"), None),
            (format!("ff-{IDS}-01"), None),
            (format!("00-{IDS}-+1"), None),
            (format!("00-{IDS}"), None),
            (format!("00-{}-01", IDS.to_uppercase()), None),
            (format!("00-{:032}-{:016}-01", 0, 1), None),
            (format!("00-{:032}-{:016}-01", 1, 0), None),
        ] {
            let read = TraceContext::read(&headers(&[(&TRACEPARENT, &line)]));
            assert_eq!(read.map(|it| it.is_sampled), is_sampled, "{line}");
        }
        let line = (&TRACEPARENT, &*format!("00-{IDS}-01"));
        assert_eq!(TraceContext::read(&headers(&[line, line])), None);
    }

    #[test]
    fn the_state_is_joined_and_loses_only_whole_members() {
        let (parent, long) = (format!("00-{IDS}-01"), format!("c={}", "x".repeat(600)));
        let mut given = headers(&[
            (&TRACEPARENT, &parent),
            (&TRACESTATE, "a=1 , ,b=2"),
            (&TRACESTATE, &long),
        ]);
        TraceContext::read(&given).unwrap().write(&mut given);
        let expected = [(&TRACEPARENT, &*parent), (&TRACESTATE, "a=1,b=2")];
        assert_eq!(given, headers(&expected));
    }
}

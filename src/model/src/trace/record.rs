//! What is kept of a span.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use super::TraceContext;

/// Callers choose some of a span's text, and spans wait in memory to be sent.
const MAX_TEXT_BYTES: usize = 1024;

/// A span's part in a call, as OpenTelemetry has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpanKind {
    /// A step within the gateway.
    Internal,
    /// A request that came in.
    Server,
    /// A request that went out.
    Client,
    /// A message that is handed over for later.
    Producer,
    /// The handling of such a message.
    Consumer,
}

/// An attribute's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// Text.
    Text(String),
    /// A whole number.
    Number(i64),
    /// True or false.
    Flag(bool),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(cut(text))
    }
}

impl From<std::fmt::Arguments<'_>> for Value {
    fn from(text: std::fmt::Arguments<'_>) -> Self {
        Self::Text(written(text))
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

/// A span's name, times and attributes.
#[derive(Clone, Debug)]
pub struct Record {
    /// Set as the span ends. A request that is only logged has none.
    pub context: Option<TraceContext>,
    /// The id of the span that it is within.
    pub parent: Option<u64>,
    /// Whether that span was named by a header.
    pub has_remote_parent: bool,
    /// Its part in a call.
    pub kind: SpanKind,
    /// Its name.
    pub name: String,
    /// When it began.
    pub start: SystemTime,
    /// When it ended.
    pub end: Option<SystemTime>,
    /// Each key is there once.
    pub attributes: Vec<(&'static str, Value)>,
    /// Why it failed, if it did. That may be empty.
    pub failure: Option<String>,
}

impl Record {
    pub(super) fn new(kind: SpanKind, name: impl Display, parent: Option<u64>) -> Self {
        Self {
            context: None,
            parent,
            has_remote_parent: false,
            kind,
            name: written(name),
            start: SystemTime::now(),
            end: None,
            attributes: Vec::with_capacity(if kind == SpanKind::Server { 16 } else { 8 }),
            failure: None,
        }
    }

    /// The attribute of this key.
    pub fn get(&self, key: &str) -> Option<&Value> {
        let found = self.attributes.iter().find(|(known, _)| *known == key);
        found.map(|(_, value)| value)
    }

    /// Adds or replaces an attribute.
    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        match self.attributes.iter_mut().find(|(known, _)| *known == key) {
            Some((_, old)) => *old = value.into(),
            None => self.attributes.push((key, value.into())),
        }
    }

    /// How long it took. That is zero if the clock was set back meanwhile.
    pub fn duration(&self) -> Duration {
        let taken = self.end.and_then(|end| end.duration_since(self.start).ok());
        taken.unwrap_or_default()
    }

    pub(super) fn fail(&mut self, kind: impl Display, why: &str) {
        self.set("error.type", format_args!("{kind}"));
        self.failure = Some(cut(why));
    }
}

fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}

fn written(text: impl Display) -> String {
    let text = text.to_string();
    match text.len() > MAX_TEXT_BYTES {
        true => cut(&text),
        false => text,
    }
}

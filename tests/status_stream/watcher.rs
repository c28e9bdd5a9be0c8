//! A client of the status stream.

use std::collections::VecDeque;

use serde_json::Value;

use crate::support::{Call, Stream, within};

pub(super) struct Watcher {
    pub(super) stream: Stream,
    /// All that it was sent.
    pub(super) text: String,
    parsed: usize,
    /// The `state` and `changes` frames that it has read.
    pub(super) states: Vec<Value>,
    unseen: VecDeque<Value>,
}

/// The item of `list` whose `key` is `name`, or null.
pub(super) fn item<'a>(list: &'a Value, key: &str, name: &str) -> &'a Value {
    let mut items = list.as_array().unwrap().iter();
    items.find(|it| it[key] == name).unwrap_or(&Value::Null)
}

pub(super) fn names(list: &Value) -> Vec<&str> {
    let items = list.as_array().unwrap().iter();
    items.map(|it| it["Name"].as_str().unwrap()).collect()
}

impl Watcher {
    pub(super) async fn open(call: Call) -> Self {
        let stream = call.open().await;
        assert_eq!(stream.status, 200);
        Self {
            stream,
            text: String::new(),
            parsed: 0,
            states: Vec::new(),
            unseen: VecDeque::new(),
        }
    }

    /// Reads one frame, and gives its kind.
    async fn read(&mut self) -> String {
        while !self.text[self.parsed..].contains("\n\n") {
            let piece = self.stream.piece().await.expect("the stream is open");
            self.text += str::from_utf8(&piece).unwrap();
        }
        let (frame, _) = self.text[self.parsed..].split_once("\n\n").unwrap();
        self.parsed += frame.len() + 2;
        let frame = frame.strip_prefix("event: ").unwrap();
        let (kind, data) = frame.split_once("\ndata: ").unwrap();
        match (kind, serde_json::from_str(data).unwrap()) {
            ("activity_batch", Value::Array(events)) => self.unseen.extend(events),
            ("activity", event @ Value::Object(_)) => self.unseen.push_back(event),
            ("state" | "changes", state) => self.states.push(state),
            other => panic!("{other:?}"),
        }
        kind.to_owned()
    }

    pub(super) async fn next(&mut self, kind: &str) -> Value {
        within(kind, async { while self.read().await != kind {} }).await;
        self.states.last().unwrap().clone()
    }

    async fn read_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let reading = async {
            while !holds(self) {
                self.read().await;
            }
        };
        within(what, reading).await;
    }

    /// The next `state` or `changes` that is as wanted.
    pub(super) async fn until(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let read = self.states.len();
        let has_it = |it: &Self| it.states[read..].last().is_some_and(&is_wanted);
        self.read_until("the frame", has_it).await;
        self.states.last().unwrap().clone()
    }

    /// The next `count` events.
    pub(super) async fn events(&mut self, count: usize) -> Vec<Value> {
        self.read_until("events", |it| it.unseen.len() >= count)
            .await;
        self.unseen.drain(..count).collect()
    }

    /// Adds up a figure of one item of `list`, over all frames.
    pub(super) fn sum(&self, list: &str, key: &str, name: &str, figure: &str) -> u64 {
        let items = self.states.iter().map(|it| item(&it[list], key, name));
        items.filter_map(|it| it[figure].as_u64()).sum()
    }

    /// Also checks that no more than `count` come by the next frame. The stream must be one of
    /// `changes`, since a busy machine can skip a `state` with its counts.
    pub(super) async fn until_calls(&mut self, function: &str, count: u64) {
        let calls = |it: &Self| it.sum("Calls", "Name", function, "Count");
        self.read_until("the calls", |it| calls(it) >= count).await;
        self.until(|_| true).await;
        assert_eq!(calls(self), count);
    }
}

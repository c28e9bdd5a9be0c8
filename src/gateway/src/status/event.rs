//! One step of one call, and the latest of them.

use std::collections::vec_deque::{self, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slimgate_model::{Catalog, Visibility};
use utoipa::ToSchema;

/// Any caller that is no function or job.
pub(super) const EXTERNAL: &str = "external";
pub(super) const GATEWAY: &str = "slimfaas";

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ActivityType)]
pub(crate) enum Step {
    RequestIn,
    RequestWaiting,
    RequestStarted,
    RequestOut,
    RequestEnd,
    Enqueue,
    Dequeue,
    EventPublish,
}

/// One step of one call.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[schema(as = ActivityEvent)]
pub(crate) struct Event {
    pub(super) id: Arc<str>,
    #[serde(rename = "Type")]
    pub(super) step: Step,
    pub(super) source: Arc<str>,
    pub(super) target: Arc<str>,
    pub(super) queue_name: Option<Arc<str>>,
    pub(super) timestamp_ms: i64,
    pub(super) node_id: Arc<str>,
    pub(super) source_pod: Option<Arc<str>>,
    pub(super) target_pod: Option<Arc<str>>,
    pub(super) correlation_id: Option<Arc<str>>,
    pub(super) function: Arc<str>,
    pub(super) status: Option<u16>,
}

impl Event {
    /// What an outsider is shown of it.
    pub(super) fn public(&self, catalog: &Catalog) -> Option<Self> {
        let is_named = &*self.source == GATEWAY || is_public(catalog, &self.source);
        is_public(catalog, &self.function).then(|| Self {
            source: match is_named {
                true => self.source.clone(),
                false => EXTERNAL.into(),
            },
            source_pod: None,
            target_pod: None,
            ..self.clone()
        })
    }
}

/// False for a function that is gone, too.
pub(super) fn is_public(catalog: &Catalog, name: &str) -> bool {
    (catalog.get(name)).is_some_and(|it| it.workload().spec.visibility == Visibility::Public)
}

/// Who gets the events of one call.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Reach {
    /// Whether they are sent live.
    pub(super) is_sampled: bool,
    /// Whether outsiders get them too.
    pub(super) is_public: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) event: Event,
    pub(super) reach: Reach,
    /// False once it has come from another node.
    #[serde(skip)]
    pub(super) is_own: bool,
}

/// The latest events of all nodes. Each reader keeps only the number of the next that it wants.
#[derive(Default)]
pub(super) struct Log {
    entries: VecDeque<Arc<Entry>>,
    /// The number of the next entry.
    pub(super) end: u64,
}

impl Log {
    pub(super) fn push(&mut self, entry: Arc<Entry>, capacity: usize) {
        if self.entries.len() >= capacity {
            self.entries.pop_front();
        }
        self.entries.push_back(entry);
        self.end += 1;
    }

    /// Those from `number` on that are still kept.
    pub(super) fn since(&self, number: u64) -> vec_deque::Iter<'_, Arc<Entry>> {
        let count = (self.end.saturating_sub(number)).min(self.entries.len() as u64);
        self.entries.range(self.entries.len() - count as usize..)
    }

    /// The last `most` of those that are `wanted`, oldest first.
    pub(super) fn latest(
        &self,
        number: u64,
        most: usize,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Vec<Arc<Entry>> {
        let found = self.since(number).rev().filter(|it| wanted(it));
        let mut found: Vec<_> = found.take(most).cloned().collect();
        found.reverse();
        found
    }

    /// Gives back the memory of all but the last `kept`.
    pub(super) fn shorten(&mut self, kept: usize) {
        (self.entries).drain(..self.entries.len().saturating_sub(kept));
        self.entries.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use slimgate_model::Workload;

    use super::*;

    fn event(source: &str) -> Event {
        let event = json!({
            "Id": "1", "Type": "request_in", "Source": source, "Target": GATEWAY, "TimestampMs": 0,
            "NodeId": "a", "SourcePod": "secret-0", "Function": "app",
        });
        serde_json::from_value(event).unwrap()
    }

    #[test]
    fn an_outsider_is_told_only_of_a_public_source() {
        let (catalog, mut private) = (Catalog::default(), Workload::default());
        private.spec.visibility = Visibility::Private;
        catalog.update(&"app".parse().unwrap(), Workload::default());
        catalog.update(&"secret".parse().unwrap(), private);
        for (source, shown) in [("app", "app"), ("secret", EXTERNAL), ("gone", EXTERNAL)] {
            let public = event(source).public(&catalog).unwrap();
            assert_eq!((&*public.source, public.source_pod), (shown, None));
        }
    }

    #[test]
    fn a_reader_that_is_behind_loses_the_oldest() {
        let mut log = Log::default();
        for source in ["a", "b", "c", "d"] {
            let entry = Entry {
                event: event(source),
                reach: Reach::default(),
                is_own: true,
            };
            log.push(Arc::new(entry), 3);
        }
        let since = |number| String::from_iter(log.since(number).map(|it| &*it.event.source));
        assert_eq!([0, 2, 4].map(since), ["bcd", "cd", ""]);
    }
}

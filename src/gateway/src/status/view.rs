//! One round's state as JSON, for insiders and for outsiders. All watchers share it.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::Serialize;
use serde_json::{Value, json};
use slimgate_model::{Awaited, Catalog, Function, FunctionName, Visibility};
use slimgate_store::calls::{Queues, Stage};
use tokio::sync::watch;

use super::event::EXTERNAL;
use super::function::describe;
use super::tally::Tallies;
use super::to_json;

/// The rounds whose counts a watcher that fell behind is still given.
const KEPT_ROUNDS: usize = 60;
const NO_CHANGES: &str = concat!(
    "event: changes\ndata: {",
    r#""Functions":[],"RemovedFunctions":[],"Queues":[],"RemovedQueues":[],"Jobs":null,"#
);

/// The `common` of the latest rounds, by their numbers.
type Past = VecDeque<(u64, Bytes)>;
/// Each item's JSON, by its name.
type Rows = BTreeMap<Arc<str>, Arc<str>>;

pub(super) struct Views {
    pub(super) internal: View,
    pub(super) public: View,
}

#[derive(Default)]
pub(super) struct View {
    round: u64,
    functions: Rows,
    queues: Rows,
    jobs: String,
    /// The keys that every frame has, each followed by a comma.
    common: String,
    past: Past,
    whole: OnceLock<Bytes>,
    /// Since the round before, which is what every watcher needs that keeps up.
    changes: OnceLock<Bytes>,
}

impl View {
    /// A `state` frame, up to the keys that differ between watchers.
    pub(super) fn whole(&self) -> Bytes {
        let write = || {
            let (functions, queues) = (array(self.functions.values()), array(self.queues.values()));
            let Self { jobs, common, .. } = self;
            let keys = format!(r#""Functions":{functions},"Queues":{queues},"Jobs":{jobs},"#);
            format!("event: state\ndata: {{{keys}{common}").into()
        };
        self.whole.get_or_init(write).clone()
    }

    /// The same of a `changes` frame.
    pub(super) fn changes(&self, before: &Self) -> Bytes {
        let write = || self.write_changes(before);
        match before.round + 1 == self.round {
            true => self.changes.get_or_init(write).clone(),
            false => write(),
        }
    }

    /// The same of a `changes` frame for each round between the two, with only its counts.
    pub(super) fn missed(&self, before: &Self) -> impl Iterator<Item = [Bytes; 2]> {
        let between = before.round + 1..self.round;
        let missed = self.past.iter().filter(move |it| between.contains(&it.0));
        missed.map(|(_, common)| [NO_CHANGES.into(), common.clone()])
    }

    /// Keeps a copy of `past`, and then adds this round to it.
    fn follow(&mut self, past: &mut Past) {
        self.past = past.clone();
        if past.len() == KEPT_ROUNDS {
            past.pop_front();
        }
        past.push_back((self.round, self.common.clone().into()));
    }

    fn write_changes(&self, before: &Self) -> Bytes {
        let functions = difference("Functions", &before.functions, &self.functions);
        let queues = difference("Queues", &before.queues, &self.queues);
        let jobs = match self.jobs == before.jobs {
            true => "null",
            false => &self.jobs,
        };
        let common = &self.common;
        format!("event: changes\ndata: {{{functions}{queues}\"Jobs\":{jobs},{common}").into()
    }
}

fn array<'a>(rows: impl Iterator<Item = &'a Arc<str>>) -> String {
    format!("[{}]", Vec::from_iter(rows.map(|it| &**it)).join(","))
}

fn difference(key: &str, before: &Rows, after: &Rows) -> String {
    let changed = (after.iter()).filter(|(name, row)| before.get(*name) != Some(row));
    let removed = Vec::from_iter(before.keys().filter(|it| !after.contains_key(*it)));
    let (changed, removed) = (array(changed.map(|it| it.1)), to_json(&removed));
    format!(r#""{key}":{changed},"Removed{key}":{removed},"#)
}

/// Makes views, and writes a function's JSON anew only when that has changed.
#[derive(Default)]
pub(super) struct Painter {
    painted: HashMap<FunctionName, Painted>,
    public: HashSet<FunctionName>,
    internal_past: Past,
    public_past: Past,
}

struct Painted {
    function: Arc<Function>,
    updates: watch::Receiver<()>,
    awaited: Option<Awaited>,
    name: Arc<str>,
    internal: Arc<str>,
    public: Option<Arc<str>>,
}

impl Painted {
    fn new(function: Arc<Function>, catalog: &Catalog) -> Self {
        let row = |is_internal| describe(&function, catalog, is_internal);
        Self {
            // First, so that an update during the rest is not missed.
            updates: function.subscribe(),
            awaited: function.awaited(),
            name: function.name().as_str().into(),
            internal: row(true).to_string().into(),
            public: Some(row(false))
                .filter(|it| it["Visibility"] == "Public")
                .map(|it| it.to_string().into()),
            function,
        }
    }

    fn is_current(&self) -> bool {
        matches!(self.updates.has_changed(), Ok(false))
            && !self.function.is_removed()
            && self.awaited == self.function.awaited()
    }
}

impl Painter {
    /// `common` is an object of the keys that are the same for everyone.
    pub(super) fn paint(
        &mut self,
        catalog: &Catalog,
        queues: &Queues,
        tallies: &Tallies,
        common: &Value,
        [internal_jobs, public_jobs]: [String; 2],
    ) -> Views {
        static ROUNDS: AtomicU64 = AtomicU64::new(0);
        self.refresh(catalog);
        let round = ROUNDS.fetch_add(1, Relaxed);
        let [mut internal, mut public] = [(); 2].map(|()| View {
            round,
            ..View::default()
        });
        for Painted {
            name,
            internal: row,
            public: public_row,
            ..
        } in self.painted.values()
        {
            let queue = queue(queues, name);
            if let Some(row) = public_row {
                public.functions.insert(name.clone(), row.clone());
                public.queues.insert(name.clone(), queue.clone());
            }
            internal.functions.insert(name.clone(), row.clone());
            internal.queues.insert(name.clone(), queue);
        }
        for (name, summary) in queues.all() {
            let has_calls = summary.bytes() > 0 || summary.count(&[Stage::Failed]) > 0;
            if has_calls
                && !self.painted.contains_key(&*name)
                && name.parse::<FunctionName>().is_ok()
            {
                internal.queues.insert(name.clone(), queue(queues, &name));
            }
        }
        (internal.jobs, public.jobs) = (internal_jobs, public_jobs);
        internal.common = with_calls(common, tallies, &|_| true);
        public.common = with_calls(common, tallies, &|it| public.functions.contains_key(it));
        internal.follow(&mut self.internal_past);
        public.follow(&mut self.public_past);
        Views { internal, public }
    }

    fn refresh(&mut self, catalog: &Catalog) {
        let functions = catalog.select(|_| true);
        let is_public = |it: &&Arc<Function>| it.workload().spec.visibility == Visibility::Public;
        let public = functions
            .iter()
            .filter(is_public)
            .map(|it| it.name().clone());
        let before = std::mem::replace(&mut self.public, public.collect());
        // What an outsider sees of a function's dependencies depends on theirs.
        let is_same = |it: &FunctionName| before.contains(it) == self.public.contains(it);
        self.painted.retain(|_, it| {
            let workload = it.function.workload();
            it.is_current() && workload.spec.function_dependencies().all(is_same)
        });
        for function in functions {
            (self.painted.entry(function.name().clone()))
                .or_insert_with(|| Painted::new(function, catalog));
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Queue<'a> {
    name: &'a str,
    length: u64,
    ready: u64,
    running: u64,
    waiting: u64,
    failed: u64,
    oldest_seconds: u64,
    paused: bool,
}

fn queue(queues: &Queues, name: &str) -> Arc<str> {
    let summary = queues.summary(name).unwrap_or_default();
    let ready = summary.count(&[Stage::Fresh, Stage::Ready]);
    let running = summary.count(&[Stage::Open, Stage::Deferred]);
    let waiting = summary.count(&[Stage::Delayed, Stage::Resting]);
    let length = ready + running + waiting;
    let age = (length > 0).then(|| queues.oldest_age(name).ok()).flatten();
    let queue = Queue {
        name,
        length,
        ready,
        running,
        waiting,
        failed: summary.count(&[Stage::Failed]),
        oldest_seconds: age.unwrap_or(0) / 1000,
        paused: summary.is_paused(),
    };
    to_json(&queue).into()
}

fn with_calls(common: &Value, tallies: &Tallies, is_shown: &dyn Fn(&str) -> bool) -> String {
    let (mut calls, mut traffic) = (Vec::new(), Vec::new());
    for (name, tally) in tallies.iter().filter(|it| is_shown(it.0.as_str())) {
        if tally.count() > 0 || tally.open > 0 {
            calls.push(json!({
                "Name": name,
                "Count": tally.count(),
                "Errors": tally.errors,
                "P50Ms": tally.milliseconds(50),
                "P99Ms": tally.milliseconds(99),
                "MaxMs": tally.milliseconds(100),
                "Open": tally.open,
                "Waiting": tally.waiting,
            }));
        }
        let mut edges = BTreeMap::<_, u64>::new();
        for (source, kinds) in &tally.arrivals {
            let source = if is_shown(source) {
                &**source
            } else {
                EXTERNAL
            };
            for (kind, count) in kinds {
                *edges.entry((source, kind)).or_default() += count;
            }
        }
        traffic.extend(edges.into_iter().map(|((source, kind), count)| {
            json!({ "Source": source, "Target": name, "Kind": kind, "Count": count })
        }));
    }
    let mut all = common.clone();
    (all["Calls"], all["Traffic"]) = (calls.into(), traffic.into());
    let object = all.to_string();
    format!("{},", &object[1..object.len() - 1])
}

#[cfg(test)]
mod tests {
    use super::super::tally::Kind;
    use super::*;

    #[test]
    fn changes_are_shared_but_not_with_a_watcher_who_skipped_a_round() {
        let view = |round, rows: [&str; 2]| View {
            round,
            functions: Rows::from([("a".into(), rows[0].into()), ("b".into(), rows[1].into())]),
            ..View::default()
        };
        let [first, second, third] = [
            view(1, ["1", "2"]),
            view(2, ["3", "2"]),
            view(3, ["3", "4"]),
        ];
        let has = |frame: &Bytes, rows| str::from_utf8(frame).unwrap().contains(rows);
        let (one, other) = (third.changes(&second), third.changes(&second));
        assert!(has(&one, r#""Functions":[4]"#) && one.as_ptr() == other.as_ptr());
        assert!(has(&third.changes(&first), r#""Functions":[3,4]"#));
    }

    #[test]
    fn the_counts_of_the_latest_skipped_rounds_are_made_up_for() {
        let mut past = Past::new();
        let views = Vec::from_iter((0..100).map(|round| {
            let mut view = View {
                round,
                common: format!(r#""Round":{round}}}"#),
                ..View::default()
            };
            view.follow(&mut past);
            view
        }));
        let round = |parts: [Bytes; 2]| {
            let frame = parts.concat();
            let data = frame.strip_prefix(b"event: changes\ndata: ").unwrap();
            serde_json::from_slice::<Value>(data).unwrap()["Round"]
                .as_u64()
                .unwrap()
        };
        let missed = |since: usize| Vec::from_iter(views[99].missed(&views[since]).map(round));
        assert!(missed(98).is_empty());
        assert_eq!(missed(96), [97, 98]);
        assert_eq!(missed(0), Vec::from_iter(39..99));
    }

    #[test]
    fn a_hidden_source_counts_as_external() {
        let mut tallies = Tallies::new();
        let tally = tallies.entry("app".parse().unwrap()).or_default();
        for source in ["secret", "open", EXTERNAL] {
            tally.arrive(&source.into(), Kind::Sync, 2);
        }
        let keys = with_calls(&json!({}), &tallies, &|it| matches!(it, "app" | "open"));
        let frame: Value = serde_json::from_str(&format!(r#"{{{keys}"End":0}}"#)).unwrap();
        let edge = |source, count| json!({ "Source": source, "Target": "app", "Kind": "sync", "Count": count });
        assert_eq!(
            frame["Traffic"],
            json!([edge(EXTERNAL, 4), edge("open", 2)])
        );
    }
}

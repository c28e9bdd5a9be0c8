//! While this node has a watcher, asks every node for its news and publishes the views.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};
use slimgate_model::{Caller, Nodes, Tags};
use slimgate_store::Store;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout_at};

use super::recorder::{Cursor, Listeners, Question, Report};
use super::tally::{self, Tallies};
use super::view::{Painter, Views};
use super::{Status, to_json};
use crate::node::Node;
use crate::routes::jobs::status::JobStatuses;

/// Starts our questions, among those that the nodes put to one another.
const TOPIC: &str = "status ";
/// More than a cluster has nodes.
const REMEMBERED_NODES: usize = 32;
const DISABLED: &str = "SlimFaas__EnableFront is false, so calls are not recorded.";

/// A node that has answered.
struct Known {
    name: Arc<str>,
    run: u32,
    cursor: Cursor,
}

impl Status {
    /// Sleeps for as long as nobody watches.
    pub(crate) async fn run(&'static self, node: Node) -> Infallible {
        let recorder = &self.recorder;
        let answer = move |question: Bytes| {
            let question = serde_json::from_slice(&question[TOPIC.len()..]);
            Bytes::from(to_json(&question.ok().and_then(|it| recorder.report(&it))))
        };
        node.store.answer_topic(TOPIC, Arc::new(answer));
        let mut known = Vec::new();
        loop {
            if self.views.receiver_count() > 0 {
                Box::pin(self.serve_watchers(&node, &mut known)).await;
            }
            match recorder.expire() {
                Some(end) => drop(timeout_at(end, recorder.wanted.notified()).await),
                None => recorder.wanted.notified().await,
            }
        }
    }

    async fn serve_watchers(&self, node: &Node, known: &mut Vec<Known>) {
        let (mut painter, mut last) = (Painter::default(), None);
        // Not the route's, whose callers would hold up a round.
        let jobs = JobStatuses::default();
        let mut ticks = interval(self.recorder.options.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        known.iter_mut().for_each(|it| it.cursor.slice = None);
        loop {
            ticks.tick().await;
            if self.views.receiver_count() == 0 {
                self.views.send_replace(None);
                return;
            }
            let views = self
                .round(node, known, &mut painter, &jobs, &mut last)
                .await;
            self.views.send_replace(Some(Arc::new(views)));
            self.recorder.expire();
        }
    }

    async fn round(
        &self,
        node: &Node,
        known: &mut Vec<Known>,
        painter: &mut Painter,
        jobs: &JobStatuses,
        last: &mut Option<Instant>,
    ) -> Views {
        let (recorder, now, timestamp) = (&self.recorder, Instant::now(), super::now());
        let options = recorder.options;
        let mut question = Question {
            cursors: Some(known.iter().map(|it| (it.run, it.cursor)).collect()),
            listeners: Listeners::default(),
        };
        // Its own events are in the log already.
        let own = recorder.report(&question);
        question.listeners = self.listeners();
        recorder.renew(question.listeners);
        let others = self.ask_others(&node.store, &question).await;
        let silent = others.iter().filter(|it| it.is_none()).count();
        let reports = Vec::from_iter(others.into_iter().flatten().chain(own));
        let (mut tallies, running) = (Tallies::new(), reports.len());
        for report in reports {
            tally::add(&mut tallies, &report.tallies);
            report.events.into_iter().for_each(|it| recorder.keep(it));
            let Report {
                node: name,
                run,
                cursor,
                ..
            } = report;
            known.retain(|it| it.run != run);
            known.insert(0, Known { name, run, cursor });
        }
        known.truncate(REMEMBERED_NODES.max(running));
        let nodes = nodes(known, running, silent);
        let since = last.replace(now).map_or(options.interval, |it| now - it);
        let common = json!({
            "SlimFaasReplicas": nodes.len(),
            "SlimFaasNodes": nodes,
            "FrontEnabled": options.is_enabled,
            "FrontMessage": (!options.is_enabled).then_some(DISABLED),
            "TimestampMs": timestamp,
            "IntervalMs": since.as_millis() as u64,
            "Gateway": {
                "Node": recorder.node,
                "Version": env!("CARGO_PKG_VERSION"),
                "Local": node.is_local,
            },
        });
        let [insider, outsider] =
            [None, Some("it is any outsider")].map(|outside_because| Caller {
                outside_because,
                ..*Tags::default().caller()
            });
        let jobs = [
            jobs.json(node, insider).await,
            jobs.json(node, outsider).await,
        ];
        painter.paint(&node.catalog, &node.store.queues(), &tallies, &common, jobs)
    }

    /// `None` for each node that is silent.
    pub(super) async fn ask_others(
        &self,
        store: &Store,
        question: &Question,
    ) -> Vec<Option<Report>> {
        if !self.recorder.options.is_enabled {
            return Vec::new();
        }
        let answers = store.ask_others(format!("{TOPIC}{}", to_json(question)).into());
        let read = |answer: std::io::Result<Bytes>| serde_json::from_slice(&answer.ok()?).ok();
        answers.await.into_iter().map(read).collect()
    }
}

/// The first `running` have just answered. The silent are taken to be those that did so last.
fn nodes(known: &[Known], running: usize, silent: usize) -> Vec<Value> {
    let mut names = Vec::new();
    for (index, node) in known.iter().enumerate() {
        // A node that has restarted is known twice.
        if index < running || !names.contains(&&*node.name) {
            names.push(&*node.name);
        }
    }
    names.resize(running + silent, "unknown");
    let status = |index| {
        if index < running {
            "Running"
        } else {
            "Unreachable"
        }
    };
    let mut nodes = Vec::from_iter(names.into_iter().zip((0..).map(status)));
    nodes.sort_unstable();
    let describe = |(name, status)| json!({ "Name": name, "Status": status });
    nodes.into_iter().map(describe).collect()
}

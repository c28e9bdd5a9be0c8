//! An operator's look into the leader's samples, from any node.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join;
use prometheus::TextEncoder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slimgate_model::Trigger;
use slimgate_promql::{Labels, Parser, Query, Scope, ScrapeLimits, Wanted};
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout};

use super::inbox::Outcome;
use super::plan::is_open;
use super::{LOOKBACK_INTERVALS, RETENTION, Sampler, own};
use crate::scaler::talk::Message;
use crate::scaler::{Scaler, Shared};

/// The metrics of this many queries are gathered. The one that was asked longest ago gives way.
const MAX_ASKED: usize = 64;
/// How long a query waits for the first samples of a new name.
const FIRST_SAMPLE_PATIENCE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(15);
/// The owner, and the `job`, of what the nodes show of themselves.
const NODES: &str = "slimfaas";

/// What an operator wants to know.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Inquiry {
    /// A query's value.
    Value {
        /// PromQL.
        query: String,
        /// In milliseconds since the Unix epoch. `None` is the time of the newest sample.
        at: Option<i64>,
        /// Whose series it sees. `None` is everyone's.
        function: Option<String>,
    },
    /// What is gathered, and how much of it is held.
    Store,
}

/// Why an [`Inquiry`] has no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum InquiryError {
    /// The query cannot be parsed.
    #[error("{0}")]
    Invalid(String),
    /// It gives no finite number, for this reason.
    #[error("{0}")]
    NoValue(String),
    /// Its evaluation broke off.
    #[error("{0}")]
    Failed(String),
    /// Trying again may help.
    #[error("No leader has answered, or too many queries are waiting for it.")]
    Unavailable,
}

/// The queries that operators have asked lately, whose metrics are gathered too.
#[derive(Default)]
pub(super) struct Asked {
    /// Each with the function that it was about and when it was last asked, the oldest first.
    queries: VecDeque<(Query, Option<String>, Instant)>,
    /// Changes with their set.
    pub(super) version: u64,
}

impl Asked {
    pub(super) fn about(&self, function: &str) -> impl Iterator<Item = &Query> {
        let entries = self.queries.iter();
        (entries.filter(move |it| it.1.as_ref().is_none_or(|it| it == function))).map(|it| &it.0)
    }

    /// Gives whether the query may need samples that no earlier one did.
    fn add(&mut self, query: &Query, function: &Option<String>) -> bool {
        let covering = self
            .queries
            .iter()
            .filter(|it| it.1.is_none() || it.1 == *function);
        let gathered: Wanted = covering.map(|it| &it.0).collect();
        let lacks = is_open(query) || !query.names().all(|it| gathered.contains(it));
        let known = self
            .queries
            .iter()
            .position(|it| it.0 == *query && it.1 == *function);
        let is_new = known.and_then(|it| self.queries.remove(it)).is_none();
        if self.queries.len() >= MAX_ASKED {
            self.queries.pop_front();
        }
        (self.queries).push_back((query.clone(), function.clone(), Instant::now()));
        self.version += u64::from(is_new);
        is_new && lacks
    }

    pub(super) fn forget_about(&mut self, function: &str) {
        self.retain(|about, _| about.is_some_and(|it| it != function));
    }

    /// Gives whether any is left.
    pub(super) fn expire(&mut self, leads: bool, now: Instant) -> bool {
        self.retain(|_, at| leads && at + RETENTION > now);
        !self.queries.is_empty()
    }

    fn retain(&mut self, keeps: impl Fn(Option<&str>, Instant) -> bool) {
        let before = self.queries.len();
        self.queries.retain(|it| keeps(it.1.as_deref(), it.2));
        self.version += u64::from(self.queries.len() < before);
    }
}

impl Scaler {
    /// Has the leader answer `inquiry`, as a JSON object.
    pub async fn inquire(&self, inquiry: Inquiry) -> Result<Value, InquiryError> {
        let (shared, id) = (&self.0, fastrand::u64(..));
        let outcome = shared.inbox.expect(id);
        let refusal = async {
            let is_taken = match shared.leads() {
                true => shared.inbox.submit(id, inquiry),
                false => {
                    let answers = shared.ask::<bool>(&Message::Inquire(id, inquiry)).await;
                    answers.into_iter().flatten().any(|it| it)
                }
            };
            if is_taken {
                tokio::time::sleep(PATIENCE).await;
            }
        };
        tokio::select! {
            Ok(outcome) = outcome => outcome,
            () = refusal => Err(InquiryError::Unavailable),
        }
    }
}

impl Shared {
    /// This node's id, and those of its metrics that have these names, in the text format.
    pub(in crate::scaler) fn exposition(&self, names: &[String]) -> Option<(u64, String)> {
        let mut families = self.registry.gather();
        families.retain(|family| names.iter().any(|it| it == family.name()));
        Some((self.id, TextEncoder.encode_to_string(&families).ok()?))
    }
}

impl Sampler {
    pub(super) async fn answer(self: Rc<Self>, id: u64, inquiry: Inquiry) {
        let outcome = match inquiry {
            Inquiry::Value {
                query,
                at,
                function,
            } => self.value(&query, at, function).await,
            Inquiry::Store => Ok(self.contents()),
        };
        if let Some(outcome) = self.shared.inbox.settle(id, outcome) {
            self.shared.tell(&Message::Settle(id, outcome));
        }
    }

    async fn value(
        self: &Rc<Self>,
        text: &str,
        at: Option<i64>,
        function: Option<String>,
    ) -> Outcome {
        let owner = function.as_deref();
        let text = Trigger::fill(text, owner.unwrap_or("${app}"), &self.options.namespace);
        let query = Query::parse(&text).map_err(|it| InquiryError::Invalid(it.to_string()))?;
        let is_new = self.asked.borrow_mut().add(&query, &function);
        let mut batch = self.watch_all(owner);
        let intervals = batch
            .iter()
            .map(|it| it.member.function.workload().spec.scale.scrape_interval);
        let interval = intervals
            .map(|it| it.unwrap_or(self.options.interval))
            .max();
        let lookback = interval.unwrap_or(self.options.interval) * LOOKBACK_INTERVALS;
        if is_new {
            batch.retain(|it| self.renew(it, Instant::now()));
            self.shared.inbox.bell.notify_one();
            let functions = spawn_local(self.clone().pass(batch, false));
            let nodes = spawn_local(self.clone().sample_nodes());
            let _ = timeout(FIRST_SAMPLE_PATIENCE, join(functions, nodes)).await;
        }
        let now = self.now();
        let store = self.store.borrow();
        let is_recent = |it: &i64| now - it < lookback.as_millis() as i64;
        let at = at.or_else(|| store.newest(owner).filter(is_recent));
        match query.value(&store, &Scope::new(owner, at.unwrap_or(now), lookback)) {
            Ok(value) => Ok(json!({ "value": value })),
            Err(error) if error.is_missing() => Err(InquiryError::NoValue(error.to_string())),
            Err(error) => Err(InquiryError::Failed(error.to_string())),
        }
    }

    fn contents(&self) -> Value {
        let mut queries = Vec::from_iter(self.asked.borrow().queries.iter().map(|it| it.0.clone()));
        for function in self.shared.catalog.list() {
            for trigger in &function.workload().spec.scale.triggers {
                let text = Trigger::fill(
                    &trigger.query,
                    function.name().as_str(),
                    &self.options.namespace,
                );
                queries.extend(Query::parse(&text));
            }
        }
        let counts = self.store.borrow().counts();
        json!({
            "requestedMetricNames": BTreeSet::from_iter(queries.iter().flat_map(Query::names)),
            "timestampBuckets": counts.seconds,
            // SlimFaas counts points under both names.
            "seriesCount": counts.points,
            "totalPoints": counts.points,
            "distinctSeries": counts.series,
        })
    }

    /// Stores what the nodes show of themselves, as far as operators' queries name it.
    pub(super) async fn sample_nodes(self: Rc<Self>) {
        let wanted: Wanted = self.asked.borrow().about(NODES).collect();
        let is_wanted = |name: &String| {
            let mut series = ["", "_bucket", "_sum", "_count"].into_iter();
            // A function has those of its own already, and they would count twice.
            !own::is_own(name) && series.any(|suffix| wanted.contains(&format!("{name}{suffix}")))
        };
        let families = self.shared.registry.gather();
        let names = families
            .iter()
            .map(|it| it.name().to_owned())
            .filter(is_wanted);
        let names: Vec<_> = names.collect();
        if names.is_empty() {
            return;
        }
        let own = self.shared.exposition(&names);
        let others = self
            .shared
            .ask::<(u64, String)>(&Message::Metrics(names))
            .await;
        for (node, text) in others.into_iter().flatten().chain(own) {
            let (node, at) = (format!("{NODES}-{node:016x}"), self.now());
            let namespace = &*self.options.namespace;
            let labels = [
                ("job", NODES),
                ("namespace", namespace),
                ("pod", &node),
                ("instance", &node),
            ];
            let mut parser = Parser::new(&wanted, ScrapeLimits::default());
            let page = parser.feed(text.as_bytes()).and_then(|()| parser.finish());
            let (labels, mut store) = (Labels::from_iter(labels), self.store.borrow_mut());
            if store
                .append(NODES, &node, &labels, at, &page.unwrap_or_default())
                .is_err()
            {
                self.asked.borrow_mut().forget_about(NODES);
            }
        }
    }
}

//! Wakes functions, sizes them, and puts them to sleep.
//!
//! Each function has a task that sleeps until a call asks for it, the orchestrator reports a
//! change, or its idle time ends. So nothing waits for a tick, and a sleeping function costs nothing.
//! Any node wakes a function. Only the leader stops a replica, and only with the others' `consent`.
//! A call also counts for all that its function depends on, which is worked out in `demand`.
//! The leader's `sampler` reads the triggers of running functions into each one's `ledger`.

mod demand;
mod explanation;
mod keeper;
mod ledger;
mod metrics;
mod sampler;
mod status;
mod talk;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::{Histogram, HistogramOpts, Registry};
use slimgate_model::{Catalog, Cycle, Function, FunctionName, KafkaBinding, Nodes, Orchestrator};
use slimgate_store::calls::Queues;
use tokio::sync::{OnceCell, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::demand::{Bell, Demand, Graph, Member};
pub use self::explanation::Explanation;
use self::keeper::Keeper;
pub(crate) use self::ledger::KafkaLook;
use self::metrics::Metrics;
use self::sampler::Inbox;
pub use self::sampler::{Fetch, Inquiry, InquiryError, SamplerOptions};
use crate::consent::{Answer, Promise, Question};

/// A cheap handle on the loop that sizes every function of a catalog.
#[derive(Clone)]
pub struct Scaler(Arc<Shared>);

struct Shared {
    catalog: Catalog,
    orchestrator: Arc<dyn Orchestrator>,
    nodes: Arc<dyn Nodes>,
    leadership: watch::Receiver<bool>,
    /// Tells this process from the other nodes, and from its own earlier runs.
    id: u64,
    queues: Option<Queues>,
    /// An earlier process may have served calls until then.
    started: Instant,
    /// The stops that the other nodes had asked for when this one started. `None` if one was silent.
    earlier_stops: OnceCell<Option<Vec<FunctionName>>>,
    bells: Mutex<HashMap<FunctionName, Arc<Bell>>>,
    graph: watch::Sender<Arc<Graph>>,
    wake_seconds: Histogram,
    registry: Registry,
    metrics: Metrics,
    inbox: Inbox,
}

impl Shared {
    fn leads(&self) -> bool {
        *self.leadership.borrow()
    }
}

impl Scaler {
    /// A scaler that does nothing until it is [run](Self::run).
    pub fn new(
        catalog: Catalog,
        orchestrator: Arc<dyn Orchestrator>,
        nodes: Arc<dyn Nodes>,
        queues: Option<Queues>,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let options = HistogramOpts::new(
            "slimgate_wake_duration_seconds",
            "Time from waking a function to its first ready replica.",
        );
        let wake_seconds = Histogram::with_opts(
            options.buckets(prometheus::exponential_buckets(0.004, 2.0, 16)?),
        )?;
        registry.register(Box::new(wake_seconds.clone()))?;
        Ok(Self(Arc::new(Shared {
            catalog,
            orchestrator,
            leadership: nodes.leadership(),
            nodes,
            id: fastrand::u64(..),
            queues,
            started: Instant::now(),
            earlier_stops: OnceCell::new(),
            bells: Mutex::default(),
            graph: watch::Sender::default(),
            wake_seconds,
            registry: registry.clone(),
            metrics: Metrics::new(registry)?,
            inbox: Inbox::default(),
        })))
    }

    /// Wakes a function, or starts its idle time anew. It returns at once.
    pub fn wake(&self, function: &Function) {
        self.bell(function.name()).ring(function);
    }

    /// Sets a gauge that the triggers of `function` see, or with `None` takes it away. It holds until
    /// it is set again. The labels `function`, `job` and `namespace` are added.
    pub fn set_gauge(
        &self,
        function: &Function,
        name: &'static str,
        labels: &[(&'static str, &str)],
        value: Option<f64>,
    ) {
        let labels = labels.iter().map(|&(name, value)| (name, value.to_owned()));
        let (bell, series) = (self.bell(function.name()), (name, labels.collect()));
        let mut gauges = bell.gauges.lock();
        match value {
            Some(value) => gauges.insert(series, value),
            None => gauges.remove(&series),
        };
    }

    /// Keeps the last look at `binding` for the status of `function`, or with `None` forgets it.
    pub(crate) fn set_kafka_look(
        &self,
        function: &Function,
        binding: &KafkaBinding,
        look: Option<KafkaLook>,
    ) {
        let key = (binding.topic.clone(), binding.consumer_group_id.clone());
        let bell = self.bell(function.name());
        let looks = &mut bell.ledger.lock().kafka;
        match look {
            Some(look) => looks.insert(key, look),
            None => looks.remove(&key),
        };
    }

    /// Sizes the functions until it is dropped. With `wake_new`, one that has never been called
    /// counts as just called.
    pub async fn run(self, wake_new: bool) -> Infallible {
        // The nodes keep this closure, and the scaler keeps them.
        let weak = Arc::downgrade(&self.0);
        self.0.nodes.answer_with(Arc::new(move |message| {
            (weak.upgrade()).map_or_else(|| talk::encode(&()), |it| Self(it).reply(&message))
        }));
        let mut listed = self.0.catalog.subscribe();
        let mut cycles = Vec::new();
        let mut tended: HashMap<FunctionName, Arc<Function>> = HashMap::new();
        let mut tasks = JoinSet::new();
        loop {
            tended.retain(|_, function| !function.is_removed());
            (self.0.bells.lock()).retain(|name, _| self.0.catalog.get(name.as_str()).is_some());
            while tasks.try_join_next().is_some() {}
            // Before then, a dependency that is not listed yet would pass for an unknown one.
            let is_complete = self.0.catalog.is_complete();
            let functions = self.0.catalog.list();
            if is_complete {
                for cycle in new_cycles(&functions, &mut cycles) {
                    tracing::warn!(%cycle, "SlimFaas/DependsOn has a cycle, whose functions start together");
                }
                let members = functions.iter().map(|function| Member {
                    function: function.clone(),
                    bell: self.bell(function.name()),
                });
                (self.0.graph).send_replace(Arc::new(Graph::new(members.collect())));
            }
            for function in functions {
                if !tended
                    .get(function.name())
                    .is_some_and(|it| Arc::ptr_eq(it, &function))
                {
                    if wake_new {
                        self.wake(&function);
                    }
                    tended.insert(function.name().clone(), function.clone());
                    tasks.spawn(Keeper::new(&self, function).run());
                }
            }
            listed
                .changed()
                .await
                .expect("the scaler holds the catalog");
        }
    }

    /// `None` if this node does not know the function at the version that the leader does.
    fn answer(&self, question: &Question) -> Option<Answer> {
        let graph = self.0.graph.borrow().clone();
        let Member { function, bell } = graph.get(&question.function)?;
        let mut is_drained = true;
        if let Some(to) = question.unroute_for {
            let mut promise = bell.promise.lock();
            (function.workload().scale).filter(|it| it.version == to.version)?;
            let given = Promise::give(function, to, question.is_under_load, promise.take());
            is_drained = promise.insert(given).is_drained(function);
            bell.sound.notify_one();
        }
        // Read after the unrouting, so a call is either counted here or finds no replica.
        let demand = Demand::of(&graph.sources(function.name()));
        let quiet_since = demand.last_call.unwrap_or(self.0.started);
        Some(Answer {
            quiet_for: (!demand.is_open).then(|| quiet_since.elapsed()),
            is_drained,
        })
    }

    fn bell(&self, name: &FunctionName) -> Arc<Bell> {
        self.0.bells.lock().entry(name.clone()).or_default().clone()
    }
}

/// The cycles that are not among those `known`, which it brings up to date.
fn new_cycles(functions: &[Arc<Function>], known: &mut Vec<Cycle>) -> Vec<Cycle> {
    let lists = functions
        .iter()
        .map(|it| it.workload().spec.depends_on.clone());
    let lists: Vec<_> = lists.collect();
    let names = functions.iter().map(|it| it.name());
    let mut cycles = Cycle::find(names.zip(lists.iter().map(Vec::as_slice)));
    let before = std::mem::replace(known, cycles.clone());
    cycles.retain(|it| !before.contains(it));
    cycles
}

//! Wakes the functions whose Kafka consumer groups have messages waiting.
//!
//! The leader runs one task for each binding, so a slow broker delays only the bindings that need
//! it. It reads offsets, and never consumes or commits.

mod broker;
mod connection;
mod gauges;
mod lag;
mod options;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use prometheus::Registry;
use slimgate_model::{Catalog, Function, FunctionName, KafkaBinding, Nodes};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use self::broker::Brokers;
use self::gauges::{Gauges, Metrics};
use self::lag::Tracker;
pub use self::options::{KafkaOptions, KafkaSasl, KafkaTls, LoadTls};
use crate::Scaler;
use crate::scaler::KafkaLook;

/// The most often that a function is kept awake anew, however short its idle time.
const LEAST_PAUSE: Duration = Duration::from_millis(50);

/// The watcher of every binding, in the settings and in annotations.
pub struct Kafka {
    options: KafkaOptions,
    load_tls: LoadTls,
    catalog: Catalog,
    scaler: Scaler,
    metrics: Metrics,
}

impl Kafka {
    /// Registers its metrics. It connects to nothing until it leads and has a binding.
    pub fn new(
        options: KafkaOptions,
        load_tls: LoadTls,
        catalog: Catalog,
        scaler: Scaler,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let metrics = Metrics::register(registry)?;
        Ok(Self {
            options,
            load_tls,
            catalog,
            scaler,
            metrics,
        })
    }

    /// Watches whenever this node leads, until it is dropped.
    pub async fn run(self, nodes: Arc<dyn Nodes>) -> Infallible {
        let mut leadership = nodes.leadership();
        loop {
            let is_leader = *leadership.borrow_and_update();
            let has_changed = async { leadership.wait_for(|&now| now != is_leader).await.is_ok() };
            tokio::select! {
                never = self.lead(), if is_leader => match never {},
                true = has_changed => {}
                else => std::future::pending().await,
            }
        }
    }

    /// Keeps one task running for each binding.
    async fn lead(&self) -> Infallible {
        while self.catalog.complete().await.is_err() {}
        for (name, _) in &self.options.bindings {
            if self.catalog.get(name.as_str()).is_none() {
                tracing::warn!(function = %name, "a Kafka binding names a function that does not exist");
            }
        }
        let brokers = Arc::new(Brokers::new(self.options.clone(), self.load_tls));
        let (mut listed, mut running) = (self.catalog.subscribe(), HashMap::<_, Running>::new());
        loop {
            let wanted = self.bindings();
            let stale = running.extract_if(|key, it| {
                it.function.is_removed() || wanted.get(key).map(|it| &it.1) != Some(&it.binding)
            });
            for (_, stale) in stale.collect::<Vec<_>>() {
                // Awaited, since it takes its gauges away as it ends, and they may be wanted again.
                stale.task.abort();
                let _ = stale.task.await;
            }
            for (key, (function, binding)) in wanted {
                (running.entry(key)).or_insert_with(|| self.start(&brokers, function, binding));
            }
            let _ = listed.changed().await;
        }
    }

    /// An annotation's binding replaces a setting's for the same topic and group.
    fn bindings(&self) -> BTreeMap<Key, (Arc<Function>, KafkaBinding)> {
        let set = (self.options.bindings.iter())
            .filter_map(|(name, it)| Some((self.catalog.get(name.as_str())?, it.clone())));
        let annotated = self
            .catalog
            .select(|it| !it.workload().spec.kafka.is_empty());
        let annotated = annotated.into_iter().flat_map(|function| {
            let bindings = function.workload().spec.kafka.clone().into_iter();
            bindings.map(move |it| (function.clone(), it))
        });
        let keyed = set.chain(annotated).map(|(function, it)| {
            let key = (
                function.name().clone(),
                it.topic.clone(),
                it.consumer_group_id.clone(),
            );
            (key, (function, it))
        });
        keyed.collect()
    }

    fn start(
        &self,
        brokers: &Arc<Brokers>,
        function: Arc<Function>,
        binding: KafkaBinding,
    ) -> Running {
        let watch = Watch {
            brokers: brokers.clone(),
            gauges: self.metrics.of(&self.scaler, &function, &binding),
            scaler: self.scaler.clone(),
            function: function.clone(),
            binding: binding.clone(),
            interval: self.options.interval,
        };
        let task = AbortOnDropHandle::new(tokio::spawn(watch.run()));
        Running {
            function,
            binding,
            task,
        }
    }
}

/// A function, a topic and a group.
type Key = (FunctionName, String, String);

struct Running {
    function: Arc<Function>,
    binding: KafkaBinding,
    task: AbortOnDropHandle<Infallible>,
}

/// The task of one binding.
struct Watch {
    brokers: Arc<Brokers>,
    gauges: Gauges,
    scaler: Scaler,
    function: Arc<Function>,
    binding: KafkaBinding,
    interval: Duration,
}

impl Watch {
    async fn run(self) -> Infallible {
        let mut tracker = Tracker::new(self.binding.clone());
        let mut last = KafkaLook::default();
        let mut next = Instant::now();
        loop {
            let read = async {
                sleep_until(next).await;
                self.brokers.read(&self.binding).await
            };
            let reading = tokio::select! {
                reading = read => reading,
                never = self.keep_awake(), if last.wakes_for.is_some() => match never {},
            };
            let now = Instant::now();
            next = now + self.interval;
            let look = match reading {
                Ok(reading) => {
                    let is_asleep = self.function.workload().requested() == 0;
                    let verdict = tracker.judge(&reading, is_asleep, now);
                    self.gauges.show(&verdict);
                    KafkaLook {
                        pending: Some(verdict.pending),
                        wakes_for: verdict.reason.map(String::from),
                        error: reading.problem,
                    }
                }
                Err(problem) => {
                    self.gauges.hide_lag();
                    KafkaLook {
                        pending: None,
                        // One failed pass must not stop a function in the middle of its backlog.
                        wakes_for: last.wakes_for.filter(|_| last.pending.is_some()),
                        error: Some(format!("{problem:#}")),
                    }
                }
            };
            self.gauges.report(look.clone());
            self.log(last.error.is_some(), look.error.as_deref());
            last = look;
        }
    }

    /// The function's idle time may be shorter than the time between two passes.
    async fn keep_awake(&self) -> Infallible {
        loop {
            self.scaler.wake(&self.function);
            let idle = self.function.workload().spec.idle_timeout;
            sleep((idle / 4).clamp(LEAST_PAUSE, Duration::from_secs(1))).await;
        }
    }

    fn log(&self, was_failing: bool, problem: Option<&str>) {
        let (function, topic) = (self.function.name(), &self.binding.topic);
        let group = &self.binding.consumer_group_id;
        match (was_failing, problem) {
            (false, Some(problem)) => {
                tracing::warn!(%function, topic, group, problem, "cannot read the lag from Kafka");
            }
            (true, None) => tracing::info!(%function, topic, group, "Kafka answers again"),
            _ => {}
        }
    }
}

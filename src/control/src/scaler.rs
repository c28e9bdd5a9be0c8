//! Wakes functions and puts them to sleep.
//!
//! Each function has a task that sleeps until a call asks for it, the orchestrator reports a
//! change, or its idle time ends. So nothing waits for a tick, and a sleeping function costs nothing.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::{Histogram, HistogramOpts, Registry};
use slimgate_model::{Catalog, Function, FunctionName, Orchestrator, Replica, Scale, ScaleError};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::scale::{Decision, Reason, Seen, decide};

/// Bounds a scale write, and then the wait for the catalog to show it.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// Only probes can be open on an idle function's replica. They get this long to finish.
const PROBE_GRACE: Duration = Duration::from_secs(2);

/// A cheap handle on the loop that sizes every function of a catalog.
#[derive(Clone)]
pub struct Scaler(Arc<Shared>);

struct Shared {
    catalog: Catalog,
    orchestrator: Arc<dyn Orchestrator>,
    bells: Mutex<HashMap<FunctionName, Arc<Bell>>>,
    wake_seconds: Histogram,
}

/// How calls ask a function's task for a replica. Any number of rings make one scale write.
#[derive(Default)]
struct Bell {
    is_rung: AtomicBool,
    sound: Notify,
}

impl Scaler {
    /// A scaler that does nothing until it is [run](Self::run).
    pub fn new(
        catalog: Catalog,
        orchestrator: Arc<dyn Orchestrator>,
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
            bells: Mutex::default(),
            wake_seconds,
        })))
    }

    /// Wakes a function, or starts its idle time anew. It returns at once.
    pub fn wake(&self, function: &Function) {
        function.touch();
        let bell = self.bell(function.name());
        bell.is_rung.store(true, Ordering::SeqCst);
        bell.sound.notify_one();
    }

    /// Sizes the functions until it is dropped. With `wake_new`, one that has never been called
    /// counts as just called.
    pub async fn run(self, wake_new: bool) -> Infallible {
        let mut listed = self.0.catalog.subscribe();
        let mut tended: HashMap<FunctionName, Arc<Function>> = HashMap::new();
        let mut tasks = JoinSet::new();
        loop {
            tended.retain(|_, function| !function.is_removed());
            (self.0.bells.lock()).retain(|name, _| self.0.catalog.get(name.as_str()).is_some());
            while tasks.try_join_next().is_some() {}
            for function in self.0.catalog.list() {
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

    fn bell(&self, name: &FunctionName) -> Arc<Bell> {
        self.0.bells.lock().entry(name.clone()).or_default().clone()
    }
}

/// The task of one function.
struct Keeper {
    shared: Arc<Shared>,
    function: Arc<Function>,
    changes: watch::Receiver<()>,
    bell: Arc<Bell>,
    /// When the function was woken, until it is ready.
    woken_at: Option<Instant>,
    /// When it then became ready, or when this node first found it running.
    ready_at: Option<Instant>,
}

impl Keeper {
    fn new(scaler: &Scaler, function: Arc<Function>) -> Self {
        let is_running = function.workload().scale.is_some_and(|it| it.requested > 0);
        Self {
            shared: scaler.0.clone(),
            changes: function.subscribe(),
            bell: scaler.bell(function.name()),
            woken_at: None,
            ready_at: is_running.then(Instant::now),
            function,
        }
    }

    async fn run(mut self) {
        let mut backoff = FIRST_BACKOFF;
        let mut is_rung = false;
        while !self.function.is_removed() {
            self.changes.mark_unchanged();
            is_rung |= self.bell.is_rung.swap(false, Ordering::SeqCst);
            self.note_readiness();
            match self.decide(is_rung) {
                (Decision::Resize { replicas, why }, Some(from)) => {
                    match self.resize(from, replicas, why).await {
                        Ok(()) => (backoff, is_rung) = (FIRST_BACKOFF, false),
                        Err(error) => {
                            if error != ScaleError::Conflict {
                                let function = self.function.name().as_str();
                                tracing::warn!(function, replicas, %error, "cannot resize");
                            }
                            let _ = timeout(backoff, self.changes.changed()).await;
                            backoff = LONGEST_BACKOFF.min(backoff * 2);
                        }
                    }
                }
                (decision, _) => {
                    is_rung = false;
                    let until = match decision {
                        Decision::Hold { until } => until,
                        Decision::Resize { .. } => None,
                    };
                    tokio::select! {
                        _ = self.changes.changed() => {}
                        () = self.bell.sound.notified() => {}
                        () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => {}
                    }
                }
            }
        }
    }

    fn note_readiness(&mut self) {
        if let Some(woken_at) = self
            .woken_at
            .take_if(|_| self.function.ready_replicas() > 0)
        {
            let took = woken_at.elapsed();
            self.shared.wake_seconds.observe(took.as_secs_f64());
            let (function, milliseconds) = (self.function.name().as_str(), took.as_millis() as u64);
            tracing::info!(function, milliseconds, "awake");
            self.ready_at = Some(Instant::now());
        }
    }

    /// The decision, and the size that it was made on. A function with fixed replicas has none.
    fn decide(&self, is_rung: bool) -> (Decision, Option<Scale>) {
        let workload = self.function.workload();
        let Some(scale) = workload.scale else {
            return (Decision::Hold { until: None }, None);
        };
        let seen = Seen {
            requested: scale.requested,
            is_starting: self.woken_at.is_some()
                && scale.requested > 0
                && workload.failure.is_none(),
            is_wanted: is_rung || self.function.open_calls() > 0,
            quiet_since: self.function.last_call().max(self.ready_at),
        };
        (decide(&workload.spec, seen, Instant::now()), Some(scale))
    }

    async fn resize(&mut self, from: Scale, replicas: u32, why: Reason) -> Result<(), ScaleError> {
        let leaving: Vec<_> = self
            .function
            .replicas()
            .into_iter()
            .skip(replicas as usize)
            .collect();
        leaving
            .iter()
            .for_each(|replica| replica.set_draining(true));
        let mut written = Ok(());
        if why != Reason::Idle || self.stays_idle(&leaving).await {
            let started = Instant::now();
            written = self
                .write(Scale {
                    requested: replicas,
                    ..from
                })
                .await;
            if written.is_ok() {
                self.woken_at = (from.requested == 0).then_some(started);
                tracing::info!(
                    function = self.function.name().as_str(),
                    replicas,
                    ?why,
                    "resized"
                );
            }
        }
        // Those that were stopped are no longer ready. Any other takes calls again.
        leaving
            .iter()
            .for_each(|replica| replica.set_draining(false));
        written
    }

    /// Whether no call has come since `leaving` began to drain. One that comes later than this
    /// cannot reach them: it waits in line, and wakes the function again.
    async fn stays_idle(&self, leaving: &[Arc<Replica>]) -> bool {
        let deadline = Instant::now() + PROBE_GRACE;
        loop {
            let is_drained = leaving.iter().all(|replica| replica.open_calls() == 0);
            let (decision, _) = self.decide(self.bell.is_rung.load(Ordering::SeqCst));
            let is_idle = matches!(
                decision,
                Decision::Resize {
                    why: Reason::Idle,
                    ..
                }
            );
            if !is_idle || is_drained || Instant::now() >= deadline {
                return is_idle;
            }
            sleep(FIRST_BACKOFF).await;
        }
    }

    /// Writes a size, and waits for the catalog to show it, so that it is not written twice.
    async fn write(&mut self, to: Scale) -> Result<(), ScaleError> {
        let function = &self.function;
        let is_shown = |(): &()| {
            function.is_removed()
                || function
                    .workload()
                    .scale
                    .is_none_or(|it| it.version != to.version)
        };
        let write = async {
            self.shared.orchestrator.scale(function.name(), to).await?;
            // The sender lives in the function, so the wait cannot fail.
            let _ = self.changes.wait_for(is_shown).await;
            Ok(())
        };
        let late = |_| {
            Err(ScaleError::Failed(
                "the orchestrator did not answer in time".into(),
            ))
        };
        timeout(WRITE_TIMEOUT, write).await.unwrap_or_else(late)
    }
}

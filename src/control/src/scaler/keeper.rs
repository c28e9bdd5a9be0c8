//! The task of one function.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::select_all;
use slimgate_model::{Awaited, Function, Replica, Scale, ScaleError};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::demand::{Bell, Demand, Graph, Member};
use super::{Scaler, Shared};
use crate::consent::{self, LAPSE, Promise, Question, Silence};
use crate::scale::{Decision, Reason, SHORTEST_RECHECK, Seen, decide, serves_dependants};

/// Bounds a scale write, and then the wait for the catalog to show it.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// Only probes can be open on an idle function's replica. They get this long to finish.
const PROBE_GRACE: Duration = Duration::from_secs(2);
/// The time between tries to stop a replica while some node does not answer.
const SILENCE_RECHECK: Duration = Duration::from_secs(1);

pub(super) struct Keeper {
    shared: Arc<Shared>,
    function: Arc<Function>,
    changes: watch::Receiver<()>,
    leadership: watch::Receiver<bool>,
    bell: Arc<Bell>,
    graph: watch::Receiver<Arc<Graph>>,
    /// What else ends this wait: a dependant's next call, or news of a dependency.
    watched: Vec<watch::Receiver<()>>,
    /// Whether the size was zero when it was last seen or written.
    was_asleep: bool,
    /// Whether it was woken, by any node, and has not been ready since.
    is_starting: bool,
    /// When this node woke it, until it is ready.
    woken_at: Option<Instant>,
    /// The latest of its waking, its becoming ready, this node's becoming leader, and the last call
    /// that another node has told of.
    kept_since: Instant,
    /// The other nodes are not asked again before then.
    next_question: Instant,
    is_blocked: bool,
}

/// What the task does next.
enum Step {
    Wait(Option<Instant>),
    /// It would grow, but for a dependency.
    Await(Awaited),
    Grow(Scale, u32, Reason),
    Shrink(Scale, u32),
    /// Voids the leader's write, so that a promise can end.
    Withdraw(Scale),
}

impl Keeper {
    pub(super) fn new(scaler: &Scaler, function: Arc<Function>) -> Self {
        // A stop to which this node consented before a restart may still be on its way.
        if scaler.0.nodes.has_others() && scaler.0.started.elapsed() < LAPSE + WRITE_TIMEOUT {
            let bell = scaler.bell(function.name());
            let mut promise = bell.promise.lock();
            *promise = promise.take().or_else(|| Promise::forgotten(&function));
        }
        Self {
            shared: scaler.0.clone(),
            changes: function.subscribe(),
            leadership: scaler.0.nodes.leadership(),
            bell: scaler.bell(function.name()),
            graph: scaler.0.graph.subscribe(),
            watched: Vec::new(),
            was_asleep: true,
            is_starting: false,
            woken_at: None,
            kept_since: Instant::now(),
            next_question: Instant::now(),
            is_blocked: false,
            function,
        }
    }

    pub(super) async fn run(mut self) {
        let function = &self.function;
        let is_known = |graph: &Arc<Graph>| graph.get(function.name()).is_some();
        let _ = (self
            .graph
            .wait_for(|it| is_known(it) || function.is_removed()))
        .await;
        let mut backoff = FIRST_BACKOFF;
        let mut is_rung = false;
        while !self.function.is_removed() {
            self.changes.mark_unchanged();
            is_rung |= self.bell.is_rung.swap(false, SeqCst);
            self.note_readiness();
            let outcome = match self.next_step(is_rung) {
                Step::Wait(until) => {
                    is_rung = false;
                    self.wait(until, None).await;
                    continue;
                }
                Step::Await(dependency) => {
                    is_rung = false;
                    self.wait(None, Some(dependency)).await;
                    continue;
                }
                Step::Grow(from, replicas, why) => {
                    let written = self.resize(from, replicas, why).await;
                    written.inspect(|()| is_rung = false)
                }
                Step::Shrink(from, replicas) => self.shrink(from, replicas).await,
                Step::Withdraw(size) => self.withdraw(size).await,
            };
            let Err(error) = outcome else {
                backoff = FIRST_BACKOFF;
                continue;
            };
            if error != ScaleError::Conflict {
                let function = self.function.name().as_str();
                tracing::warn!(function, %error, "cannot resize");
            }
            let _ = timeout(backoff, self.changes.changed()).await;
            backoff = LONGEST_BACKOFF.min(backoff * 2);
        }
    }

    async fn wait(&mut self, until: Option<Instant>, awaited: Option<Awaited>) {
        self.note_awaited(awaited);
        self.bell.settled.send_replace(());
        let is_watching = !self.watched.is_empty();
        let watched = self.watched.iter_mut().map(|it| Box::pin(it.changed()));
        tokio::select! {
            _ = async { select_all(watched).await.1 }, if is_watching => {}
            _ = self.graph.changed() => {}
            _ = self.changes.changed() => {}
            () = self.bell.sound.notified() => {}
            Ok(()) = self.leadership.changed() => self.kept_since = Instant::now(),
            () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => {}
        }
    }

    fn note_awaited(&self, awaited: Option<Awaited>) {
        let name = awaited.as_ref().map(|it| it.name.clone());
        if self.function.set_awaited(awaited)
            && let Some(dependency) = name
        {
            let function = self.function.name().as_str();
            // Functions are on their way, while a process may be gone for good.
            match self.function.workload().missing_process {
                Some(_) => tracing::warn!(function, dependency, "waiting for a process to run"),
                None => tracing::info!(function, dependency, "waiting for a dependency"),
            }
        }
        if self.function.is_crashing() {
            self.bell.waking_until.lock().take();
        }
    }

    fn note_readiness(&mut self) {
        let mut waking_until = self.bell.waking_until.lock();
        if waking_until.is_some() && self.function.ready_replicas() > 0 {
            // Its dependencies' idle time starts here, as its own does.
            self.function.touch();
            *waking_until = None;
        }
        let workload = self.function.workload();
        let is_asleep = workload.requested() == 0;
        if std::mem::replace(&mut self.was_asleep, is_asleep) && !is_asleep {
            (self.is_starting, self.kept_since) = (true, Instant::now());
        }
        if is_asleep {
            (self.is_starting, self.woken_at) = (false, None);
        } else if self.is_starting && workload.replicas.iter().any(|it| it.ready) {
            (self.is_starting, self.kept_since) = (false, Instant::now());
            if let Some(took) = self.woken_at.take().map(|it| it.elapsed()) {
                self.shared.wake_seconds.observe(took.as_secs_f64());
                let function = self.function.name().as_str();
                tracing::info!(function, milliseconds = took.as_millis() as u64, "awake");
            }
        }
    }

    fn next_step(&mut self, is_rung: bool) -> Step {
        let graph = self.graph.borrow_and_update().clone();
        let sources = graph.sources(self.function.name());
        self.watch_dependants(&sources);
        let mut demand = Demand::of(&sources);
        demand.is_open |= is_rung;
        if let Some(step) = self.keep_promise(demand) {
            return step;
        }
        let leads = self.leads();
        match self.decide(demand) {
            None => Step::Wait(None),
            Some((Decision::Resize { replicas, why }, from)) if why != Reason::Idle => {
                match self.awaited(&graph, why) {
                    Some(dependency) => Step::Await(dependency),
                    None => Step::Grow(from, replicas, why),
                }
            }
            Some(_) if !leads => Step::Wait(None),
            Some((Decision::Hold { until }, _)) => Step::Wait(until),
            Some(_) if Instant::now() < self.next_question => Step::Wait(Some(self.next_question)),
            Some((Decision::Resize { replicas, .. }, from)) => Step::Shrink(from, replicas),
        }
    }

    /// A dependant that is awake rings no bell, so its next call must be watched for. That is
    /// needed only while this function takes no calls.
    fn watch_dependants(&mut self, sources: &[&Member]) {
        self.watched.clear();
        let is_asleep = (self.function.workload().scale).is_some_and(|it| it.requested == 0);
        if sources.len() > 1 && (is_asleep || self.bell.promise.lock().is_some()) {
            (self.watched).extend(sources.iter().map(|it| it.function.watch_for_call()));
        }
    }

    /// The dependency that forbids a rise, if any. It then watches those instead of any calls.
    fn awaited(&mut self, graph: &Graph, why: Reason) -> Option<Awaited> {
        self.watched.clear();
        if let Some(process) = &self.function.workload().missing_process {
            return Some(Awaited {
                name: format!("processes:{process}"),
                is_crashing: false,
            });
        }
        // A minimum holds without any call, and nothing wakes the dependencies then.
        if why == Reason::BelowMinimum {
            return None;
        }
        let mut unready = Vec::new();
        for Member { function, bell } in graph.prerequisites(&self.function) {
            let settled = bell.settled.subscribe();
            if !serves_dependants(&function.workload(), function.ready_replicas()) {
                self.watched.push(settled);
                unready.push(Awaited {
                    name: function.name().to_string(),
                    is_crashing: function.is_crashing(),
                });
            }
        }
        unready.into_iter().max_by_key(|it| it.is_crashing)
    }

    fn leads(&mut self) -> bool {
        let leads = self.leadership.borrow_and_update();
        if leads.has_changed() {
            self.kept_since = Instant::now();
        }
        *leads
    }

    /// The decision, and the size that it was made on. A function with fixed replicas has none.
    fn decide(&self, demand: Demand) -> Option<(Decision, Scale)> {
        let workload = self.function.workload();
        let scale = workload.scale?;
        let is_running = scale.requested > 0;
        let seen = Seen {
            requested: scale.requested,
            is_starting: self.is_starting && is_running && workload.failure.is_none(),
            is_wanted: demand.is_open,
            // Only a call on this node wakes it. The rest only keeps it awake.
            quiet_since: demand.last_call.max(is_running.then_some(self.kept_since)),
        };
        Some((decide(&workload.spec, seen, Instant::now()), scale))
    }

    /// The step that a promise calls for, while there is one.
    fn keep_promise(&self, demand: Demand) -> Option<Step> {
        let mut promise = self.bell.promise.lock();
        let given = promise.as_ref()?;
        let size = self.function.workload().scale;
        let Some(size) = size.filter(|it| it.version == given.to.version) else {
            promise.take()?.end();
            return None;
        };
        // A dependant's call may have come and gone, since it did not have to wait.
        let is_wanted = demand.is_open || demand.last_call > Some(given.given_at);
        Some(match is_wanted || given.has_lapsed(&self.function) {
            true => Step::Withdraw(size),
            false => Step::Wait(Some(given.given_at + LAPSE)),
        })
    }

    async fn withdraw(&mut self, size: Scale) -> Result<(), ScaleError> {
        let written = self.write(size).await;
        // An orchestrator that is down must not take running replicas with it. By now the leader
        // has given up on its own write.
        let is_old = |it: &mut Promise| it.given_at.elapsed() >= LAPSE + WRITE_TIMEOUT;
        if let Err(ScaleError::Failed(_)) = written {
            let mut promise = self.bell.promise.lock();
            promise.take_if(is_old).into_iter().for_each(Promise::end);
        }
        written
    }

    /// Stops the replicas beyond `replicas`, if every node consents.
    async fn shrink(&mut self, from: Scale, replicas: u32) -> Result<(), ScaleError> {
        if self.ask(from, None).await.is_none() {
            return Ok(());
        }
        let leaving: Vec<_> = consent::beyond(&self.function, replicas).collect();
        leaving.iter().for_each(|it| it.set_draining(true));
        let written = match self.stays_idle(from, replicas, &leaving).await {
            true => self.resize(from, replicas, Reason::Idle).await,
            false => Ok(()),
        };
        // Those that were stopped are no longer ready. Any other takes calls again, unless a newer
        // leader has been promised otherwise.
        let promise = self.bell.promise.lock();
        (leaving.iter())
            .filter(|replica| !promise.as_ref().is_some_and(|it| it.covers(replica)))
            .for_each(|replica| replica.set_draining(false));
        written
    }

    /// Whether no call has come, on any node, since `leaving` began to drain there. One that comes
    /// later than this cannot reach them: it waits in line, and wakes the function again.
    async fn stays_idle(&mut self, from: Scale, requested: u32, leaving: &[Arc<Replica>]) -> bool {
        let deadline = Instant::now() + PROBE_GRACE;
        loop {
            let Some(others_drained) = self.ask(from, Some(Scale { requested, ..from })).await
            else {
                return false;
            };
            let is_drained = others_drained && leaving.iter().all(|it| it.open_calls() == 0);
            if is_drained || Instant::now() >= deadline {
                return true;
            }
            sleep(FIRST_BACKOFF).await;
        }
    }

    /// Asks the other nodes. If the function is then idle everywhere and still at `from`, it gives
    /// whether they have drained.
    async fn ask(&mut self, from: Scale, unroute_for: Option<Scale>) -> Option<bool> {
        let question = Question {
            function: self.function.name().clone(),
            unroute_for,
        };
        let answer = tokio::select! {
            biased;
            answer = consent::ask(&*self.shared.nodes, &question) => answer,
            // A call here, or a newer leader, must not wait for a slow node.
            () = self.bell.sound.notified() => return None,
        };
        let now = Instant::now();
        let answer = answer.map_err(|why| self.note_silence(&why)).ok()?;
        self.is_blocked = false;
        let Some(quiet_for) = answer.quiet_for else {
            let idle_timeout = self.function.workload().spec.idle_timeout;
            self.next_question = now + idle_timeout.max(SHORTEST_RECHECK);
            return None;
        };
        self.kept_since = (now.checked_sub(quiet_for).into_iter()).fold(self.kept_since, Ord::max);
        let leads = self.leads();
        let demand = Demand::of(&self.graph.borrow().sources(self.function.name()));
        match self.decide(demand)? {
            (Decision::Resize { why, .. }, size) if why == Reason::Idle && size == from => {
                leads.then_some(answer.is_drained)
            }
            _ => None,
        }
    }

    fn note_silence(&mut self, why: &Silence) {
        self.next_question = Instant::now() + SILENCE_RECHECK;
        if !std::mem::replace(&mut self.is_blocked, true) {
            let function = self.function.name().as_str();
            tracing::warn!(function, %why, "idle, but kept awake until every node confirms it");
        }
    }

    async fn resize(&mut self, from: Scale, replicas: u32, why: Reason) -> Result<(), ScaleError> {
        let started = Instant::now();
        let requested = replicas;
        self.write(Scale { requested, ..from }).await?;
        self.woken_at = (from.requested == 0).then_some(started);
        // Another node may wake it again before this task has seen the zero.
        self.was_asleep |= replicas == 0;
        let function = self.function.name().as_str();
        tracing::info!(function, replicas, ?why, "resized");
        Ok(())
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

//! The task of one function.

mod follow;
mod stop;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::select_all;
use jiff::Timestamp;
use slimgate_model::{Awaited, Function, Scale, ScaleError};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use self::stop::Drain;
use super::demand::{Bell, Demand, Graph, Member};
use super::talk::Message;
use super::{Scaler, Shared};
use crate::consent::{LAPSE, Promise};
use crate::scale::{Decision, Reason, Restraint, Seen, decide, serves_dependants};

/// Bounds a scale write, and then the wait for the catalog to show it.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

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
    /// When this node woke it, until it is ready.
    woken_at: Option<Instant>,
    /// The last scheduled wake-up that was acted on.
    wake_up: Option<Timestamp>,
    /// Whether the next rise is owed to that.
    is_scheduled: bool,
    /// Whether this node has begun to lead since the task last decided.
    has_taken_over: bool,
    /// Another node had a call open, so the function is not idle before then.
    busy_until: Instant,
    /// A node was silent, and the others are not asked again before then.
    next_question: Instant,
    is_blocked: bool,
    drain: Option<Drain>,
}

/// What the task does next.
enum Step {
    Wait(Option<Instant>),
    /// It would grow, but for a dependency.
    Await(Awaited),
    Grow(Scale, u32, Reason),
    /// Stops replicas of an idle function.
    Shrink(Scale, u32),
    /// Stops replicas while the rest take calls.
    Drain(Scale, u32),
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
            woken_at: None,
            wake_up: None,
            is_scheduled: false,
            has_taken_over: true,
            busy_until: Instant::now(),
            drain: None,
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
            self.follow_schedule();
            is_rung |= self.bell.is_rung.swap(false, SeqCst);
            self.note_readiness();
            let step = self.next_step(is_rung);
            let outcome = match self.after_drain(step) {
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
                Step::Drain(from, replicas) => {
                    is_rung = false;
                    self.drain(from, replicas).await
                }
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
        let until = [until, self.next_schedule_check(), self.next_pace_check()];
        let until = until.into_iter().flatten().min();
        let is_watching = !self.watched.is_empty();
        let watched = self.watched.iter_mut().map(|it| Box::pin(it.changed()));
        tokio::select! {
            _ = async { select_all(watched).await.1 }, if is_watching => {}
            _ = self.graph.changed() => {}
            _ = self.changes.changed() => {}
            () = self.bell.sound.notified() => {}
            () = self.bell.news.notified() => {}
            Ok(()) = self.leadership.changed() => self.note_leadership(),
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
        drop(waking_until);
        let (workload, mut ledger) = (self.function.workload(), self.bell.ledger.lock());
        let is_asleep = workload.requested() == 0;
        if std::mem::replace(&mut self.was_asleep, is_asleep) && !is_asleep {
            (ledger.is_starting, ledger.is_sampled) = (true, false);
            ledger.keep_since(Instant::now());
            self.is_scheduled = false;
        }
        if is_asleep {
            (ledger.is_starting, self.woken_at) = (false, None);
        } else if ledger.is_starting && workload.replicas.iter().any(|it| it.ready) {
            ledger.is_starting = false;
            ledger.keep_since(Instant::now());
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
        let leads = self.leads();
        self.follow_triggers(leads);
        if let Some(step) = self.keep_promise(demand) {
            return step;
        }
        let now = Instant::now();
        let decision = self.decide(demand);
        let is_falling = matches!(decision, Some((Decision::Resize { replicas, .. }, from)) if replicas < from.requested);
        self.bell.ledger.lock().obstacle = is_falling.then_some(match self.is_blocked {
            true => Restraint::SilentNode,
            false => Restraint::Draining,
        });
        match decision {
            None => Step::Wait(None),
            Some((Decision::Resize { replicas, why }, from)) if !is_falling => {
                match self.awaited(&graph, why) {
                    Some(dependency) => Step::Await(dependency),
                    None => Step::Grow(from, replicas, why),
                }
            }
            Some(_) if !leads => Step::Wait(None),
            Some((Decision::Hold { until }, _)) if self.busy_until > now => {
                Step::Wait(until.map(|it| it.min(self.busy_until)))
            }
            Some((Decision::Hold { until }, _)) => Step::Wait(until),
            Some(_) if now < self.next_question => Step::Wait(Some(self.next_question)),
            Some((
                Decision::Resize {
                    replicas,
                    why: Reason::Idle,
                },
                from,
            )) => Step::Shrink(from, replicas),
            Some((Decision::Resize { replicas, .. }, from)) => {
                let workload = self.function.workload();
                let mut staying = workload.replicas.iter().take(replicas as usize);
                match staying.any(|it| it.ready) {
                    true => Step::Drain(from, replicas),
                    false => Step::Wait(None),
                }
            }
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
        let workload = self.function.workload();
        if let Some(process) = &workload.missing_process {
            return Some(Awaited {
                name: format!("processes:{process}"),
                is_crashing: workload.has_process_ended,
            });
        }
        // A minimum or a trigger holds without any call, and nothing wakes the dependencies then.
        if why != Reason::Called {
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
        let (leads, has_changed) = {
            let leads = self.leadership.borrow_and_update();
            (*leads, leads.has_changed())
        };
        if has_changed {
            self.note_leadership();
        }
        leads
    }

    fn note_leadership(&mut self) {
        self.has_taken_over = true;
        self.bell.ledger.lock().keep_since(Instant::now());
    }

    fn idle_timeout(&self) -> Duration {
        (self.function.workload().spec).idle_timeout_at(Timestamp::now())
    }

    /// The decision, and the size that it was made on. A function with fixed replicas has none.
    fn decide(&self, demand: Demand) -> Option<(Decision, Scale)> {
        let (workload, now) = (self.function.workload(), Instant::now());
        let scale = workload.scale?;
        let (is_running, ledger) = (scale.requested > 0, self.bell.ledger.lock());
        let seen = Seen {
            requested: scale.requested,
            is_starting: ledger.is_starting && is_running && workload.failure.is_none(),
            has_failure: workload.failure.is_some(),
            // Only a call on this node wakes it. The rest only keeps it awake.
            is_wanted: demand.is_open || (is_running && now < self.busy_until),
            quiet_since: demand
                .last_call
                .max(ledger.kept_since.filter(|_| is_running)),
            idle_timeout: self.idle_timeout(),
            advised: ledger.advice(&workload, now).map(|it| it.replicas),
        };
        Some((decide(&workload.spec, seen, now), scale))
    }

    async fn resize(&mut self, from: Scale, replicas: u32, why: Reason) -> Result<(), ScaleError> {
        let started = Instant::now();
        let why = match why {
            Reason::Called if self.is_scheduled => Reason::Scheduled,
            why => why,
        };
        let change = {
            let (workload, ledger) = (self.function.workload(), self.bell.ledger.lock());
            ledger.describe(&workload.spec, from.requested, replicas, why)
        };
        let requested = replicas;
        self.write(Scale { requested, ..from }).await?;
        if from.requested == 0 {
            self.woken_at = Some(started);
        }
        // Another node may wake it again before this task has seen the zero.
        self.was_asleep |= replicas == 0;
        let name = self.function.name();
        tracing::info!(function = name.as_str(), replicas, ?why, "resized");
        (self.shared).tell(&Message::Resized(name.clone(), change.clone()));
        let mut ledger = self.bell.ledger.lock();
        ledger.note_change(change);
        if ledger.is_sampled && matches!(why, Reason::Triggers | Reason::Idle) {
            (ledger.history).note_applied(from.requested, replicas, Instant::now());
        }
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

//! The task of one queue.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use slimgate_model::{Activity, Background, Function};
use slimgate_store::Pinned;
use slimgate_store::calls::{Ending, Offer, QueueName, Settlement, Stage, Summary};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use super::attempt::Destination;
use super::rests::Rests;
use super::{Phase, Shared, attempt, decide};

/// Half of what a batch of the store holds.
const MAX_STEP_BYTES: usize = 2 << 20;
/// The pause before a step is repeated, and between looks at things that give no notice.
const PAUSE: Duration = Duration::from_millis(50);

/// An ended try that the log does not have yet.
struct Unrecorded {
    settlement: Settlement,
    place: u64,
    _result: Option<Pinned>,
}

pub(super) struct Lane {
    shared: Arc<Shared>,
    queue: QueueName,
    summaries: watch::Receiver<Arc<Summary>>,
    leadership: watch::Receiver<bool>,
    phase: watch::Receiver<Phase>,
    listed: watch::Receiver<()>,
    function: Option<(Arc<Function>, watch::Receiver<()>)>,
    activity: Option<(Activity, Background)>,
    /// By ticket, the open claims that a try was started for, with their calls' numbers.
    started: HashMap<u64, (u64, AbortHandle)>,
    tries: JoinSet<Unrecorded>,
    unrecorded: VecDeque<Unrecorded>,
    /// The one command in flight. If it fails, it gives its settlements back.
    step: Option<BoxFuture<'static, Result<(), Vec<Unrecorded>>>>,
    rests: Rests,
}

impl Lane {
    pub(super) fn new(
        shared: Arc<Shared>,
        queue: QueueName,
        summaries: watch::Receiver<Arc<Summary>>,
    ) -> Self {
        let mut lane = Self {
            leadership: shared.leadership.clone(),
            phase: shared.phase.subscribe(),
            listed: shared.catalog.subscribe(),
            shared,
            queue,
            summaries,
            function: None,
            activity: None,
            started: HashMap::new(),
            tries: JoinSet::new(),
            unrecorded: VecDeque::new(),
            step: None,
            rests: Rests::default(),
        };
        lane.find_function();
        lane
    }

    pub(super) async fn run(mut self) {
        loop {
            let began = Instant::now();
            let summary = self.summaries.borrow_and_update().clone();
            self.follow_claims(&summary);
            let metrics = self.shared.metrics.of(self.function());
            metrics.snapshot.observe(began.elapsed().as_secs_f64());
            self.keep_awake(&summary);
            let recheck = self.send_step(&summary);
            let metrics = self.shared.metrics.of(self.function());
            metrics.cycle.observe(began.elapsed().as_secs_f64());

            let is_idle = self.tries.is_empty() && self.step.is_none();
            if is_idle && *self.phase.borrow() == Phase::Draining {
                return;
            } else if is_idle && !*self.leadership.borrow() {
                // A follower has no use for every entry.
                tokio::select! {
                    () = sleep(PAUSE) => {}
                    _ = self.leadership.changed() => continue,
                }
            }
            let cause = self.wait(recheck).await;
            self.shared.metrics.woke(self.function(), cause);
        }
    }

    /// Waits for anything to happen, and says what did.
    async fn wait(&mut self, recheck: Option<Instant>) -> &'static str {
        let changes = self.function.as_mut().map(|(_, changes)| changes.changed());
        let cause = tokio::select! {
            biased;
            Some(result) = OptionFuture::from(self.step.as_mut()) => {
                self.step = None;
                // Without a quorum, a node that stops must not wait for one.
                let failed = result.err().filter(|_| *self.phase.borrow() < Phase::Draining);
                self.unrecorded.extend(failed.into_iter().flatten());
                "commit"
            }
            _ = self.leadership.changed() => "leadership",
            _ = self.phase.changed() => "leadership",
            _ = self.listed.changed() => {
                self.find_function();
                "replicas"
            }
            Some(_) = OptionFuture::from(changes) => {
                self.rests = Rests::default();
                "replicas"
            }
            Some(ended) = self.tries.join_next() => {
                self.note(ended);
                // Answers that are already in the sockets join the same step.
                if !self.tries.is_empty() {
                    tokio::task::yield_now().await;
                }
                "completion"
            }
            _ = self.summaries.changed() => "commit",
            Some(()) = OptionFuture::from(recheck.map(sleep_until)) => "timer",
        };
        while let Some(ended) = self.tries.try_join_next() {
            self.note(ended);
        }
        cause
    }

    fn function(&self) -> Option<&Arc<Function>> {
        self.function.as_ref().map(|(function, _)| function)
    }

    fn find_function(&mut self) {
        let found = self.shared.catalog.get(&self.queue);
        if found.as_ref().map(Arc::as_ptr) != self.function().map(Arc::as_ptr) {
            self.function = found.map(|function| (function.clone(), function.subscribe()));
            self.activity = None;
        }
    }

    /// The scaler keeps a function up, and wakes it again, for as long as a call is counted.
    fn keep_awake(&mut self, summary: &Summary) {
        let is_needed = self.shared.dispatches() && decide::needs_function(summary);
        match self.function().filter(|_| is_needed) {
            None => self.activity = None,
            Some(function) if self.activity.is_none() => {
                let background = function.begin_background();
                let activity = (function.begin_call(), background);
                if function.ready_replicas() == 0 {
                    self.shared.scaler.wake(function);
                }
                self.activity = Some(activity);
            }
            Some(_) => {}
        }
        if let Some(load) = self
            .function()
            .and_then(|it| it.load())
            .filter(|_| is_needed)
        {
            load.note_queue(summary.ready());
        }
    }

    /// Starts a try for each new claim of this node, and breaks off those of cancelled calls.
    fn follow_claims(&mut self, summary: &Summary) {
        let mut closed = Vec::new();
        self.started.retain(|&ticket, (number, task)| {
            let is_open = summary.is_open(*number, ticket);
            if !is_open && !task.is_finished() {
                closed.push((*number, task.clone()));
            }
            is_open
        });
        for (number, task) in closed {
            // A callback may come before the answer to its own try, which is then left to end.
            let status = self.shared.queues.peek(&self.queue, number);
            if status.is_ok_and(|it| it.is_none_or(|it| it.stage == Stage::Cancelled)) {
                task.abort();
            }
        }
        let mut places = None;
        for (number, claim) in summary.own_claims() {
            if self.started.contains_key(&claim.ticket) {
                continue;
            }
            let function = self.function().cloned();
            let places: &HashMap<_, _> = places.get_or_insert_with(|| {
                let replicas = function.iter().flat_map(|it| it.routable_replicas());
                replicas.map(|it| (decide::place(&it), it)).collect()
            });
            let outage = self.rests.outage(places.keys().copied(), Instant::now());
            let destination = function.zip(places.get(&claim.place).cloned());
            let destination = destination.map(|(function, replica)| Destination {
                function,
                replica,
                outage,
            });
            let (shared, queue) = (self.shared.clone(), self.queue.clone());
            let task = self.tries.spawn(async move {
                let (ending, pinned) =
                    attempt::run(&shared, &queue, number, claim, destination).await;
                let ticket = claim.ticket;
                Unrecorded {
                    settlement: Settlement {
                        number,
                        ticket,
                        ending,
                    },
                    place: claim.place,
                    _result: pinned,
                }
            });
            self.started.insert(claim.ticket, (number, task));
        }
    }

    /// A try that was broken off, or panicked, has no ending: its claim is gone, or lapses.
    fn note(&mut self, ended: Result<Unrecorded, JoinError>) {
        let Ok(ended) = ended else { return };
        match ended.settlement.ending {
            Ending::Unsent => self.rests.begin(ended.place, Instant::now()),
            _ => self.rests.end(ended.place),
        }
        self.unrecorded.push_back(ended);
    }

    /// Records the tries that have ended and asks for more, unless a step is in flight. Gives the
    /// time at which a step might be possible without any notice.
    fn send_step(&mut self, summary: &Summary) -> Option<Instant> {
        let is_waiting = summary.ready() > 0 && !summary.is_paused();
        if self.step.is_some() || (self.unrecorded.is_empty() && !is_waiting) {
            return None;
        }
        let offer = self.offer();
        if self.unrecorded.is_empty() && !offer.as_ref().is_some_and(|it| summary.has_room(it)) {
            // Neither the end of a rest nor that of a drain is announced.
            let ready = self
                .function()?
                .workload()
                .replicas
                .iter()
                .filter(|it| it.ready)
                .count();
            let is_held_back = offer?.places.len() < ready || !self.rests.is_empty();
            let now = Instant::now();
            return is_held_back.then(|| self.rests.next_end(now).unwrap_or(now + PAUSE));
        }
        let mut bytes = 0;
        let fits = |it: &&Unrecorded| {
            bytes += it.settlement.size();
            bytes <= MAX_STEP_BYTES
        };
        let count = self.unrecorded.iter().take_while(fits).count();
        let sent: Vec<_> = self.unrecorded.drain(..count).collect();
        let (shared, queue) = (self.shared.clone(), self.queue.clone());
        let timer = self
            .shared
            .metrics
            .of(self.function())
            .dequeue
            .start_timer();
        let step = async move {
            let settlements = sent.iter().map(|it| it.settlement.clone()).collect();
            if shared.queues.step(queue, settlements, offer).await.is_ok() {
                timer.observe_duration();
                return Ok(());
            }
            sleep(PAUSE).await;
            Err(sent)
        };
        self.step = Some(step.boxed());
        None
    }

    fn offer(&mut self) -> Option<Offer> {
        let mut offer = decide::offer(self.function().filter(|_| self.shared.dispatches())?);
        self.rests.restrict(&mut offer, Instant::now());
        Some(offer)
    }
}

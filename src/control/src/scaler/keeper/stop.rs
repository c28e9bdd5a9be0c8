//! How a function's task stops replicas, and keeps the promises that it gave to a leader that does.

use std::sync::Arc;
use std::time::Duration;

use slimgate_model::{Replica, Scale, ScaleError};
use tokio::time::{Instant, sleep};

use super::{FIRST_BACKOFF, Keeper, Step, WRITE_TIMEOUT};
use crate::consent::{self, Answer, LAPSE, Promise, Question, Silence};
use crate::dispatch::place;
use crate::scale::{Decision, Reason, SHORTEST_RECHECK};
use crate::scaler::demand::Demand;
use crate::scaler::talk::Message;

/// Only probes can be open on an idle function's replica. They get this long to finish.
const PROBE_GRACE: Duration = Duration::from_secs(2);
/// The time between tries to stop a replica while some node does not answer.
const SILENCE_RECHECK: Duration = Duration::from_secs(1);
/// The longest between two looks at a drain. Each renews the nodes' promises, well before they lapse.
const DRAIN_RECHECK: Duration = Duration::from_millis(250);

/// The leader's own part in stopping replicas while calls flow.
pub(super) struct Drain {
    promise: Promise,
    since: Instant,
}

impl Keeper {
    /// The step that a promise calls for, while there is one.
    pub(super) fn keep_promise(&self, demand: Demand) -> Option<Step> {
        let mut promise = self.bell.promise.lock();
        let given = promise.as_ref()?;
        let size = self.function.workload().scale;
        let Some(size) = size.filter(|it| it.version == given.to.version) else {
            promise.take()?.end(None);
            return None;
        };
        // A dependant's call may have come and gone, since it did not have to wait.
        let is_wanted = demand.is_open || demand.last_call > Some(given.given_at);
        let is_served = given.is_under_load && self.function.ready_replicas() > 0;
        Some(
            match (is_wanted && !is_served) || given.has_lapsed(&self.function) {
                true => Step::Withdraw(size),
                false => Step::Wait(Some(given.given_at + LAPSE)),
            },
        )
    }

    pub(super) async fn withdraw(&mut self, size: Scale) -> Result<(), ScaleError> {
        let is_forgotten = (self.bell.promise.lock().as_ref()).is_some_and(|it| it.is_forgotten);
        if is_forgotten && !self.shared.may_be_stopping(self.function.name()).await {
            // The leader may have been given a real one meanwhile.
            if let Some(promise) = self.bell.promise.lock().take_if(|it| it.is_forgotten) {
                promise.end(None);
            }
            return Ok(());
        }
        let written = self.write(size).await;
        self.end_drain();
        // An orchestrator that is down must not take running replicas with it. By now the leader
        // has given up on its own write.
        let is_old = |it: &mut Promise| it.given_at.elapsed() >= LAPSE + WRITE_TIMEOUT;
        if let Err(ScaleError::Failed(_)) = written
            && let Some(promise) = self.bell.promise.lock().take_if(is_old)
        {
            promise.end(None);
        }
        written
    }

    /// Stops the replicas of an idle function beyond `replicas`, if every node consents.
    pub(super) async fn shrink(&mut self, from: Scale, replicas: u32) -> Result<(), ScaleError> {
        if self.ask(from, None, Reason::Idle).await.is_none() {
            return Ok(());
        }
        let to = Scale {
            requested: replicas,
            ..from
        };
        let own = Promise::give(&self.function, to, false, None);
        let written = match self.stays_idle(from, &own).await {
            true => self.resize(from, replicas, Reason::Idle).await,
            false => Ok(()),
        };
        own.end(self.bell.promise.lock().as_ref());
        written
    }

    /// Whether no call has come, on any node, since the replicas began to drain there. One that
    /// comes later than this cannot reach them: it waits in line, and wakes the function again.
    async fn stays_idle(&mut self, from: Scale, own: &Promise) -> bool {
        let deadline = Instant::now() + PROBE_GRACE;
        loop {
            let Some(others_drained) = self.ask(from, Some(own.to), Reason::Idle).await else {
                return false;
            };
            if (others_drained && own.is_drained(&self.function)) || Instant::now() >= deadline {
                return true;
            }
            sleep(FIRST_BACKOFF).await;
        }
    }

    /// One round of stopping the replicas beyond `replicas`, while the others serve on.
    ///
    /// No call is ever cut, so the rounds go on for as long as one is open and the triggers want
    /// no more. The task decides anew between any two.
    pub(super) async fn drain(&mut self, from: Scale, replicas: u32) -> Result<(), ScaleError> {
        // Nothing is unrouted unless every node answers.
        if self.drain.is_none() && self.ask(from, None, Reason::Triggers).await.is_none() {
            return Ok(());
        }
        let to = Scale {
            requested: replicas,
            ..from
        };
        let (earlier, since) = self.drain.take().map(|it| (it.promise, it.since)).unzip();
        let since = since.unwrap_or_else(Instant::now);
        let promise = Promise::give(&self.function, to, true, earlier);
        let is_drained_here = promise.is_drained(&self.function);
        self.drain = Some(Drain { promise, since });
        let Some(others_drained) = self.ask(from, Some(to), Reason::Triggers).await else {
            return Ok(());
        };
        let leaving: Vec<_> = consent::beyond(&self.function, replicas).collect();
        if is_drained_here && others_drained && !self.has_async_tries(&leaving) {
            let written = self.resize(from, replicas, Reason::Triggers).await;
            self.end_drain();
            return written;
        }
        let pause = (since.elapsed() / 4).clamp(FIRST_BACKOFF, DRAIN_RECHECK);
        self.wait(Some(Instant::now() + pause), None).await;
        Ok(())
    }

    /// A replica that has answered 202 is at work with no connection open.
    fn has_async_tries(&self, replicas: &[Arc<Replica>]) -> bool {
        let queues = self.shared.queues.as_ref();
        let queue = queues.and_then(|it| it.summary(self.function.name().as_str()));
        queue.is_some_and(|queue| replicas.iter().any(|it| queue.has_tries_at(place(it))))
    }

    /// `step`, unless it gives up a drain. The other nodes' promises are then voided first.
    pub(super) fn after_drain(&mut self, step: Step) -> Step {
        let Some(to) = self.drain.as_ref().map(|it| it.promise.to) else {
            return step;
        };
        let size = self.function.workload().scale;
        match (size.filter(|it| it.version == to.version), &step) {
            (Some(_), Step::Drain(_, replicas)) if *replicas <= to.requested => return step,
            (None, _) | (_, Step::Grow(..)) => {}
            (Some(size), _) => return Step::Withdraw(size),
        }
        self.end_drain();
        step
    }

    fn end_drain(&mut self) {
        if let Some(drain) = self.drain.take() {
            drain.promise.end(self.bell.promise.lock().as_ref());
        }
    }

    /// Asks the other nodes. If the function is then still at `from` and to shrink for `reason`, it
    /// gives whether they have drained.
    async fn ask(
        &mut self,
        from: Scale,
        unroute_for: Option<Scale>,
        reason: Reason,
    ) -> Option<bool> {
        if let Some(to) = unroute_for {
            *self.bell.stop_asked_at.lock() = Some(to.version);
        }
        let question = Message::Consent(Question {
            function: self.function.name().clone(),
            unroute_for,
            is_under_load: reason == Reason::Triggers,
        });
        let answers = tokio::select! {
            biased;
            answers = self.shared.ask(&question) => answers,
            // A call here, or a newer leader, must not wait for a slow node.
            () = self.bell.sound.notified() => return None,
        };
        let now = Instant::now();
        let answer = Answer::of_all(answers).map_err(|why| self.note_silence(&why));
        let answer = answer.ok()?;
        self.is_blocked = false;
        match answer.quiet_for {
            None => self.busy_until = now + self.idle_timeout().max(SHORTEST_RECHECK),
            Some(quiet_for) => {
                if let Some(last_call) = now.checked_sub(quiet_for) {
                    self.bell.ledger.lock().keep_since(last_call);
                }
            }
        }
        let leads = self.leads();
        let demand = Demand::of(&self.graph.borrow().sources(self.function.name()));
        let (Decision::Resize { replicas, why }, size) = self.decide(demand)? else {
            return None;
        };
        let is_enough =
            unroute_for.map_or(replicas < from.requested, |it| replicas <= it.requested);
        (leads && why == reason && size == from && is_enough).then_some(answer.is_drained)
    }

    fn note_silence(&mut self, why: &Silence) {
        self.next_question = Instant::now() + SILENCE_RECHECK;
        if !std::mem::replace(&mut self.is_blocked, true) {
            let function = self.function.name().as_str();
            tracing::warn!(function, %why, "its replicas are kept until every node confirms the stop");
        }
    }
}

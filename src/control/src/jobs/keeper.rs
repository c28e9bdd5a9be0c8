//! The task of one run, from its claim until the orchestrator has nothing left of it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use slimgate_model::job::{JobDefinition, JobName, JobRequest, RunError, RunInfo, RunOrder};
use slimgate_store::Error;
use slimgate_store::calls::{Run, State};
use tokio::sync::watch;
use tokio::time::sleep;

use super::decide::{Facts, Step, decide};
use super::needs::{Needs, is_met};
use super::note::Note;
use super::term::RunName;
use super::{RUNNER_DEADLINE, STORE_PAUSE, Shared, request_of, stored};

/// In milliseconds: how far this node's reports may lag behind those of the last leader.
const ADOPTION_GRACE: u64 = 5000;

pub(super) struct Keeper {
    shared: Arc<Shared>,
    job: JobName,
    id: String,
    /// Rings at each report on the run, and when its claim opens or closes.
    bell: watch::Receiver<()>,
    needs: Needs,
    born_at: u64,
    lost_at: u64,
    /// How often in a row the orchestrator has not done as it was asked, and when to ask again.
    setbacks: (u32, u64),
}

enum Next {
    Again,
    /// Until there is news, or until this time of the store.
    Wait(Option<u64>),
    Done,
}

impl Keeper {
    pub(super) fn new(shared: Arc<Shared>, (job, id): RunName, bell: watch::Receiver<()>) -> Self {
        let now = shared.runs.now();
        Self {
            shared,
            job,
            id,
            bell,
            needs: Needs::default(),
            born_at: now,
            lost_at: now + ADOPTION_GRACE,
            setbacks: (0, 0),
        }
    }

    pub(super) async fn run(mut self) -> (RunName, watch::Receiver<()>) {
        loop {
            self.bell.mark_unchanged();
            match self.look().await {
                Ok(Next::Again) => {}
                Ok(Next::Wait(until)) => {
                    let nap = until.map(|it| it.saturating_sub(self.shared.runs.now()));
                    let nap = OptionFuture::from(nap.map(|it| sleep(Duration::from_millis(it))));
                    tokio::select! {
                        Ok(()) = self.bell.changed() => {}
                        () = self.needs.changed() => {}
                        Some(()) = nap => {}
                    }
                }
                Ok(Next::Done) => return ((self.job, self.id), self.bell),
                Err(_) => sleep(STORE_PAUSE).await,
            }
        }
    }

    async fn look(&mut self) -> Result<Next, Error> {
        // Confirmed, so that a leader which was paused does not start what another has finished.
        let view = self.shared.runs.current(&self.job).await?;
        let run = stored(&view, &self.id)?;
        let seen = self.shared.board().run(&self.id);
        match run {
            Some(run) if run.status.state() == State::Running => {
                let request = request_of(&view, run.status.id.number)?.unwrap_or_default();
                drop(view);
                self.tend(&run, &request, seen.as_ref()).await
            }
            run => {
                drop(view);
                self.needs = Needs::default();
                Ok(self.clear_away(run, seen).await)
            }
        }
    }

    async fn tend(
        &mut self,
        run: &Run,
        request: &JobRequest,
        seen: Option<&RunInfo>,
    ) -> Result<Next, Error> {
        let (shared, note) = (self.shared.clone(), Note::of(run));
        let job = shared.definition(&self.job);
        let dependencies = job.as_ref().map(|it| it.dependencies(request));
        let dependencies = dependencies.unwrap_or_default();
        self.needs.hold(&shared, &dependencies);
        let ttl = job
            .as_ref()
            .map_or_else(|| JobDefinition::default().ttl, |it| it.ttl);
        let facts = Facts {
            note: &note,
            seen,
            retries_itself: shared.runner.as_ref().is_some_and(|it| it.retries_itself()),
            backoff_limit: job.as_ref().map_or(0, |it| it.backoff_limit),
            ttl: ttl.as_millis() as u64,
            lost_at: self.lost_at,
            now: shared.runs.now(),
        };
        if facts.report().is_some() {
            // From here on, its absence is no lag.
            (self.lost_at, self.setbacks) = (0, (0, 0));
        }
        let step = match (decide(facts), job) {
            (Step::Start(_), None) => facts.abandon("the job's definition was removed"),
            (Step::Start(_), _) if facts.now < self.setbacks.1 => Step::Wait(Some(self.setbacks.1)),
            (Step::Start(_), _) if !dependencies.iter().all(|it| is_met(&shared.catalog, it)) => {
                Step::Wait(None)
            }
            (Step::Start(attempt), Some(job)) => {
                let (queued, started) = (run.status.accepted_at, run.status.started_at);
                let order = job.order(request, &self.id, queued, started.unwrap_or(queued));
                self.start(RunOrder { attempt, ..order }, facts).await
            }
            (step, _) => step,
        };
        match step {
            Step::Wait(until) => return Ok(Next::Wait(until)),
            Step::Record(state, new) if state.has_ended() || new != note => {
                let recorded = shared
                    .runs
                    .record(&self.job, &run.status, state, new.encode());
                if recorded.await? {
                    self.log(state, &new);
                }
            }
            _ => {}
        }
        Ok(Next::Again)
    }

    async fn start(&mut self, order: RunOrder, facts: Facts<'_>) -> Step {
        let started = self.shared.with_runner(|it| it.start(&order)).await;
        match started {
            Ok(()) => {
                self.setbacks = (0, 0);
                self.lost_at = self.shared.runs.now() + RUNNER_DEADLINE.as_millis() as u64;
                let note = Note {
                    tries: order.attempt,
                    ..Note::default()
                };
                Step::Record(State::Running, note)
            }
            Err(RunError::Refused(why)) => facts.abandon(&why),
            // It may exist, so it can neither be failed nor give up its slot.
            Err(RunError::Unavailable(why)) => {
                self.note_setback();
                Step::Record(State::Running, facts.note.clone().with_error(&why))
            }
        }
    }

    /// Removes a run that has no claim: at once if it was cancelled, and otherwise after its TTL.
    /// One that the store does not know, such as an earlier gateway's, is left to end by itself.
    async fn clear_away(&mut self, run: Option<Run>, seen: Option<RunInfo>) -> Next {
        let Some(seen) = seen else {
            return Next::Done;
        };
        let ended_at = match run.map(|it| (it.status.state(), it.status.stage_time)) {
            Some((State::Cancelled, _)) => None,
            Some((State::Queued, _)) => return Next::Done,
            _ if !seen.phase.has_ended() => return Next::Done,
            Some((_, recorded_at)) => Some(recorded_at),
            None => Some(seen.ended_at.unwrap_or(self.born_at)),
        };
        let due = ended_at.map_or(0, |it| it.saturating_add(seen.ttl.as_millis() as u64));
        let due = due.max(self.setbacks.1);
        if self.shared.runs.now() < due {
            return Next::Wait(Some(due));
        }
        let removed = self.shared.with_runner(|it| it.remove(&seen)).await;
        if let Err(error) = removed {
            tracing::warn!(run = seen.name(), %error, "cannot remove a job's run");
        }
        // Even after a success, it is asked again if the run is still reported by then.
        self.note_setback();
        Next::Again
    }

    fn note_setback(&mut self) {
        let count = self.setbacks.0;
        let pause = (1000 << count.min(5)).min(30_000);
        self.setbacks = (count + 1, self.shared.runs.now() + pause);
    }

    fn log(&self, state: State, note: &Note) {
        let (run, id, tries) = (self.job.of_run(&self.id), &self.id, note.tries);
        match (state, &note.error) {
            (State::Succeeded, _) => tracing::info!(run, id, tries, "a job's run succeeded"),
            (State::Failed, Some(error)) => {
                tracing::warn!(run, id, tries, error, "a job's run failed");
            }
            (_, Some(error)) => tracing::warn!(run, id, error, "a job's run will be tried again"),
            (_, None) => tracing::info!(run, id, tries, "a job's run started"),
        }
    }
}

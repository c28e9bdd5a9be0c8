//! Runs as callers see them: what the store has, with what the orchestrator reports.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use slimgate_model::Dependency;
use slimgate_model::job::{JobName, RunInfo, RunPhase};
use slimgate_store::Error;
use slimgate_store::calls::{Run, RunsView, Stage, State};

use super::needs::is_met;
use super::note::Note;
use super::{Jobs, request_of, stored};

/// The most queued runs that are listed, or counted for a position.
const MAX_QUEUED: usize = 10_000;
/// How many of the last runs are searched for those that [stand in](stands_in).
const MAX_STAND_INS: usize = 32;

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
pub enum RunStatus {
    /// It waits for a slot or a dependency.
    Queued,
    /// It has a slot, and is starting or between two tries.
    Pending,
    /// Its image cannot be pulled.
    ImagePullBackOff,
    /// Its process runs.
    Running,
    /// A try ended with the code 0.
    Succeeded,
    /// Its last try failed.
    Failed,
    /// It was deleted before its end.
    Cancelled,
}

/// One run. Times are in Unix milliseconds.
#[derive(Clone, Debug)]
pub struct RunView {
    /// The id that its caller was given.
    pub id: String,
    /// Its name in the orchestrator.
    pub name: String,
    /// How far it has come.
    pub status: RunStatus,
    /// How many runs are before it, while it is queued.
    pub position: Option<u64>,
    /// Only a run that the store does not know lacks it.
    pub queued_at: Option<u64>,
    /// When it got its slot.
    pub started_at: Option<u64>,
    /// When its end was recorded.
    pub ended_at: Option<u64>,
    /// How many tries were made.
    pub tries: u32,
    /// Of the last try that ended.
    pub exit_code: Option<i32>,
    /// Why it failed, or is held up.
    pub error: Option<String>,
    /// The dependencies that are not ready. Only [`Jobs::find`] gives them.
    pub waits_for: Vec<Dependency>,
}

/// Whether a run is listed in the place of an object that the orchestrator does not have.
pub(super) fn stands_in(run: &Run, now: u64) -> bool {
    let listed_for = Note::of(run).listed_for;
    listed_for.is_some_and(|it| now < run.status.stage_time.saturating_add(it))
}

impl RunView {
    fn of(job: &JobName, run: &Run, seen: Option<&RunInfo>) -> Self {
        let (stored, note, id) = (&run.status, Note::of(run), run.status.id.to_string());
        let live = seen.filter(|it| stored.state() == State::Running && !it.phase.has_ended());
        let status = match (stored.state(), seen.map(|it| it.phase)) {
            (State::Queued | State::Retrying, _) => RunStatus::Queued,
            (State::Succeeded, _) => RunStatus::Succeeded,
            (State::Failed, _) => RunStatus::Failed,
            (State::Cancelled, _) => RunStatus::Cancelled,
            (State::Running, None) => RunStatus::Pending,
            (State::Running, Some(phase)) if !phase.has_ended() => phase.into(),
            (State::Running, _) if note.retry_at.is_some() => RunStatus::Pending,
            // An end shows once it is recorded, so that it is never taken back.
            (State::Running, _) => RunStatus::Running,
        };
        let tries = match status {
            RunStatus::Cancelled => stored.tries,
            _ => note.tries.max(live.map_or(0, |it| it.tries)),
        };
        Self {
            name: job.of_run(&id),
            id,
            status,
            position: None,
            queued_at: Some(stored.accepted_at),
            started_at: stored.started_at,
            ended_at: stored.state().has_ended().then_some(stored.stage_time),
            tries,
            exit_code: note.exit_code,
            error: live.map_or(note.error, |it| it.error.clone()),
            waits_for: Vec::new(),
        }
    }

    fn unstored(seen: RunInfo) -> Self {
        Self {
            name: seen.name(),
            id: seen.id,
            status: seen.phase.into(),
            position: None,
            queued_at: None,
            started_at: None,
            ended_at: seen.ended_at,
            tries: seen.tries,
            exit_code: seen.exit_code,
            error: seen.error,
            waits_for: Vec::new(),
        }
    }
}

impl From<RunPhase> for RunStatus {
    fn from(phase: RunPhase) -> Self {
        match phase {
            RunPhase::Pending => Self::Pending,
            RunPhase::ImagePullBackOff => Self::ImagePullBackOff,
            RunPhase::Running => Self::Running,
            RunPhase::Succeeded => Self::Succeeded,
            RunPhase::Failed => Self::Failed,
        }
    }
}

impl Jobs {
    /// One run, for as long as the store or the orchestrator has it.
    pub async fn find(&self, job: &JobName, id: &str) -> Result<Option<RunView>, Error> {
        let view = self.0.runs.current(job).await?;
        let seen = self.0.board().run(id).filter(|it| it.job == *job);
        let Some(run) = stored(&view, id)? else {
            return Ok(seen.map(RunView::unstored));
        };
        let (mut found, number) = (RunView::of(job, &run, seen.as_ref()), run.status.id.number);
        if found.status == RunStatus::Queued {
            let queued = view.queued(MAX_QUEUED)?;
            let before = queued.partition_point(|&it| it < number) as u64;
            // Further back, cancelled runs are counted too.
            let uncounted = queued
                .last()
                .map_or(0, |last| number.saturating_sub(last + 1));
            found.position = Some(before + uncounted);
        }
        if matches!(found.status, RunStatus::Queued | RunStatus::Pending)
            && let Some((job, request)) = self.0.definition(job).zip(request_of(&view, number)?)
        {
            found.waits_for = job.dependencies(&request);
            found.waits_for.retain(|it| !is_met(&self.0.catalog, it));
        }
        Ok(Some(found))
    }

    /// The started runs, newest first, and then the queued ones in order. Among the first are up to
    /// `history` that have ended, even if the orchestrator no longer has them.
    pub async fn list(&self, job: &JobName, history: usize) -> Result<Vec<RunView>, Error> {
        let view = self.0.runs.current(job).await?;
        let mut runs = self.started_in(&view, job, history)?;
        for (position, number) in (0..).zip(view.queued(MAX_QUEUED)?) {
            runs.extend(view.get(number)?.map(|it| RunView {
                position: Some(position),
                ..RunView::of(job, &it, None)
            }));
            if position % 256 == 255 {
                tokio::task::yield_now().await;
            }
        }
        Ok(runs)
    }

    /// The started runs, newest first, as far as this node knows. It needs no quorum.
    pub fn started(&self, job: &JobName) -> Vec<RunView> {
        let started = (self.0.runs.local(job)).and_then(|it| self.started_in(&it, job, 0));
        let reported = |_| {
            self.0
                .board()
                .runs_of(job)
                .into_iter()
                .map(RunView::unstored)
                .collect()
        };
        started.unwrap_or_else(reported)
    }

    fn started_in(
        &self,
        view: &RunsView,
        job: &JobName,
        history: usize,
    ) -> Result<Vec<RunView>, Error> {
        let (queue, board, now) = (view.summary()?, self.0.board(), self.0.runs.now());
        let (mut runs, mut unstored) = (Vec::new(), Vec::new());
        for seen in board.runs_of(job) {
            match stored(view, &seen.id)? {
                Some(run) => {
                    runs.extend(Some(run).filter(|it| it.status.stage != Stage::Cancelled))
                }
                None => unstored.push(RunView::unstored(seen)),
            }
        }
        for number in queue.claimed() {
            runs.extend(view.get(number)?);
        }
        let searched = MAX_STAND_INS * usize::from(queue.count(&[Stage::Failed]) > 0);
        let ended = view.ended(history.max(searched))?.into_iter().enumerate();
        runs.extend((ended.filter(|(at, it)| *at < history || stands_in(it, now))).map(|it| it.1));

        let by_age = runs
            .into_iter()
            .map(|it| (Reverse(it.status.id.number), it));
        let by_age: BTreeMap<_, _> = by_age.collect();
        let seen = |run: &Run| board.run(&run.status.id.to_string());
        let known = (by_age.values()).map(|it| RunView::of(job, it, seen(it).as_ref()));
        unstored.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        Ok(known.chain(unstored).collect())
    }
}

//! A run's log, from the orchestrator.

use std::future::ready;

use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyStream, StreamBody};
use slimgate_model::job::{JobName, RunInfo, RunPhase};
use slimgate_model::{Body, Cause, Refusal};

use super::{Jobs, stored, unavailable};

enum Source {
    Ready(RunInfo),
    /// No process has run yet.
    Awaited,
    Gone,
}

impl Jobs {
    /// What a run has printed, or `None` if there is no such run. With `follow`, the body waits for
    /// the run to start and goes on until that try ends, or until this node stops.
    pub async fn logs(
        &self,
        job: &JobName,
        id: &str,
        follow: bool,
    ) -> Result<Option<Body>, Refusal> {
        let body = match self.source(job, id).await? {
            None => return Ok(None),
            Some(Source::Gone) => {
                let detail = "The run was removed with its log, or never started.";
                return Err(Refusal::new(Cause::LogGone, detail));
            }
            Some(Source::Ready(run)) => self.open(&run, follow).await?,
            Some(Source::Awaited) if follow => {
                let later = self.clone().once_started(job.clone(), id.to_owned());
                let frames = stream::once(later).map_ok(BodyStream::new).try_flatten();
                Body::new(StreamBody::new(frames))
            }
            Some(Source::Awaited) => Body::empty(),
        };
        let jobs = self.clone();
        // Broken off and not ended, so that its reader does not take it for the whole log.
        let broken = stream::once(async move {
            jobs.left().await;
            Some(Err(Refusal::new(Cause::NodeBusy, "The node is stopping.")))
        });
        let frames = BodyStream::new(body).map(Some).chain(stream::iter([None]));
        let frames = stream::select(frames, broken).scan((), |(), frame| ready(frame));
        Ok(Some(Body::new(StreamBody::new(frames))))
    }

    async fn source(&self, job: &JobName, id: &str) -> Result<Option<Source>, Refusal> {
        let run = stored(&self.0.runs.current(job).await?, id)?;
        let has_ended = run.map(|it| it.status.state().has_ended());
        let is_starting = |it: &RunInfo| {
            matches!(it.phase, RunPhase::Pending | RunPhase::ImagePullBackOff) && it.tries <= 1
        };
        Ok(match self.0.board().run(id).filter(|it| it.job == *job) {
            Some(seen) if has_ended == Some(false) && is_starting(&seen) => Some(Source::Awaited),
            Some(seen) => Some(Source::Ready(seen)),
            None => has_ended.map(|it| if it { Source::Gone } else { Source::Awaited }),
        })
    }

    async fn once_started(self, job: JobName, id: String) -> Result<Body, Refusal> {
        let mut additions = self.0.runs.additions();
        loop {
            let (report, commits) = (self.0.board().next_report(), self.0.runs.watch(&job));
            match self.source(&job, &id).await? {
                Some(Source::Awaited) => {}
                Some(Source::Ready(run)) => return self.open(&run, true).await,
                Some(Source::Gone) | None => return Ok(Body::empty()),
            }
            let commit = async {
                match commits {
                    Some(mut commits) => commits.changed().await,
                    None => additions.changed().await,
                }
            };
            tokio::select! {
                () = report => {}
                _ = commit => {}
            }
        }
    }

    async fn open(&self, run: &RunInfo, follow: bool) -> Result<Body, Refusal> {
        let opened = self.0.with_runner(|it| it.logs(run, follow));
        opened.await.map_err(unavailable)
    }
}

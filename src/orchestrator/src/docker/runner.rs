//! Starts, removes and reads the containers of jobs.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bollard::container::LogOutput;
use bollard::query_parameters::LogsOptions;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use slimgate_model::Body;
use slimgate_model::job::{JobRunner, RunError, RunInfo, RunOrder, RunPhase};
use tokio::sync::mpsc;

use super::engine::{Engine, EngineError};
use super::launch;
use super::runs::Runs;
use super::watch::News;
use crate::run;

/// Podman may send no head before a container's first line.
const FIRST_LINE_WAIT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub(super) struct Runner {
    pub(super) namespace: Arc<str>,
    pub(super) runs: Arc<Runs>,
    /// To the loop that follows the engine, which puts all looks at a container in order.
    pub(super) news: mpsc::Sender<News>,
}

impl Runner {
    /// Looks at a container by its name or id, so that nothing waits for an event. Gives its id and
    /// whether it has started, unless it is gone.
    pub(super) async fn look(
        &self,
        engine: &Engine,
        container: &str,
    ) -> Result<Option<(String, bool)>, EngineError> {
        let mut sighting = engine.clone().look(container.to_owned()).await?;
        let found = (sighting.container.as_ref()).map(|it| (it.id.clone(), it.has_started()));
        if let Some((id, _)) = &found {
            sighting.id.clone_from(id);
        }
        let _ = self.news.send(News::Seen(sighting)).await;
        Ok(found)
    }

    pub(super) async fn discard(
        &self,
        engine: &Engine,
        container: &str,
    ) -> Result<(), EngineError> {
        if let Some((id, _)) = self.look(engine, container).await? {
            // It may have stopped long ago, and the removal kills what is left.
            let _ = engine.stop(&id, launch::GRACE).await;
            engine.remove(&id).await?;
            self.look(engine, &id).await?;
        }
        Ok(())
    }
}

impl JobRunner for Runner {
    fn start<'a>(&'a self, order: &'a RunOrder) -> BoxFuture<'a, Result<(), RunError>> {
        Box::pin(async move {
            let engine = self.runs.engine()?;
            if let Some(launch) = self.runs.begin(order) {
                tokio::spawn(launch::run(self.clone(), engine, order.clone(), launch));
            }
            Ok(())
        })
    }

    fn remove<'a>(&'a self, run: &'a RunInfo) -> BoxFuture<'a, Result<(), RunError>> {
        Box::pin(async move {
            let (engine, mut containers) = (self.runs.engine()?, Vec::new());
            if let Some(launch) = self.runs.leave(&run.id) {
                launch.stop.cancel();
                launch.ended.cancelled().await;
                containers.push(launch::container_name(&launch.info));
            }
            containers.extend(self.runs.containers(&run.id).into_values().rev());
            for container in containers {
                let discarded = self.discard(&engine, &container).await;
                discarded.map_err(|error| RunError::Unavailable(error.to_string()))?;
            }
            self.runs.drop_launch(&run.id);
            run::until_forgotten(self.runs.board()?, &run.id).await
        })
    }

    fn logs<'a>(&'a self, run: &'a RunInfo, follow: bool) -> BoxFuture<'a, Result<Body, RunError>> {
        Box::pin(async move {
            let client = self.runs.engine()?.within(FIRST_LINE_WAIT);
            let (runs, id, last) = (self.runs.clone(), run.id.clone(), run.tries);
            let follow = follow && !run.phase.has_ended();
            let containers = async move {
                if let (true, Ok(board)) = (follow, runs.board()) {
                    use RunPhase::{ImagePullBackOff, Pending};
                    board
                        .until(&id, |it| !matches!(it, Some(Pending | ImagePullBackOff)))
                        .await;
                }
                stream::iter(runs.containers(&id))
            };
            let logs = (stream::once(containers).flatten()).flat_map(move |(number, container)| {
                let options = LogsOptions {
                    follow: follow && number == last,
                    stdout: true,
                    stderr: true,
                    ..LogsOptions::default()
                };
                client.logs(&container, Some(options))
            });
            let pieces = logs.map_ok(LogOutput::into_bytes);
            Ok(run::body(pieces.map_err(io::Error::other)))
        })
    }
}

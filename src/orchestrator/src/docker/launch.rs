//! Makes one try of a run: pulls its image, creates its container and starts it.

use std::time::Duration;

use bollard::models::{ContainerCreateBody, EndpointSettings, HostConfig};
use bollard::query_parameters::{CreateImageOptions, InspectImageOptions};
use futures_util::StreamExt;
use slimgate_model::job::{RunError, RunInfo, RunOrder, RunPhase, quantity};
use tokio::time::{sleep, timeout};

use super::engine::{Engine, EngineError, WORK_TIMEOUT, unless_gone};
use super::runner::Runner;
use super::runs::Launch;
use super::{copy, labels};
use crate::backoff::Backoff;
use crate::run;
use crate::script::CommandLine;

/// The time between SIGTERM and SIGKILL.
pub(super) const GRACE: Duration = Duration::from_secs(5);
/// With their pauses, these take half a minute.
const MAX_RETRIES: usize = 5;
/// The least limits that engines take. To them, zero is no limit.
const LEAST_CORES: f64 = 0.01;
const LEAST_BYTES: f64 = (6 << 20) as f64;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("cannot pull its image: {0}")]
    Pull(String),
    #[error("cannot start its container: {0}")]
    Engine(EngineError),
    #[error("its container was removed as it started")]
    Removed,
    #[error(transparent)]
    Refused(#[from] RunError),
}

impl From<EngineError> for Failure {
    fn from(error: EngineError) -> Self {
        Self::Engine(error)
    }
}

/// The first try has the run's own name, as far as engines allow.
pub(super) fn container_name(run: &RunInfo) -> String {
    let name = run.name();
    let name = name.trim_start_matches(['.', '_', '-']);
    match run.tries {
        1 => name.to_owned(),
        number => format!("{name}-{number}"),
    }
}

pub(super) async fn run(runner: Runner, engine: Engine, order: RunOrder, launch: Launch) {
    let _ended = launch.ended.drop_guard_ref();
    let (name, mut backoff) = (container_name(&launch.info), Backoff::new());
    for retries in 0.. {
        // Only the pull is cut short: a container that is being made must be there to be removed.
        let pull = fetch(&engine, &order.image, order.attempt == 1);
        let outcome = match launch.stop.run_until_cancelled(pull).await {
            None => return,
            Some(Ok(())) => start(&runner, &engine, &order, &name).await,
            Some(failure) => failure,
        };
        let Err(failure) = outcome else {
            return;
        };
        let passing = match &failure {
            Failure::Pull(_) => Some(RunPhase::ImagePullBackOff),
            Failure::Engine(error) if !error.is_answer() => Some(RunPhase::Pending),
            _ => None,
        };
        let (info, error) = (launch.info.clone(), Some(failure.to_string()));
        let Some(phase) = passing.filter(|_| retries < MAX_RETRIES) else {
            let _ = runner.discard(&engine, &name).await;
            return runner.runs.report(run::ended(info, None, error));
        };
        runner.runs.report(RunInfo {
            phase,
            error,
            ..info
        });
        launch
            .stop
            .run_until_cancelled(sleep(backoff.pause()))
            .await;
    }
}

/// Each step is skipped if it has been done, since its answer may have been lost.
async fn start(
    runner: &Runner,
    engine: &Engine,
    order: &RunOrder,
    name: &str,
) -> Result<(), Failure> {
    let mut found = runner.look(engine, name).await?;
    if found.is_none() {
        let networks = copy::own_networks(engine).await?.into_iter();
        let networks = networks.map(|it| (it, EndpointSettings::default()));
        let body = body(order, arguments(engine, order).await?, &runner.namespace);
        copy::create_on(engine, name.to_owned(), body, networks.collect()).await?;
        found = runner.look(engine, name).await?;
    }
    if let (id, false) = found.ok_or(Failure::Removed)? {
        engine.start(&id).await?;
        runner.look(engine, &id).await?.ok_or(Failure::Removed)?;
    }
    Ok(())
}

/// What replaces the image's `CMD`, if the request has arguments.
async fn arguments(engine: &Engine, order: &RunOrder) -> Result<Option<Vec<String>>, Failure> {
    if order.args.is_empty() {
        return Ok(None);
    }
    let found = (engine.0).inspect_image(&order.image, None::<InspectImageOptions>);
    let config = found.await.map_err(EngineError::from)?.config;
    let config = config.unwrap_or_default();
    let kept = match config.entrypoint.filter(|it| !it.is_empty()) {
        Some(command) => CommandLine::new(command, config.cmd.unwrap_or_default()).kept()?,
        // They are then the whole command, as they are to `docker run`.
        None => Vec::new(),
    };
    Ok(Some([kept, order.args.clone()].concat()))
}

fn body(order: &RunOrder, cmd: Option<Vec<String>>, namespace: &str) -> ContainerCreateBody {
    let limit = |name: &str| quantity(order.resources.limits.get(name)?);
    let variables = order.environment.iter();
    let variables = variables.filter_map(|it| Some(format!("{}={}", it.name, it.value()?)));
    ContainerCreateBody {
        image: Some(order.image.clone()),
        cmd,
        env: Some(variables.collect()),
        labels: Some(labels::of_try(order, namespace)),
        stop_timeout: GRACE.as_secs().try_into().ok(),
        host_config: Some(HostConfig {
            nano_cpus: limit("cpu").map(|it| (it.max(LEAST_CORES) * 1e9).round() as i64),
            memory: limit("memory").map(|it| it.max(LEAST_BYTES) as i64),
            ..HostConfig::default()
        }),
        ..ContainerCreateBody::default()
    }
}

/// Pulls an image that is missing. With `refresh` it also tries for a newer `latest`.
async fn fetch(engine: &Engine, image: &str, refresh: bool) -> Result<(), Failure> {
    let found = engine.0.inspect_image(image, None::<InspectImageOptions>);
    let Some(present) = unless_gone(found.await)? else {
        return pull(engine, image).await.map_err(Failure::Pull);
    };
    // Podman's name for what was built here.
    let is_own = (present.repo_tags.iter().flatten()).any(|it| it.starts_with("localhost/"));
    if refresh
        && !is_own
        && tag(image).is_none_or(|it| it == "latest")
        && let Err(error) = pull(engine, image).await
    {
        tracing::warn!(
            image,
            error,
            "cannot pull an image, so the engine's copy runs"
        );
    }
    Ok(())
}

async fn pull(engine: &Engine, image: &str) -> Result<(), String> {
    let options = CreateImageOptions {
        from_image: Some(image.to_owned()),
        // With none, Docker pulls every tag.
        tag: tag(image).is_none().then(|| "latest".into()),
        ..CreateImageOptions::default()
    };
    let client = engine.within(WORK_TIMEOUT);
    let mut progress = client.create_image(Some(options), None, None).boxed();
    // Podman says nothing while it fetches a layer.
    let stalled = |_| "it made no progress".to_owned();
    while let Some(step) = (timeout(WORK_TIMEOUT * 10, progress.next()).await).map_err(stalled)? {
        step.map_err(|error| EngineError::from(error).to_string())?;
    }
    Ok(())
}

/// The tag or digest of an image's name.
fn tag(image: &str) -> Option<&str> {
    Some(image.rsplit('/').next()?.split_once(':')?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registrys_port_is_no_tag() {
        for (image, expected) in [
            ("etl", None),
            ("reg.test:5000/etl", None),
            ("reg.test:5000/etl:4.2", Some("4.2")),
            ("etl@sha256:0f", Some("0f")),
        ] {
            assert_eq!(tag(image), expected, "{image}");
        }
    }
}

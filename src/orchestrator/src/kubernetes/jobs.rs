//! Jobs in Kubernetes: suspended CronJobs define them, and each run is a `batch/v1` Job.

mod attempt;
mod cron_job;
mod logs;
mod manifest;
mod runs;

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, PostParams};
use slimgate_model::Body;
use slimgate_model::job::{JobBoard, JobRunner, RunError, RunInfo, RunOrder};
use tokio::sync::watch;
use tokio::time::timeout;

pub(super) use self::attempt::Attempt;
use self::cron_job::CronJob;
use self::runs::Run;
use super::api::{Api, code, explain};
use super::inventory::{Listed, Scope, mirror};
use super::{Inventory, Pod};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Jobs {
    api: Api,
    pods: watch::Receiver<Listed<Pod>>,
    runs: watch::Sender<Listed<Run>>,
    /// Whether the Role keeps the gateway from seeing a Job that it would create.
    is_blind: AtomicBool,
}

impl Jobs {
    pub(super) fn new(inventory: &Inventory) -> Self {
        Self {
            api: inventory.api().clone(),
            pods: inventory.pods(),
            runs: watch::Sender::new(None),
            is_blind: AtomicBool::new(false),
        }
    }

    /// Keeps `board` current. Functions wait for none of this, so a Role may forbid it.
    pub(super) async fn run(&self, board: &JobBoard) -> Infallible {
        let (cron_jobs, is_denied) = (watch::Sender::new(None), AtomicBool::new(false));
        let all = Scope {
            label: None,
            is_denied: Some(&is_denied),
        };
        let ours = Scope {
            label: Some(RunOrder::ID_LABEL),
            is_denied: Some(&self.is_blind),
        };
        tokio::join!(
            mirror(
                &self.api,
                resource("CronJob"),
                all,
                CronJob::read,
                &cron_jobs
            ),
            mirror(&self.api, resource("Job"), ours, Run::read, &self.runs),
            cron_job::publish(cron_jobs.subscribe(), board),
            runs::publish(self.runs.subscribe(), self.pods.clone(), board),
        )
        .0
    }
}

impl JobRunner for Jobs {
    fn start<'a>(&'a self, order: &'a RunOrder) -> BoxFuture<'a, Result<(), RunError>> {
        Box::pin(async move {
            if self.is_blind.load(Relaxed) {
                let why = "the gateway's Role does not let it list and watch jobs";
                return Err(RunError::Unavailable(why.into()));
            }
            let (kind, name) = (resource("Job"), manifest::object_name(&order.name));
            let mut job = DynamicObject::new(&name, &kind);
            manifest::fill(&mut job, order)?;
            let (jobs, options) = (self.api.of(&kind), PostParams::default());
            match in_time(jobs.create(&options, &job)).await? {
                Err(error) if code(&error) != Some(409) => Err(refusal(&error)),
                _ => Ok(()),
            }
        })
    }

    fn remove<'a>(&'a self, run: &'a RunInfo) -> BoxFuture<'a, Result<(), RunError>> {
        Box::pin(async move {
            let (jobs, name) = (
                self.api.of(&resource("Job")),
                manifest::object_name(&run.name()),
            );
            // The Job then stays listed for as long as one of its pods runs.
            match in_time(jobs.delete(&name, &DeleteParams::foreground())).await? {
                Err(error) if code(&error) != Some(404) => Err(refusal(&error)),
                _ => Ok(()),
            }
        })
    }

    fn logs<'a>(&'a self, run: &'a RunInfo, follow: bool) -> BoxFuture<'a, Result<Body, RunError>> {
        Box::pin(logs::stream(self, run, follow))
    }

    fn retries_itself(&self) -> bool {
        true
    }
}

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("batch", "v1", kind))
}

async fn in_time<T>(request: impl Future<Output = T>) -> Result<T, RunError> {
    let late = |_| RunError::Unavailable("the API server does not answer".into());
    timeout(REQUEST_TIMEOUT, request).await.map_err(late)
}

fn refusal(error: &kube::Error) -> RunError {
    match error {
        kube::Error::Api(status) if matches!(status.code, 400 | 413 | 422) => {
            // Between the field and the rule, the server quotes the value, which may be a secret.
            let causes = status.details.iter().flat_map(|it| &it.causes);
            let faults = causes.map(|it| {
                let rule = it.message.rsplit(": ").next().unwrap_or_default();
                format!("{}: {rule}", it.field)
            });
            let faults = faults.reduce(|all, one| format!("{all}; {one}"));
            let why = faults.unwrap_or_else(|| status.message.clone());
            RunError::Refused(format!("Kubernetes refuses the Job: {why:.500}"))
        }
        // A 403 too: a quota may free up, or the Role be mended.
        _ => RunError::Unavailable(format!("{:.500}", explain(error))),
    }
}

//! The seam between the queue of a job and whatever runs it.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{EnvVar, JobName, Resources};
use crate::Body;

/// Runs jobs. It reports each change to a run on every node's [`JobBoard`](super::JobBoard).
pub trait JobRunner: Send + Sync + 'static {
    /// Starts try number `order.attempt`, unless that try or a later one exists. It returns once
    /// the try is sure to show on the board, and need not wait for an image or for the process.
    ///
    /// A program that cannot be launched is a try that [failed](RunPhase::Failed), not an error.
    fn start<'a>(&'a self, order: &'a RunOrder) -> BoxFuture<'a, Result<(), RunError>>;

    /// Stops a run, and removes all its tries and their log. A run that is gone is no error.
    fn remove<'a>(&'a self, run: &'a RunInfo) -> BoxFuture<'a, Result<(), RunError>>;

    /// What the run has written to its output and error streams, on any node. With `follow`, the
    /// body goes on until the try that is under way ends.
    fn logs<'a>(&'a self, run: &'a RunInfo, follow: bool) -> BoxFuture<'a, Result<Body, RunError>>;

    /// Whether it applies `backoff_limit` itself, as Kubernetes does. It is then asked for the
    /// first try only, and reports an end only after the last.
    fn retries_itself(&self) -> bool {
        false
    }
}

/// Why a runner did not do as it was asked. The text is shown to callers, so it holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum RunError {
    /// Asking again cannot help. A run that is refused its start has failed.
    #[error("{0}")]
    Refused(String),
    /// It may or may not have been done. The leader asks again.
    #[error("{0}")]
    Unavailable(String),
}

/// One try of a run: its request, merged with its definition. `Debug` shows only which it is.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunOrder {
    /// The UUID that its caller was given.
    pub id: String,
    /// Its definition.
    pub job: JobName,
    /// [`JobName::of_run`]. It may hold `_` and `.`, as the job's name may.
    pub name: String,
    /// Counts the tries, from 1.
    pub attempt: u32,
    /// The image to run.
    pub image: String,
    /// The request's. They are plain text, which nothing may expand. If there are none, the
    /// template's hold.
    pub args: Vec<String>,
    /// The definition's variables and the request's, each name once.
    pub environment: Vec<EnvVar>,
    /// The names of those that the request set. Their values are plain text too: a `$(NAME)` in
    /// one must not read another variable, which may be a secret.
    pub asked: BTreeSet<String>,
    /// Its requests and limits.
    pub resources: Resources,
    /// What it waited for, to be shown on it.
    pub depends_on: Vec<String>,
    /// For a runner that [retries by itself](JobRunner::retries_itself).
    pub backoff_limit: u32,
    /// Comes back in [`RunInfo::ttl`].
    pub ttl: Duration,
    /// The pod's, in Kubernetes.
    pub restart_policy: String,
    /// When it was queued, in Unix milliseconds.
    pub queued_at: u64,
    /// When it left the queue.
    pub started_at: u64,
    /// The definition's.
    #[serde(skip)]
    pub template: Option<Arc<serde_json::Value>>,
}

impl RunOrder {
    /// The label that holds the run's name.
    pub const NAME_LABEL: &str = "slimfaas-job-name";
    /// The label that holds the run's id.
    pub const ID_LABEL: &str = "slimfaas-job-element-id";

    /// The labels of its container or pod.
    pub fn labels(&self) -> [(&'static str, String); 4] {
        let [queued, started] = [self.queued_at, self.started_at].map(|it| ticks(it).to_string());
        [
            (Self::NAME_LABEL, self.name.clone()),
            (Self::ID_LABEL, self.id.clone()),
            ("slimfaas-in-queue-timestamp", queued),
            ("slimfaas-job-start-timestamp", started),
        ]
    }

    /// The report on this try when it has just been made.
    pub fn pending(&self) -> RunInfo {
        RunInfo {
            id: self.id.clone(),
            job: self.job.clone(),
            phase: RunPhase::Pending,
            tries: self.attempt,
            exit_code: None,
            error: None,
            ended_at: None,
            ttl: self.ttl,
        }
    }
}

impl fmt::Debug for RunOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RunOrder({}, try {})", self.name, self.attempt)
    }
}

/// Unix milliseconds in the routes' unit: 100 ns since the year 1.
pub fn ticks(unix_milliseconds: u64) -> i64 {
    const AT_UNIX_EPOCH: i64 = 621_355_968_000_000_000;
    AT_UNIX_EPOCH.saturating_add_unsigned(unix_milliseconds.saturating_mul(10_000))
}

/// All that an orchestrator knows of one run: the state of its latest try.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunInfo {
    /// The order's.
    pub id: String,
    /// The order's.
    pub job: JobName,
    /// How far it has come.
    pub phase: RunPhase,
    /// The latest order's `attempt`, or the runner's own count if it retries by itself.
    pub tries: u32,
    /// Of the last process that ended. A signal gives 128 and its number.
    pub exit_code: Option<i32>,
    /// Why it failed or cannot start, where the exit code does not say. It holds no secret.
    pub error: Option<String>,
    /// When it ended, in Unix milliseconds.
    pub ended_at: Option<u64>,
    /// The order's.
    pub ttl: Duration,
}

impl RunInfo {
    /// The order's `name`.
    pub fn name(&self) -> String {
        self.job.of_run(&self.id)
    }
}

/// How far a try has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunPhase {
    /// Its process does not run yet.
    Pending,
    /// Its image cannot be pulled, and the orchestrator keeps trying. It holds its slot.
    ImagePullBackOff,
    /// Its process runs.
    Running,
    /// It ended with the code 0.
    Succeeded,
    /// It ended in any other way.
    Failed,
}

impl RunPhase {
    /// Whether it succeeded or failed.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

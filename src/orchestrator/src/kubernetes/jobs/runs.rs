//! From Jobs and their pods to the reports on runs.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use slimgate_model::job::{JobBoard, JobName, RunInfo, RunOrder, RunPhase};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::Attempt;
use super::manifest::{RUN_OF, TTL, object_name};
use crate::kubernetes::Pod;
use crate::kubernetes::inventory::{Listed, condition, text};

/// Jobs and pods have a watch each. This is how long a Job's end waits for its pods' exit codes.
const PODS_LAG: Duration = Duration::from_secs(3);
/// A Job that has had no pod for this long says so. Only its Events tell why.
const POD_WAIT: Duration = Duration::from_secs(5);

/// A Job that the gateway created.
#[derive(PartialEq)]
pub(super) struct Run {
    pub(super) uid: String,
    pub(super) end: Option<End>,
    id: String,
    job: JobName,
    ttl: Duration,
    backoff_limit: u32,
    failed_pods: u32,
    ended_pods: u32,
}

/// The condition that ends a Job. Until it has one, Kubernetes may try again.
#[derive(PartialEq)]
pub(super) struct End {
    phase: RunPhase,
    /// In Unix milliseconds.
    at: Option<u64>,
    /// Unless it is that the tries are used up.
    cause: Option<String>,
}

/// What is kept between looks, since Kubernetes deletes the pod of a Job that restarts too often.
#[derive(Default)]
struct Memory {
    restarts: u32,
    exit_code: Option<i32>,
    reason: Option<String>,
    /// How long the report of its end may wait for its pods.
    held_until: Option<Instant>,
    /// When its first pod is overdue.
    pod_due: Option<Instant>,
}

impl End {
    fn is_old(&self) -> bool {
        let now = Timestamp::now().as_millisecond() as u64;
        (self.at).is_some_and(|at| Duration::from_millis(now.saturating_sub(at)) > PODS_LAG)
    }
}

impl Run {
    pub(super) fn read(object: DynamicObject) -> Option<Self> {
        let (annotations, status) = (object.annotations(), &object.data["status"]);
        let ends = [
            ("Complete", RunPhase::Succeeded),
            ("Failed", RunPhase::Failed),
        ];
        let end = ends.into_iter().find_map(|(kind, phase)| {
            let it = Some(condition(status, kind)).filter(|it| it["status"] == "True")?;
            let at = it["lastTransitionTime"].as_str();
            let at = at.and_then(|it| it.parse::<Timestamp>().ok());
            let is_plain = phase == RunPhase::Succeeded || it["reason"] == "BackoffLimitExceeded";
            Some(End {
                phase,
                at: at.map(|it| it.as_millisecond() as u64),
                cause: text(&it["message"]).filter(|_| !is_plain),
            })
        });
        let count = |value: &serde_json::Value| value.as_u64().unwrap_or(0) as u32;
        Some(Self {
            uid: object.uid()?,
            end,
            id: object.labels().get(RunOrder::ID_LABEL)?.clone(),
            job: annotations.get(RUN_OF)?.parse().ok()?,
            ttl: Duration::from_secs(annotations.get(TTL)?.parse().ok()?),
            backoff_limit: count(&object.data["spec"]["backoffLimit"]),
            failed_pods: count(&status["failed"]),
            ended_pods: count(&status["failed"]) + count(&status["succeeded"]),
        })
    }

    /// Also gives the time of the next look, if time alone may change the report.
    fn report(&self, pods: &[Try<'_>], memory: &mut Memory) -> (RunInfo, Option<Instant>) {
        let restarts = pods.iter().map(|(_, it)| it.restarts).sum();
        memory.restarts = memory.restarts.max(restarts);
        let ended = pods.iter().map(|(_, it)| it);
        let ended = ended.filter(|it| it.exit_code.is_some() || it.reason.is_some());
        // Of several pods at once, the one that failed says more.
        if let Some(last) = ended.max_by_key(|it| it.exit_code != Some(0)) {
            (memory.exit_code, memory.reason) = (last.exit_code, last.reason.clone());
        }
        let failed = pods.iter().filter(|(_, it)| it.has_failed).count() as u32;
        // A try counts only once its pod is there, since Kubernetes may decide against it.
        let made = failed + u32::from(pods.len() as u32 > failed);
        let failed = failed.max(self.failed_pods);
        let mut info = RunInfo {
            id: self.id.clone(),
            job: self.job.clone(),
            phase: self.phase_under_way(pods, failed),
            tries: memory.restarts + made.max(failed).max(1),
            exit_code: memory.exit_code,
            error: None,
            ended_at: None,
            ttl: self.ttl,
        };
        let Some(end) = &self.end else {
            if pods.is_empty() && self.ended_pods == 0 {
                let due = *(memory.pod_due).get_or_insert_with(|| Instant::now() + POD_WAIT);
                if Instant::now() < due {
                    return (info, Some(due));
                }
                let name = object_name(&info.name());
                let why = format!("its Job has no pod, and `kubectl describe job {name}` says why");
                info.error = Some(why);
                return (info, None);
            }
            let mut alive = pods.iter().filter(|(pod, _)| !pod.has_ended);
            info.error = alive.find_map(|(pod, _)| Some(pod.trouble.as_ref()?.text.clone()));
            return (info, None);
        };
        let deadline = *(memory.held_until).get_or_insert_with(|| Instant::now() + PODS_LAG);
        let seen = pods.iter().filter(|(pod, _)| pod.has_ended).count() as u32;
        if seen < self.ended_pods && Instant::now() < deadline {
            info.phase = RunPhase::Running;
            return (info, Some(deadline));
        }
        // A pod that is removed later must not reopen the run.
        memory.held_until = Some(Instant::now());
        (info.phase, info.ended_at) = (end.phase, end.at);
        if end.phase == RunPhase::Succeeded {
            (info.tries, info.exit_code) = (memory.restarts + failed + 1, Some(0));
        } else {
            info.tries = memory.restarts + failed.max(1);
            info.error = end.cause.clone().or_else(|| memory.reason.clone());
        }
        (info, None)
    }

    fn phase_under_way(&self, pods: &[Try<'_>], failed: u32) -> RunPhase {
        let mut alive = pods.iter().filter(|(pod, _)| !pod.has_ended);
        // Kubernetes takes a moment to end a Job after its last process. No try is pending then.
        let is_ending = pods.last().is_some_and(|(_, it)| match it.exit_code {
            None => false,
            Some(0) if !it.has_failed => true,
            Some(_) => {
                failed + it.restarts >= self.backoff_limit.saturating_add(it.has_failed.into())
            }
        });
        if alive.clone().any(|(_, it)| it.lacks_image) {
            RunPhase::ImagePullBackOff
        } else if alive.any(|(_, it)| it.is_running) || is_ending {
            RunPhase::Running
        } else {
            RunPhase::Pending
        }
    }
}

type Try<'a> = (&'a Pod, &'a Attempt);

/// The pods of runs, by the uid of their Job, oldest first.
pub(super) fn tries(pods: &BTreeMap<String, Arc<Pod>>) -> HashMap<&str, Vec<Try<'_>>> {
    let mut tries = HashMap::<_, Vec<Try<'_>>>::new();
    for pod in pods.values() {
        if let (Some(attempt), Some(owner)) = (&pod.attempt, &pod.owner) {
            let of_job = tries.entry(owner.uid.as_str()).or_default();
            let place = of_job.partition_point(|(other, _)| other.created <= pod.created);
            of_job.insert(place, (pod, attempt));
        }
    }
    tries
}

/// Tells the board of each change to a Job or its pods.
pub(super) async fn publish(
    mut runs: watch::Receiver<Listed<Run>>,
    mut pods: watch::Receiver<Listed<Pod>>,
    board: &JobBoard,
) -> Infallible {
    let mut memories = HashMap::<String, Memory>::new();
    loop {
        let (mut deadline, mut minds_pods) = (None, true);
        if let (Some(runs), Some(pods)) = (&*runs.borrow_and_update(), &*pods.borrow_and_update()) {
            let (mut before, tries) = (std::mem::take(&mut memories), tries(pods));
            let report = |run: &Arc<Run>| {
                let mut memory = before.remove(&run.uid).unwrap_or_else(|| Memory {
                    // The pods of a Job that is long over may be gone for good.
                    held_until: run
                        .end
                        .as_ref()
                        .filter(|it| it.is_old())
                        .map(|_| Instant::now()),
                    ..Memory::default()
                });
                let pods = tries.get(run.uid.as_str()).map_or(&[][..], Vec::as_slice);
                let (info, due) = run.report(pods, &mut memory);
                deadline = deadline.into_iter().chain(due).min();
                memories.insert(run.uid.clone(), memory);
                info
            };
            board.list_runs(runs.values().map(report).collect());
            minds_pods = !runs.is_empty();
        }
        // The senders outlive this loop.
        tokio::select! {
            _ = runs.changed() => {}
            _ = pods.changed(), if minds_pods => {}
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
        }
    }
}

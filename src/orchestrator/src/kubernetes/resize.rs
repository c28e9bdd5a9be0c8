//! Writes sizes and, where the Role allows it, deletion costs and Events.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use parking_lot::Mutex;
use serde_json::json;
use slimgate_model::{Scale, ScaleError};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::api::{Api, code, explain};
use super::controller::FENCE;
use super::pod::DELETION_COST;
use super::workload::staying;
use super::{Controller, Kind, Pod};

const MANAGER: &str = "slimgate";
/// The most requests of one purpose that are open at once.
const MOST_AT_ONCE: usize = 16;
/// How often a write is tried that only a change of status has got in the way of.
const TRIES: usize = 5;
/// The nodes' consent to a stop lasts 2 s, and the size has to be written within that.
const COSTS_TIMEOUT: Duration = Duration::from_secs(1);
const EVENT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long what the Role has forbidden is not tried again.
const FORBIDDEN_TIME: Duration = Duration::from_secs(600);

pub(super) struct Resizer {
    api: Api,
    writes: Semaphore,
    recordings: Arc<Semaphore>,
    costs: Right,
    events: Arc<Right>,
}

/// Something that the Role need not allow.
struct Right {
    name: &'static str,
    denied_at: Mutex<Option<Instant>>,
}

impl Resizer {
    pub(super) fn new(api: Api) -> Self {
        Self {
            api,
            writes: Semaphore::new(MOST_AT_ONCE),
            recordings: Arc::new(Semaphore::new(MOST_AT_ONCE)),
            costs: Right::new("patch pods, to set deletion costs"),
            events: Arc::new(Right::new("create events")),
        }
    }

    /// `pods` are the function's, with the first to be stopped last.
    pub(super) async fn resize(
        &self,
        mut controller: Arc<Controller>,
        pods: &[Arc<Pod>],
        to: Scale,
    ) -> Result<(), ScaleError> {
        let from = controller.scale;
        if from.version != to.version {
            return Err(ScaleError::Conflict);
        }
        if controller.kind == Kind::Deployment && (1..from.requested).contains(&to.requested) {
            let _ = timeout(COSTS_TIMEOUT, self.cheapen(pods, to.requested as usize)).await;
        }
        let _turn = self.writes.acquire().await;
        let objects = self.api.of(&controller.kind.resource());
        let failed = |error: kube::Error| ScaleError::Failed(explain(&error));
        for _ in 0..TRIES {
            match write(&objects, &controller, to.requested).await {
                Err(error) if code(&error) == Some(409) => {}
                Err(error) => return Err(failed(error)),
                Ok(()) if to.requested == from.requested => return Ok(()),
                Ok(()) => {
                    let message = format!("Scaled from {} to {}", from.requested, to.requested);
                    self.record(&controller, ("Normal", "Scaled"), &message, to.version);
                    return Ok(());
                }
            }
            // The server compares resource versions, which every change of status moves too.
            let latest = objects.get(&controller.name).await.map_err(failed)?;
            let latest = Controller::read(controller.kind, latest);
            let same = latest.filter(|it| it.scale.version == to.version);
            controller = Arc::new(same.ok_or(ScaleError::Conflict)?);
        }
        Err(ScaleError::Conflict)
    }

    /// Asks the ReplicaSet to stop the pods beyond `kept`, which no node routes to any more.
    async fn cheapen(&self, pods: &[Arc<Pod>], kept: usize) {
        let lowest = staying(pods).take(kept).map(|it| it.deletion_cost).min();
        let Some(lowest) = lowest.filter(|_| self.costs.may_be_held()) else {
            return;
        };
        let cost = lowest.saturating_sub(1).to_string();
        let (api, options) = (self.api.of(&Pod::resource()), options());
        let mut patches = Vec::new();
        for pod in staying(pods)
            .skip(kept)
            .filter(|it| it.deletion_cost >= lowest)
        {
            let patch =
                json!({ "metadata": { "uid": pod.uid, "annotations": { DELETION_COST: cost } } });
            patches.push(async {
                let patched = api.patch(&pod.name, &options, &Patch::Merge(patch)).await;
                self.costs.note(patched.err());
            });
        }
        stream::iter(patches)
            .for_each_concurrent(MOST_AT_ONCE, |it| it)
            .await;
    }

    pub(super) fn record_fault(&self, controller: &Controller, error: &str) {
        self.record(controller, ("Warning", "InvalidFunction"), error, 0);
    }

    /// Does not wait. Every node gives the same Event the same name, so it is recorded once.
    fn record(
        &self,
        controller: &Controller,
        (kind, reason): (&str, &str),
        message: &str,
        occasion: u64,
    ) {
        let turn = self.recordings.clone().try_acquire_owned().ok();
        let Some(turn) = turn.filter(|_| self.events.may_be_held()) else {
            return;
        };
        let Controller {
            name,
            uid,
            revision,
            ..
        } = controller;
        let digest = blake3::hash(format!("{uid} {revision} {occasion} {message}").as_bytes());
        let event_name = format!("{name:.200}.{}", &digest.to_hex()[..16]);
        let (resource, about) = (ApiResource::erase::<Event>(&()), controller.kind.resource());
        let now = format!("{:.0}", Timestamp::now());
        let event = DynamicObject::new(&event_name, &resource).data(json!({
            "involvedObject": {
                "apiVersion": about.api_version,
                "kind": about.kind,
                "namespace": self.api.namespace(),
                "name": name,
                "uid": uid,
            },
            "type": kind,
            "reason": reason,
            "message": message,
            "source": { "component": MANAGER },
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }));
        let (api, right) = (self.api.of(&resource), self.events.clone());
        tokio::spawn(timeout(EVENT_TIMEOUT, async move {
            right.note(api.create(&PostParams::default(), &event).await.err());
            drop(turn);
        }));
    }
}

/// Writes the size if the object has not changed. Writing `/scale` with the size that it has would
/// change nothing and void nobody's write, so the fence is moved instead.
async fn write(
    objects: &kube::Api<DynamicObject>,
    controller: &Controller,
    size: u32,
) -> kube::Result<()> {
    let (name, read_at) = (&controller.name, &controller.resource_version);
    let written = if size == controller.scale.requested {
        let metadata = json!({ "resourceVersion": read_at, "annotations": { FENCE: read_at } });
        let patch = Patch::Merge(json!({ "metadata": metadata }));
        objects.patch(name, &options(), &patch).await
    } else {
        let patch =
            json!({ "metadata": { "resourceVersion": read_at }, "spec": { "replicas": size } });
        (objects.patch_subresource("scale", name, &options(), &Patch::Merge(patch))).await
    };
    written.map(drop)
}

fn options() -> PatchParams {
    PatchParams {
        field_manager: Some(MANAGER.into()),
        ..PatchParams::default()
    }
}

impl Right {
    fn new(name: &'static str) -> Self {
        Self {
            name,
            denied_at: Mutex::new(None),
        }
    }

    fn may_be_held(&self) -> bool {
        (self.denied_at.lock()).is_none_or(|at| at.elapsed() >= FORBIDDEN_TIME)
    }

    fn note(&self, error: Option<kube::Error>) {
        let (Some(error), right) = (error, self.name) else {
            return;
        };
        if code(&error) != Some(403) {
            tracing::debug!(right, error = explain(&error), "an optional request failed");
        } else if self.denied_at.lock().replace(Instant::now()).is_none() {
            tracing::info!(right, "the Role does not allow this, which is optional");
        }
    }
}

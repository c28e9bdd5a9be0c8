//! From suspended CronJobs to definitions.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::Value;
use slimgate_model::job::{EnvVar, JobBoard, JobDefinition, Resources};
use tokio::sync::watch;

use crate::kubernetes::inventory::{Listed, items, text};

/// A CronJob that is marked as a job.
#[derive(PartialEq)]
pub(super) struct CronJob {
    definition: Option<JobDefinition>,
    faults: Vec<String>,
}

impl CronJob {
    pub(super) fn read(mut object: DynamicObject) -> Option<Self> {
        let template = object.data["spec"]["jobTemplate"].take();
        let annotations = object.annotations().iter();
        let annotations = annotations.map(|(name, value)| (name.as_str(), value.as_str()));
        if !JobDefinition::is_marked(annotations.clone()) {
            return None;
        }
        if object.data["spec"]["suspend"] != true {
            return Some(Self {
                definition: None,
                faults: vec!["it is no job until it has spec.suspend: true".into()],
            });
        }
        let mut job = JobDefinition::new(&object.name_any()).ok()?;
        let faults = job.annotate(annotations);
        take_template(&mut job, template);
        Some(Self {
            definition: Some(job),
            faults: faults.iter().map(ToString::to_string).collect(),
        })
    }
}

fn take_template(job: &mut JobDefinition, template: Value) {
    let (spec, pod) = (&template["spec"], &template["spec"]["template"]["spec"]);
    let container = &pod["containers"][0];
    job.image = text(&container["image"]).unwrap_or_default();
    if !job.images_whitelist.contains(&job.image) {
        job.images_whitelist.push(job.image.clone());
    }
    let amounts = |side| BTreeMap::deserialize(&container["resources"][side]).unwrap_or_default();
    let (requests, limits) = (amounts("requests"), amounts("limits"));
    job.resources = Resources { requests, limits }.or_default();
    // A run takes references from the template. Left out here, they are closed to outside callers.
    let variable = |it: &Value| {
        it["valueFrom"].is_null().then_some(())?;
        let value = text(&it["value"]).unwrap_or_default();
        Some(EnvVar::new(text(&it["name"])?, value))
    };
    job.environment = items(&container["env"])
        .iter()
        .filter_map(variable)
        .collect();
    if let Some(limit) = spec["backoffLimit"].as_u64() {
        job.backoff_limit = limit as u32;
    }
    if let Some(seconds) = spec["ttlSecondsAfterFinished"].as_u64() {
        job.ttl = Duration::from_secs(seconds);
    }
    if let Some(policy) = text(&pod["restartPolicy"]) {
        job.restart_policy = policy;
    }
    job.template = Some(Arc::new(template));
}

/// Tells the board of each change, and the log of each new fault.
pub(super) async fn publish(
    mut cron_jobs: watch::Receiver<Listed<CronJob>>,
    board: &JobBoard,
) -> Infallible {
    let mut known = BTreeMap::<String, Arc<CronJob>>::new();
    loop {
        if let Some(all) = &*cron_jobs.borrow_and_update() {
            for (job, now) in all {
                let is_new = known.get(job).is_none_or(|it| it.faults != now.faults);
                if is_new && !now.faults.is_empty() {
                    let error = now.faults.join("; ");
                    tracing::warn!(job, error, "its CronJob has a fault");
                }
            }
            board.define(
                all.values()
                    .filter_map(|it| it.definition.clone())
                    .collect(),
            );
            known.clone_from(all);
        }
        // The sender outlives this loop.
        let _ = cron_jobs.changed().await;
    }
}

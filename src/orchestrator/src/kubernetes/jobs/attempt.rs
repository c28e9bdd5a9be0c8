//! What a pod of a run says about that run.

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;
use slimgate_model::job::RunOrder;

use super::manifest::MAIN_CONTAINER;
use crate::kubernetes::inventory::{items, text};

const IMAGE_WAITS: [&str; 4] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
];

/// One pod of a run.
#[derive(Debug, PartialEq)]
pub(in crate::kubernetes) struct Attempt {
    /// The run's own container, or the init container that keeps it from starting.
    pub(super) container: String,
    /// Whether that container has a log yet.
    pub(super) has_begun: bool,
    pub(super) is_running: bool,
    pub(super) lacks_image: bool,
    pub(super) has_failed: bool,
    pub(super) restarts: u32,
    pub(super) exit_code: Option<i32>,
    /// What ended it, if that was not its own exit: `OOMKilled` or `Evicted`, for example.
    pub(super) reason: Option<String>,
}

impl Attempt {
    pub(in crate::kubernetes) fn read(pod: &DynamicObject) -> Option<Box<Self>> {
        pod.labels().get(RunOrder::ID_LABEL)?;
        pod.owner_references().iter().find(|it| it.kind == "Job")?;
        let (spec, status) = (&pod.data["spec"], &pod.data["status"]);
        let name = pod.annotations().get(MAIN_CONTAINER).map(String::as_str);
        let name = name.or(spec["containers"][0]["name"].as_str())?;
        let usual = items(&status["containerStatuses"]);
        let first = items(&status["initContainerStatuses"]);
        let main = usual.iter().find(|it| it["name"] == name);
        let has_begun = |it: &&Value| it["state"]["running"].is_object() || end(it).is_object();
        let has_failed = |it: &&Value| end(it)["exitCode"].as_i64().is_some_and(|code| code != 0);
        let shown = main
            .filter(has_begun)
            .or_else(|| first.iter().rfind(has_failed));
        let culprit = shown.into_iter().chain(usual).find(has_failed).or(shown);
        let (shown, end) = (
            shown.unwrap_or(&Value::Null),
            culprit.map_or(&Value::Null, end),
        );
        let reason = text(&end["reason"]).filter(|it| it != "Error" && it != "Completed");
        let lacks_image = |it: &Value| {
            let reason = &it["state"]["waiting"]["reason"];
            IMAGE_WAITS.iter().any(|it| reason == it)
        };
        Some(Box::new(Self {
            container: shown["name"].as_str().unwrap_or(name).to_owned(),
            has_begun: !shown.is_null(),
            is_running: main.is_some_and(|it| it["state"]["running"].is_object()),
            lacks_image: first.iter().chain(usual).any(lacks_image),
            has_failed: status["phase"] == "Failed",
            restarts: shown["restartCount"].as_u64().unwrap_or(0) as u32,
            exit_code: end["exitCode"].as_i64().map(|it| it as i32),
            reason: text(&status["reason"]).or(reason),
        }))
    }
}

/// How a container's last process ended, if one has.
fn end(container: &Value) -> &Value {
    match &container["state"]["terminated"] {
        Value::Null => &container["lastState"]["terminated"],
        end => end,
    }
}

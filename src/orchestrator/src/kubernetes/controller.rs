//! What is kept of a Deployment or a StatefulSet.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use slimgate_model::{Resources, Scale};

use super::Pod;
use super::inventory::{condition, created, is_true, text};
use super::pod::FUNCTION;

/// On the object and not on its pod template, so that writing it replaces no pod.
pub(super) const FENCE: &str = "SlimGate/SizeFence";

/// What keeps a function's pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It picks the pods that a smaller size stops.
    Deployment,
    /// It stops its highest ordinals.
    StatefulSet,
}

impl Kind {
    pub(super) fn resource(self) -> ApiResource {
        match self {
            Self::Deployment => ApiResource::erase::<Deployment>(&()),
            Self::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
        }
    }
}

/// A Deployment or a StatefulSet.
#[derive(Debug, PartialEq)]
pub struct Controller {
    /// Which of the two.
    pub kind: Kind,
    /// Its name.
    pub name: String,
    /// Tells it from an earlier object of that name.
    pub uid: String,
    /// `spec.replicas`, at a version that only its definition and its fence change.
    pub scale: Scale,
    /// Whether it is a StatefulSet that starts a pod only when those before it are ready.
    pub is_ordered: bool,
    /// Whether it is a StatefulSet whose rollout has begun and not ended.
    pub is_rolling: bool,
    /// The ordinal of a StatefulSet's first pod.
    pub first_ordinal: u32,
    /// A StatefulSet's `serviceName`.
    pub service: Option<String>,
    /// The `controller-revision-hash` of a StatefulSet's up-to-date pods.
    pub update_revision: Option<String>,
    pub(super) created: u64,
    pub(super) resource_version: String,
    /// A digest of its pod template.
    pub(super) revision: String,
    /// Those of its pod template that may be settings. `None` unless it is a function.
    pub(super) annotations: Option<Vec<(String, String)>>,
    /// Those of its first container.
    pub(super) resources: Resources,
    /// Why it cannot create a pod.
    pub(super) failure: Option<String>,
    selector: Selector,
}

impl Controller {
    pub(super) fn read(kind: Kind, object: DynamicObject) -> Option<Self> {
        let (spec, status) = (&object.data["spec"], &object.data["status"]);
        let (template, uid) = (&spec["template"], object.uid()?);
        let annotations =
            BTreeMap::<String, String>::deserialize(&template["metadata"]["annotations"]);
        let annotations = annotations.ok().filter(|it| is_true(it.get(FUNCTION)));
        let is_setting = |(name, _): &(String, String)| !name.contains("kubernetes.io/");
        let requested = spec["replicas"].as_u64().unwrap_or(1) as u32;
        let version = (
            &uid,
            object.metadata.generation,
            requested,
            object.annotations().get(FENCE),
        );
        let version = blake3::hash(serde_json::json!(version).to_string().as_bytes());
        let failure = condition(status, "ReplicaFailure");
        let resources = &template["spec"]["containers"][0]["resources"];
        Some(Self {
            kind,
            name: object.name_any(),
            scale: Scale {
                requested,
                version: u64::from_be_bytes(std::array::from_fn(|at| version.as_bytes()[at])),
            },
            is_ordered: spec["podManagementPolicy"] == "OrderedReady",
            is_rolling: status["currentRevision"] != status["updateRevision"],
            first_ordinal: spec["ordinals"]["start"].as_u64().unwrap_or(0) as u32,
            service: text(&spec["serviceName"]),
            update_revision: text(&status["updateRevision"]),
            created: created(&object),
            resource_version: object.resource_version()?,
            revision: blake3::hash(template.to_string().as_bytes()).to_hex()[..32].to_owned(),
            annotations: annotations.map(|all| all.into_iter().filter(is_setting).collect()),
            resources: Resources {
                cpu_request: text(&resources["requests"]["cpu"]),
                cpu_limit: text(&resources["limits"]["cpu"]),
                memory_request: text(&resources["requests"]["memory"]),
                memory_limit: text(&resources["limits"]["memory"]),
            },
            failure: text(&failure["message"]).filter(|_| failure["status"] == "True"),
            selector: LabelSelector::deserialize(&spec["selector"])
                .ok()?
                .try_into()
                .ok()?,
            uid,
        })
    }

    /// Whether `pod` is one of its own.
    pub fn owns(&self, pod: &Pod) -> bool {
        match self.kind {
            Kind::StatefulSet => pod.owner.as_ref().is_some_and(|it| it.uid == self.uid),
            Kind::Deployment => {
                pod.deployment() == Some(self.name.as_str()) && self.selector.matches(&pod.labels)
            }
        }
    }
}

//! What is kept of a pod.

use std::collections::BTreeMap;
use std::net::IpAddr;

use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use serde_json::Value;
use slimgate_model::ScrapeSpec;

use super::inventory::{condition, created, is_true, items, text};
use super::jobs::Attempt;
use super::probe::Plan;
use crate::url_template::Place;

pub(super) const FUNCTION: &str = "SlimFaas/Function";
const TRUSTED: &str = "SlimGate/Trusted";
pub(super) const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// Reasons for which a container waits that are steps of any start.
const USUAL_WAITS: [&str; 2] = ["ContainerCreating", "PodInitializing"];
/// Reasons that the kubelet gives only once it has tried and failed, or will never try.
const LASTING_WAITS: [&str; 4] = [
    "CrashLoopBackOff",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
];

/// A pod of any kind.
#[derive(Debug, PartialEq)]
pub struct Pod {
    /// Its name.
    pub name: String,
    /// Tells it from an earlier pod of that name.
    pub uid: String,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// The object that controls it.
    pub owner: Option<Owner>,
    /// Its addresses, with the main one first. A pod that has ended has none, though it still
    /// shows them: another may have them by now.
    pub addresses: Vec<IpAddr>,
    /// Every container's TCP ports, in order.
    pub ports: Vec<u16>,
    /// The headless Service that gives it a name.
    pub subdomain: Option<String>,
    /// Its `Ready` condition.
    pub is_ready: bool,
    /// Whether it has been deleted. It may run on for its grace period.
    pub is_terminating: bool,
    /// Whether its containers have all exited for good.
    pub has_ended: bool,
    /// Whether it has its node's addresses.
    pub is_on_host_network: bool,
    pub(super) created: u64,
    pub(super) is_scheduled: bool,
    /// `SlimGate/Trusted`, if it is there. All but `true` refuses trust.
    pub(super) is_trusted: Option<bool>,
    /// Those of the first container that has a port.
    pub(super) restarts: u64,
    pub(super) deletion_cost: i32,
    pub(super) scrape: ScrapeSpec,
    pub(super) trouble: Option<Trouble>,
    /// How to learn that it is ready before the kubelet does.
    pub(super) probes: Option<Plan>,
    /// What it says of its run, if it is a job's.
    pub(super) attempt: Option<Box<Attempt>>,
}

/// The controller among a pod's owners.
#[derive(Debug, PartialEq, Eq)]
pub struct Owner {
    /// Such as `ReplicaSet` or `StatefulSet`.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Its uid.
    pub uid: String,
}

/// Why a pod does not start.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Trouble {
    pub(super) text: String,
    /// Whether waiting is unlikely to help.
    pub(super) is_lasting: bool,
}

impl Pod {
    pub(super) fn resource() -> ApiResource {
        ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&())
    }

    pub(super) fn read(object: DynamicObject) -> Option<Self> {
        let (spec, status) = (&object.data["spec"], &object.data["status"]);
        let (annotations, containers) = (object.annotations(), items(&spec["containers"]));
        let is_terminating = object.metadata.deletion_timestamp.is_some();
        // The kubelet gives a deleted pod's address back before it writes the last phase.
        let has_exited = |it| state_of(status, it)["state"]["terminated"].is_object();
        let mut sidecars = items(&status["initContainerStatuses"]).iter();
        let has_ended = matches!(status["phase"].as_str(), Some("Succeeded" | "Failed"))
            || (is_terminating
                && containers.iter().all(has_exited)
                && !sidecars.any(|it| it["state"]["running"].is_object()));
        let others = items(&status["podIPs"]).iter().map(|it| &it["ip"]);
        let mut addresses: Vec<IpAddr> = (std::iter::once(&status["podIP"]).chain(others))
            .filter_map(|it| it.as_str().filter(|_| !has_ended)?.parse().ok())
            .collect();
        addresses.dedup();
        let ports = containers.iter().flat_map(|it| items(&it["ports"]));
        let server = containers.iter().find(|it| !items(&it["ports"]).is_empty());
        let mut owners = object.owner_references().iter();
        let is_ready = condition(status, "Ready")["status"] == "True";
        let is_starting = is_true(annotations.get(FUNCTION)) && !is_ready && !is_terminating;
        let mut scrape = ScrapeSpec::default();
        annotations
            .iter()
            .for_each(|(name, value)| scrape.note(name, value.trim()));
        Some(Self {
            name: object.name_any(),
            uid: object.uid()?,
            labels: object.labels().clone(),
            owner: owners
                .find(|it| it.controller == Some(true))
                .map(|it| Owner {
                    kind: it.kind.clone(),
                    name: it.name.clone(),
                    uid: it.uid.clone(),
                }),
            addresses,
            ports: (ports.filter(|it| it["protocol"].as_str().is_none_or(|it| it == "TCP")))
                .filter_map(|it| port(&it["containerPort"]))
                .collect(),
            subdomain: text(&spec["subdomain"]),
            is_ready,
            is_terminating,
            has_ended,
            is_on_host_network: spec["hostNetwork"] == true,
            created: created(&object),
            is_scheduled: spec["nodeName"].is_string(),
            is_trusted: (annotations.get(TRUSTED).filter(|it| !it.trim().is_empty()))
                .map(|it| is_true(Some(it))),
            restarts: server
                .and_then(|it| state_of(status, it)["restartCount"].as_u64())
                .unwrap_or(0),
            deletion_cost: annotations
                .get(DELETION_COST)
                .and_then(|it| it.parse().ok())
                .unwrap_or(0),
            scrape,
            trouble: trouble(status),
            probes: is_starting.then(|| Plan::of(spec, status)).flatten(),
            attempt: Attempt::read(&object),
        })
    }

    /// The number that ends the name of a StatefulSet's pod.
    pub fn ordinal(&self) -> Option<u32> {
        let owner = self.owner.as_ref().filter(|it| it.kind == "StatefulSet")?;
        let rest = self.name.strip_prefix(&owner.name)?;
        rest.strip_prefix('-')?.parse().ok()
    }

    /// What a URL's placeholders stand for, once it has an address.
    pub fn place<'a>(&'a self, namespace: &'a str) -> Option<Place<'a>> {
        Some(Place {
            ip: *self.addresses.first()?,
            ports: &self.ports,
            pod: &self.name,
            function: self.owner.as_ref().map_or(&self.name, |it| &it.name),
            service: self.subdomain.as_deref().unwrap_or("slimfaas"),
            namespace,
        })
    }

    /// The name of its Deployment. A ReplicaSet is named after that and its pods' template hash,
    /// so the ReplicaSet itself need not be read.
    pub(super) fn deployment(&self) -> Option<&str> {
        let owner = self.owner.as_ref().filter(|it| it.kind == "ReplicaSet")?;
        let hash = self.labels.get("pod-template-hash")?;
        owner.name.strip_suffix(hash.as_str())?.strip_suffix('-')
    }
}

pub(super) fn port(number: &Value) -> Option<u16> {
    number.as_u64()?.try_into().ok()
}

fn states(status: &Value) -> impl Iterator<Item = &Value> {
    (items(&status["initContainerStatuses"]).iter()).chain(items(&status["containerStatuses"]))
}

/// What the kubelet says of a container of the pod's spec.
pub(super) fn state_of<'a>(status: &'a Value, container: &Value) -> &'a Value {
    (states(status).find(|it| it["name"] == container["name"])).unwrap_or(&Value::Null)
}

fn trouble(status: &Value) -> Option<Trouble> {
    let describe = |it: &Value| {
        let reason = it["reason"].as_str()?;
        Some(Trouble {
            text: text(&it["message"]).map_or(reason.into(), |why| format!("{reason}: {why}")),
            is_lasting: LASTING_WAITS.contains(&reason),
        })
    };
    let scheduled = condition(status, "PodScheduled");
    if scheduled["status"] == "False" {
        return describe(scheduled);
    }
    let mut waits = states(status).map(|it| &it["state"]["waiting"]);
    let is_unusual = |it: &&Value| {
        it["reason"]
            .as_str()
            .is_some_and(|it| !USUAL_WAITS.contains(&it))
    };
    describe(waits.find(is_unusual)?)
}

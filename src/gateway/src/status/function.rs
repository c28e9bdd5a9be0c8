//! A function, as a frame shows it.

use std::time::Duration;

use serde_json::{Value, json};
use slimgate_model::{
    AuthChoice, Catalog, Function, FunctionSpec, Pace, RetryPolicy, ScaleSpec, Visibility, Workload,
};

use super::event::is_public;
use crate::routes::function_status;

/// A size is the user's to choose, and a frame's must stay bounded.
const MAX_PENDING_PODS: usize = 100;

/// A replica's id also tells one run of a pod or process from the next, which its name does not.
pub(super) fn pod_name<'a>(workload: &'a Workload, id: &'a str) -> &'a str {
    match (workload.sites.get(id), id.rsplit_once('.')) {
        (Some(site), _) => &site.name,
        (None, Some((name, launch))) if !launch.contains('-') => name,
        (None, _) => id,
    }
}

pub(super) fn describe(function: &Function, catalog: &Catalog, is_internal: bool) -> Value {
    let workload = function.workload();
    let spec = &workload.spec;
    let shown = |key: &str, name: &str, visibility| {
        let is_private = visibility == Visibility::Private;
        (is_internal || !is_private)
            .then(|| json!({ key: name, "Visibility": u8::from(is_private) }))
    };
    let events = (spec.subscriptions.iter())
        .filter_map(|it| shown("Name", &it.event, it.visibility.unwrap_or(spec.visibility)));
    let paths = (spec.path_rules.iter()).filter_map(|it| shown("Path", &it.prefix, it.visibility));
    let dependencies = (spec.depends_on.iter().map(ToString::to_string))
        .filter(|it| is_internal || is_public(catalog, it));
    let cold_starts = function.cold_starts().into_iter().map(|it| {
        json!({ "TimestampMs": it.ended.as_millisecond(), "DurationMs": it.took.as_millis() as u64 })
    });
    let has_scale = is_internal && spec.scale != ScaleSpec::default();
    let details = [
        (
            "Trust",
            json!(if spec.trusted { "Trusted" } else { "Untrusted" }),
        ),
        ("ReplicasMin", json!(spec.replicas_min)),
        ("ReplicasAtStart", json!(spec.replicas_at_start)),
        (
            "TimeoutSecondBeforeSetReplicasMin",
            json!(spec.idle_timeout.as_secs()),
        ),
        ("NumberParallelRequest", json!(spec.parallel_calls)),
        (
            "NumberParallelRequestPerPod",
            json!(spec.parallel_calls_per_replica),
        ),
        ("Resources", json!(workload.resources)),
        (
            "Schedule",
            json!(spec.schedule.as_ref().map(|it| it.to_json())),
        ),
        ("Scale", json!(has_scale.then(|| scale(&spec.scale)))),
        ("Retry", retries(spec)),
        ("SubscribeEvents", events.collect()),
        ("PathsStartWithVisibility", paths.collect()),
        ("DependsOn", dependencies.collect()),
        ("Pods", pods(&workload, function.is_worker(), is_internal)),
        ("State", state(&workload).into()),
        (
            "Failure",
            json!(workload.failure.as_ref().filter(|_| is_internal)),
        ),
        (
            "WaitsFor",
            json!(function.awaited().filter(|_| is_internal).map(|it| it.name)),
        ),
        (
            "Ignored",
            spec.ignored
                .iter()
                .filter(|_| is_internal)
                .cloned()
                .collect(),
        ),
        ("ColdStarts", cold_starts.collect()),
        ("Settings", json!(is_internal.then(|| settings(spec)))),
    ];
    let mut all = function_status(function, is_internal);
    // A frame writes its nulls.
    all["Error"] = all["Error"].take();
    for (key, value) in details {
        all[key] = value;
    }
    all
}

fn state(workload: &Workload) -> &'static str {
    match workload.requested() {
        _ if workload.replicas.iter().any(|it| it.ready) => "Running",
        0 if workload.replicas.is_empty() => "Asleep",
        0 => "Stopping",
        _ if workload.failure.is_some() => "Failing",
        _ => "Starting",
    }
}

fn pods(workload: &Workload, is_worker: bool, is_internal: bool) -> Value {
    let failure = (workload.failure.as_deref()).map(|it| if is_internal { it } else { "Failing" });
    let listed = workload.replicas.iter().enumerate().map(|(index, it)| {
        let status = match it.ready {
            true => "Running",
            false if index >= workload.requested() => "Stopping",
            false => failure.unwrap_or("Starting"),
        };
        let ip = match workload.sites.get(&it.id) {
            Some(site) => site.address.ip().to_string(),
            None => it.endpoint.host().to_owned(),
        };
        json!({
            "Name": pod_name(workload, &it.id),
            "Status": status,
            "Ready": it.ready,
            "Ip": (is_internal && !is_worker).then_some(ip),
        })
    });
    let pending = (workload.replicas.len()..workload.requested()).map(|index| {
        let (name, status) = (format!("pending-{index}"), failure.unwrap_or("Pending"));
        json!({ "Name": name, "Status": status, "Ready": false, "Ip": null })
    });
    listed.chain(pending.take(MAX_PENDING_PODS)).collect()
}

fn scale(scale: &ScaleSpec) -> Value {
    let pace = |pace: &Pace| {
        let policies = pace.policies.iter().map(|it| {
            let unit = format!("{:?}", it.unit);
            json!({ "Type": unit, "Value": it.value, "PeriodSeconds": it.period.as_secs() })
        });
        json!({
            "StabilizationWindowSeconds": pace.window.as_secs(),
            "Policies": Value::from_iter(policies),
        })
    };
    let triggers = scale.triggers.iter().map(|it| {
        json!({
            "MetricType": it.kind,
            "MetricName": it.name,
            "Query": it.query,
            "Threshold": it.threshold,
        })
    });
    json!({
        "ReplicaMax": scale.replica_max,
        "Triggers": Value::from_iter(triggers),
        "Behavior": { "ScaleUp": pace(&scale.up), "ScaleDown": pace(&scale.down) },
    })
}

fn retries(spec: &FunctionSpec) -> Value {
    let policy = |it: &RetryPolicy| {
        json!({
            "HttpTimeout": it.timeout.as_secs(),
            "TimeoutRetries": Value::from_iter(it.pauses.iter().map(Duration::as_secs)),
            "HttpStatusRetries": it.statuses,
        })
    };
    json!({
        "DefaultAsync": policy(&spec.async_policy),
        "DefaultPublish": policy(&spec.publish_policy),
    })
}

/// A document's URL may hold a key, so it is only said that there is one.
fn settings(spec: &FunctionSpec) -> Value {
    let rate_limit = spec.rate_limit.map(|it| {
        // The period is cut to nanoseconds, so further digits would be noise.
        let per_second = format!("{:.3e}", it.period.as_secs_f64().recip())
            .parse::<f64>()
            .ok();
        let by = format!("{:?}", it.by).to_lowercase();
        json!({ "PerSecond": per_second, "Burst": it.burst, "By": by })
    });
    let auth = match spec.auth {
        AuthChoice::Default => "Default",
        AuthChoice::Open => "None",
        AuthChoice::Rule(_) => "Rule",
    };
    let kafka = (spec.kafka.iter())
        .map(|it| json!({ "Topic": it.topic, "ConsumerGroupId": it.consumer_group_id }));
    json!({
        "HttpTimeout": spec.http_timeout.as_secs(),
        "MaxConcurrency": spec.max_concurrency,
        "RateLimit": rate_limit,
        "Auth": auth,
        "Hosts": Value::from_iter(spec.hosts.iter().map(ToString::to_string)),
        "ProbePaths": spec.probe_paths,
        "Protocol": format!("{:?}", spec.protocol),
        "WaitingPage": spec.has_waiting_page,
        "WakeOnEvent": spec.wakes_on_event,
        "WakeOnAnyCall": spec.wakes_with_any_call,
        "Mcp": spec.mcp_path,
        "OpenApi": spec.open_api.is_some(),
        "Kafka": Value::from_iter(kafka),
    })
}

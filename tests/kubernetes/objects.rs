//! Objects that tests apply.

use serde_json::{Value, json};

use super::image;

/// A container named `main` that runs the test function.
pub(super) fn container() -> Value {
    json!({
        "name": "main",
        "image": image(),
        "imagePullPolicy": "Never",
        "command": ["function"],
        "ports": [{"containerPort": 5000}],
        "readinessProbe": {
            "httpGet": {"path": "/ready", "port": 5000},
            "periodSeconds": 1,
            "timeoutSeconds": 5,
        },
    })
}

/// A Deployment at zero whose pods have the label `app=NAME`, and these annotations too.
pub(super) fn function(name: &str, annotations: Value) -> Value {
    let ours = json!({"SlimFaas/Function": "true", "SlimFaas/ReplicasMin": "0"});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": 0,
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}, "annotations": merged(ours, annotations)},
                "spec": {"containers": [container()]},
            },
        },
    })
}

/// `base` with `changes` laid over it. Objects merge, and all else is replaced.
pub(super) fn merged(base: Value, changes: Value) -> Value {
    match (base, changes) {
        (Value::Object(mut base), Value::Object(changes)) => {
            for (key, change) in changes {
                let slot = base.entry(key).or_insert(Value::Null);
                *slot = merged(slot.take(), change);
            }
            base.into()
        }
        (_, changes) => changes,
    }
}

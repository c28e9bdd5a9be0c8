//! Deployments and StatefulSets as functions.
//!
//! Most of these run one node outside the cluster, which reaches the API server through a
//! [`Relay`] and has only the rights of SlimFaas's Role.

mod access;
mod faults;
mod probes;
mod relay;
mod sizes;

use serde_json::{Value, json};

use self::relay::Relay;
use super::{Namespace, TOKEN, merged, until};
use crate::support::{Client, Gateway};

const IDLE: &str = "SlimFaas/TimeoutSecondBeforeSetReplicasMin";
const VISIBILITY: &str = "SlimFaas/DefaultVisibility";

/// A node that believes what a test says in `X-Forwarded-For`, and so can be called as any pod.
pub(super) async fn outside(space: &Namespace, settings: &[(&str, &str)]) -> (Gateway, Relay) {
    let rule = |group: &str, resources: &str, verbs: &str| {
        let [resources, verbs] = [resources, verbs].map(|it| Value::from_iter(it.split(' ')));
        json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
    };
    let (rbac, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": "slimfaas"}));
    let rules = [
        rule("", "pods endpoints", "get list watch"),
        rule(
            "apps",
            "deployments statefulsets",
            "get list watch create update patch delete",
        ),
        rule(
            "apps",
            "deployments/scale statefulsets/scale",
            "get update patch",
        ),
        rule(
            "batch",
            "jobs cronjobs",
            "get list watch create update patch delete",
        ),
    ];
    let objects = json!([
        {"apiVersion": rbac, "kind": "Role", "metadata": metadata, "rules": rules},
        {
            "apiVersion": rbac,
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"kind": "Role", "name": "slimfaas"},
            "subjects": [{"kind": "User", "name": "gateway"}],
        },
    ]);
    space.apply(&objects).await;
    let relay = Relay::start().await;
    let mut setup = Gateway::with([])
        .file("kubeconfig", relay.kubeconfig("gateway").to_string())
        .setting("UseKubeConfig", "true")
        .setting("KUBECONFIG", "kubeconfig")
        .setting("SlimFaas__Namespace", &space.name)
        .setting("SlimGate__AdminToken", TOKEN)
        .setting("SlimGate__TrustedProxies", "127.0.0.1");
    for (name, value) in settings {
        setup = setup.setting(name, value);
    }
    (setup.start().await, relay)
}

/// `function` with changes to its pods' spec.
fn with_pod(function: Value, spec: Value) -> Value {
    merged(function, json!({"spec": {"template": {"spec": spec}}}))
}

async fn status(gateway: &Client, name: &str) -> Value {
    let call = gateway.get(&format!("/status-function/{name}"));
    call.bearer(TOKEN).send().await.json()
}

async fn until_size(gateway: &Client, name: &str, ready: u32, requested: u32) {
    until(&format!("{name} has {ready} of {requested}"), async || {
        let status = status(gateway, name).await;
        (status["NumberReady"] == ready && status["NumberRequested"] == requested).then_some(())
    })
    .await;
}

/// The name and address of a pod that `selector` matches, once one has an address.
async fn addressed(space: &Namespace, selector: &str) -> (String, String) {
    until(&format!("{selector} has an address"), async || {
        let pods = space.pods(selector).await;
        let pod = pods
            .iter()
            .find(|it| it["metadata"]["deletionTimestamp"].is_null())?;
        let text = |value: &Value| value.as_str().map(String::from);
        text(&pod["metadata"]["name"]).zip(text(&pod["status"]["podIP"]))
    })
    .await
}

/// The pod that answers a call.
async fn served_by(gateway: &Client, path: &str) -> String {
    let reply = gateway.get(path).send().await;
    assert_eq!(reply.status, 200, "{path}: {}", reply.text());
    reply.json()["pod"].as_str().unwrap().to_owned()
}

/// A pod with no owner that does nothing until `/tmp/end` exists.
fn bystander(name: &str, annotations: Value) -> Value {
    let container = json!({
        "name": "main",
        "image": super::image(),
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", "until test -e /tmp/end; do sleep 1; done"],
    });
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}, "annotations": annotations},
        "spec": {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 0},
    })
}

//! The chart's values and objects, as Helm and the API server judge them.

use serde_json::{Value, json};

use super::release::CHART;
use super::{Namespace, until};

/// The least that makes the API server take a ServiceMonitor.
fn service_monitor_definition() -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

/// The objects as the API server would store them. It must have nothing to warn of.
async fn accepted(space: &Namespace, values: Value) -> Vec<Value> {
    let template = ["template", "edge", CHART, "--values", "-"];
    let text = space.run("helm", &template, &values.to_string()).await;
    let create = [
        "create",
        "--dry-run=server",
        "--validate=strict",
        "--warnings-as-errors",
        "-ojson",
        "-f-",
    ];
    let objects = space.run("kubectl", &create, &text).await;
    let objects = serde_json::Deserializer::from_str(&objects).into_iter();
    objects.map(Result::unwrap).collect()
}

fn only<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    let found: Vec<_> = objects.iter().filter(|it| it["kind"] == kind).collect();
    assert_eq!(found.len(), 1, "{kind}");
    found[0]
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn every_object_is_accepted_where_only_restricted_pods_are() {
    let space = Namespace::new().await;
    space.run("helm", &["lint", "--strict", CHART], "").await;
    let restricted = "pod-security.kubernetes.io/warn=restricted";
    space
        .kubectl(&["label", "namespace", &space.name, restricted])
        .await;
    let definition = "crd/servicemonitors.monitoring.coreos.com";
    if space
        .kubectl(&["get", definition, "--ignore-not-found"])
        .await
        .is_empty()
    {
        space.apply(&service_monitor_definition()).await;
    }
    // `kubectl wait` fails on a definition that has no conditions yet.
    until("the API server serves ServiceMonitors", async || {
        let listed = space.try_run("kubectl", &["get", "servicemonitors"], "");
        (listed.await.code == Some(0)).then_some(())
    })
    .await;

    let plain = accepted(&space, json!({})).await;
    let mut kinds: Vec<_> = plain
        .iter()
        .map(|it| it["kind"].as_str().unwrap())
        .collect();
    kinds.sort_unstable();
    let expected =
        "PodDisruptionBudget Role RoleBinding Secret Service Service ServiceAccount StatefulSet";
    assert_eq!(kinds.join(" "), expected);

    let values = json!({
        "settings": {"SlimGate__QuotaBytes": 4_000_000_000_u64, "SlimGate__Auth": {"Audience": "$(a)"}},
        "secrets": {"existingSecret": "mine"},
        "persistence": {"enabled": false},
        "service": {"type": "LoadBalancer", "port": 80, "workerPort": 0},
        "nodeSelector": {"pool": "edge"},
        "extraEnvFrom": [{"secretRef": {"name": "kafka"}}],
        "extraVolumes": [{"name": "tls", "secret": {"secretName": "tls"}}],
        "extraVolumeMounts": [{"name": "tls", "mountPath": "/tls"}],
        "ingress": {"enabled": true, "className": "nginx", "hosts": ["*.example.com"], "tls": [{"secretName": "tls"}]},
        "serviceMonitor": {"enabled": true, "labels": {"release": "prometheus"}},
        "networkPolicy": {"enabled": true, "from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]},
    });
    let full = accepted(&space, values).await;
    assert!(full.iter().all(|it| it["kind"] != "Secret"));
    assert_eq!(
        only(&full, "Ingress")["spec"]["rules"][0]["host"],
        "*.example.com"
    );
    let monitor = only(&full, "ServiceMonitor");
    assert_eq!(monitor["metadata"]["labels"]["release"], "prometheus");
    assert_eq!(
        monitor["spec"]["endpoints"][0]["authorization"]["credentials"]["name"],
        "mine"
    );
    let callers = &only(&full, "NetworkPolicy")["spec"]["ingress"][1]["from"];
    assert_eq!(
        *callers,
        json!([{"podSelector": {}}, {"ipBlock": {"cidr": "10.0.0.0/8"}}])
    );
    let pod = &only(&full, "StatefulSet")["spec"]["template"]["spec"];
    assert_eq!(pod["nodeSelector"]["pool"], "edge");
    let environment = pod["containers"][0]["env"].as_array().unwrap();
    for (name, value) in [
        ("SlimGate__QuotaBytes", "4000000000"),
        ("SlimGate__Auth", r#"{"Audience":"$$(a)"}"#),
        ("SlimFaas__WebSocketPort", "0"),
    ] {
        assert!(
            environment.contains(&json!({"name": name, "value": value})),
            "{environment:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_bad_value_is_refused_by_name() {
    let space = Namespace::new().await;
    for (value, named) in [
        ("replicas=8", "replicas"),
        ("replicaCount=3", "replicaCount"),
        ("persistence.size=big", "size"),
        ("ingress.enable=true", "enable"),
        ("settings.SlimGate__Port=80", "SlimGate__Port"),
    ] {
        let ended = space
            .try_run("helm", &["template", CHART, "--set", value], "")
            .await;
        assert!(
            ended.code == Some(1) && ended.stderr.contains(named),
            "{value}: {ended:?}"
        );
    }
}

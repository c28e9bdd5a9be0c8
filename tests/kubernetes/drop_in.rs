//! A StatefulSet and a Role like those that SlimFaas publishes, with slimgate's image in them.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::nodes::settled;
use super::{Namespace, function, image, merged, until};
use crate::support::Client;

const SET: &str = "statefulset/slimfaas";
const PODS: [&str; 3] = ["slimfaas-0", "slimfaas-1", "slimfaas-2"];
/// It leaves files where SlimFaas does, and answers on its ports.
const STAND_IN: &str = "for part in wal db config files; do \
    mkdir -p /database/$HOSTNAME/$part; echo $part >/database/$HOSTNAME/$part/0; done; \
    echo {} >/backup/schedule-jobs-backup.json; PORTS=5000,5003,3262 exec function";
const THEIR_FILES: &str =
    "cd /disks; find data-*/slimfaas-* backup-* | sort | xargs stat -c '%n %s %Y %a'";

fn access() -> Value {
    let rule = |group: &str, resources: &str, verbs: &str| {
        let [resources, verbs] =
            [resources, verbs].map(|it| Vec::from_iter(it.split(' ').map(String::from)));
        json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
    };
    let all = "get list watch create update patch delete";
    let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": "slimfaas"}));
    let settings = json!({"Data": {"DefaultVisibility": "Public"}, "AllowedHosts": "*"});
    json!([
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"appsettings.json": settings.to_string()}},
        {"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": [
            rule("", "pods endpoints", "get list watch"),
            rule("apps", "deployments statefulsets", all),
            rule("apps", "deployments/scale statefulsets/scale", "get update patch"),
            rule("batch", "jobs cronjobs", all),
        ]},
        {
            "apiVersion": version, "kind": "RoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "slimfaas"},
            "subjects": [{"kind": "ServiceAccount", "name": "slimfaas"}],
        },
    ])
}

/// Starts three pods in order. `changes` are laid over their container.
async fn deploy(space: &Namespace, changes: Value) {
    let claims = PODS
        .iter()
        .flat_map(|pod| [format!("data-{pod}"), format!("backup-{pod}")]);
    space.provide_disks(&Vec::from_iter(claims)).await;
    space.apply(&access()).await;
    let probe = |path: &str, period: u32| json!({"httpGet": {"path": path, "port": 5000}, "periodSeconds": period, "timeoutSeconds": 8});
    let environment = [
        ("SlimData__Directory", "/database"),
        ("SlimData__BackupDirectory", "/backup"),
        ("Logging__LogLevel__SlimFaas", "Debug"),
        (
            "SlimFaas__BaseSlimDataUrl",
            "http://{pod_name}.{service_name}.{namespace}.svc:3262",
        ),
        (
            "SlimFaas__JobsConfiguration",
            r#"{"Configurations": {}, "Schedules": {}}"#,
        ),
    ];
    let environment = environment.map(|(name, value)| json!({"name": name, "value": value}));
    let ports = [5000, 5003, 3262, 8080].map(|port| json!({"containerPort": port}));
    let container = json!({
        "name": "slimfaas",
        "image": image(),
        "imagePullPolicy": "Never",
        "ports": ports,
        "env": environment,
        "livenessProbe": probe("/health", 10),
        "readinessProbe": probe("/ready", 1),
        "volumeMounts": [
            {"name": "data", "mountPath": "/database"},
            {"name": "backup", "mountPath": "/backup"},
            {"name": "settings", "mountPath": "/app/appsettings.json", "subPath": "appsettings.json"},
        ],
    });
    let claim = |name: &str| {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        json!({"metadata": {"name": name}, "spec": spec})
    };
    space
        .apply(&json!({
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": {"name": "slimfaas"},
            "spec": {
                "podManagementPolicy": "OrderedReady",
                "replicas": 3,
                "serviceName": "slimfaas",
                "selector": {"matchLabels": {"app": "slimfaas"}},
                "volumeClaimTemplates": [claim("data"), claim("backup")],
                "template": {
                    "metadata": {"labels": {"app": "slimfaas"}},
                    "spec": {
                        "serviceAccountName": "slimfaas",
                        "containers": [merged(container, changes)],
                        "volumes": [{"name": "settings", "configMap": {"name": "slimfaas"}}],
                    },
                },
            },
        }))
        .await;
    space.rolled_out("statefulsets/slimfaas").await;
}

/// Waits until that many pods are a cluster, and gives the first.
async fn cluster_of(space: &Namespace, size: usize) -> Client {
    let first = space.ready_pod(PODS[0]).await;
    let token = async || {
        let arguments = ["exec", PODS[0], "--", "slimgate", "token"];
        let ended = space.try_run("kubectl", &arguments, "").await;
        (ended.code == Some(0)).then_some(ended.stdout)
    };
    let token = until("the cluster has a token", token).await;
    settled(first, token.trim(), "slimfaas", size).await;
    first
}

fn at_port(node: Client, port: u16) -> Client {
    Client::new(SocketAddr::new(node.address.ip(), port))
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_rollout_from_slimfaas_serves_functions_throughout_and_leaves_its_files() {
    let space = Namespace::new().await;
    space.apply(&function("echo", json!({}))).await;
    deploy(&space, json!({"command": ["sh", "-c", STAND_IN]})).await;
    let their_files = space.exec("disks", THEIR_FILES).await;
    assert!(
        their_files.contains("data-slimfaas-2/slimfaas-2/wal/0"),
        "{their_files}"
    );

    // One image holds both programs, so dropping the command stands for the change of image.
    let held_at = |partition: u32| json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": partition}}}});
    let pod = json!({"containers": [{"name": "slimfaas", "command": null}]});
    space
        .patch(
            SET,
            merged(held_at(1), json!({"spec": {"template": {"spec": pod}}})),
        )
        .await;
    until("two pods are replaced", async || {
        let set = space.get("statefulsets/slimfaas").await?;
        let status = &set["status"];
        (status["updatedReplicas"] == 2 && status["readyReplicas"] == 3).then_some(())
    })
    .await;
    for pod in &PODS[1..] {
        let node = space.ready_pod(pod).await;
        assert_eq!(node.get("/ready").send().await.text(), "READY");
        assert_eq!(
            node.get("/function/echo/a").send().await.json()["uri"],
            "/a"
        );
        assert_eq!(
            at_port(node, 8080)
                .get("/function/echo")
                .send()
                .await
                .status,
            200
        );
        node.post("/data/sets/a")
            .body("early")
            .send()
            .await
            .refusal(503);
        node.post("/async-function/echo").send().await.refusal(503);
    }

    space.patch(SET, held_at(0)).await;
    space.rolled_out("statefulsets/slimfaas").await;
    let first = cluster_of(&space, 3).await;
    assert_eq!(
        first.post("/data/sets/a").body("kept").send().await.status,
        200
    );
    assert_eq!(space.exec("disks", THEIR_FILES).await, their_files);

    // There is no secret, and this test is not one of the pods.
    let port = at_port(first, 3262);
    let protocol = port.get("/SlimData/protocol").send().await;
    let link = port
        .get("/SlimData/link")
        .header("x-slimdata-command-protocol", protocol.text());
    assert_eq!(link.send().await.status, 403);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn an_ordered_set_starts_empty_and_recovers_from_the_loss_of_every_pod() {
    let space = Namespace::new().await;
    deploy(&space, json!({})).await;
    let first = cluster_of(&space, 3).await;
    assert_eq!(
        first.post("/data/sets/a").body("kept").send().await.status,
        200
    );

    space.delete_pods(&["--selector=app=slimfaas"]).await;
    let first = cluster_of(&space, 3).await;
    assert_eq!(first.get("/data/sets/a").send().await.text(), "kept");

    space.kubectl(&["scale", SET, "--replicas=1"]).await;
    space.rolled_out("statefulsets/slimfaas").await;
    let first = cluster_of(&space, 1).await;
    assert_eq!(first.get("/data/sets/a").send().await.text(), "kept");
}

//! The chart's nodes through upgrades, losses and changes of size.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::namespace::client_at;
use super::objects::container;
use super::traffic::Traffic;
use super::{Namespace, TOKEN, function, image, merged, until};
use crate::support::Client;

const NODES: &str = "app.kubernetes.io/name=slimgate";

/// A function with three pods that takes a moment to stop, as servers are told to.
async fn start_echo(space: &Namespace) {
    let linger = json!({"env": [{"name": "LINGER_MS", "value": "2000"}]});
    let pod = json!({"containers": [merged(container(), linger)]});
    let echo = function("echo", json!({"SlimFaas/ReplicasMin": "2"}));
    space
        .apply(&merged(
            echo,
            json!({"spec": {"replicas": 3, "template": {"spec": pod}}}),
        ))
        .await;
}

/// Waits until exactly these pods vote and answer, and gives the cluster's status.
pub(super) async fn settled(node: Client, token: &str, set: &str, size: usize) -> Value {
    let names = Vec::from_iter((0..size).map(|at| Value::from(format!("{set}-{at}"))));
    until(&format!("a cluster of {size}"), async || {
        let reply = node.get("/cluster").bearer(token).try_send().await.ok();
        let status = reply.filter(|it| it.status == 200)?.json();
        let members = status["members"].as_array()?;
        let votes = |it: &Value| {
            !it["lag"].is_null() && !it["role"].as_str().unwrap().eq_ignore_ascii_case("learner")
        };
        let is_settled =
            members.iter().map(|it| &it["address"]).eq(&names) && members.iter().all(votes);
        (is_settled && !status["leader"].is_null()).then_some(status)
    })
    .await
}

async fn write(node: Client, id: &str) {
    let call = node.post(&format!("/data/sets/{id}")).bearer(TOKEN);
    let reply = call.body(id.to_owned()).send().await;
    assert_eq!(reply.status, 200, "{reply:?}");
}

async fn assert_stored(node: Client, id: &str) {
    let reply = node
        .get(&format!("/data/sets/{id}"))
        .bearer(TOKEN)
        .send()
        .await;
    assert_eq!((reply.status, reply.text()), (200, id));
}

async fn addresses(space: &Namespace) -> Vec<Value> {
    let pods = space.pods(NODES).await;
    pods.iter()
        .map(|pod| pod["status"]["podIP"].clone())
        .collect()
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn no_call_fails_or_is_lost_in_a_rollout_of_a_function_or_of_the_gateway() {
    let space = Namespace::new().await;
    start_echo(&space).await;
    let values = json!({"secrets": {"adminToken": ""}});
    let gateway = space.install(values.clone()).await;
    let secrets = async || space.get("secrets/slimgate").await.unwrap()["data"].take();
    let generated = secrets().await;
    assert_ne!(generated["admin-token"], generated["cluster-secret"]);
    let token = BASE64_STANDARD.decode(generated["admin-token"].as_str().unwrap());
    let token = String::from_utf8(token.unwrap()).unwrap();
    assert_eq!(
        space.exec("slimgate-0", "slimgate token").await.trim(),
        token
    );
    space.rolled_out("deployments/echo").await;

    let traffic = Traffic::start(gateway, &token);
    space
        .kubectl(&["scale", "deployment/echo", "--replicas=2"])
        .await;
    space
        .kubectl(&["set", "env", "deployment/echo", "VERSION=2"])
        .await;
    space.rolled_out("deployments/echo").await;
    let before = addresses(&space).await;
    space
        .upgrade(merged(
            values,
            json!({"settings": {"SlimGate__LogFormat": "json"}}),
        ))
        .await;
    traffic.stop_and_check().await;

    assert!(
        addresses(&space)
            .await
            .iter()
            .all(|it| !before.contains(it))
    );
    assert_eq!(
        gateway.get("/function/echo").send().await.json()["version"],
        "2"
    );
    assert_eq!(secrets().await, generated);
    settled(gateway, &token, "slimgate", 3).await;
    assert!(
        space
            .exec("slimgate-1", "slimgate cluster")
            .await
            .contains("slimgate-2")
    );
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn the_cluster_grows_and_shrinks_with_its_stateful_set_under_calls() {
    let space = Namespace::new().await;
    start_echo(&space).await;
    space
        .install(json!({"shutdown": {"delaySeconds": 0}}))
        .await;
    space.rolled_out("deployments/echo").await;
    let first = space.ready_pod("slimgate-0").await;
    let traffic = Traffic::start(first, TOKEN);
    for size in [5, 1, 3] {
        space
            .kubectl(&[
                "scale",
                "statefulset/slimgate",
                &format!("--replicas={size}"),
            ])
            .await;
        settled(first, TOKEN, "slimgate", size).await;
    }
    traffic.stop_and_check().await;
}

/// Gives a stopped pod its image, and gives a client once it answers.
async fn start(space: &Namespace, pod: &str) -> Client {
    let path = format!("pods/{pod}");
    let address = async || client_at(&space.get(&path).await?["status"]["podIP"]);
    let node = until("the pod has an address", address).await;
    space
        .kubectl(&["set", "image", &path, &format!("slimgate={}", image())])
        .await;
    until("the node answers", async || {
        node.get("/health").try_send().await.ok()
    })
    .await;
    node
}

async fn wipe(space: &Namespace, pod: &str) {
    space
        .exec("disks", &format!("rm -r /disks/data-{pod}/*"))
        .await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn data_outlasts_the_loss_of_every_pod_and_of_one_disk_at_a_time() {
    let space = Namespace::new().await;
    space.apply(&function("echo", json!({}))).await;
    let gateway = space
        .install(json!({"shutdown": {"delaySeconds": 0}}))
        .await;
    let cluster = settled(gateway, TOKEN, "slimgate", 3).await["clusterId"].take();
    assert!(cluster.is_string());
    write(gateway, "first").await;

    let before = addresses(&space).await;
    space.delete_pods(&["--selector", NODES]).await;
    for pod in ["slimgate-0", "slimgate-1", "slimgate-2"] {
        let node = space.ready_pod(pod).await;
        settled(node, TOKEN, "slimgate", 3).await;
        assert_stored(node, "first").await;
    }
    assert!(
        addresses(&space)
            .await
            .iter()
            .all(|it| !before.contains(it))
    );

    // From here on, a pod that is deleted comes back without a process, until it is started.
    let absent = json!({"containers": [{"name": "slimgate", "image": "localhost/absent:1"}]});
    let strategy = json!({"type": "OnDelete", "rollingUpdate": null});
    let change = json!({"spec": {"updateStrategy": strategy, "template": {"spec": absent}}});
    space.patch("statefulset/slimgate", change).await;
    until("the controller has the new template", async || {
        let set = space.get("statefulsets/slimgate").await?;
        (set["status"]["observedGeneration"] == set["metadata"]["generation"]).then_some(())
    })
    .await;
    space.delete_pods(&["slimgate-2"]).await;
    wipe(&space, "slimgate-2").await;
    let wiped = start(&space, "slimgate-2").await;
    settled(wiped, TOKEN, "slimgate", 3).await;
    assert_stored(wiped, "first").await;
    write(wiped, "second").await;

    space.delete_pods(&["slimgate-1", "slimgate-2"]).await;
    let last = space.ready_pod("slimgate-0").await;
    let unready = async || (last.get("/ready").send().await.status == 503).then_some(());
    until("the last node has lost its quorum", unready).await;
    assert_eq!(
        space.get("deployments/echo").await.unwrap()["spec"]["replicas"],
        0
    );
    let gateway = space.service("slimgate").await;
    assert_eq!(
        gateway.get("/function/echo/a").send().await.json()["uri"],
        "/a"
    );
    gateway
        .get("/data/sets/first")
        .bearer(TOKEN)
        .send()
        .await
        .refusal(503);

    // The first node is the one that founds, and must not take its peers' silence for emptiness.
    space.delete_pods(&["slimgate-0"]).await;
    wipe(&space, "slimgate-0").await;
    let alone = start(&space, "slimgate-0").await;
    let status = until("it says what it waits for", async || {
        let status = alone.get("/cluster").bearer(TOKEN).send().await.json();
        (status["trouble"] == "slimgate-1 has not answered").then_some(status)
    })
    .await;
    assert!(status["clusterId"].is_null(), "{status}");
    assert_eq!(alone.get("/serving").send().await.status, 503);
    tokio::join!(start(&space, "slimgate-1"), start(&space, "slimgate-2"));
    assert_eq!(
        settled(alone, TOKEN, "slimgate", 3).await["clusterId"],
        cluster
    );
    assert_stored(alone, "first").await;
    assert_stored(alone, "second").await;
}

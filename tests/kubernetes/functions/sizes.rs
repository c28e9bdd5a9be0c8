//! Waking, scaling and sleeping, and the URLs that pods are called at.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{
    IDLE, VISIBILITY, addressed, bystander, outside, served_by, status, until_size, with_pod,
};
use crate::kubernetes::namespace::client_at;
use crate::kubernetes::objects::container;
use crate::kubernetes::{Namespace, TOKEN, function, merged, until};
use crate::support::Client;

/// Annotations for one replica for each unit of the highest `load` that a pod shows.
fn following_load(idle_seconds: &str) -> Value {
    let scale = json!({
        "ReplicaMax": 3,
        "ScrapeIntervalMilliseconds": 1000,
        "Triggers": [{"Query": "max(load)", "Threshold": 1}],
        "Behavior": {"ScaleDown": {"Policies": [{"Type": "Pods", "Value": 3, "PeriodSeconds": 1}]}},
    });
    json!({
        IDLE: idle_seconds,
        "SlimFaas/Scale": scale.to_string(),
        "prometheus.io/scrape": "true",
        "prometheus.io/port": "5000",
    })
}

async fn set_load(pod: Client, load: u32) {
    assert_eq!(pod.get(&format!("/load/{load}")).send().await.status, 200);
}

async fn events(space: &Namespace) -> Vec<String> {
    let list = space
        .get("events?fieldSelector=source=slimgate")
        .await
        .unwrap();
    let items = list["items"].as_array().unwrap().iter();
    items
        .map(|it| it["message"].as_str().unwrap().into())
        .collect()
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn under_the_chart_a_function_wakes_scales_and_sleeps_and_a_private_one_is_hidden() {
    let space = Namespace::new().await;
    let lingering = merged(
        container(),
        json!({"env": [{"name": "LINGER_MS", "value": "3000"}]}),
    );
    let objects = json!([
        with_pod(
            function("echo", following_load("15")),
            json!({"containers": [lingering]})
        ),
        function("secret", json!({VISIBILITY: "Private"})),
        function("wrong", json!({"SlimFaas/ReplicasMin": "none"})),
        bystander("stranger", json!({})),
    ]);
    space.apply(&objects).await;
    let gateway = space.install(json!({})).await;
    let first = served_by(&gateway, "/function/echo").await;
    let (_, address) = addressed(&space, "app=echo").await;
    let direct = client_at(&address.clone().into()).unwrap();
    // The oldest ready pod is the one that stays, and creation times are whole seconds.
    space.ready_pod(&first).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    set_load(direct, 3).await;
    until_size(&gateway, "echo", 3, 3).await;

    let node = space.ready_pod("slimgate-0").await;
    space.ready_pod("stranger").await;
    let fetch = async |pod: &str, to: Client, headers: &str| {
        let url = to.url("/function/secret");
        let script = format!("wget -S -O /dev/null {headers} {url} 2>&1 | grep -m1 HTTP/1.1");
        space.exec(pod, &script).await
    };
    assert!(fetch(&first, gateway, "").await.contains("200"));
    let forged = ["X-Forwarded-For: ", "X-Real-IP: ", "Forwarded: for="];
    let forged = forged
        .map(|name| format!("--header '{name}{address}' "))
        .concat();
    for (pod, to, headers) in [
        ("stranger", gateway, ""),
        ("stranger", gateway, &*forged),
        ("slimgate-1", node, ""),
    ] {
        assert!(
            fetch(pod, to, headers).await.contains("404"),
            "{pod} {headers}"
        );
    }

    // A node that restarts finds no stop under way, and so has no size to write.
    let generation =
        async || space.get("deployments/secret").await.unwrap()["metadata"]["generation"].clone();
    let before = generation().await;
    space.delete_pods(&["slimgate-2"]).await;
    let restarted = space.ready_pod("slimgate-2").await;
    assert_eq!(
        restarted
            .get("/function/secret")
            .bearer(TOKEN)
            .send()
            .await
            .status,
        200
    );
    assert_eq!(generation().await, before);

    let shrunk = until("pods with a deletion cost are stopped", async || {
        served_by(&gateway, "/function/echo").await;
        set_load(direct, 1).await;
        let pods = space.pods("app=echo").await;
        let is_stopped = |it: &&Value| it["metadata"]["deletionTimestamp"].is_string();
        pods.iter().find(is_stopped).cloned()
    });
    let annotations = &shrunk.await["metadata"]["annotations"];
    assert_eq!(
        annotations["controller.kubernetes.io/pod-deletion-cost"],
        "-1"
    );
    until_size(&gateway, "echo", 1, 1).await;
    assert_eq!(served_by(&gateway, "/function/echo").await, first);
    set_load(direct, 0).await;
    until_size(&gateway, "echo", 0, 0).await;

    let recorded = until("the sleep is recorded", async || {
        Some(events(&space).await).filter(|it| it.iter().any(|it| it == "Scaled from 1 to 0"))
    });
    let recorded = recorded.await;
    let faults = recorded.iter().filter(|it| it.contains("\"none\""));
    assert_eq!(faults.count(), 1, "{recorded:?}");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_deployment_does_not_shrink_under_an_old_call_and_its_size_can_be_fenced() {
    let space = Namespace::new().await;
    space.apply(&function("echo", following_load("300"))).await;
    let (gateway, _relay) = outside(&space, &[]).await;
    served_by(&gateway, "/function/echo").await;
    let direct = client_at(&addressed(&space, "app=echo").await.1.into()).unwrap();
    let held_by = async |cause: &str| {
        let call = gateway.get("/status-function/echo/scaling").bearer(TOKEN);
        let report = call.send().await.json();
        report["heldBy"]
            .as_array()?
            .iter()
            .any(|it| it["cause"] == cause)
            .then_some(())
    };
    let object = async || space.get("deployments/echo").await.unwrap();
    let steps = async {
        gateway.until_calls("echo", 1, 0).await;
        let long_enough = tokio::time::sleep(std::time::Duration::from_secs(4));
        set_load(direct, 2).await;
        tokio::join!(until_size(&gateway, "echo", 2, 2), long_enough);
        set_load(direct, 1).await;
        until("the shrink waits", async || held_by("draining").await).await;

        // Giving up a drain voids its write, with one of the same size.
        set_load(direct, 2).await;
        let is_fenced =
            |it: &Value| it["metadata"]["annotations"]["SlimGate/SizeFence"].is_string();
        let fenced = until("the fence moves", async || {
            Some(object().await).filter(is_fenced)
        })
        .await;
        assert_eq!(fenced["spec"]["replicas"], 2);
        assert_eq!(
            fenced["metadata"]["annotations"]["deployment.kubernetes.io/revision"],
            "1"
        );
        set_load(direct, 1).await;
    };
    tokio::select! {
        _ = gateway.get("/function/echo/sleep/110000").send() => panic!("the call was cut"),
        () = steps => {}
    }
    until_size(&gateway, "echo", 1, 1).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_stateful_set_is_called_at_the_urls_that_the_settings_give() {
    let space = Namespace::new().await;
    let annotations =
        json!({IDLE: "5", "SlimFaas/ReplicasAtStart": "2", "SlimFaas/SubscribeEvents": "news"});
    let ports = json!({
        "ports": [{"containerPort": 5000}, {"containerPort": 5001}],
        "env": [{"name": "PORTS", "value": "5000,5001"}],
    });
    let set = with_pod(
        function("db", annotations),
        json!({"containers": [merged(container(), ports)]}),
    );
    space
        .apply(&merged(set, json!({"kind": "StatefulSet"})))
        .await;
    let settings = [
        (
            "SlimFaas__BaseFunctionUrl",
            "http://{pod_ip}:{pod_port_1}/{namespace}/{function_name}",
        ),
        (
            "SlimFaas__BaseFunctionPodUrl",
            "http://{pod_ip}:{pod_port}/load",
        ),
    ];
    let (gateway, _relay) = outside(&space, &settings).await;
    assert_eq!(status(&gateway, "db").await["PodType"], "StatefulSet");
    let answer = gateway.get("/function/db/x").send().await.json();
    assert_eq!(answer["uri"], format!("/{}/db/x", space.name));
    for pod in ["db-0", "db-1"] {
        let answers = async || (served_by(&gateway, "/function/db").await == pod).then_some(());
        until(pod, answers).await;
    }

    assert!(gateway.post("/publish-event/news/7").send().await.status < 300);
    let has_event = async |pod: &Value| {
        let pod = client_at(&pod["status"]["podIP"]).unwrap();
        until("the event arrives", async || {
            served_by(&gateway, "/function/db").await;
            pod.get("/metrics")
                .send()
                .await
                .text()
                .contains("load 7")
                .then_some(())
        })
        .await;
    };
    join_all(space.pods("app=db").await.iter().map(has_event)).await;
    until_size(&gateway, "db", 0, 0).await;
    until("no pod is left", async || {
        space.pods("app=db").await.is_empty().then_some(())
    })
    .await;
}

//! An API server that refuses, goes silent or is down, and definitions that are wrong.

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::{IDLE, VISIBILITY, outside, served_by, status, until_size, with_pod};
use crate::kubernetes::objects::container;
use crate::kubernetes::{Namespace, TOKEN, function, merged, until};
use crate::support::Signal;

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_crowd_wakes_a_function_with_one_write_after_a_conflict() {
    let space = Namespace::new().await;
    space.apply(&function("echo", json!({IDLE: "3"}))).await;
    let (gateway, relay) = outside(&space, &[]).await;
    relay.refuse_next_write();
    join_all((0..500).map(|_| served_by(&gateway, "/function/echo"))).await;
    // A third is needed if the Deployment's first status comes in between.
    assert!(
        (2..=3).contains(&relay.count("PATCH")),
        "{:?}",
        relay.requests()
    );

    until_size(&gateway, "echo", 0, 0).await;
    served_by(&gateway, "/function/echo").await;
    assert_eq!(
        relay.count("/events"),
        1,
        "a right that is denied is not asked for again"
    );
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_silent_watch_is_reopened_and_known_pods_outlast_the_api_server() {
    let space = Namespace::new().await;
    space
        .apply(&json!([
            function("echo", json!({})),
            function("late", json!({}))
        ]))
        .await;
    let (gateway, relay) = outside(&space, &[]).await;
    let old = served_by(&gateway, "/function/echo").await;

    // Out of its ReplicaSet it is replaced, and yet goes on answering whoever still calls it.
    relay.silence();
    space.kubectl(&["label", "pod", &old, "app-"]).await;
    let new = until("the new pod answers", async || {
        Some(served_by(&gateway, "/function/echo").await).filter(|it| *it != old)
    });
    let new = new.await;
    for _ in 0..20 {
        assert_eq!(served_by(&gateway, "/function/echo").await, new);
    }

    relay.set_down(true);
    let (before, writes) = (relay.count("/pods?"), relay.count("PATCH"));
    let outage = async {
        until("the node has failed to watch and to write", async || {
            assert_eq!(served_by(&gateway, "/function/echo").await, new);
            (relay.count("/pods?") > before + 2 && relay.count("PATCH") > writes).then_some(())
        })
        .await;
        assert_eq!(gateway.get("/serving").send().await.status, 200);
        relay.set_down(false);
    };
    tokio::join!(served_by(&gateway, "/function/late"), outage);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_fault_in_a_definition_is_shown_and_opens_nothing() {
    let space = Namespace::new().await;
    let no_image = merged(container(), json!({"image": "localhost/absent:1"}));
    let no_port = merged(container(), json!({"ports": []}));
    let objects = json!([
        function("echo", json!({"SlimFaas/ReplicasAtStart": "2"})),
        function("guarded", json!({"SlimGate/Auth": "{"})),
        with_pod(
            function("no-image", json!({})),
            json!({"containers": [no_image]})
        ),
        with_pod(
            function("no-port", json!({})),
            json!({"containers": [no_port]})
        ),
    ]);
    space.apply(&objects).await;
    let (gateway, _relay) = outside(&space, &[]).await;
    let call = |name: &str| gateway.get(&format!("/function/{name}"));
    assert_eq!(call("guarded").send().await.status, 404);
    assert_eq!(call("guarded").bearer(TOKEN).send().await.status, 401);

    let annotate = async |name: &str, value: &str, shown: Option<&str>| {
        let patch = json!({"spec": {"template": {"metadata": {"annotations": {name: value}}}}});
        space.patch("deployment/echo", patch).await;
        until(&format!("the error is {shown:?}"), async || {
            match (status(&gateway, "echo").await["Error"].as_str(), shown) {
                (Some(error), Some(part)) => error.contains(part),
                (error, _) => error == shown,
            }
            .then_some(())
        })
        .await;
    };
    annotate("SlimFaas/ReplicasAtStart", "many", Some("\"many\"")).await;
    let outsiders = gateway.get("/status-function/echo").send().await.json();
    assert!(!outsiders["Error"].as_str().unwrap().contains("many"));
    served_by(&gateway, "/function/echo").await;
    assert_eq!(status(&gateway, "echo").await["NumberRequested"], 2);
    space
        .kubectl(&["rollout", "pause", "deployment/echo"])
        .await;
    annotate("SlimFaas/ReplicasAtStart", "1", None).await;
    annotate(VISIBILITY, "Privat", Some("Public or Private")).await;
    assert_eq!(call("echo").send().await.status, 404);
    assert_eq!(call("echo").bearer(TOKEN).send().await.status, 200);

    for refused in join_all(["no-image", "no-port"].map(|name| call(name).send())).await {
        assert!(refused.refusal(503).contains("failing to start"));
    }
    let error = status(&gateway, "no-port").await["Error"].to_string();
    assert!(error.contains("declares no port"), "{error}");

    space.kubectl(&["delete", "deployment/echo"]).await;
    let is_gone = async || (call("echo").bearer(TOKEN).send().await.status == 404).then_some(());
    until("the function is gone", is_gone).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_thousand_sleepers_cost_little_memory_and_only_watches() {
    let space = Namespace::new().await;
    let (mut gateway, relay) = outside(&space, &[]).await;
    let (api, path) = (
        relay.api(),
        format!("/apis/apps/v1/namespaces/{}/deployments", space.name),
    );
    let create = async |index| {
        // These spare the cluster's controllers all but one write for each.
        let quiet = json!({"spec": {"paused": true, "progressDeadlineSeconds": i32::MAX}});
        let object = merged(function(&format!("sleeper-{index}"), json!({})), quiet);
        let request = http::Request::post(&path).header("content-type", "application/json");
        let request = request.body(object.to_string().into_bytes()).unwrap();
        api.request::<Value>(request).await.unwrap();
    };
    stream::iter(0..1000).for_each_concurrent(4, create).await;
    gateway.restart(Signal::TERM).await;
    let listed = gateway.get("/status-functions").send().await.json();
    assert_eq!(listed.as_array().unwrap().len(), 1000);

    let before = relay.requests().len();
    let since = until("the watches are renewed", async || {
        Some(relay.requests().split_off(before)).filter(|it| it.len() >= 4)
    });
    let since = since.await;
    assert!(
        since.iter().all(|it| it.contains("watch=true")),
        "{since:?}"
    );
    // Without the code, which an unoptimised build has far more of.
    let memory = gateway.process.anonymous_mib();
    assert!(memory < 48.0, "{memory} MiB");
}

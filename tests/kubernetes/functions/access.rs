//! Which pods are a function's, and which are trusted.

use std::time::{Duration, Instant};

use serde_json::json;

use super::{VISIBILITY, addressed, bystander, outside, served_by, status, until_size};
use crate::kubernetes::{Namespace, function, merged, until};
use crate::support::Client;

async fn is_internal(gateway: &Client, address: &str) -> bool {
    let call = gateway
        .get("/status-function/secret")
        .header("x-forwarded-for", address);
    call.send().await.status == 200
}

async fn until_internal(gateway: &Client, address: &str, is_so: bool) {
    let holds = async || (is_internal(gateway, address).await == is_so).then_some(());
    until(&format!("{address} is internal: {is_so}"), holds).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn an_address_is_trusted_only_while_a_trusted_pod_has_it() {
    let space = Namespace::new().await;
    let trusted = || json!({"SlimGate/Trusted": "true"});
    let objects = json!([
        function("secret", json!({VISIBILITY: "Private"})),
        function("pay", json!({})),
        function("pay-admin", json!({"SlimFaas/DefaultTrust": "Untrusted"})),
        function("plugin", json!({"SlimGate/Trusted": "false"})),
        merged(
            bystander("impostor", json!({})),
            json!({"metadata": {"labels": {"app": "secret"}}})
        ),
        bystander("batch", trusted()),
        merged(
            bystander("agent", trusted()),
            json!({"spec": {"hostNetwork": true}})
        ),
    ]);
    space.apply(&objects).await;
    let (_, node) = addressed(&space, "app=agent").await;
    let (gateway, _relay) = outside(&space, &[("SlimGate__InternalNetworks", &node)]).await;
    assert!(!is_internal(&gateway, &node).await);

    served_by(&gateway, "/function/pay-admin").await;
    assert_eq!(status(&gateway, "pay").await["NumberReady"], 0);
    served_by(&gateway, "/function/plugin").await;
    for app in ["app=pay-admin", "app=plugin", "app=secret"] {
        assert!(
            !is_internal(&gateway, &addressed(&space, app).await.1).await,
            "{app}"
        );
    }

    let (_, batch) = addressed(&space, "app=batch").await;
    until_internal(&gateway, &batch, true).await;
    space.ready_pod("batch").await;
    space
        .try_run("kubectl", &["exec", "batch", "--", "touch", "/tmp/end"], "")
        .await;
    until_internal(&gateway, &batch, false).await;
    assert!(space.get("pods/batch").await.is_some());

    // A pod of no real node has whatever address its status is given.
    let old = served_by(&gateway, "/function/pay").await;
    let (_, pay) = addressed(&space, "app=pay").await;
    assert!(is_internal(&gateway, &pay).await);
    for (flag, is_so) in [("false", false), ("true", true)] {
        let annotations = json!({"metadata": {"annotations": {"SlimGate/Trusted": flag}}});
        space.patch(&format!("pod/{old}"), annotations).await;
        until_internal(&gateway, &pay, is_so).await;
    }
    // Creation times are whole seconds, and the heir must be the younger.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let nowhere = || json!({"spec": {"nodeName": "nowhere"}});
    space
        .apply(&merged(bystander("heir", json!({})), nowhere()))
        .await;
    let patch = json!({"status": {"podIP": pay, "podIPs": [{"ip": pay}]}}).to_string();
    space
        .kubectl(&[
            "patch",
            "pod/heir",
            "--subresource=status",
            "--patch",
            &patch,
        ])
        .await;
    until_internal(&gateway, &pay, false).await;
    until_size(&gateway, "pay", 0, 1).await;
    space.delete_pods(&["heir"]).await;

    let finalizers = |list| json!({"metadata": {"finalizers": list}});
    space
        .patch(
            &format!("pod/{old}"),
            finalizers(json!(["example.com/keep"])),
        )
        .await;
    space
        .kubectl(&["delete", "pod", &old, "--wait=false"])
        .await;
    let is_replaced = async || (served_by(&gateway, "/function/pay").await != old).then_some(());
    until("another pod answers", is_replaced).await;
    until_internal(&gateway, &pay, false).await;
    space
        .patch(&format!("pod/{old}"), finalizers(json!(null)))
        .await;

    space
        .apply(&merged(bystander("arriving", trusted()), nowhere()))
        .await;
    until("an unknown address is held", async || {
        let began = Instant::now();
        assert!(!is_internal(&gateway, "192.0.2.1").await);
        (began.elapsed() >= Duration::from_secs(2)).then_some(())
    })
    .await;
}

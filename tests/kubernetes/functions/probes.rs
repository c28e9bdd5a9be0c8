//! A starting pod is called as soon as its own probes pass, where the gateway can run them.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{addressed, outside, served_by, status, until_size, with_pod};
use crate::kubernetes::namespace::client_at;
use crate::kubernetes::objects::container;
use crate::kubernetes::{Namespace, function, merged, until};

/// A probe that the kubelet does not run within a test, so that only the gateway's can pass.
fn late(action: Value) -> Value {
    merged(
        action,
        json!({"initialDelaySeconds": 3600, "timeoutSeconds": 5}),
    )
}

fn probed(probe: Value, changes: Value) -> Value {
    let mut container = merged(container(), changes);
    container["readinessProbe"] = probe;
    container
}

fn of(name: &str, containers: &[Value]) -> Value {
    with_pod(function(name, json!({})), json!({"containers": containers}))
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn the_first_call_does_not_wait_for_the_kubelet() {
    let space = Namespace::new().await;
    let get = |port: Value| late(json!({"httpGet": {"path": "/ready", "port": port}}));
    let slow = json!([{"name": "READY_AFTER_MS", "value": "1500"}]);
    let named = json!({"env": slow, "ports": [{"containerPort": 5000, "name": "web"}]});
    let objects = json!([
        of("http", &[probed(get("web".into()), named)]),
        of(
            "tcp",
            &[probed(
                late(json!({"tcpSocket": {"port": 5000}})),
                json!({})
            )]
        ),
        of(
            "grpc",
            &[probed(
                late(json!({"grpc": {"port": 5000}})),
                json!({"env": slow})
            )]
        ),
        of(
            "startup",
            &[probed(
                Value::Null,
                json!({"env": slow, "startupProbe": get(5000.into())})
            )]
        ),
    ]);
    space.apply(&objects).await;
    let (gateway, _relay) = outside(&space, &[]).await;
    let wake = async |name: &str| {
        let reply = gateway.get(&format!("/function/{name}/ready")).send().await;
        assert_eq!(reply.status, 200, "{name} was called too soon");
        let pod = space.pods(&format!("app={name}")).await.remove(0);
        assert_eq!(pod["status"]["containerStatuses"][0]["ready"], false);
    };
    join_all(["http", "tcp", "grpc", "startup"].map(wake)).await;

    let (pod, _) = addressed(&space, "app=http").await;
    space.exec(&pod, "touch /tmp/sick").await;
    until_size(&gateway, "http", 0, 1).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_pod_waits_for_all_that_it_declares() {
    let space = Namespace::new().await;
    let get = |port: u16| late(json!({"httpGet": {"path": "/ready", "port": port}}));
    let exec = json!({"exec": {"command": ["test", "-e", "/tmp/go"]}, "periodSeconds": 1, "timeoutSeconds": 5});
    let script = "until test -e /tmp/go; do sleep 1; done; PORTS=5001 exec function";
    let second = json!({"name": "second", "ports": [], "command": ["sh", "-c", script]});
    let gate = json!({"readinessGates": [{"conditionType": "example.com/open"}]});
    let objects = json!([
        of("exec", &[probed(exec, json!({}))]),
        of(
            "pair",
            &[probed(get(5000), json!({})), probed(get(5001), second)]
        ),
        with_pod(of("gated", &[probed(get(5000), json!({}))]), gate),
    ]);
    space.apply(&objects).await;
    let (gateway, _relay) = outside(&space, &[]).await;
    let wake = async |name: &str| {
        let release = async {
            let (pod, ip) = addressed(&space, &format!("app={name}")).await;
            let direct = client_at(&ip.into()).unwrap();
            until("it listens", async || {
                direct.get("/ready").try_send().await.ok()
            })
            .await;
            space.exec(&pod, "true").await;
            assert_eq!(status(&gateway, name).await["NumberReady"], 0, "{name}");
            let open = r#"{"status":{"conditions":[{"type":"example.com/open","status":"True"}]}}"#;
            let command: &[&str] = match name {
                "exec" => &["exec", &pod, "--", "touch", "/tmp/go"],
                "pair" => &["exec", &pod, "-c", "second", "--", "touch", "/tmp/go"],
                _ => &[
                    "patch",
                    "pod",
                    &pod,
                    "--subresource=status",
                    "--patch",
                    open,
                ],
            };
            space.kubectl(command).await;
        };
        let path = format!("/function/{name}");
        tokio::join!(served_by(&gateway, &path), release);
    };
    join_all(["exec", "pair", "gated"].map(wake)).await;
}

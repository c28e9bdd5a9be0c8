//! What is done with a function's containers, and whom their addresses make internal.

use std::process::Command;

use serde_json::json;

use super::stack::{IMAGE, Stack, socket};
use crate::local::project::IDLE;
use crate::support::{TOKEN, eventually, run};

#[tokio::test]
#[ignore = "needs Podman"]
async fn a_clone_is_like_its_original_and_follows_a_new_definition() {
    let mut stack = Stack::new("docker-compose");
    let labels = json!({ "SlimFaas/ReplicasMin": "2", "SlimGate/Port": "5000" });
    let mut api = stack.function("api", labels);
    let keys = json!({
        "entrypoint": ["sh", "-c"],
        "command": ["exec function"],
        "environment": { "VERSION": "1", "READY_AFTER_MS": "500" },
        "user": "1234:1234",
        "working_dir": "/tmp",
        "expose": ["5000", "9000"],
        "ports": [format!("127.0.0.1:{}:5000", stack.port + 1)],
        "volumes": ["shared:/shared", "/own"],
        "networks": ["default", "back"],
        "mem_limit": "256m",
        "cpus": 1.5,
        "cap_drop": ["ALL"],
        "read_only": true,
        "extra_hosts": ["far:192.0.2.1"],
        // The engine's first verdict would come after an hour.
        "healthcheck": { "test": "wget -qO- http://127.0.0.1:5000/ready", "interval": "1h" },
    });
    for (key, value) in keys.as_object().unwrap() {
        api[key] = value.clone();
    }
    let mut project = json!({
        "services": { "gateway": stack.gateway(), "api": api },
        "volumes": { "shared": {} },
        "networks": { "back": {} },
    });
    stack.write(&project);
    let it = stack.up().await;
    it.call("api/ready").await;
    it.until_size("api", (2, 2)).await;

    let names = stack.containers("api", &[]).await;
    let (original, clone) = (
        stack.inspect(&names[0]).await,
        stack.inspect(&names[1]).await,
    );
    let same = "/Image /Args /Config/User /Config/WorkingDir /Config/Healthcheck \
        /HostConfig/Memory /HostConfig/CpuQuota /HostConfig/CapDrop /HostConfig/ReadonlyRootfs \
        /HostConfig/ExtraHosts /HostConfig/Ulimits";
    for key in same.split_whitespace() {
        assert!(original.pointer(key).is_some(), "{key}");
        assert_eq!(clone.pointer(key), original.pointer(key), "{key}");
    }
    let both = [&original, &clone];
    let volumes = |path: &str| {
        both.map(|it| {
            let mut mounts = it["Mounts"].as_array().unwrap().iter();
            mounts.find(|it| it["Destination"] == path).unwrap()["Name"].clone()
        })
    };
    assert_eq!(volumes("/shared")[0], volumes("/shared")[1]);
    assert_ne!(volumes("/own")[0], volumes("/own")[1]);
    let networks = both.map(|it| it["NetworkSettings"]["Networks"].as_object().unwrap().len());
    assert_eq!(networks, [2, 2]);
    let published = both.map(|it| it["HostConfig"]["PortBindings"]["5000/tcp"].is_array());
    assert_eq!(published, [true, false]);

    // The engine's verdict outranks the gateway's own probe.
    stack
        .podman(&["exec", &names[1], "touch", "/tmp/sick"])
        .await;
    let sicken = "for _ in 1 2 3; do podman --url \"unix://$0\" healthcheck run \"$1\"; done";
    let mut checks = Command::new("sh");
    run(checks.args(["-c", sicken, &socket(), &names[1]])).await;
    it.until_size("api", (1, 2)).await;

    project["services"]["api"]["environment"]["VERSION"] = "2".into();
    stack.write(&project);
    stack.compose(&["up", "-d"]).await;
    eventually("the old containers are gone", async || {
        let now = stack.containers("api", &["--all"]).await;
        now.len() == 2 && !now.contains(&names[1])
    })
    .await;
    it.until_size("api", (2, 2)).await;
    for _ in 0..4 {
        assert_eq!(it.describe("api").await["version"], "2");
    }
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn only_a_trusted_replica_is_internal_and_bad_containers_say_why() {
    let mut stack = Stack::new("docker-compose");
    let untrusted = json!({ "SlimFaas/DefaultTrust": "Untrusted" });
    let mut broken = stack.function("broken", json!({ IDLE: "1" }));
    broken["entrypoint"] = json!(["sh", "-c", "exit 7"]);
    let mut elsewhere = stack.function("elsewhere", json!({}));
    elsewhere["labels"]["SlimFaas/Namespace"] = format!("{}-other", stack.name).into();
    stack.write(&json!({ "services": {
        "gateway": stack.gateway(),
        "trusted": stack.function("trusted", json!({})),
        "untrusted": stack.function("untrusted", untrusted),
        "elsewhere": elsewhere,
        "misspelt": stack.function("misspelt", json!({ "SlimFaas/DefaultVisibility": "Privat" })),
        "broken": broken,
        "vouched": {
            "image": IMAGE,
            "entrypoint": ["function"],
            "labels": { "SlimGate/Trusted": "true", "SlimFaas/Namespace": stack.name },
        },
        "plain": { "image": IMAGE, "entrypoint": ["function"] },
    }}));
    let it = stack.up().await;
    it.until_size("trusted", (1, 1)).await;
    it.until_size("untrusted", (1, 1)).await;
    let node = stack
        .inspect(&stack.containers("gateway", &[]).await[0])
        .await;
    let network = &node["NetworkSettings"]["Networks"][format!("{}_default", stack.name)];
    let url = format!(
        "http://{}:5000/data/sets",
        network["IPAddress"].as_str().unwrap()
    );
    for (service, status) in [
        ("trusted", "200"),
        ("vouched", "200"),
        ("untrusted", "404"),
        ("elsewhere", "404"),
        ("plain", "404"),
    ] {
        let from = &stack.containers(service, &[]).await[0];
        let script = format!("wget -SO /dev/null {url} 2>&1 | head -n 2");
        let said = stack.podman(&["exec", from, "sh", "-c", &script]).await;
        assert!(
            said.contains(&format!("HTTP/1.1 {status}")),
            "{service}: {said}"
        );
    }
    assert_eq!(it.size("elsewhere").await, None);

    let misspelt = || it.gateway.get("/function/misspelt/");
    misspelt().send().await.refusal(404);
    assert_eq!(misspelt().bearer(TOKEN).send().await.status, 200);

    let call = it.gateway.get("/function/broken/").bearer(TOKEN);
    let said = call.send().await.refusal(503);
    assert!(said.contains("is failing to start"), "{said}");
    let name = &stack.containers("gateway", &[]).await[0];
    eventually("the log says why", async || {
        stack.log(name).await.contains("exited with code 7")
    })
    .await;
}

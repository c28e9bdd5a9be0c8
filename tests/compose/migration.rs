//! SlimFaas's Compose service with only its image changed, beside what SlimFaas left behind.

use serde_json::json;

use super::stack::{IMAGE, Stack, socket};
use crate::local::project::IDLE;
use crate::support::eventually;

#[tokio::test]
#[ignore = "needs Podman"]
async fn the_service_works_and_a_template_keeps_its_function() {
    let mut stack = Stack::new("docker-compose");
    let health = [
        "CMD",
        "wget",
        "--spider",
        "-q",
        "http://localhost:30021/health",
    ];
    let slimfaas = json!({
        "image": IMAGE,
        "user": "0:0",
        "ports": [format!("127.0.0.1:{}:30021", stack.port)],
        "environment": {
            "SlimFaas__Orchestrator": "Docker",
            "DOCKER_HOST": "unix:///var/run/docker.sock",
            "HOSTNAME": "slimfaas-1",
            "ASPNETCORE_URLS": "http://0.0.0.0:30021",
            "SlimFaas__BaseSlimDataUrl": "http://localhost:3262/",
            "SlimData__Directory": "/database",
            "SlimData__BackupDirectory": "/backup",
            "SlimFaas__JobsConfiguration": r#"{"Configurations":{"sum":{"Image":"sum"}}}"#,
            "SlimFaas__RateLimiting__Enabled": "false",
            // Keeps it from other tests' containers.
            "SlimFaas__Namespace": stack.name,
        },
        "volumes": ["data:/database", format!("{}:/var/run/docker.sock", socket())],
        "labels": { "app": "slimfaas" },
        "healthcheck": { "test": health, "interval": "10s" },
    });
    // SlimFaas cuts its clones' names to 20 characters, so it could run only one of these.
    let name = "a-function-with-a-very-long-name";
    let labels = json!({ "SlimFaas/ReplicasAtStart": "2", IDLE: "2" });
    let mut function = stack.function(name, labels.clone());
    function["environment"] = json!({ "VERSION": "original" });
    stack.write(&json!({
        "services": { "slimfaas": slimfaas, "function": function },
        "volumes": { "data": {} },
    }));

    let template = format!("{}-template", stack.name);
    let mut labels = function["labels"].clone();
    labels["SlimFaas/Function"] = "yes".into();
    labels["SlimFaas/template"] = "true".into();
    labels["SlimFaas/PublishedPorts"] = "5000/tcp".into();
    labels["com.docker.compose.project"] = stack.name.as_str().into();
    labels["com.docker.compose.service"] = "sf-template-function".into();
    labels["com.docker.compose.oneoff"] = "true".into();
    let labels = labels.as_object().unwrap().iter();
    let labels = labels.map(|(name, it)| format!("--label={name}={}", it.as_str().unwrap()));
    let labels: Vec<_> = labels.collect();
    let mut create = vec!["create", "--name", &template, "--expose=5000"];
    create.extend(labels.iter().map(String::as_str));
    create.extend(["--env=VERSION=template", "--entrypoint=function", IMAGE]);
    stack.podman(&create).await;

    stack.compose(&["up", "-d", "slimfaas"]).await;
    let it = stack.serving().await;
    let node = &stack.containers("slimfaas", &[]).await[0];
    stack.podman(&["healthcheck", "run", node]).await;
    assert_eq!(it.size(name).await, Some((0, 0)));
    assert_eq!(it.describe(name).await["version"], "template");
    it.call_until_size(&format!("{name}/"), (2, 2)).await;

    // Compose makes the function's own container again, and that takes over under load.
    let calls = eventually("the original answers", async || {
        it.describe(name).await["version"] == "original"
    });
    tokio::join!(calls, stack.compose(&["up", "-d", "function"]));
    stack.until_containers("sf-template-function", (0, 1)).await;
    stack.until_containers("function", (0, 1)).await;
    let state = &stack.inspect(&template).await["State"];
    assert_eq!(state["StartedAt"], "0001-01-01T00:00:00Z");
}

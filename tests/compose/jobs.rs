//! Jobs as containers.

use http::StatusCode;
use serde_json::{Value, json};

use super::stack::{BUSYBOX, JOB, SCRIPT, Stack};
use crate::job_contract::{self, Runs, accepted};
use crate::support::{Upstream, eventually};

const SETTING: &str = "SlimFaas__JobsConfiguration";

async fn containers(stack: &Stack) -> Vec<String> {
    let (own, of_job) = (stack.in_namespace(), "--filter=label=SlimGate/Job");
    let list = ["ps", "--all", "--format={{.Names}}", &own, of_job];
    let names = stack.podman(&list).await;
    names.lines().map(String::from).collect()
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn the_contract_holds_for_containers() {
    let mut stack = Stack::new("docker-compose");
    let variables = job_contract::environment("gateway:5000");
    let variables = variables.map(|(name, value)| json!({ "Name": name, "Value": value }));
    let mut setting = json!({});
    for job in job_contract::jobs() {
        setting["Configurations"][job.name] = json!({
            "Image": JOB,
            "Visibility": if job.is_public { "Public" } else { "Private" },
            "NumberParallelJob": job.parallel,
            "DependsOn": Vec::from_iter(job.depends_on),
            "BackoffLimit": job.backoff_limit,
            "TtlSecondsAfterFinished": job.ttl_seconds,
            "Environments": variables,
            "Resources": { "Limits": { "cpu": "1", "memory": "256Mi" } },
        });
    }
    let (name, labels) = job_contract::function();
    let mut services = json!({ "gateway": stack.gateway(), name: stack.function(name, labels) });
    services["gateway"]["environment"][SETTING] = setting.to_string().into();
    stack.write(&json!({ "services": services }));
    let restart = async || {
        stack.compose(&["restart", "gateway"]).await;
        stack.serving().await;
    };
    job_contract::check(stack.up().await, restart).await;
    let left = containers(&stack).await;
    assert!(!left.is_empty());
    assert!(!left.iter().any(|it| it.starts_with("flaky")), "{left:?}");
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn a_container_has_its_limits_and_one_that_cannot_start_says_why() {
    let mut stack = Stack::new("docker-compose");
    let registry = Upstream::new(async || StatusCode::NOT_FOUND);
    let absent = format!("{}/absent:1", registry.address);
    let secret = json!({ "Name": "KEY", "SecretRef": { "Name": "any", "Key": "any" } });
    let setting = json!({ "Configurations": { "task": {
        "Image": BUSYBOX,
        "ImagesWhitelist": [absent, SCRIPT],
        "Environments": [secret],
        "Resources": { "Limits": { "cpu": "500m", "memory": "64Mi" } },
        "TtlSecondsAfterFinished": 600,
    }}});
    let mut gateway = stack.gateway();
    gateway["environment"][SETTING] = setting.to_string().into();
    stack.write(&json!({ "services": { "gateway": gateway } }));
    let task = Runs(stack.up().await, "task");

    let pulled = accepted(
        task.request(&json!({ "Image": absent }))
            .bearer(task.0.token),
    )
    .await;
    let waiting = task.until(&pulled, "ImagePullBackOff").await;
    assert!(registry.connections() > 0, "{waiting}");
    let cancelled = task.call("DELETE", &format!("/{pulled}")).send().await;
    assert_eq!(cancelled.status, 200, "{cancelled:?}");

    let failed = task.until(&task.start(&["/absent"]).await, "Failed").await;
    let error = failed["Error"].as_str().unwrap();
    assert!(error.contains("/absent"), "{failed}");
    assert_eq!(containers(&stack).await, [""; 0]);

    let script = "echo ${KEY-unset}; echo bad >&2; exit 4";
    let id = task.start(&["sh", "-c", script]).await;
    let run = task.until(&id, "Failed").await;
    assert_eq!(task.logs(&id).await.matches("unset\n").count(), 2);
    assert_eq!(task.logs(&id).await.matches("bad\n").count(), 2);
    let found = stack.inspect(run["Name"].as_str().unwrap()).await;
    let limits = ["NanoCpus", "Memory"].map(|key| found["HostConfig"][key].clone());
    assert_eq!(limits, [500_000_000, 64 << 20].map(Value::from));
    assert_eq!(found["Config"]["Labels"]["slimfaas-job-element-id"], id);
    task.call("DELETE", &format!("/{id}")).send().await;
    eventually("both tries are removed", async || {
        containers(&stack).await.is_empty()
    })
    .await;

    let request = task.request(&json!({ "Image": SCRIPT, "Args": ["exit 3"] }));
    let id = accepted(request.bearer(task.0.token)).await;
    task.until(&id, "Succeeded").await;
    assert_eq!(task.logs(&id).await, "given exit 3\n");
}

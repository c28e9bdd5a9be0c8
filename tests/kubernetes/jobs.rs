//! Suspended CronJobs as definitions, and Jobs as their runs.

use serde_json::{Value, json};

use super::functions::outside;
use super::{Namespace, TOKEN, function, image, merged, until};
use crate::contract::Subject;
use crate::job_contract::{self, Runs, accepted};
use crate::support::{Client, Signal};

/// A definition whose container runs the test job, with changes to it and to the Job's spec.
fn cron_job(name: &str, annotations: Value, container: Value, spec: Value) -> Value {
    let usual = json!({
        "name": "main",
        "image": image(),
        "imagePullPolicy": "Never",
        "command": ["job"],
        "resources": {"requests": {"cpu": "10m"}, "limits": {"cpu": "1", "memory": "256Mi"}},
    });
    let pod = json!({"restartPolicy": "Never", "containers": [merged(usual, container)]});
    let usual =
        json!({"backoffLimit": 0, "ttlSecondsAfterFinished": 600, "template": {"spec": pod}});
    json!({
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": name, "annotations": merged(json!({"SlimFaas/Job": "true"}), annotations)},
        "spec": {"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": {"spec": merged(usual, spec)}},
    })
}

fn subject(gateway: Client) -> Subject<'static> {
    let token = TOKEN;
    Subject { gateway, token }
}

/// Waits until the definitions have these names, and gives them.
async fn until_defined(gateway: Client, names: &[&str]) -> Vec<Value> {
    until(&format!("the jobs are {names:?}"), async || {
        let status = gateway.get("/jobs/status").bearer(TOKEN).send().await;
        let mut all = status.json().as_array()?.clone();
        all.retain(|it| it["Name"] != "Default");
        let found = all.iter().filter_map(|it| it["Name"].as_str());
        found.eq(names.iter().copied()).then_some(all)
    })
    .await
}

/// Waits until a run is `Pending` with `cause` in its `Error`.
async fn until_held_by(runs: Runs<'_>, id: &str, cause: &str) {
    until(&format!("a run says {cause:?}"), async || {
        let run = runs.until(id, "Pending").await;
        run["Error"].as_str()?.contains(cause).then_some(())
    })
    .await;
}

async fn jobs(space: &Namespace) -> Vec<Value> {
    let list = space.get("jobs").await.unwrap();
    list["items"].as_array().unwrap().clone()
}

async fn job_of(space: &Namespace, id: &str) -> Value {
    let is_it = |it: &Value| it["metadata"]["labels"]["slimfaas-job-element-id"] == id;
    let find = async || jobs(space).await.into_iter().find(is_it);
    until("the run's Job exists", find).await
}

async fn grant(space: &Namespace, group: &str, resources: &[&str], verbs: &[&str]) {
    let rule = json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let patch = json!([{"op": "add", "path": "/rules/-", "value": rule}]).to_string();
    let arguments = ["patch", "role/slimfaas", "--type=json", "--patch", &patch];
    space.kubectl(&arguments).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn the_contract_holds_for_jobs() {
    let space = Namespace::new().await;
    let gateway = space.install(json!({"replicas": 1})).await;
    let address = gateway.address.to_string();
    let env = job_contract::environment(&address);
    let env = env.map(|(name, value)| json!({"name": name, "value": value}));
    let (name, annotations) = job_contract::function();
    let definitions = job_contract::jobs().map(|job| {
        let spec =
            json!({"backoffLimit": job.backoff_limit, "ttlSecondsAfterFinished": job.ttl_seconds});
        cron_job(job.name, job.annotations(), json!({"env": env}), spec)
    });
    space.apply(&function(name, annotations)).await;
    space.apply(&json!(definitions)).await;
    let restart = async || {
        space.delete_pods(&["slimgate-0"]).await;
        space.ready_pod("slimgate-0").await;
        space.service("slimgate").await;
    };
    job_contract::check(subject(gateway), restart).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_run_has_its_whole_template_and_shows_an_outsider_no_secret() {
    let space = Namespace::new().await;
    let from_vault = |key, optional| json!({"secretKeyRef": {"name": "vault", "key": key, "optional": optional}});
    let script = r#"echo "$(cat /vault/KEY) $ALL_KEY $KEY [$ABSENT] $OWN"; echo "word $WORD"; echo "given $0 $1""#;
    let container = json!({
        "command": ["sh", "-c"],
        "args": [script],
        "envFrom": [{"prefix": "ALL_", "secretRef": {"name": "vault"}}],
        "env": [
            {"name": "KEY", "valueFrom": from_vault("KEY", false)},
            {"name": "ABSENT", "valueFrom": from_vault("ABSENT", true)},
            {"name": "OWN", "value": "<$(KEY)>"},
            {"name": "WORD", "value": "declared"},
        ],
        "volumeMounts": [{"name": "vault", "mountPath": "/vault"}],
    });
    let pod = json!({
        "serviceAccountName": "reporter",
        "volumes": [{"name": "vault", "secret": {"secretName": "vault"}}],
    });
    let template = json!({"metadata": {"labels": {"team": "books"}}, "spec": pod});
    let annotations = json!({
        "SlimFaas/DefaultVisibility": "Public",
        "SlimFaas/Schedules": r#"[{"Schedule": "0 0 1 1 *"}]"#,
    });
    let running = json!({"spec": {"suspend": false}});
    let objects = json!([
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "vault"}, "stringData": {"KEY": "hush"}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "reporter"}},
        cron_job("report", annotations, container, json!({"template": template})),
        merged(cron_job("unsuspended", json!({}), json!({}), json!({})), running),
    ]);
    space.apply(&objects).await;
    let resources = json!({"Requests": {"cpu": "10m"}, "Limits": {"cpu": "1", "memory": "256Mi"}});
    let plain = json!({"Image": image(), "BackoffLimit": 0, "Resources": resources});
    let wrong = merged(plain.clone(), json!({"RestartPolicy": "Sometimes"}));
    let setting = json!({"Configurations": {"_my_tool_": plain, "wrong": wrong}}).to_string();
    let (gateway, _relay) = outside(&space, &[("SlimFaas__JobsConfiguration", &setting)]).await;
    let defined = until_defined(*gateway, &["_my_tool_", "report", "wrong"]).await;
    assert_eq!(defined[1]["ImagesWhitelist"], json!([image()]));

    let [report, tool, wrong] =
        ["report", "_my_tool_", "wrong"].map(|it| Runs(subject(*gateway), it));
    let replaced = report.request(&json!({"Environments": [{"Name": "KEY", "Value": "mine"}]}));
    replaced.send().await.refusal(400);
    let id = accepted(report.request(&json!({
        "Args": ["echo $KEY", "$(KEY)$$(ALL_KEY)"],
        "Environments": [{"Name": "WORD", "Value": "$(KEY)$$$(ALL_KEY)"}],
        "Resources": {"Limits": {"cpu": "500m", "memory": "1Gi"}},
    })))
    .await;
    let references = json!([
        {"Name": "A", "SecretRef": {"Name": "vault", "Key": "KEY"}},
        {"Name": "B", "ConfigMapRef": {"Name": "kube-root-ca.crt", "Key": "ca.crt"}},
        {"Name": "C", "FieldRef": {"FieldPath": "metadata.name"}},
        {"Name": "D", "ResourceFieldRef": {"Resource": "limits.cpu"}},
    ]);
    let request = tool.request(&json!({"Args": ["--version"], "Environments": references}));
    let tools = accepted(request.bearer(TOKEN)).await;
    let refused = wrong.until(&wrong.start(&[]).await, "Failed").await;
    let error = refused["Error"].to_string();
    assert!(error.contains("restartPolicy"), "{refused}");

    report.until(&id, "Succeeded").await;
    // SlimFaas's Role has no right to logs.
    let denied = report.call("GET", &format!("/{id}/logs")).send().await;
    assert!(
        denied.status >= 400 && denied.text().contains("pods/log"),
        "{denied:?}"
    );
    grant(&space, "", &["pods/log"], &["get"]).await;
    let logs = until("the log may be read", async || {
        let reply = report.call("GET", &format!("/{id}/logs")).send().await;
        (reply.status == 200).then_some(reply)
    });
    let expected = "hush hush hush [] <hush>\n\
        word $(KEY)$$$(ALL_KEY)\n\
        given echo $KEY $(KEY)$$(ALL_KEY)\n";
    assert_eq!(logs.await.text(), expected);
    let pods = space.pods("team=books").await;
    let (labels, spec) = (&pods[0]["metadata"]["labels"], &pods[0]["spec"]);
    assert_eq!(labels["slimfaas-job-name"], report.list().await[0]["Name"]);
    assert_eq!(spec["serviceAccountName"], "reporter");
    let limits = &spec["containers"][0]["resources"]["limits"];
    assert_eq!(*limits, json!({"cpu": "500m", "memory": "256Mi"}));

    tool.until(&tools, "Succeeded").await;
    assert!(tool.logs(&tools).await.starts_with("slimgate "));
    let job = job_of(&space, &tools).await;
    let container = &job["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["name"], "my-tool");
    assert_eq!(
        container["env"][0]["valueFrom"]["secretKeyRef"]["key"],
        "KEY"
    );

    space.kubectl(&["delete", "cronjobs", "--all"]).await;
    until_defined(*gateway, &["_my_tool_", "wrong"]).await;
    assert_eq!(defined[1]["Schedules"][0]["Schedule"], "0 0 1 1 *");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn pods_that_cannot_start_hold_their_slots_until_they_fail() {
    let space = Namespace::new().await;
    let pod = |spec| json!({"template": {"spec": spec}});
    let two = json!({"SlimFaas/NumberParallelJob": "2"});
    let nowhere = pod(json!({"nodeSelector": {"pool": "none"}}));
    let accountless = pod(json!({"serviceAccountName": "absent"}));
    let exit =
        |code| json!({"command": ["sh", "-c", format!("echo ends with {code}; exit {code}")]});
    let setup = json!({"name": "setup", "image": image(), "imagePullPolicy": "Never"});
    let unprepared = pod(json!({"initContainers": [merged(setup, exit(5))]}));
    let in_place = merged(
        pod(json!({"restartPolicy": "OnFailure"})),
        json!({"backoffLimit": 1}),
    );
    let objects = json!([
        cron_job(
            "imageless",
            json!({}),
            json!({"image": "localhost/absent:1"}),
            json!({})
        ),
        cron_job("in-place", json!({}), exit(6), in_place),
        cron_job("podless", json!({}), json!({}), accountless),
        cron_job("stuck", two, json!({}), nowhere),
        cron_job("unprepared", json!({}), json!({}), unprepared),
    ]);
    space.apply(&objects).await;
    let (gateway, _relay) = outside(&space, &[]).await;
    grant(&space, "", &["pods/log"], &["get"]).await;
    let names = ["imageless", "in-place", "podless", "stuck", "unprepared"];
    until_defined(*gateway, &names).await;
    let [imageless, in_place, podless, stuck, unprepared] =
        names.map(|it| Runs(subject(*gateway), it));
    let mut ids = Vec::new();
    for runs in [stuck; 5]
        .into_iter()
        .chain([imageless, imageless, in_place, unprepared, podless])
    {
        ids.push(runs.start(&[]).await);
    }
    let stuck_jobs = async || {
        let all = jobs(&space).await.into_iter();
        all.filter(|it| it["metadata"]["annotations"]["SlimGate/RunOf"] == "stuck")
            .count()
    };

    until_held_by(stuck, &ids[1], "Unschedulable").await;
    until_held_by(podless, &ids[9], "has no pod").await;
    imageless.until(&ids[5], "ImagePullBackOff").await;
    imageless.until(&ids[6], "Queued").await;
    assert_eq!(stuck_jobs().await, 2);

    let name = |job: Value| format!("job/{}", job["metadata"]["name"].as_str().unwrap());
    let first = name(job_of(&space, &ids[0]).await);
    space
        .patch(&first, json!({"spec": {"activeDeadlineSeconds": 1}}))
        .await;
    let failed = stuck.until(&ids[0], "Failed").await;
    assert!(failed["Error"].to_string().contains("deadline"), "{failed}");
    job_of(&space, &ids[2]).await;
    stuck.until(&ids[3], "Queued").await;
    assert_eq!(stuck_jobs().await, 3);

    // A Job that someone else deletes frees its slot too, and is not made again.
    let second = name(job_of(&space, &ids[1]).await);
    space.kubectl(&["delete", &second, "--wait=false"]).await;
    stuck.until(&ids[1], "Failed").await;
    job_of(&space, &ids[3]).await;
    assert_eq!(stuck_jobs().await, 3);

    assert_eq!(unprepared.until(&ids[8], "Failed").await["ExitCode"], 5);
    assert_eq!(unprepared.logs(&ids[8]).await, "ends with 5\n");
    let restarted = in_place.until(&ids[7], "Failed").await;
    assert_eq!(restarted["Tries"], 2, "{restarted}");
    assert!(restarted["ExitCode"].is_i64(), "{restarted}");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_role_without_rights_on_jobs_leaves_functions_working() {
    let space = Namespace::new().await;
    space.apply(&function("echo", json!({}))).await;
    space
        .apply(&cron_job("hidden", json!({}), json!({}), json!({})))
        .await;
    let setting = json!({"Configurations": {"tool": {"Image": image()}}}).to_string();
    let (mut gateway, _relay) = outside(&space, &[("SlimFaas__JobsConfiguration", &setting)]).await;
    let patch = r#"[{"op": "remove", "path": "/rules/3"}]"#;
    space
        .kubectl(&["patch", "role/slimfaas", "--type=json", "--patch", patch])
        .await;
    gateway.restart(Signal::TERM).await;
    assert_eq!(gateway.get("/function/echo").send().await.status, 200);

    let tool = Runs(subject(*gateway), "tool");
    let id = tool.start(&["--version"]).await;
    until_held_by(tool, &id, "Role").await;
    until_defined(*gateway, &["tool"]).await;
    grant(&space, "batch", &["cronjobs", "jobs"], &["*"]).await;
    until_defined(*gateway, &["hidden", "tool"]).await;
    job_of(&space, &id).await;
}

//! What an outsider may do with jobs, and what nobody is shown.

use serde_json::json;

use super::{column, gateway, held, runs, with_task};
use crate::job_contract::accepted;
use crate::local::project::Project;
use crate::support::{Function, Gateway, TOKEN, Upstream, eventually};

#[tokio::test]
async fn to_an_outsider_a_private_job_is_like_none_and_no_other_name_reaches_its_runs() {
    let definitions =
        json!({ "open": held("public"), "closed": held("private"), "typo": held("Pubic") });
    let gateway = gateway(definitions).await;
    let id = runs(*gateway, "closed").start(&[]).await;
    let answers = async |name| {
        let run = format!("/job/{name}/{id}");
        let post = runs(*gateway, name).request(&json!({}));
        let post = post.header("x-forwarded-for", "127.0.0.1");
        let mut details = vec![post.send().await.refusal(400)];
        for (method, path) in [
            ("GET", format!("/job/{name}")),
            ("GET", format!("{run}/logs")),
            ("GET", run.clone()),
            ("DELETE", run),
        ] {
            details.push(gateway.call(method, &path).send().await.refusal(404));
        }
        details
    };
    for name in ["closed", "typo"] {
        assert_eq!(answers(name).await, answers("absent").await);
    }
    for method in ["GET", "DELETE"] {
        let through_open = gateway.call(method, &format!("/job/open/{id}"));
        through_open.send().await.refusal(404);
    }
    assert_eq!(column(&runs(*gateway, "closed").list().await, "Id"), [id]);

    let status = gateway.get("/status-jobs").send().await.json();
    assert_eq!(column(status.as_array().unwrap(), "Name"), ["open"]);
    let metrics = gateway.get("/metrics").send().await;
    assert!(!metrics.text().contains("job_name=\"closed\""));
}

#[tokio::test]
async fn no_variables_value_is_ever_shown_or_logged() {
    let secret = json!([{ "Name": "PASSWORD", "Value": "hunter2" }]);
    let job = json!({ "Image": "reg.test/etl:1", "Visibility": "Public", "Environments": secret });
    let setting = json!({ "Configurations": { "etl": job } }).to_string();
    let setup = Gateway::with([])
        .setting("SlimFaas__JobsConfiguration", setting)
        .setting("SlimGate__AdminToken", TOKEN)
        .setting("Logging__LogLevel__SlimFaas", "Trace");
    let gateway = setup.start().await;
    let etl = runs(*gateway, "etl");
    let id = accepted(etl.request(&json!({ "Environments": secret }))).await;
    let mut shown = etl.until(&id, "Failed").await.to_string();
    for variable in [
        json!({ "Name": "OTHER", "Value": "hunter2" }),
        json!({ "Name": "PASSWORD", "Value": ["hunter2"] }),
        json!("PASSWORD=hunter2"),
    ] {
        let request = etl.request(&json!({ "Environments": [variable] }));
        shown += &request.send().await.refusal(400);
    }
    for path in ["/job/etl?history=9", "/status-jobs", "/metrics"] {
        shown += gateway.get(path).bearer(TOKEN).send().await.text();
    }
    shown += &(gateway.process.stdout() + &gateway.process.stderr());
    assert!(shown.contains(&id) && !shown.contains("hunter2"), "{shown}");

    let outsiders = gateway.get(&format!("/job/etl/{id}")).send().await.json();
    assert!(outsiders["Error"].as_str().unwrap().contains("internal"));
}

#[tokio::test]
async fn a_fault_in_the_setting_is_named_without_its_value_and_costs_only_the_jobs() {
    let setting = r#"{"Configurations":{"etl":{"Image":"etl","Environments":["A=hunter2"]}}}"#;
    let setup = Gateway::with([]).setting("SlimFaas__JobsConfiguration", setting);
    let mut gateway = setup.setting("SlimGate__AdminToken", TOKEN).start().await;
    let warning = gateway.process.line("JobsConfiguration is ignored").await;
    assert!(warning.contains("etl: Environments: item 1") && !warning.contains("hunter2"));
    let status = gateway
        .get("/status-jobs")
        .bearer(TOKEN)
        .send()
        .await
        .json();
    assert_eq!(column(status.as_array().unwrap(), "Name"), ["Default"]);
}

#[tokio::test]
async fn depends_on_does_not_tell_an_outsider_a_private_function_from_none() {
    let app = Upstream::echo();
    let secret = Function::new("secret", app.url());
    let setup = Gateway::with([secret.annotation("SlimFaas/DefaultVisibility", "Private")]);
    let setting = json!({ "Configurations": { "open": held("Public") } }).to_string();
    let setup = setup.setting("SlimFaas__JobsConfiguration", setting);
    let gateway = setup.start().await;
    let mut ids = Vec::new();
    for name in ["secret", "absent"] {
        let body = json!({ "Schedule": "@yearly", "DependsOn": [name] });
        let post = gateway.post("/job-schedules/open");
        let post = post.header("content-type", "application/json");
        assert_eq!(post.body(body.to_string()).send().await.status, 201);
        let request = runs(*gateway, "open").request(&body);
        ids.push(accepted(request.header("idempotency-key", "same")).await);
    }
    assert_eq!(ids[0], ids[1]);
    let listed = gateway.get("/job-schedules/open").send().await.json();
    let listed = column(listed.as_array().unwrap(), "DependsOn");
    assert_eq!(listed, [json!(["secret"]), json!(["absent"])]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_outsiders_run_wakes_no_private_function() {
    let private = json!({ "annotations": { "SlimFaas/DefaultVisibility": "Private" } });
    let project = Project::new().function("open", json!({}));
    let mut project = with_task(project.function("secret", private), 1, "true");
    let annotations = &mut project.manifest["jobs"]["task"]["annotations"];
    annotations["SlimFaas/DefaultVisibility"] = "Public".into();
    let up = project.up().await;
    // No process has that name, so a run that waited for it would hold up the queue for ever.
    let names = ["open", "secret", "processes:none"];
    let often = json!({ "Schedule": "@every 1s", "DependsOn": names });
    let post = up.at("127.0.0.2").post("/job-schedules/task");
    let post = post.header("content-type", "application/json");
    assert_eq!(post.body(often.to_string()).send().await.status, 201);
    eventually("a scheduled run has ended", async || {
        column(&runs(*up, "task").list().await, "Status").contains(&json!("Succeeded"))
    })
    .await;
    let body = json!({ "DependsOn": ["open", "secret"] });
    for (caller, size) in [(up.at("127.0.0.2"), (0, 0)), (*up, (1, 1))] {
        let id = accepted(runs(caller, "task").request(&body)).await;
        runs(*up, "task").until(&id, "Succeeded").await;
        assert_eq!(
            [up.size("open").await, up.size("secret").await],
            [(1, 1), size]
        );
    }
}

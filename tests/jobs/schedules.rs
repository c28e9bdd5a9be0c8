//! `/job-schedules`, and the ways in which schedules are kept. `cluster::schedules` has their times.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use axum::Json;
use axum::response::IntoResponse;
use http::{StatusCode, Uri};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{column, runs};
use crate::support::{
    Call, Client, Gateway, Operator, Reply, Setup, Signal, TOKEN, Upstream, eventually,
};

/// Its jobs start no run, so that the runs can be counted.
fn node() -> Setup {
    let open = json!({
        "Image": "etl:1", "ImagesWhitelist": ["etl:*"], "NumberParallelJob": 0,
        "Visibility": "Public", "Environments": [{"Name": "MODE", "Value": "all"}],
    });
    let closed = json!({"Image": "etl:1", "NumberParallelJob": 0});
    let jobs = json!({"Configurations": {"Open": open, "closed": closed}});
    Gateway::with([])
        .setting("SlimGate__AdminToken", TOKEN)
        .setting("SlimFaas__JobsConfiguration", jobs.to_string())
}

fn with(call: Call, body: &Value) -> Call {
    (call.header("content-type", "application/json")).body(body.to_string())
}

async fn post(client: &Client, job: &str, body: Value) -> Reply {
    let call = client.post(&format!("/job-schedules/{job}"));
    with(call, &body).send().await
}

/// As an internal caller. Gives the id.
async fn add(client: &Client, job: &str, body: Value) -> String {
    let call = client.post(&format!("/job-schedules/{job}")).bearer(TOKEN);
    let reply = with(call, &body).send().await;
    assert_eq!(reply.status, 201, "{reply:?}");
    reply.json()["Id"].as_str().unwrap().to_owned()
}

async fn list(client: &Client, path: &str) -> Vec<Value> {
    let reply = client.get(path).bearer(TOKEN).send().await;
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.json().as_array().unwrap().clone()
}

async fn until_fired(client: &Client, job: &str) {
    let path = format!("/job/{job}");
    let before = list(client, &path).await.len();
    eventually("a run", async || list(client, &path).await.len() > before).await;
}

#[tokio::test]
async fn a_schedule_is_listed_as_posted_fires_and_is_deleted() {
    let mut gateway = node().start().await;
    let made = post(
        &gateway,
        "OPEN",
        json!({"schedule": "@every 1s", "ARGS": ["a b"]}),
    )
    .await;
    assert_eq!(made.status, 201, "{made:?}");
    let id = made.json()["Id"].as_str().unwrap().to_owned();
    let mut full = json!({
        "Schedule": "0 3 * * MON", "TimeZone": "Europe/Paris", "Args": [], "Image": "etl:2",
        "BackoffLimit": 4, "TtlSecondsAfterFinished": 5, "RestartPolicy": "OnFailure",
        "Resources": {"Requests": {"cpu": "10m"}, "Limits": {"cpu": "20m"}},
        "Environments": [{"Name": "MODE", "Value": "some"}], "DependsOn": ["api"],
    });
    full["Id"] = post(&gateway, "open", full.clone()).await.json()["Id"].take();
    let plain = json!({
        "Id": id, "Schedule": "@every 1s", "Args": ["a b"], "Image": "", "BackoffLimit": 1,
        "TtlSecondsAfterFinished": 60, "RestartPolicy": "Never", "DependsOn": [],
    });
    assert_eq!(id.len(), 36);
    until_fired(&gateway, "open").await;

    gateway.restart(Signal::KILL).await;
    let listed = gateway.get("/job-schedules/Open").send().await;
    assert_eq!(listed.json(), json!([plain, full]));
    until_fired(&gateway, "open").await;

    for status in [204, 404] {
        let delete = gateway.call("DELETE", &format!("/job-schedules/open/{id}"));
        assert_eq!(delete.send().await.status, status);
    }
    assert_eq!(list(&gateway, "/job-schedules/open").await, [full]);
    let count = list(&gateway, "/job/open").await.len();
    add(&gateway, "closed", json!({"Schedule": "@every 1s"})).await;
    until_fired(&gateway, "closed").await;
    assert_eq!(list(&gateway, "/job/open").await.len(), count);
}

#[tokio::test]
async fn a_bad_schedule_is_refused_with_its_cause() {
    let gateway = node().start().await;
    let secret = json!([{"Name": "MODE", "SecretRef": {"Name": "a", "Key": "b"}}]);
    for (body, cause) in [
        (json!(null), "object"),
        (json!({"Args": []}), "five fields"),
        (json!({"Schedule": "* * * * * *"}), "five fields"),
        (json!({"Schedule": "*/0 * * * *"}), "minute"),
        (json!({"Schedule": "0 0 30 2 *"}), "never occurs"),
        (
            json!({"Schedule": "@daily", "TimeZone": "Mars"}),
            "TimeZone",
        ),
        (json!({"Schedule": "@daily", "Image": "other"}), "whitelist"),
        (
            json!({"Schedule": "@daily", "Environments": secret}),
            "reference",
        ),
    ] {
        let detail = post(&gateway, "open", body).await.refusal(400);
        assert!(detail.contains(cause), "{detail}");
    }
    let misnamed = post(&gateway, "ab", json!({"Schedule": "@daily"})).await;
    assert!(misnamed.status == 400 && misnamed.json().is_string());
    for method in ["PUT", "PATCH"] {
        let reply = gateway.call(method, "/job-schedules/open").send().await;
        assert_eq!(reply.status, 405);
    }
    assert!(list(&gateway, "/job-schedules/open").await.is_empty());
}

#[tokio::test]
async fn an_outsider_sees_no_private_schedule_and_no_value_that_an_insider_set() {
    let gateway = node().start().await;
    let body = json!({"Schedule": "@daily", "Environments": [{"Name": "KEY", "Value": "s3cret"}]});
    let id = add(&gateway, "closed", body.clone()).await;
    add(&gateway, "open", body.clone()).await;

    // Access comes before the expression.
    let closed = post(&gateway, "closed", json!({"Schedule": "*/0 * * * *"})).await;
    let unknown = post(&gateway, "unknown", json!({"Schedule": "@daily"})).await;
    assert_eq!(closed.refusal(400), unknown.refusal(400));
    for (job, status) in [("closed", 400), ("open", 404)] {
        let delete = gateway.call("DELETE", &format!("/job-schedules/{job}/{id}"));
        assert_eq!(delete.send().await.status, status);
    }
    let put = gateway.call("PUT", "/job-schedules/open/mine");
    assert_eq!(with(put, &body).send().await.status, 404);
    for path in [
        "/job-schedules/closed",
        "/job-schedules/open",
        "/jobs/status",
    ] {
        let reply = gateway.get(path).send().await;
        assert!(!reply.text().contains(&id) && !reply.text().contains("s3cret"));
    }
    let listed = list(&gateway, "/job-schedules/closed").await;
    assert_eq!(listed[0]["Environments"], body["Environments"]);
}

#[tokio::test]
async fn put_makes_a_schedule_under_a_given_id_or_replaces_it() {
    let gateway = node().start().await;
    let put = |id: &str, text: &str| {
        let call = gateway.call("PUT", &format!("/job-schedules/open/{id}"));
        with(call.bearer(TOKEN), &json!({"Schedule": text}))
    };
    assert_eq!(put("nightly", "@daily").send().await.status, 201);
    assert_eq!(put("nightly", "@every 1s").send().await.status, 200);
    let only_new = put("nightly", "@weekly").header("if-none-match", "*");
    assert_eq!(only_new.send().await.status, 412);
    assert_eq!(put("%23a", "@daily").send().await.status, 400);
    let listed = list(&gateway, "/job-schedules/open").await;
    assert!(listed.len() == 1 && listed[0]["Schedule"] == "@every 1s");
    until_fired(&gateway, "open").await;
}

#[tokio::test]
async fn the_status_follows_each_change_at_once_and_each_occurrence() {
    let gateway = node().start().await;
    let shown = async |key| {
        let jobs = list(&gateway, "/jobs/status").await;
        let job = jobs.iter().find(|it| it["Name"] == "Open").unwrap();
        column(job["Schedules"].as_array().unwrap(), key)
    };
    assert!(shown("Id").await.is_empty());
    let first = add(&gateway, "open", json!({"Schedule": "@daily"})).await;
    let second = add(&gateway, "open", json!({"Schedule": "@weekly"})).await;
    assert_eq!(shown("Schedule").await, ["@daily", "@weekly"]);
    let path = |id| format!("/job-schedules/open/{id}");
    let put = gateway.call("PUT", &path(first)).bearer(TOKEN);
    with(put, &json!({"Schedule": "@every 1s"})).send().await;
    assert_eq!(shown("Schedule").await, ["@weekly", "@every 1s"]);
    gateway.call("DELETE", &path(second)).send().await;
    assert_eq!(shown("Schedule").await, ["@every 1s"]);
    let next = async || shown("NextExecutionTimestamp").await[0].as_i64().unwrap();
    let before = next().await;
    eventually("a later time", async || next().await > before).await;
}

#[tokio::test]
async fn a_backup_is_restored_over_the_runs_of_configured_schedules_and_over_no_others() {
    let jobs = json!({
        "Configurations": {"tick": {"Image": "a"}, "held": {"Image": "a", "NumberParallelJob": 0}},
        "Schedules": {"tick": [{"Schedule": "@every 1s"}]},
    });
    let start = || (node().setting("SlimFaas__JobsConfiguration", jobs.to_string())).start();
    let (old, new, operator) = (start().await, start().await, Operator::new());
    let id = runs(*old, "held").start(&[]).await;
    let backup = operator.run_at(&old, &["backup", "b"]).await;
    backup.ended(0, "Wrote");
    // With no orchestrator, a run fails once it is tended.
    let until_one_more_has_ended = async || {
        let ended = async || {
            let statuses = column(&list(&new, "/job/tick?history=1000").await, "Status");
            statuses.iter().filter(|it| *it == "Failed").count()
        };
        let before = ended().await;
        eventually("a run has ended", async || ended().await > before).await;
    };
    until_one_more_has_ended().await;
    let restore = operator.run_at(&new, &["restore", "b"]).await;
    restore.ended(0, "Restored");
    assert_eq!(column(&list(&new, "/job/held").await, "Id"), [id]);
    until_one_more_has_ended().await;
    let again = operator.run_at(&new, &["restore", "b"]).await;
    assert!(again.stderr.contains("holds data"), "{again:?}");
}

#[tokio::test]
async fn the_backup_folder_gives_a_new_cluster_its_schedules_and_no_file_is_lost() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("slimgate-schedules.json");
    let start = || {
        let setup = node().setting("SlimData__BackupDirectory", folder.path());
        setup
            .setting("SlimData__BackupIntervalSeconds", "1")
            .start()
    };
    let holds = |id: &str| fs::read_to_string(&file).is_ok_and(|it| it.contains(id));
    fs::write(&file, "{\"Cluster\":").unwrap();
    let mut old = start().await;
    old.process.line("cannot be read").await;
    let gone = add(&old, "closed", json!({"Schedule": "@daily"})).await;
    add(
        &old,
        "closed",
        json!({"Schedule": "@every 1s", "Args": ["é"]}),
    )
    .await;
    eventually("a copy", async || holds(&gone)).await;
    let delete = old.call("DELETE", &format!("/job-schedules/closed/{gone}"));
    delete.bearer(TOKEN).send().await;
    eventually("a later copy", async || !holds(&gone)).await;
    let mode = fs::metadata(&file).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    let expected = list(&old, "/job-schedules/closed").await;
    drop(old);

    let new = start().await;
    until_fired(&new, "closed").await;
    assert_eq!(list(&new, "/job-schedules/closed").await, expected);
    let mut files = fs::read_dir(folder.path()).unwrap();
    assert!(files.any(|it| fs::read(it.unwrap().path()).is_ok_and(|it| it == b"{\"Cluster\":")));
}

/// The way of a migration: the node that imports knows no job.
#[tokio::test]
async fn schedules_are_imported_with_their_ids_backed_up_and_restored() {
    let theirs = json!([{
        "Id": "0b9c1c6e-7a52-4c0e-9d43-5f2f6f1f8a11", "Schedule": "0/5 3 * * *", "Args": ["x"],
        "Image": "", "BackoffLimit": 1, "TtlSecondsAfterFinished": 60, "RestartPolicy": "Never",
        "Environments": [{"Name": "KEY", "SecretRef": {"Name": "a", "Key": "b"}}], "DependsOn": [],
    }]);
    let listed = theirs.clone();
    let source = Upstream::new(async move |uri: Uri| match uri.path() {
        "/jobs/status" => Json(json!([{"Name": "Default"}, {"Name": "Open"}])).into_response(),
        "/job-schedules/open" => Json(listed.clone()).into_response(),
        "/data/sets" | "/data/hashsets" | "/data/files" => Json(json!([])).into_response(),
        path if path.starts_with("/job-schedules/") => Json(json!([])).into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    });
    let (between, operator) = (crate::backup::node().start().await, Operator::new());
    let import = ["import", "--from", &source.url()];
    for tally in [
        "schedules: 1 copied",
        "schedules: 0 copied, 1 already there",
    ] {
        operator.run_at(&between, &import).await.ended(0, tally);
    }
    let put = between.call("PUT", "/job-schedules/closed/often");
    let often = json!({"Schedule": "@every 1s"});
    assert_eq!(with(put.bearer(TOKEN), &often).send().await.status, 201);
    let backup = operator.run_at(&between, &["backup", "b"]).await;
    backup.ended(0, "Wrote");

    let new = node().start().await;
    let restore = operator.run_at(&new, &["restore", "b"]).await;
    restore.ended(0, "Restored");
    assert_eq!(json!(list(&new, "/job-schedules/open").await), theirs);
    until_fired(&new, "closed").await;
}

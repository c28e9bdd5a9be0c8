//! What the routes take and answer.

use serde_json::{Value, json};

use super::{column, gateway, held, runs};
use crate::job_contract::accepted;
use crate::support::{Gateway, Signal, TOKEN};

#[tokio::test]
async fn a_bad_request_is_refused_with_its_cause_and_queues_nothing() {
    let gateway = gateway(json!({ "etl": held("Public") })).await;
    let etl = runs(*gateway, "etl");
    let rule = "Function name must match pattern [a-z0-9_-] and be between 3 and 30 characters";
    for name in ["ab", "a.b", "a%20b", &"a".repeat(31)] {
        let job = runs(*gateway, name);
        for call in [job.request(&json!({})), job.call("DELETE", "/id")] {
            let reply = call.send().await;
            assert_eq!((reply.status, reply.json()), (400, json!(rule)));
        }
    }
    for (body, cause) in [
        (json!(null), "expected an object"),
        (json!({ "Args": "one" }), "Args: expected a list"),
        (json!({ "Image": "reg.test/etl:1" }), "not on the whitelist"),
        (json!({ "DependsOn": ["a b"] }), "DependsOn"),
        (
            json!({ "Resources": { "Limits": { "memory": "512M" } } }),
            "the unit",
        ),
    ] {
        let detail = etl.request(&body).send().await.refusal(400);
        assert!(detail.contains(cause), "{detail}");
    }
    let post = |kind, body| etl.call("POST", "").header("content-type", kind).body(body);
    post("text/plain", "{}").send().await.refusal(400);
    post("application/json", "{").send().await.refusal(400);
    let large = json!({ "Args": ["a".repeat(120 << 10)] });
    etl.request(&large).send().await.refusal(413);
    for method in ["PUT", "PATCH"] {
        etl.call(method, "").send().await.refusal(405);
    }
    for method in ["GET", "DELETE"] {
        etl.call(method, "/unknown").send().await.refusal(404);
    }
    assert!(etl.list().await.is_empty());
    accepted(post("Application/JSON; charset=utf-8", "\u{feff}{}\r\n")).await;
}

#[tokio::test]
async fn queued_runs_keep_their_order_and_their_keys_across_a_kill() {
    let mut gateway = gateway(json!({ "Etl": held("Public") })).await;
    let keyed = |gateway: &Gateway, argument: &str| {
        let request = runs(**gateway, "etl").request(&json!({ "args": [argument] }));
        request.header("idempotency-key", "once")
    };
    let mut ids = vec![accepted(keyed(&gateway, "a")).await];
    for name in ["ETL", "etl", "eTl"] {
        ids.push(runs(*gateway, name).start(&[]).await);
    }
    let cancelled = ids.remove(1);
    for status in [200, 404] {
        let delete = runs(*gateway, "etl").call("DELETE", &format!("/{cancelled}"));
        assert_eq!(delete.send().await.status, status);
    }

    gateway.restart(Signal::KILL).await;
    let etl = runs(*gateway, "etl");
    assert_eq!(accepted(keyed(&gateway, "a")).await, ids[0]);
    keyed(&gateway, "b").send().await.refusal(422);
    let list = etl.list().await;
    assert_eq!(column(&list, "Id"), ids);
    assert_eq!(column(&list, "PositionInQueue"), [0, 1, 2]);
    let (name, queued) = (
        list[2]["Name"].as_str().unwrap(),
        &list[2]["InQueueTimestamp"],
    );
    let mut expected = json!({
        "Name": name, "Status": "Queued", "Id": ids[2], "PositionInQueue": 2,
        "InQueueTimestamp": queued, "StartTimestamp": -1,
    });
    assert_eq!(list[2], expected);
    assert_eq!(name.strip_prefix("etl-slimfaas-job-").unwrap().len(), 8);
    let seconds = (queued.as_i64().unwrap() - 621_355_968_000_000_000) / 10_000_000;
    assert!(seconds.abs_diff(jiff::Timestamp::now().as_second()) < 600);
    expected["Tries"] = 0.into();
    assert_eq!(etl.until(&ids[2], "Queued").await, expected);
    assert_eq!(etl.until(&cancelled, "Cancelled").await["Tries"], 0);

    let metrics = gateway.get("/metrics").send().await;
    for line in [
        r#"slimgate_job_queued_runs{job_name="etl"} 3"#,
        r#"slimgate_job_runs_total{event="cancelled",job_name="etl"} 1"#,
    ] {
        assert!(metrics.text().lines().any(|it| it == line), "{line}");
    }
    let internal = gateway.get("/metrics").bearer(TOKEN).send().await;
    assert!(!internal.text().contains("function=\"job/"));
}

#[tokio::test]
async fn an_unknown_name_runs_as_the_default_and_a_refused_start_is_listed_with_its_cause() {
    let gateway = gateway(json!({ "default": { "ImagesWhitelist": ["reg.test/*"] } })).await;
    let unknown = runs(*gateway, "unknown");
    let bare = unknown.request(&json!({})).bearer(TOKEN).send().await;
    assert!(bare.refusal(400).contains("has no image"));
    let request = unknown.request(&json!({ "Image": "reg.test/any" }));
    let id = accepted(request.bearer(TOKEN)).await;
    let run = unknown.until(&id, "Failed").await;
    assert!(run["Error"].as_str().unwrap().contains("no orchestrator"));
    assert_eq!(
        column(&runs(*gateway, "Default").list().await, "Id"),
        [&*id]
    );
    let logs = unknown.call("GET", &format!("/{id}/logs"));
    logs.send().await.refusal(410);

    let expected = json!([{
        "Name": "default", "Visibility": "Private", "Image": "", "ImagesWhitelist": ["reg.test/*"],
        "NumberParallelJob": 1, "DependsOn": [], "Schedules": [],
        "Resources": {
            "Requests": { "cpu": "100m", "memory": "100Mi" },
            "Limits": { "cpu": "100m", "memory": "100Mi" },
        },
        "RunningJobs": [{
            "Name": run["Name"], "Status": "Failed", "ElementId": id,
            "InQueueTimestamp": run["InQueueTimestamp"], "StartTimestamp": run["StartTimestamp"],
        }],
    }]);
    for path in ["/jobs/status", "/status-jobs", "/Jobs/Status/"] {
        let status: Value = gateway.get(path).bearer(TOKEN).send().await.json();
        assert_eq!(status, expected, "{path}");
    }
    let delete = unknown.call("DELETE", &format!("/{id}")).send().await;
    assert_eq!((delete.status, delete.text()), (200, ""));
    assert!(unknown.list().await.is_empty());
}

#[tokio::test]
async fn a_full_queue_asks_its_callers_to_come_back() {
    let setting = json!({ "Configurations": { "etl": held("Public") } }).to_string();
    let setup = Gateway::with([]).setting("SlimFaas__JobsConfiguration", setting);
    let gateway = setup
        .setting("SlimGate__QueueQuotaBytes", "100000")
        .start()
        .await;
    let request = || runs(*gateway, "etl").request(&json!({ "Args": ["a".repeat(40_000)] }));
    accepted(request()).await;
    request().send().await;
    let reply = request().send().await;
    assert!(reply.refusal(429).contains("SlimGate__QueueQuotaBytes"));
    assert_eq!(reply.header("retry-after"), Some("1"));
}

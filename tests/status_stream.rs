//! The status stream of one node, in front of fixed addresses.

mod limits;
mod local;
mod watcher;

use http::{StatusCode, Uri};
use serde_json::{Value, json};

use self::watcher::{Watcher, item, names};
use crate::support::{Function, Gateway, Setup, Upstream};

const TOKEN: &str = "the-admin-token-of-this-test-0123456789";

fn gateway(functions: impl IntoIterator<Item = Function>) -> Setup {
    Gateway::with(functions)
        .setting("SlimGate__AdminToken", TOKEN)
        .setting("SlimFaas__StatusStream__StateIntervalMilliseconds", "50")
}

async fn as_admin(gateway: &Gateway, query: &str) -> Watcher {
    let path = format!("/status-functions-stream{query}");
    Watcher::open(gateway.get(&path).bearer(TOKEN)).await
}

#[tokio::test]
async fn a_state_has_slimfaas_keys_and_writes_its_nulls() {
    let app = Upstream::echo();
    let schedule = json!({ "TimeZoneID": "Europe/Paris",
        "Default": { "WakeUp": ["07:05"], "ScaleDownTimeout": [{ "Time": "21:00", "Value": 10 }] } });
    let function = Function::new("app", app.url())
        .annotation("SlimFaas/SubscribeEvents", "made,Private:paid")
        .annotation("SlimFaas/PathsStartWithVisibility", "Private:/admin")
        .annotation("SlimFaas/Schedule", &schedule.to_string());
    let gateway = gateway([function]).start().await;
    let mut watcher = as_admin(&gateway, "").await;
    for (name, value) in [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-cache"),
        ("x-accel-buffering", "no"),
    ] {
        assert_eq!(watcher.stream.headers[name], value);
    }
    let state = watcher.next("state").await;
    let retries = json!({ "HttpTimeout": 120, "TimeoutRetries": [2, 4, 8], "HttpStatusRetries": [500, 502, 503] });
    let function = json!({
        "Name": "app", "NumberReady": 1, "NumberRequested": 1, "PodType": "Deployment",
        "Visibility": "Public", "Trust": "Trusted", "ReplicasMin": 0, "ReplicasAtStart": 1,
        "TimeoutSecondBeforeSetReplicasMin": 300, "NumberParallelRequest": 10,
        "NumberParallelRequestPerPod": 10, "Resources": null, "Schedule": schedule, "Scale": null,
        "Retry": { "DefaultAsync": retries, "DefaultPublish": retries },
        "SubscribeEvents": [{ "Name": "made", "Visibility": 0 }, { "Name": "paid", "Visibility": 1 }],
        "PathsStartWithVisibility": [{ "Path": "/admin", "Visibility": 1 }], "DependsOn": [],
        "Pods": [{ "Name": "app-0", "Status": "Running", "Ready": true, "Ip": "127.0.0.1" }],
        "State": "Running", "Error": null, "ColdStarts": [],
    });
    let whole = json!({
        "RecentActivity": [], "SlimFaasReplicas": 1,
        "SlimFaasNodes": [{ "Name": "slimfaas-0", "Status": "Running" }],
        "FrontEnabled": true, "FrontMessage": null, "Caller": { "Internal": true, "Admin": true },
    });
    let queue = json!({ "Name": "app", "Length": 0 });
    for (found, expected) in [
        (&state["Functions"][0], function),
        (&state["Queues"][0], queue),
        (&state, whole),
    ] {
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(found.get(key), Some(value), "{key}");
        }
    }
    let bad = gateway.get("/status-functions-stream?changes=maybe");
    assert!(bad.send().await.refusal(400).contains("changes"));
    let logs = gateway.get("/status-function/app/logs").bearer(TOKEN);
    assert!(logs.send().await.refusal(404).contains("local mode"));
}

#[tokio::test]
async fn each_kind_of_call_is_counted_and_shown_step_by_step() {
    let app = Upstream::new(async |uri: Uri| match uri.path() {
        "/bad" => StatusCode::BAD_GATEWAY,
        _ => StatusCode::OK,
    });
    let function = Function::new("app", app.url())
        .annotation("SlimFaas/SubscribeEvents", "made")
        .annotation("SlimGate/ProbePaths", "/alive");
    let gateway = gateway([function]).start().await;
    gateway.get("/function/app/unwatched").send().await;
    let mut watcher = as_admin(&gateway, "?changes=true").await;
    assert_eq!(watcher.next("state").await["RecentActivity"], json!([]));
    gateway.get("/function/app/alive").send().await;

    gateway.get("/function/app/bad").send().await;
    let events = watcher.events(4).await;
    let brief = |it: &Value| {
        json!([
            it["Type"],
            it["Source"],
            it["Target"],
            it["TargetPod"],
            it["Status"]
        ])
    };
    let expected = json!([
        ["request_in", "external", "slimfaas", null, null],
        ["request_out", "slimfaas", "app", "app-0", null],
        ["request_end", "slimfaas", "app", "app-0", 502],
        ["request_end", "external", "slimfaas", null, 502],
    ]);
    assert_eq!(Value::from_iter(events.iter().map(brief)), expected);
    for (later, earlier) in [(1, 0), (2, 1), (3, 0)] {
        assert_eq!(events[later]["CorrelationId"], events[earlier]["Id"]);
    }
    assert_eq!(events[0]["SourcePod"], "127.0.0.1");

    gateway.post("/publish-event/made").send().await;
    assert_eq!(watcher.events(4).await[1]["Type"], "event_publish");
    gateway.post("/async-function/app").send().await;
    let events = watcher.events(7).await;
    for step in ["enqueue", "dequeue"] {
        assert_eq!(item(&json!(events), "Type", step)["QueueName"], "app");
    }
    watcher.until_calls("app", 3).await;
    assert_eq!(watcher.sum("Calls", "Name", "app", "Errors"), 1);
    for kind in ["sync", "async", "event"] {
        assert_eq!(watcher.sum("Traffic", "Kind", kind, "Count"), 1, "{kind}");
    }

    let mut late = as_admin(&gateway, "").await;
    let recent = late.next("state").await["RecentActivity"].take();
    assert_eq!(recent.as_array().unwrap().len(), 15);
    assert_eq!(late.next("state").await["RecentActivity"], json!([]));
    let own = async |since: &Value| {
        let path = format!("/internal/activity-events?since={since}");
        gateway.get(&path).bearer(TOKEN).send().await.json()
    };
    assert_eq!(own(&json!(0)).await.as_array().unwrap().len(), 15);
    assert_eq!(own(&recent[14]["TimestampMs"]).await, json!([]));
}

#[tokio::test]
async fn an_outsider_learns_no_private_name_and_no_address() {
    let app = Upstream::echo();
    let scale = r#"{"Triggers":[{"Query":"sum(secret_jobs)","Threshold":1}]}"#;
    let gateway = gateway([
        Function::new("secret", app.url()).annotation("SlimFaas/DefaultVisibility", "Private"),
        Function::new("open", app.url()),
        Function::new("app", app.url())
            .annotation("SlimFaas/DependsOn", "secret,open")
            .annotation("SlimFaas/Scale", scale)
            .annotation("SlimFaas/SubscribeEvents", "Private:secret-event")
            .annotation("SlimFaas/PathsStartWithVisibility", "Private:/secret-path"),
    ]);
    let jobs = json!({ "Configurations": {
        "report": { "Image": "a", "Visibility": "Public", "DependsOn": ["secret"] },
        "secret-job": { "Image": "a", "Visibility": "Private" },
    } });
    let gateway = gateway.setting("SlimFaas__JobsConfiguration", jobs.to_string());
    let gateway = gateway.start().await;
    let watch = async || Watcher::open(gateway.get("/status-functions-stream?changes=true")).await;
    let mut early = watch().await;
    let state = early.next("state").await;
    assert_eq!(names(&state["Functions"]), ["app", "open"]);
    assert_eq!(names(&state["Jobs"]), ["report"]);
    assert_eq!(state["Functions"][0]["DependsOn"], json!(["open"]));
    assert_eq!(
        state["Caller"],
        json!({ "Internal": false, "Admin": false })
    );
    for path in [
        "/async-function/secret",
        "/function/secret",
        "/function/app",
    ] {
        assert!(gateway.post(path).bearer(TOKEN).send().await.status < 300);
    }
    early.events(4).await;
    early.until_calls("app", 1).await;
    let mut late = watch().await;
    assert_eq!(
        late.next("state").await["RecentActivity"][0]["Function"],
        "app"
    );
    for hidden in ["secret", "127.0.0"] {
        assert!(
            !early.text.contains(hidden) && !late.text.contains(hidden),
            "{hidden}"
        );
    }
    let state = as_admin(&gateway, "").await.next("state").await;
    assert_eq!(names(&state["Functions"]), ["app", "open", "secret"]);
    let jobs = gateway.get("/status-jobs").bearer(TOKEN).send().await;
    assert!(state["Jobs"] == jobs.json() && jobs.text().contains("secret-job"));
    gateway
        .get("/internal/activity-events")
        .send()
        .await
        .refusal(403);
    gateway
        .get("/status-function/app/logs")
        .send()
        .await
        .refusal(404);
}

#[tokio::test]
async fn changes_hold_only_what_has_changed() {
    let app = Upstream::echo();
    let functions = (0..1000).map(|it| Function::new(&format!("fn{it}"), app.url()));
    let gateway = gateway(functions).start().await;
    let mut watcher = as_admin(&gateway, "?changes=true&activity=false").await;
    assert_eq!(names(&watcher.next("state").await["Functions"]).len(), 1000);
    assert!(watcher.next("changes").await.to_string().len() < 1000);
    let call = gateway
        .post("/async-function/fn7")
        .header("slimgate-delay", "600");
    assert_eq!(call.send().await.status, 202);
    let changes = watcher.until(|it| it["Queues"] != json!([])).await;
    assert_eq!(names(&changes["Queues"]), ["fn7"]);
    assert!(changes["Queues"][0]["Length"] == 1 && changes["Queues"][0]["Waiting"] == 1);
    assert!(changes["Functions"] == json!([]) && changes["Jobs"].is_null());
    assert!(!watcher.text.contains("event: activity"));
}

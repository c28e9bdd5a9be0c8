//! Triggers and schedules, with real replicas.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::nodes::{follower, process_of, project, start, until_whole};
use super::project::{DEPENDS_ON, IDLE, Project, Running, is_alive, pid, until_gone};
use crate::scaling::{evaluate, held_by, until_status};
use crate::support::{Client, eventually, run, wait_for};

const SCALE: &str = "SlimFaas/Scale";

/// Up to three replicas, each for 2 of the query's value, and an idle timeout of a second.
fn scaled(query: &str, interval: u32, window: u32) -> Value {
    let scale = json!({
        "ReplicaMax": 3,
        "ScrapeIntervalMilliseconds": interval,
        "Triggers": [{ "MetricName": "load", "Query": query, "Threshold": 2 }],
        "Behavior": { "ScaleDown": { "StabilizationWindowSeconds": window } },
    });
    json!({ "annotations": { SCALE: scale.to_string(), IDLE: 1 } })
}

/// Repeats a step until it is stopped.
struct Load(Arc<AtomicBool>, JoinHandle<()>);

impl Load {
    fn new<F: Future<Output = ()> + Send>(step: impl Fn() -> F + Send + 'static) -> Self {
        let goes_on = Arc::new(AtomicBool::new(true));
        let flag = goes_on.clone();
        let steps = async move {
            while flag.load(Relaxed) {
                step().await;
            }
        };
        Self(goes_on, tokio::spawn(steps))
    }

    fn of_calls(node: Client) -> Self {
        Self::new(move || async move {
            let reply = node.post("/function/api/work").send().await;
            assert_eq!(reply.status, 200, "{reply:?}");
        })
    }

    /// Fails if a step has.
    async fn stop(self) {
        self.0.store(false, Relaxed);
        self.1.await.unwrap();
    }
}

async fn leader(nodes: [Client; 3]) -> usize {
    wait_for("a leader", async || {
        for (index, node) in nodes.into_iter().enumerate() {
            let status = node.get("/cluster").send().await.json();
            if status["leader"].is_string() && status["leader"] == status["node"] {
                return Some(index);
            }
        }
        None
    })
    .await
}

/// Restarts a node, and waits until the next leader has settled on the size that it inherited.
async fn change_leader(up: &Running, nodes: [Client; 3], old: usize) {
    let process = process_of(up, old).await;
    kill_process(pid(process), Signal::TERM).unwrap();
    until_gone(&[process]).await;
    until_whole(nodes[old]).await;
    let mut readings = Vec::new();
    eventually("five readings, which outlast the window", async || {
        let is_read = |it: &Value| it["triggers"][0]["value"].is_number();
        let status = until_status(nodes[old], "api", "a reading", is_read).await;
        assert_eq!(status["replicas"]["requested"], 3, "{status:#}");
        readings.push(status["metrics"]["sampledAt"].as_str().unwrap()[..19].to_owned());
        readings.dedup();
        readings.len() >= 5
    })
    .await;
}

/// Each change of size, the oldest first, once the function sleeps.
async fn changes(node: Client) -> Vec<String> {
    let is_asleep = |it: &Value| it["changes"][0]["to"] == 0;
    let status = until_status(node, "api", "it sleeps", is_asleep).await;
    let changes = status["changes"].as_array().unwrap().iter().rev();
    let describe = |it: &Value| format!("{} {}", it["to"], it["reason"].as_str().unwrap());
    changes.map(describe).collect()
}

#[tokio::test]
async fn concurrency_takes_a_function_up_and_down_through_a_leader_change_and_no_call_fails() {
    let project = project().function("api", scaled("slimgate_function_open_sync_calls", 1000, 2));
    let (up, nodes) = start(&project).await;
    let old = leader(nodes).await;
    let through = |index: usize| nodes[(old + 1 + index % 2) % 3];
    let mut loads = Vec::from_iter((0..24).map(|it| Load::of_calls(through(it))));
    up.until_size("api", (3, 3)).await;
    change_leader(&up, nodes, old).await;

    join_all(loads.drain(1..).map(Load::stop)).await;
    up.until_size("api", (1, 1)).await;
    join_all(loads.into_iter().map(Load::stop)).await;
    let changes = changes(nodes[old]).await;
    assert_eq!(changes[0], "1 called");
    assert_eq!(changes[changes.len() - 2..], ["1 triggers", "0 idle"]);
    let started = project.noted("api/started");
    assert_eq!(started.len(), 3);
    until_gone(&started).await;
}

#[tokio::test]
async fn queue_length_takes_a_function_up_and_down_through_a_leader_change_and_no_call_fails() {
    const READY: &str = "slimfaas_function_queue_ready_items";
    let mut keys = scaled(
        &format!(r#"max_over_time({READY}{{function="${{app}}"}}[3s])"#),
        1000,
        0,
    );
    keys["annotations"]["SlimFaas/NumberParallelRequestPerPod"] = 1.into();
    let project = project().function("api", keys);
    let (up, nodes) = start(&project).await;
    let old = leader(nodes).await;
    let node = nodes[(old + 1) % 3];
    let producer = Load::new(move || async move {
        let missing = 40.0 - node.metric(READY, &[]).await;
        let calls = (0..missing as u32).map(|_| node.post("/async-function/api/work").send());
        for reply in join_all(calls).await {
            // An election on a busy machine can refuse any one request.
            assert!(matches!(reply.status, 202 | 503), "{reply:?}");
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    });
    up.until_size("api", (3, 3)).await;
    change_leader(&up, nodes, old).await;

    producer.stop().await;
    let changes = changes(node).await;
    assert_eq!(
        (&*changes[0], &*changes[changes.len() - 1]),
        ("1 called", "0 idle")
    );
    assert_eq!(project.noted("api/started").len(), 3);
    let count = async |event| {
        (node.metric("slimgate_function_queue_calls_total", &[("event", event)])).await
    };
    assert_eq!(count("succeeded").await, count("accepted").await);
    assert_eq!(count("retried").await, 0.0);
}

#[tokio::test]
async fn calls_that_pile_up_on_a_follower_or_in_a_queue_are_acted_on_before_the_next_scrape() {
    let mut queued = scaled("slimfaas_function_queue_ready_items", 300_000, 300);
    queued["annotations"]["SlimFaas/NumberParallelRequest"] = 1.into();
    let project = project()
        .function("api", scaled("slimgate_function_open_calls", 300_000, 300))
        .function("queued", queued);
    let (up, nodes) = start(&project).await;
    let node = follower(nodes).await;
    let mut held = Vec::new();
    for _ in 0..6 {
        held.push(node.get("/function/api/hold").open().await);
        assert_eq!(
            node.post("/async-function/queued/hold").send().await.status,
            202
        );
        project.until_noted("queued/call-began", 1).await;
    }
    up.until_size("api", (3, 3)).await;
    up.until_size("queued", (3, 3)).await;
    eventually("each call counts once", async || {
        let query = json!({ "query": "slimgate_function_open_sync_calls", "deployment": "api" });
        evaluate(node, query).await.json()["value"] == 6.0
    })
    .await;
    project.touch("queued/release");
}

#[tokio::test]
async fn a_replica_is_stopped_only_after_its_last_call_and_takes_calls_again_if_the_load_returns() {
    let mut keys = scaled(r#"max(jobs{namespace="test"})"#, 1000, 0);
    for (name, value) in [
        ("scrape", "true"),
        ("port", "{port}"),
        ("path", "/page/{replica}"),
    ] {
        keys["annotations"][format!("prometheus.io/{name}")] = value.into();
    }
    let project = project().function("api", keys);
    let show = |jobs: u32| {
        std::fs::write(project.path("api/next"), format!("jobs {jobs}\n")).unwrap();
        std::fs::rename(project.path("api/next"), project.path("api/page-0")).unwrap();
    };
    show(4);
    std::fs::write(project.path("api/page-1"), "jobs 0\n").unwrap();
    let (up, nodes) = start(&project).await;
    let node = follower(nodes).await;
    let load = Load::of_calls(node);
    up.until_size("api", (2, 2)).await;
    let replicas = project.until_noted("api/started", 2).await;
    let mut held = Vec::new();
    while !project.noted("api/call-began").contains(&replicas[1]) {
        held.push(node.get("/function/api/hold").open().await);
    }
    let until_routed = async |count: f64| {
        eventually("the follower's routes", async || {
            node.metric("slimfaas_autoscaler_ready_replicas", &[]).await == count
        })
        .await;
    };
    show(1);
    until_routed(1.0).await;
    show(4);
    until_routed(2.0).await;
    show(1);
    until_routed(1.0).await;

    // For longer than a node keeps a promise that is not renewed.
    let mut readings = Vec::new();
    while readings.len() < 4 {
        let is_draining = |it: &Value| held_by(it, "draining").is_some();
        let is_new = |it: &Value| !readings.contains(&it["metrics"]["sampledAt"]);
        let status = until_status(node, "api", "a drain", |it| is_draining(it) && is_new(it)).await;
        readings.push(status["metrics"]["sampledAt"].clone());
    }
    assert!(is_alive(replicas[1]));
    project.touch("api/release");
    for call in held {
        assert_eq!(call.finish().await.text(), "firstlast");
    }
    until_gone(&replicas[1..]).await;

    load.stop().await;
    let is_vetoed = |it: &Value| held_by(it, "triggers").is_some();
    let status = until_status(node, "api", "the veto", is_vetoed).await;
    assert_eq!(status["replicas"]["requested"], 1);
    show(0);
    assert_eq!(
        changes(node).await,
        ["1 called", "2 triggers", "1 triggers", "0 idle"]
    );
}

#[tokio::test]
async fn a_replica_that_owes_a_callback_is_not_stopped() {
    let query = "slimfaas_function_queue_ready_items + slimfaas_function_queue_in_flight_items";
    let mut keys = scaled(query, 1000, 0);
    keys["annotations"]["SlimFaas/NumberParallelRequestPerPod"] = 2.into();
    let project = Project::new().function("api", keys);
    let up = project.up().await;
    let mut ids = Vec::new();
    for _ in 0..3 {
        let reply = up.post("/async-function/api/defer").send().await;
        ids.push(reply.header("SlimFaas-Element-Id").unwrap().to_owned());
    }
    let deferred = project.until_noted("api/deferred", 3).await;
    let call_back = async |id: &str| {
        let path = format!("/async-function-callback/api/{id}/success");
        assert!(up.post(&path).send().await.status < 300);
    };
    call_back(&ids[0]).await;
    call_back(&ids[1]).await;
    let is_draining = |it: &Value| held_by(it, "draining").is_some();
    let first = until_status(*up, "api", "a drain", is_draining).await;
    let is_later = |it: &Value| it["metrics"]["sampledAt"] != first["metrics"]["sampledAt"];
    until_status(*up, "api", "the next reading", is_later).await;
    assert!(deferred.iter().copied().all(is_alive));
    call_back(&ids[2]).await;
    until_gone(&deferred).await;
}

#[tokio::test]
async fn a_schedule_wakes_a_function_and_what_it_depends_on() {
    let minutes = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 60;
    let in_tokyo = |ago: u64| {
        let minutes = minutes + 9 * 60 - ago;
        let time = format!("{}:{:02}", minutes / 60 % 24, minutes % 60);
        json!({ "TimeZoneID": "Asia/Tokyo", "Default": { "WakeUp": [time] } }).to_string()
    };
    let keys =
        |ago| json!({ "annotations": { "SlimFaas/Schedule": in_tokyo(ago), DEPENDS_ON: "store" } });
    let project = Project::new()
        .function("api", keys(1))
        .function("earlier", keys(6))
        .function("store", json!({}));
    let up = project.up().await;
    up.until_size("api", (1, 1)).await;
    assert_eq!(
        (up.size("store").await, up.size("earlier").await),
        ((1, 1), (0, 0))
    );
    let status = until_status(*up, "api", "a change", |it| it["changes"][0]["to"] == 1).await;
    assert_eq!(status["changes"][0]["reason"], "scheduled");
    assert!(status["activity"]["nextWakeUp"].is_string());
}

#[tokio::test]
async fn a_call_does_not_wait_for_a_process_that_has_ended_for_good() {
    // This call would otherwise outwait the test.
    let project = Project::new()
        .process(
            "db",
            json!({ "restartPolicy": "never", "environment": { "EXIT": 1 } }),
        )
        .function(
            "api",
            json!({ "annotations": { DEPENDS_ON: "processes:db" } }),
        );
    let mut up = project.up().await;
    up.process.line("its restartPolicy leaves it stopped").await;
    up.get("/function/api/").send().await.refusal(503);
    up.process.line("it waits for processes:db").await;
    let status = up.get("/status-function/api/scaling").send().await.json();
    assert_eq!(
        held_by(&status, "dependency"),
        Some("It waits for processes:db.")
    );
}

#[tokio::test]
async fn validation_warns_of_scaling_annotations_that_would_disappoint() {
    let annotations = json!({
        SCALE: r#"{"Triggers":[{"Query":"sum(","Threshold":1},{"Query":"up"}]}"#,
        "SlimFaas/Schedule": r#"{"Default":{"WakeUp":["7am"]}}"#,
        "prometheus.io/scrape": "true",
    });
    let project = Project::new().function("api", json!({ "annotations": annotations }));
    let checked = run(&mut project.command(&["local", "validate"])).await;
    assert_eq!(checked.code, Some(0), "{checked:?}");
    for warning in [
        "no ReplicaMax",
        "invalid Triggers[0]",
        "Threshold is not above 0",
        "7am, which is skipped",
        "without prometheus.io/port",
    ] {
        assert!(checked.stderr.contains(warning), "{warning}: {checked:?}");
    }
}

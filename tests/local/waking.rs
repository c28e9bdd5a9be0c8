//! What wakes a function, what keeps it awake, and what does neither.

use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_tungstenite::tungstenite::Message;

use super::project::{IDLE, Project, Running, is_alive, until_gone};
use crate::support::{Connection, eventually, within};

pub(super) fn drowsy() -> Value {
    json!({ "annotations": { IDLE: 1 } })
}

/// Returns once a whole idle timeout has passed, as the gateway counts it.
pub(super) async fn outlast_idle_timeout(up: &Running) {
    until_gone(&[up.pid_of("clock").await]).await;
}

#[tokio::test]
async fn a_call_wakes_a_function_each_time_that_it_has_gone_to_sleep() {
    let project = Project::new().function("api", drowsy());
    let mut up = project.up().await;
    assert_eq!(up.size("api").await, (0, 0));
    assert_eq!(project.noted("api/started"), [0; 0]);
    for round in 0..2 {
        let pid = up.pid_of("api").await;
        assert_eq!(project.noted("api/started")[round..], [pid]);
        up.until_size("api", (0, 0)).await;
        until_gone(&[pid]).await;
    }
    up.process.line("[function/api] awake in ").await;
    up.process.line("[function/api] asleep").await;
}

#[tokio::test]
async fn a_function_boots_at_its_minimum_and_stays_there_when_idle() {
    let annotations = json!({ "SlimFaas/ReplicasMin": 2, IDLE: 1 });
    let project = Project::new()
        .function("api", json!({ "annotations": annotations }))
        .function("clock", drowsy());
    let up = project.up().await;
    up.until_size("api", (2, 2)).await;
    up.describe("api").await;
    outlast_idle_timeout(&up).await;
    assert_eq!(up.size("api").await, (2, 2));
    assert_eq!(project.noted("api/started").len(), 2);
}

#[tokio::test]
async fn a_call_wakes_a_function_to_its_start_size() {
    let annotations = json!({ "SlimFaas/ReplicasAtStart": 3, IDLE: 1 });
    let project = Project::new().function("api", json!({ "annotations": annotations }));
    let up = project.up().await;
    let held = up.get("/function/api/hold").open().await;
    up.until_size("api", (3, 3)).await;
    project.touch("api/release");
    assert_eq!(held.finish().await.text(), "firstlast");
    up.until_size("api", (0, 0)).await;
    let started = project.noted("api/started");
    assert_eq!(started.len(), 3);
    until_gone(&started).await;
}

#[tokio::test]
async fn the_wake_routes_start_functions_without_calling_them() {
    let project = Project::new()
        .function("one", json!({}))
        .function("two", json!({}));
    let up = project.up().await;
    assert_eq!(up.post("/wake-function/one").send().await.status, 204);
    up.until_size("one", (1, 1)).await;
    assert_eq!(up.size("two").await, (0, 0));
    assert_eq!(up.post("/wake-functions").send().await.status, 204);
    up.until_size("two", (1, 1)).await;
    up.post("/wake-function/three").send().await.refusal(404);
}

#[tokio::test]
async fn monitors_neither_wake_a_function_nor_keep_it_awake() {
    let annotations = json!({ IDLE: 1, "SlimGate/ProbePaths": "/ready" });
    let project = Project::new()
        .function("api", json!({ "annotations": annotations }))
        .function("clock", drowsy());
    let up = project.up().await;
    let poll = async || {
        for path in [
            "/function/api/ready",
            "/status-function/api",
            "/status-functions",
            "/metrics",
        ] {
            assert_eq!(up.get(path).send().await.status, 200, "{path}");
        }
    };
    poll().await;
    outlast_idle_timeout(&up).await;
    assert_eq!(project.noted("api/started"), [0; 0]);

    let pid = up.pid_of("api").await;
    eventually("it sleeps though it is polled", async || {
        poll().await;
        !is_alive(pid)
    })
    .await;
    assert_eq!(project.noted("api/started"), [pid]);
}

#[tokio::test]
async fn an_open_download_keeps_a_function_awake() {
    let project = Project::new()
        .function("api", drowsy())
        .function("clock", drowsy());
    let up = project.up().await;
    let held = up.get("/function/api/hold").open().await;
    outlast_idle_timeout(&up).await;
    outlast_idle_timeout(&up).await;
    assert_eq!(up.size("api").await, (1, 1));
    project.touch("api/release");
    assert_eq!(held.finish().await.text(), "firstlast");
    up.until_size("api", (0, 0)).await;
}

#[tokio::test]
async fn a_silent_websocket_wakes_a_function_and_keeps_it_awake_until_it_closes() {
    let keys = json!({ "annotations": { IDLE: 1 }, "environment": { "KEEP_ALIVE": 1 } });
    let project = Project::new()
        .function("api", keys)
        .function("clock", drowsy());
    let up = project.up().await;
    let url = format!("ws://{}/function/api/socket", up.address);
    let handshake = tokio_tungstenite::client_async(url, up.socket().await.unwrap());
    let (mut socket, _) = within("the handshake", handshake).await.unwrap();
    outlast_idle_timeout(&up).await;
    outlast_idle_timeout(&up).await;
    assert_eq!(up.size("api").await, (1, 1));
    socket.send(Message::text("still there?")).await.unwrap();
    let echo = within("the echo", socket.next()).await;
    assert_eq!(echo.unwrap().unwrap(), Message::text("still there?"));
    drop(socket);
    up.until_size("api", (0, 0)).await;
    until_gone(&project.noted("api/started")).await;
}

#[tokio::test]
async fn a_caller_that_leaves_ends_its_call_and_lets_the_function_sleep() {
    let gated = json!({ "annotations": { IDLE: 1 }, "environment": { "GATED": 1 } });
    let project = Project::new().function("api", gated);
    let up = project.up().await;
    let call = async |path: &str| {
        let mut wire = up.wire().await;
        wire.send(&format!(
            "GET /function/api/{path} HTTP/1.1\r\nHost: localhost\r\n\r\n"
        ))
        .await;
        wire
    };

    let waiting = call("echo").await;
    project.until_noted("api/started", 1).await;
    drop(waiting);
    // The node has seen the hang-up by the time that it answers a later call.
    up.size("api").await;
    project.touch("api/gate");
    up.until_size("api", (0, 0)).await;

    for (path, count) in [("stuck", 1), ("hold", 2), ("drip", 3)] {
        let open = call(path).await;
        project.until_noted("api/call-began", count).await;
        drop(open);
        project.until_noted("api/call-ended", count).await;
        up.until_size("api", (0, 0)).await;
    }
}

#[tokio::test]
async fn a_post_to_a_ready_replica_whose_port_is_closed_arrives_once() {
    let health = json!({ "path": "/ready", "periodSeconds": 3600 });
    let project = Project::new().function("api", json!({ "health": health }));
    let up = project.up().await;
    assert_eq!(up.get("/function/api/close").send().await.status, 200);
    project.until_noted("api/closed", 1).await;
    let body = "0123456789".repeat(50_000);
    let reply = up
        .post("/function/api/echo")
        .body(body.clone())
        .send()
        .await;
    assert_eq!(reply.status, 200, "{reply:?}");
    assert!(reply.text() == body);
    assert_eq!(project.noted("api/echoed").len(), 1);
}

#[tokio::test]
async fn a_burst_of_calls_shares_one_start() {
    let project = Project::new().function("api", json!({}));
    let up = project.up().await;
    let mut connections = join_all((0..10).map(|_| up.http2().connect())).await;
    let mut calls = Vec::new();
    for connection in &mut connections {
        calls.extend((0..50).map(|_| match connection {
            Connection::Http2(it) => Connection::Http2(it.clone()),
            Connection::Http1(_) => unreachable!("it was opened as HTTP/2"),
        }));
    }
    let calls = calls
        .iter_mut()
        .map(|it| it.send(up.http2().post("/function/api/echo").body("x")));
    for reply in join_all(calls).await {
        assert_eq!((reply.status, reply.text()), (200, "x"));
    }
    assert_eq!(project.noted("api/echoed").len(), 500);
    assert_eq!(project.noted("api/started").len(), 1);
}

#[tokio::test]
async fn a_call_during_a_stop_gets_a_new_replica_while_the_old_one_is_still_there() {
    let stubborn = json!({ "annotations": { IDLE: 1 }, "environment": { "IGNORE_SIGTERM": 1 } });
    let project = Project::new().function("api", stubborn);
    let up = project.up().await;
    let old = up.describe("api").await;
    let stopping = project.until_noted("api/sigterm", 1).await;
    let new = up.describe("api").await;
    assert_ne!(new["pid"], old["pid"]);
    // Had it waited for the old one, it would have been given the same port.
    assert_ne!(new["environment"]["PORT"], old["environment"]["PORT"]);
    until_gone(&stopping).await;
}

#[tokio::test]
async fn calls_that_race_with_sleep_all_succeed() {
    let project = Project::new().function("api", json!({ "annotations": { IDLE: 0 } }));
    let up = project.up().await;
    eventually("it has been woken many times", async || {
        let reply = up.post("/function/api/echo").body("x").send().await;
        assert_eq!((reply.status, reply.text()), (200, "x"));
        if project.noted("api/echoed").len().is_multiple_of(2) {
            up.until_size("api", (0, 0)).await;
        }
        project.noted("api/started").len() >= 5
    })
    .await;
}

#[tokio::test]
async fn a_stuck_function_has_a_bounded_line_and_holds_up_no_other() {
    let mut project = Project::new()
        .function("stuck", json!({ "environment": { "GATED": 1 } }))
        .function("other", json!({}));
    project.manifest["settings"]["SlimGate__MaxWaitingCallsPerFunction"] = 4.into();
    let up = project.up().await;
    let mut calls: JoinSet<_> = (0..20)
        .map(|_| up.post("/function/stuck/echo").body("x").send())
        .collect();
    for _ in 4..20 {
        let reply = within("a refusal", calls.join_next())
            .await
            .unwrap()
            .unwrap();
        assert!(matches!(reply.status, 429 | 503), "{reply:?}");
        assert!(reply.header("retry-after").is_some());
    }
    up.describe("other").await;
    project.touch("stuck/gate");
    let statuses = calls.join_all().await.into_iter().map(|it| it.status);
    assert_eq!(statuses.collect::<Vec<_>>(), [200; 4]);
}

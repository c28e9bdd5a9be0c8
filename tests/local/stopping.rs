//! Shutdown hooks, and the order in which a run ends.

use serde_json::json;

use super::project::{IDLE, Project, is_alive, until_gone};
use crate::support::Signal;

#[tokio::test]
async fn a_hook_comes_first_and_a_signal_only_if_the_replica_stays() {
    let keys = |path, seconds| {
        json!({
            "annotations": { IDLE: 1 },
            "environment": { "NOTE_SIGTERM": 1 },
            "shutdown": { "path": path, "timeoutSeconds": seconds },
        })
    };
    let project = Project::new()
        .function("polite", keys("/leave/{replica}", 600))
        .function("deaf", keys("/stuck", 1))
        .function("wrong", keys("/absent", 1));
    let mut up = project.up().await;
    let mut ids = Vec::new();
    for name in ["polite", "deaf", "wrong"] {
        ids.push(up.pid_of(name).await);
    }
    until_gone(&ids).await;
    assert_eq!(project.noted("polite/leaving"), ids[..1]);
    assert_eq!(project.noted("polite/sigterm"), [0; 0]);
    assert_eq!(project.noted("deaf/sigterm"), ids[1..2]);
    assert_eq!(project.noted("wrong/sigterm"), ids[2..]);
    for line in [
        "[function/deaf/0] the shutdown hook failed: POST /stuck: no answer in 1 s",
        "[function/wrong/0] the shutdown hook failed: POST /absent: 404",
    ] {
        up.process.line(line).await;
    }
}

#[tokio::test]
async fn at_exit_calls_drain_and_then_hooks_run_while_the_node_and_the_processes_are_there() {
    let shutdown = json!({ "path": "/leave/0", "timeoutSeconds": 600 });
    let api = json!({ "shutdown": shutdown, "environment": { "LINGER": 1 } });
    let db = json!({ "port": "auto", "environment": { "NOTE_SIGTERM": 1 } });
    let project = Project::new().function("api", api).process("db", db);
    let mut up = project.up().await;
    let db = project.until_noted("db/started", 1).await;
    let held = up.get("/function/api/hold").open().await;
    up.process.signal(Signal::TERM);
    up.until_refused("api").await;
    assert_eq!(project.noted("api/leaving"), [0; 0]);
    project.touch("api/release");
    assert_eq!(held.finish().await.text(), "firstlast");

    let api = project.until_noted("api/leaving", 1).await;
    let saved = up.post("/data/sets?id=farewell").body("x").send().await;
    assert_eq!(saved.status, 200);
    assert_eq!(project.noted("db/sigterm"), [0; 0]);
    project.touch("api/go");
    assert_eq!(up.process.exit().await.code(), Some(0));
    assert_eq!(project.noted("db/sigterm"), db);
    assert!(!is_alive(api[0]) && !is_alive(db[0]));
}

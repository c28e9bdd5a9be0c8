//! What outlives what: the supervisor, the node, functions and their children.
#![cfg(target_os = "linux")]

use std::fs;

use rustix::process::kill_process_group;
use serde_json::json;

use super::project::{IDLE, Project, Running, is_alive, kill, pid, until_gone};
use crate::support::{Signal, run, wait_for};

/// Wakes `api` and has it start two helpers. Gives every process below the supervisor.
async fn family(project: &Project, up: &Running) -> Vec<u32> {
    assert_eq!(up.get("/function/api/helpers").send().await.status, 200);
    let helpers = project.until_noted("api/helper", 2).await;
    let children = wait_for(
        "the node, the function's keeper and the spare run",
        async || Some(up.children("")).filter(|it| it.len() == 3),
    );
    [helpers, project.noted("api/started"), children.await].concat()
}

#[tokio::test]
async fn nothing_outlives_a_killed_supervisor_and_the_next_one_has_the_data() {
    for whole_group in [false, true] {
        let project =
            Project::new().function("api", json!({ "environment": { "IGNORE_SIGTERM": 1 } }));
        let mut up = project.up().await;
        let family = family(&project, &up).await;
        let _open = up.get("/function/api/hold").open().await;
        assert_eq!(
            up.post("/data/sets?id=key")
                .body("kept")
                .send()
                .await
                .status,
            200
        );
        match whole_group {
            true => kill_process_group(pid(up.process.id()), Signal::KILL).unwrap(),
            false => up.process.signal(Signal::KILL),
        }
        until_gone(&family).await;
        let up = project.up().await;
        assert_eq!(up.get("/data/sets/key").send().await.text(), "kept");
        assert!(project.path(".slimfaas/test/data/slimfaas-0").is_dir());
    }
}

#[tokio::test]
async fn a_functions_children_end_when_it_sleeps_or_crashes() {
    for idle in [2, 300] {
        let project = Project::new().function("api", json!({ "annotations": { IDLE: idle } }));
        let up = project.up().await;
        let held = up.get("/function/api/hold").open().await;
        let family = family(&project, &up).await;
        drop(held);
        if idle == 300 {
            kill(family[2]);
        }
        until_gone(&family[..3]).await;
    }
}

#[tokio::test]
async fn a_killed_keeper_takes_its_function_with_it() {
    let project = Project::new().function("api", json!({}));
    let up = project.up().await;
    let first = up.pid_of("api").await;
    up.children("local-keeper").into_iter().for_each(kill);
    until_gone(&[first]).await;
    assert_ne!(up.pid_of("api").await, first);
}

#[tokio::test]
async fn a_killed_node_is_replaced_while_functions_run_and_callers_wait() {
    let project = Project::new()
        .function("api", json!({}))
        .function("late", json!({}));
    let up = project.up().await;
    let function = up.pid_of("api").await;
    assert_eq!(
        up.post("/data/sets?id=key")
            .body("kept")
            .send()
            .await
            .status,
        200
    );
    for _ in 0..3 {
        let node = up.children("local-node");
        kill(node[0]);
        until_gone(&node).await;
        assert_eq!(up.pid_of("api").await, function);
    }
    assert_eq!(up.get("/data/sets/key").send().await.text(), "kept");
    up.describe("late").await;
}

#[tokio::test]
async fn ctrl_c_lets_open_calls_finish_before_it_stops_functions() {
    let project = Project::new().function("api", json!({}));
    let mut up = project.up().await;
    let family = family(&project, &up).await;
    let held = up.get("/function/api/hold").open().await;
    // A terminal signals the whole group.
    kill_process_group(pid(up.process.id()), Signal::INT).unwrap();
    up.until_refused("api").await;
    project.touch("api/release");
    assert_eq!(held.finish().await.text(), "firstlast");
    assert_eq!(up.process.exit().await.code(), Some(0));
    assert!(!family.into_iter().any(is_alive));
}

#[tokio::test]
async fn a_second_ctrl_c_does_not_wait_for_open_calls() {
    let mut project = Project::new().function("api", json!({}));
    project.manifest["settings"]["SlimGate__ShutdownTimeoutSeconds"] = 600.into();
    let mut up = project.up().await;
    let family = family(&project, &up).await;
    let _held = up.get("/function/api/hold").open().await;
    up.process.signal(Signal::INT);
    up.process.line("Stopping").await;
    up.process.signal(Signal::INT);
    up.process.exit().await;
    until_gone(&family).await;
}

#[tokio::test]
async fn a_state_folder_has_one_supervisor_and_one_project() {
    let mut project = Project::new();
    let mut up = project.up().await;
    let second = run(&mut project.command(&["local", "up"])).await;
    assert_eq!(second.code, Some(2));
    assert!(
        second.stderr.contains("in use by another slimgate"),
        "{second:?}"
    );
    up.process.signal(Signal::TERM);
    assert_eq!(up.process.exit().await.code(), Some(0));

    project.manifest["name"] = "other".into();
    project.manifest["state"]["directory"] = ".slimfaas/test".into();
    let other = run(&mut project.command(&["local", "up"])).await;
    assert_eq!(other.code, Some(2));
    assert!(
        other.stderr.contains("belongs to the project \"test\""),
        "{other:?}"
    );
}

#[tokio::test]
async fn ephemeral_state_is_deleted_at_exit_or_after_a_kill_by_the_next_run() {
    let mut project = Project::new();
    project.manifest["state"]["mode"] = "ephemeral".into();
    let folders = || fs::read_dir(project.path("tmp")).unwrap().count();
    for (signal, left) in [(Signal::KILL, 1), (Signal::TERM, 0)] {
        let mut up = project.up().await;
        up.get("/data/sets/key").send().await.refusal(404);
        assert_eq!(
            up.post("/data/sets?id=key").body("x").send().await.status,
            200
        );
        assert_eq!(run(&mut project.command(&["token"])).await.code, Some(0));
        assert_eq!(folders(), 1);
        up.process.signal(signal);
        up.process.exit().await;
        assert_eq!(folders(), left);
    }
    assert!(!project.path(".slimfaas").exists());
}

#[tokio::test]
async fn a_node_that_cannot_start_ends_the_run() {
    let project = Project::new();
    fs::create_dir_all(project.path(".slimfaas/test")).unwrap();
    project.touch(".slimfaas/test/data");
    let up = run(&mut project.command(&["local", "up"])).await;
    assert_eq!(up.code, Some(1));
    assert!(up.stderr.contains("the node cannot start"), "{up:?}");
    assert!(up.stdout.contains("data/slimfaas-0"), "{up:?}");
}

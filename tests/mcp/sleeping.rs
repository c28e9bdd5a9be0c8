//! Tools of functions that sleep.

use serde_json::{Value, json};

use super::api::{self, TOOLS};
use super::caller::Mcp;
use crate::local::nodes;
use crate::local::project::{IDLE, Project};
use crate::real_clients::python;
use crate::support::{Gateway, Process, Signal, eventually, run};

fn entry(annotation: &str, path: &str) -> Value {
    json!({ "command": api::command(), "annotations": { annotation: path, IDLE: 1 } })
}

fn pets() -> Value {
    entry("SlimGate/OpenApi", "/openapi.json")
}

#[tokio::test]
async fn one_wake_gives_every_node_the_document_and_only_a_call_wakes_again() {
    let project = nodes::project().function("pets", pets());
    let (up, nodes) = nodes::start(&project).await;
    assert_eq!(Mcp::new(&nodes[0], "/mcp/pets").names().await, TOOLS);
    up.until_size("pets", (0, 0)).await;
    for node in &nodes {
        let mcp = Mcp::new(node, "/mcp/pets");
        assert_eq!(mcp.names().await, TOOLS);
        mcp.failure("getPet", json!({ "id": "no number" })).await;
        assert!(mcp.lacks("none").await);
    }
    assert_eq!(up.size("pets").await, (0, 0));
    assert_eq!(project.noted("pets/started").len(), 1);
    Mcp::new(&nodes[2], "/mcp/pets")
        .call("purge", json!({}))
        .await;
    assert_eq!(project.noted("pets/started").len(), 2);
    assert_eq!(project.noted("pets/fetched").len(), 1);
}

#[tokio::test]
async fn a_restart_keeps_the_document_and_a_new_revision_does_not() {
    let mut project = Project::new().function("pets", pets());
    for (edition, fetches) in [("1", 1), ("1", 1), ("2", 2)] {
        project.manifest["functions"]["pets"]["environment"] = json!({ "EDITION": edition });
        let mut up = project.up().await;
        assert_eq!(Mcp::new(&up, "/mcp/pets").names().await, TOOLS);
        assert_eq!(project.noted("pets/fetched").len(), fetches);
        up.process.signal(Signal::TERM);
        up.process.exit().await;
    }
}

#[tokio::test]
async fn a_caller_that_leaves_a_cold_start_or_a_call_lets_the_function_sleep() {
    let mut gated = pets();
    gated["environment"] = json!({ "GATED": 1 });
    let project = Project::new().function("pets", gated);
    project.touch("pets/gate");
    let up = project.up().await;
    let hang = || {
        let mcp = Mcp::new(&up, "/mcp/pets");
        tokio::spawn(async move { mcp.try_call("hang", json!({})).await })
    };
    let caller = hang();
    project.until_noted("pets/call-began", 1).await;
    caller.abort();
    project.until_noted("pets/call-ended", 1).await;
    up.until_size("pets", (0, 0)).await;

    std::fs::remove_file(project.path("pets/gate")).unwrap();
    let caller = hang();
    project.until_noted("pets/started", 2).await;
    caller.abort();
    let is_left = async || up.metric("slimgate_function_open_calls", &[]).await == 0.0;
    eventually("no call is open", is_left).await;
    project.touch("pets/gate");
    up.until_size("pets", (0, 0)).await;
    assert_eq!(project.noted("pets/call-began").len(), 1);
}

#[tokio::test]
async fn a_second_combined_list_of_forty_sleeping_servers_wakes_none() {
    let servers = (0..40).map(|it| (format!("server{it}"), entry("SlimGate/Mcp", "/rpc")));
    let all: Vec<_> = servers
        .chain((0..4).map(|it| (format!("api{it}"), pets())))
        .collect();
    let mut project = (all.iter()).fold(Project::new(), |project, (name, entry)| {
        project.function(name, entry.clone())
    });
    let more = crate::support::Ports::reserve_many();
    project.manifest["processPorts"] = json!({ "from": more.first, "to": more.last });
    let up = project.up().await;
    let (mcp, count) = (Mcp::new(&up, "/mcp"), 40 * 2 + 4 * TOOLS.len());
    eventually("every list is known", async || {
        mcp.names().await.len() == count
    })
    .await;
    for (name, _) in &all {
        up.until_size(name, (0, 0)).await;
    }
    let starts = || {
        Vec::from_iter(
            all.iter()
                .map(|it| project.noted(&format!("{}/started", it.0))),
        )
    };
    let before = starts();
    assert_eq!(mcp.names().await.len(), count);
    assert_eq!(
        up.metric("slimfaas_autoscaler_current_replicas", &[]).await,
        0.0
    );
    assert_eq!(starts(), before);
    mcp.call("server7_echo", json!({})).await;
    assert_eq!(starts().concat().len(), before.concat().len() + 1);
}

#[tokio::test]
#[ignore = "needs python3 with mcp and fastapi"]
async fn the_official_client_uses_a_fastapi_apps_tools_in_both_modes() {
    let mut app = Process::spawn(&mut python("fastapi_app.py"));
    let app = crate::support::Function::new("app", app.line("http://127.0.0.1:").await);
    let setup = Gateway::with([app.annotation("SlimGate/OpenApi", "/openapi.json")]);
    let gateway = setup
        .setting("SlimGate__Mcp__StructuredContent", "true")
        .start()
        .await;
    for (mode, revision) in [("auto", "2026-07-28"), ("legacy", "2025-11-25")] {
        for (path, tool) in [
            ("/mcp/app", "items_items__get"),
            ("/mcp", "app_items_items__get"),
        ] {
            let finished =
                run(python("mcp_tools_client.py").args([&gateway.url(path), mode])).await;
            let seen: Value = serde_json::from_str(&finished.stdout).expect(&finished.stderr);
            assert_eq!(seen, json!([revision, tool, { "items": [0, 1] }, true]));
        }
    }
}

//! The protocol's own conformance suite, client and server, on three nodes.

use std::process::Command;

use serde_json::{Value, json};

use super::stdio;
use crate::local::nodes;
use crate::local::project::IDLE;
use crate::real_clients::python;
use crate::support::{Process, run};

/// The official server, on HTTP or behind the stdio bridge.
fn fixture(is_stdio: bool, idle_seconds: u32) -> Value {
    let server = python("mcp_server.py");
    let words = std::iter::once(server.get_program()).chain(server.get_args());
    let mut command: Vec<_> = words.map(|it| it.display().to_string()).collect();
    if is_stdio {
        command = stdio::command([command, vec!["--stdio".into()]].concat());
    }
    json!({ "command": command, "annotations": { "SlimGate/Mcp": "/mcp", IDLE: idle_seconds } })
}

#[tokio::test]
#[ignore = "needs Node.js 22 with @modelcontextprotocol/conformance, and python3 with mcp"]
async fn every_required_scenario_of_the_conformance_suite_passes() {
    let project = nodes::project().function("fixture", fixture(false, 600));
    let (up, _) = nodes::start(&project).await;
    up.until_size("fixture", (1, 1)).await;
    for (revision, required) in [("2026-07-28", 37), ("2025-11-25", 30)] {
        let mut suite = Command::new("conformance");
        suite.current_dir(project.path("fixture"));
        suite.args([
            "server",
            "--url",
            &up.url("/mcp/fixture"),
            "--requirements",
            revision,
        ]);
        let mut suite = Process::spawn(&mut suite);
        let status = suite.exit().await;
        let output = suite.stdout();
        let summary = output.split_once("=== SUMMARY ===").unwrap().1;
        // What follows is the scenarios that are not required, which are run too.
        let (all, optional) = summary.split_once("Not scored").unwrap();
        let passed = all
            .lines()
            .filter_map(|it| it.strip_prefix("✓ ")?.split_once(':'));
        let passed = passed.filter(|(name, _)| !optional.contains(&format!(" {name} (")));
        assert!(status.success() && passed.count() >= required, "{summary}");
    }
}

#[tokio::test]
#[ignore = "needs python3 with mcp"]
async fn the_official_client_lists_a_sleeping_server_and_calls_it_across_sleeps() {
    let project = nodes::project()
        .function("http", fixture(false, 1))
        .function("stdio", fixture(true, 1));
    let (mut up, _) = nodes::start(&project).await;
    for name in ["http", "stdio"] {
        up.process.line(&format!("[function/{name}] asleep")).await;
        for (mode, version) in [("auto", "2026-07-28"), ("legacy", "2025-11-25")] {
            let finished = run(python("mcp_sleep_client.py").args([&up.url(""), name, mode])).await;
            assert_eq!(
                finished.stdout.trim(),
                version,
                "{name}: {}",
                finished.stderr
            );
        }
    }
}

//! The dashboard: its route, and its pages in a real browser.
//!
//! Each test with a browser runs one file of `tests/programs/dashboard`, which holds the scenarios.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, kill_process_group};
use serde_json::{Value, json};

use crate::local::project::{IDLE, Project};
use crate::support::{Client, Function, Gateway, Process, Signal, Upstream};

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/gateway/dashboard");
const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/dashboard");
const TOKEN: &str = "the-admin-token";

#[tokio::test]
async fn every_file_is_served_to_outsiders_under_the_policy() {
    let gateway = Gateway::with([]).start().await;
    for entry in fs::read_dir(FILES).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let (path, kind) = match name.rsplit('.').next().unwrap() {
            "html" => ("/?from=a-link".into(), "text/html"),
            "css" => (format!("/dashboard/{name}"), "text/css"),
            "svg" => (format!("/dashboard/{name}"), "image/svg+xml"),
            _ => (format!("/dashboard/{name}"), "text/javascript"),
        };
        let reply = gateway.get(&path).send().await;
        assert_eq!(reply.status, 200, "{name}");
        let content = fs::read_to_string(Path::new(FILES).join(&name)).unwrap();
        assert_eq!(reply.text(), content, "{name}");
        assert!(reply.header("content-type").unwrap().starts_with(kind));
        let policy = reply.header("content-security-policy").unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    }
    for path in ["/dashboard/absent.mjs", "/dashboard/..%2fCargo.toml"] {
        gateway.get(path).send().await.refusal(404);
    }
    gateway.post("/").send().await.refusal(405);
}

#[tokio::test]
async fn a_service_worker_gets_a_wider_scope_only_on_a_host_of_its_own() {
    let app = Upstream::new(async || ([("service-worker-allowed", "/")], "script"));
    let function = Function::new("app", app.url()).annotation("SlimGate/Hosts", "app.test");
    let gateway = Gateway::with([function]).start().await;
    let shared = gateway.get("/function/app/worker.js").send().await;
    assert_eq!(shared.text(), "script");
    assert_eq!(shared.header("service-worker-allowed"), None);
    let own = gateway.get("/js/worker.js").header("host", "app.test");
    assert_eq!(own.send().await.header("service-worker-allowed"), Some("/"));
}

#[tokio::test]
async fn an_async_result_cannot_run_as_a_page() {
    let app = Upstream::new(async || axum::response::Html("<script>alert(1)</script>"));
    let gateway = Gateway::with([Function::new("app", app.url())])
        .start()
        .await;
    let accepted = gateway.post("/async-function/app").send().await;
    let id = accepted.header("slimfaas-element-id").unwrap();
    let path = format!("/async-calls/app/{id}/result?wait=60");
    let result = gateway.get(&path).send().await;
    assert_eq!(result.text(), "<script>alert(1)</script>");
    assert!(
        result
            .header("content-type")
            .unwrap()
            .starts_with("text/html")
    );
    assert!(
        result
            .header("content-security-policy")
            .unwrap()
            .ends_with("sandbox")
    );
}

#[tokio::test]
async fn the_gateway_s_own_origin_may_use_mcp_only_with_the_admin_token() {
    let setup = Gateway::with([]).setting("SlimGate__AdminToken", TOKEN);
    let gateway = setup.start().await;
    for (origin, token, status) in [
        ("https://gate.test", TOKEN, 200),
        ("https://gate.test", "another", 403),
        ("https://other.test", TOKEN, 403),
    ] {
        let list = (gateway.post("/mcp").bearer(token))
            .header("host", "gate.test")
            .header("origin", origin)
            .header("content-type", "application/json")
            .body(r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#);
        assert_eq!(list.send().await.status, status, "{origin} {token}");
    }
}

/// Node.js with its browser, which ends with the test.
struct Scenarios(Process);

impl Drop for Scenarios {
    fn drop(&mut self) {
        let group = Pid::from_raw(self.0.id().try_into().unwrap()).unwrap();
        let _ = kill_process_group(group, Signal::KILL);
    }
}

async fn play(file: &str, gateway: &Client) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("node");
    command
        .args(["--test-reporter=tap", &format!("{PROGRAMS}/{file}")])
        .envs([("GATEWAY", gateway.url("")), ("TOKEN", TOKEN.into())])
        .envs([("HOME", folder.path()), ("TMPDIR", folder.path())]);
    let mut scenarios = Scenarios(Process::spawn(command.process_group(0)));
    // One wait for each scenario, so that the bound on a wait is not one on the whole file.
    let source = fs::read_to_string(Path::new(PROGRAMS).join(file)).unwrap();
    let count = source.lines().filter(|it| it.starts_with("test(")).count();
    assert!(count > 0);
    for number in 1..=count {
        let outcome = scenarios.0.line(&format!("ok {number} - ")).await;
        assert!(outcome.starts_with("ok"), "{outcome}");
    }
    assert!(scenarios.0.exit().await.success());
}

fn project() -> Project {
    let function = |annotations: Value| {
        let command = ["node".into(), format!("{PROGRAMS}/function.mjs")];
        json!({ "command": command, "annotations": annotations })
    };
    let scale = json!({ "ReplicaMax": 2, "Triggers": [
        { "MetricName": "open", "Query": "slimgate_function_open_sync_calls", "Threshold": 10 },
    ]});
    let shop = json!({
        "SlimFaas/DependsOn": "vault",
        "SlimFaas/Scale": scale.to_string(),
        "SlimGate/OpenApi": "/openapi.json",
    });
    let vault = json!({ "SlimFaas/DefaultVisibility": "Private", "SlimGate/OpenApi": "/absent" });
    let mut project = Project::new()
        .function("napper", function(json!({ IDLE: 1 })))
        .function("shop", function(shop))
        .function("vault", function(vault));
    project.manifest["settings"]["SlimGate__AdminToken"] = TOKEN.into();
    project.manifest["settings"]["SlimFaas__StatusStream__StateIntervalMilliseconds"] = 200.into();
    project
}

#[tokio::test]
#[ignore = "needs node, playwright-core and chromium"]
async fn an_operator_uses_every_page() {
    let mut project = project();
    let schedules = r#"[{"Schedule":"0 3 1 1 *"}]"#;
    project.manifest["jobs"]["report"] = json!({
        "command": ["echo", "report for"],
        "annotations": { "SlimFaas/Job": true, "SlimFaas/Schedules": schedules },
    });
    project.manifest["jobs"]["slow"] =
        json!({ "command": ["sleep", "600"], "annotations": { "SlimFaas/Job": true } });
    play("pages.mjs", &*project.up().await).await;
}

#[tokio::test]
#[ignore = "needs node, playwright-core and chromium"]
async fn what_is_private_stays_so_in_a_browser() {
    play("access.mjs", &*project().up().await).await;
}

#[tokio::test]
#[ignore = "needs node, playwright-core and chromium"]
async fn a_thousand_functions_are_paged_and_searched() {
    let app = Upstream::echo();
    let functions = (0..1000).map(|it| Function::new(&format!("app-{it:03}"), app.url()));
    play("crowd.mjs", &*Gateway::with(functions).start().await).await;
}

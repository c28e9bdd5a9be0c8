//! How a replica is started, probed and restarted.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use super::function;
use super::project::{IDLE, Project, Running, is_alive, kill, until_gone};
use super::waking::{drowsy, outlast_idle_timeout};
use crate::support::{Upstream, eventually, wait_for};

fn always_on(mut keys: Value) -> Value {
    keys["annotations"]["SlimFaas/ReplicasMin"] = 1.into();
    keys
}

#[tokio::test]
async fn a_replica_gets_the_lowest_free_port_its_placeholders_and_its_variables() {
    let mut command = function::command();
    command.push("{replica}:{port}".into());
    let environment = json!({ "URL": "http://x:{port}/{replica}", "PORT": 1, "DEBUG": true });
    let project = Project::new().function(
        "api",
        json!({ "command": command, "environment": environment }),
    );
    let _busy = TcpListener::bind((Ipv4Addr::LOCALHOST, project.ports.first + 2)).unwrap();
    let port = (project.ports.first + 3).to_string();
    let mut up = project.up().await;

    let seen = up.describe("api").await;
    assert_eq!(seen["arguments"][4], format!("0:{port}"));
    assert_eq!(
        seen["folder"],
        json!(project.path("api").canonicalize().unwrap())
    );
    for (name, value) in [
        ("URL", &*format!("http://x:{port}/0")),
        ("DEBUG", "true"),
        ("PORT", &port),
        ("SLIMFAAS_PORT", &port),
        ("SLIMFAAS_REPLICA_INDEX", "0"),
        ("ASPNETCORE_URLS", &format!("http://127.0.0.1:{port}")),
        ("PWD", seen["folder"].as_str().unwrap()),
        ("TMPDIR", project.path("tmp").to_str().unwrap()),
    ] {
        assert_eq!(seen["environment"][name], value, "{name}");
    }
    up.process
        .line(&format!("[function/api/0] starting on 127.0.0.1:{port}"))
        .await;
}

#[tokio::test]
async fn a_crashed_replica_comes_back_on_its_port() {
    let project = Project::new().function("api", json!({}));
    let mut up = project.up().await;
    let before = up.describe("api").await;
    kill(up.pid_of("api").await);
    up.process
        .line("[function/api/0] ProcessExited: signal: 9")
        .await;
    let after = up.describe("api").await;
    assert_ne!(after["pid"], before["pid"]);
    assert_eq!(after["environment"]["PORT"], before["environment"]["PORT"]);
}

#[tokio::test]
async fn a_command_that_cannot_run_is_named_and_its_calls_are_refused() {
    let annotations = json!({ "SlimFaas/Configuration": r#"{"DefaultSync":{"HttpTimeout":1}}"# });
    let keys = json!({ "command": ["./missing"], "annotations": annotations });
    let project = Project::new().function("api", keys);
    let mut up = project.up().await;
    up.get("/function/api/").send().await.refusal(503);
    up.process
        .line("ProcessStartFailed: cannot run ./missing: No such file")
        .await;
}

#[tokio::test]
async fn a_program_that_only_seems_to_be_missing_is_explained() {
    let project = Project::new()
        .function("joined", always_on(json!({ "command": ["sh run.sh"] })))
        .function("crlf", always_on(json!({ "command": ["./run.sh"] })));
    let script = project.path("crlf/run.sh");
    fs::write(&script, "#!/bin/sh\r\n").unwrap();
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    let mut up = project.up().await;
    for (function, hint) in [("joined", "an item of its own"), ("crlf", "#! line")] {
        let line = up.process.line(hint).await;
        assert!(
            line.starts_with(&format!("[function/{function}/0]")),
            "{line}"
        );
    }
}

#[tokio::test]
async fn a_slow_start_is_explained_and_goes_on() {
    let gated = always_on(json!({ "environment": { "GATED": 1 } }));
    let project = Project::new().function("api", gated);
    let mut up = project.up().await;
    up.process
        .line("[function/api/0] not ready: nothing listens on 127.0.0.1:")
        .await;
    project.touch("api/gate");
    assert_eq!([up.pid_of("api").await], project.noted("api/started")[..]);
}

#[tokio::test]
async fn a_failed_probe_unroutes_a_replica_and_never_kills_one_that_was_ready() {
    let health = json!({ "path": "/ready/{replica}", "startupTimeoutSeconds": 2 });
    let project = Project::new()
        .function("api", always_on(json!({ "health": health })))
        .function("clock", drowsy());
    let mut up = project.up().await;
    up.until_size("api", (1, 1)).await;
    let pid = up.pid_of("api").await;
    project.touch("api/sick");
    up.until_size("api", (0, 1)).await;
    up.process.line("not ready: GET /ready/0: 503").await;
    // Its probes then fail later than the startup timeout.
    outlast_idle_timeout(&up).await;
    outlast_idle_timeout(&up).await;
    fs::remove_file(project.path("api/sick")).unwrap();
    assert_eq!(up.pid_of("api").await, pid);
}

#[tokio::test]
async fn a_health_key_asks_for_success_in_time() {
    let health = json!({ "path": "/absent", "startupTimeoutSeconds": 1 });
    let project = Project::new().function("api", always_on(json!({ "health": health })));
    let mut up = project.up().await;
    up.process
        .line("ReadinessTimeout: not ready after 1 s: GET /absent: 404")
        .await;
    let started = project.until_noted("api/started", 2).await;
    assert!(!is_alive(started[0]));
    assert_eq!(up.size("api").await, (0, 1));
}

#[tokio::test]
async fn a_server_that_speaks_only_http2_becomes_ready() {
    let (environment, health) = (json!({ "HTTP2_ONLY": 1 }), json!({ "path": "/ready" }));
    let declared = json!({
        "environment": environment,
        "health": health,
        "annotations": { "SlimGate/Protocol": "http2" },
    });
    let project = Project::new()
        .function("bare", always_on(json!({ "environment": environment })))
        .function(
            "probed",
            always_on(json!({ "environment": environment, "health": health })),
        )
        .function("declared", declared);
    let up = project.up().await;
    up.describe("declared").await;
    up.until_size("bare", (1, 1)).await;
    up.until_size("probed", (1, 1)).await;
    project.touch("probed/sick");
    up.until_size("probed", (0, 1)).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn another_programs_listener_is_a_replica_only_where_that_is_allowed() {
    for allowed in [false, true] {
        let health = json!({ "path": "/ready", "allowForeignListener": allowed });
        let project = Project::new().function(
            "api",
            json!({ "environment": { "GATED": 1 }, "health": health }),
        );
        let mut up = project.up().await;
        let call = tokio::spawn(up.post("/function/api/echo").body("ours").send());
        project.until_noted("api/started", 1).await;
        let address = (Ipv4Addr::LOCALHOST, project.ports.first + 2);
        let listener = tokio::net::TcpListener::bind(address).await.unwrap();
        let stranger = axum::Router::new().fallback(async || "theirs");
        let stranger = tokio::spawn(axum::serve(listener, stranger).into_future());
        if !allowed {
            up.process.line("PortTaken").await;
            project.touch("api/gate");
        }
        assert_eq!(
            call.await.unwrap().text(),
            if allowed { "theirs" } else { "ours" }
        );
        stranger.abort();
    }
}

#[tokio::test]
async fn a_full_pool_is_reported_until_a_port_is_free() {
    let mut project = Project::new().function("api", always_on(json!({})));
    project.manifest["processPorts"]["from"] = project.ports.last.into();
    let busy = TcpListener::bind((Ipv4Addr::LOCALHOST, project.ports.last)).unwrap();
    let mut up = project.up().await;
    up.process.line("PortRangeExhausted").await;
    drop(busy);
    up.describe("api").await;
}

#[tokio::test]
async fn a_function_with_urls_is_served_as_it_is() {
    let upstream = Upstream::new(async || "fixed");
    let mut project = Project::new();
    project.manifest["functions"]["api"] = json!({ "urls": [upstream.url()] });
    let up = project.up().await;
    assert_eq!(up.size("api").await.0, 1);
    assert_eq!(up.get("/function/api").send().await.text(), "fixed");
    assert_eq!(upstream.seen().len(), 1);
}

#[tokio::test]
async fn a_low_limit_on_open_files_binds_functions_and_not_the_supervisor() {
    let annotations = json!({ "SlimFaas/ReplicasMin": 8 });
    let project = Project::new().function("api", json!({ "annotations": annotations }));
    let slimgate = project.command(&["local", "up"]);
    let mut limited = Command::new("/bin/sh");
    limited
        .args(["-c", r#"ulimit -Sn 24 && exec "$0" "$@""#])
        .arg(slimgate.get_program())
        .args(slimgate.get_args())
        .current_dir(project.path(""))
        .env_clear();
    let up = Running::start(&mut limited).await;
    up.until_size("api", (8, 8)).await;
    assert_eq!(up.describe("api").await["openFiles"], 24);
}

#[tokio::test]
async fn a_stopped_replicas_port_returns_to_the_pool_and_each_replica_has_its_index() {
    let own_urls = json!({ "ASPNETCORE_URLS": "http://[::1]:{port}" });
    let pair = json!({ "annotations": { "SlimFaas/ReplicasAtStart": 2 }, "environment": own_urls });
    let project = Project::new()
        .function("brief", json!({ "annotations": { IDLE: 1 } }))
        .function("pair", pair);
    let up = project.up().await;
    until_gone(&[up.pid_of("brief").await]).await;
    let first = (project.ports.first + 2).to_string();
    eventually("it has its port again", async || {
        let seen = up.describe("brief").await;
        until_gone(&[seen["pid"].as_u64().unwrap() as u32]).await;
        seen["environment"]["PORT"] == first
    })
    .await;
    for index in ["0", "1"] {
        let seen = wait_for("that replica answers", async || {
            let seen = up.describe("pair").await["environment"].take();
            (seen["SLIMFAAS_REPLICA_INDEX"] == index).then_some(seen)
        })
        .await;
        let port = seen["PORT"].as_str().unwrap();
        assert_eq!(seen["ASPNETCORE_URLS"], format!("http://[::1]:{port}"));
    }
}

#[tokio::test]
async fn being_ready_starts_the_pauses_over() {
    let project =
        Project::new().function("api", always_on(json!({ "environment": { "EXIT": 1 } })));
    let mut up = project.up().await;
    up.process.line("exit status: 1; next try in 2 s").await;
    project.touch("api/mended");
    up.until_size("api", (1, 1)).await;
    kill(up.pid_of("api").await);
    up.process.line("(SIGKILL); next try in 1 s").await;
}

#[tokio::test]
async fn a_probe_or_a_hook_that_hangs_holds_up_no_other_function() {
    let stuck = json!({ "path": "/stuck", "timeoutSeconds": 600 });
    let project = Project::new()
        .function("probed", always_on(json!({ "health": stuck })))
        .function(
            "hooked",
            json!({ "shutdown": stuck, "annotations": { IDLE: 1 } }),
        )
        .function("other", json!({}));
    let up = project.up().await;
    let stopping = up.pid_of("hooked").await;
    project.until_noted("probed/call-began", 1).await;
    project.until_noted("hooked/call-began", 1).await;
    up.describe("other").await;
    assert_ne!(up.pid_of("hooked").await, stopping);
}

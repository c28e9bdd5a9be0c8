//! The entries of `processes`, and the functions that depend on them.

use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::symlink;

use serde_json::json;

use super::function;
use super::project::{DEPENDS_ON, Project, is_alive, kill, until_gone};
use crate::support::{Client, Signal, eventually, run};

#[tokio::test]
async fn a_process_gets_its_port_and_every_command_can_find_it() {
    let project = Project::new();
    let (fixed, auto) = (project.ports.first + 2, project.ports.first + 3);
    let mut command = function::command();
    command.push("{entrypoint} {processes.auto.port} {port}".into());
    let environment = json!({ "PEERS": "{entrypoint} {processes.fixed.port}", "PORT": 1 });
    // Gated, it never listens, so only the pool keeps its port from the others.
    let project = project
        .process(
            "auto",
            json!({ "port": "auto", "command": command, "environment": environment }),
        )
        .process(
            "fixed",
            json!({ "port": fixed, "environment": { "GATED": 1 } }),
        )
        .function(
            "api",
            json!({ "command": command, "environment": environment }),
        );
    let mut up = project.up().await;
    let process = Client::new((Ipv4Addr::LOCALHOST, auto).into());
    eventually("the process listens", async || {
        process.socket().await.is_ok()
    })
    .await;

    let entrypoint = up.url("");
    let seen = [
        process.get("/").send().await.json(),
        up.describe("api").await,
    ];
    for (seen, port) in seen.iter().zip([auto, auto + 1]) {
        assert_eq!(seen["arguments"][4], format!("{entrypoint} {auto} {port}"));
        assert_eq!(
            seen["environment"]["PEERS"],
            format!("{entrypoint} {fixed}")
        );
        assert_eq!(seen["environment"]["PORT"], port.to_string());
    }
    let line = format!("[process/fixed] starting on 127.0.0.1:{fixed}");
    up.process.line(&line).await;
    up.get("/function/auto/").send().await.refusal(404);
}

#[tokio::test]
async fn a_busy_fixed_port_ends_the_run_before_anything_starts() {
    let project = Project::new();
    let port = project.ports.last;
    let project = project.process("db", json!({ "port": port }));
    let _busy = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
    let up = run(&mut project.command(&["local", "up"])).await;
    assert_eq!((up.code, &*up.stdout), (Some(2), ""));
    assert!(
        up.stderr.contains(&format!("{port} (processes.db.port)")),
        "{up:?}"
    );
}

#[tokio::test]
async fn each_restart_policy_restarts_what_it_should() {
    let cases = [
        ("default", None, 0, true),
        ("always", Some("Always"), 0, true),
        ("failed", Some("onFailure"), 1, true),
        ("done", Some("ONFAILURE"), 0, false),
        ("never", Some("never"), 1, false),
    ];
    let missing = json!({ "command": ["./missing"], "restartPolicy": "onFailure" });
    let mut project = Project::new().process("missing", missing);
    for (name, policy, code, _) in cases {
        let keys = json!({ "restartPolicy": policy, "environment": { "EXIT": code } });
        project = project.process(name, keys);
    }
    let mut up = project.up().await;
    for (name, _, code, restarts) in cases {
        let then = match restarts {
            true => "next try in 2 s",
            false => "its restartPolicy leaves it stopped",
        };
        let line = format!("[process/{name}] ProcessExited: exit status: {code}; {then}");
        up.process.line(&line).await;
    }
    for (name, _, _, restarts) in cases {
        assert_eq!(
            project.noted(&format!("{name}/started")).len() > 1,
            restarts
        );
    }
    up.process.line("(os error 2); next try in 2 s").await;
}

#[tokio::test]
async fn nothing_rises_until_its_process_runs_and_the_death_of_that_stops_nothing() {
    let mut command = function::command();
    let program = std::mem::replace(&mut command[0], "./late".into());
    // It never listens: there is no probe.
    let db = json!({ "command": command, "port": "auto", "environment": { "GATED": 1 } });
    let needs = |least| json!({ "annotations": { DEPENDS_ON: "processes:db", "SlimFaas/ReplicasMin": least } });
    let project = Project::new()
        .process("db", db)
        .function("booted", needs(1))
        .function("called", needs(0))
        .function("later", needs(0));
    let mut up = project.up().await;
    let call = tokio::spawn(up.get("/function/called/").send());
    let waits = |name| format!(r#"process to run function="{name}" dependency="processes:db""#);
    for name in ["booted", "called"] {
        up.process.line(&waits(name)).await;
        assert_eq!(up.size(name).await, (0, 0));
    }

    symlink(program, project.path("db/late")).unwrap();
    assert_eq!(call.await.unwrap().status, 200);
    let booted = up.pid_of("booted").await;

    let db = project.until_noted("db/started", 1).await;
    std::fs::remove_file(project.path("db/late")).unwrap();
    kill(db[0]);
    up.process
        .line("[process/db] ProcessExited: signal: 9")
        .await;
    assert_eq!(up.post("/wake-function/later").send().await.status, 204);
    up.process.line(&waits("later")).await;
    assert_eq!(up.size("later").await, (0, 0));
    assert_eq!(up.size("called").await, (1, 1));
    assert_eq!(up.pid_of("booted").await, booted);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_process_and_its_children_end_with_the_run_however_that_ends() {
    // Under `nohup` a child would inherit an ignored SIGHUP. A handled one starts as the default.
    let _handled = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).unwrap();
    for signals in [
        &[Signal::KILL][..],
        &[Signal::HUP],
        &[Signal::TERM, Signal::INT],
    ] {
        let keys = json!({ "port": "auto", "environment": { "IGNORE_SIGTERM": 1 } });
        let project = Project::new().process("db", keys);
        let mut up = project.up().await;
        let db = Client::new((Ipv4Addr::LOCALHOST, project.ports.first + 2).into());
        eventually("the process listens", async || db.socket().await.is_ok()).await;
        assert_eq!(db.get("/helpers").send().await.status, 200);
        let family = [
            project.until_noted("db/helper", 2).await,
            project.noted("db/started"),
        ]
        .concat();
        assert!(family.iter().copied().all(is_alive));
        signals.iter().for_each(|&signal| up.process.signal(signal));
        up.process.exit().await;
        until_gone(&family).await;
    }
}

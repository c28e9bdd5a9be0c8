//! `status`, `wake`, `explain` and sync calls.

use std::fs;

use http::StatusCode;
use serde_json::json;

use super::{Admin, gateway, noise, row};
use crate::auth::Issuer;
use crate::calls::App;
use crate::local::project::Project;
use crate::support::{ClosedPort, Function, Process, TOKEN, Upstream, eventually, run};

#[tokio::test]
async fn a_function_is_shown_woken_and_explained() {
    let scale = r#"{"Triggers":[{"MetricName":"busy","Query":"slimgate_function_open_sync_calls","Threshold":7}]}"#;
    let project = Project::new()
        .function("api", json!({ "annotations": { "SlimFaas/Scale": scale } }))
        .function("broken", json!({ "command": ["./absent"] }));
    let up = project.up().await;
    let admin = Admin::of(&up);
    let table = admin.output("status").await;
    assert_eq!(row(&table, "api"), ["api", "asleep", "0/0", "Public", "-"]);
    assert_eq!(
        admin.json("status").await,
        up.get("/status-functions").send().await.json()
    );
    admin.run("explain api").await.ended(0, "api is asleep");

    let woken = admin.output("wake api --wait").await;
    assert_eq!(row(&woken, "api")[1..3], ["awake", "1/1"]);
    assert!(!woken.contains("broken"), "{woken}");
    assert_eq!(admin.json("status api").await["NumberReady"], 1);
    let why = admin.output("explain api").await;
    assert!(why.starts_with("api is awake: it has 1 of 1 "), "{why}");
    assert_eq!(row(&why, "busy  ")[2], "7.0");
    assert_eq!(row(&why, "0 -> 1")[4], "called");
    assert_eq!(admin.json("explain api").await["replicas"]["ready"], 1);

    admin.run("wake --all").await.ended(0, "Waking every");
    let fails = async || admin.output("status broken").await.contains(" failing ");
    eventually("its start fails", fails).await;
    for line in ["status", "explain broken"] {
        admin.run(line).await.ended(0, "cannot run ./absent");
    }
    let outside = up
        .at("127.0.0.2")
        .get("/status-function/broken")
        .send()
        .await;
    assert!(!outside.text().contains("absent"), "{outside:?}");
    let mut waiting = Process::spawn(&mut admin.command("wake broken --wait"));
    waiting.line("broken is failing to start: ").await;
    let late = admin.run("wake broken --wait --timeout 200ms").await;
    late.ended(1, "broken is not ready");
}

#[tokio::test]
async fn what_is_absent_is_told_from_what_needs_the_token() {
    let echo = Upstream::echo();
    let private =
        Function::new("inner", echo.url()).annotation("SlimFaas/DefaultVisibility", "Private");
    let gateway = gateway([private]).await;
    let admin = Admin::of(&gateway);
    for command in ["status", "wake", "call", "call --async", "explain", "calls"] {
        let absent = admin.run(&format!("{command} absent")).await;
        absent.ended(1, "there is no ");
        let hidden = admin.as_outsider(&format!("{command} inner")).await;
        hidden.ended(1, "give --token");
        assert_eq!(absent.stdout + &hidden.stdout, "", "{command}");
        admin.output(&format!("{command} inner")).await;
        admin
            .run(&format!("{command} a/../b"))
            .await
            .ended(2, "cannot name");
    }
    for (line, code) in [
        ("status", 0),
        ("jobs", 0),
        ("wake --all", 0),
        ("call inner", 1),
        ("data", 1),
    ] {
        let wrong = admin.run(&format!("{line} --token wrong")).await;
        wrong.ended(code, "the token is not the admin token of 127.0.0.1:");
        assert_eq!(admin.run(line).await.stderr, "", "{line}");
    }
    let closed = ClosedPort::new();
    let unreachable = Admin::at(closed.url()).run("status").await;
    unreachable.ended(1, "cannot reach 127.0.0.1:");
}

#[tokio::test]
async fn a_functions_token_serves_a_whole_wait_and_goes_beside_the_admin_token() {
    let (echo, issuer) = (Upstream::echo(), Issuer::new());
    let rule = issuer.rule(json!({}));
    let guarded = |name| Function::new(name, echo.url()).annotation("SlimGate/Auth", &rule);
    let private = guarded("inner").annotation("SlimFaas/DefaultVisibility", "Private");
    let gateway = gateway([guarded("outer"), private, Function::new("open", echo.url())]).await;
    let (admin, token) = (Admin::of(&gateway), issuer.token(json!({})));
    let mut call = admin.command("call outer -d tea --wait -H");
    call.arg(format!("Authorization: Bearer {token}"));
    run(call.env_remove("SLIMGATE_TOKEN")).await.ended(0, "tea");
    for line in ["call inner -d inner", "wake inner", "wake --all --wait"] {
        admin.run(line).await.ended(1, "401");
        let both = format!("--token {TOKEN} {line} --token {token}");
        admin.run(&both).await.ended(0, "inner");
    }
}

#[tokio::test]
async fn a_function_that_cannot_be_woken_keeps_no_other_asleep() {
    let project = Project::new().function("api", json!({}));
    let up = project.up().await;
    let admin = Admin::of(&up);
    let partly = admin.run("wake absent gone api").await;
    partly.ended(1, "2 failed; the first: cannot wake absent: there is no");
    let is_awake = async || admin.output("status api").await.contains(" awake ");
    eventually("it wakes", is_awake).await;
}

#[tokio::test]
async fn the_common_options_stand_anywhere() {
    let gateway = gateway([]).await;
    // The option must win over the variable.
    let (closed, url) = (ClosedPort::new(), gateway.url(""));
    let admin = Admin::at(closed.url());
    for line in [
        format!("--url {url} --token {TOKEN} --json data list"),
        format!("--url={url} data --token={TOKEN} list --json"),
        format!("data --json --url {url} list --token {TOKEN}"),
        format!("--json data list --url {url} --token {TOKEN}"),
    ] {
        let listed = admin.as_outsider(&line).await;
        assert_eq!((listed.code, &*listed.stdout), (Some(0), "[]\n"), "{line}");
    }
    admin
        .run(&format!("--url {url} --json cluster"))
        .await
        .ended(0, "\"members\"");
    admin.run("--json local validate").await.ended(2, "--json");
    admin.run("--url").await.ended(2, "--url");
}

#[tokio::test]
async fn a_call_carries_what_was_typed() {
    let echo = Upstream::echo();
    let gateway = gateway([Function::new("echo", echo.url())]).await;
    let admin = Admin::of(&gateway);
    for (line, method, target, kind, body) in [
        ("call echo", "GET", "/", None, ""),
        ("call echo ?a=1", "GET", "/?a=1", None, ""),
        (
            "call echo a%2Fb/é?q=<#> -X delete",
            "DELETE",
            "/a%2Fb/%C3%A9?q=%3C%23%3E",
            None,
            "",
        ),
        ("call echo /x -d -5", "POST", "/x", None, "-5"),
        (
            "call echo -d [1] -X PUT",
            "PUT",
            "/",
            Some("application/json"),
            "[1]",
        ),
        (
            "call echo -d {} -H Content-Type:a/b",
            "POST",
            "/",
            Some("a/b"),
            "{}",
        ),
    ] {
        assert_eq!(admin.output(line).await, body);
        let seen = echo.last();
        assert_eq!(
            (seen.method.as_str(), &*seen.uri.to_string()),
            (method, target)
        );
        assert_eq!(echo.header("content-type").as_deref(), kind, "{line}");
        assert_eq!(echo.header("authorization"), None);
    }
    let mut unset = admin.command("call echo");
    run(unset.env("SLIMGATE_TOKEN", "")).await.ended(0, "");
    assert_eq!(echo.header("authorization"), None);
    let mut both = admin.command("call echo -H");
    run(both.arg("Authorization: Bearer own"))
        .await
        .ended(0, "");
    assert_eq!(echo.header("authorization").unwrap(), "Bearer own");

    let bad = admin.run("call echo -H a-secret").await;
    bad.ended(2, "--header takes");
    assert!(!bad.stderr.contains("a-secret"));
    admin
        .run("call echo -d @absent")
        .await
        .ended(2, "cannot read absent");
    let calls = echo.seen().len();
    for (line, cause) in [
        ("call echo -o absent/out", "No such file"),
        ("call echo -o .", "directory"),
        ("call echo --async -o out", "add --wait"),
    ] {
        admin.run(line).await.ended(2, cause);
    }
    assert_eq!(echo.seen().len(), calls);
    admin.run("call echo --delay 1").await.ended(2, "--async");
    admin
        .run("call echo --timeout soon")
        .await
        .ended(2, "such as 500ms");
}

#[tokio::test]
async fn bodies_pass_byte_for_byte_and_only_a_long_pipe_is_chunked() {
    let echo = Upstream::echo();
    let gateway = gateway([Function::new("echo", echo.url())]).await;
    let (admin, long) = (Admin::of(&gateway), noise(3 << 20));
    for (body, length) in [(&long[..1000], Some("1000")), (&long[..], None)] {
        let answer = admin.piped("call echo -d @-", body).await;
        assert!(answer.status.success() && answer.stdout == body);
        assert_eq!(echo.header("content-length").as_deref(), length);
    }
    fs::write(admin.operator.path("in"), &long).unwrap();
    assert_eq!(admin.output("call echo -d @in -o out").await, "");
    assert!(fs::read(admin.operator.path("out")).unwrap() == long);
    assert_eq!(echo.header("content-length").unwrap(), "3145728");

    let answer = admin
        .piped("call echo -d @- --json", &[0, 0xff, 0x80])
        .await;
    let answer: serde_json::Value = serde_json::from_slice(&answer.stdout).unwrap();
    assert_eq!(answer["bodyBase64"], "AP+A");
}

#[tokio::test]
async fn a_failed_call_exits_with_1_and_keeps_the_output_file() {
    let (app, closed) = (App::new(), ClosedPort::new());
    let problem = [("content-type", "application/problem+json")];
    let sour = Upstream::new(async move || (StatusCode::NOT_FOUND, problem, r#"{"detail":"own"}"#));
    let gateway = gateway([
        app.function("app", 60, &[]),
        Function::new("sour", sour.url()),
        Function::new("dead", closed.url()).impatient(),
    ])
    .await;
    let admin = Admin::of(&gateway);
    fs::write(admin.operator.path("out"), "kept").unwrap();
    let failed = admin.run("call sour -o out").await;
    failed.ended(1, "sour answered 404");
    assert_eq!(failed.stdout, r#"{"detail":"own"}"#);
    assert_eq!(fs::read(admin.operator.path("out")).unwrap(), b"kept");
    admin
        .run("call sour --json")
        .await
        .ended(1, r#"{"status":404,"#);
    admin
        .run("call sour -i")
        .await
        .ended(1, "404 Not Found\ncontent-type: ");

    let refused = admin.run("call dead").await;
    refused.ended(1, "503 Service Unavailable: ");
    refused.ended(1, "See `slimgate explain dead`");
    assert_eq!(refused.stdout, "");
    admin
        .run("call app /hold --timeout 0.2")
        .await
        .ended(1, "gave up after 200ms");
}

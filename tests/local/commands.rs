//! The command line: what each command prints, and what it refuses.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use serde_json::json;

use super::project::{Project, Running};
use crate::support::{Gateway, Signal, run, slimgate};

/// Runs a command that must be refused, and gives its message.
async fn refusal(project: &Project, arguments: &[&str]) -> String {
    let finished = run(&mut project.command(arguments)).await;
    assert_eq!(
        (finished.code, &*finished.stdout),
        (Some(2), ""),
        "{finished:?}"
    );
    finished.stderr
}

#[tokio::test]
async fn version_and_help_name_only_what_users_run() {
    let project = Project::new();
    let version = run(&mut project.command(&["--version"])).await.stdout;
    assert_eq!(
        version.trim(),
        concat!("slimgate ", env!("CARGO_PKG_VERSION"))
    );
    let help = run(&mut project.command(&["--help"])).await.stdout;
    let commands = help.lines().skip_while(|it| *it != "Commands:").skip(1);
    let commands: Vec<_> = commands
        .map_while(|it| it.split_whitespace().next())
        .collect();
    let expected = [
        "demo",
        "local",
        "serve",
        "status",
        "wake",
        "call",
        "explain",
        "calls",
        "jobs",
        "data",
        "token",
        "cluster",
        "backup",
        "restore",
        "import",
        "mcp",
        "completions",
        "help",
    ];
    assert_eq!(commands, expected);
}

#[tokio::test]
async fn every_sample_manifest_is_valid_and_gives_no_warning() {
    let project = Project::new();
    let samples = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("config")).unwrap();
    let samples = samples.map(|it| it.unwrap().path().display().to_string());
    let samples: Vec<_> = samples.filter(|it| it.ends_with(".yaml")).collect();
    assert!(samples.len() >= 2);
    for sample in samples {
        let finished = run(&mut project.command(&["local", "validate", "-f", &sample])).await;
        assert_eq!(
            (finished.code, &*finished.stderr),
            (Some(0), ""),
            "{sample}"
        );
        assert!(
            finished.stdout.contains(" is valid: 1 node, "),
            "{finished:?}"
        );
    }
}

#[tokio::test]
async fn every_error_of_a_manifest_is_reported_with_its_line() {
    let project = Project::new();
    let text =
        "name: a b\nfunctions:\n  api:\n    urls: [nowhere]\n    helth: {}\njobs: {sum: {}}\n";
    fs::write(project.path("bad.yaml"), text).unwrap();
    for command in ["validate", "up"] {
        let errors = refusal(&project, &["local", command, "-f", "bad.yaml"]).await;
        let starts = [
            "1: name ",
            "4: functions.api.urls[0] ",
            "5: functions.api.helth ",
            "6: jobs.sum.command ",
        ];
        assert_eq!(errors.lines().count(), starts.len(), "{errors}");
        for (line, start) in errors.lines().zip(starts) {
            assert!(
                line.starts_with(&format!("slimgate local: bad.yaml:{start}")),
                "{line}"
            );
        }
    }
}

#[tokio::test]
async fn what_cannot_work_is_refused_by_name() {
    let project = Project::new().function("api", json!({}));
    fs::write(project.path("big.yaml"), "#".repeat((8 << 20) + 1)).unwrap();
    fs::write(project.path("latin.yaml"), b"name: caf\xe9").unwrap();
    fs::write(
        project.path("port.yaml"),
        "settings: {SlimGate__Port: many}",
    )
    .unwrap();
    for (arguments, cause) in [
        ("local validate -f absent.yaml", "absent.yaml: No such file"),
        ("local validate -f big.yaml", "over the limit of 8 MiB"),
        ("local validate -f latin.yaml", "UTF-8"),
        ("local validate -f port.yaml", "SlimGate__Port"),
        ("local up -f port.yaml", "\"many\""),
        ("-f port.yaml", "\"many\""),
        ("local up -f port.yaml -f b", "b: No such file"),
        ("local validate --clean", "unexpected argument"),
        ("local up --env-file a", "a: No such file"),
        (
            "serve -f slimfaas.local.yaml",
            "functions.api has a command",
        ),
        ("serve --env-file a", "name one with -f"),
        ("local down", "unrecognized subcommand"),
    ] {
        let message = refusal(&project, &Vec::from_iter(arguments.split(' '))).await;
        assert!(message.contains(cause), "{arguments}: {message}");
    }
}

#[tokio::test]
async fn a_busy_port_is_named_with_the_way_to_change_it() {
    let mut project = Project::new();
    let port = project.ports.first + 1;
    let _busy = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
    project.manifest["settings"] =
        json!({ "SlimGate__Address": "127.0.0.1", "SlimGate__Port": port });
    for (arguments, way) in [
        (&["local", "up"][..], "cluster.nodeHttpPortBase"),
        (&["serve", "-f", "slimfaas.local.yaml"], "SlimGate__Port"),
        (&["demo", "--port", &port.to_string()], "--port"),
    ] {
        let message = refusal(&project, arguments).await;
        assert!(message.contains(&format!("127.0.0.1:{port}")), "{message}");
        assert!(message.contains(way), "{message}");
    }
}

#[tokio::test]
async fn an_annotation_without_effect_is_warned_of() {
    let project = Project::new().function("api", json!({ "annotations": { "SlimFaas/Novel": 1 } }));
    let finished = run(&mut project.command(&["local", "validate"])).await;
    assert_eq!(
        finished.stdout,
        "test is valid: 1 node, 1 function, 0 processes, 0 jobs, 1 setting.\n"
    );
    assert!(
        finished.stderr.contains("SlimFaas/Novel has no effect"),
        "{finished:?}"
    );
}

#[tokio::test]
async fn the_demo_does_what_it_says() {
    let project = Project::new();
    let command = || project.command(&["demo", "--port", "0"]);
    let mut demo = Running::start(&mut command()).await;
    for path in [
        "/function/hello",
        "/status-function/hello",
        "/data/sets/greeting",
    ] {
        demo.process.line(&format!("curl {}", demo.url(path))).await;
    }
    assert_eq!(demo.size("hello").await, (0, 0));
    assert!(
        demo.get("/function/hello")
            .send()
            .await
            .text()
            .starts_with("Hello")
    );
    demo.process.line("[function/hello] awake in ").await;
    demo.process.line("[function/hello] asleep").await;
    assert!(!demo.process.stdout().contains("[node/"));
    assert_eq!(demo.process.stderr(), "");

    assert_eq!(
        demo.post("/data/sets?id=greeting")
            .body("kept")
            .send()
            .await
            .status,
        200
    );
    demo.process.signal(Signal::KILL);
    let demo = Running::start(&mut command()).await;
    assert_eq!(demo.get("/data/sets/greeting").send().await.text(), "kept");

    let token = run(&mut project.command(&["token"])).await.stdout;
    let foreign = || {
        demo.get("/data/sets")
            .header("origin", "https://site.example")
    };
    foreign().send().await.refusal(404);
    assert_eq!(foreign().bearer(token.trim()).send().await.status, 200);
}

#[tokio::test]
async fn token_prints_the_configured_token_or_else_the_minted_one() {
    let gateway = Gateway::with([]).start().await;
    let mut command = slimgate(gateway.folder());
    let none = run(command.arg("token")).await;
    assert_eq!((none.code, &*none.stdout), (Some(1), ""));
    assert!(none.stderr.contains("no token yet"), "{none:?}");

    let minted = run(command.env("SlimData__Directory", "data")).await.stdout;
    gateway.get("/data/sets").send().await.refusal(404);
    assert_eq!(
        gateway
            .get("/data/sets")
            .bearer(minted.trim())
            .send()
            .await
            .status,
        200
    );

    let configured = "a-token-that-was-chosen-by-the-user";
    let printed = run(command.env("SlimGate__AdminToken", configured)).await;
    assert_eq!(printed.stdout, format!("{configured}\n"));
}

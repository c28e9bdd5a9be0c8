//! Settings as a user gives them to the program, and the log as a user reads it.

use std::fs;

use serde_json::Value;

use crate::support::{Function, Gateway, Process, Signal, Upstream, run, wait_for};

#[tokio::test]
async fn each_source_overrides_the_one_before() {
    let token = |source: &str| format!(r#"{{"SlimGate": {{"AdminToken": "{source}"}}}}"#);
    let sources = ["file", "stage", "manifest", "environment"];
    for (last, winner) in sources.into_iter().enumerate() {
        let mut setup = Gateway::with([]).file("appsettings.json", token("file"));
        if last >= 1 {
            setup = setup.setting("ASPNETCORE_ENVIRONMENT", "Test");
            setup = setup.file("appsettings.Test.json", token("stage"));
        }
        if last >= 2 {
            setup = setup.file(
                "manifest.yaml",
                "settings:\n  SlimGate__AdminToken: manifest\n",
            );
        }
        if last >= 3 {
            setup = setup.setting("slimgate:admintoken", "environment");
        }
        let gateway = setup.start().await;
        for source in sources {
            let reply = gateway.get("/data/sets").bearer(source).send().await;
            assert_eq!(
                reply.status,
                if source == winner { 200 } else { 404 },
                "{source} {winner}"
            );
        }
    }
}

#[tokio::test]
async fn a_file_saved_on_windows_takes_effect() {
    let file =
        "\u{feff}{\r\n  // Open to all.\r\n  \"data\": {\"defaultVisibility\": \"public\",},\r\n}";
    let gateway = Gateway::with([])
        .file("appsettings.json", file)
        .start()
        .await;
    assert_eq!(gateway.get("/data/sets").send().await.status, 200);
}

#[tokio::test]
async fn bad_settings_stop_start_up_and_are_all_named() {
    let mut setup = Gateway::with([])
        .file(
            "appsettings.json",
            r#"{"SlimData": {"WalMemoryManagement": "Heap"}}"#,
        )
        .file(
            "manifest.yaml",
            "settings:\n  SlimFaas__Orchestrator: Nomad\n",
        )
        .setting("SlimGate__Port", "80a")
        .setting("SlimGate__AdminToken", "open sesame");
    let finished = run(setup.command()).await;
    assert!(matches!(finished.code, Some(1..)), "{finished:?}");
    for part in [
        "appsettings.json, line 1) is \"Heap\": expected one of PrivateMemory, SharedMemory",
        "manifest.yaml:2) is \"Nomad\"",
        "expected one of Process, Local, Kubernetes, Docker",
        "SlimGate__Port (the environment) is \"80a\": expected a whole number from 0 to 65535",
        "SlimGate__AdminToken (the environment) has a bad value",
    ] {
        assert!(
            finished.stderr.contains(part),
            "{part}\n{}",
            finished.stderr
        );
    }
    assert!(!finished.stderr.contains("sesame"));
}

#[tokio::test]
async fn an_unusable_data_folder_or_cluster_certificate_is_a_bad_setting() {
    let ports = crate::support::Ports::reserve();
    let mut folder = Gateway::with([])
        .file("a-file", "")
        .setting("SlimData__Directory", "a-file/data");
    let mut tls = Gateway::with([])
        .setting("SlimGate__Peers__0", format!("127.0.0.1:{}", ports.first))
        .setting("SlimGate__ClusterPort", ports.first.to_string());
    for part in ["Certificate", "Key", "Authority"] {
        tls = tls.setting(&format!("SlimGate__ClusterTls__{part}"), "absent.pem");
    }
    for (setup, parts) in [
        (&mut folder, ["SlimData__Directory", "a-file"]),
        (&mut tls, ["SlimGate__ClusterTls__", "absent.pem"]),
    ] {
        let finished = run(setup.command()).await;
        assert_eq!(finished.code, Some(2), "{finished:?}");
        assert!(
            parts.iter().all(|part| finished.stderr.contains(part)),
            "{finished:?}"
        );
    }
}

#[tokio::test]
async fn a_file_that_is_not_utf8_is_refused_by_name() {
    let mut setup = Gateway::with([]).file("appsettings.json", b"\xff\xfe{\0}\0");
    let finished = run(setup.command()).await;
    assert!(matches!(finished.code, Some(1..)), "{finished:?}");
    assert!(
        finished.stderr.contains("appsettings.json: not UTF-8"),
        "{finished:?}"
    );
}

#[tokio::test]
async fn a_misspelt_name_is_the_only_warning_of_a_run() {
    let mut gateway = Gateway::with([])
        .setting("SlimGate__Thraeds", "2")
        .setting("SLIMFAAS_PORT", "tcp://10.96.0.7:5000")
        .setting("SlimData__WarmupRounds", "5")
        .start()
        .await;
    gateway.process.signal(Signal::TERM);
    gateway.process.exit().await;

    let log = gateway.process.stderr();
    let lines = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let warnings: Vec<_> = lines.filter(|line| line["level"] != "INFO").collect();
    assert_eq!(warnings.len(), 1, "{log}");
    let message = warnings[0]["message"].as_str().unwrap();
    assert!(
        message.ends_with("did you mean SlimGate__Threads?"),
        "{message}"
    );
}

#[tokio::test]
async fn the_default_log_is_plain_text_on_standard_error() {
    let mut setup = Gateway::with([]);
    let mut process = Process::spawn(setup.command().env_remove("SlimGate__LogFormat"));
    let line = process.line("listening").await;
    assert!(
        line.contains(" INFO ") && line.contains("address=127.0.0.1:"),
        "{line}"
    );
    assert!(process.stderr().contains(&line) && !process.stderr().contains('\u{1b}'));
}

#[tokio::test]
async fn without_a_directory_data_stays_in_the_users_folder() {
    let mut setup = Gateway::with([]).setting("Data__DefaultVisibility", "Public");
    setup.command().env_remove("SlimData__Directory");
    let mut gateway = setup.start().await;
    assert_eq!(
        gateway
            .post("/data/sets?id=kept")
            .body("yes")
            .send()
            .await
            .status,
        200
    );
    gateway.restart(Signal::KILL).await;
    assert_eq!(gateway.get("/data/sets/kept").send().await.text(), "yes");
    let folder = gateway.folder().join(".local/share/slimgate");
    assert!(fs::read_dir(folder).unwrap().next().is_some());
}

#[tokio::test]
async fn calls_are_refused_over_the_cpu_limit_but_probes_are_not() {
    let echo = Upstream::echo();
    let gateway = Gateway::with([Function::new("echo", echo.url())])
        .setting("SlimFaas__RateLimiting__Enabled", "true")
        // So low that any work at all passes it, however many cores there are.
        .setting("SlimFaas__RateLimiting__CpuHighThreshold", "0.000001")
        .setting("SlimFaas__RateLimiting__CpuLowThreshold", "0")
        .setting("SlimFaas__RateLimiting__SampleIntervalMs", "100")
        .setting("SlimFaas__RateLimiting__RetryAfterSeconds", "7")
        .start()
        .await;
    let refused = wait_for("a call is refused", async || {
        Some(gateway.get("/function/echo").send().await).filter(|reply| reply.status != 200)
    })
    .await;
    assert_eq!(
        (refused.status, refused.header("retry-after")),
        (429, Some("7"))
    );
    for path in ["/health", "/metrics", "/ready", "/serving"] {
        assert_eq!(gateway.get(path).send().await.status, 200, "{path}");
    }
}

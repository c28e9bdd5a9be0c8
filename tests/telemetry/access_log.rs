//! The lines on standard output.

use std::process::{Child, Stdio};

use serde_json::{Value, json};

use super::{Collector, exporting, in_trace};
use crate::calls::App;
use crate::support::{Client, Gateway, Ports, Signal, eventually, wait_for};

async fn line(gateway: &mut Gateway, part: &str) -> Value {
    serde_json::from_str(&gateway.process.line(part).await).unwrap()
}

#[tokio::test]
async fn each_request_gives_one_line_with_no_secret() {
    let app = App::new();
    let mut gateway = Gateway::with([app.function("app", 60, &[])])
        .setting("SlimGate__AccessLog", "true")
        .setting("SlimGate__TrustedProxies", "127.0.0.1")
        .start()
        .await;
    let call = gateway.post("/function/app/echo?access_token=hunter2");
    (call.bearer("hunter2").header("cookie", "a=hunter2"))
        .header("user-agent", "a\"b")
        .header("x-request-id", "first")
        .header("x-forwarded-for", "192.0.2.7")
        .body("hunter2")
        .send()
        .await;
    assert_eq!(app.upstream.header("traceparent"), None);
    let mut first = line(&mut gateway, "first").await;
    assert!(first["timestamp"].take().as_str().unwrap().ends_with('Z'));
    assert!(first["duration_ms"].take().as_f64().unwrap() > 0.0);
    let expected = json!({
        "timestamp": null, "duration_ms": null, "status": 200, "bytes": 7, "client": "192.0.2.7",
        "method": "POST", "host": "127.0.0.1", "path": "/function/app/echo", "protocol": "1.1",
        "function": "app", "user_agent": "a\"b", "request_id": "first",
    });
    assert_eq!(first, expected);

    let mut leaver = gateway.wire().await;
    leaver.ask("GET /function/app/hold", &[]).await;
    app.until_called(2).await;
    drop(leaver);
    assert_eq!(line(&mut gateway, "/hold").await["status"], 499);

    gateway.get("/async-calls/app/hunter2/result").send().await;
    gateway.process.signal(Signal::TERM);
    gateway.process.exit().await;
    let last = line(&mut gateway, "/async-calls/app/{id}/result").await;
    assert!(last["refusal"].is_string(), "{last}");
    let all = gateway.process.stdout();
    assert_eq!(all.matches("/function/app").count(), 2);
    assert!(!all.contains("hunter2"), "{all}");
}

#[tokio::test]
async fn the_console_exporter_prints_spans_and_metrics_beside_the_access_log() {
    let collector = Collector::new();
    let mut gateway = exporting(Gateway::with([]), &collector.server.url())
        .setting("OpenTelemetry__EnableConsoleExporter", "true")
        .setting("OTEL_METRIC_EXPORT_INTERVAL", "200")
        .setting("SlimGate__AccessLog", "true")
        .start()
        .await;
    in_trace(gateway.get("/invented"), 1).send().await;
    for part in ["\"span\":\"GET\"", "\"path\":\"/invented\""] {
        let trace = line(&mut gateway, part).await["trace_id"].take();
        assert_eq!(trace, format!("{:032x}", 1));
    }
    line(&mut gateway, "\"slimdata_raft_has_consensus 1\"").await;
    collector.until_trace(1, &["GET"]).await;
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test]
async fn an_output_that_nobody_reads_holds_up_neither_calls_nor_the_stop() {
    let ports = Ports::reserve();
    let mut setup = Gateway::with([])
        .setting("SlimGate__AccessLog", "true")
        .setting("SlimGate__ShutdownDelayMilliseconds", "0")
        .setting("SlimGate__Port", ports.first.to_string());
    let command = setup.command().stdout(Stdio::piped()).stderr(Stdio::null());
    let mut node = Killed(command.spawn().unwrap());
    let client = Client::new(([127, 0, 0, 1], ports.first).into());
    eventually("it listens", async || client.socket().await.is_ok()).await;
    let (mut connection, agent) = (client.connect().await, "x".repeat(1000));
    // Several times what a pipe holds.
    for _ in 0..1200 {
        let call = client.get("/health").header("user-agent", &agent);
        assert_eq!(connection.send(call).await.status, 200);
    }
    let id = rustix::process::Pid::from_child(&node.0);
    rustix::process::kill_process(id, Signal::TERM).unwrap();
    let ended = wait_for("it ends", async || node.0.try_wait().unwrap()).await;
    assert!(ended.success());
}

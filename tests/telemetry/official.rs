//! A receiver that shares no code with the gateway.

use serde_json::{Value, json};

use super::exporting;
use crate::calls::{App, queue};
use crate::real_clients::python;
use crate::support::{Gateway, Process, wait_for};

#[tokio::test]
#[ignore = "needs python3 with grpcio and opentelemetry-proto"]
async fn the_official_definitions_read_one_connected_trace_of_an_async_call() {
    for protocol in ["grpc", "http/protobuf"] {
        let mut receiver = Process::spawn(python("otlp_receiver.py").arg(protocol));
        let (url, app) = (receiver.line("http://127.0.0.1:").await, App::new());
        let gateway = exporting(Gateway::with([app.function("app", 60, &[0])]), &url)
            .setting("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .setting("OTEL_METRIC_EXPORT_INTERVAL", "300")
            .start()
            .await;
        queue(gateway.post("/async-function/app/status/500,200")).await;
        receiver.line(r#"{"log": "listening"}"#).await;
        receiver.line("\"http_request_duration_seconds\"").await;
        let spans = wait_for("seven spans", async || {
            let text = receiver.stdout();
            let lines = text.lines().filter_map(|it| serde_json::from_str(it).ok());
            let spans: Vec<Value> = lines.filter(|it: &Value| it["span"].is_string()).collect();
            (spans.len() >= 7).then_some(spans)
        })
        .await;

        let edge = |span: &Value| {
            assert_eq!(span["trace"], spans[0]["trace"]);
            let parent = spans.iter().find(|it| it["id"] == span["parent"]);
            json!([span["span"], parent.map(|it| &it["span"])]).to_string()
        };
        let mut edges: Vec<_> = spans.iter().map(edge).collect();
        edges.sort();
        let expected = [
            r#"["POST /async-function/app/{*path}",null]"#,
            r#"["POST app","process app"]"#,
            r#"["POST app","process app"]"#,
            r#"["process app","send app"]"#,
            r#"["process app","send app"]"#,
            r#"["send app","POST /async-function/app/{*path}"]"#,
            r#"["wait app","send app"]"#,
        ];
        assert_eq!(edges, expected, "{protocol}");
        let trace = spans[0]["trace"].as_str().unwrap();
        assert!(app.upstream.header("traceparent").unwrap().contains(trace));
        assert!(!gateway.process.stderr().contains("not getting through"));
    }
}

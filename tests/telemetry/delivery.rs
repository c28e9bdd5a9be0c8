//! The ways to a collector, and collectors that fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use http::{StatusCode, Version};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;

use super::{Collector, attribute, exporting, in_trace};
use crate::support::{ClosedPort, Function, Gateway, Setup, Signal, Upstream, eventually, run};
use crate::tls::Authority;

const DROPPED: &str = "slimgate_telemetry_dropped_total";
const WARNING: &str = "telemetry is not getting through";
const TRACES: [(&str, &str); 1] = [("signal", "traces")];

fn traces_only(setup: Setup, url: &str) -> Setup {
    exporting(setup, url)
        .setting("OTEL_LOGS_EXPORTER", "none")
        .setting("OTEL_METRICS_EXPORTER", "none")
}

#[tokio::test]
async fn a_clean_stop_sends_all_three_signals_in_each_protocol_over_tls() {
    let (authority, app) = (Authority::new(), Upstream::echo());
    for (protocol, version) in [
        ("grpc", Version::HTTP_2),
        ("http/protobuf", Version::HTTP_11),
    ] {
        let collector = Collector::on(ClosedPort::new(), Some(authority.acceptor("127.0.0.1")));
        let hidden = Function::new("hidden", app.url());
        let hidden = hidden.annotation("SlimFaas/DefaultVisibility", "Private");
        let setup = Gateway::with([Function::new("app", app.url()), hidden]);
        let mut gateway = exporting(setup, &format!("https://{}", collector.server.address))
            .file("roots.pem", format!("\u{feff}{}", authority.0.pem()))
            .setting("OTEL_EXPORTER_OTLP_CERTIFICATE", "roots.pem")
            .setting("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .setting("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20a==")
            .setting("OTEL_BSP_SCHEDULE_DELAY", "3600000")
            .setting("OTEL_METRIC_EXPORT_INTERVAL", "3600000")
            .setting("SlimGate__InternalNetworks", "127.0.0.2")
            .start()
            .await;
        gateway.post("/function/app").send().await;
        let page = gateway.at("127.0.0.2").get("/metrics").send().await;
        assert!(collector.spans().is_empty());
        gateway.process.signal(Signal::TERM);
        assert!(gateway.process.exit().await.success());

        assert_eq!(collector.spans().len(), 2);
        assert!(format!("{:?}", collector.logs()).contains("\"stopped\""));
        for head in collector.server.seen() {
            assert_eq!(head.headers["authorization"], "Basic a==");
            assert_eq!(head.version, version);
        }
        let metrics = collector.metrics();
        let data = |name: &str| metrics.iter().find(|it| it.name == name)?.data.clone();
        for line in page
            .text()
            .lines()
            .filter_map(|it| it.strip_prefix("# TYPE "))
        {
            let (name, kind) = line.split_once(' ').unwrap();
            match (kind, data(name)) {
                ("counter", Some(Data::Sum(sum))) => assert!(sum.is_monotonic),
                ("gauge" | "untyped", Some(Data::Gauge(_))) => {}
                ("histogram", Some(Data::Histogram(histogram))) => {
                    for it in histogram.data_points {
                        assert_eq!(it.bucket_counts.len(), it.explicit_bounds.len() + 1);
                        assert_eq!(it.bucket_counts.iter().sum::<u64>(), it.count);
                    }
                }
                other => panic!("{name}: {other:?}"),
            }
        }
        let Some(Data::Gauge(open)) = data("slimgate_function_open_calls") else {
            panic!("{metrics:?}");
        };
        let functions = open.data_points.iter();
        let functions = functions.map(|it| attribute(&it.attributes, "function"));
        assert_eq!(functions.collect::<Vec<_>>(), ["app", "hidden"]);
    }
}

#[tokio::test]
async fn a_collector_with_an_untrusted_certificate_is_sent_nothing() {
    let tls = Authority::new().acceptor("127.0.0.1");
    let collector = Collector::on(ClosedPort::new(), Some(tls));
    let url = format!("https://{}", collector.server.address);
    let mut setup =
        exporting(Gateway::with([]), &url).setting("OTEL_EXPORTER_OTLP_CERTIFICATE", "roots.pem");
    let finished = run(setup.command()).await;
    assert_eq!(finished.code, Some(2));
    assert!(finished.stderr.contains("roots.pem"), "{finished:?}");

    let setup = setup.file("roots.pem", Authority::new().0.pem());
    let mut gateway = setup.start().await;
    assert!(gateway.process.line(WARNING).await.contains("certificate"));
    assert!(collector.server.seen().is_empty());
}

#[tokio::test]
async fn a_damaged_client_key_is_named_and_not_quoted() {
    let (authority, port) = (Authority::new(), ClosedPort::new());
    let whole = authority.issue(&["node.test"]).combined();
    let mut setup = exporting(Gateway::with([]), &port.url().replace("http", "https"))
        .file("own.crt", &whole)
        .file("own.key", whole.replace('\n', " "))
        .setting("OTEL_EXPORTER_OTLP_CERTIFICATE", "own.crt")
        .setting("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "own.crt")
        .setting("OTEL_EXPORTER_OTLP_CLIENT_KEY", "own.key");
    let finished = run(setup.command()).await;
    finished.ended(2, "own.key for TLS: it holds no whole PEM private key\n");
}

#[tokio::test]
async fn a_collector_that_hangs_holds_up_neither_calls_nor_the_stop() {
    let ((collector, _permits), app) = (Upstream::stuck(), Upstream::echo());
    let mut gateway = exporting(Gateway::before(app.url()), &collector.url())
        .setting("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")
        .setting("OTEL_BSP_MAX_QUEUE_SIZE", "10")
        .start()
        .await;
    for _ in 0..50 {
        assert_eq!(gateway.get("/function/app").send().await.status, 200);
    }
    // Of 100 spans, one batch is on its way and another waits.
    let overflowed = async || gateway.metric(DROPPED, &TRACES).await >= 80.0;
    eventually("the queue overflows", overflowed).await;
    gateway.process.signal(Signal::TERM);
    assert!(gateway.process.exit().await.success());
    assert!(gateway.process.stderr().contains("before all telemetry"));
}

#[tokio::test]
async fn a_collector_that_starts_late_gets_what_waited() {
    let port = ClosedPort::new();
    let mut gateway = traces_only(Gateway::with([]), &port.url()).start().await;
    in_trace(gateway.get("/a"), 1).send().await;
    assert!(gateway.process.line(WARNING).await.contains("refused"));
    in_trace(gateway.post("/a"), 2).send().await;
    let collector = Collector::on(port, None);
    collector.until_trace(1, &["GET"]).await;
    collector.until_trace(2, &["POST"]).await;
    assert_eq!(gateway.metric(DROPPED, &TRACES).await, 0.0);
}

#[tokio::test]
async fn only_a_passing_failure_is_tried_again_and_all_give_one_warning() {
    // The first span is sent twice and lost. The second is lost, and the third refused by itself.
    const PARTIAL_SUCCESS: &[u8] = &[0x0a, 2, 0x08, 1];
    for protocol in ["grpc", "http/protobuf"] {
        let count = Arc::new(AtomicUsize::new(0));
        let collector = Upstream::new(async move || {
            let turn = count.fetch_add(1, SeqCst);
            let (code, status) = [("14", 503), ("16", 401), ("3", 400), ("0", 200)][turn];
            let (status, prefix) = match protocol {
                "grpc" => (200, &[0, 0, 0, 0, 4][..]),
                _ => (status, &[][..]),
            };
            let (status, body) = (StatusCode::from_u16(status), [prefix, PARTIAL_SUCCESS]);
            (status.unwrap(), [("grpc-status", code)], body.concat())
        });
        let gateway = traces_only(Gateway::with([]), &collector.url())
            .setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", protocol)
            .start()
            .await;
        for (lost, requests) in [(1.0, 2), (2.0, 3), (3.0, 4)] {
            gateway.get("/a").send().await;
            let is_lost = async || gateway.metric(DROPPED, &TRACES).await == lost;
            eventually("the span is given up", is_lost).await;
            assert_eq!(collector.seen().len(), requests);
        }
        assert_eq!(gateway.process.stderr().matches(WARNING).count(), 1);
    }
}

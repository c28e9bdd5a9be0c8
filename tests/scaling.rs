//! Scraping, triggers and the routes that show them, for functions at fixed addresses.

use std::sync::{Arc, Mutex};

use axum::response::{IntoResponse, Redirect};
use http::{StatusCode, Uri};
use serde_json::{Value, json};

use crate::support::{Client, Function, Gateway, Reply, Upstream, eventually, wait_for};

/// Waits until the function's scaling status is as `holds` wants it.
pub(crate) async fn until_status(
    node: Client,
    function: &str,
    what: &str,
    holds: impl Fn(&Value) -> bool,
) -> Value {
    let path = format!("/status-function/{function}/scaling");
    wait_for(what, async || {
        Some(node.get(&path).send().await.json()).filter(&holds)
    })
    .await
}

/// The detail of what holds a function back for `cause`, if anything does.
pub(crate) fn held_by<'a>(status: &'a Value, cause: &str) -> Option<&'a str> {
    let mut all = status["heldBy"].as_array()?.iter();
    all.find(|it| it["cause"] == cause)?["detail"].as_str()
}

pub(crate) async fn evaluate(node: Client, request: Value) -> Reply {
    let call = node.post("/debug/promql/eval");
    call.body(request.to_string()).send().await
}

/// A replica whose page the test can change. It serves that only after a redirect.
struct Exporter(Upstream, Arc<Mutex<(StatusCode, String)>>);

impl Exporter {
    fn new(text: &str) -> Self {
        let page = Arc::new(Mutex::new((StatusCode::OK, text.to_owned())));
        let shown = page.clone();
        let upstream = Upstream::new(async move |uri: Uri| match uri.path() {
            "/metrics" => Redirect::temporary("/metrics/").into_response(),
            _ => shown.lock().unwrap().clone().into_response(),
        });
        Self(upstream, page)
    }

    fn show(&self, status: u16, text: &str) {
        *self.1.lock().unwrap() = (status.try_into().unwrap(), text.into());
    }

    fn function(&self, name: &str, queries: &[&str]) -> Function {
        scaled(Function::new(name, self.0.url()), queries)
            .annotation("prometheus.io/scrape", "true")
            .annotation("prometheus.io/port", "{port}")
    }
}

fn scaled(function: Function, queries: &[&str]) -> Function {
    let trigger = |query| json!({ "MetricName": "load", "Query": query, "Threshold": 2 });
    let scale = json!({ "Triggers": Vec::from_iter(queries.iter().map(trigger)) });
    function.annotation("SlimFaas/Scale", &scale.to_string())
}

async fn start(functions: impl IntoIterator<Item = Function>) -> Gateway {
    Gateway::with(functions)
        .setting("SlimGate__InternalNetworks", "127.0.0.1/32")
        .setting("SlimFaas__Namespace", "shop")
        .setting(
            "SlimFaas__MetricsScraping__ScrapeIntervalMilliseconds",
            "200",
        )
        .setting("SlimFaas__MetricsScraping__MaxResponseBytes", "2000")
        .setting("SlimFaas__MetricsScraping__MaxLineBytes", "200")
        .setting("SlimFaas__MetricsScraping__MaxSelectedSeriesPerTarget", "5")
        .start()
        .await
}

async fn until_value(node: Client, query: &str, value: f64) {
    eventually(&format!("{query} is {value}"), async || {
        evaluate(node, json!({ "query": query })).await.json()["value"] == value
    })
    .await;
}

#[tokio::test]
async fn a_trigger_sees_its_own_replicas_with_their_labels_and_a_scrape_is_no_call() {
    let first = Exporter::new("jobs{job=\"x\"} 3 1000\nunused 1\n");
    let second = Exporter::new("# TYPE jobs gauge\njobs 4.0\n# EOF\n");
    let other = Exporter::new("jobs 100\n");
    let queries = [
        r#"sum(jobs{job="${app}",namespace="${namespace}"})"#,
        "sum(jobs) / 0",
        "sum(",
    ];
    let private = other.function("other", &["jobs"]);
    let gateway = start([
        first.function("app", &queries).url(second.0.url()),
        private.annotation("SlimFaas/DefaultVisibility", "Private"),
    ])
    .await;
    let has_value = |it: &Value| it["triggers"][0]["value"] == 7.0;
    let status = until_status(*gateway, "app", "a value", has_value).await;
    let triggers = &status["triggers"];
    assert_eq!(
        triggers[0]["query"],
        r#"sum(jobs{job="app",namespace="shop"})"#
    );
    assert_eq!(
        (&triggers[0]["wants"], &status["metrics"]["wants"]),
        (&json!(4), &json!(4))
    );
    assert!(
        triggers[1]["error"].as_str().unwrap().contains("inf"),
        "{status}"
    );
    assert!(triggers[2]["error"].is_string() && triggers[2]["wants"].is_null());
    assert!(held_by(&status, "fixed-replicas").is_some());
    assert_eq!(status["activity"]["secondsSinceLastCall"], Value::Null);

    let held = gateway.get("/debug/store").send().await.json();
    assert_eq!(held["requestedMetricNames"], json!(["jobs"]));
    until_value(*gateway, "sum(jobs)", 107.0).await;
    let labels = format!(
        r#"pod="app-0",instance="{}",exported_job="x""#,
        first.0.address
    );
    until_value(*gateway, &format!("jobs{{{labels}}}"), 3.0).await;
    until_value(*gateway, "unused", 1.0).await;

    let of = |metric| [("function", "app"), ("metric", metric)];
    for (name, labels, expected) in [
        ("slimfaas_autoscaler_trigger_valid", &of("load")[..], 1.0),
        ("slimfaas_autoscaler_trigger_valid", &of("load_2"), 0.0),
        ("slimfaas_autoscaler_last_decision", &of("")[..1], 1.0),
        ("slimgate_function_calls_total", &[], 0.0),
    ] {
        assert_eq!(gateway.metric(name, labels).await, expected, "{name}");
    }
    let outsider = gateway.at("127.0.0.2");
    let page = outsider.get("/metrics").send().await;
    assert!(
        page.text()
            .contains(r#"slimfaas_metrics_scrape_last_success_unixtime{function="app"}"#)
    );
    assert!(!page.text().contains("\"other\""));
    for path in ["/status-function/app/scaling", "/debug/store"] {
        outsider.get(path).send().await.refusal(404);
    }
    evaluate(outsider, json!({ "query": "1" }))
        .await
        .refusal(404);
    (gateway.get("/status-function/nobody/scaling").send().await).refusal(404);
}

#[tokio::test]
async fn a_scrape_that_fails_or_breaks_a_limit_is_discarded_and_lowers_nothing() {
    let (sound, broken) = (Exporter::new("jobs 1\n"), Exporter::new(""));
    let gateway = start([sound.function("app", &["sum(jobs)"]).url(broken.0.url())]).await;
    let many = String::from_iter((0..6).map(|it| format!("jobs{{a=\"{it}\"}} 1\n")));
    for (status, page, reason, why) in [
        (500, "jobs 9\n".into(), "http_status", "500"),
        (
            200,
            "other 1\n".repeat(300),
            "response_too_large",
            "2000 bytes",
        ),
        (
            200,
            format!("jobs 9\n#{}", "x".repeat(200)),
            "line_too_long",
            "200 bytes",
        ),
        (200, many, "too_many_series", "more than 5"),
        (200, "<html>".into(), "malformed", "line 1"),
    ] {
        broken.show(status, &page);
        let status = until_status(*gateway, "app", reason, |it| {
            held_by(it, "missing-metric").is_some_and(|it| it.contains("app-1") && it.contains(why))
                && it["triggers"][0]["value"] == 1.0
        })
        .await;
        assert_eq!(status["metrics"]["allowed"], 2);
        let labels = [("function", "app"), ("reason", reason)];
        assert!(
            gateway
                .metric("slimfaas_metrics_scrape_failures_total", &labels)
                .await
                > 0.0
        );
    }
    broken.show(200, "jobs 9\n");
    until_status(*gateway, "app", "it mends", |it| {
        it["metrics"]["allowed"] == 5
    })
    .await;
}

#[tokio::test]
async fn a_silent_replica_or_a_full_store_is_no_zero_load() {
    let (silent, _permits) = Upstream::stuck();
    let large = Exporter::new("jobs{a=\"1\"} 1\njobs{a=\"2\"} 1\n");
    let slow = scaled(Function::new("slow", silent.url()), &["jobs or vector(0)"])
        .annotation("prometheus.io/scrape", "true")
        .annotation("prometheus.io/port", "{port}");
    let timed = "slimgate_function_call_duration_seconds_bucket or vector(0)";
    let gateway = Gateway::with([
        slow,
        large.function("large", &["jobs or vector(0)"]),
        large.function("timed", &[timed]),
    ])
    .setting("SlimGate__InternalNetworks", "127.0.0.1/32")
    .setting("SlimFaas__MetricsScraping__RequestTimeoutSeconds", "1")
    .setting(
        "SlimFaas__MetricsScraping__ScrapeIntervalMilliseconds",
        "200",
    )
    .setting("SlimGate__MaxSeries", "1")
    .start()
    .await;
    for (function, why) in [
        ("slow", "no page within 1 s"),
        ("large", "SlimGate__MaxSeries"),
        ("timed", "SlimGate__MaxSeries"),
    ] {
        let is_held = |it: &Value| held_by(it, "missing-metric").is_some_and(|it| it.contains(why));
        let status = until_status(*gateway, function, why, is_held).await;
        assert_eq!(status["metrics"]["allowed"], 1, "{status}");
    }
}

#[tokio::test]
async fn a_function_with_no_metrics_page_has_the_gateway_s_series() {
    let (app, permits) = Upstream::stuck();
    let function = Function::new("app", app.url()).annotation("SlimGate/MaxConcurrency", "3");
    let gateway = start([scaled(function, &["slimgate_function_open_sync_calls"])]).await;
    assert_eq!(
        gateway.post("/async-function/app/").send().await.status,
        202
    );
    until_value(*gateway, "slimfaas_function_queue_in_flight_items", 1.0).await;
    eventually("the try has begun", async || app.seen().len() == 1).await;
    let calls = [(); 5].map(|()| tokio::spawn(gateway.get("/function/app/").send()));
    until_status(*gateway, "app", "five calls", |it| {
        it["triggers"][0]["value"] == 5.0
    })
    .await;
    until_value(
        *gateway,
        r#"slimgate_function_waiting_calls{function="app"}"#,
        3.0,
    )
    .await;

    permits.add_permits(6);
    for call in calls {
        assert_eq!(call.await.unwrap().status, 200);
    }
    until_value(
        *gateway,
        r#"slimgate_function_calls_total{code="200"}"#,
        6.0,
    )
    .await;
    let timed = "slimgate_function_call_duration_seconds";
    until_value(*gateway, &format!(r#"{timed}_bucket{{le="120"}}"#), 5.0).await;
    assert_eq!(gateway.metric(&format!("{timed}_count"), &[]).await, 5.0);
    let of_node = r#"http_requests_received_total{job="slimfaas",endpoint=~"/function/.*"}"#;
    until_value(*gateway, of_node, 5.0).await;
    assert_eq!(app.seen().len(), 6);
}

#[tokio::test]
async fn the_eval_route_names_each_fault_and_bounds_what_it_gathers() {
    let exporter = Exporter::new("jobs 3\nother 1\n");
    let gateway = start([exporter.function("app", &[])]).await;
    let reply = evaluate(*gateway, json!({ "QUERY": "1 + 1" })).await;
    assert_eq!((reply.status, reply.json()), (200, json!({ "value": 2.0 })));
    assert!(exporter.0.seen().is_empty());
    let timed = evaluate(
        *gateway,
        json!({ "query": "time()", "nowUnixSeconds": 1234 }),
    )
    .await;
    assert_eq!(timed.json()["value"], 1234.0);
    until_value(*gateway, "jobs + other", 4.0).await;

    let no_value = "PromQL result is NaN or Infinity (probably no data or division by zero).";
    for (request, expected) in [
        (json!({ "query": " " }), "query is required"),
        (json!({ "query": 5 }), "query must be a string"),
        (json!([]), "expected JSON"),
        (json!({ "query": "jobs[1m]" }), "range"),
        (json!({ "query": "1 / 0" }), no_value),
        (json!({ "query": "jobs", "Deployment": "nobody" }), no_value),
        (json!({ "query": "jobs", "nowUnixSeconds": 5 }), no_value),
    ] {
        let reply = evaluate(*gateway, request).await;
        assert_eq!(reply.status, 400);
        assert!(
            reply.json()["error"].as_str().unwrap().contains(expected),
            "{reply:?}"
        );
    }
    let ambiguous = json!({ "query": r#"jobs * on(job) {__name__=~"jobs|other"}"# });
    let failed = evaluate(*gateway, ambiguous).await;
    assert_eq!(
        (failed.status, &failed.json()["title"]),
        (500, &json!("Evaluation error"))
    );

    for index in 0..100 {
        evaluate(*gateway, json!({ "query": format!("metric_{index}") })).await;
    }
    let held = gateway.get("/debug/store").send().await.json();
    assert_eq!(held["requestedMetricNames"].as_array().unwrap().len(), 64);
}

//! The shipped dashboard and rules, against what a node really exports.

use std::convert::Infallible;
use std::io::Write;
use std::process::{Command, Stdio};

use http::StatusCode;
use promql_parser::parser::{Expr, VectorSelector, parse};
use promql_parser::util::{ExprVisitor, walk_expr};
use serde_json::{Value, json};

use crate::calls::queue;
use crate::front_tls::HOST;
use crate::local::kafka::{BINDING, Broker};
use crate::local::project::Project;
use crate::local::tls::with_tls;
use crate::mcp::api;
use crate::mcp::caller::Mcp;
use crate::support::{ClosedPort, eventually, run};
use crate::tls::Authority;

const DASHBOARD: &str = include_str!("../../deploy/grafana/slimgate.json");
const RULES: &str = include_str!("../../deploy/prometheus/rules.yaml");
const RULE_TESTS: &str = include_str!("../../deploy/prometheus/rules.test.yaml");

/// The start of the names that a node has only once a broker has answered.
const FROM_BROKER: &str = "slimfaaskafka_";

fn project(brokers: &str) -> Project {
    let scale = json!({
        "ReplicaMax": 1,
        "ScrapeIntervalMilliseconds": 1000,
        "Triggers": [{ "Query": "sum(work) or vector(0)", "Threshold": 1 }],
    });
    let scraped = |path: &str| {
        json!({
            "SlimFaas/Scale": scale.to_string(),
            "prometheus.io/scrape": true,
            "prometheus.io/port": "{port}",
            "prometheus.io/path": path,
        })
    };
    // One page of metrics is empty, and the other is JSON.
    let (mut app, mut pets) = (scraped("/echo"), scraped("/openapi.json"));
    app["SlimFaas/SubscribeEvents"] = "e".into();
    app["SlimFaas/Configuration"] = r#"{"DefaultPublish":{"TimeoutRetries":[]}}"#.into();
    app["SlimGate/Kafka"] = BINDING.into();
    pets["SlimGate/OpenApi"] = "/openapi.json".into();
    let pets = json!({ "command": api::command(), "annotations": pets });
    let mut project = Project::new()
        .function("api", json!({ "annotations": app }))
        .function("pets", pets);
    let settings = &mut project.manifest["settings"];
    settings["SlimGate__AccessLog"] = true.into();
    settings["Kafka__BootstrapServers"] = brokers.into();
    settings["Kafka__CheckIntervalSeconds"] = 1.into();
    with_tls(&mut project);
    let certificate = Authority::new().issue(&[HOST]).combined();
    std::fs::write(project.path("app.pem"), certificate).unwrap();
    project
}

/// `/metrics` of a node that has done a little of everything.
async fn page(broker: Option<&Broker>) -> String {
    let closed = ClosedPort::new();
    let nobody = closed.url().replace("http://", "");
    let project = project(broker.map_or(&nobody, |it| &it.servers));
    let up = project.up().await;
    // The first event finds the function asleep, and the last is for a path that it lacks.
    for path in [
        "/publish-event/e",
        "/function/api",
        "/publish-event/e",
        "/publish-event/e/unknown",
    ] {
        let status = StatusCode::from_u16(up.get(path).send().await.status);
        assert!(status.unwrap().is_success(), "{path}");
    }
    let call = queue(up.post("/async-function/api/echo")).await;
    assert_eq!(call.ended(&up).await, "succeeded 1 200");
    Mcp::new(&up, "/mcp/pets").call("purge", json!({})).await;
    let page = async || up.get("/metrics").send().await.text().to_owned();
    let until = async |name: &str| eventually(name, async || page().await.contains(name)).await;
    until("slimgate_kafka_up").await;
    until("slimfaas_autoscaler_trigger_value").await;
    until("slimfaas_metrics_scrape_failures_total").await;
    until("slimfaas_metrics_scrape_last_success_unixtime").await;
    if let Some(broker) = broker {
        broker.order("produce 2").await;
        until("slimfaaskafka_wakeups_total").await;
        until("slimfaaskafka_pending_messages").await;
    }
    page().await
}

/// Every text under the key `wanted`, however deep.
fn texts<'a>(tree: &'a Value, wanted: &str) -> Vec<&'a str> {
    let children: Vec<_> = match tree {
        Value::Object(fields) => fields.values().collect(),
        Value::Array(items) => items.iter().collect(),
        _ => Vec::new(),
    };
    let below = children.into_iter().flat_map(|it| texts(it, wanted));
    below.chain(tree[wanted].as_str()).collect()
}

#[derive(Default)]
struct Selectors(Vec<VectorSelector>);

impl ExprVisitor for Selectors {
    type Error = Infallible;

    fn pre_visit(&mut self, expression: &Expr) -> Result<bool, Infallible> {
        match expression {
            Expr::VectorSelector(it) => self.0.push(it.clone()),
            Expr::MatrixSelector(it) => self.0.push(it.vs.clone()),
            _ => {}
        }
        Ok(true)
    }
}

fn selectors() -> Vec<VectorSelector> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let rules: Value = serde_saphyr::from_str(RULES).unwrap();
    let variables = texts(&dashboard, "query").into_iter();
    let variables = variables.filter_map(|it| it.strip_prefix("label_values(")?.rsplit_once(','));
    let queries = [&dashboard, &rules].map(|it| texts(it, "expr")).concat();
    let mut selectors = Selectors::default();
    for query in queries.into_iter().chain(variables.map(|it| it.0)) {
        let parsed = parse(&query.replace("$__rate_interval", "5m"));
        let parsed = parsed.unwrap_or_else(|error| panic!("{query}: {error}"));
        let Ok(_) = walk_expr(&mut selectors, &parsed);
    }
    assert!(selectors.0.len() > 50);
    selectors.0
}

fn assert_all_exist(selectors: Vec<VectorSelector>, page: &str) {
    for selector in selectors {
        let name = selector.name.unwrap();
        let is_named = |line: &&str| line.split(['{', ' ']).next() == Some(&name);
        // Prometheus itself adds `up` and `job`.
        let Some(series) = page.lines().find(is_named) else {
            assert_eq!(name, "up", "{page}");
            continue;
        };
        for label in selector.matchers.matchers.iter().map(|it| &it.name) {
            let is_there = series.contains(&format!("{label}=\""));
            assert!(is_there || label == "job", "{series} has no {label}");
        }
    }
}

#[tokio::test]
async fn every_metric_and_label_that_the_dashboard_and_rules_select_exists() {
    let mut selectors = selectors();
    selectors.retain(|it| !it.name.as_ref().unwrap().starts_with(FROM_BROKER));
    assert_all_exist(selectors, &page(None).await);
}

#[tokio::test]
#[ignore = "needs promtool, and python3 with confluent-kafka"]
async fn with_a_broker_its_metrics_exist_too_and_promtool_passes_them_all() {
    let page = page(Some(&Broker::start("kafka_broker.py").await)).await;
    assert_all_exist(selectors(), &page);
    let mut promtool = Command::new("promtool");
    promtool.args(["check", "metrics"]).stdin(Stdio::piped());
    let mut promtool = promtool.spawn().unwrap();
    let written = promtool.stdin.take().unwrap().write_all(page.as_bytes());
    assert!(promtool.wait().unwrap().success() && written.is_ok());
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_passes_the_rules_and_a_test_of_each_alert() {
    let [rules, tests] = [RULES, RULE_TESTS].map(|it| serde_saphyr::from_str::<Value>(it).unwrap());
    assert_eq!(texts(&rules, "alert"), texts(&tests, "alertname"));
    for arguments in [
        &["check", "rules", "--lint-fatal", "rules.yaml"][..],
        &["test", "rules", "rules.test.yaml"],
    ] {
        let mut promtool = Command::new("promtool");
        promtool.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/prometheus"));
        let finished = run(promtool.args(arguments)).await;
        assert_eq!(finished.code, Some(0), "{finished:?}");
    }
}

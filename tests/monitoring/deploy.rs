//! The shipped dashboard and rules, against what a node really exports.

use std::convert::Infallible;
use std::io::Write;
use std::process::{Command, Stdio};

use http::StatusCode;
use promql_parser::parser::{Expr, VectorSelector, parse};
use promql_parser::util::{ExprVisitor, walk_expr};
use serde_json::Value;

use crate::calls::queue;
use crate::local::project::Project;
use crate::support::run;

const DASHBOARD: &str = include_str!("../../deploy/grafana/slimgate.json");
const RULES: &str = include_str!("../../deploy/prometheus/rules.yaml");
const RULE_TESTS: &str = include_str!("../../deploy/prometheus/rules.test.yaml");

/// `/metrics` of a node that has done a little of everything.
async fn page() -> String {
    let subscriber = serde_json::json!({ "annotations": { "SlimFaas/SubscribeEvents": "e" } });
    let mut project = Project::new().function("api", subscriber);
    project.manifest["settings"]["SlimGate__AccessLog"] = true.into();
    let policy = r#"{"DefaultPublish":{"TimeoutRetries":[]}}"#;
    project.manifest["functions"]["api"]["annotations"]["SlimFaas/Configuration"] = policy.into();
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
    up.get("/metrics").send().await.text().to_owned()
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

#[tokio::test]
async fn every_metric_and_label_that_the_dashboard_and_rules_select_exists() {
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

    let page = page().await;
    for selector in selectors.0 {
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
#[ignore = "needs promtool"]
async fn promtool_passes_the_metrics() {
    let page = page().await;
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

//! The gateway and a real Prometheus scrape one exporter, and are asked the same.

use std::process::Command;

use jiff::Timestamp;
use serde_json::json;

use crate::real_clients::python;
use crate::scaling::evaluate;
use crate::support::{Client, Function, Gateway, Ports, Process, eventually, wait_for};

/// Each with the relative difference that scrapes at different moments can explain.
const QUERIES: [(&str, f64); 12] = [
    ("sum(rate(app_calls_total[10s]))", 0.03),
    (
        r#"sum(increase(app_calls_total{job="app",route!="/stock"}[10s]))"#,
        0.03,
    ),
    (
        r#"sum(rate(app_calls_total{code=~"5.."}[10s])) / sum(rate(app_calls_total[10s]))"#,
        0.03,
    ),
    ("topk(1, sum by (route) (irate(app_calls_total[10s])))", 0.1),
    (
        "histogram_quantile(0.9, sum by (le) (rate(app_call_seconds_bucket[10s])))",
        0.03,
    ),
    (
        "rate(app_reply_bytes_sum[10s]) / rate(app_reply_bytes_count[10s])",
        0.03,
    ),
    (
        "max(app_waiting / on (queue) group_left (pool) app_workers)",
        0.0,
    ),
    ("avg(avg_over_time(app_waiting[10s]))", 0.0),
    (
        "count(app_waiting > 20) + (sum(app_missing) or vector(0.5))",
        0.0,
    ),
    ("deriv(app_backlog[10s])", 0.03),
    ("app_backlog - app_backlog offset 8s", 0.1),
    ("max_over_time(sum(rate(app_calls_total[5s]))[5s:1s])", 0.05),
];

async fn ask_prometheus(prometheus: Client, query: &str, at: i64) -> Option<f64> {
    let query: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
    let call = prometheus.get(&format!("/api/v1/query?time={at}&query={query}"));
    let reply = call
        .try_send()
        .await
        .ok()
        .filter(|it| it.status == 200)?
        .json();
    match reply["data"]["result"].as_array()?.as_slice() {
        [only] => only["value"][1].as_str()?.parse().ok(),
        _ => None,
    }
}

async fn ask_gateway(gateway: Client, query: &str, at: i64) -> Option<f64> {
    let reply = evaluate(gateway, json!({ "query": query, "nowUnixSeconds": at })).await;
    reply.json()["value"].as_f64()
}

/// A second that both have finished scraping.
fn lately() -> i64 {
    Timestamp::now().as_second() - 1
}

#[tokio::test]
#[ignore = "needs prometheus, and python3 with prometheus-client"]
async fn everyday_queries_agree_with_prometheus() {
    let mut exporter = Process::spawn(&mut python("exporter.py"));
    let url = exporter.line("http://127.0.0.1:").await;

    let (folder, ports) = (tempfile::tempdir().unwrap(), Ports::reserve());
    let config = json!({ "scrape_configs": [{
        "job_name": "app",
        "scrape_interval": "500ms",
        "static_configs": [{ "targets": [url.trim_start_matches("http://")] }],
    }]});
    std::fs::write(folder.path().join("config.yaml"), config.to_string()).unwrap();
    let address = format!("127.0.0.1:{}", ports.first);
    let mut command = Command::new("prometheus");
    command
        .current_dir(folder.path())
        .args(["--config.file=config.yaml", "--storage.tsdb.path=data"])
        .args(["--web.listen-address", &address]);
    let _prometheus = Process::spawn(&mut command);
    let prometheus = Client::new(address.parse().unwrap());

    let triggers = QUERIES.map(|(query, _)| json!({ "Query": query, "Threshold": 1 }));
    let function = Function::new("app", url)
        .annotation("prometheus.io/scrape", "true")
        .annotation("prometheus.io/port", "{port}")
        .annotation(
            "SlimFaas/Scale",
            &json!({ "Triggers": triggers }).to_string(),
        );
    let gateway = Gateway::with([function])
        .setting("SlimGate__InternalNetworks", "127.0.0.1/32")
        .setting(
            "SlimFaas__MetricsScraping__ScrapeIntervalMilliseconds",
            "500",
        )
        .start()
        .await;

    eventually("both have samples for the longest range", async || {
        let (oldest, at) = ("app_backlog offset 10s", lately());
        ask_prometheus(prometheus, oldest, at).await.is_some()
            && ask_gateway(*gateway, oldest, at).await.is_some()
    })
    .await;

    // A scrape that a busy machine delays skews the ranges that end on it, so look again.
    for (query, tolerance) in QUERIES {
        let (theirs, ours) = wait_for(&format!("they agree on {query}"), async || {
            let at = lately();
            let theirs = ask_prometheus(prometheus, query, at).await?;
            let ours = ask_gateway(*gateway, query, at).await?;
            ((ours - theirs).abs() <= theirs * tolerance).then_some((theirs, ours))
        })
        .await;
        assert!(theirs > 0.0, "{query} shows nothing");
        println!("{theirs:10.4} in Prometheus, {ours:10.4} here: {query}");
    }
}

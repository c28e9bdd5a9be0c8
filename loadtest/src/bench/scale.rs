//! How long the autoscaler takes over many functions, and what sleeping ones cost it.

use std::fmt::Write;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::wake::sleepers;
use crate::client;
use crate::process::{Process, free_ports};
use crate::product::{Build, Builds};
use crate::report::{Table, verdict};
use crate::usage::{self, CpuClock};

const INTERVAL: Duration = Duration::from_secs(5);
/// Of each function. Half are gauges, and half are counters.
const SERIES: usize = 10;
const QUERIES: [&str; 2] = [
    r#"sum(rate(requests_total{job="${app}",namespace="${namespace}"}[1m]))"#,
    r#"sum(max_over_time(jobs_waiting{job="${app}"}[30s]))"#,
];
const PASS: &str = "slimgate_autoscaler_pass_duration_seconds";
/// How much dearer a function may be among ten times as many, for growth to count as linear.
const LINEAR: f64 = 1.5;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    builds: Builds,
    /// How many functions the smaller run has. The larger has ten times as many
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..=2000))]
    functions: u16,
    /// How many passes go by before the measured ones. 12 fill the longest range of the triggers
    #[arg(long, default_value_t = 12)]
    warm_up: u32,
    /// How many passes are measured
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..))]
    passes: u32,
    /// For how long the sleeping functions are watched
    #[arg(long, default_value_t = 10)]
    idle_seconds: u64,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let builds = options.builds.resolve()?;
    let exporter = export().await?;
    let heading = [
        "Build",
        "Functions",
        "Series",
        "Pass ms",
        "CPU ms",
        "Peak MiB",
        "Target",
    ];
    let mut passes = Table::new(&heading);
    let mut idle = Table::new(&["Build", "Sleeping functions", "CPU ms a second", "Target"]);
    for build in &builds {
        let mut limit = INTERVAL.as_secs_f64() * 1e3 / 10.0;
        for count in [options.functions, options.functions * 10] {
            let [pass, cpu, peak] = measure(build, count, exporter, &options).await?;
            passes.row([
                build.name.clone(),
                count.to_string(),
                (usize::from(count) * SERIES).to_string(),
                format!("{pass:.1}"),
                format!("{cpu:.1}"),
                format!("{peak:.0}"),
                format!("{}: ≤ {limit:.0} ms", verdict(pass <= limit)),
            ]);
            limit = pass * 10.0 * LINEAR;
        }
        let cpu = asleep(build, &options).await?;
        let limit = sleepers::TARGET_IDLE_MILLISECONDS;
        idle.row([
            build.name.clone(),
            options.functions.to_string(),
            format!("{cpu:.3}"),
            format!("{}: ≤ {limit}", verdict(cpu <= limit)),
        ]);
    }
    println!("{passes}\n{idle}");
    Ok(())
}

/// Serves the page of every function, in which half of the lines are of no use to a trigger.
async fn export() -> Result<u16> {
    let began = std::time::Instant::now();
    let page = async move || {
        let (mut page, count) = (String::new(), began.elapsed().as_millis());
        for name in [
            "requests_total",
            "jobs_waiting",
            "unused_total",
            "unused_bytes",
        ] {
            for route in 0..SERIES / 2 {
                let _ = writeln!(page, r#"{name}{{method="GET",route="/{route}"}} {count}"#);
            }
        }
        page
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(page)).into_future());
    Ok(port)
}

/// `count` functions with two triggers each, whose replicas are given by `key`.
fn functions(count: u16, (key, value): (&str, Value)) -> Map<String, Value> {
    let triggers = QUERIES.map(|query| json!({ "Query": query, "Threshold": 10 }));
    let annotations = json!({
        "SlimFaas/Function": "true",
        "SlimFaas/Scale": json!({ "ReplicaMax": 1, "Triggers": triggers }).to_string(),
        "prometheus.io/scrape": "true",
        "prometheus.io/port": "{port}",
    });
    let entry = json!({ key: value, "annotations": annotations });
    (0..count)
        .map(|index| (format!("app-{index}"), entry.clone()))
        .collect()
}

/// The milliseconds that a pass takes and those of CPU that it costs, and the node's peak MiB.
async fn measure(build: &Build, count: u16, exporter: u16, options: &Options) -> Result<[f64; 3]> {
    let (folder, port) = (tempfile::tempdir()?, free_ports(1)?);
    let urls = json!([format!("http://127.0.0.1:{exporter}")]);
    let manifest = json!({ "functions": functions(count, ("urls", urls)) });
    let series = usize::from(count) * SERIES;
    let mut command = build.node(folder.path(), port, &manifest)?;
    command.env("SlimGate__InternalNetworks", "127.0.0.1/32");
    let mut node = Process::spawn(command.env("SlimGate__MaxSeries", series.to_string()))?;
    node.until(async || client::get(port, "/serving").await)
        .await?;

    // The page of metrics is long, so it is read and written only between passes.
    sleep(INTERVAL * options.warm_up.max(2)).await;
    until_a_pass_ends(&mut node, port).await?;
    let (before, clock) = (page(port).await?, CpuClock::read(node.id())?);
    sleep(INTERVAL * options.passes).await;
    let cpu = CpuClock::read(node.id())?.since(&clock).total;
    let peak = usage::peak_resident_mib(node.id())?;
    let after = page(port).await?;

    let valid = sum(&after, "slimfaas_autoscaler_trigger_valid{");
    ensure!(
        valid == 2.0 * f64::from(count),
        "only {valid} triggers have a value"
    );
    let held: Value = serde_json::from_slice(&client::get(port, "/debug/store").await?)?;
    ensure!(held["distinctSeries"] == series, "the store holds {held}");
    let grown =
        |part| sum(&after, &format!("{PASS}_{part} ")) - sum(&before, &format!("{PASS}_{part} "));
    let cpu = cpu.as_secs_f64() * 1e3 / f64::from(options.passes);
    Ok([grown("sum") * 1e3 / grown("count"), cpu, peak])
}

async fn until_a_pass_ends(node: &mut Process, port: u16) -> Result<()> {
    let sampled_at = async || {
        let status = client::get(port, "/status-function/app-0/scaling").await?;
        anyhow::Ok(serde_json::from_slice::<Value>(&status)?["metrics"]["sampledAt"].take())
    };
    let earlier = sampled_at().await?;
    let is_new = |it: &Value| *it != earlier;
    (node.until(async || {
        Some(sampled_at().await?)
            .filter(is_new)
            .context("no new reading")
    }))
    .await?;
    sleep(INTERVAL / 2).await;
    Ok(())
}

async fn page(port: u16) -> Result<String> {
    Ok(String::from_utf8(
        client::get(port, "/metrics").await?.into(),
    )?)
}

/// Of the lines that start with `prefix`.
fn sum(page: &str, prefix: &str) -> f64 {
    let lines = page.lines().filter(|it| it.starts_with(prefix));
    lines
        .filter_map(|it| it.rsplit(' ').next()?.parse::<f64>().ok())
        .sum()
}

/// The CPU milliseconds a second of local mode, with the same functions asleep.
async fn asleep(build: &Build, options: &Options) -> Result<f64> {
    let (folder, port) = (tempfile::tempdir()?, free_ports(2)?);
    // Nothing starts, so no port of the pool is used.
    let first = port
        .checked_sub(options.functions)
        .context("no room for a pool of ports")?;
    let manifest = json!({
        "cluster": { "entrypointPort": port, "nodeHttpPortBase": port + 1 },
        "processPorts": { "from": first, "to": port - 1 },
        "functions": functions(options.functions, ("command", json!([std::env::current_exe()?, "function"]))),
    });
    let mut local =
        Process::spawn(&mut build.command(folder.path(), &["local", "up"], &manifest)?)?;
    local
        .until(async || client::get(port, "/serving").await)
        .await?;
    let idle = Duration::from_secs(options.idle_seconds);
    sleepers::idle_milliseconds_a_second(local.id(), idle).await
}

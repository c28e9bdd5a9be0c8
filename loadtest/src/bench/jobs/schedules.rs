//! How late many schedules fire when all are due at once, and what they cost until then.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::StatusCode;
use serde_json::json;
use tokio::time::sleep;

use super::{post, runs, start};
use crate::bench::wake::sleepers::{TARGET_IDLE_MILLISECONDS, idle_milliseconds_a_second};
use crate::product::Build;
use crate::report::{percentiles, verdict};

pub(super) const HEADING: [&str; 7] = [
    "Build",
    "Schedules",
    "Median ms late",
    "Latest",
    "Target",
    "Idle CPU ms a second",
    "Target",
];
const TARGET_MILLISECONDS: f32 = 1000.0;
/// The store writes to its file what has changed within this time.
const SETTLING: Duration = Duration::from_secs(6);
const UNIX_EPOCH_TICKS: i64 = 621_355_968_000_000_000;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Options {
    /// How many schedules there are. A job lists no more queued runs than the default
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=10_000))]
    schedules: u32,
    /// How long the CPU time between two firings is measured
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u64).range(1..=30))]
    idle_seconds: u64,
}

fn now() -> Result<Duration> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?)
}

/// One row under [`HEADING`]. The runs stay in their queue, so that only the firing is measured.
pub(super) async fn measure(build: &Build, options: &Options) -> Result<[String; HEADING.len()]> {
    let folder = tempfile::tempdir()?;
    let (mut gateway, port) = start(build, folder.path()).await?;
    // The first minute that leaves time to make them all.
    let allowed = 2 + u64::from(options.schedules) / 250;
    let due = Duration::from_secs((now()?.as_secs() + allowed).next_multiple_of(60));
    let minute = due.as_secs() / 60 % 60;
    let add = async |index: u32| {
        // They differ, and each is due again ten minutes later or more.
        let [second, third] =
            [index % 40, index / 40 % 40].map(|it| (minute + 10 + u64::from(it)) % 60);
        let text = format!("{minute},{second},{third} * * * 0-6,{}", index / 1600 % 7);
        let body = json!({ "Schedule": text, "Args": [index.to_string()] });
        post(port, "/job-schedules/held", &body, StatusCode::CREATED).await
    };
    let adding = stream::iter(0..options.schedules).map(add);
    adding.buffer_unordered(64).try_collect::<()>().await?;
    let left = due.checked_sub(now()?);
    sleep(left.context("making the schedules took too long")? + SETTLING).await;

    let all_queued = async || {
        let runs = runs(port, "held").await?;
        ensure!(
            runs.len() == options.schedules as usize,
            "{} runs",
            runs.len()
        );
        Ok(runs)
    };
    let mut lateness = Vec::new();
    for run in gateway.until(all_queued).await? {
        let ticks = run["InQueueTimestamp"]
            .as_i64()
            .context("a run has no time")?;
        lateness.push(((ticks - UNIX_EPOCH_TICKS) / 10_000 - due.as_millis() as i64) as f32);
    }
    let [middle, latest] = percentiles(lateness, [0.5, 1.0]);
    sleep(SETTLING).await;
    let idle = Duration::from_secs(options.idle_seconds);
    let cpu = idle_milliseconds_a_second(gateway.id(), idle).await?;
    let [is_prompt, is_idle] = [
        latest < TARGET_MILLISECONDS,
        cpu <= TARGET_IDLE_MILLISECONDS,
    ]
    .map(verdict);
    Ok([
        build.name.clone(),
        options.schedules.to_string(),
        format!("{middle:.0}"),
        format!("{latest:.0}"),
        format!("{is_prompt}: < {TARGET_MILLISECONDS}"),
        format!("{cpu:.3}"),
        format!("{is_idle}: ≤ {TARGET_IDLE_MILLISECONDS}"),
    ])
}

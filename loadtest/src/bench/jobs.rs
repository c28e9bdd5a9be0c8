//! What local mode adds to the start of a job, and what many schedules cost.

mod schedules;

use std::env;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use clap::value_parser;
use hyper::header::CONTENT_TYPE;
use hyper::{Request, StatusCode};
use serde_json::{Value, json};
use tokio::net::UnixDatagram;
use tokio::time::{sleep, timeout};

use crate::client;
use crate::process::{self, PATIENCE, Process, free_ports};
use crate::product::{Build, Builds};
use crate::report::{Table, median, range, verdict};

const TARGET_MILLISECONDS: f64 = 20.0;
/// Where the job says that it has started.
const SOCKET: &str = "started";

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    builds: Builds,
    /// Starts of a job, directly and through the gateway
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
    #[command(flatten)]
    schedules: schedules::Options,
}

#[derive(clap::Args)]
pub(crate) struct JobOptions {
    socket: PathBuf,
}

/// The job: it says that it has started, and ends.
pub(crate) fn job(options: JobOptions) -> Result<()> {
    std::os::unix::net::UnixDatagram::unbound()?.send_to(b"!", options.socket)?;
    Ok(())
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let heading = [
        "Build",
        "Direct ms",
        "Gateway ms",
        "Added ms",
        "Range",
        "Target",
    ];
    let (mut starts, mut firings) = (Table::new(&heading), Table::new(&schedules::HEADING));
    for build in options.builds.resolve()? {
        let pairs = measure(&build, options.rounds).await?;
        let added = pairs.iter().map(|(direct, gateway)| gateway - direct);
        let middle = median(added.clone());
        let is_met = verdict(middle <= TARGET_MILLISECONDS);
        starts.row([
            build.name.clone(),
            format!("{:.1}", median(pairs.iter().map(|it| it.0))),
            format!("{:.1}", median(pairs.iter().map(|it| it.1))),
            format!("{middle:.1}"),
            range(added),
            format!("{is_met}: ≤ {TARGET_MILLISECONDS}"),
        ]);
        firings.row(schedules::measure(&build, &options.schedules).await?);
    }
    println!("Medians of {} starts.\n\n{starts}", options.rounds);
    println!("With all schedules due at once.\n\n{firings}");
    Ok(())
}

/// `local up` with the job `bench`, and the job `held`, whose runs stay queued.
async fn start(build: &Build, folder: &Path) -> Result<(Process, u16)> {
    let port = free_ports(4)?;
    let held = json!({ "Configurations": { "held": { "Image": "none", "NumberParallelJob": 0 } } });
    let manifest = json!({
        "settings": { "SlimFaas__JobsConfiguration": held.to_string() },
        "cluster": { "entrypointPort": port, "nodeHttpPortBase": port + 1, "raftPortBase": port + 2 },
        "processPorts": { "from": port + 3, "to": port + 3 },
        "jobs": { "bench": {
            "command": [env::current_exe()?, "job", SOCKET],
            "annotations": { "SlimFaas/Job": "true" },
        } },
    });
    let mut gateway = Process::spawn(&mut build.command(folder, &["local", "up"], &manifest)?)?;
    (gateway.until(async || client::get(port, "/ready").await)).await?;
    Ok((gateway, port))
}

async fn post(port: u16, path: &str, body: &Value, status: StatusCode) -> Result<()> {
    let request = Request::post(path).header(CONTENT_TYPE, "application/json");
    let request = request.body(Body::from(body.to_string()))?;
    client::expect(status, port, request).await.map(drop)
}

async fn runs(port: u16, job: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_slice(
        &client::get(port, &format!("/job/{job}")).await?,
    )?)
}

/// The milliseconds until the job's code runs, when it is spawned and when it is posted.
pub(super) async fn measure(build: &Build, rounds: u32) -> Result<Vec<(f64, f64)>> {
    let folder = tempfile::tempdir()?;
    let socket = UnixDatagram::bind(folder.path().join(SOCKET))?;
    let started = async |began: Instant| {
        let heard = timeout(PATIENCE, socket.recv(&mut [0])).await;
        heard.context("the job did not start")??;
        anyhow::Ok(began.elapsed().as_secs_f64() * 1e3)
    };
    let (mut gateway, port) = start(build, folder.path()).await?;
    let mut pairs = Vec::new();
    for _ in 0..rounds {
        let mut command = process::command(env::current_exe()?, folder.path());
        let began = Instant::now();
        let job = Process::spawn(command.args(["job", SOCKET]))?;
        let direct = started(began).await?;
        job.finish(PATIENCE).await?;

        let (began, body) = (Instant::now(), json!({ "Args": [] }));
        let posted = post(port, "/job/bench", &body, StatusCode::ACCEPTED);
        let ((), through) = tokio::try_join!(posted, started(began))?;
        pairs.push((direct, through));
        let all_succeeded = async || {
            let runs = runs(port, "bench").await?;
            ensure!(
                runs.iter().all(|it| it["Status"] == "Succeeded"),
                "{runs:?}"
            );
            Ok(())
        };
        gateway.until(all_succeeded).await?;
        // So that each start finds the gateway at rest.
        sleep(Duration::from_millis(20)).await;
    }
    Ok(pairs)
}

//! A node's peak resident memory, when idle and while bodies far larger than that stream through.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::body::Body;
use http_body_util::BodyExt;
use hyper::Request;
use hyper::header::CONTENT_LENGTH;
use tokio::time::{sleep, timeout};

use crate::pattern::{self, Checker};
use crate::process::{PATIENCE, Process, free_ports};
use crate::product::Builds;
use crate::report::{Table, verdict};
use crate::{client, function, usage};

const MIB: u64 = 1 << 20;
const IDLE_FOR: Duration = Duration::from_secs(3);
const SLOW_FOR: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    builds: Builds,
}

#[derive(Clone, Copy)]
enum Case {
    Idle,
    Echo,
    Download,
    SlowReader,
}

/// Each case, its title, and the MiB that a node should stay under.
const CASES: [(Case, &str, f64); 4] = [
    (Case::Idle, "Idle", 30.0),
    (Case::Echo, "400 MiB echoed while it uploads", 64.0),
    (Case::Download, "5 GiB download", 64.0),
    (
        Case::SlowReader,
        "1 GiB download, at 1 MiB/s for the first 5 s",
        64.0,
    ),
];

pub(crate) async fn run(options: Options) -> Result<()> {
    let builds = options.builds.resolve()?;
    let folder = tempfile::tempdir()?;
    let upstream = free_ports(1)?;
    let mut function = Process::spawn(&mut function::command(upstream, folder.path())?)?;
    function
        .until(async || client::get(upstream, "/health").await)
        .await?;

    let mut table = Table::new(&["Build", "Case", "Seconds", "Peak MiB", "Target"]);
    for build in &builds {
        for (case, title, limit) in CASES {
            // A new node each time, because a process has only one peak.
            let port = free_ports(1)?;
            let mut node = Process::spawn(&mut build.serve(folder.path(), port, upstream)?)?;
            node.until(async || client::get(port, "/ready").await)
                .await?;
            let began = Instant::now();
            case.run(port)
                .await
                .with_context(|| format!("{}: {title}", build.name))?;
            let peak = usage::peak_resident_mib(node.id())?;
            table.row([
                build.name.clone(),
                title.into(),
                format!("{:.1}", began.elapsed().as_secs_f64()),
                format!("{peak:.1}"),
                format!("{}: < {limit}", verdict(peak < limit)),
            ]);
        }
    }
    println!("{table}");
    Ok(())
}

impl Case {
    async fn run(self, port: u16) -> Result<()> {
        let download =
            |length| Request::get(format!("/function/bench/bytes/{length}")).body(Body::empty());
        let echo = |length| {
            let request = Request::post("/function/bench/echo").header(CONTENT_LENGTH, length);
            request.body(pattern::body(length))
        };
        match self {
            Self::Idle => {
                sleep(IDLE_FOR).await;
                Ok(())
            }
            Self::Echo => receive(port, echo(400 * MIB)?, 400 * MIB, Duration::ZERO).await,
            Self::Download => {
                receive(port, download(5120 * MIB)?, 5120 * MIB, Duration::ZERO).await
            }
            Self::SlowReader => receive(port, download(1024 * MIB)?, 1024 * MIB, SLOW_FOR).await,
        }
    }
}

/// Reads and checks a whole answer, at 1 MiB a second until `slow_for` has passed.
async fn receive(port: u16, request: Request<Body>, length: u64, slow_for: Duration) -> Result<()> {
    let mut body = client::send(port, request).await?;
    let mut checker = Checker::default();
    let began = Instant::now();
    while let Some(frame) = timeout(PATIENCE, body.frame())
        .await
        .context("the body stalled")?
    {
        let piece = frame?.into_data().unwrap_or_default();
        checker.check(&piece)?;
        if began.elapsed() < slow_for {
            sleep(Duration::from_secs_f64(piece.len() as f64 / MIB as f64)).await;
        }
    }
    checker.finish(length)
}

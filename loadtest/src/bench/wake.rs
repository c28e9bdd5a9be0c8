//! What a cold call through local mode adds to starting the function's process directly.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use rustix::process::{Pid, test_kill_process};
use serde_json::{Map, Value, json};

use crate::process::{PATIENCE, Process, free_ports};
use crate::product::{Build, Builds};
use crate::report::{Table, median, range, verdict};
use crate::{client, function};

const TARGET_MILLISECONDS: f64 = 10.0;
/// Well below the timer's millisecond, so that the direct call is not made to look slow.
const CONNECT_EVERY: Duration = Duration::from_micros(100);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    builds: Builds,
    /// Cold calls of each kind
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
}

/// How a function starts.
struct Start {
    /// The function's name, and that of the file from which it reads its delay.
    name: &'static str,
    title: &'static str,
    delay_milliseconds: fn(round: u32) -> u32,
}

const STARTS: [Start; 2] = [
    Start {
        name: "instant",
        title: "at once",
        delay_milliseconds: |_| 0,
    },
    Start {
        name: "delayed",
        title: "after 200 to 500 ms",
        // A fixed delay could fall just before one of the gateway's probes every time.
        delay_milliseconds: |round| 200 + round * 187 % 301,
    },
];

/// One round's times, in milliseconds.
struct Pair {
    direct: f64,
    gateway: f64,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let mut table = Table::new(&[
        "Build",
        "Function listens",
        "Direct ms",
        "Gateway ms",
        "Added ms",
        "Range",
        "Target",
    ]);
    for build in options.builds.resolve()? {
        for (start, pairs) in STARTS.iter().zip(measure(&build, options.rounds).await?) {
            let added = pairs.iter().map(|pair| pair.gateway - pair.direct);
            let middle = median(added.clone());
            table.row([
                build.name.clone(),
                start.title.into(),
                format!("{:.1}", median(pairs.iter().map(|pair| pair.direct))),
                format!("{:.1}", median(pairs.iter().map(|pair| pair.gateway))),
                format!("{middle:.1}"),
                range(added),
                format!(
                    "{}: ≤ {TARGET_MILLISECONDS}",
                    verdict(middle <= TARGET_MILLISECONDS)
                ),
            ]);
        }
    }
    println!("Medians of {} cold calls.\n\n{table}", options.rounds);
    Ok(())
}

async fn measure(build: &Build, rounds: u32) -> Result<[Vec<Pair>; STARTS.len()]> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let port = free_ports(10)?;
    let mut gateway =
        Process::spawn(&mut build.command(folder, &["local", "up"], &manifest(port)?)?)?;
    gateway
        .until(async || client::get(port, "/ready").await)
        .await?;

    let mut results = STARTS.map(|_| Vec::new());
    for round in 0..rounds {
        let mut woken = Vec::new();
        for (
            Start {
                name,
                delay_milliseconds,
                ..
            },
            pairs,
        ) in STARTS.iter().zip(&mut results)
        {
            fs::write(folder.join(name), delay_milliseconds(round).to_string())?;
            gateway.until(async || is_asleep(port, name).await).await?;
            let direct = direct_call(folder, name).await?;

            let began = Instant::now();
            let answer = client::get(port, &format!("/function/{name}/pid")).await?;
            pairs.push(Pair {
                direct,
                gateway: milliseconds_since(began),
            });
            woken.push(Pid::from_raw(str::from_utf8(&answer)?.parse()?).context("a wrong answer")?);
        }
        // The next calls are cold only once these processes are gone, whatever the gateway says.
        let are_gone = async || {
            ensure!(
                woken.iter().all(|&id| test_kill_process(id).is_err()),
                "a function stays awake"
            );
            Ok(())
        };
        gateway.until(are_gone).await?;
    }
    Ok(results)
}

/// Uses ten ports from `port` on. The first is the entrypoint.
fn manifest(port: u16) -> Result<Value> {
    let program = env::current_exe()?;
    let functions = STARTS.iter().map(|Start { name, .. }| {
        let function = json!({
            "command": [program, "function", "--delay-from", name],
            "health": { "path": "/health" },
            "annotations": {
                "SlimFaas/Function": "true",
                "SlimFaas/ReplicasMin": "0",
                "SlimFaas/ReplicasAtStart": "1",
                "SlimFaas/TimeoutSecondBeforeSetReplicasMin": "1",
            },
        });
        (name.to_string(), function)
    });
    Ok(json!({
        "cluster": { "entrypointPort": port, "nodeHttpPortBase": port + 1, "raftPortBase": port + 2 },
        "processPorts": { "from": port + 3, "to": port + 9 },
        "functions": functions.collect::<Map<_, _>>(),
    }))
}

async fn is_asleep(port: u16, name: &str) -> Result<()> {
    let status = client::get(port, &format!("/status-function/{name}")).await?;
    let status: Value = serde_json::from_slice(&status)?;
    ensure!(
        status["NumberReady"] == 0 && status["NumberRequested"] == 0,
        "awake: {status}"
    );
    Ok(())
}

/// Starts the function, calls it as soon as it listens, and returns the milliseconds taken.
async fn direct_call(folder: &Path, name: &str) -> Result<f64> {
    let port = free_ports(1)?;
    let mut command = function::command(port, folder)?;
    command.args(["--delay-from", name]);
    let began = Instant::now();
    let function = Process::spawn(&mut command)?;
    let answer = loop {
        match client::get(port, "/pid").await {
            Err(_) if began.elapsed() < PATIENCE => thread::sleep(CONNECT_EVERY),
            answer => break answer?,
        }
    };
    let taken = milliseconds_since(began);
    ensure!(
        answer == function.id().to_string(),
        "another process answered on port {port}"
    );
    Ok(taken)
}

fn milliseconds_since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1e3
}

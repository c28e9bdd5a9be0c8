//! What a cold call through local mode adds to starting the function's processes directly.

mod kubernetes;
pub(super) mod sleepers;

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use rustix::process::{Pid, test_kill_process};
use serde_json::{Map, Value, json};

use super::all::{Beside, Figures, Plan, Unit};
use crate::process::{Process, free_ports};
use crate::product::{Build, Builds};
use crate::report::{Table, median, range, verdict};
use crate::{client, function};

/// For one function, and for each link of a chain.
const TARGET_MILLISECONDS: f64 = 10.0;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    builds: Builds,
    /// Cold calls of each kind
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// How long the CPU time of a project that sleeps is measured
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..=3600))]
    idle_seconds: u64,
    #[command(flatten)]
    cluster: kubernetes::Options,
}

/// How a function starts.
struct Start {
    /// Begins the functions' names, and names the file from which they read their delay.
    name: &'static str,
    title: &'static str,
    delay_milliseconds: fn(round: u32) -> u32,
    /// The length of the chain of dependencies that start before it, each in the same way.
    links: u32,
}

const STARTS: [Start; 4] = [
    Start {
        name: "instant",
        title: "at once",
        delay_milliseconds: |_| 0,
        links: 0,
    },
    Start {
        name: "delayed",
        title: "after 200 to 500 ms",
        // A fixed delay could fall just before one of the gateway's probes every time.
        delay_milliseconds: |round| 200 + round * 187 % 301,
        links: 0,
    },
    Start {
        name: "instant-chain",
        title: "at once",
        delay_milliseconds: |_| 0,
        links: 3,
    },
    Start {
        name: "delayed-chain",
        title: "after 50 to 150 ms",
        delay_milliseconds: |round| 50 + round * 61 % 101,
        links: 3,
    },
];

/// An entry of the manifest.
struct Function {
    name: String,
    delay_from: Option<&'static str>,
    depends_on: Option<String>,
}

impl Start {
    /// The function that is called, and then its chain.
    fn functions(&self) -> impl Iterator<Item = Function> {
        let name = |depth| format!("{}-{depth}", self.name);
        (0..=self.links).map(move |depth| Function {
            name: name(depth),
            delay_from: Some(self.name),
            depends_on: (depth < self.links).then(|| name(depth + 1)),
        })
    }
}

/// One round's times, in milliseconds.
struct Pair {
    direct: f64,
    gateway: f64,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    if let Some(kubeconfig) = &options.cluster.kubeconfig {
        return kubernetes::run(kubeconfig, &options).await;
    }
    let mut table = Table::new(&[
        "Build",
        "Function listens",
        "Dependencies",
        "Direct ms",
        "Gateway ms",
        "Added ms",
        "Range",
        "Target",
    ]);
    let mut sleeping = Table::new(&sleepers::HEADING);
    for build in options.builds.resolve()? {
        for (start, pairs) in STARTS.iter().zip(measure(&build, options.rounds).await?) {
            let added = pairs.iter().map(|pair| pair.gateway - pair.direct);
            let middle = median(added.clone());
            let target = TARGET_MILLISECONDS * f64::from(start.links.max(1));
            table.row([
                build.name.clone(),
                start.title.into(),
                start.links.to_string(),
                format!("{:.1}", median(pairs.iter().map(|pair| pair.direct))),
                format!("{:.1}", median(pairs.iter().map(|pair| pair.gateway))),
                format!("{middle:.1}"),
                range(added),
                format!("{}: ≤ {target}", verdict(middle <= target)),
            ]);
        }
        sleeping.row(sleepers::measure(&build, Duration::from_secs(options.idle_seconds)).await?);
    }
    println!("Medians of {} cold calls.\n\n{table}", options.rounds);
    println!("With {} sleeping functions.\n\n{sleeping}", sleepers::COUNT);
    Ok(())
}

/// The cold calls' rows of `all`.
pub(super) async fn rows(plan: &Plan) -> Result<()> {
    let results = measure(&plan.build, 3 * plan.settings.rounds).await?;
    for (start, pairs) in STARTS.iter().zip(results) {
        let pairs = pairs.iter().map(|pair| [pair.gateway, pair.direct]);
        let floor = Beside::Floor("starting its processes");
        let name = format!("Listens {}, {} dependencies", start.title, start.links);
        plan.add(&name, Figures::new(Unit::Milliseconds, floor, pairs));
    }
    Ok(())
}

async fn measure(build: &Build, rounds: u32) -> Result<[Vec<Pair>; STARTS.len()]> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let functions: Vec<_> = STARTS.iter().flat_map(Start::functions).collect();
    let port = free_ports(3 + functions.len() as u16)?;
    let mut gateway = Process::spawn(&mut build.command(
        folder,
        &["local", "up"],
        &manifest(port, &functions)?,
    )?)?;
    gateway
        .until(async || client::get(port, "/ready").await)
        .await?;

    let mut results = STARTS.map(|_| Vec::new());
    for round in 0..rounds {
        let mut woken = Vec::new();
        for (start, pairs) in STARTS.iter().zip(&mut results) {
            let delay = (start.delay_milliseconds)(round);
            fs::write(folder.join(start.name), delay.to_string())?;
            let mut direct = 0.0;
            for Function { name, .. } in start.functions() {
                gateway.until(async || is_asleep(port, &name).await).await?;
                direct += direct_call(folder, start.name).await?;
            }

            let began = Instant::now();
            for (depth, Function { name, .. }) in start.functions().enumerate() {
                let answer = client::get(port, &format!("/function/{name}/pid")).await?;
                if depth == 0 {
                    let gateway = milliseconds_since(began);
                    pairs.push(Pair { direct, gateway });
                }
                woken.push(
                    Pid::from_raw(str::from_utf8(&answer)?.parse()?).context("a wrong answer")?,
                );
            }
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

/// Uses three ports from `port` on, and then one a function. The first is the entrypoint.
fn manifest(port: u16, functions: &[Function]) -> Result<Value> {
    let program = env::current_exe()?.display().to_string();
    let entries = functions.iter().map(|function| {
        let mut command = vec![&*program, "function"];
        command.extend(
            function
                .delay_from
                .iter()
                .flat_map(|&file| ["--delay-from", file]),
        );
        let entry = json!({
            "command": command,
            "health": { "path": "/health" },
            "annotations": {
                "SlimFaas/Function": "true",
                "SlimFaas/ReplicasMin": "0",
                "SlimFaas/ReplicasAtStart": "1",
                "SlimFaas/TimeoutSecondBeforeSetReplicasMin": "1",
                "SlimFaas/DependsOn": function.depends_on.as_deref().unwrap_or_default(),
            },
        });
        (function.name.clone(), entry)
    });
    Ok(json!({
        "cluster": { "entrypointPort": port, "nodeHttpPortBase": port + 1, "raftPortBase": port + 2 },
        "processPorts": { "from": port + 3, "to": port + 2 + functions.len() as u16 },
        "functions": entries.collect::<Map<_, _>>(),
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
    let answer = client::first_answer(port, "/pid").await?;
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

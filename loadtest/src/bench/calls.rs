//! Async calls on three nodes, beside etcd's puts and a NATS JetStream work queue.

mod queue;
pub(crate) mod rows;

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::value_parser;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use self::queue::Queue;
use crate::kv::{Cluster, Load, Nats, Scratch, System, Values};
use crate::process::{self, PATIENCE};
use crate::product::Builds;
use crate::report::{Table, median, verdict};
use crate::usage::peak_resident_mib;

const NODES: u16 = 3;
const PARALLEL: usize = 32;
const MAX_RESIDENT_MIB: f64 = 96.0;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    builds: Builds,
    #[command(flatten)]
    scratch: Scratch,
    /// What to measure
    #[arg(long, value_delimiter = ',', default_value = "rates,latency,backlog")]
    parts: Vec<Part>,
    /// Runs of each case
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// Calls in one run
    #[arg(long, default_value_t = 50_000, value_parser = value_parser!(u32).range(100..=1_000_000))]
    calls: u32,
    /// Calls of 1 KiB in the long queue
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(100..=10_000_000))]
    backlog: u32,
    /// How many calls the function takes at once
    #[arg(long, default_value_t = PARALLEL)]
    parallel: usize,
    /// Leaves NATS out
    #[arg(long)]
    without_nats: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// Calls accepted and completed a second
    Rates,
    /// Request to delivery on an idle cluster
    Latency,
    /// Memory and rates with a long queue
    Backlog,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let wants = |part| options.parts.contains(&part);
    if wants(Part::Rates) {
        process::require(&["etcd", "nats-server"][..2 - usize::from(options.without_nats)])?;
    }
    for build in options.builds.resolve()? {
        println!(
            "{}: three nodes with default settings. The function has NumberParallelRequest and \
             NumberParallelRequestPerPod {}.\n",
            build.name, options.parallel
        );
        let start =
            async || Queue::start(&build, options.scratch.folder()?, options.parallel).await;
        if wants(Part::Latency) {
            latency(&mut start().await?).await?;
        }
        if wants(Part::Rates) {
            rates(&mut start().await?, &options).await?;
        }
        if wants(Part::Backlog) {
            backlog(&mut start().await?, &options).await?;
        }
    }
    Ok(())
}

fn load(calls: u32, values: Values) -> Load {
    Load::filling(calls as usize, values)
}

/// What each round measures, with the least multiple of etcd's rate that it should reach.
const RATES: [(&str, Option<f64>); 7] = [
    ("etcd: puts", None),
    ("slimgate: accepted, queue paused", Some(2.0)),
    ("slimgate: drained after that", None),
    ("slimgate: accepted while delivering", Some(2.0)),
    (
        "slimgate: completed, first request to last result",
        Some(1.0),
    ),
    ("NATS: accepted while consuming", None),
    ("NATS: completed, first publish to last removal", None),
];

/// What the queue is held against.
struct Peers {
    etcd: Cluster,
    nats: Option<Cluster>,
    _folder: TempDir,
}

impl Peers {
    /// With NATS, if it is told how many messages its consumer may hold.
    async fn start(folder: TempDir, window: Option<usize>) -> Result<Self> {
        let etcd = Cluster::etcd(folder.path(), NODES).await?;
        let mut nats = None;
        if let Some(window) = window {
            let cluster = nats.insert(Cluster::nats(folder.path(), NODES).await?);
            let port = cluster.nodes[0].port;
            // JetStream is silent until it has a leader.
            let create = async || Nats::open(port).await?.create(window).await;
            let create = async || timeout(Duration::from_secs(2), create()).await?;
            cluster.nodes[0].process.until(create).await?;
        }
        Ok(Self {
            etcd,
            nats,
            _folder: folder,
        })
    }

    /// The [`RATES`] of each round.
    async fn rounds(&mut self, queue: &mut Queue, load: Load, count: u32) -> Result<Vec<Vec<f64>>> {
        let warm_up = Load {
            keys: load.keys.div_ceil(25),
            ..load
        };
        let mut rounds = Vec::new();
        for round in 0..=count {
            let load = if round == 0 { warm_up } else { load };
            let puts = load
                .run(System::Etcd, &[self.etcd.leader_port().await?])
                .await?;
            let mut rates = vec![puts.all_right()?.rate()];
            rates.extend([queue.fill(load).await?, queue.drain().await?]);
            rates.extend(queue.flow(load).await?);
            if let Some(nats) = &mut self.nats {
                rates.extend(work_queue(nats, load).await?);
            }
            rounds.extend((round > 0).then_some(rates));
        }
        Ok(rounds)
    }
}

async fn rates(queue: &mut Queue, options: &Options) -> Result<()> {
    let window = (!options.without_nats).then_some(options.parallel);
    let mut peers = Peers::start(options.scratch.folder()?, window).await?;
    let load = load(options.calls, Values::Small);
    let rounds = peers.rounds(queue, load, options.rounds).await?;
    let mut table = Table::new(&["What", "A second", "Range", "To etcd"]);
    for (at, (what, least)) in RATES.into_iter().enumerate().take(rounds[0].len()) {
        let rates = || rounds.iter().map(|round| round[at]);
        let [low, high] = [f64::min, f64::max].map(|pick| rates().fold(f64::NAN, pick));
        let ratio = median(rounds.iter().map(|round| round[at] / round[0]));
        let target = least.map(|least| format!(" ({}: ≥ {least})", verdict(ratio >= least)));
        table.row([
            what.into(),
            format!("{:.0}", median(rates())),
            format!("{low:.0} to {high:.0}"),
            format!("{ratio:.2}{}", target.unwrap_or_default()),
        ]);
    }
    let (rounds, calls, connections) = (options.rounds, options.calls, load.connections);
    println!(
        "Medians of {rounds} runs of {calls} calls of 256 B, {connections} connections at the leader\n\n{table}"
    );
    if window.is_some() {
        println!(
            "NATS does not sync before it acknowledges. Its consumer calls no function and stores no result.\n"
        );
    }
    Ok(())
}

/// Messages accepted a second, and completed.
async fn work_queue(nats: &mut Cluster, load: Load) -> Result<[f64; 2]> {
    let port = nats.leader_port().await?;
    let (consumer, mut watcher) = (Nats::open(port).await?, Nats::open(port).await?);
    let (consumer, began) = (tokio::spawn(consumer.consume(load.keys)), Instant::now());
    let accepted = load.run(System::Nats, &[port]).await?.all_right()?.rate();
    let emptied = async {
        consumer.await??;
        while watcher.state().await?.1 > 0 {
            sleep(Duration::from_millis(5)).await;
        }
        anyhow::Ok(())
    };
    timeout(10 * PATIENCE, emptied).await??;
    Ok([accepted, load.keys as f64 / began.elapsed().as_secs_f64()])
}

async fn latency(queue: &mut Queue) -> Result<()> {
    const SAMPLES: usize = 200;
    let mut table = Table::new(&["Sent to", "One set ms", "Request to delivery ms", "Ratio"]);
    let leader = queue.cluster.leader().await?;
    for (what, node) in [("The leader", leader), ("A follower", (leader + 1) % 3)] {
        let pairs = queue.latencies(node, SAMPLES).await?;
        let [set, call] =
            [0, 1].map(|at| median(pairs.iter().map(|it| it[at].as_secs_f64() * 1e3)));
        let ratio = format!("{:.2} ({}: ≤ 3)", call / set, verdict(call <= 3.0 * set));
        table.row([
            what.into(),
            format!("{set:.2}"),
            format!("{call:.2}"),
            ratio,
        ]);
    }
    println!("An idle cluster: medians of {SAMPLES} of each, taken in turn\n\n{table}");
    Ok(())
}

async fn backlog(queue: &mut Queue, options: &Options) -> Result<()> {
    let short = load(options.calls.min(options.backlog), Values::Kibibyte);
    let mut shorts = Vec::new();
    for _ in 0..options.rounds {
        shorts.push([queue.fill(short).await?, queue.drain().await?]);
    }
    let filling = queue.fill(load(options.backlog, Values::Kibibyte)).await?;
    let accepted = queue.fill(short).await?;
    let disk = queue.cluster.nodes[0].disk_bytes()? >> 20;
    let drained = queue.drain().await?;

    let mut table = Table::new(&["A second", "Short queue", "Long queue", "Ratio"]);
    for (what, at, long) in [
        ("Accepted while it fills", 0, filling),
        ("Accepted once it is full", 0, accepted),
        ("Drained", 1, drained),
    ] {
        let short = median(shorts.iter().map(|rates| rates[at]));
        let ratio = format!(
            "{:.2} ({}: ≥ 0.5)",
            long / short,
            verdict(2.0 * long >= short)
        );
        table.row([
            what.into(),
            format!("{short:.0}"),
            format!("{long:.0}"),
            ratio,
        ]);
    }
    let peaks = queue
        .cluster
        .nodes
        .iter()
        .map(|node| peak_resident_mib(node.process.id()));
    let peak = peaks
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .fold(0.0, f64::max);
    println!(
        "{} calls of 1 KiB waiting, against {}\n\n{table}",
        options.backlog, short.keys
    );
    println!(
        "Most resident memory of any node: {peak:.1} MiB ({}: < {MAX_RESIDENT_MIB}). Disk of one node when full: {disk} MiB.\n",
        verdict(peak < MAX_RESIDENT_MIB)
    );
    Ok(())
}

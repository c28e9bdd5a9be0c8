//! Writes and linearizable reads a second on three nodes, beside etcd and Redis.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;

use super::all::{Beside, Figures, Plan, Unit};
use crate::kv::{Cluster, Extent, Load, Operation, Scratch, System, Tally, Values};
use crate::process;
use crate::product::Builds;
use crate::report::{Table, median, percentiles, verdict};
use crate::usage::CpuClock;

const NODES: u16 = 3;

/// Gives reads something to find, and warms each store up.
const PRELOAD: Load = Load::filling(10_000, Values::Small);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    builds: Builds,
    #[command(flatten)]
    scratch: Scratch,
    /// The requests to send
    #[arg(long, value_delimiter = ',', default_value = "write,read")]
    operations: Vec<Operation>,
    /// The nodes to send them to
    #[arg(long, value_delimiter = ',', default_value = "leader,follower,all")]
    at: Vec<Place>,
    /// The numbers of connections, each with one request at a time
    #[arg(long, value_delimiter = ',', default_value = "1,12,64,256", value_parser = value_parser!(u16).range(1..=1000))]
    connections: Vec<u16>,
    /// The stores to compare with; none if the flag has no value
    #[arg(long, value_delimiter = ',', num_args = 0.., default_value = "etcd,redis")]
    peers: Vec<System>,
    /// Runs of each store in each case
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// The length of one run
    #[arg(long, default_value_t = 2000, value_parser = value_parser!(u64).range(100..=600_000))]
    milliseconds: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Place {
    Leader,
    /// One follower
    Follower,
    /// Connections spread over all nodes
    All,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let wants = |peer| options.peers.contains(&peer);
    let programs = [(System::Etcd, "etcd"), (System::Redis, "redis-server")];
    let programs = programs.iter().filter(|it| wants(it.0)).map(|it| it.1);
    process::require(&programs.collect::<Vec<_>>())?;
    let builds = options.builds.resolve()?;

    let folder = options.scratch.folder()?;
    let mut clusters = Vec::new();
    for build in &builds {
        clusters.push(Cluster::slimgate(build, folder.path(), NODES).await?);
    }
    if wants(System::Etcd) {
        clusters.push(Cluster::etcd(folder.path(), NODES).await?);
    }
    if wants(System::Redis) {
        clusters.push(Cluster::redis(folder.path()).await?);
    }
    preload(&clusters, PRELOAD).await?;

    let (rounds, milliseconds) = (options.rounds, options.milliseconds);
    println!("Medians of {rounds} runs of {milliseconds} ms.\n");
    let mut all_right = true;
    for &operation in &options.operations {
        for &place in &options.at {
            all_right &= compare(operation, place, &mut clusters, &options).await?;
        }
    }
    ensure!(all_right, "not every answer was right");
    Ok(())
}

async fn preload(clusters: &[Cluster], load: Load) -> Result<()> {
    for cluster in clusters {
        let tally = load.run(cluster.system, &cluster.ports()).await?;
        (tally.all_right()).with_context(|| format!("cannot fill {}", cluster.name))?;
    }
    Ok(())
}

/// The store's rows of `all`. Redis has no replica, so it is shown and sets no ratio.
pub(super) async fn rows(plan: &Plan) -> Result<()> {
    let folder = plan.folder()?;
    let mut clusters = [
        Cluster::slimgate(&plan.build, folder.path(), NODES).await?,
        Cluster::etcd(folder.path(), NODES).await?,
        Cluster::redis(folder.path()).await?,
    ];
    preload(&clusters, PRELOAD).await?;
    let (leader, follower) = (
        (Place::Leader, "the leader"),
        (Place::Follower, "a follower"),
    );
    for (verb, operation) in [("Write", Operation::Write), ("Read", Operation::Read)] {
        for (connections, (place, at)) in [(1, leader), (16, leader), (256, leader), (16, follower)]
        {
            let load = Load {
                operation,
                connections,
                extent: Extent::RandomKeysFor(plan.length()),
                ..PRELOAD
            };
            let figures = async {
                let results = measure(load, place, &mut clusters, plan.settings.rounds).await?;
                for series in &results {
                    if let Some(error) = series.failures().next() {
                        bail!("{}: {error:#}", series.name);
                    }
                }
                let peers = results[1..]
                    .iter()
                    .zip(["etcd", "Redis"])
                    .map(|(other, peer)| {
                        let pairs = results[0].rates().zip(other.rates()).map(<[_; 2]>::from);
                        Figures::new(Unit::PerSecond, Beside::Peer(peer), pairs)
                    });
                peers.reduce(Figures::also).context("no peer")
            };
            let name = format!("{verb} 256 B, {connections} at a time, at {at}");
            plan.row(&name, figures).await;
        }
    }
    Ok(())
}

/// Prints one table, and says whether every answer was right.
async fn compare(
    operation: Operation,
    place: Place,
    clusters: &mut [Cluster],
    options: &Options,
) -> Result<bool> {
    let mut table = Table::new(&[
        "Connections",
        "Store",
        "Requests/s",
        "Range",
        "p50 ms",
        "p99 ms",
        "p99.9 ms",
        "CPU µs",
        "Load µs",
        "Wrong",
        "To etcd",
    ]);
    let mut failures = Vec::new();
    // One connection cannot be spread.
    let counts = options.connections.iter().map(|&count| usize::from(count));
    for connections in counts.filter(|&count| count > 1 || place != Place::All) {
        let extent = Extent::RandomKeysFor(Duration::from_millis(options.milliseconds));
        let load = Load {
            operation,
            connections,
            extent,
            ..PRELOAD
        };
        let results = measure(load, place, clusters, options.rounds).await?;
        let etcd = results.iter().find(|series| series.system == System::Etcd);
        for series in &results {
            let least = target(load, place).filter(|_| series.system == System::Slimgate);
            let ratio = etcd.map(|etcd| series.ratio_to(etcd, least));
            table.row(
                series
                    .cells(connections)
                    .into_iter()
                    .chain([ratio.unwrap_or_default()]),
            );
            let failure = series.failures().next();
            failures.extend(failure.map(|error| format!("{} FAILED: {error:#}\n", series.name)));
        }
    }
    let what = match operation {
        Operation::Read => "Reads",
        _ => "Writes",
    };
    let at = match place {
        Place::Leader => "at the leader",
        Place::Follower => "at a follower",
        Place::All => "spread over all nodes",
    };
    println!("{what} {at}\n\n{table}");
    failures.iter().for_each(|failure| println!("{failure}"));
    Ok(failures.is_empty())
}

/// The least rate that slimgate should reach, as a multiple of etcd's.
fn target(load: Load, place: Place) -> Option<f64> {
    (place == Place::Leader).then_some(match (load.operation, load.connections) {
        (Operation::Write, ..12) => 1.3,
        (Operation::Write, 12..64) => 2.0,
        _ => 3.0,
    })
}

/// The stores take turns, so that a change in the machine's speed falls on all of them.
async fn measure(
    load: Load,
    place: Place,
    clusters: &mut [Cluster],
    rounds: u32,
) -> Result<Vec<Series>> {
    let has_place = |cluster: &&mut Cluster| place == Place::Leader || cluster.nodes.len() > 1;
    let mut clusters: Vec<_> = clusters.iter_mut().filter(has_place).collect();
    let series = clusters.iter().map(|cluster| Series {
        name: cluster.name.clone(),
        system: cluster.system,
        runs: Vec::new(),
    });
    let mut results: Vec<_> = series.collect();
    for round in 0..rounds as usize {
        for turn in 0..clusters.len() {
            let index = (round + turn) % clusters.len();
            let run = Run::of(load, place, clusters[index]).await?;
            results[index].runs.push(run);
        }
    }
    Ok(results)
}

struct Run {
    tally: Tally,
    /// CPU time of all nodes together, and of the generator.
    nodes_cpu: Duration,
    load_cpu: Duration,
}

impl Run {
    async fn of(load: Load, place: Place, cluster: &mut Cluster) -> Result<Self> {
        let leader = cluster.leader().await?;
        let mut ports = cluster.ports();
        ports.rotate_left(leader);
        let ports = match place {
            Place::Leader => &ports[..1],
            Place::Follower => &ports[1..2],
            Place::All => &ports,
        };
        let nodes = cluster.nodes.iter().map(|node| node.process.id());
        let processes: Vec<_> = [std::process::id()].into_iter().chain(nodes).collect();
        let clocks = || {
            processes
                .iter()
                .map(|&id| CpuClock::read(id))
                .collect::<Result<Vec<_>>>()
        };
        let before = clocks()?;
        let mut tally = load.run(cluster.system, ports).await?;
        let after = clocks()?;
        let mut used = after
            .iter()
            .zip(&before)
            .map(|(now, then)| now.since(then).total);
        if cluster.leader().await? != leader {
            tally.failures.push(anyhow::anyhow!("the leader changed"));
        }
        Ok(Self {
            tally,
            load_cpu: used.next().unwrap_or_default(),
            nodes_cpu: used.sum(),
        })
    }
}

/// One store's runs of one case.
struct Series {
    name: String,
    system: System,
    runs: Vec<Run>,
}

impl Series {
    fn rates(&self) -> impl Iterator<Item = f64> {
        self.runs.iter().map(|run| run.tally.rate())
    }

    fn failures(&self) -> impl Iterator<Item = &anyhow::Error> {
        self.runs.iter().flat_map(|run| &run.tally.failures)
    }

    /// The median of each round's ratio, since runs close in time met the same machine.
    fn ratio_to(&self, other: &Self, least: Option<f64>) -> String {
        let ratio = median(
            self.rates()
                .zip(other.rates())
                .map(|(own, other)| own / other),
        );
        let are_right = self.failures().chain(other.failures()).next().is_none();
        match least {
            Some(least) => format!(
                "{ratio:.2} ({}: ≥ {least})",
                verdict(are_right && ratio >= least)
            ),
            None => format!("{ratio:.2}"),
        }
    }

    fn cells(&self, connections: usize) -> Vec<String> {
        let each = |cpu: fn(&Run) -> Duration| {
            let each = |run: &Run| cpu(run).as_secs_f64() * 1e6 / run.tally.latencies.len() as f64;
            format!("{:.0}", median(self.runs.iter().map(each)))
        };
        let [least, most] = [f64::min, f64::max].map(|pick| self.rates().fold(f64::NAN, pick));
        let latencies = self.runs.iter().flat_map(|run| &run.tally.latencies);
        let latencies = percentiles(latencies.copied().collect(), [0.5, 0.99, 0.999]);
        let mut cells = vec![
            connections.to_string(),
            self.name.clone(),
            format!("{:.0}", median(self.rates())),
            format!("{least:.0} to {most:.0}"),
        ];
        cells.extend(latencies.map(|latency| format!("{latency:.2}")));
        cells.extend([each(|run| run.nodes_cpu), each(|run| run.load_cpu)]);
        cells.push(self.failures().count().to_string());
        cells
    }
}

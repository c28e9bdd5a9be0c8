//! What a store that holds far more than its memory costs: memory, write rate, restart and disk.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::value_parser;

use crate::kv::{Cluster, Extent, Load, Operation, Scratch, Tally, Values};
use crate::product::Builds;
use crate::report::{Table, median, percentiles, verdict};
use crate::usage;

const MIB: f64 = (1 << 20) as f64;
const FEW_KEYS: usize = 10_000;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    builds: Builds,
    #[command(flatten)]
    scratch: Scratch,
    /// How much to store, in MiB of values
    #[arg(long, default_value_t = 2048, value_parser = value_parser!(u32).range(32..=65_536))]
    mib: u32,
    /// The size of the cluster
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u16).range(1..=7))]
    nodes: u16,
    /// Runs of overwrites on the full store
    #[arg(long, default_value_t = 6, value_parser = value_parser!(u32).range(2..=1000))]
    rounds: u32,
    /// The length of one run
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..=600))]
    seconds: u64,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    for build in options.builds.resolve()? {
        let folder = options.scratch.folder()?;
        let cluster = Cluster::slimgate(&build, folder.path(), options.nodes).await?;
        let table = Table::new(&[
            "Step",
            "Seconds",
            "Requests/s",
            "p99.9 ms",
            "Peak MiB",
            "Disk MiB",
        ]);
        let mut trial = Trial {
            cluster,
            table,
            peak_mib: 0.0,
        };
        let verdicts = trial.run(&options).await;
        println!("{}\n\n{}", build.name, trial.table);
        println!("{}", verdicts?);
    }
    Ok(())
}

struct Trial {
    cluster: Cluster,
    table: Table,
    /// Of any node so far, through restarts.
    peak_mib: f64,
}

impl Trial {
    async fn run(&mut self, options: &Options) -> Result<Table> {
        let values = Values::Mixed;
        let (mut keys, mut bytes) = (0, 0);
        while bytes < (options.mib as usize) << 20 {
            bytes += values.of(keys).len();
            keys += 1;
        }
        let overwrite = Load {
            operation: Operation::Write,
            connections: 64,
            keys,
            values,
            extent: Extent::RandomKeysFor(Duration::from_secs(options.seconds)),
        };
        let empty = Load {
            keys: FEW_KEYS,
            ..overwrite
        };
        let empty = self.step("Write, from empty", empty).await?.rate();
        let fill = Load {
            connections: 256,
            extent: Extent::EachKeyOnce,
            ..overwrite
        };
        self.step(&format!("Fill with {keys} values"), fill).await?;
        let (mut rates, mut sizes) = (Vec::new(), Vec::new());
        for _ in 0..options.rounds {
            rates.push(self.step("Overwrite", overwrite).await?.rate());
            sizes.push(self.disk_mib()?);
        }
        let leader = self.cluster.leader().await?;
        let restart = self.cluster.crash(leader).await?.as_secs_f64();
        let read = Load {
            operation: Operation::Read,
            ..overwrite
        };
        self.step_at(leader, "Read, at the restarted node", read)
            .await?;

        // The log comes and goes with snapshots, so each half is judged by its greatest size.
        let (earlier, later) = sizes.split_at(sizes.len() / 2);
        let [earlier, later] =
            [earlier, later].map(|half| half.iter().copied().fold(0.0, f64::max));
        let growth = (later / earlier - 1.0) * 100.0;
        let (peak, kept) = (self.peak_mib, median(rates) / empty);
        let mut table = Table::new(&["Figure", "Measured", "Target"]);
        for (figure, measured, is_met, target) in [
            ("Peak resident MiB", peak, peak < 96.0, "< 96"),
            (
                "Write rate, full to empty",
                kept,
                kept >= 1.0 / 3.0,
                "≥ 1/3",
            ),
            (
                "Seconds to ready after SIGKILL",
                restart,
                restart <= 5.0,
                "≤ 5",
            ),
            (
                "Disk growth under overwrites, %",
                growth,
                growth < 5.0,
                "< 5",
            ),
        ] {
            let target = format!("{}: {target}", verdict(is_met));
            table.row([figure.into(), format!("{measured:.2}"), target]);
        }
        Ok(table)
    }

    async fn step(&mut self, title: &str, load: Load) -> Result<Tally> {
        let leader = self.cluster.leader().await?;
        self.step_at(leader, title, load).await
    }

    async fn step_at(&mut self, node: usize, title: &str, load: Load) -> Result<Tally> {
        let tally = load
            .run(self.cluster.system, &[self.cluster.nodes[node].port])
            .await?;
        let tally = tally.all_right().with_context(|| title.to_owned())?;
        for node in &self.cluster.nodes {
            self.peak_mib = self
                .peak_mib
                .max(usage::peak_resident_mib(node.process.id())?);
        }
        let [slow] = percentiles(tally.latencies.clone(), [0.999]);
        self.table.row([
            title.into(),
            format!("{:.1}", tally.elapsed.as_secs_f64()),
            format!("{:.0}", tally.rate()),
            format!("{slow:.1}"),
            format!("{:.1}", self.peak_mib),
            format!("{:.0}", self.disk_mib()?),
        ]);
        Ok(tally)
    }

    /// The size of the largest node's folder.
    fn disk_mib(&self) -> Result<f64> {
        let mut nodes = self.cluster.nodes.iter();
        nodes.try_fold(0.0, |most, node| {
            Ok(f64::max(most, node.disk_bytes()? as f64 / MIB))
        })
    }
}

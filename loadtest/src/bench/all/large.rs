//! What takes longer as a store grows: filling, lists, a restart, backup and restore.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::data::{ETCD, ids, lists};
use super::plan::timed;
use super::{Beside, Figures, Plan, Unit};
use crate::bench::files::{copies_of, hash_and_copy};
use crate::client;
use crate::kv::{self, Cluster, Extent, Load, Operation, System, Values};
use crate::process::{Process, free_ports};

const PAGE: usize = 100;
const FILE: &str = "backup.slimgate";
const COMMAND_PATIENCE: Duration = Duration::from_secs(1800);
const ONE_COPY: Beside = Beside::Floor("hash, one synced copy");
const THREE_COPIES: Beside = Beside::Floor("hash, three synced copies");

struct Filled<'a> {
    plan: &'a Plan,
    folder: &'a Path,
    filling: Load,
    keys: Vec<String>,
}

pub(super) async fn rows(plan: &Plan) -> Result<()> {
    let (folder, count) = (plan.folder()?, plan.settings.keys as usize);
    let filled = Filled {
        plan,
        folder: folder.path(),
        filling: Load {
            connections: 256,
            ..Load::filling(count, Values::Small)
        },
        keys: kv::sorted_keys(count),
    };
    let mut ours = Cluster::slimgate(&plan.build, folder.path(), 3).await?;
    let mut etcd = Cluster::etcd(folder.path(), 3).await?;
    let rates = [filled.fill(&mut ours).await?, filled.fill(&mut etcd).await?];
    let figures = Figures::new(Unit::PerSecond, ETCD, [rates]);
    plan.add(&format!("Write {count} new keys"), figures);

    let (ports, keys) = (
        [ours.leader_port().await?, etcd.leader_port().await?],
        &filled.keys,
    );
    for (order, path) in [("", "/data/sets"), (" by id", "/data/sets?prefix=")] {
        let name = format!("List {count} keys{order}");
        plan.row(&name, lists(plan, ports, path, ("", 0), keys))
            .await;
    }
    let (after, page) = (&keys[count / 2], &keys[count / 2 + 1..][..PAGE]);
    let path = format!("/data/sets?after={after}&limit={PAGE}");
    let measure = lists(plan, ports, &path, (after, PAGE as u64), page);
    plan.row(&format!("List {PAGE} of {count} keys"), measure)
        .await;

    let measure = async {
        let pairs = plan.pairs(
            async || filled.restart(&mut ours).await,
            async || filled.restart(&mut etcd).await,
        );
        Ok(Figures::new(Unit::Milliseconds, ETCD, pairs.await?))
    };
    plan.row(&format!("Restart a follower with {count} keys"), measure)
        .await;
    drop(etcd);

    // The floors copy this first backup, and the restores show that it is right.
    filled.at_leader("backup", &mut ours).await?;
    let backup = async || {
        fs::remove_file(filled.folder.join(FILE))?;
        filled.at_leader("backup", &mut ours).await
    };
    let measure = filled.beside_copies(backup, ONE_COPY, 1);
    plan.row(&format!("Back up {count} keys"), measure).await;
    drop(ours);

    let measure = filled.beside_copies(async || filled.restore_folder().await, ONE_COPY, 1);
    plan.row(&format!("Restore {count} keys to a folder"), measure)
        .await;
    let measure = filled.beside_copies(async || filled.restore_cluster().await, THREE_COPIES, 3);
    plan.row(&format!("Restore {count} keys to three nodes"), measure)
        .await;
    Ok(())
}

impl Filled<'_> {
    async fn fill(&self, cluster: &mut Cluster) -> Result<f64> {
        let ports = [cluster.leader_port().await?];
        let tally = self.filling.run(cluster.system, &ports).await?;
        Ok(tally.all_right()?.rate())
    }

    /// Reads up to 10,000 of the values, which lie all over the key space.
    async fn sample(&self, system: System, port: u16) -> Result<()> {
        let reads = Load {
            operation: Operation::Read,
            keys: self.filling.keys.min(10_000),
            extent: Extent::EachKeyOnce,
            ..self.filling
        };
        reads.run(system, &[port]).await?.all_right().map(drop)
    }

    /// The milliseconds from after SIGKILL until the node is ready.
    async fn restart(&self, cluster: &mut Cluster) -> Result<f64> {
        let follower = (cluster.leader().await? + 1) % cluster.nodes.len();
        let time = cluster.crash(follower).await?;
        (self.sample(cluster.system, cluster.nodes[follower].port)).await?;
        Ok(time.as_secs_f64() * 1e3)
    }

    async fn beside_copies(
        &self,
        ours: impl AsyncFnMut() -> Result<f64>,
        floor: Beside,
        copies: usize,
    ) -> Result<Figures> {
        let file = self.folder.join(FILE);
        let theirs = async || {
            let (milliseconds, ()) = timed(async { hash_and_copy(&file, copies) }).await?;
            copies_of(&file, copies).try_for_each(fs::remove_file)?;
            Ok(milliseconds)
        };
        let pairs = self.plan.pairs(ours, theirs).await?;
        Ok(Figures::new(Unit::Milliseconds, floor, pairs))
    }

    /// The milliseconds that `slimgate VERB FILE FLAGS` takes.
    async fn command(&self, verb: &str, flags: &[&str]) -> Result<f64> {
        let mut command = self.plan.build.bare(self.folder);
        command.args([verb, FILE]).args(flags);
        let run = async { Process::spawn(&mut command)?.finish(COMMAND_PATIENCE).await };
        Ok(timed(run).await?.0)
    }

    async fn at_leader(&self, verb: &str, cluster: &mut Cluster) -> Result<f64> {
        let leader = cluster.leader().await?;
        let node = &mut cluster.nodes[leader];
        let (url, file) = (
            format!("--url=http://127.0.0.1:{}", node.port),
            node.data().join("admin-token"),
        );
        let token = (node.process.until(async || Ok(fs::read_to_string(&file)?))).await?;
        self.command(verb, &[&url, &format!("--token={}", token.trim())])
            .await
    }

    async fn restore_cluster(&self) -> Result<f64> {
        let folder = self.plan.folder()?;
        let mut cluster = Cluster::slimgate(&self.plan.build, folder.path(), 3).await?;
        let milliseconds = self.at_leader("restore", &mut cluster).await?;
        self.check(cluster.leader_port().await?).await?;
        Ok(milliseconds)
    }

    async fn restore_folder(&self) -> Result<f64> {
        let (folder, port) = (self.plan.folder()?, free_ports(1)?);
        let data = folder.path().join("restored");
        let flag = format!("--data={}", data.display());
        let milliseconds = self.command("restore", &[&flag]).await?;
        let mut command = (self.plan.build).node(folder.path(), port, &json!({}))?;
        command.env("SlimData__Directory", data);
        let mut node = Process::spawn(command.env("Data__DefaultVisibility", "Public"))?;
        node.until(async || client::get(port, "/ready").await)
            .await?;
        self.check(port).await?;
        Ok(milliseconds)
    }

    async fn check(&self, port: u16) -> Result<()> {
        let listed = ids(&client::get(port, "/data/sets").await?)?;
        ensure!(listed == self.keys, "the restored store has other keys");
        self.sample(System::Slimgate, port).await
    }
}

//! `slimgate local up` with three nodes, and what can be learned of them from outside.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::ledger::RETENTION;
use super::pace::MAX_OPEN;
use crate::process::{Process, free_ports};
use crate::product::{Build, WORKER_TOKEN};
use crate::{client, cores, usage};

/// The node that is never ended, so that a leak in it has the whole run to show.
pub(super) const SPARED: usize = 0;
/// It outlasts a node's drain, and its idle connections to functions.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Site {
    pub(super) ports: [u16; 3],
    /// Before the folder, so that it has ended when that is removed.
    pub(super) supervisor: Process,
    folder: TempDir,
}

impl Site {
    pub(super) async fn start(build: &Build, folder: TempDir) -> Result<Self> {
        let files = getrlimit(Resource::Nofile);
        let (current, needed) = (files.maximum, MAX_OPEN as u64 * 4 / 3);
        let is_enough = current.is_none_or(|it| it >= needed);
        ensure!(is_enough, "the soak needs {needed} open files");
        setrlimit(Resource::Nofile, Rlimit { current, ..files })?;

        let first = free_ports(16)?;
        let mut command = build.command(folder.path(), &["local", "up"], &manifest(first)?)?;
        // The load needs a core of its own to offer more than the cluster can take.
        let mut supervisor = cores::pair()?.0.run(|| Process::spawn(&mut command))?;
        (supervisor.until(async || client::get(first, "/ready").await)).await?;
        let site = Self {
            ports: [1, 2, 3].map(|index| first + index),
            supervisor,
            folder,
        };
        site.leader().await?;
        Ok(site)
    }

    /// Waits until every node is ready and one leads.
    pub(super) async fn leader(&self) -> Result<usize> {
        until("the cluster is whole", async || {
            let mut leaders = Vec::new();
            for (node, port) in self.ports.into_iter().enumerate() {
                client::get(port, "/ready").await?;
                let page = Page::of(port).await?;
                let voters = page.value("slimdata_raft_member_count")?;
                ensure!(voters == 3.0, "{voters} nodes vote");
                let leads = page.value("slimdata_raft_has_leader_lease")? == 1.0;
                leaders.extend(leads.then_some(node));
            }
            ensure!(leaders.len() == 1, "{} nodes lead", leaders.len());
            Ok(leaders[0])
        })
        .await
    }

    pub(super) fn data(&self, node: usize) -> PathBuf {
        (self.folder.path()).join(format!("state/data/slimfaas-{node}"))
    }

    /// A node is the supervisor's child that holds its data folder's lock.
    pub(super) fn node_id(&self, node: usize) -> Result<u32> {
        let lock = self.data(node).join("lock");
        let holds_it = |id: &u32| {
            let files = fs::read_dir(format!("/proc/{id}/fd")).into_iter().flatten();
            (files.flatten()).any(|it| it.path().read_link().is_ok_and(|it| it == lock))
        };
        let id = usage::children(self.supervisor.id())?
            .into_iter()
            .find(holds_it);
        id.with_context(|| format!("node {node} is not running"))
    }

    pub(super) fn node_ids(&self) -> Result<[u32; 3]> {
        Ok([self.node_id(0)?, self.node_id(1)?, self.node_id(2)?])
    }

    fn logs(&self) -> PathBuf {
        self.folder.path().join("state/logs")
    }

    /// A task can panic without its node's death.
    pub(super) fn ensure_no_panic(&self) -> Result<()> {
        for file in fs::read_dir(self.logs())? {
            let path = file?.path();
            // The log of a run may be removed meanwhile.
            let log = fs::read(&path).unwrap_or_default();
            let has_panic = String::from_utf8_lossy(&log).contains("panicked at");
            ensure!(!has_panic, "{:?} has a panic", path.file_name());
        }
        Ok(())
    }

    /// Moves the logs out of the folder that is about to be removed.
    pub(super) fn keep_logs(&self) -> Result<PathBuf> {
        let kept = self.folder.path().with_extension("logs");
        fs::rename(self.logs(), &kept)?;
        Ok(kept)
    }
}

fn manifest(port: u16) -> Result<Value> {
    let command = json!([env::current_exe()?, "soak-function"]);
    let function = |mut annotations: Value| {
        annotations["SlimFaas/Function"] = "true".into();
        json!({ "command": command, "annotations": annotations })
    };
    let job = json!({
        "command": ["true"],
        "annotations": { "SlimFaas/Job": "true", "SlimFaas/NumberParallelJob": "4" },
    });
    Ok(json!({
        "settings": {
            // On one core there would be one, and nothing would cross between threads.
            "SlimGate__Threads": "2",
            "SlimGate__WorkerToken": WORKER_TOKEN,
            "SlimGate__AsyncResultSeconds": RETENTION.as_secs().to_string(),
            "SlimGate__JobHistorySeconds": RETENTION.as_secs().to_string(),
        },
        "state": { "directory": "state" },
        "cluster": {
            "nodes": 3,
            "entrypointPort": port,
            "nodeHttpPortBase": port + 1,
            "raftPortBase": port + 4,
        },
        "processPorts": { "from": port + 7, "to": port + 15 },
        "functions": {
            "echo": function(json!({
                "SlimFaas/ReplicasMin": "2",
                "SlimFaas/ReplicasAtStart": "2",
                "SlimFaas/NumberParallelRequest": "64",
                "SlimFaas/NumberParallelRequestPerPod": "32",
                "SlimFaas/SubscribeEvents": "bench",
                "SlimGate/OpenApi": "/soak/openapi.json",
            })),
            "sleepy": function(json!({ "SlimFaas/TimeoutSecondBeforeSetReplicasMin": "1" })),
            "slow": function(json!({ "SlimFaas/ReplicasMin": "1", "SlimGate/MaxConcurrency": "16" })),
        },
        "jobs": { "once": job, "tick": job },
    }))
}

/// A node's metrics.
pub(super) struct Page(String);

impl Page {
    pub(super) async fn of(port: u16) -> Result<Self> {
        let page = client::get(port, "/metrics").await?;
        Ok(Self(String::from_utf8(page.into())?))
    }

    pub(super) fn value(&self, series: &str) -> Result<f64> {
        let mut lines = self.0.lines();
        let value = lines.find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        Ok(value
            .with_context(|| format!("/metrics has no {series}"))?
            .parse()?)
    }
}

/// Tries `check` until it succeeds.
pub(super) async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match check().await {
            Ok(value) => return Ok(value),
            Err(error) if began.elapsed() > PATIENCE => {
                bail!("gave up waiting until {what}: {error:#}")
            }
            Err(_) => sleep(Duration::from_millis(200)).await,
        }
    }
}

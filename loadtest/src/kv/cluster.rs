//! Starts the nodes of a store, with nothing that weakens its durability, and finds its leader.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::connection::Connection;
use super::{Nats, System};
use crate::client;
use crate::process::{self, Process, free_ports};
use crate::product::Build;

/// Where the nodes keep their data.
#[derive(clap::Args)]
pub(crate) struct Scratch {
    /// A folder on the disk to measure. Not /tmp by default, which is often in memory
    #[arg(long, value_name = "PATH", default_value = "/var/tmp")]
    directory: PathBuf,
}

impl Scratch {
    pub(crate) fn folder(&self) -> Result<TempDir> {
        let made = fs::canonicalize(&self.directory).and_then(tempfile::tempdir_in);
        made.with_context(|| format!("cannot use {}", self.directory.display()))
    }
}

pub(crate) struct Cluster {
    pub(crate) name: String,
    pub(crate) system: System,
    pub(crate) nodes: Vec<Node>,
}

pub(crate) struct Node {
    pub(crate) port: u16,
    pub(crate) process: Process,
    command: Command,
    folder: PathBuf,
}

impl Cluster {
    pub(crate) async fn slimgate(build: &Build, scratch: &Path, count: u16) -> Result<Self> {
        Self::slimgate_with(build, scratch, count, &json!({ "functions": {} })).await
    }

    pub(crate) async fn slimgate_with(
        build: &Build,
        scratch: &Path,
        count: u16,
        manifest: &Value,
    ) -> Result<Self> {
        let peers = free_ports(count)?;
        let command = |index: u16, port, folder: &Path| {
            let mut command = build.node(folder, port, manifest)?;
            command.env("SlimGate__InternalNetworks", "127.0.0.1");
            command.env("Data__DefaultVisibility", "Public");
            if count > 1 {
                command.env("SlimGate__ClusterPort", (peers + index).to_string());
                for peer in 0..count {
                    let address = format!("127.0.0.1:{}", peers + peer);
                    command.env(format!("SlimGate__Peers__{peer}"), address);
                }
            }
            Ok(command)
        };
        Self::start(&build.name, System::Slimgate, scratch, count, command).await
    }

    pub(crate) async fn etcd(scratch: &Path, count: u16) -> Result<Self> {
        let peers = free_ports(count)?;
        let url = |port: u16| format!("http://127.0.0.1:{port}");
        let members = (0..count).map(|index| format!("n{index}={}", url(peers + index)));
        let members = members.collect::<Vec<_>>().join(",");
        let command = |index: u16, port, folder: &Path| {
            let mut command = process::command("etcd", folder);
            command
                .args(["--name", &format!("n{index}")])
                .args(["--initial-cluster", &members])
                .args(["--listen-client-urls", &url(port)])
                .args(["--advertise-client-urls", &url(port)])
                .args(["--listen-peer-urls", &url(peers + index)])
                .args(["--initial-advertise-peer-urls", &url(peers + index)])
                // It keeps every revision, and a long run would pass the default 2 GiB.
                .args(["--quota-backend-bytes", "8589934592"]);
            Ok(command)
        };
        Self::start("etcd", System::Etcd, scratch, count, command).await
    }

    pub(crate) async fn nats(scratch: &Path, count: u16) -> Result<Self> {
        let peers = free_ports(count)?;
        let url = |index: u16| format!("nats://127.0.0.1:{}", peers + index);
        let routes = (0..count).map(url).collect::<Vec<_>>().join(",");
        let command = |index: u16, port: u16, folder: &Path| {
            let mut command = process::command("nats-server", folder);
            command
                .args(["--addr", "127.0.0.1", "--port", &port.to_string()])
                .args([
                    "--jetstream",
                    "--store_dir",
                    ".",
                    "--name",
                    &index.to_string(),
                ])
                .args(["--cluster_name", "bench", "--cluster", &url(index)])
                .args(["--routes", &routes]);
            Ok(command)
        };
        Self::start("NATS", System::Nats, scratch, count, command).await
    }

    pub(crate) async fn redis(scratch: &Path) -> Result<Self> {
        let command = |_, port: u16, folder: &Path| {
            let mut command = process::command("redis-server", folder);
            command
                .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
                .args(["--appendonly", "yes", "--appendfsync", "always"])
                .args(["--save", ""]);
            Ok(command)
        };
        Self::start("Redis", System::Redis, scratch, 1, command).await
    }

    async fn start(
        name: &str,
        system: System,
        scratch: &Path,
        count: u16,
        command: impl Fn(u16, u16, &Path) -> Result<Command>,
    ) -> Result<Self> {
        let mut nodes = Vec::new();
        for index in 0..count {
            let port = free_ports(1)?;
            let folder = scratch.join(port.to_string());
            fs::create_dir(&folder)?;
            let mut command = command(index, port, &folder)?;
            let process = Process::spawn(&mut command)?;
            nodes.push(Node {
                port,
                process,
                command,
                folder,
            });
        }
        for node in &mut nodes {
            node.until_ready(system, count.into()).await?;
        }
        let name = name.into();
        Ok(Self {
            name,
            system,
            nodes,
        })
    }

    /// The index of the node that leads now.
    pub(crate) async fn leader(&mut self) -> Result<usize> {
        let sample = match self.system {
            System::Slimgate | System::Route(_) | System::Queue(_) => {
                "slimdata_raft_has_leader_lease 1"
            }
            System::Etcd => "etcd_server_is_leader 1",
            System::Redis => return Ok(0),
            System::Nats => {
                let (name, _) = Nats::open(self.nodes[0].port).await?.state().await?;
                return Ok(name.parse()?);
            }
        };
        let ports = self.ports();
        let look = async || {
            let mut leaders = Vec::new();
            for (index, &port) in ports.iter().enumerate() {
                leaders.extend(reports(port, sample).await?.then_some(index));
            }
            ensure!(leaders.len() == 1, "{} nodes lead", leaders.len());
            Ok(leaders[0])
        };
        self.nodes[0].process.until(look).await
    }

    pub(crate) async fn leader_port(&mut self) -> Result<u16> {
        let leader = self.leader().await?;
        Ok(self.nodes[leader].port)
    }

    pub(crate) fn ports(&self) -> Vec<u16> {
        self.nodes.iter().map(|node| node.port).collect()
    }

    /// Kills a node with SIGKILL, starts it again, and gives the time from then until it is ready.
    pub(crate) async fn crash(&mut self, index: usize) -> Result<Duration> {
        let count = self.nodes.len();
        let node = &mut self.nodes[index];
        node.process.kill()?;
        let began = Instant::now();
        node.process = Process::spawn(&mut node.command)?;
        node.until_ready(self.system, count).await?;
        Ok(began.elapsed())
    }
}

impl Node {
    /// A slimgate node's data folder.
    pub(crate) fn data(&self) -> PathBuf {
        self.folder.join(format!("data-{}", self.port))
    }

    /// The space that its files take. The state file is sparse, so its length would mislead.
    pub(crate) fn disk_bytes(&self) -> Result<u64> {
        Ok(bytes_under(&self.folder)?)
    }

    async fn until_ready(&mut self, system: System, voters: usize) -> Result<()> {
        let (port, all_vote) = (self.port, format!("slimdata_raft_member_count {voters}"));
        let check = async || match system {
            System::Nats => Nats::open(port).await.map(drop),
            System::Slimgate | System::Route(_) | System::Queue(_) => {
                client::get(port, "/ready").await?;
                ensure!(reports(port, &all_vote).await?, "not every node votes");
                Ok(())
            }
            System::Etcd => client::get(port, "/health").await.map(drop),
            System::Redis => {
                Connection::open(system, port)
                    .await?
                    .write("ready", "")
                    .await
            }
        };
        self.process.until(check).await
    }
}

/// Whether the node's metrics have this line.
async fn reports(port: u16, sample: &str) -> Result<bool> {
    let page = client::get(port, "/metrics").await?;
    Ok(str::from_utf8(&page)?.lines().any(|line| line == sample))
}

pub(crate) fn bytes_under(path: &Path) -> io::Result<u64> {
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => fs::read_dir(path)?
            .map(|entry| bytes_under(&entry?.path()))
            .sum(),
        Ok(found) => Ok(found.blocks() * 512),
        // A log file may be purged meanwhile.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
        Err(error) => Err(error),
    }
}

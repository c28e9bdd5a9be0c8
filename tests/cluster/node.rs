//! One node of a cluster: its settings and data, and the processes that run on them in turn.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use serde_json::Value;
use tempfile::TempDir;

use super::MOST_NODES;
use crate::support::{Client, Process, Setup, Signal, TOKEN, eventually, wait_for};

/// It is also a [`Client`] of itself, at an address that restarts do not change.
pub(super) struct Node {
    /// Where its peers are told to find it.
    pub(super) listed: SocketAddr,
    /// Its cluster port, with no relay in between.
    pub(super) cluster_port: Client,
    client: Client,
    process: Option<Process>,
    earlier_log: String,
    setup: Setup,
    folder: TempDir,
}

pub(super) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Every file under `path`, at any depth.
pub(super) fn files_in(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|it| files_in(&it.unwrap().path()))
            .collect(),
        Err(_) => vec![path.to_owned()],
    }
}

impl Node {
    pub(super) fn new(setup: Setup, port: u16, cluster_port: u16, listed: SocketAddr) -> Self {
        let mut node = Self {
            listed,
            cluster_port: Client::new(loopback(cluster_port)),
            client: Client::new(loopback(port)),
            process: None,
            earlier_log: String::new(),
            setup,
            folder: TempDir::new().unwrap(),
        };
        node.set("SlimGate__Port", port.to_string());
        node.set("SlimGate__AdminToken", TOKEN);
        node.set("SlimData__Directory", node.data());
        node.set("Data__DefaultVisibility", "Public");
        node
    }

    /// Changes a setting for the next start.
    pub(super) fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.setup.command().env(name, value);
    }

    pub(super) fn data(&self) -> PathBuf {
        self.beside_data("data")
    }

    /// A path for the test's own use, on the same file system as the data.
    pub(super) fn beside_data(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Gives the id of the new process.
    pub(super) fn spawn(&mut self, peers: &[SocketAddr]) -> u32 {
        assert!(self.process.is_none(), "the node is already running");
        let port = self.cluster_port.address.port();
        let command = self.setup.command();
        command.env("SlimGate__ClusterPort", port.to_string());
        for place in 0..MOST_NODES {
            let name = format!("SlimGate__Peers__{place}");
            match peers.get(place) {
                Some(peer) => command.env(name, peer.to_string()),
                None => command.env_remove(name),
            };
        }
        self.process.insert(Process::spawn(command)).id()
    }

    pub(super) async fn until_listening(&mut self) {
        self.process.as_mut().unwrap().line("\"listening\"").await;
    }

    pub(super) fn signal(&mut self, signal: Signal) {
        self.process.as_mut().unwrap().signal(signal);
    }

    /// Waits for the end that a signal brings. Any but SIGKILL must end it cleanly.
    pub(super) async fn until_ended(&mut self) {
        let status = self.process.as_mut().unwrap().exit().await;
        assert!(matches!(status.code(), None | Some(0)), "{status}");
        self.earlier_log = self.log();
        self.process = None;
    }

    pub(super) async fn stop(&mut self, signal: Signal) {
        self.signal(signal);
        self.until_ended().await;
    }

    /// Kills it and deletes its data.
    pub(super) async fn wipe(&mut self) {
        self.stop(Signal::KILL).await;
        fs::remove_dir_all(self.data()).unwrap();
    }

    /// What all its processes have logged.
    pub(super) fn log(&self) -> String {
        let running = self.process.as_ref().map(|it| it.stdout() + &it.stderr());
        self.earlier_log.clone() + &running.unwrap_or_default()
    }

    /// Waits for a line of the log that has all these parts.
    pub(super) async fn until_logged(&self, parts: &[&str]) {
        let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
        let what = format!("a line with {parts:?}");
        eventually(&what, async || self.log().lines().any(has_all)).await;
    }

    pub(super) async fn status_of(&self, path: &str) -> u16 {
        self.get(path).send().await.status
    }

    /// The cluster as this node sees it.
    pub(super) async fn view(&self) -> Value {
        let reply = self.get("/cluster").bearer(TOKEN).send().await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.json()
    }

    /// The id that was minted with its data folder.
    pub(super) async fn id(&self) -> String {
        let id = async || Some(self.view().await["node"].as_str()?.to_owned());
        wait_for("the store opens", id).await
    }

    pub(super) fn peak_data_mib(&self) -> f64 {
        self.process.as_ref().unwrap().peak_data_mib()
    }

    pub(super) async fn gauge(&self, name: &str) -> f64 {
        self.metric(&format!("slimdata_{name}"), &[]).await
    }
}

impl Deref for Node {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if !thread::panicking() {
            let log = self.log();
            assert!(!log.contains("panicked"), "{log}");
        } else if self.process.is_some() || !self.earlier_log.is_empty() {
            // The running process shows its own.
            eprintln!("==== node at {} ====\n{}", self.listed, self.earlier_log);
        }
    }
}

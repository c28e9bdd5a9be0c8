//! Starts and stops the stores of a test.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use prometheus::Registry;
use slimgate_model::Nodes;
use tempfile::TempDir;

use crate::opened::Opened;
pub(super) use crate::testing::eventually;
use crate::testing::id;
use crate::{ClusterOptions, Condition, Error, Membership, OpenError, Options, Role, Space, Store};

pub(super) struct Cluster {
    stores: Vec<Option<Store>>,
    /// Kept open while a store is stopped, so that no other test can take its port.
    ports: Vec<TcpListener>,
    registries: Vec<Registry>,
    root: TempDir,
    /// For the stores that start from now on.
    pub(super) pace: Membership,
}

fn port() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

impl Cluster {
    pub(super) fn stopped(nodes: usize) -> Self {
        Self {
            stores: vec![None; nodes],
            ports: (0..nodes).map(|_| port()).collect(),
            registries: vec![Registry::new(); nodes],
            root: TempDir::new().unwrap(),
            pace: Membership {
                removal_missing_cycles: 1,
                change_timeout: Duration::from_secs(10),
                ..Membership::default()
            },
        }
    }

    pub(super) async fn of(nodes: usize) -> Self {
        let mut cluster = Self::stopped(nodes);
        cluster.start_all(&Vec::from_iter(0..nodes)).await;
        cluster
    }

    pub(super) async fn start_all(&mut self, listed: &[usize]) {
        listed.iter().for_each(|&at| self.start(at, listed));
        self.settle(listed).await;
    }

    pub(super) fn folder(&self, at: usize) -> PathBuf {
        self.root.path().join(at.to_string())
    }

    fn address(&self, at: usize) -> String {
        self.ports[at].local_addr().unwrap().to_string()
    }

    pub(super) fn change_addresses(&mut self) {
        self.ports = self.ports.iter().map(|_| port()).collect();
    }

    pub(super) fn start(&mut self, at: usize, listed: &[usize]) {
        let cluster = ClusterOptions {
            listener: self.ports[at].try_clone().unwrap(),
            peers: crate::PeerList::Fixed(listed.iter().map(|&it| self.address(it)).collect()),
            // Its own, in case another test takes a port that this one has given up.
            secret: Some(self.root.path().display().to_string()),
            tls: None,
            membership: self.pace,
        };
        self.open(at, Some(cluster)).unwrap();
    }

    pub(super) fn start_without_peers(&mut self, at: usize) -> Result<(), OpenError> {
        self.open(at, None)
    }

    fn open(&mut self, at: usize, cluster: Option<ClusterOptions>) -> Result<(), OpenError> {
        let options = Options {
            directory: self.folder(at),
            snapshot_interval_entries: 20,
            snapshot_interval_bytes: 64 << 20,
            quotas: Default::default(),
            small_caches: true,
            retention: Default::default(),
            files: Default::default(),
            cluster,
        };
        self.registries[at] = Registry::new();
        self.stores[at] = Some(Store::open(options, &self.registries[at])?);
        Ok(())
    }

    pub(super) async fn stop(&mut self, at: usize) {
        self.stores[at].take().unwrap().shutdown().await;
    }

    pub(super) fn store(&self, at: usize) -> &Store {
        self.stores[at].as_ref().unwrap()
    }

    pub(super) fn opened(&self, at: usize) -> Arc<Opened> {
        self.store(at).shared().opened.read().clone().unwrap()
    }

    /// Whether `/metrics` would have this line, with `slimdata_` before it.
    pub(super) fn shows(&self, at: usize, line: &str) -> bool {
        let page = prometheus::TextEncoder::new().encode_to_string(&self.registries[at].gather());
        page.unwrap().contains(&format!("\nslimdata_{line}\n"))
    }

    /// Waits until exactly `nodes` are the members, all voting and ready at their addresses.
    pub(super) async fn settle(&self, nodes: &[usize]) {
        let is_settled = async |at| {
            let members = self.store(at).status().await.members;
            let is_in = |&at: &usize| {
                let me = format!("{:016x}", self.opened(at).identity.node);
                let mut voters = members.iter().filter(|it| it.role != Role::Learner);
                voters.any(|it| it.id == me && it.address == self.address(at))
            };
            self.store(at).is_ready() && members.len() == nodes.len() && nodes.iter().all(is_in)
        };
        for &at in nodes {
            eventually(async || is_settled(at).await).await;
        }
    }

    pub(super) async fn leader(&self) -> usize {
        let leads =
            |store: &Option<Store>| store.as_ref().is_some_and(|it| *it.leadership().borrow());
        let mut leader = None;
        eventually(async || {
            leader = self.stores.iter().position(leads);
            leader.is_some()
        })
        .await;
        leader.unwrap()
    }

    /// Adds one to a counter.
    pub(super) async fn count(&self, at: usize) -> usize {
        let add = || {
            self.store(at)
                .add_integer(id("n"), 1, None, Condition::NONE)
        };
        persist(add).await.value.parse().unwrap()
    }

    pub(super) async fn counted(&self, at: usize) -> usize {
        let read = persist(|| self.store(at).get(Space::Sets, id("n"))).await;
        read.map_or(0, |read| {
            str::from_utf8(&read.value).unwrap().parse().unwrap()
        })
    }
}

/// Tries again only while nothing was changed.
pub(super) async fn persist<T, F: Future<Output = Result<T, Error>>>(request: impl Fn() -> F) -> T {
    let mut result = Err(Error::Unavailable);
    eventually(async || {
        result = request().await;
        !matches!(result, Err(Error::Unavailable))
    })
    .await;
    result.unwrap()
}

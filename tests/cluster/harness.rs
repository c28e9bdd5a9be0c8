//! A cluster of `slimgate serve` processes on loopback.

use std::net::SocketAddr;
use std::ops::{Index, IndexMut};

use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::MOST_NODES;
use super::network::Network;
use super::node::{Node, loopback};
use crate::support::{Client, Gateway, Ports, Setup, Signal, wait_for};

/// More clusters at once would starve each other of time for heartbeats on a small machine.
static TURNS: Semaphore = Semaphore::const_new(2);

/// `cluster[i]` is a node. There are always [`MOST_NODES`], of which the listed ones are run.
pub(super) struct Cluster {
    nodes: Vec<Node>,
    /// The peer list that a node gets when it next starts.
    pub(super) listed: Vec<usize>,
    pub(super) network: Network,
    ports: Ports,
    _turn: SemaphorePermit<'static>,
}

impl Cluster {
    /// Three nodes with default settings, ready for use.
    pub(super) async fn of_three() -> Self {
        Self::of(3, || Gateway::with([])).await
    }

    pub(super) async fn of(size: usize, setup: impl Fn() -> Setup) -> Self {
        let mut cluster = Self::planned(size, setup).await;
        cluster.start_all().await;
        cluster
    }

    /// A cluster with no node started yet.
    pub(super) async fn planned(size: usize, setup: impl Fn() -> Setup) -> Self {
        let turn = TURNS.acquire().await.unwrap();
        let (ports, network) = (Ports::reserve(), Network::new());
        let nodes = (0..MOST_NODES).map(|node| {
            let cluster_port = port(&ports, 1, node);
            let listed = network.relay(node, loopback(cluster_port));
            Node::new(setup(), port(&ports, 0, node), cluster_port, listed)
        });
        Self {
            nodes: nodes.collect(),
            listed: (0..size).collect(),
            network,
            ports,
            _turn: turn,
        }
    }

    /// Gives a stopped node another address and cluster port. The old ones lead nowhere.
    pub(super) fn readdress(&mut self, node: usize) {
        let target = loopback(port(&self.ports, 2, node));
        self[node].cluster_port = Client::new(target);
        self[node].listed = self.network.relay(node, target);
    }

    /// Starts these nodes together and waits until they listen, which needs no quorum.
    pub(super) async fn start(&mut self, nodes: &[usize]) {
        let peers: Vec<SocketAddr> = self.listed.iter().map(|&it| self[it].listed).collect();
        for &node in nodes {
            let process_id = self[node].spawn(&peers);
            self.network.runs_as(node, process_id);
        }
        for &node in nodes {
            self[node].until_listening().await;
        }
    }

    pub(super) async fn start_all(&mut self) {
        self.start(&self.listed.clone()).await;
        self.until_whole().await;
    }

    /// Kills every listed node at once.
    pub(super) async fn kill_all(&mut self) {
        for node in self.listed.clone() {
            self[node].signal(Signal::KILL);
        }
        for node in self.listed.clone() {
            self[node].until_ended().await;
        }
    }

    pub(super) async fn restart(&mut self, node: usize, signal: Signal) {
        self[node].stop(signal).await;
        self.start(&[node]).await;
    }

    /// The listed nodes but this one.
    pub(super) fn others(&self, node: usize) -> Vec<usize> {
        let listed = self.listed.iter().copied();
        listed.filter(|&other| other != node).collect()
    }

    pub(super) fn clients(&self, nodes: &[usize]) -> Vec<Client> {
        nodes.iter().map(|&node| *self[node]).collect()
    }

    /// Waits until the listed nodes are the members, and all vote and are ready. Gives the leader.
    pub(super) async fn until_whole(&self) -> usize {
        wait_for("the listed nodes are the voters", async || {
            let leader = self.agreed_leader(&self.listed).await?;
            for &node in &self.listed {
                let view = self[node].view().await;
                let members = view["members"].as_array().unwrap();
                let votes = |&node: &usize| {
                    let mut members = members.iter();
                    members.any(|it| self.is_at(it, node) && it["role"] != "learner")
                };
                // A wiped node's former self has the same address, and another id.
                let is_member = members.iter().any(|it| it["id"] == view["node"]);
                let all_vote = members.len() == self.listed.len() && self.listed.iter().all(votes);
                (is_member && all_vote).then_some(())?;
            }
            Some(leader)
        })
        .await
    }

    /// Waits until these nodes are ready and follow one of their number, and gives that one.
    pub(super) async fn leader_among(&self, nodes: &[usize]) -> usize {
        wait_for("a leader", async || self.agreed_leader(nodes).await).await
    }

    async fn agreed_leader(&self, nodes: &[usize]) -> Option<usize> {
        let mut views = Vec::new();
        for &node in nodes {
            (self[node].status_of("/ready").await == 200).then_some(())?;
            views.push(self[node].view().await);
        }
        let leader = &views[0]["leader"];
        let agreed = !leader.is_null() && views.iter().all(|view| view["leader"] == *leader);
        let place = views.iter().position(|view| view["node"] == *leader)?;
        agreed.then_some(nodes[place])
    }

    fn is_at(&self, member: &Value, node: usize) -> bool {
        member["address"] == self[node].listed.to_string()
    }
}

fn port(ports: &Ports, row: usize, node: usize) -> u16 {
    ports.first + (row * MOST_NODES + node) as u16
}

impl Index<usize> for Cluster {
    type Output = Node;

    fn index(&self, node: usize) -> &Node {
        &self.nodes[node]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, node: usize) -> &mut Node {
        &mut self.nodes[node]
    }
}

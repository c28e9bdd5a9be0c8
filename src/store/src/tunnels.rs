//! Connections between nodes for other parts of the program, admitted as the store's own are.

use std::io;

use slimgate_peer::Tunnel;
use tokio::sync::mpsc;

use crate::Store;
use crate::nodes::on_store_thread;

/// More than a cluster has nodes.
const UNTAKEN_TUNNELS: usize = 64;

impl Store {
    /// The addresses at which other nodes may be.
    pub fn peer_addresses(&self) -> Vec<String> {
        let opened = self.shared().opened.read().clone();
        let Some(opened) = opened.filter(|it| !it.is_alone) else {
            return Vec::new();
        };
        let links = opened.peers.everyone().into_iter();
        let others = links.filter(|link| link.node() != Some(opened.identity.node));
        others.map(|link| link.address().to_owned()).collect()
    }

    /// Connects to the node at one of the [addresses](Self::peer_addresses), and gives its id.
    /// The connection fails when the store closes.
    pub async fn tunnel_to(&self, address: &str) -> io::Result<(u64, Tunnel)> {
        let address = address.to_owned();
        let dialed = on_store_thread(self.shared(), |opened| async move {
            let mut links = opened.peers.everyone().into_iter();
            let link = links.find(|link| link.address() == address)?;
            let (node, tunnel) = link.tunnel().await.ok()?;
            (node != opened.identity.node).then_some((node, tunnel))
        });
        (dialed.await.flatten()).ok_or_else(|| io::ErrorKind::HostUnreachable.into())
    }

    /// The connections that other nodes make from now on, with those nodes' ids.
    pub fn tunnels(&self) -> mpsc::Receiver<(u64, Tunnel)> {
        let (sender, tunnels) = mpsc::channel(UNTAKEN_TUNNELS);
        *self.shared().tunnels.write() = Some(sender);
        tunnels
    }
}

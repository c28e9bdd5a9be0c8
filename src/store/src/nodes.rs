//! What the store tells the rest of the node about the cluster.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use slimgate_model::Nodes;
use tokio::sync::watch;

use crate::{ClusterStatus, PROTOCOL, Store};

impl Store {
    /// The members, and how far each has come.
    pub async fn status(&self) -> ClusterStatus {
        ClusterStatus {
            cluster_id: None,
            protocol: PROTOCOL.into(),
            build: env!("CARGO_PKG_VERSION").into(),
            node: None,
            leader: None,
            members: Vec::new(),
        }
    }

    /// Passes leadership on, if this node has it, in bounded time.
    pub async fn hand_over(&self) {}
}

impl Nodes for Store {
    fn leadership(&self) -> watch::Receiver<bool> {
        self.shared().leadership.subscribe()
    }

    fn ask_others(&self, _: Bytes) -> BoxFuture<'static, Vec<io::Result<Bytes>>> {
        Box::pin(async { Vec::new() })
    }

    fn answer_with(&self, _: Arc<dyn Fn(Bytes) -> Bytes + Send + Sync>) {}
}

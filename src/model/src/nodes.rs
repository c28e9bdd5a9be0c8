//! The seam between one gateway node and the others.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

/// The nodes of a cluster, as one of them sees it. A lone node is a cluster with no others.
pub trait Nodes: Send + Sync + 'static {
    /// Whether any other node is listed.
    fn has_others(&self) -> bool {
        true
    }

    /// Whether this node leads. It is no lock: for a moment two nodes can both believe it.
    fn leadership(&self) -> watch::Receiver<bool>;

    /// Puts `question` to every other listed node, member or not, and gives one result for each,
    /// within a deadline.
    fn ask_others(&self, question: Bytes) -> BoxFuture<'static, Vec<io::Result<Bytes>>>;

    /// Sets how this node answers the others. `answer` must be quick, and must never block.
    fn answer_with(&self, answer: Arc<dyn Fn(Bytes) -> Bytes + Send + Sync>);
}

/// The gateway's nodes, as an orchestrator lists them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeList {
    /// Those that there should be, in the same order everywhere. None until that is known.
    pub listed: Vec<ListedNode>,
    /// Those that still run, and are no longer wanted.
    pub leaving: Vec<ListedNode>,
    /// Whether this node is one of those.
    pub is_leaving: bool,
    /// Whether the orchestrator will start or replace other nodes only while this one is ready.
    pub is_awaited: bool,
}

/// A place in a [`NodeList`], which outlasts the processes that hold it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListedNode {
    /// The same for every holder.
    pub name: String,
    /// The `host:port` of its cluster port, while something may run there.
    pub address: Option<String>,
    /// The address that it calls from, if nothing else calls from there.
    pub source: Option<IpAddr>,
}

impl NodeList {
    /// Whether a connection from `source` is a node's.
    pub fn admits(&self, source: IpAddr) -> bool {
        let mut nodes = self.listed.iter().chain(&self.leaving);
        nodes.any(|node| node.source == Some(source))
    }
}

/// A node with no peers. It always leads, whatever becomes of its store.
#[derive(Clone, Copy, Debug)]
pub struct Alone;

impl Nodes for Alone {
    fn has_others(&self) -> bool {
        false
    }

    fn leadership(&self) -> watch::Receiver<bool> {
        watch::channel(true).1
    }

    fn ask_others(&self, _: Bytes) -> BoxFuture<'static, Vec<io::Result<Bytes>>> {
        Box::pin(async { Vec::new() })
    }

    fn answer_with(&self, _: Arc<dyn Fn(Bytes) -> Bytes + Send + Sync>) {}
}

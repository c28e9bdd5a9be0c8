//! The seam between one gateway node and the others.

use std::io;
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

//! The cluster port: how nodes admit each other, and the calls and streams between them.
//!
//! A connection starts as HTTP, inside `tls` if that is on, and is upgraded by the `handshake` to
//! a `wire` of frames. A [`Link`] keeps one for all calls to an address, and opens another for
//! each stream. [`serve`] is the other end. Everything runs on the caller's runtime.

mod handshake;
pub mod lineage;
mod link;
pub mod pem;
mod server;
mod tls;
mod wire;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

pub use link::Link;
pub use server::{Handler, serve};
pub use tls::Tls;
pub use wire::{Tunnel, Wire};

/// This node, as it presents itself to peers.
pub struct Local {
    /// Peers must speak the same.
    pub protocol: &'static str,
    /// For information only.
    pub build: &'static str,
    /// The node's id.
    pub node: u64,
    /// The cluster that it belongs to.
    pub cluster: Arc<ClusterId>,
    /// Without one, peers are admitted by their addresses.
    pub secret: Option<String>,
    /// Which addresses those are.
    pub admits: Box<dyn Fn(IpAddr) -> bool + Send + Sync>,
    /// With it, only peers that have a certificate are admitted.
    pub tls: Option<Tls>,
}

/// A cluster's id, which is never 0, or none for a node that has yet to join.
#[derive(Debug, Default)]
pub struct ClusterId {
    id: AtomicU64,
    is_replaced: AtomicBool,
}

impl ClusterId {
    /// The id, if there is one.
    pub fn get(&self) -> Option<u64> {
        Some(self.id.load(Ordering::SeqCst)).filter(|&id| id != 0)
    }

    /// Changes what later handshakes say.
    pub fn set(&self, id: Option<u64>) {
        self.id.store(id.unwrap_or(0), Ordering::SeqCst);
    }

    /// Refuses a peer of another cluster, and remembers if that one has replaced this.
    pub fn admit(&self, theirs: Option<u64>) -> Result<(), Error> {
        let verdict = lineage::admit(self.get(), theirs);
        if verdict == Err(Error::Successor) {
            self.note_replaced();
        }
        verdict
    }

    /// Says that another cluster was recovered from this one.
    pub fn note_replaced(&self) {
        self.is_replaced.store(true, Ordering::SeqCst);
    }

    /// Whether this node has met such a cluster, whichever of the two called.
    pub fn is_replaced(&self) -> bool {
        self.is_replaced.load(Ordering::SeqCst)
    }
}

/// Why a peer gave no answer. The call may still have reached it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The network or TLS failed.
    #[error("{0}")]
    Io(String),
    /// The deadline passed.
    #[error("it did not answer in time")]
    Timeout,
    /// Something else listens there.
    #[error("it is not a slimgate cluster port, or only one side uses TLS")]
    Stranger,
    /// It runs an incompatible release.
    #[error("it speaks another protocol")]
    Protocol,
    /// One side did not prove that it knows the other's secret.
    #[error("the two nodes do not share a SlimGate__ClusterSecret")]
    Secret,
    /// There is no secret, and the listener does not know the dialer's address for a node's.
    #[error("there is no SlimGate__ClusterSecret, and the caller's address is not a listed node's")]
    Unlisted,
    /// It holds the data of another cluster.
    #[error("it belongs to another cluster")]
    OtherCluster,
    /// `slimgate cluster recover` has replaced our cluster with the peer's.
    #[error("its cluster was recovered from this node's, and has replaced it")]
    Successor,
    /// Our cluster has replaced the peer's.
    #[error("it has the data of the cluster before the recovery; start it with an empty folder")]
    Predecessor,
    /// The node that was wanted no longer has the address.
    #[error("another node has taken its address")]
    OtherNode,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error.to_string())
    }
}

impl From<tokio::time::error::Elapsed> for Error {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::Timeout
    }
}

#[cfg(test)]
mod tests;

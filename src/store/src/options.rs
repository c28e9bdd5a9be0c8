//! How a store is set up.

use std::fmt;
use std::net::{IpAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use slimgate_model::NodeList;
use tokio::sync::watch;

/// How a store is set up.
#[derive(Debug)]
pub struct Options {
    /// The data folder. It is created if need be.
    pub directory: PathBuf,
    /// A snapshot is taken after this many log entries.
    pub snapshot_interval_entries: u64,
    /// A snapshot is taken after this many bytes of log.
    pub snapshot_interval_bytes: u64,
    /// How much may be stored.
    pub quotas: crate::Quotas,
    /// Trades speed for memory.
    pub small_caches: bool,
    /// How files are moved.
    pub files: crate::FileOptions,
    /// How long ended async calls are kept.
    pub retention: crate::calls::Retention,
    /// `None` is one node with no cluster port.
    pub cluster: Option<ClusterOptions>,
}

impl Options {
    pub(crate) fn peers(&self) -> PeerList {
        let cluster = self.cluster.as_ref();
        cluster.map_or(PeerList::Fixed(Vec::new()), |it| it.peers.clone())
    }
}

/// Every node, this one too, in the same order everywhere. The first founds the cluster.
#[derive(Clone, Debug)]
pub enum PeerList {
    /// The `host:port` of each.
    Fixed(Vec<String>),
    /// As an orchestrator reports them. Their number and their addresses may change.
    Live(watch::Receiver<NodeList>),
}

impl PeerList {
    /// Whether it names another node, or may come to.
    pub(crate) fn may_have_others(&self) -> bool {
        !matches!(self, Self::Fixed(addresses) if addresses.len() <= 1)
    }

    /// Whether a caller that shows no secret is a peer. Beside an orchestrator loopback is not,
    /// since a sidecar relays anybody from there.
    pub(crate) fn admits(&self, source: IpAddr) -> bool {
        match self {
            Self::Fixed(_) => source.is_loopback(),
            Self::Live(list) => list.borrow().admits(source),
        }
    }
}

/// How a node finds and admits its peers.
pub struct ClusterOptions {
    /// The cluster port.
    pub listener: TcpListener,
    /// Who the nodes are.
    pub peers: PeerList,
    /// What a peer must prove that it knows.
    pub secret: Option<String>,
    /// Encrypts the cluster port.
    pub tls: Option<TlsFiles>,
    /// The pace of membership changes.
    pub membership: Membership,
}

impl fmt::Debug for ClusterOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut options = f.debug_struct("ClusterOptions");
        options.field("peers", &self.peers).finish_non_exhaustive()
    }
}

/// The PEM files of the cluster port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    /// This node's certificate chain.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
    /// The authority that signed every node's certificate.
    pub authority: PathBuf,
}

/// The pace of membership changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    /// How long the leader waits for one change.
    pub change_timeout: Duration,
    /// How often a node that has not been admitted repeats its warning.
    pub announcement_timeout: Duration,
    /// How many passes in a row must find a member unlisted before it is removed.
    pub removal_missing_cycles: u32,
}

impl Default for Membership {
    fn default() -> Self {
        Self {
            change_timeout: Duration::from_secs(60),
            announcement_timeout: Duration::from_secs(70),
            removal_missing_cycles: 3,
        }
    }
}

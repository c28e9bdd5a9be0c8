//! The seam between the gateway and whatever runs the functions.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::job::JobRunner;
use crate::{Catalog, Endpoint, FunctionName, FunctionSpec, NodeList, ScrapeSpec};

/// Runs functions, reports on them, and changes their size.
pub trait Orchestrator: Send + Sync + 'static {
    /// Pushes every change into `catalog`, and calls [`Catalog::mark_complete`] once it has
    /// listed every function. Returns only if the orchestrator is gone for good, with the reason.
    fn watch<'a>(&'a self, catalog: &'a Catalog) -> BoxFuture<'a, std::io::Error>;

    /// Asks for `to.requested` replicas, if the function's size is still at `to.version`.
    ///
    /// After a success the catalog is told of a new version, and replicas that are being stopped
    /// are no longer ready in that same update. The last replicas listed are the ones stopped,
    /// unless it [picks its own](Workload::picks_victims).
    /// Writing the size that it already has gives a new version too, and so voids any write that
    /// another node decided on the old one.
    fn scale<'a>(
        &'a self,
        function: &'a FunctionName,
        to: Scale,
    ) -> BoxFuture<'a, Result<(), ScaleError>>;

    /// The gateway's own nodes, if it runs them too. [`watch`](Self::watch) keeps the list current.
    fn nodes(&self) -> Option<watch::Receiver<NodeList>> {
        None
    }

    /// What runs jobs, if it can. [`watch`](Self::watch) keeps [`Catalog::jobs`] current.
    fn runner(&self) -> Option<Arc<dyn JobRunner>> {
        None
    }
}

/// Why a size was not changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum ScaleError {
    /// Someone else changed it first. Decide again on what the catalog says next.
    #[error("the size was changed by someone else")]
    Conflict,
    /// Anything else. Trying again may help.
    #[error("{0}")]
    Failed(String),
}

/// How many replicas are asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scale {
    /// The number of replicas, ready or not.
    pub requested: u32,
    /// Changes whenever `requested` is written.
    pub version: u64,
}

/// All that an orchestrator knows of one function.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Workload {
    /// Its settings.
    pub spec: FunctionSpec,
    /// What is wrong with its definition. `spec` is then what [`Declared`](crate::Declared) made of it.
    pub error: Option<String>,
    /// Whether it is a Kubernetes StatefulSet.
    pub is_stateful_set: bool,
    /// What one replica asks for, on Kubernetes.
    pub resources: Option<Resources>,
    /// Changes whenever its definition does, and is the same on every node. What was learnt of
    /// the function under one revision is not trusted under another.
    pub revision: String,
    /// Lower for an older function, and the same on every node. In a manifest it is the position.
    pub created: u64,
    /// Its size, or `None` if its replicas are fixed and never woken or put to sleep.
    pub scale: Option<Scale>,
    /// Its replicas, with the first to be stopped last.
    pub replicas: Vec<ReplicaInfo>,
    /// By id, for replicas that are not only reached at their endpoint.
    pub sites: BTreeMap<String, Site>,
    /// Whether a smaller size may stop other replicas than the last.
    pub picks_victims: bool,
    /// Why a replica cannot start, while that is so.
    pub failure: Option<String>,
    /// Whether every replica's last start ended before it was ready, so that waiting for one is
    /// unlikely to help.
    pub is_crashing: bool,
    /// A `processes:` dependency that is not running. Only local mode has any.
    pub missing_process: Option<String>,
    /// Whether that one has ended and will not be started again.
    pub has_process_ended: bool,
    /// Whether the orchestrator is shutting down, so that no replica will be ready again.
    pub is_closed: bool,
}

impl Workload {
    /// How many replicas it should have, ready or not.
    pub fn requested(&self) -> usize {
        self.scale
            .map_or(self.replicas.len(), |it| it.requested as usize)
    }
}

/// A container's requests and limits, as they were written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Resources {
    /// `requests.cpu`.
    pub cpu_request: Option<String>,
    /// `limits.cpu`.
    pub cpu_limit: Option<String>,
    /// `requests.memory`.
    pub memory_request: Option<String>,
    /// `limits.memory`.
    pub memory_limit: Option<String>,
}

/// The other ways to a replica, whose endpoint may be a Service's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// The name of its pod.
    pub name: String,
    /// Its own address, with its first port.
    pub address: SocketAddr,
    /// Its own `prometheus.io/` annotations.
    pub scrape: ScrapeSpec,
    /// Where events go, if not to its endpoint.
    pub events: Option<Endpoint>,
}

/// All that an orchestrator knows of one replica.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaInfo {
    /// Tells it from the function's other replicas, past ones too: a restart gives a new id.
    pub id: String,
    /// Where it listens.
    pub endpoint: Endpoint,
    /// Whether it may be sent calls.
    pub ready: bool,
    /// The address that it calls from, if nothing else calls from there.
    pub address: Option<IpAddr>,
}

//! Functions that are the Deployments and StatefulSets of one Kubernetes namespace.
//!
//! An [`Inventory`] watches the namespace, and knows nothing of functions. `functions` turns what
//! it lists into the catalog, and `resize` writes sizes. `jobs` does both for jobs.

mod api;
mod controller;
mod functions;
mod inventory;
mod jobs;
mod peers;
mod pod;
mod probe;
mod resize;
mod standing;
mod workload;

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use slimgate_model::job::JobRunner;
use slimgate_model::{Catalog, FunctionName, NodeList, Orchestrator, Scale, ScaleError};
use tokio::sync::watch;

pub use self::api::{Api, ConnectError, is_in_pod};
pub use self::controller::{Controller, Kind};
use self::functions::Functions;
pub use self::inventory::{Inventory, Listed};
use self::jobs::Jobs;
pub use self::peers::{Peers, own_ports};
pub use self::pod::{Owner, Pod};
use self::resize::Resizer;
use crate::url_template::UrlTemplate;

/// The settings of [`Kubernetes`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// `UseKubeConfig`: whether a kubeconfig takes the place of the pod's service account.
    pub uses_kubeconfig: bool,
    /// `SlimFaas__BaseFunctionUrl`: where calls go.
    pub call_url: UrlTemplate,
    /// `SlimFaas__BaseFunctionPodUrl`: where events go.
    pub event_url: UrlTemplate,
}

/// The orchestrator of one namespace.
pub struct Kubernetes {
    inventory: Inventory,
    functions: Functions,
    resizer: Resizer,
    jobs: Arc<Jobs>,
    peers: Option<Peers>,
}

impl Kubernetes {
    /// Reads its credentials. It sends nothing, and needs no runtime, until it is watched.
    /// `namespace` counts only where no service account names one.
    pub fn new(options: Options, namespace: &str) -> Result<Self, ConnectError> {
        let api = Api::new(options.uses_kubeconfig, namespace)?;
        let inventory = Inventory::new(api.clone());
        Ok(Self {
            functions: Functions::new(options),
            resizer: Resizer::new(api),
            jobs: Arc::new(Jobs::new(&inventory)),
            inventory,
            peers: None,
        })
    }

    /// Lists the gateway's own nodes too.
    pub fn with_peers(self, peers: Option<Peers>) -> Self {
        Self { peers, ..self }
    }

    /// What is in the namespace. It is current while this orchestrator is watched.
    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }
}

impl Orchestrator for Kubernetes {
    fn watch<'a>(&'a self, catalog: &'a Catalog) -> BoxFuture<'a, io::Error> {
        Box::pin(async move {
            tokio::select! {
                biased;
                never = self.inventory.run() => match never {},
                never = peers::follow(self.peers.as_ref(), &self.inventory) => match never {},
                never = self.functions.run(&self.inventory, &self.resizer, catalog) => match never {},
                never = self.jobs.run(catalog.jobs()) => match never {},
            }
        })
    }

    fn nodes(&self) -> Option<watch::Receiver<NodeList>> {
        self.peers.as_ref().map(Peers::subscribe)
    }

    fn runner(&self) -> Option<Arc<dyn JobRunner>> {
        Some(self.jobs.clone())
    }

    fn scale<'a>(
        &'a self,
        function: &'a FunctionName,
        to: Scale,
    ) -> BoxFuture<'a, Result<(), ScaleError>> {
        Box::pin(async move {
            let gone = || ScaleError::Failed(format!("{function} no longer exists"));
            let (controller, pods) = self.functions.get(function).ok_or_else(gone)?;
            self.resizer.resize(controller, &pods, to).await
        })
    }
}

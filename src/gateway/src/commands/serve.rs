//! `slimgate serve`: one node, in front of functions that an orchestrator runs.

use std::net::SocketAddr;
use std::sync::Arc;

use slimgate_model::Orchestrator;
use slimgate_orchestrator::docker::Docker;
use slimgate_orchestrator::fixed::Fixed;
use slimgate_orchestrator::kubernetes::{self, Kubernetes};
use slimgate_orchestrator::manifest::Manifest;

use super::{Failure, load_settings, load_tls, refused};
use crate::cli::ManifestFile;
use crate::settings::{Platform, Settings};
use crate::{logging, node, server};

const DEFAULT_WORKER_PORT: u16 = 5003;

pub(crate) fn run(file: &ManifestFile) -> Result<(), Failure> {
    let manifest = file.load()?;
    let mut settings = load_settings(manifest.as_ref())?;
    let orchestrator = orchestrator(manifest.as_ref(), &mut settings)?;
    let tls = load_tls(&settings)?;
    let telemetry = logging::init(&settings).map_err(|error| refused(format_args!("{error:#}")))?;
    for warning in manifest.into_iter().flat_map(|it| it.warnings) {
        tracing::warn!("{warning}");
    }
    let data_directory = settings.data_folder().map_err(refused)?;
    let host = settings.address;
    let listen = |port, key| {
        let address = SocketAddr::new(host, port);
        server::bind(address).map_err(|error| {
            refused(format_args!(
                "cannot listen on {address} (SlimGate__Address, {key}): {error}"
            ))
        })
    };
    let listener = listen(settings.port, "SlimGate__Port")?;
    let cluster_listener = (!settings.cluster.peers.is_empty() || orchestrator.nodes().is_some())
        .then(|| listen(settings.cluster.port, "SlimGate__ClusterPort"))
        .transpose()?;
    let (mut listeners, mut worker_port) = (vec![listener], None);
    if let Some(tls) = &mut settings.tls {
        let listener = listen(tls.port, "SlimGate__Tls__Port")?;
        tls.port = listener.local_addr()?.port();
        listeners.push(listener);
    }
    let tls_port = settings.tls.as_ref().map(|tls| tls.port);
    match settings.worker_port.unwrap_or(DEFAULT_WORKER_PORT) {
        0 => {}
        port if port == settings.port || Some(port) == tls_port => worker_port = Some(port),
        port => match listen(port, "SlimFaas__WebSocketPort") {
            Ok(listener) => {
                listeners.push(listener);
                worker_port = Some(port);
            }
            // A second gateway on one machine should not have to name a port that it has no use for.
            Err(_) if settings.worker_port.is_none() => tracing::warn!(
                port,
                "this node takes no workers, since their usual port is not free: set \
                 SlimFaas__WebSocketPort to another, or to 0"
            ),
            Err(failure) => return Err(failure),
        },
    }
    // SlimFaas serves on the ports that its container declares, so its manifests name no other.
    if orchestrator.nodes().is_some() {
        let taken = [
            Some(settings.port),
            Some(settings.cluster.port),
            tls_port,
            worker_port,
        ];
        for port in kubernetes::own_ports(settings.cluster.port) {
            if !taken.contains(&Some(port)) {
                listeners.push(listen(port, "a containerPort")?);
            }
        }
    }
    Ok(node::run(node::Plan {
        settings,
        telemetry,
        tls,
        orchestrator,
        listeners,
        worker_port,
        shared_listeners: Vec::new(),
        cluster_listener,
        data_directory,
        local: false,
    })?)
}

/// The one that the settings name. With none named, a manifest's functions come before Kubernetes.
fn orchestrator(
    manifest: Option<&Manifest>,
    settings: &mut Settings,
) -> Result<Arc<dyn Orchestrator>, Failure> {
    if let Some(job) = manifest.and_then(|it| it.jobs.first()) {
        return Err(refused(format_args!(
            "jobs.{} has a command, and `slimgate serve` starts no process: run `slimgate local \
             up`, or add an overlay (-f) with `jobs: ~`",
            job.name
        )));
    }
    let listing = manifest.filter(|it| !it.functions.is_empty());
    let has_cluster = settings.kubernetes.uses_kubeconfig || kubernetes::is_in_pod();
    let platform = settings.platform.unwrap_or(match listing {
        None if has_cluster => Platform::Kubernetes,
        _ => Platform::Fixed,
    });
    if listing.is_some() && platform != Platform::Fixed {
        return Err(refused(format_args!(
            "SlimFaas__Orchestrator is {platform:?}, and the manifest lists functions of its own: \
             remove the one or the other"
        )));
    }
    Ok(match platform {
        Platform::Fixed => {
            let functions = listing.map(Fixed::new).transpose().map_err(refused)?;
            Arc::new(functions.unwrap_or_default())
        }
        Platform::Docker if !settings.cluster.peers.is_empty() => {
            return Err(refused(
                "SlimFaas__Orchestrator is Docker, which takes one node: remove SlimGate__Peers",
            ));
        }
        Platform::Docker => {
            let engine = Docker::new(settings.engine.clone(), &settings.scraping.namespace);
            Arc::new(engine.map_err(refused)?)
        }
        Platform::Kubernetes => {
            let namespace = &mut settings.scraping.namespace;
            let cluster =
                Kubernetes::new(settings.kubernetes.clone(), namespace).map_err(refused)?;
            *namespace = cluster.inventory().api().namespace().to_owned();
            let own = &settings.cluster;
            let has_peers = !settings.kubernetes.uses_kubeconfig && own.peers.is_empty();
            let names = own.tls.as_ref().map(|_| own.url.clone());
            Arc::new(cluster.with_peers(has_peers.then(|| kubernetes::Peers::new(own.port, names))))
        }
    })
}

//! `slimgate serve`: one node, in front of functions at fixed addresses.

use std::net::SocketAddr;
use std::sync::Arc;

use slimgate_orchestrator::fixed::Fixed;

use super::{Failure, load_settings, refused};
use crate::cli::ManifestFile;
use crate::{logging, node, server};

pub(crate) fn run(file: &ManifestFile) -> Result<(), Failure> {
    let manifest = file.load()?;
    let functions = manifest
        .as_ref()
        .map(Fixed::new)
        .transpose()
        .map_err(refused)?;
    let settings = load_settings(manifest.as_ref())?;
    logging::init(&settings);
    for warning in manifest.into_iter().flat_map(|it| it.warnings) {
        tracing::warn!("{warning}");
    }
    let data_directory = settings.data_folder().map_err(refused)?;
    let listen = |port, key| {
        let address = SocketAddr::new(settings.address, port);
        server::bind(address).map_err(|error| {
            refused(format_args!(
                "cannot listen on {address} (SlimGate__Address, {key}): {error}"
            ))
        })
    };
    let listener = listen(settings.port, "SlimGate__Port")?;
    let cluster_listener = (!settings.cluster.peers.is_empty())
        .then(|| listen(settings.cluster.port, "SlimGate__ClusterPort"))
        .transpose()?;
    Ok(node::run(node::Plan {
        settings,
        orchestrator: Arc::new(functions.unwrap_or_default()),
        listeners: vec![listener],
        shared_listeners: Vec::new(),
        cluster_listener,
        data_directory,
        local: false,
    })?)
}

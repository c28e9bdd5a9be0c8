//! `slimgate local`: checking a manifest, running it, and the node that its supervisor starts.

use std::sync::Arc;
use std::time::Duration;

use slimgate_orchestrator::local::{Handover, Supervisor};
use slimgate_orchestrator::manifest::{self, Manifest, SettingLines};

use super::output::print;
use super::{Failure, load_settings, load_tls, refused, warn};
use crate::cli::{DEFAULT_URL, LocalOptions};
use crate::settings::{Settings, TlsSettings};
use crate::{logging, node};

pub(crate) const DEFAULT_FILE: &str = "slimfaas.local.yaml";
const LOG_LEVEL: &str = "Logging__LogLevel__Default";

pub(crate) fn validate(options: &LocalOptions) -> Result<(), Failure> {
    let (manifest, settings) = load(options)?;
    warn(&settings.warnings);
    let counts = [
        (manifest.cluster.nodes.into(), "node", "nodes"),
        (manifest.functions.len(), "function", "functions"),
        (manifest.processes.len(), "process", "processes"),
        (manifest.jobs.len(), "job", "jobs"),
        (manifest.settings.len(), "setting", "settings"),
    ];
    let counts =
        counts.map(|(count, one, many)| format!("{count} {}", if count == 1 { one } else { many }));
    let (name, counts) = (manifest.name, counts.join(", "));
    Ok(print(format_args!("{name} is valid: {counts}."))?)
}

pub(crate) fn schema(overlay: bool) -> Result<(), Failure> {
    Ok(print(format_args!("{:#}", manifest::schema(overlay)))?)
}

pub(crate) fn up(options: &LocalOptions, clean: bool) -> Result<(), Failure> {
    let (manifest, settings) = load(options)?;
    let example = manifest.functions.first().map(|it| it.name.clone());
    let mut supervisor = Supervisor::new(with_node_settings(manifest), clean).map_err(refused)?;
    let url = format!("http://{}", supervisor.entrypoint());
    let mut greeting = format!("Entrypoint: {url}");
    if let Some(tls) = &settings.tls {
        let address = supervisor.listen_for_tls(tls.port).map_err(refused)?;
        greeting += &format!("\nWith TLS: https://{address}");
    }
    if let Some(name) = example {
        let option = url_option(&url);
        greeting += &format!(
            "\nIn another terminal, try `slimgate status{option}` and \
             `slimgate call {name}{option}`. Ctrl-C stops everything."
        );
    }
    Ok(supervisor.run(&greeting, drain_time(&settings))?)
}

/// What a command needs after it, to reach the gateway at `url`.
fn url_option(url: &str) -> String {
    match url {
        DEFAULT_URL => String::new(),
        _ => format!(" --url {url}"),
    }
}

/// Runs as the supervisor's child.
pub(crate) fn node() -> Result<(), Failure> {
    let handover = Handover::receive()?;
    let mut settings = Settings::load(&handover.settings, &SettingLines::new()).map_err(refused)?;
    let telemetry = logging::init(&settings).map_err(|error| refused(format_args!("{error:#}")))?;
    let (cluster_listener, peers) = handover.cluster.unzip();
    let cluster = &mut settings.cluster;
    let (addresses, secret) = peers.map(|it| (it.addresses, it.secret)).unzip();
    (cluster.peers, cluster.secret, cluster.tls) = (addresses.unwrap_or_default(), secret, None);
    let tls = settings.tls.take().zip(handover.tls_port);
    settings.tls = tls.map(|(tls, port)| TlsSettings { port, ..tls });
    Ok(node::run(node::Plan {
        tls: load_tls(&settings)?,
        settings,
        telemetry,
        orchestrator: Arc::new(handover.link),
        listeners: handover.listeners,
        shared_listeners: handover.shared_listeners,
        worker_port: None,
        cluster_listener,
        data_directory: handover.data_directory,
        local: true,
    })?)
}

/// Makes settings of `cluster.nodeLogLevel` and of `name`, the namespace, unless `settings:` has them.
pub(super) fn with_node_settings(mut manifest: Manifest) -> Manifest {
    for (setting, value) in [
        (LOG_LEVEL, manifest.cluster.node_log_level),
        ("SlimFaas__Namespace", &manifest.name),
    ] {
        let is_it = |name: &String| name.replace(':', "__").eq_ignore_ascii_case(setting);
        if !manifest.settings.keys().any(is_it) {
            manifest.settings.insert(setting.into(), value.into());
        }
    }
    manifest
}

/// The longest that a node takes to drain.
pub(super) fn drain_time(settings: &Settings) -> Duration {
    settings.shutdown_delay + settings.shutdown_timeout
}

fn load(options: &LocalOptions) -> Result<(Manifest, Settings), Failure> {
    let manifest = options.manifest.load_or_default()?;
    let settings = load_settings(Some(&manifest))?;
    // The nodes read the files for themselves, but a mistake is better told once, and here.
    load_tls(&settings)?;
    warn(&manifest.warnings);
    if settings.data_directory.is_some() {
        warn(&["SlimData__Directory has no effect in local mode: data is under state.directory"]);
    }
    if !settings.cluster.peers.is_empty() {
        warn(&["SlimGate__Peers has no effect in local mode: set cluster.nodes"]);
    }
    Ok((manifest, settings))
}

//! The settings that say where functions run.

use slimgate_orchestrator::docker::EngineAddress;
use slimgate_orchestrator::kubernetes;

use super::reader::Reader;
use super::value::{boolean, one_of};

/// A value of `SlimFaas__Orchestrator`, as `serve` takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Platform {
    /// The manifest's fixed addresses.
    Fixed,
    Kubernetes,
    Docker,
}

pub(super) fn platform(r: &mut Reader) -> Option<Platform> {
    const NAME: &str = "SlimFaas__Orchestrator";
    let kinds = ["Process", "Local", "Kubernetes", "Docker"].map(|kind| (kind, kind));
    match r.get(NAME, one_of(&kinds))? {
        "Kubernetes" => return Some(Platform::Kubernetes),
        "Docker" => return Some(Platform::Docker),
        "Local" => r.warn_of_no_effect(NAME),
        _ => {}
    }
    Some(Platform::Fixed)
}

#[rustfmt::skip]
pub(super) fn kubernetes(r: &mut Reader) -> kubernetes::Options {
    let mut k = kubernetes::Options::default();
    r.set("UseKubeConfig", &mut k.uses_kubeconfig, boolean);
    r.set("SlimFaas__BaseFunctionUrl", &mut k.call_url, str::parse);
    r.set("SlimFaas__BaseFunctionPodUrl", &mut k.event_url, str::parse);
    k
}

/// These are other programs' variables too, so they are read only where the engine is used.
pub(super) fn engine(r: &mut Reader) -> EngineAddress {
    let address = r.get("DOCKER_HOST", str::parse::<EngineAddress>);
    let wants_tls = r.get("DOCKER_TLS_VERIFY", |_: &str| Ok(())).is_some();
    if wants_tls && matches!(address, Some(EngineAddress::Tcp(_))) {
        r.refuse(
            &["DOCKER_TLS_VERIFY"],
            "no value, since the engine cannot be reached over TLS: mount its socket",
        );
    }
    address.unwrap_or_default()
}

//! Makes a further replica: a container like another in all but what two cannot share.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, UdpSocket};

use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, EndpointSettings, HostConfig,
    NetworkConnectRequest, NetworkingConfig,
};
use bollard::query_parameters::CreateContainerOptions;
use slimgate_model::FunctionName;

use super::container::NUMBER;
use super::engine::{Engine, EngineError, WORK_TIMEOUT};
use super::labels::{CLONE_OF, TEMPLATE};

type Networks = BTreeMap<String, EndpointSettings>;

/// Creates a stopped copy of `source`, and gives its id. Compose takes it for the service's
/// container of that `number`, and so lists it, shows its log and takes it down with the rest.
pub(super) async fn create(
    engine: &Engine,
    function: &FunctionName,
    source: &str,
    number: u32,
) -> Result<String, EngineError> {
    let client = engine.within(WORK_TIMEOUT);
    let found = client.inspect_container(source, None).await?;
    let mut networks = networks(&found);
    let mut body = body(found)?;
    let labels = body.labels.get_or_insert_default();
    labels.insert(CLONE_OF.into(), source.into());
    if let Some(own) = labels.get_mut(NUMBER) {
        *own = number.to_string();
    }
    // A template has lost its networks, and SlimFaas put its copies on the gateway's.
    if labels.remove(TEMPLATE).is_some() {
        let join = |name: String| {
            // Docker's default network refuses aliases.
            let aliases = (name != "bridge").then(|| vec![function.to_string()]);
            let endpoint = EndpointSettings {
                aliases,
                ..EndpointSettings::default()
            };
            (name, endpoint)
        };
        let own: Networks = own_networks(engine).await?.into_iter().map(join).collect();
        networks = if own.is_empty() { networks } else { own };
    }
    let stem = function.as_str().trim_start_matches(['.', '_', '-']);
    let name = format!("{stem}-{:08x}", fastrand::u32(..));
    create_on(engine, name, body, networks).await
}

/// Creates a stopped container on `networks`, or with none on the engine's default, and gives its id.
pub(super) async fn create_on(
    engine: &Engine,
    name: String,
    mut body: ContainerCreateBody,
    mut networks: Networks,
) -> Result<String, EngineError> {
    let client = engine.within(WORK_TIMEOUT);
    // Before API 1.44, Docker takes only one network at creation.
    if let Some((name, endpoint)) = networks.pop_first() {
        body.host_config.get_or_insert_default().network_mode = Some(name.clone());
        body.networking_config = Some(NetworkingConfig {
            endpoints_config: Some(HashMap::from([(name, endpoint)])),
        });
    }
    let options = CreateContainerOptions {
        name: Some(name),
        ..CreateContainerOptions::default()
    };
    let id = client.create_container(Some(options), body).await?.id;
    for (name, endpoint) in networks {
        let request = NetworkConnectRequest {
            container: id.clone(),
            endpoint_config: Some(endpoint),
        };
        if let Err(error) = client.connect_network(&name, request).await {
            let _ = engine.remove(&id).await;
            return Err(error.into());
        }
    }
    Ok(id)
}

fn body(found: ContainerInspectResponse) -> Result<ContainerCreateBody, bollard::errors::Error> {
    let mut body: ContainerCreateBody =
        serde_json::from_value(serde_json::to_value(found.config.unwrap_or_default())?)?;
    // The tag may have moved on to another image.
    body.image = found.image;
    // None would bring back the image's own.
    body.entrypoint.get_or_insert_default();
    let id = found.id.unwrap_or_default();
    if let Some(generated) = body.hostname.take_if(|it| id.starts_with(it.as_str())) {
        let variable = format!("HOSTNAME={generated}");
        body.env
            .get_or_insert_default()
            .retain(|it| *it != variable);
    }
    let mut host = found.host_config.unwrap_or_default();
    // A host port has one holder, and a random one would open the function where nobody asked.
    (host.port_bindings, host.publish_all_ports) = (None, None);
    (host.container_id_file, host.auto_remove) = (None, None);
    // Compose hands anonymous volumes on by name when it makes a container anew.
    for mount in host.mounts.iter_mut().flatten() {
        mount.source = mount.source.take().filter(|it| !is_anonymous(it));
    }
    let anonymous = undo_podman(&mut host);
    body.volumes.get_or_insert_default().extend(anonymous);
    body.host_config = Some(host);
    Ok(body)
}

/// Podman reports some settings in forms that it does not take back. This gives the paths of the
/// anonymous volumes, which it reports as named ones.
fn undo_podman(host: &mut HostConfig) -> Vec<String> {
    if host.cpu_quota > Some(0) {
        host.nano_cpus = None;
    }
    for limit in host.ulimits.iter_mut().flatten() {
        let name = limit.name.as_ref();
        limit.name = name.map(|it| it.trim_start_matches("RLIMIT_").to_ascii_lowercase());
    }
    let mut anonymous = Vec::new();
    host.binds.get_or_insert_default().retain(|bind| {
        let mut parts = bind.split(':');
        let path = parts.next().filter(|it| is_anonymous(it)).and(parts.next());
        anonymous.extend(path.map(str::to_owned));
        path.is_none()
    });
    anonymous
}

/// Whether the engine made up this name of a volume.
fn is_anonymous(volume: &str) -> bool {
    volume.len() == 64 && volume.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The source's networks and the service's aliases on them, without its own names and addresses.
fn networks(found: &ContainerInspectResponse) -> Networks {
    let id = found.id.as_deref().unwrap_or_default();
    let name = found.name.as_deref().map(|it| it.trim_start_matches('/'));
    let is_own = |alias: &str| Some(alias) == name || id.get(..12) == Some(alias);
    let networks = (found.network_settings.iter()).flat_map(|it| it.networks.iter().flatten());
    let copy = |(network, endpoint): (&String, &EndpointSettings)| {
        let aliases = endpoint.aliases.iter().flatten();
        let endpoint = EndpointSettings {
            aliases: Some(aliases.filter(|it| !is_own(it)).cloned().collect()),
            links: endpoint.links.clone(),
            driver_opts: endpoint.driver_opts.clone(),
            gw_priority: endpoint.gw_priority,
            ..EndpointSettings::default()
        };
        (network.clone(), endpoint)
    };
    networks.map(copy).collect()
}

/// The networks of the container that this process runs in, which is the one with its address.
pub(super) async fn own_networks(engine: &Engine) -> Result<Vec<String>, EngineError> {
    let is_own = |endpoint: &EndpointSettings| {
        let ip = (endpoint.ip_address.as_ref()).and_then(|it| it.parse::<IpAddr>().ok());
        ip.is_some_and(|ip| UdpSocket::bind((ip, 0)).is_ok())
    };
    let containers = engine.0.list_containers(None).await?.into_iter();
    let networks = containers.filter_map(|it| it.network_settings?.networks);
    let own = networks.flatten().filter(|it| is_own(&it.1));
    Ok(own.map(|it| it.0).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_copy_shares_named_volumes_and_no_inherited_anonymous_one() {
        let inherited = "0f".repeat(32);
        let found = json!({ "HostConfig": { "Mounts": [
            { "Type": "volume", "Source": "notes", "Target": "/notes" },
            { "Type": "volume", "Source": inherited, "Target": "/own" },
        ]}});
        let copy = body(serde_json::from_value(found).unwrap()).unwrap();
        let mounts = copy.host_config.unwrap().mounts.unwrap();
        let sources: Vec<_> = mounts.iter().map(|it| it.source.as_deref()).collect();
        assert_eq!(sources, [Some("notes"), None]);
    }
}

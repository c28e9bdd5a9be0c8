//! The little that is kept of a container.

use std::collections::BTreeMap;
use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use bollard::models::{
    ContainerConfig, ContainerInspectResponse, EndpointSettings, HealthConfig, HealthStatusEnum,
};
use ipnet::IpNet;

/// The label by which Compose numbers a service's containers.
pub(super) const NUMBER: &str = "com.docker.compose.container-number";

/// What engines give a container that sets none of its own.
const USUAL_GRACE: Duration = Duration::from_secs(10);
const USUAL_CHECK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub(super) struct Container {
    pub(super) id: String,
    pub(super) name: String,
    /// Microseconds since 1970.
    pub(super) created: u64,
    pub(super) labels: BTreeMap<String, String>,
    /// The same for containers that were made from one definition.
    pub(super) revision: String,
    pub(super) state: State,
    /// Tells one run from the next.
    pub(super) started_at: String,
    /// When it last ended, in Unix milliseconds.
    pub(super) ended_at: Option<u64>,
    pub(super) exit_code: i64,
    pub(super) is_out_of_memory: bool,
    /// The verdict of its health check, once the engine has one.
    pub(super) is_healthy: Option<bool>,
    pub(super) check: Option<Check>,
    pub(super) address: Option<Address>,
    /// The highest TCP port that it exposes.
    pub(super) port: Option<u16>,
    pub(super) stop_grace: Duration,
    /// Whether the engine removes it when it stops.
    pub(super) is_fleeting: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Stopped,
    Running,
    Paused,
    /// It has ended, and its restart policy will start it again.
    Restarting,
}

/// A container's health check.
#[derive(Clone, Debug)]
pub(super) struct Check {
    pub(super) command: Vec<String>,
    pub(super) timeout: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Address {
    pub(super) ip: IpAddr,
    /// Whether this process is on that network too, so that the container's calls come from `ip`,
    /// and nobody else's do.
    pub(super) is_near: bool,
}

impl Container {
    pub(super) fn new(found: ContainerInspectResponse) -> Self {
        let (state, mut config) = (
            found.state.unwrap_or_default(),
            found.config.unwrap_or_default(),
        );
        let labels = config.labels.take().into_iter().flatten().collect();
        let networks = found.network_settings.and_then(|it| it.networks);
        let networks: BTreeMap<_, _> = networks.into_iter().flatten().collect();
        let created = found.created.unwrap_or_default().parse::<jiff::Timestamp>();
        let ports = config.exposed_ports.iter().flatten();
        let grace = config.stop_timeout.and_then(|it| u32::try_from(it).ok());
        Self {
            id: found.id.unwrap_or_default(),
            name: (found.name.unwrap_or_default().trim_start_matches('/')).to_owned(),
            created: created.map_or(0, |it| it.as_microsecond().unsigned_abs()),
            revision: revision(&found.image.unwrap_or_default(), &config, &labels),
            labels,
            state: match (state.restarting, state.paused, state.running) {
                (Some(true), ..) => State::Restarting,
                (_, Some(true), _) => State::Paused,
                (.., Some(true)) => State::Running,
                _ => State::Stopped,
            },
            started_at: state.started_at.unwrap_or_default(),
            ended_at: state.finished_at.as_deref().and_then(moment),
            exit_code: state.exit_code.unwrap_or_default(),
            is_out_of_memory: state.oom_killed == Some(true),
            is_healthy: match state.health.and_then(|it| it.status) {
                Some(HealthStatusEnum::HEALTHY) => Some(true),
                Some(HealthStatusEnum::UNHEALTHY) => Some(false),
                _ => None,
            },
            address: (networks.values().filter_map(address)).min_by_key(|it| !it.is_near),
            port: (ports.filter_map(|it| it.trim_end_matches("/tcp").parse().ok())).max(),
            stop_grace: grace.map_or(USUAL_GRACE, |it| Duration::from_secs(it.into())),
            is_fleeting: found.host_config.and_then(|it| it.auto_remove) == Some(true),
            check: config.healthcheck.and_then(check),
        }
    }

    pub(super) fn has_started(&self) -> bool {
        self.state != State::Stopped || moment(&self.started_at).is_some()
    }

    pub(super) fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(|it| it.trim())
    }
}

/// A time in Unix milliseconds. For what has not happened, engines give the year 1.
fn moment(text: &str) -> Option<u64> {
    let time: jiff::Timestamp = text.parse().ok()?;
    time.as_millisecond().try_into().ok()
}

fn revision(image: &str, config: &ContainerConfig, labels: &BTreeMap<String, String>) -> String {
    // Podman adds these at the first start, and lists variables in any order.
    let is_given = |it: &&String| !it.starts_with("HOSTNAME=") && !it.starts_with("HOME=");
    let mut variables: Vec<_> = config.env.iter().flatten().filter(is_given).collect();
    variables.sort();
    let is_shared = |name: &str| name != NUMBER && name != "com.docker.compose.replace";
    let labels: Vec<_> = labels.iter().filter(|it| is_shared(it.0)).collect();
    let definition = serde_json::json!([image, config.entrypoint, config.cmd, variables, labels]);
    blake3::hash(definition.to_string().as_bytes()).to_hex()[..16].to_owned()
}

fn check(config: HealthConfig) -> Option<Check> {
    let test = config.test?;
    let command = match test.split_first()? {
        (kind, words) if kind == "CMD" => words.to_vec(),
        (kind, words) if kind == "CMD-SHELL" => {
            vec!["/bin/sh".into(), "-c".into(), words.join(" ")]
        }
        _ => return None,
    };
    let nanoseconds = config.timeout.filter(|&it| it > 0).map(i64::unsigned_abs);
    Some(Check {
        command,
        timeout: nanoseconds.map_or(USUAL_CHECK_TIMEOUT, Duration::from_nanos),
    })
}

fn address(network: &EndpointSettings) -> Option<Address> {
    let parse = |ip: &Option<String>, bits: Option<i64>| {
        IpNet::new(ip.as_ref()?.parse().ok()?, bits?.try_into().ok()?).ok()
    };
    let subnet = parse(&network.ip_address, network.ip_prefix_len)
        .or_else(|| parse(&network.global_ipv6_address, network.global_ipv6_prefix_len))?;
    let ip = subnet.addr();
    Some(Address {
        ip,
        is_near: own_address_towards(ip).is_some_and(|own| subnet.contains(&own)),
    })
}

/// Connecting a UDP socket picks a route and sends nothing.
fn own_address_towards(ip: IpAddr) -> Option<IpAddr> {
    let any = if ip.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" };
    let socket = UdpSocket::bind(any).ok()?;
    socket.connect((ip, 9)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

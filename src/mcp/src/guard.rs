//! Which addresses a caller may make the gateway fetch. Nothing here does I/O.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use slimgate_model::path;
use url::{Host, Url};

/// Names that end so are served by a cluster's or a site's own DNS, never by a stranger's.
const INSIDE_SUFFIXES: [&str; 4] = [".svc", ".local", ".internal", ".home.arpa"];
/// RFC 1918, shared address space, and unique local addresses.
const PRIVATE: [&str; 5] = [
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "100.64.0.0/10",
    "fc00::/7",
];
/// This host, link-local, protocol and test blocks, multicast, and the two clouds whose metadata
/// service is inside a private block.
const SPECIAL: [&str; 9] = [
    "0.0.0.0/8",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "192.0.0.0/24",
    "198.18.0.0/15",
    "224.0.0.0/3",
    "100.100.100.200/32",
    "fd00:ec2::/32",
    "2002::/16",
];

/// The targets that the operator allows. The default one allows none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Guard {
    /// `SlimGate__Mcp__AllowedTargets`: URL prefixes.
    pub targets: Vec<Url>,
    /// `SlimGate__Mcp__AllowedNetworks`: where any of their names may lead.
    pub networks: Vec<IpNet>,
}

impl Guard {
    /// Whether `url` is under a prefix, however a server reads its path.
    pub fn allows(&self, url: &Url) -> bool {
        url.username().is_empty()
            && url.password().is_none()
            && path::normalised(url.path()).is_some()
            && self.targets.iter().any(|it| is_under(it, url))
    }

    /// Whether the allowed host `name` may be reached at `address`. Whoever runs a public name's DNS
    /// could otherwise point it at anything behind the gateway.
    pub fn may_resolve(&self, name: &str, address: IpAddr) -> bool {
        let (name, address) = (name.trim_end_matches('.'), embedded(address));
        let is_in = |blocks: &[&str]| {
            let mut blocks = blocks.iter().flat_map(|it| it.parse::<IpNet>());
            blocks.any(|it| it.contains(&address))
        };
        if self.networks.iter().any(|it| it.contains(&address)) {
            true
        } else if address.is_loopback() {
            is_localhost(name)
        } else if is_in(&SPECIAL) {
            false
        } else if is_in(&PRIVATE) {
            !name.contains('.') || INSIDE_SUFFIXES.iter().any(|it| name.ends_with(it))
        } else {
            address.is_ipv4() || is_in(&["2000::/3"])
        }
    }
}

/// The IPv4 address that a mapped or NAT64 address leads to.
fn embedded(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        _ => address.to_canonical(),
    }
}

fn is_localhost(name: &str) -> bool {
    name == "localhost" || name.ends_with(".localhost")
}

/// Whether `url` names this machine in a way that no DNS server can change.
pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => is_localhost(name),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

pub(crate) fn is_same_origin(a: &Url, b: &Url) -> bool {
    a.scheme() == b.scheme() && a.host() == b.host() && a.port() == b.port()
}

/// Whether `url` has the origin of `prefix`, and starts with its whole path segments.
pub(crate) fn is_under(prefix: &Url, url: &Url) -> bool {
    let rest = (url.path()).strip_prefix(prefix.path().trim_end_matches('/'));
    is_same_origin(prefix, url) && rest.is_some_and(|it| it.is_empty() || it.starts_with('/'))
}

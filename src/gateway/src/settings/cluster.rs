//! The settings that make a node one of several.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use http::uri::Authority;
use slimgate_orchestrator::url_template::UrlTemplate;

use super::reader::Reader;
use super::value::{self, seconds, some, whole};

const MOST_PEERS: usize = 7;
const DEFAULT_URL: &str = "http://{pod_name}.{service_name}.{namespace}.svc:3262";

/// It has no `Debug`, because it holds a secret.
#[derive(Clone, PartialEq)]
pub(crate) struct Cluster {
    /// `SlimGate__Peers`: every node's `host:port`. With none, the node is alone.
    pub(crate) peers: Vec<String>,
    /// `SlimGate__ClusterPort`.
    pub(crate) port: u16,
    /// `SlimFaas__BaseSlimDataUrl`: the name that a pod's certificate has.
    pub(crate) url: UrlTemplate,
    /// `SlimGate__ClusterSecret`.
    pub(crate) secret: Option<String>,
    /// `SlimGate__ClusterTls__Certificate`, `__Key` and `__Authority`.
    pub(crate) tls: Option<[PathBuf; 3]>,
    /// `SlimData__Membership__ChangeTimeoutSeconds`.
    pub(crate) change_timeout: Duration,
    /// `SlimData__Membership__AnnouncementTimeoutSeconds`.
    pub(crate) announcement_timeout: Duration,
    /// `SlimData__Membership__RemovalMissingCycles`.
    pub(crate) removal_missing_cycles: u32,
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            peers: Vec::new(),
            port: 3262,
            url: DEFAULT_URL.parse().expect("the default is valid"),
            secret: None,
            tls: None,
            change_timeout: Duration::from_secs(60),
            announcement_timeout: Duration::from_secs(70),
            removal_missing_cycles: 3,
        }
    }
}

#[rustfmt::skip]
pub(super) fn read(r: &mut Reader) -> Cluster {
    const CHANGE: &str = "SlimData__Membership__ChangeTimeoutSeconds";
    const ANNOUNCEMENT: &str = "SlimData__Membership__AnnouncementTimeoutSeconds";

    let mut c = Cluster::default();
    r.list("SlimGate__Peers", &mut c.peers, peer);
    if let Some((url, port)) = r.get("SlimFaas__BaseSlimDataUrl", url_and_port) {
        (c.url, c.port) = (url, port.unwrap_or(c.port));
    }
    r.set("SlimGate__ClusterPort", &mut c.port, whole(1..=u16::MAX));
    r.set("SlimGate__ClusterSecret", &mut c.secret, some(|text: &str| Ok(text.to_owned())));
    c.tls = tls(r);
    r.set(CHANGE, &mut c.change_timeout, seconds(1));
    r.set(ANNOUNCEMENT, &mut c.announcement_timeout, seconds(1));
    r.set("SlimData__Membership__RemovalMissingCycles", &mut c.removal_missing_cycles, whole(1..=u32::MAX));
    if c.change_timeout >= c.announcement_timeout {
        r.refuse(&[CHANGE, ANNOUNCEMENT], "ChangeTimeoutSeconds below AnnouncementTimeoutSeconds");
    }
    check_peers(r, &c);
    c
}

fn check_peers(r: &mut Reader, Cluster { peers, secret, .. }: &Cluster) {
    let mut seen = HashSet::new();
    if let Some(twice) = peers.iter().find(|peer| !seen.insert(*peer)) {
        r.report(format!(
            "SlimGate__Peers lists {twice} twice: expected each node once"
        ));
    }
    if peers.len() > MOST_PEERS {
        r.report(format!(
            "SlimGate__Peers lists {} nodes: expected at most {MOST_PEERS}",
            peers.len()
        ));
    }
    if let (None, Some(far)) = (secret, peers.iter().find(|peer| !is_loopback(peer))) {
        r.report(format!(
            "SlimGate__ClusterSecret is not set, and the peer {far} is not on loopback: expected \
             the same secret on every node, such as one from `openssl rand -hex 32`"
        ));
    }
}

fn tls(r: &mut Reader) -> Option<[PathBuf; 3]> {
    const NAMES: [&str; 3] = [
        "SlimGate__ClusterTls__Certificate",
        "SlimGate__ClusterTls__Key",
        "SlimGate__ClusterTls__Authority",
    ];
    let paths = NAMES.map(|name| r.get(name, |path: &str| Ok(PathBuf::from(path))));
    if paths.iter().any(Option::is_some) {
        for (name, _) in NAMES.iter().zip(&paths).filter(|(_, it)| it.is_none()) {
            r.report(format!(
                "{name} is not set: expected Certificate, Key and Authority together"
            ));
        }
    }
    let [certificate, key, authority] = paths;
    Some([certificate?, key?, authority?])
}

fn peer(text: &str) -> Result<String, String> {
    let is_whole = |it: &Authority| !it.host().is_empty() && it.port_u16() > Some(0);
    match text.parse() {
        Ok(authority) if is_whole(&authority) && !text.contains('@') => {
            Ok(text.to_ascii_lowercase())
        }
        _ => Err("a host and its cluster port, such as node-1:3262 or [fd00::1]:3262".into()),
    }
}

fn url_and_port(text: &str) -> Result<(UrlTemplate, Option<u16>), String> {
    let port = text.trim_end_matches('/').rsplit(':').next();
    Ok((text.parse()?, port.and_then(|port| port.parse().ok())))
}

fn is_loopback(peer: &str) -> bool {
    let (host, _) = peer.rsplit_once(':').unwrap_or_default();
    let is_own = |address: IpAddr| address.to_canonical().is_loopback();
    host == "localhost" || value::address(host).is_ok_and(is_own)
}

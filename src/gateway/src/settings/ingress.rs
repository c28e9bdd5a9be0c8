//! The settings of the listeners: TLS, the PROXY protocol, and the limits on connections.

use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use super::reader::Reader;
use super::value::{boolean, network, seconds, some, whole};

const DEFAULT_TLS_PORT: u16 = 5443;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TlsSettings {
    /// `SlimGate__Tls__Port`.
    pub(crate) port: u16,
    /// `SlimGate__Tls__Certificate` and `SlimGate__Tls__Key`. There is at least one.
    pub(crate) certificates: Vec<CertificateFiles>,
    /// `SlimGate__Tls__RedirectHttp`.
    pub(crate) redirects: bool,
    /// `SlimGate__Tls__RedirectPort`. `None` is `port`.
    pub(crate) redirect_port: Option<u16>,
}

/// The two may be one file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CertificateFiles {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Connections {
    /// `SlimGate__MaxConnections`.
    pub(crate) max: Option<usize>,
    /// `SlimGate__MaxConnectionsPerAddress`.
    pub(crate) max_per_address: Option<u32>,
    /// `SlimGate__BodyTimeoutSeconds`.
    pub(crate) body_timeout: Duration,
    /// `SlimGate__MinBodyBytesPerSecond`. With 0, only pauses count.
    pub(crate) min_body_rate: u32,
    /// `SlimGate__SendTimeoutSeconds`.
    pub(crate) send_timeout: Duration,
    /// `SlimGate__ProxyProtocolNetworks`.
    pub(crate) proxy_protocol_networks: Vec<IpNet>,
}

impl Default for Connections {
    fn default() -> Self {
        Self {
            max: None,
            max_per_address: None,
            body_timeout: Duration::from_secs(60),
            min_body_rate: 240,
            send_timeout: Duration::from_secs(300),
            proxy_protocol_networks: Vec::new(),
        }
    }
}

impl TlsSettings {
    /// The port that callers without TLS are sent to, if they are.
    pub(crate) fn redirect(&self) -> Option<u16> {
        (self.redirects).then_some(self.redirect_port.unwrap_or(self.port))
    }
}

#[rustfmt::skip]
pub(super) fn connections(r: &mut Reader) -> Connections {
    let mut c = Connections::default();
    r.set("SlimGate__MaxConnections", &mut c.max, some(whole(1..=10_000_000)));
    r.set("SlimGate__MaxConnectionsPerAddress", &mut c.max_per_address, some(whole(1..=10_000_000)));
    r.set("SlimGate__BodyTimeoutSeconds", &mut c.body_timeout, seconds(1));
    r.set("SlimGate__MinBodyBytesPerSecond", &mut c.min_body_rate, whole(0..=1 << 30));
    r.set("SlimGate__SendTimeoutSeconds", &mut c.send_timeout, seconds(1));
    r.list("SlimGate__ProxyProtocolNetworks", &mut c.proxy_protocol_networks, network);
    c
}

pub(super) fn tls(r: &mut Reader) -> Option<TlsSettings> {
    const CERTIFICATE: &str = "SlimGate__Tls__Certificate";
    const KEY: &str = "SlimGate__Tls__Key";

    let [certificates, keys] = [CERTIFICATE, KEY].map(|name| {
        let mut paths = Vec::new();
        r.list(name, &mut paths, file);
        paths
    });
    let port = r.get("SlimGate__Tls__Port", whole(0..=u16::MAX));
    let redirects = r.get("SlimGate__Tls__RedirectHttp", boolean) == Some(true);
    let redirect_port = r.get("SlimGate__Tls__RedirectPort", whole(1..=u16::MAX));
    if certificates.is_empty() {
        if redirects || port.is_some() || !keys.is_empty() {
            r.report(format!(
                "{CERTIFICATE} is not set, and other TLS settings are: expected a PEM file"
            ));
        }
        return None;
    }
    let keys = if keys.is_empty() {
        &certificates
    } else {
        &keys
    };
    if keys.len() != certificates.len() {
        r.report(format!(
            "{CERTIFICATE} lists {} and {KEY} {}: expected a key for each, in the same order",
            certificates.len(),
            keys.len()
        ));
    }
    let pairs = certificates.iter().cloned().zip(keys.iter().cloned());
    Some(TlsSettings {
        port: port.unwrap_or(DEFAULT_TLS_PORT),
        certificates: (pairs.map(|(certificate, key)| CertificateFiles { certificate, key }))
            .collect(),
        redirects,
        redirect_port,
    })
}

/// Messages repeat a path, so a key that was pasted in its place is refused here, unrepeated.
fn file(text: &str) -> Result<PathBuf, String> {
    match text.contains("-----") || text.len() > 1024 {
        true => Err("the path of a PEM file, not its content".into()),
        false => Ok(text.into()),
    }
}

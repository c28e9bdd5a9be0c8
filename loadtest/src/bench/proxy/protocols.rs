//! slimgate and nginx for callers that speak TLS or HTTP/2.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio_rustls::rustls::pki_types::CertificateDer;

use super::servers::{Peer, Proxy, Upstream};
use super::{Case, PREFIX};
use crate::cores::Core;
use crate::process::free_ports;
use crate::product::Build;
use crate::{h2load, pattern};

const PEM_FILE: &str = "localhost.pem";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Protocol {
    /// HTTP/1.1
    Http1,
    /// HTTP/1.1 over TLS 1.3
    Tls,
    /// HTTP/2 without TLS
    H2c,
    /// HTTP/2 over TLS 1.3
    H2,
}

/// For `localhost`, in one file with its P-256 key.
pub(super) struct Certificate {
    folder: PathBuf,
    pub(super) der: CertificateDer<'static>,
}

impl Certificate {
    pub(super) fn new(folder: &Path) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let pem = made.cert.pem() + &made.signing_key.serialize_pem();
        fs::write(folder.join(PEM_FILE), pem)?;
        Ok(Self {
            folder: folder.into(),
            der: made.cert.der().clone(),
        })
    }
}

impl Protocol {
    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Http1 => "HTTP/1.1",
            Self::Tls => "HTTP/1.1 with TLS",
            Self::H2c => "HTTP/2",
            Self::H2 => "HTTP/2 with TLS",
        }
    }

    pub(super) fn is_tls(self) -> bool {
        matches!(self, Self::Tls | Self::H2)
    }

    pub(super) fn is_http2(self) -> bool {
        matches!(self, Self::H2c | Self::H2)
    }

    pub(super) fn load(self, case: Case, folder: &Path) -> Result<h2load::Load> {
        let (path, calls, sent, expected) = case.shape();
        let file = folder.join("sent");
        fs::write(&file, pattern::text(sent.unwrap_or_default()))?;
        Ok(h2load::Load {
            folder: folder.into(),
            path: format!("{PREFIX}/{path}"),
            is_tls: self.is_tls(),
            is_http2: self.is_http2(),
            calls,
            sent: sent.map(|_| file),
            answer_bytes: expected as u64,
        })
    }

    /// The build, or else nginx. Its `port` speaks this protocol.
    pub(super) async fn proxy(
        self,
        build: Option<&Build>,
        Certificate { folder, .. }: &Certificate,
        core: Core,
        to: &Upstream,
    ) -> Result<Proxy> {
        let plain = free_ports(2)?;
        let mut port = plain + 1;
        let proxy = if let Some(build) = build {
            let mut command = build.serve(folder, plain, to.port)?;
            if self.is_tls() {
                command.env("SlimGate__Tls__Certificate", PEM_FILE);
                command.env("SlimGate__Tls__Port", port.to_string());
            } else {
                port = plain;
            }
            Proxy::start(&build.name, None, command, core, plain).await?
        } else {
            let ssl = if self.is_tls() { "ssl" } else { "" };
            let http2 = if self.is_http2() { "http2" } else { "" };
            let listen = format!(
                "listen 127.0.0.1:{port} {ssl} {http2} backlog=4096;\n\
                 ssl_protocols TLSv1.3;\n\
                 ssl_certificate {PEM_FILE};\n\
                 ssl_certificate_key {PEM_FILE};\n"
            );
            fs::write(folder.join(format!("listen-{plain}.conf")), listen)?;
            let command = Peer::Nginx.command(folder, plain, to.port, core.count())?;
            Proxy::start("nginx", Some(Peer::Nginx), command, core, plain).await?
        };
        Ok(Proxy { port, ..proxy })
    }
}

//! Mutual TLS: each side shows a certificate from the cluster's authority.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig, crypto};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::pem::{self, blame};
use crate::wire::Socket;

/// Both ends of the cluster port's TLS.
#[derive(Clone)]
pub struct Tls {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Tls {
    /// Reads three PEM files. An error names the one at fault.
    pub fn load(certificate: &Path, key: &Path, authority: &Path) -> io::Result<Self> {
        let (chain, private) = (pem::certificates(certificate)?, pem::key(key)?);
        let mut roots = RootCertStore::empty();
        for root in pem::certificates(authority)? {
            roots.add(root).map_err(|error| blame(authority, error))?;
        }
        let roots = Arc::new(roots);
        #[expect(
            deprecated,
            reason = "ring is the provider that the whole program uses"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let peers = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_client_cert_verifier(peers.build().map_err(|error| blame(authority, error))?)
            .with_single_cert(chain.clone(), private.clone_key())
            .map_err(|error| blame(key, error))?;
        let client = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, private)
            .map_err(|error| blame(key, error))?;
        Ok(Self {
            acceptor: Arc::new(server).into(),
            connector: Arc::new(client).into(),
        })
    }

    pub(crate) async fn accept(&self, socket: TcpStream) -> io::Result<Box<dyn Socket>> {
        Ok(Box::new(self.acceptor.accept(socket).await?))
    }

    /// The peer's certificate must name the host of `address`.
    pub(crate) async fn connect(
        &self,
        address: &str,
        socket: TcpStream,
    ) -> io::Result<Box<dyn Socket>> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let name = name.map_err(io::Error::other)?;
        Ok(Box::new(self.connector.connect(name, socket).await?))
    }
}

//! Opens a connection to a replica.

use std::io;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use pingora_core::connectors::TransportConnector;
use pingora_core::protocols::{ALPN, Stream, TcpKeepalive, l4};
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{ErrorType, tls};
use slimgate_model::{Cause, Refusal};
use tokio::net::{TcpStream, lookup_host};

use crate::bare::Bare;
use crate::{Hop, Version};

/// Long enough for two lost SYNs. It covers the name look-up and the TLS handshake too.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Finds a replica that vanished in the middle of a quiet stream.
const KEEPALIVE: TcpKeepalive = TcpKeepalive {
    idle: Duration::from_secs(60),
    interval: Duration::from_secs(10),
    count: 3,
    #[cfg(target_os = "linux")]
    user_timeout: Duration::ZERO,
};

/// Built at the first `https` call, since reading the system's roots takes time and memory.
static TLS: LazyLock<Result<TransportConnector, String>> = LazyLock::new(|| {
    // pingora panics if it cannot load them, so try first.
    tls::load_platform_certs_incl_env_into_store(&mut tls::RootCertStore::empty()).map_err(
        |error| {
            format!(
                "the root certificates cannot be read: {}",
                error.root_cause()
            )
        },
    )?;
    Ok(TransportConnector::new(None))
});

enum Failure {
    Network(io::Error),
    Tls(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Network(error)
    }
}

impl Hop {
    /// Connects, and tells the replica how that went.
    pub(crate) async fn connect(&self, version: Version) -> Result<Stream, Refusal> {
        let attempt = tokio::time::timeout(CONNECT_TIMEOUT.min(self.timeout), self.open(version));
        match attempt
            .await
            .unwrap_or_else(|late| Err(Failure::Network(late.into())))
        {
            Ok(stream) => {
                self.replica.mark_reached();
                Ok(stream)
            }
            Err(Failure::Network(error)) => Err(self.unreachable(&error)),
            Err(Failure::Tls(error)) => {
                self.replica.mark_unreachable();
                let detail =
                    "The TLS handshake failed, or the function's certificate is not valid.";
                let note = format!("TLS to {} failed: {error}", self.replica.endpoint());
                Err(Refusal::new(Cause::Insecure, detail).with_note(note))
            }
        }
    }

    pub(crate) fn unreachable(&self, error: &dyn std::error::Error) -> Refusal {
        self.replica.mark_unreachable();
        let note = format!("cannot connect to {}: {error}", self.replica.endpoint());
        Refusal::new(
            Cause::Unreachable,
            "The function does not accept connections.",
        )
        .with_note(note)
    }

    async fn open(&self, version: Version) -> Result<Stream, Failure> {
        let endpoint = self.replica.endpoint();
        let mut failure = Failure::Network(io::Error::other("the name has no address"));
        for address in lookup_host((endpoint.host(), endpoint.port())).await? {
            let stream = match endpoint.is_tls() {
                true => self.open_tls(address, version).await,
                false => open_plain(address).await,
            };
            match stream {
                Err(Failure::Network(error)) => failure = error.into(),
                stream => return stream,
            }
        }
        Err(failure)
    }

    async fn open_tls(&self, address: SocketAddr, version: Version) -> Result<Stream, Failure> {
        let connector = TLS.as_ref().map_err(|error| Failure::Tls(error.clone()))?;
        // An endpoint's host is never empty. An empty name would turn pingora's checks off.
        let mut peer = HttpPeer::new(address, true, self.replica.endpoint().host().to_owned());
        peer.options.verify_cert = self.verify_tls;
        peer.options.tcp_keepalive = Some(KEEPALIVE);
        peer.options.alpn = match version {
            Version::Http1 => ALPN::H1,
            Version::Http2 => ALPN::H2,
        };
        connector.new_stream(&peer).await.map_err(|error| {
            match error.etype() {
                // The reason is in the context. The root cause is only the local address.
                ErrorType::TLSHandshakeFailure | ErrorType::InvalidCert => {
                    Failure::Tls(error.to_string().trim().to_owned())
                }
                _ => io::Error::other(error.root_cause().to_string()).into(),
            }
        })
    }
}

async fn open_plain(address: SocketAddr) -> Result<Stream, Failure> {
    let socket = TcpStream::connect(address).await?;
    // A closed local port in the ephemeral range can be given to this very socket.
    if socket.local_addr()? == address {
        return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
    }
    socket.set_nodelay(true)?;
    l4::ext::set_tcp_keepalive(&socket, &KEEPALIVE).map_err(io::Error::other)?;
    Ok(Bare::stream(socket, bytes::Bytes::new()))
}

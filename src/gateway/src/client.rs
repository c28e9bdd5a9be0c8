//! The HTTP client for all but calls to functions. It costs nothing until one is made.

use std::sync::Arc;
use std::time::Duration;

use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::{ClientConfig, RootCertStore};
use slimgate_model::Body;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// Finds out that a peer is gone while a long answer is awaited.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// It follows no redirect and uses no proxy, so a token goes only where it was sent.
pub(crate) type Client = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Body>;

/// A client for `http` and `https`. It trusts the system's authorities, or those of
/// `SSL_CERT_FILE`, which it reads only if it is to be used with TLS.
pub(crate) fn new(with_tls: bool) -> anyhow::Result<Client> {
    let mut roots = RootCertStore::empty();
    if with_tls {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs()?);
    }
    #[expect(deprecated, reason = "ring is the provider that pingora builds with")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_DEADLINE));
    tcp.set_keepalive(Some(KEEP_ALIVE));
    tcp.set_keepalive_interval(Some(KEEP_ALIVE));
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http()
        .enable_http1()
        .wrap_connector(tcp);
    let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    Ok(builder.pool_timer(TokioTimer::new()).build(connector))
}

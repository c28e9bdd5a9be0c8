//! The HTTP client for all but calls to functions. It costs nothing until one is made.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::Connect;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::GaiResolver;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::client::WantsClientCert;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};
use slimgate_model::Body;
use slimgate_peer::pem;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// Finds out that a peer is gone while a long answer is awaited.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// It follows no redirect and uses no proxy, so a token goes only where it was sent.
pub(crate) type Client<R = GaiResolver> =
    hyper_util::client::legacy::Client<HttpsConnector<HttpConnector<R>>, Body>;

/// A client for `http` and `https`. It trusts the system's authorities, or those of
/// `SSL_CERT_FILE`, which it reads only if it is to be used with TLS.
pub(crate) fn new(with_tls: bool) -> anyhow::Result<Client> {
    with_resolver(with_tls, GaiResolver::new())
}

/// The same, with its own way from a name to addresses.
pub(crate) fn with_resolver<R>(with_tls: bool, resolver: R) -> anyhow::Result<Client<R>>
where
    HttpsConnector<HttpConnector<R>>: Connect + Clone,
{
    let authorities = with_tls.then(rustls_native_certs::load_native_certs);
    let tls = trusting(authorities.transpose()?.unwrap_or_default())?;
    Ok(build(tls.with_no_client_auth(), false, resolver))
}

/// TLS options from PEM files: the authorities, or else the system's, and perhaps our own
/// certificate and key.
pub(crate) fn tls_from(
    authority: Option<&Path>,
    identity: Option<&(PathBuf, PathBuf)>,
) -> anyhow::Result<ClientConfig> {
    let tls = trusting(match authority {
        Some(path) => pem::certificates(path)?,
        None => rustls_native_certs::load_native_certs()?,
    })?;
    let Some((certificate, key)) = identity else {
        return Ok(tls.with_no_client_auth());
    };
    let tls = tls.with_client_auth_cert(pem::certificates(certificate)?, pem::key(key)?);
    Ok(tls.map_err(|error| pem::blame(key, error))?)
}

/// The start of TLS options that trust only these authorities.
pub(crate) fn trusting(
    authorities: Vec<CertificateDer<'static>>,
) -> anyhow::Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    #[expect(deprecated, reason = "ring is the provider that pingora builds with")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots))
}

/// A client with these TLS options, which speaks either HTTP/1.1 or HTTP/2.
pub(crate) fn with(tls: ClientConfig, is_http2: bool) -> Client {
    build(tls, is_http2, GaiResolver::new())
}

fn build<R>(tls: ClientConfig, is_http2: bool, resolver: R) -> Client<R>
where
    HttpsConnector<HttpConnector<R>>: Connect + Clone,
{
    let mut tcp = HttpConnector::new_with_resolver(resolver);
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_DEADLINE));
    tcp.set_keepalive(Some(KEEP_ALIVE));
    tcp.set_keepalive_interval(Some(KEEP_ALIVE));
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http();
    let connector = match is_http2 {
        true => connector.enable_http2().wrap_connector(tcp),
        false => connector.enable_http1().wrap_connector(tcp),
    };
    hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .http2_only(is_http2)
        // A request that is given up leaves its HTTP/2 connection in the pool, dead or not.
        .http2_keep_alive_interval(KEEP_ALIVE)
        .build(connector)
}

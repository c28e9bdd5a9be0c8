//! TLS for callers: which certificate a handshake gets, and taking up new ones.
//!
//! The files are looked at when there is a handshake or a scrape, so an idle node does nothing.

mod identity;
pub(crate) mod redirect;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{IntGaugeVec, Opts, Registry};
use rustls::crypto::{CryptoProvider, ring};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, ServerConnection};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use self::identity::{Identity, Stamp};
use crate::settings::{CertificateFiles, TlsSettings};

const CHECK_PERIOD: Duration = Duration::from_secs(1);
/// A handshake goes on with the certificates that there are if the files take longer.
const CHECK_PATIENCE: Duration = Duration::from_millis(250);

/// The most that is encrypted for one write. A batch of HTTP/2 frames fits.
const WRITE_BYTES: usize = 160 << 10;

/// The server's side of TLS.
pub(crate) struct Tls {
    acceptor: TlsAcceptor,
    certificates: Arc<Certificates>,
}

#[derive(Debug)]
struct Certificates {
    provider: Arc<CryptoProvider>,
    /// In the order of the settings.
    identities: RwLock<Vec<Identity>>,
    /// Each identity's files, as they were when last read.
    sources: Mutex<Vec<(CertificateFiles, Stamp)>>,
    checked: Mutex<Instant>,
    expiry: IntGaugeVec,
    is_failing: IntGaugeVec,
}

impl Tls {
    /// Reads every certificate. An error names the file at fault.
    pub(crate) fn load(settings: &TlsSettings) -> anyhow::Result<Self> {
        #[expect(deprecated, reason = "ring is the provider of the whole program")]
        let provider = Arc::new(ring::default_provider());
        let (mut identities, mut sources) = (Vec::new(), Vec::new());
        for files in &settings.certificates {
            sources.push((files.clone(), Stamp::of(files)));
            identities.push(Identity::read(files, &provider)?);
        }
        // Labelled by place in the list: outsiders read metrics, and a host name may be private.
        let gauge =
            |name: &str, help: &str| IntGaugeVec::new(Opts::new(name, help), &["certificate"]);
        let certificates = Arc::new(Certificates {
            provider: provider.clone(),
            identities: identities.into(),
            sources: sources.into(),
            checked: Instant::now().into(),
            expiry: gauge(
                "slimgate_tls_certificate_expiry_timestamp_seconds",
                "When the certificate in use expires.",
            )?,
            is_failing: gauge(
                "slimgate_tls_certificate_reload_failing",
                "1 while its files cannot be used, and an earlier certificate is.",
            )?,
        });
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(certificates.clone());
        config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
        // With tickets, resuming a session needs no memory here.
        config.ticketer = ring::Ticketer::new()?;
        Ok(Self {
            acceptor: Arc::new(config).into(),
            certificates,
        })
    }

    /// Tells the log and the metrics of the certificates.
    pub(crate) fn announce(&self, registry: &Registry) -> prometheus::Result<()> {
        for (index, identity) in self.certificates.identities.read().iter().enumerate() {
            self.certificates.report(index, identity);
        }
        registry.register(Box::new(Metrics(self.certificates.clone())))
    }

    pub(crate) async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        if let Some(check) = self.certificates.check_if_due() {
            let _ = tokio::time::timeout(CHECK_PATIENCE, check).await;
        }
        let widen = |session: &mut ServerConnection| session.set_buffer_limit(Some(WRITE_BYTES));
        self.acceptor.accept_with(stream, widen).await
    }
}

impl Certificates {
    /// On another thread, since the files may be on a slow disk.
    fn check_if_due(self: &Arc<Self>) -> Option<JoinHandle<()>> {
        let mut checked = self.checked.lock();
        (checked.elapsed() >= CHECK_PERIOD).then(|| {
            *checked = Instant::now();
            let this = self.clone();
            tokio::task::spawn_blocking(move || this.reload())
        })
    }

    fn reload(&self) {
        let Some(mut sources) = self.sources.try_lock() else {
            return;
        };
        for (index, (files, known)) in sources.iter_mut().enumerate() {
            let is_failing = self.is_failing.with_label_values(&[index.to_string()]);
            // Taken before the reading, so that a change during it is seen the next time.
            let stamp = Stamp::of(files);
            let has_changed = std::mem::replace(known, stamp) != stamp;
            // A read can also fail for a passing cause, such as too many open files.
            if !has_changed && is_failing.get() == 0 {
                continue;
            }
            match Identity::read(files, &self.provider) {
                Ok(identity) => {
                    self.report(index, &identity);
                    self.identities.write()[index] = identity;
                }
                Err(error) if has_changed => {
                    is_failing.set(1);
                    tracing::warn!(certificate = index, %error, "keeping the earlier certificate");
                }
                Err(_) => {}
            }
        }
    }

    fn report(&self, index: usize, identity: &Identity) {
        let label = [index.to_string()];
        self.expiry.with_label_values(&label).set(identity.expiry);
        self.is_failing.with_label_values(&label).set(0);
        let names = identity.names.join(",");
        match identity.is_current() {
            true => tracing::info!(certificate = index, names, "using a certificate"),
            false => tracing::warn!(
                certificate = index,
                names,
                "using a certificate that has expired or is not valid yet"
            ),
        }
    }
}

impl ResolvesServerCert for Certificates {
    /// Of those that the caller can verify, the first that fits its name best. A caller with no
    /// name, or an unknown one, gets the first and can judge it for itself.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let identities = self.identities.read();
        let name = hello.server_name().unwrap_or_default();
        let schemes = hello.signature_schemes();
        let usable = (identities.iter()).filter(|it| it.key.key.choose_scheme(schemes).is_some());
        let best = usable.rev().max_by_key(|it| {
            let fit = it.fit(name);
            fit.map(|fit| (it.is_current(), fit))
        });
        best.map(|it| it.key.clone())
    }
}

struct Metrics(Arc<Certificates>);

impl Collector for Metrics {
    fn desc(&self) -> Vec<&Desc> {
        [self.0.expiry.desc(), self.0.is_failing.desc()].concat()
    }

    /// What the check finds is in the next scrape.
    fn collect(&self) -> Vec<MetricFamily> {
        if tokio::runtime::Handle::try_current().is_ok() {
            self.0.check_if_due();
        }
        [self.0.expiry.collect(), self.0.is_failing.collect()].concat()
    }
}

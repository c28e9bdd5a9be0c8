//! Functions behind `https://` URLs.

use std::sync::Arc;

use axum::body::Body;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use crate::support::{ClosedPort, Function, Gateway, Operator, Setup, Upstream, run};

const HOSTS: [&str; 2] = ["localhost", "127.0.0.1"];

pub(crate) struct Authority(pub(crate) CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(crate) fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (params.distinguished_name).push(DnType::CommonName, "Test authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// An echo with a certificate from this authority for `name`.
    fn echo(&self, name: &str) -> Upstream {
        let tls = Some(self.acceptor(name));
        Upstream::on(ClosedPort::new(), tls, async |body: Body| body)
    }

    pub(crate) fn acceptor(&self, name: &str) -> TlsAcceptor {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        let certificate = params.signed_by(&key, &self.0).unwrap();
        let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
        #[expect(deprecated, reason = "ring is the provider that pingora builds with")]
        let provider = tokio_rustls::rustls::crypto::ring::default_provider();
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key)
            .unwrap();
        config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
        TlsAcceptor::from(Arc::new(config))
    }

    /// A gateway that trusts only this authority, and calls `app` as functions `http1` and `http2`.
    fn gateway(&self, host: &str, app: &Upstream) -> Setup {
        let url = format!("https://{host}:{}", app.address.port());
        let functions = ["http1", "http2"]
            .map(|name| Function::new(name, url.clone()).annotation("SlimGate/Protocol", name));
        Gateway::with(functions)
            .file("roots.pem", self.0.pem())
            .setting("SSL_CERT_FILE", "roots.pem")
    }
}

#[tokio::test]
async fn a_command_speaks_https_and_checks_the_certificate() {
    let (authority, operator) = (Authority::new(), Operator::new());
    std::fs::write(operator.path("roots.pem"), authority.0.pem()).unwrap();
    for (server, is_trusted) in [
        (authority.echo("localhost"), true),
        (authority.echo("other.example"), false),
        (Authority::new().echo("localhost"), false),
    ] {
        let url = format!("https://localhost:{}", server.address.port());
        let mut command = operator.command(&["cluster", "--url", &url]);
        let finished = run(command.env("SSL_CERT_FILE", "roots.pem")).await;
        finished.ended(
            1,
            if is_trusted {
                "not that of a slimgate"
            } else {
                "certificate"
            },
        );
        assert_eq!(server.seen().len(), usize::from(is_trusted));
    }
}

async fn assert_echoes(gateway: &Gateway, app: &Upstream) {
    for (path, version) in [
        ("/function/http1", http::Version::HTTP_11),
        ("/function/http2", http::Version::HTTP_2),
    ] {
        let mut connection = gateway.connect().await;
        for size in [5, 16 << 20, 5] {
            let call = gateway.post(path).body(vec![3; size]);
            let reply = connection.send(call).await;
            assert_eq!(reply.status, 200, "{path} {size}");
            assert!(reply.body == vec![3; size], "{path} {size}");
            assert_eq!(app.last().version, version);
        }
    }
}

async fn assert_refuses(gateway: &Gateway, app: &Upstream) {
    for path in ["/function/http1", "/function/http2"] {
        gateway.post(path).body("secret").send().await.refusal(503);
    }
    assert!(app.connections() >= 2);
    assert!(app.seen().is_empty());
    let log = gateway.process.stderr().to_lowercase();
    assert!(log.contains("certificate"), "{log}");
}

#[tokio::test]
async fn a_good_certificate_is_accepted_by_name_and_by_address() {
    let authority = Authority::new();
    for host in HOSTS {
        let app = authority.echo(host);
        assert_echoes(&authority.gateway(host, &app).start().await, &app).await;
    }
}

#[tokio::test]
async fn a_certificate_for_another_name_is_refused() {
    let authority = Authority::new();
    for host in HOSTS {
        let app = authority.echo("other.test");
        assert_refuses(&authority.gateway(host, &app).start().await, &app).await;
    }
}

#[tokio::test]
async fn a_certificate_from_an_unknown_authority_is_refused() {
    for host in HOSTS {
        let app = Authority::new().echo(host);
        assert_refuses(&Authority::new().gateway(host, &app).start().await, &app).await;
    }
}

#[tokio::test]
async fn allow_unsecure_ssl_accepts_any_certificate() {
    for host in HOSTS {
        let app = Authority::new().echo("other.test");
        let setup = Authority::new().gateway(host, &app);
        let gateway = setup.setting("SlimFaas__AllowUnsecureSsl", "true");
        assert_echoes(&gateway.start().await, &app).await;
    }
}

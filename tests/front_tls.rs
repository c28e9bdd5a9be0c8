//! Callers that speak TLS to the gateway.

mod certificates;
mod clients;
mod redirect;

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{CertificateParams, KeyPair};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, HandshakeKind, RootCertStore, crypto, version};
use tokio_tungstenite::tungstenite::Message;

use crate::support::{Client, Connection, Gateway, Ports, Setup, Upstream, eventually, within};
use crate::tls::Authority;
use crate::websockets;

pub(crate) const HOST: &str = "app.test";

/// A certificate and its key.
pub(crate) struct Issued {
    der: CertificateDer<'static>,
    certificate: String,
    key: String,
}

impl Issued {
    pub(crate) fn combined(&self) -> String {
        self.certificate.clone() + &self.key
    }
}

impl Authority {
    pub(crate) fn issue(&self, names: &[&str]) -> Issued {
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        self.sign(&CertificateParams::new(names).unwrap())
    }

    fn sign(&self, params: &CertificateParams) -> Issued {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.0).unwrap();
        Issued {
            der: certificate.der().clone(),
            certificate: certificate.pem(),
            key: key.serialize_pem(),
        }
    }

    /// A client that trusts only this authority, and offers `protocol` by ALPN.
    pub(crate) fn connector(&self, protocol: &str) -> TlsConnector {
        self.connector_for(protocol, &version::TLS13)
    }

    fn connector_for(
        &self,
        protocol: &str,
        version: &'static tokio_rustls::rustls::SupportedProtocolVersion,
    ) -> TlsConnector {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[expect(deprecated, reason = "ring is the provider that pingora builds with")]
        let provider = crypto::ring::default_provider();
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config).into()
    }

    /// `setup` with TLS, and a certificate for [`HOST`].
    pub(crate) fn secure(&self, setup: Setup) -> Setup {
        setup
            .file("app.pem", self.issue(&[HOST]).combined())
            .setting("SlimGate__Tls__Certificate", "app.pem")
            .setting("SlimGate__Tls__Port", "0")
    }
}

/// Starts the gateway, and gives its TLS port too.
pub(crate) async fn start(setup: Setup) -> (Gateway, Client) {
    let mut gateway = setup.start().await;
    let line = gateway.process.line("listening for TLS").await;
    let line: Value = serde_json::from_str(&line).unwrap();
    let address = line.get("fields").unwrap_or(&line)["address"].as_str();
    let address: SocketAddr = address.unwrap().parse().unwrap();
    (gateway, Client::new(address))
}

pub(crate) async fn handshake(tls: &TlsConnector, to: Client, name: &str) -> TlsStream<TcpStream> {
    let name = ServerName::try_from(name.to_owned()).unwrap();
    let connect = tls.connect(name, to.socket().await.unwrap());
    within("the handshake", connect).await.unwrap()
}

/// Speaks whatever ALPN has settled.
pub(crate) async fn speak(stream: TlsStream<TcpStream>) -> Connection {
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    let io = TokioIo::new(stream);
    if is_http2 {
        let (sender, connection) = http2::handshake(TokioExecutor::new(), io).await.unwrap();
        tokio::spawn(connection);
        Connection::Http2(sender)
    } else {
        let (sender, connection) = http1::handshake(io).await.unwrap();
        tokio::spawn(connection);
        Connection::Http1(sender)
    }
}

#[tokio::test]
async fn bodies_cross_intact_in_each_version_of_tls_and_http() {
    let (authority, app) = (Authority::new(), Upstream::echo());
    let (_gateway, secure) = start(authority.secure(Gateway::before(app.url()))).await;
    for version in [&version::TLS12, &version::TLS13] {
        for (protocol, client) in [("http/1.1", secure), ("h2", secure.http2())] {
            let stream = handshake(&authority.connector_for(protocol, version), secure, HOST).await;
            assert_eq!(
                stream.get_ref().1.alpn_protocol(),
                Some(protocol.as_bytes())
            );
            let mut connection = speak(stream).await;
            for size in [5, 6 << 20, 0] {
                let sent: Vec<_> = (0..size).map(|index: u32| (index % 251) as u8).collect();
                let call = client.post("/function/app").body(sent.clone());
                assert!(
                    connection.send(call).await.body == sent,
                    "{protocol} {size}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_function_is_told_https_and_its_redirects_keep_it() {
    let app = Upstream::new(async |headers: http::HeaderMap| {
        let own = headers["host"].to_str().unwrap();
        [("location", format!("http://{own}/next"))]
    });
    let authority = Authority::new();
    let (gateway, secure) = start(authority.secure(Gateway::before(app.url()))).await;
    let tls = authority.connector("http/1.1");
    let mut connection = speak(handshake(&tls, secure, HOST).await).await;
    let call = secure.get("/function/app").header("host", HOST);
    let reply = connection
        .send(call.header("x-forwarded-proto", "http"))
        .await;
    let location = reply.header("location");
    assert_eq!(location, Some("https://app.test/function/app/next"));
    assert_eq!(app.header("x-forwarded-proto").unwrap(), "https");

    connection.send(secure.post("/async-function/app")).await;
    eventually("the call is delivered", async || app.seen().len() == 2).await;
    assert_eq!(app.header("x-forwarded-proto").unwrap(), "https");
    gateway.get("/function/app").send().await;
    assert_eq!(app.header("x-forwarded-proto").unwrap(), "http");
}

#[tokio::test]
async fn a_session_is_resumed() {
    let authority = Authority::new();
    let (_gateway, secure) = start(authority.secure(Gateway::with([]))).await;
    for version in [&version::TLS12, &version::TLS13] {
        let tls = authority.connector_for("http/1.1", version);
        for kind in [HandshakeKind::Full, HandshakeKind::Resumed] {
            let stream = handshake(&tls, secure, HOST).await;
            assert_eq!(stream.get_ref().1.handshake_kind(), Some(kind));
            let reply = speak(stream).await.send(secure.get("/health")).await;
            assert_eq!(reply.status, 200);
        }
    }
}

#[tokio::test]
async fn a_handshake_has_a_deadline_and_plain_http_is_told_its_mistake() {
    let authority = Authority::new();
    let setup = Gateway::with([]).setting("SlimGate__HeaderTimeoutSeconds", "1");
    let (_gateway, secure) = start(authority.secure(setup)).await;
    let tls = authority.connector("http/1.1");
    let mut idle = speak(handshake(&tls, secure, HOST).await).await;
    idle.send(secure.get("/health")).await;
    for start in ["", "\x16\x03\x01\x02\x00\x01"] {
        let mut caller = secure.wire().await;
        caller.send(start).await;
        assert_eq!(caller.rest().await, "");
    }
    assert_eq!(idle.send(secure.get("/health")).await.status, 200);
    let detail = secure.get("/health").send().await.refusal(400);
    assert!(detail.contains("https://"), "{detail}");
}

#[tokio::test]
async fn websockets_and_workers_use_tls() {
    let (authority, app, ports) = (
        Authority::new(),
        websockets::echo_function(),
        Ports::reserve(),
    );
    let setup = (authority.secure(Gateway::before(app.url())))
        .setting("SlimGate__Tls__Port", ports.first.to_string())
        .setting("SlimFaas__WebSocketPort", ports.first.to_string())
        .setting("SlimGate__WorkerToken", "secret");
    let (gateway, secure) = start(setup).await;
    let open = async |path: &str| {
        let stream = handshake(&authority.connector("http/1.1"), secure, HOST).await;
        let opening = tokio_tungstenite::client_async(format!("wss://{HOST}{path}"), stream);
        within("the upgrade", opening).await.unwrap().0
    };
    let mut tunnel = open("/function/app").await;
    for size in [1, 1 << 20, 1] {
        let message = Message::binary(vec![7; size]);
        tunnel.send(message.clone()).await.unwrap();
        assert!(within("the echo", tunnel.next()).await.unwrap().unwrap() == message);
    }

    let mut worker = open("/ws?token=secret").await;
    let payload = json!({ "functionName": "job", "configuration": {} });
    let hello = json!({ "type": 0, "correlationId": "a", "payload": payload });
    worker.send(hello.to_string().into()).await.unwrap();
    let answer = within("the answer", worker.next()).await.unwrap().unwrap();
    assert!(answer.to_text().unwrap().contains("\"success\":true"));
    let _call = tokio::spawn(gateway.get("/function/job").try_send());
    let call = within("the call", worker.next()).await.unwrap().unwrap();
    assert!(call.is_binary(), "{call:?}");
    gateway.get("/ws").send().await.refusal(404);
}

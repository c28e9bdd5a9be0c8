use std::fs;
use std::time::Duration;

use bytes::Bytes;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

/// Echoes, but never answers an empty call.
struct Echo;

impl Handler for Echo {
    async fn call(&self, _: u64, body: Bytes) -> Bytes {
        if body.is_empty() {
            std::future::pending::<()>().await;
        }
        body
    }

    async fn stream(&self, from: u64, mut wire: Wire) {
        wire.send(&from.to_be_bytes()).await.unwrap();
    }
}

fn local(node: u64) -> Local {
    let cluster = Arc::<ClusterId>::default();
    cluster.set(Some(5));
    Local {
        protocol: "P/1",
        build: "1.2.3",
        node,
        cluster,
        secret: Some("open sesame".into()),
        admits: Box::new(|source| source.is_loopback()),
        tls: None,
    }
}

fn serve_on(port: &std::net::TcpListener, local: Local) -> JoinHandle<std::convert::Infallible> {
    port.set_nonblocking(true).unwrap();
    let port = TcpListener::from_std(port.try_clone().unwrap()).unwrap();
    tokio::spawn(serve(port, Arc::new(local), Arc::new(Echo)))
}

fn port() -> (std::net::TcpListener, String) {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = port.local_addr().unwrap().to_string();
    (port, address)
}

fn link(dialer: Local, listener: Local) -> Link {
    let (port, address) = port();
    serve_on(&port, listener);
    Link::new(Arc::new(dialer), address)
}

async fn ping(link: &Link) -> Result<Bytes, Error> {
    link.call(Some(2), "ping".into(), PATIENCE).await
}

#[tokio::test]
async fn a_call_that_is_not_answered_holds_up_no_other_and_ends_at_its_deadline() {
    let link = link(local(1), local(2));
    let large = Bytes::from(vec![7; 5 << 20]);
    tokio::select! {
        biased;
        _ = link.call(None, Bytes::new(), PATIENCE) => panic!("it is never answered"),
        echo = link.call(None, large.clone(), PATIENCE) => assert!(echo == Ok(large)),
    }
    let mute = link.call(None, Bytes::new(), Duration::from_millis(10));
    assert_eq!(mute.await, Err(Error::Timeout));
    let from = link.stream(2).await.unwrap().receive().await.unwrap();
    assert_eq!(*from, 1_u64.to_be_bytes());
}

#[tokio::test]
async fn only_a_peer_is_admitted() {
    type Change = fn(&mut Local);
    let cases: [(Change, _); 6] = [
        (|it| it.build = "4.5.6", Ok(())),
        (|it| it.secret = Some("other".into()), Err(Error::Secret)),
        (|it| it.secret = None, Err(Error::Secret)),
        (|it| it.protocol = "P/2", Err(Error::Protocol)),
        (|it| it.cluster.set(Some(6)), Err(Error::OtherCluster)),
        (|it| it.cluster.set(None), Ok(())),
    ];
    for (change, outcome) in cases {
        for side in 0..2 {
            let mut ends = [local(1), local(2)];
            change(&mut ends[side]);
            let [dialer, listener] = ends;
            assert_eq!(ping(&link(dialer, listener)).await.map(drop), outcome);
        }
    }
}

#[tokio::test]
async fn a_link_connects_again_and_notices_another_node() {
    let (port, address) = port();
    let link = Link::new(Arc::new(local(1)), address);
    let first = serve_on(&port, local(2));
    ping(&link).await.unwrap();
    first.abort();
    first.await.unwrap_err();
    serve_on(&port, local(3));
    let noticed = async { while ping(&link).await != Err(Error::OtherNode) {} };
    tokio::time::timeout(PATIENCE, noticed).await.unwrap();
    assert_eq!(link.node(), Some(3));
    assert_eq!(link.stream(2).await.err(), Some(Error::OtherNode));
}

#[tokio::test]
async fn plain_http_is_answered_while_strangers_sit_idle() {
    let link = link(local(1), local(2));
    let mut idle = Vec::new();
    for _ in 0..100 {
        idle.push(TcpStream::connect(link.address()).await.unwrap());
    }
    for (path, status, end) in [
        ("/SlimData/protocol", "200", "\r\n\r\nP/1"),
        ("/SlimData/link", "409", "\r\n\r\nP/1"),
        ("/data/sets", "404", "\r\n\r\n"),
    ] {
        let mut socket = TcpStream::connect(link.address()).await.unwrap();
        let (request, mut answer) = (format!("GET {path} HTTP/1.1\r\n\r\n"), String::new());
        socket.write_all(request.as_bytes()).await.unwrap();
        socket.read_to_string(&mut answer).await.unwrap();
        assert!(
            answer[9..].starts_with(status) && answer.ends_with(end),
            "{answer}"
        );
        assert!(answer.contains("X-SlimData-Assembly-Version: 1.2.3"));
    }
    ping(&link).await.unwrap();
}

#[tokio::test]
async fn tls_admits_only_certificates_of_the_authority() {
    let authority = || {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    };
    let (ours, other) = (authority(), authority());
    let folder = tempfile::TempDir::new().unwrap();
    let [certificate, key, trusted] = ["node", "key", "trusted"].map(|it| folder.path().join(it));
    let secure = |node, signer, host: &str| {
        let pair = KeyPair::generate().unwrap();
        let params = CertificateParams::new([host.to_owned()]).unwrap();
        fs::write(&certificate, params.signed_by(&pair, signer).unwrap().pem()).unwrap();
        fs::write(&key, pair.serialize_pem()).unwrap();
        fs::write(&trusted, ours.pem()).unwrap();
        let tls = Some(Tls::load(&certificate, &key, &trusted).unwrap());
        Local { tls, ..local(node) }
    };
    let good = |node| secure(node, &ours, "127.0.0.1");
    assert_eq!(ping(&link(good(1), good(2))).await.unwrap(), "ping");
    for (dialer, listener) in [
        (secure(1, &other, "127.0.0.1"), good(2)),
        (good(1), secure(2, &other, "127.0.0.1")),
        (good(1), secure(2, &ours, "elsewhere")),
        (local(1), good(2)),
    ] {
        ping(&link(dialer, listener)).await.unwrap_err();
    }
    let refusal = Tls::load(&key, &key, &trusted).err().unwrap().to_string();
    assert!(
        refusal.ends_with("key for TLS: it holds no PEM certificate"),
        "{refusal}"
    );
}

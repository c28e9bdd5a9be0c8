//! Load balancers that name their callers in a PROXY header.

use tokio::io::AsyncWriteExt;

use crate::connection_limits::dropped;
use crate::front_tls::{HOST, speak, start};
use crate::support::{Client, Function, Gateway, Setup, Upstream, Wire, within};
use crate::tls::Authority;

const BALANCER: &str = "127.0.0.2";

/// The balancer is internal and a trusted proxy too, as a wide network would make it.
fn setup(app: &Upstream) -> Setup {
    let private = Function::new("private", app.url());
    let private = private.annotation("SlimFaas/DefaultVisibility", "Private");
    Gateway::with([Function::new("app", app.url()), private])
        .setting("SlimGate__ProxyProtocolNetworks", BALANCER)
        .setting("SlimGate__InternalNetworks", "127.0.0.2, 10.0.0.0/8")
        .setting("SlimGate__TrustedProxies", BALANCER)
}

fn v1(source: &str) -> Vec<u8> {
    format!("PROXY TCP4 {source} 192.0.2.1 50000 443\r\n").into()
}

fn v2(command: u8, family: u8, rest: &[u8]) -> Vec<u8> {
    let length = u16::try_from(rest.len()).unwrap().to_be_bytes();
    let start = b"\r\n\r\n\0\r\nQUIT\n";
    [&start[..], &[0x20 | command, family], &length, rest].concat()
}

/// Sends the header and a request, in writes of `step` bytes.
async fn ask(from: Client, header: &[u8], step: usize, path: &str) -> Wire {
    let request = format!("GET {path} HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 10.9.9.9\r\n\r\n");
    let mut socket = from.socket().await.unwrap();
    for piece in [header, request.as_bytes()].concat().chunks(step) {
        socket.write_all(piece).await.unwrap();
    }
    Wire::new(socket)
}

#[tokio::test]
async fn the_function_sees_the_caller_that_either_version_names() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    let v4 = [203, 0, 113, 8, 192, 0, 2, 1, 9, 9, 1, 187];
    let padding = [&[4, 2, 0][..], &[0; 512]].concat();
    let v6 = [&[0x20, 1, 0x0d, 0xb8][..], &[0; 11], &[9], &[1; 20]].concat();
    let line = |text: &str| format!("PROXY {text}\r\n").into_bytes();
    for (header, caller) in [
        (v1("203.0.113.7"), "203.0.113.7"),
        (line("TCP6 2001:db8::7 ::1 1 2"), "2001:db8::7"),
        (line("TCP6 ::ffff:203.0.113.9 ::1 1 2"), "203.0.113.9"),
        (line("UNKNOWN"), BALANCER),
        (v2(1, 0x11, &v4), "203.0.113.8"),
        (v2(1, 0x11, &[&v4[..], &padding].concat()), "203.0.113.8"),
        (v2(1, 0x21, &v6), "2001:db8::9"),
        (v2(0, 0x11, &v4), BALANCER),
        (v2(0, 0, &[]), BALANCER),
    ] {
        for step in [1, 4096] {
            let mut wire = ask(gateway.at(BALANCER), &header, step, "/function/app").await;
            assert_eq!(wire.status().await, 200, "{caller}");
            assert_eq!(app.header("x-forwarded-for").unwrap(), caller);
        }
    }
}

#[tokio::test]
async fn only_a_named_caller_in_an_internal_network_is_internal() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    let status = async |header: &[u8], path: &str| {
        let mut socket = gateway.at(BALANCER).socket().await.unwrap();
        socket.write_all(header).await.unwrap();
        let mut wire = Wire::new(socket);
        wire.ask(&format!("GET {path}"), &[]).await;
        wire.status().await
    };
    for path in ["/function/private", "/metrics"] {
        assert_eq!(status(&v1("10.1.1.1"), path).await, 200);
        for header in [
            v1("203.0.113.7"),
            v1("127.0.0.1"),
            v1(BALANCER),
            b"PROXY UNKNOWN\r\n".into(),
            v2(0, 0x11, &[10, 1, 1, 1, 10, 1, 1, 2, 9, 9, 9, 9]),
        ] {
            assert_eq!(status(&header, path).await, 404, "{header:?}");
            let mut forged = ask(gateway.at(BALANCER), &header, 4096, path).await;
            assert_eq!(forged.status().await, 404, "{header:?}");
        }
    }
    assert_eq!(status(&v2(0, 0, &[]), "/health").await, 200);
    assert_eq!(app.seen().len(), 1);
}

#[tokio::test]
async fn the_header_is_required_of_balancers_and_refused_from_anyone_else() {
    let app = Upstream::echo();
    let setup = setup(&app).setting("SlimGate__HeaderTimeoutSeconds", "1");
    let mut gateway = setup.start().await;
    let (balancer, header) = (gateway.at(BALANCER), v1("10.1.1.1"));
    let mut stranger = ask(*gateway, &header, 4096, "/function/private").await;
    assert_eq!(stranger.status().await, 400);
    let mut second = ask(balancer, &[v1("203.0.113.7"), header].concat(), 4096, "/").await;
    assert_eq!(second.status().await, 400);

    let endless = format!("PROXY UNKNOWN {}", "x".repeat(200)).into_bytes();
    let bad = [Vec::new(), v1("10.1.1"), v2(1, 0x11, &[10, 1]), endless];
    for header in &bad {
        let mut wire = ask(balancer, header, 4096, "/function/app").await;
        assert_eq!(wire.rest().await, "");
    }
    let mut stalled = balancer.wire().await;
    stalled.send("PROXY TCP4 10.1.1.1 ").await;
    assert_eq!(stalled.rest().await, "");
    assert_eq!(dropped(&gateway, "proxy_header").await, 4.0);
    gateway.process.line("sent no valid PROXY header").await;
    assert_eq!(app.connections(), 0);
}

#[tokio::test]
async fn the_header_comes_before_tls_and_the_limit_counts_the_named_caller() {
    let (authority, app) = (Authority::new(), Upstream::echo());
    let setup = setup(&app).setting("SlimGate__MaxConnectionsPerAddress", "20");
    let (_gateway, secure) = start(authority.secure(setup)).await;
    let connect = async |source: &str| {
        let mut socket = secure.at(BALANCER).socket().await.unwrap();
        socket.write_all(&v1(source)).await.unwrap();
        let handshake = authority
            .connector("h2")
            .connect(HOST.try_into().unwrap(), socket);
        within("the handshake", handshake).await
    };
    let mut held = Vec::new();
    for _ in 0..20 {
        held.push(connect("203.0.113.7").await.unwrap());
    }
    assert!(connect("203.0.113.7").await.is_err());
    let mut other = speak(connect("203.0.113.8").await.unwrap()).await;
    other.send(secure.http2().get("/function/app")).await;
    assert_eq!(app.header("x-forwarded-for").unwrap(), "203.0.113.8");
}

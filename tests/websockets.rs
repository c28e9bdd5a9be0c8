//! WebSocket tunnels, and requests that only pretend to be one.

use axum::extract::Request;
use axum::response::IntoResponse;
use futures_util::{SinkExt, StreamExt};
use http::StatusCode;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::support::{Function, Gateway, RawUpstream, Upstream, Wire, within};

const UPGRADE: [&str; 4] = [
    "Connection: keep-alive, Upgrade",
    "Upgrade: websocket",
    "Sec-WebSocket-Version: 13",
    "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==",
];
const SWITCH: &str = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n\
    Upgrade: websocket\r\nSec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n";

/// A function that sends every WebSocket message back.
pub(crate) fn echo_function() -> Upstream {
    Upstream::new(echo)
}

pub(crate) async fn echo(request: Request) -> impl IntoResponse {
    let accept = derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
    tokio::spawn(async {
        let io = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
        let mut socket = WebSocketStream::from_raw_socket(io, Role::Server, None).await;
        while let Some(Ok(message)) = socket.next().await {
            if message.is_text() || message.is_binary() {
                socket.send(message).await.unwrap();
            }
        }
    });
    let upgrade = [("connection", "upgrade"), ("upgrade", "websocket")];
    let accept = [("sec-websocket-accept", accept)];
    (StatusCode::SWITCHING_PROTOCOLS, upgrade, accept)
}

/// Opens a tunnel, and gives the caller's end and the function's.
pub(crate) async fn tunnel(gateway: &Gateway, app: &RawUpstream) -> (Wire, Wire) {
    let mut caller = gateway.wire().await;
    caller.ask("GET /function/app", &UPGRADE).await;
    let mut function = app.called().await;
    function.send(SWITCH).await;
    assert_eq!(caller.status().await, 101);
    (caller, function)
}

#[tokio::test]
async fn messages_flow_both_ways() {
    let app = echo_function();
    let gateway = Gateway::before(app.url()).start().await;
    let url = format!("ws://{}/function/app/chat?room=1", gateway.address);
    let handshake = tokio_tungstenite::client_async(url, gateway.socket().await.unwrap());
    let (mut socket, _) = within("the handshake", handshake).await.unwrap();
    for message in [Message::text("hello"), Message::binary(vec![9; 3 << 20])] {
        socket.send(message.clone()).await.unwrap();
        let echo = within("the echo", socket.next()).await;
        assert!(echo.unwrap().unwrap() == message);
    }
    assert_eq!(app.targets(), ["/chat?room=1"]);
}

#[tokio::test]
async fn bytes_sent_together_with_the_101_are_not_lost() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    let mut caller = gateway.wire().await;
    caller.ask("GET /function/app", &UPGRADE).await;
    let mut function = app.accept().await;
    let head = function.head().await.to_lowercase();
    assert!(head.contains("\r\nupgrade: websocket\r\n"), "{head}");
    assert!(head.contains("\r\nconnection: upgrade\r\n"), "{head}");

    let early = format!("{}.", "early".repeat(20_000));
    function.send(&format!("{SWITCH}{early}")).await;
    assert_eq!(caller.status().await, 101);
    assert!(caller.until(".").await == early);
    caller.send("reply.").await;
    assert_eq!(function.until(".").await, "reply.");
}

#[tokio::test]
async fn a_tunnel_is_an_open_call_until_either_end_closes() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    for caller_closes in [true, false] {
        let (caller, function) = tunnel(&gateway, &app).await;
        gateway.until_calls("app", 1, 0).await;
        let (mut closing, mut other) = match caller_closes {
            true => (caller, function),
            false => (function, caller),
        };
        closing.send("bye").await;
        drop(closing);
        assert_eq!(other.rest().await, "bye");
        drop(other);
        gateway.until_calls("app", 0, 0).await;
    }
}

#[tokio::test]
async fn a_refused_upgrade_opens_no_tunnel() {
    let app = Upstream::new(async || StatusCode::UPGRADE_REQUIRED);
    let function = Function::new("app", app.url());
    let function = function.annotation("SlimFaas/PathsStartWithVisibility", "Private:/admin");
    let gateway = Gateway::with([function]).start().await;
    for hidden in ["/admin", "/function/app/admin"] {
        let mut caller = gateway.wire().await;
        let upgrade = UPGRADE.join("\r\n");
        let both = format!(
            "GET /function/app/chat HTTP/1.1\r\nHost: a\r\n{upgrade}\r\n\r\n\
            GET {hidden} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"
        );
        caller.send(&both).await;
        assert_eq!(caller.status().await, 426);
        let rest = caller.rest().await;
        assert!(
            rest.is_empty() || rest.starts_with("HTTP/1.1 404"),
            "{rest}"
        );
    }
    assert_eq!(app.targets(), ["/chat", "/chat"]);
}

#[tokio::test]
async fn a_switch_to_another_protocol_opens_no_tunnel() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    let mut caller = gateway.wire().await;
    caller.ask("GET /function/app", &UPGRADE).await;
    let mut function = app.called().await;
    function.send(&SWITCH.replace("websocket", "h2c")).await;
    assert_eq!(caller.status().await, 503);
    assert_eq!(function.rest().await, "");
}

//! What comes before HTTP on a new connection: a PROXY header, the limits, and TLS.

use std::io;
use std::mem::MaybeUninit;

use slimgate_layers::reply;
use slimgate_model::{Cause, Peer, Refusal, Relay};
use socket2::SockRef;
use tokio::net::TcpStream;

use super::limits::{Limits, Place, Reason};
use super::proxy_protocol;
use super::transport::Transport;
use crate::tls::Tls;

/// The first byte of a TLS client's first record.
const HANDSHAKE: u8 = 0x16;

/// Brings the connection to where HTTP starts, and corrects `peer`. `None` if it is refused.
pub(super) async fn greet(
    mut stream: TcpStream,
    peer: &mut Peer,
    place: &mut Place,
    limits: &Limits,
    tls: Option<&'static Tls>,
) -> Option<Transport> {
    let balancers = &limits.settings.proxy_protocol_networks;
    if balancers.iter().any(|it| it.contains(&peer.remote)) {
        // The header is required. Were it optional, a balancer that sends none would let each of
        // its callers write their own.
        match Box::pin(proxy_protocol::read(&mut stream)).await {
            Ok(named) => match named.map(|it| it.to_canonical()) {
                Some(named) if named != peer.remote => {
                    (peer.remote, peer.relay) = (named, Relay::Named);
                }
                _ => peer.relay = Relay::Unnamed,
            },
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                limits.count(Reason::ProxyHeader);
                let reason = format!(
                    "it is in SlimGate__ProxyProtocolNetworks and sent no valid PROXY header: {error}"
                );
                reply::warn(peer.remote, &reason);
                return None;
            }
            // A health check that only connects.
            Err(_) => return None,
        }
    }
    if !place.claim(peer) {
        limits.count(Reason::AddressLimit);
        let reason = "it has SlimGate__MaxConnectionsPerAddress connections open";
        reply::warn(peer.remote, reason);
        if tls.is_none() {
            let detail = "This address has too many connections.";
            turn_away(&stream, &Refusal::new(Cause::Overloaded, detail));
        }
        return None;
    }
    let Some(tls) = tls else {
        return Some(Transport::Plain(stream));
    };
    // Until it speaks, a caller costs no TLS state.
    let mut first = [0];
    stream.peek(&mut first).await.ok().filter(|&it| it > 0)?;
    if first != [HANDSHAKE] {
        limits.count(Reason::Handshake);
        let detail = "This port speaks TLS: use https://.";
        turn_away(&stream, &Refusal::new(Cause::BadRequest, detail));
        return None;
    }
    match Box::pin(tls.accept(stream)).await {
        Ok(stream) => Some(Transport::Tls(Box::new(stream))),
        Err(error) => {
            limits.count(Reason::Handshake);
            tracing::debug!(peer = %peer.remote, %error, "a TLS handshake failed");
            None
        }
    }
}

/// Answers in HTTP/1.1 without waiting for anything. A new socket always has the room.
pub(super) fn turn_away(stream: &TcpStream, refusal: &Refusal) {
    let response = reply::problem(refusal);
    let body = response.body().as_bytes().cloned().unwrap_or_default();
    let head = format!(
        "HTTP/1.1 {}\r\ncontent-type: application/problem+json\r\ncontent-length: {}\r\n\
         connection: close\r\n\r\n",
        response.status(),
        body.len()
    );
    let socket = SockRef::from(stream);
    // Closing with the request unread would reset the connection.
    let _ = socket.recv(&mut [MaybeUninit::uninit(); 16 << 10]);
    let _ = socket.send(&[head.as_bytes(), &body].concat());
}

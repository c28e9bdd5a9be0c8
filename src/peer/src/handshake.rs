//! From an HTTP request to a connection between two nodes that know each other.
//!
//! 1. The dialer asks for an upgrade and names its protocol. The answer is 101, or 409.
//! 2. The listener sends a challenge.
//! 3. The dialer sends its own challenge, its [`Hello`] and a proof.
//! 4. The listener sends 0 and closes, or 1, its `Hello` and a proof.
//!
//! A proof is an HMAC, keyed with the secret, of the side, both challenges and the `Hello`. So the
//! secret is never sent, and a proof is of no use on another connection or in the other direction.

use std::io;

use ring::hmac;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::net::TcpStream;

use crate::wire::Wire;
use crate::{Error, Local};

const PROTOCOL_PATH: &str = "/SlimData/protocol";
const LINK_PATH: &str = "/SlimData/link";
const PROTOCOL_HEADER: &str = "X-SlimData-Command-Protocol";
const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: slimgate-peer";
const MAX_HEAD_BYTES: u64 = 8 << 10;
const MAX_HEADERS: usize = 64;

type Challenge = [u8; 16];

/// What a connection is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Calls,
    Stream,
    Tunnel,
}

#[derive(Clone, Copy)]
enum Side {
    Dialer,
    Listener,
}

/// Who is at one end. On the wire: node, cluster or 0, purpose.
pub(crate) struct Hello {
    pub(crate) node: u64,
    cluster: Option<u64>,
    pub(crate) purpose: Purpose,
}

/// What the proofs of one connection are made from.
struct Proofs<'a> {
    local: &'a Local,
    challenges: [Challenge; 2],
}

/// Connects to `address`, and returns the id of the node there.
pub(crate) async fn dial(
    local: &Local,
    address: &str,
    purpose: Purpose,
) -> Result<(Wire, u64), Error> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let mut wire = Wire::new(match &local.tls {
        Some(tls) => tls.connect(address, socket).await?,
        None => Box::new(socket),
    });
    let request = format!(
        "GET {LINK_PATH} HTTP/1.1\r\nHost: {address}\r\n{UPGRADE}\r\n{PROTOCOL_HEADER}: {}\r\n\r\n",
        local.protocol
    );
    wire.writer.plain(request.as_bytes()).await?;
    let head = read_head(&mut wire).await?;
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    response.parse(&head).map_err(|_| Error::Stranger)?;
    match (response.code, protocol(response.headers)) {
        (_, Some(theirs)) if theirs != local.protocol.as_bytes() => return Err(Error::Protocol),
        (Some(101), Some(_)) => {}
        (Some(403), Some(_)) if local.secret.is_none() => return Err(Error::Unlisted),
        (Some(403), Some(_)) => return Err(Error::Secret),
        _ => return Err(Error::Stranger),
    }
    let challenges = [challenge()?, read(&mut wire).await?];
    let proofs = Proofs { local, challenges };
    let greeting = [&challenges[0][..], &proofs.greet(Side::Dialer, purpose)].concat();
    wire.writer.plain(&greeting).await?;
    if read(&mut wire).await? != [1] {
        return Err(Error::Secret);
    }
    let hello = proofs.check(Side::Listener, &mut wire).await?;
    local.cluster.admit(hello.cluster)?;
    Ok((wire, hello.node))
}

/// Admits a peer. `None` is a plain HTTP request, which has been answered.
pub(crate) async fn accept(
    local: &Local,
    socket: TcpStream,
) -> Result<Option<(Wire, Hello)>, Error> {
    socket.set_nodelay(true)?;
    let source = socket.peer_addr()?.ip().to_canonical();
    let mut wire = Wire::new(match &local.tls {
        Some(tls) => tls.accept(socket).await?,
        None => Box::new(socket),
    });
    let head = read_head(&mut wire).await?;
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head).map_err(|_| Error::Stranger)?;
    let ours = format!(
        "{PROTOCOL_HEADER}: {}\r\nX-SlimData-Assembly-Version: {}",
        local.protocol, local.build
    );
    let is_compatible = protocol(request.headers) == Some(local.protocol.as_bytes());
    let (status, body, result) = match request.path.filter(|_| request.method == Some("GET")) {
        Some(PROTOCOL_PATH) => ("200 OK", local.protocol, Ok(None)),
        Some(LINK_PATH) if !is_compatible => ("409 Conflict", local.protocol, Err(Error::Protocol)),
        Some(LINK_PATH) if local.secret.is_none() && !(local.admits)(source) => {
            ("403 Forbidden", "", Err(Error::Unlisted))
        }
        Some(LINK_PATH) => {
            let head = format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}\r\n{ours}\r\n\r\n");
            wire.writer.plain(head.as_bytes()).await?;
            return admit(local, wire).await.map(Some);
        }
        _ => ("404 Not Found", "", Ok(None)),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\n{ours}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n{body}",
        body.len()
    );
    wire.writer.plain(response.as_bytes()).await?;
    wire.writer.close().await?;
    result
}

async fn admit(local: &Local, mut wire: Wire) -> Result<(Wire, Hello), Error> {
    let ours = challenge()?;
    wire.writer.plain(&ours).await?;
    let challenges = [read(&mut wire).await?, ours];
    let proofs = Proofs { local, challenges };
    let hello = proofs.check(Side::Dialer, &mut wire).await;
    let answer = match &hello {
        Ok(hello) => [&[1], &proofs.greet(Side::Listener, hello.purpose)[..]].concat(),
        Err(_) => vec![0],
    };
    wire.writer.plain(&answer).await?;
    let hello = hello?;
    local.cluster.admit(hello.cluster)?;
    Ok((wire, hello))
}

impl Proofs<'_> {
    fn key(&self) -> hmac::Key {
        let secret = self.local.secret.as_deref().unwrap_or_default();
        hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())
    }

    fn signed(&self, side: Side, hello: &[u8]) -> Vec<u8> {
        [&[side as u8], self.challenges.as_flattened(), hello].concat()
    }

    fn greet(&self, side: Side, purpose: Purpose) -> Vec<u8> {
        let ids = [self.local.node, self.local.cluster.get().unwrap_or(0)].map(u64::to_be_bytes);
        let hello = [ids.as_flattened(), &[purpose as u8]].concat();
        let proof = hmac::sign(&self.key(), &self.signed(side, &hello));
        [&hello, proof.as_ref()].concat()
    }

    async fn check(&self, side: Side, wire: &mut Wire) -> Result<Hello, Error> {
        let (node, cluster): ([u8; 8], [u8; 8]) = (read(wire).await?, read(wire).await?);
        let ([purpose], proof): ([u8; 1], [u8; 32]) = (read(wire).await?, read(wire).await?);
        let signed = self.signed(side, &[&node[..], &cluster, &[purpose]].concat());
        hmac::verify(&self.key(), &signed, &proof).map_err(|_| Error::Secret)?;
        Ok(Hello {
            node: u64::from_be_bytes(node),
            cluster: Some(u64::from_be_bytes(cluster)).filter(|&id| id != 0),
            purpose: match purpose {
                0 => Purpose::Calls,
                1 => Purpose::Stream,
                _ => Purpose::Tunnel,
            },
        })
    }
}

fn protocol<'a>(headers: &[httparse::Header<'a>]) -> Option<&'a [u8]> {
    let is_it = |header: &&httparse::Header| header.name.eq_ignore_ascii_case(PROTOCOL_HEADER);
    headers.iter().find(is_it).map(|header| header.value)
}

fn challenge() -> io::Result<Challenge> {
    let mut challenge = Challenge::default();
    getrandom::fill(&mut challenge).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(challenge)
}

async fn read<const N: usize>(wire: &mut Wire) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    wire.reader.0.read_exact(&mut bytes).await?;
    Ok(bytes)
}

async fn read_head(wire: &mut Wire) -> Result<Vec<u8>, Error> {
    let (mut head, mut reader) = (Vec::new(), (&mut wire.reader.0).take(MAX_HEAD_BYTES));
    while !head.ends_with(b"\r\n\r\n") {
        match reader.read_until(b'\n', &mut head).await? {
            0 if head.is_empty() => return Err(Error::Io("it closed the connection".into())),
            0 => return Err(Error::Stranger),
            _ => {}
        }
    }
    Ok(head)
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use slimgate_fuzz::{block_on, cuts, seeded, soup};

    use super::*;

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn a_head_ends_at_its_blank_line_or_at_the_limit(
            padding in prop_oneof![Just(0), 8170..8200_usize],
            text in soup("GET / HTTP/1.1¦A: b¦\r\n¦\r\n\r\n¦\r¦\n¦\0", 8),
            cuts in cuts(),
        ) {
            let text = "a".repeat(padding) + &text;
            let socket = tokio::io::join(cuts.of(text.as_bytes()), tokio::io::sink());
            let (mut wire, mut rest) = (Wire::new(Box::new(socket)), Vec::new());
            let head = block_on(read_head(&mut wire)).ok();
            let end = text.find("\r\n\r\n").map(|at| at + 4);
            let end = end.filter(|&end| end as u64 <= MAX_HEAD_BYTES);
            prop_assert_eq!(head.as_deref(), end.map(|end| &text.as_bytes()[..end]));
            block_on(wire.into_tunnel().read_to_end(&mut rest)).unwrap();
            prop_assert!(end.is_none_or(|end| rest == text.as_bytes()[end..]));
        }
    }
}

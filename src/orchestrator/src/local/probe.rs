//! The requests that the supervisor itself sends a replica: health probes and the shutdown hook.

use std::error::Error;
use std::time::Duration;

use http::{Method, Request, StatusCode};
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use slimgate_model::{Endpoint, Protocol};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::manifest::Health;

type BoxError = Box<dyn Error + Send + Sync>;

/// How much of an answer's body is read, so that the server does not log a broken pipe.
const MAX_BODY_BYTES: u64 = 1 << 20;

/// The types of frame that an HTTP/2 server opens with.
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;

pub(super) struct Probe {
    at: Endpoint,
    method: Method,
    path: String,
    needs_success: bool,
    period: Duration,
    timeout: Duration,
    /// Also set by an HTTP/2 frame in reply to HTTP/1.1.
    http2: bool,
    /// Set once a server turns out to have no health route: asking again would only fill its log.
    connect_only: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Unready {
    #[error("nothing listens on {0}")]
    Closed(String),
    #[error("{0}: {1}")]
    Failed(String, BoxError),
}

impl Probe {
    /// `fill` gives the health path its placeholders' values.
    pub(super) fn new(
        at: &Endpoint,
        health: &Health,
        protocol: Protocol,
        fill: impl FnOnce(&str) -> String,
    ) -> Self {
        Self {
            at: at.clone(),
            method: Method::GET,
            path: format!("{}{}", at.base_path(), fill(&health.path)),
            needs_success: health.needs_success,
            period: health.period,
            timeout: health.timeout,
            http2: protocol == Protocol::Http2,
            connect_only: false,
        }
    }

    /// An empty POST to the same server, in the protocol that it is known to speak.
    pub(super) fn into_hook(self, path: String, timeout: Duration) -> Self {
        Self {
            method: Method::POST,
            path,
            needs_success: true,
            timeout,
            connect_only: false,
            ..self
        }
    }

    pub(super) async fn until_it_fails(&mut self) -> Unready {
        loop {
            sleep(self.period).await;
            if let Err(why) = self.run().await {
                return why;
            }
        }
    }

    /// Asks more often than of a ready replica, since calls may be waiting.
    pub(super) async fn until_it_passes(&mut self) {
        while self.run().await.is_err() {
            sleep(self.period / 4).await;
        }
    }

    pub(super) async fn run(&mut self) -> Result<(), Unready> {
        let cause = match timeout(self.timeout, self.ask()).await {
            Ok(Ok(None)) => return Err(Unready::Closed(self.at.authority().into())),
            Ok(Ok(Some(status))) if self.accepts(status) => {
                self.connect_only |= status.is_client_error();
                return Ok(());
            }
            Ok(Ok(Some(status))) => status.to_string().into(),
            Ok(Err(error)) => error,
            Err(_) => format!("no answer in {} s", self.timeout.as_secs()).into(),
        };
        let request = format!("{} {}", self.method, self.path);
        Err(Unready::Failed(request, cause))
    }

    fn accepts(&self, status: StatusCode) -> bool {
        status.is_success() || !self.needs_success && status.as_u16() < 500
    }

    /// `None` if the port is closed.
    async fn ask(&mut self) -> Result<Option<StatusCode>, BoxError> {
        loop {
            let connected = TcpStream::connect((self.at.host(), self.at.port())).await;
            let Some(stream) = connected.ok().and_then(unless_looped) else {
                return Ok(None);
            };
            if self.connect_only {
                return Ok(Some(StatusCode::OK));
            }
            stream.set_nodelay(true)?;
            if self.http2 {
                return self.ask_http2(stream).await.map(Some);
            }
            match self.ask_http1(stream).await? {
                None => self.http2 = true,
                status => return Ok(status),
            }
        }
    }

    /// Written by hand, since a client would hide an HTTP/2 frame, which gives `None` here.
    async fn ask_http1(&self, mut stream: TcpStream) -> Result<Option<StatusCode>, BoxError> {
        let (method, path, host) = (&self.method, &self.path, self.at.authority());
        let length = if method == Method::POST {
            "Content-Length: 0\r\n"
        } else {
            ""
        };
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: slimgate-probe\r\n\
             {length}Connection: close\r\n\r\n"
        );
        stream.write_all(request.as_bytes()).await?;
        let mut start = [0; 9];
        stream.read_exact(&mut start).await?;
        if let [_, _, _, SETTINGS | GOAWAY, _, 0, 0, 0, 0] = start {
            return Ok(None);
        } else if !start.starts_with(b"HTTP/1.") {
            return Err("the answer is not HTTP".into());
        }
        let mut status = [0; 3];
        stream.read_exact(&mut status).await?;
        tokio::spawn(timeout(self.timeout, async move {
            tokio::io::copy(&mut stream.take(MAX_BODY_BYTES), &mut tokio::io::sink()).await
        }));
        Ok(Some(StatusCode::from_bytes(&status)?))
    }

    async fn ask_http2(&self, mut stream: TcpStream) -> Result<StatusCode, BoxError> {
        // A gRPC server may reset a plain GET. Its half of the handshake shows that it is up.
        if !self.needs_success {
            stream
                .write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0")
                .await?;
            let mut frame = [0; 9];
            stream.read_exact(&mut frame).await?;
            return match frame {
                [_, _, _, SETTINGS, _, 0, 0, 0, 0] => Ok(StatusCode::OK),
                _ => Err("the answer is not HTTP/2".into()),
            };
        }
        let (mut sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(timeout(self.timeout, connection));
        let request = Request::builder()
            .method(&self.method)
            .uri(format!("http://{}{}", self.at.authority(), self.path))
            .header("user-agent", "slimgate-probe")
            .body(Empty::<Bytes>::new())?;
        Ok(sender.send_request(request).await?.status())
    }
}

/// The system may give a probe the very port that it asks for, and it then connects to itself.
/// Closed in the usual way, that would keep the replica from binding its port for a minute.
fn unless_looped(stream: TcpStream) -> Option<TcpStream> {
    if matches!((stream.local_addr(), stream.peer_addr()), (Ok(from), Ok(to)) if from == to) {
        let _ = stream.set_zero_linger();
        return None;
    }
    Some(stream)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::Ipv4Addr;

    use tokio::net::TcpSocket;

    use super::*;

    #[tokio::test]
    async fn a_probe_that_reaches_itself_finds_nothing_and_leaves_the_port_free() {
        let socket = TcpSocket::new_v4().unwrap();
        // No other test is given a port of this address.
        let host = Ipv4Addr::new(127, 0, 0, 77);
        socket.bind((host, 0).into()).unwrap();
        let address = socket.local_addr().unwrap();
        assert!(unless_looped(socket.connect(address).await.unwrap()).is_none());
        TcpSocket::new_v4().unwrap().bind(address).unwrap();
    }
}

//! Both ends of a connection, played byte by byte.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{ClosedPort, within};

/// A connection that carries text. Dropping it hangs up.
pub(crate) struct Wire {
    socket: TcpStream,
    unread: Vec<u8>,
}

impl Wire {
    pub(crate) fn new(socket: TcpStream) -> Self {
        socket.set_nodelay(true).unwrap();
        Self {
            socket,
            unread: Vec::new(),
        }
    }

    pub(crate) async fn send(&mut self, text: &str) {
        assert!(self.try_send(text).await, "the other end hung up");
    }

    /// Sends the head of a request, from its method and target and any header lines.
    pub(crate) async fn ask(&mut self, request: &str, headers: &[&str]) {
        let headers: String = headers.iter().flat_map(|line| [line, "\r\n"]).collect();
        let head = format!("{request} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n");
        self.send(&head).await;
    }

    /// Sends a whole 200 answer.
    pub(crate) async fn answer(&mut self, body: &str) {
        let length = body.len();
        let answer = format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{body}");
        self.send(&answer).await;
    }

    /// Sends the head of a 200 answer whose body follows in chunks.
    pub(crate) async fn begin_chunks(&mut self) {
        self.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            .await;
    }

    /// Sends one chunk. An empty one ends the body.
    pub(crate) async fn chunk(&mut self, text: &str) {
        self.send(&format!("{:x}\r\n{text}\r\n", text.len())).await;
    }

    /// Whether all of `text` was sent before the other end hung up.
    pub(crate) async fn try_send(&mut self, text: &str) -> bool {
        self.try_send_bytes(text.as_bytes()).await
    }

    pub(crate) async fn try_send_bytes(&mut self, bytes: &[u8]) -> bool {
        let write = self.socket.write_all(bytes);
        within("room to send", write).await.is_ok()
    }

    /// Reads up to and including `end`.
    pub(crate) async fn until(&mut self, end: &str) -> String {
        match self.try_until(end).await {
            Some(text) => text,
            None => panic!("closed before {end:?}: {:?}", self.rest().await),
        }
    }

    /// As [`until`](Self::until), where the other end may hang up first.
    pub(crate) async fn try_until(&mut self, end: &str) -> Option<String> {
        loop {
            let mut windows = self.unread.windows(end.len());
            if let Some(start) = windows.position(|window| window == end.as_bytes()) {
                return Some(self.take(start + end.len()));
            }
            if !self.fill(&format!("{end:?}")).await {
                return None;
            }
        }
    }

    /// Reads the head of a request or an answer.
    pub(crate) async fn head(&mut self) -> String {
        self.until("\r\n\r\n").await
    }

    /// Reads the head of an answer, and gives its status.
    pub(crate) async fn status(&mut self) -> u16 {
        let head = self.head().await;
        let status = head.strip_prefix("HTTP/1.").and_then(|it| it.get(2..5));
        let status = status.and_then(|status| status.parse().ok());
        status.unwrap_or_else(|| panic!("not an answer: {head:?}"))
    }

    /// Reads until the other end hangs up.
    pub(crate) async fn rest(&mut self) -> String {
        while self.fill("the other end hangs up").await {}
        self.take(self.unread.len())
    }

    /// Whether more arrived. A reset is one way to hang up.
    async fn fill(&mut self, what: &str) -> bool {
        let read = within(what, self.socket.read_buf(&mut self.unread)).await;
        read.is_ok_and(|count| count > 0)
    }

    fn take(&mut self, count: usize) -> String {
        String::from_utf8_lossy(self.unread.drain(..count).as_slice()).into_owned()
    }
}

/// A function whose part the test plays by hand.
pub(crate) struct RawUpstream(TcpListener);

impl RawUpstream {
    pub(crate) fn new() -> Self {
        Self(ClosedPort::new().open())
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }

    /// The gateway's next connection, with the head of its first request already read.
    pub(crate) async fn called(&self) -> Wire {
        let mut wire = self.accept().await;
        wire.head().await;
        wire
    }

    /// Refuses new connections, even if a child that was forked just now holds the socket too.
    pub(crate) fn stop_listening(self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Read);
    }

    /// The gateway's next connection.
    pub(crate) async fn accept(&self) -> Wire {
        let accepted = within("the gateway connects", self.0.accept()).await;
        Wire::new(accepted.unwrap().0)
    }
}

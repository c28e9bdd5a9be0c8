//! One connection, written and read at the same time.
//!
//! A pingora session cannot read while it writes. So the session gets a handle to read
//! from, the upload writes beside it, and a lock that is held only during a poll keeps them apart.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use bytes::{Buf, Bytes};
use http_body::{Body as _, Frame};
use parking_lot::Mutex;
use pingora_core::protocols::Stream;
use slimgate_model::Request;
use tokio::io::AsyncWriteExt;

use crate::Hop;
use crate::bare::{Bare, Socket};
use crate::upload::{Closed, Sink, Upload};

#[derive(Clone, Debug)]
pub(super) struct Duplex(Arc<Mutex<Option<Stream>>>);

impl Duplex {
    pub(super) fn new(stream: Stream) -> Self {
        Self(Arc::new(Mutex::new(Some(stream))))
    }

    /// A handle on the connection, which gives `unread` before anything else.
    pub(super) fn handle(&self, unread: Bytes) -> Stream {
        Bare::stream(self.clone(), unread)
    }

    pub(super) fn upload(&self, head: Vec<u8>, hop: &Hop, request: &mut Request) -> Upload {
        let writer = Writer {
            socket: self.handle(Bytes::new()),
            head,
            is_chunked: request.body().size_hint().exact().is_none(),
        };
        Upload::start(hop, request, writer)
    }

    /// Takes the connection back for another call.
    pub(super) fn into_stream(self) -> Option<Stream> {
        self.0.lock().take()
    }
}

impl Socket for Duplex {
    type Io = Stream;

    fn with<T>(
        &mut self,
        poll: impl FnOnce(Pin<&mut Stream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        match &mut *self.0.lock() {
            Some(stream) => poll(Pin::new(stream)),
            None => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        }
    }
}

struct Writer {
    socket: Stream,
    head: Vec<u8>,
    is_chunked: bool,
}

impl Writer {
    async fn write(&mut self, mut bytes: impl Buf + Send) -> Result<(), Closed> {
        self.socket
            .write_all_buf(&mut bytes)
            .await
            .map_err(|_| Closed)?;
        self.socket.flush().await.map_err(|_| Closed)
    }
}

impl Sink for Writer {
    async fn begin(&mut self) -> Result<(), Closed> {
        let head = std::mem::take(&mut self.head);
        self.write(&head[..]).await
    }

    /// Trailers are dropped, as they are from an HTTP/1.1 response.
    async fn send(&mut self, frame: Frame<Bytes>, last: bool) -> Result<(), Closed> {
        let data = frame.into_data().unwrap_or_default();
        if !self.is_chunked {
            return self.write(data).await;
        }
        let end: &[u8] = if last { b"0\r\n\r\n" } else { b"" };
        if data.is_empty() {
            // As a chunk, it would end the body.
            return self.write(end).await;
        }
        let size = format!("{:x}\r\n", data.len());
        self.write(size.as_bytes().chain(data).chain(&b"\r\n"[..]).chain(end))
            .await
    }
}

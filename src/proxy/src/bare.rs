//! Any socket as a pingora stream.
//!
//! pingora's own TCP stream passes each read and write through two unused buffers, and reads the
//! clock twice a call for statistics that nobody here wants.

use std::fmt::Debug;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use pingora_core::protocols::raw_connect::ProxyDigest;
use pingora_core::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, Stream,
    TimingDigest, UniqueID, UniqueIDType,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// What a [`Bare`] stream reads and writes.
pub(crate) trait Socket: Debug + Send + Sync + Unpin + 'static {
    type Io: AsyncRead + AsyncWrite + Unpin;

    /// Lends the socket for one poll.
    fn with<T>(
        &mut self,
        poll: impl FnOnce(Pin<&mut Self::Io>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>>;
}

impl Socket for TcpStream {
    type Io = Self;

    fn with<T>(
        &mut self,
        poll: impl FnOnce(Pin<&mut Self>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        poll(Pin::new(self))
    }
}

#[derive(Debug)]
pub(crate) struct Bare<S> {
    socket: S,
    /// Bytes that were read from the socket already, and are given first.
    unread: Bytes,
}

impl<S: Socket> Bare<S> {
    pub(crate) fn stream(socket: S, unread: Bytes) -> Stream {
        Box::new(Self { socket, unread })
    }
}

impl<S: Socket> AsyncRead for Bare<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return self.socket.with(|io| io.poll_read(cx, buffer));
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl<S: Socket> AsyncWrite for Bare<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.socket.with(|io| io.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.socket.with(|io| io.poll_write_vectored(cx, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.with(|io| io.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.with(|io| io.poll_shutdown(cx))
    }
}

impl<S: Socket> Shutdown for Bare<S> {
    fn shutdown<'a: 'b, 'b>(&'a mut self) -> BoxFuture<'b, ()> {
        Box::pin(async { _ = tokio::io::AsyncWriteExt::shutdown(self).await })
    }
}

/// Only pingora's pools tell streams apart, and they are not used.
impl<S> UniqueID for Bare<S> {
    fn id(&self) -> UniqueIDType {
        -1
    }
}

impl<S> GetTimingDigest for Bare<S> {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl<S> GetProxyDigest for Bare<S> {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        None
    }
}

impl<S> GetSocketDigest for Bare<S> {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        None
    }
}

impl<S> Ssl for Bare<S> {}

impl<S> Peek for Bare<S> {}

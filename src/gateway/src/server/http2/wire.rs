//! The socket under an HTTP/2 connection.
//!
//! hyper writes and flushes each data frame by itself, which for a large answer is a system call
//! and two TLS records for every 16 KiB. So all that it writes in one turn is sent together.

use std::cell::Cell;
use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use slimgate_layers::reply;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::frames::Frames;
use crate::server::limits::Reason;
use crate::server::progress::Progress;
use crate::server::socket::Socket;

/// Once this much is waiting, it is sent before more is taken.
const BATCH_BYTES: usize = 128 << 10;
/// Room for the write that fills a batch, at the usual size of a frame.
const FRAME_BYTES: usize = 32 << 10;
/// GOAWAY with ENHANCE_YOUR_CALM, which promises of no stream that it was not begun.
const CALM_DOWN: &[u8] = b"\0\0\x08\x07\0\0\0\0\0\x7f\xff\xff\xff\0\0\0\x0b";

thread_local! {
    /// Lent to a connection while it has something to send, so that an idle one has no buffer.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Only the connection's own task takes the lock.
#[derive(Clone)]
pub(super) struct Wire(Arc<Mutex<Inner>>);

struct Inner {
    socket: Socket,
    progress: Arc<Progress>,
    remote: IpAddr,
    frames: Frames,
    /// Whole frames.
    batch: Vec<u8>,
    sent: usize,
}

impl Wire {
    pub(super) fn new(socket: Socket, progress: Arc<Progress>, remote: IpAddr) -> Self {
        Self(Arc::new(Mutex::new(Inner {
            socket,
            progress,
            remote,
            frames: Frames::new(),
            batch: Vec::new(),
            sent: 0,
        })))
    }

    /// Call this after each poll of the connection. `cx` is woken when the rest can be sent.
    pub(super) fn send(&self, cx: &mut Context<'_>) -> io::Result<()> {
        match self.0.lock().poll_send(cx) {
            Poll::Ready(sent) => sent,
            Poll::Pending => Ok(()),
        }
    }
}

impl Inner {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.batch.len() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.batch[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.sent += count,
            }
        }
        if std::mem::take(&mut self.sent) > 0 {
            self.batch.clear();
            SPARE.set(std::mem::take(&mut self.batch));
        }
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn add(&mut self, bytes: &[u8]) {
        if self.batch.capacity() == 0 {
            self.batch = SPARE.take();
            self.batch.reserve(BATCH_BYTES + FRAME_BYTES);
        }
        self.batch.extend_from_slice(bytes);
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = &mut *self.0.lock();
        let start = buffer.filled().len();
        ready!(Pin::new(&mut this.socket).poll_read(cx, buffer))?;
        this.frames.follow(&buffer.filled()[start..]);
        this.progress.note_head(this.frames.is_in_head());
        if this.frames.resets_too_often() {
            this.progress.limits.count(Reason::Resets);
            reply::warn(this.remote, "it resets its HTTP/2 streams too often");
            this.add(CALM_DOWN);
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut this = self.0.lock();
        if this.batch.len() >= BATCH_BYTES {
            ready!(this.poll_send(cx))?;
        }
        parts.iter().for_each(|part| this.add(part));
        Poll::Ready(Ok(parts.iter().map(|part| part.len()).sum()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut this = self.0.lock();
        ready!(this.poll_send(cx))?;
        Pin::new(&mut this.socket).poll_shutdown(cx)
    }
}

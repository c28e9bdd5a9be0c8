//! A caller's socket, as hyper reads and writes it.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use super::half_close::HalfClose;
use super::limits::Place;
use super::pace::Pace;
use super::progress::Progress;
use super::transport::Transport;

/// Up to this size, copying the parts of a write together costs less than `writev` does.
const JOINED_BYTES: usize = 2 << 10;
/// As much as hyper reads at first.
const READ_AHEAD_BYTES: usize = 8 << 10;

/// After an early answer, the rest of the body is discarded while it keeps coming, up to a limit.
const LINGER_QUIET: Duration = Duration::from_secs(1);
const LINGER_LONGEST: Duration = Duration::from_secs(10);

pub(super) struct Socket {
    transport: Transport,
    progress: Arc<Progress>,
    /// Read while hyper did not have the socket. hyper gets these bytes first.
    pub(super) unread: Vec<u8>,
    half_close: Option<Box<HalfClose>>,
    /// While the caller takes nothing.
    stall: Option<Box<Pace>>,
    is_shut_down: bool,
    /// Once writing has ended: the timer for quiet, and when to give up regardless.
    linger: Option<(Pin<Box<Sleep>>, Instant)>,
    /// Here, so that a tunnel keeps it.
    _place: Place,
}

impl Socket {
    pub(super) fn new(transport: Transport, progress: Arc<Progress>, place: Place) -> Self {
        Self {
            half_close: progress.allows_half_close().then(Box::default),
            transport,
            progress,
            unread: Vec::new(),
            stall: None,
            is_shut_down: false,
            linger: None,
            _place: place,
        }
    }

    /// Adds to `unread`, and holds no buffer while it waits. False if the caller has left.
    pub(super) fn poll_read_ahead(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let mut buffer = [MaybeUninit::uninit(); READ_AHEAD_BYTES];
        let mut buffer = ReadBuf::uninit(&mut buffer);
        let read = ready!(self.transport.poll_read(cx, &mut buffer));
        self.unread.extend_from_slice(buffer.filled());
        Poll::Ready(read.is_ok() && !buffer.filled().is_empty())
    }

    /// How many bytes of a write of `length` were sent ahead of it.
    fn sent_ahead(&mut self, length: usize) -> usize {
        let half_close = self.half_close.as_mut();
        half_close.map_or(0, |it| it.note_write(self.progress.latest_call().0, length))
    }

    /// Fails a write for which the caller has made no room in too long.
    fn timed<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if write.is_ready() {
            self.stall = None;
            return write;
        }
        self.progress.note_unsent(true);
        let limits = self.progress.limits;
        let stall = self.stall.get_or_insert_with(|| Pace::of_reader(limits));
        ready!(stall.poll_reader(cx));
        // Or the kernel would keep what is unsent, and go on trying.
        self.reset_on_close();
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn reset_on_close(&mut self) {
        let _ = socket2::SockRef::from(&*self.transport.tcp()).set_linger(Some(Duration::ZERO));
    }
}

pub(super) fn has_hung_up(stream: &TcpStream) -> bool {
    let ready = stream.ready(Interest::READABLE).now_or_never();
    matches!(ready, Some(Ok(ready)) if ready.is_read_closed())
}

impl Drop for Socket {
    /// To an HTTP/1.0 caller, only a reset tells a broken answer from a whole one.
    fn drop(&mut self) {
        if !self.is_shut_down && self.progress.may_end_by_closing() {
            self.reset_on_close();
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = if self.unread.is_empty() {
            self.transport.poll_read(cx, buffer)
        } else {
            let count = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread[..count]);
            self.unread = self.unread[count..].to_vec();
            Poll::Ready(Ok(()))
        };
        self.progress.note_read(!buffer.filled().is_empty());
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let sent @ 1.. = self.sent_ahead(bytes.len()) {
            return Poll::Ready(Ok(sent));
        }
        let write = self.transport.poll_write(cx, bytes);
        self.timed(cx, write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = parts.iter().map(|part| part.len()).sum();
        if length > JOINED_BYTES {
            if let sent @ 1.. = self.sent_ahead(length) {
                return Poll::Ready(Ok(sent));
            }
            let write = self.transport.poll_write_vectored(cx, parts);
            return self.timed(cx, write);
        }
        let mut joined = [MaybeUninit::uninit(); JOINED_BYTES];
        let mut joined = ReadBuf::uninit(&mut joined);
        parts.iter().for_each(|part| joined.put_slice(part));
        self.poll_write(cx, joined.filled())
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper calls this at every poll in which it has nothing to write, even while it does not read.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if let Transport::Tls(_) = this.transport {
            let flush = this.transport.poll_flush(cx);
            ready!(this.timed(cx, flush))?;
        }
        this.progress.note_unsent(this.is_shut_down);
        let (is_due, stream) = (this.progress.take_hangup_check(), this.transport.tcp());
        Poll::Ready(match &mut this.half_close {
            Some(half_close) => match this.progress.latest_call() {
                (call, true) => half_close.check(stream, call, is_due, cx),
                (_, false) => Ok(()),
            },
            None if is_due && has_hung_up(stream) => Err(io::ErrorKind::ConnectionAborted.into()),
            None => Ok(()),
        })
    }

    /// Closing a socket with unread bytes resets it, and the caller can lose the answer. So a
    /// caller who was refused in the middle of its upload is given time to read why.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if !this.is_shut_down {
            this.progress.note_unsent(true);
            let shutdown = this.transport.poll_shutdown(cx);
            ready!(this.timed(cx, shutdown))?;
            this.is_shut_down = true;
            if !this.progress.may_have_unread_bytes() {
                return Poll::Ready(Ok(()));
            }
        }
        let (quiet, end) = this.linger.get_or_insert_with(|| {
            (
                Box::pin(sleep(LINGER_QUIET)),
                Instant::now() + LINGER_LONGEST,
            )
        });
        let mut discarded = [MaybeUninit::uninit(); 32 << 10];
        loop {
            let mut buffer = ReadBuf::uninit(&mut discarded);
            match Pin::new(this.transport.tcp()).poll_read(cx, &mut buffer) {
                Poll::Pending => return quiet.as_mut().poll(cx).map(Ok),
                Poll::Ready(Ok(())) if !buffer.filled().is_empty() && Instant::now() < *end => {
                    quiet.as_mut().reset(Instant::now() + LINGER_QUIET);
                }
                Poll::Ready(_) => return Poll::Ready(Ok(())),
            }
        }
    }
}

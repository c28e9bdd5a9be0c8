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
use super::watchdog::Progress;

/// Up to this size, copying the parts of a write together costs less than `writev` does.
const JOINED_BYTES: usize = 2 << 10;

/// After an early answer, the rest of the body is discarded while it keeps coming, up to a limit.
const LINGER_QUIET: Duration = Duration::from_secs(1);
const LINGER_LONGEST: Duration = Duration::from_secs(10);

pub(super) struct Socket {
    stream: TcpStream,
    progress: Arc<Progress>,
    half_close: Option<HalfClose>,
    is_shut_down: bool,
    /// Once writing has ended: the timer for quiet, and when to give up regardless.
    linger: Option<(Pin<Box<Sleep>>, Instant)>,
}

impl Socket {
    pub(super) fn new(stream: TcpStream, progress: Arc<Progress>) -> Self {
        Self {
            half_close: progress.allows_half_close().then(HalfClose::default),
            stream,
            progress,
            is_shut_down: false,
            linger: None,
        }
    }

    /// How many bytes of a write of `length` were sent ahead of it.
    fn sent_ahead(&mut self, length: usize) -> usize {
        let half_close = self.half_close.as_mut();
        half_close.map_or(0, |it| it.note_write(self.progress.latest_call().0, length))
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
            let _ = socket2::SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        if !buffer.filled().is_empty() {
            self.progress.note_bytes();
        }
        Poll::Ready(Ok(()))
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
        Pin::new(&mut self.stream).poll_write(cx, bytes)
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
            return Pin::new(&mut self.stream).poll_write_vectored(cx, parts);
        }
        let mut joined = [MaybeUninit::uninit(); JOINED_BYTES];
        let mut joined = ReadBuf::uninit(&mut joined);
        parts.iter().for_each(|part| joined.put_slice(part));
        self.poll_write(cx, joined.filled())
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// A socket has nothing to flush, but hyper calls this at every poll, even while it does not read.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let is_due = this.progress.take_hangup_check();
        Poll::Ready(match &mut this.half_close {
            Some(half_close) => match this.progress.latest_call() {
                (call, true) => half_close.check(&this.stream, call, is_due, cx),
                (_, false) => Ok(()),
            },
            None if is_due && has_hung_up(&this.stream) => {
                Err(io::ErrorKind::ConnectionAborted.into())
            }
            None => Ok(()),
        })
    }

    /// Closing a socket with unread bytes resets it, and the caller can lose the answer. So a
    /// caller who was refused in the middle of its upload is given time to read why.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self {
            stream,
            progress,
            is_shut_down,
            linger,
            ..
        } = self.get_mut();
        if !*is_shut_down {
            ready!(Pin::new(&mut *stream).poll_shutdown(cx))?;
            *is_shut_down = true;
            if !progress.may_have_unread_bytes() {
                return Poll::Ready(Ok(()));
            }
        }
        let (quiet, end) = linger.get_or_insert_with(|| {
            (
                Box::pin(sleep(LINGER_QUIET)),
                Instant::now() + LINGER_LONGEST,
            )
        });
        let mut discarded = [MaybeUninit::uninit(); 32 << 10];
        loop {
            let mut buffer = ReadBuf::uninit(&mut discarded);
            match Pin::new(&mut *stream).poll_read(cx, &mut buffer) {
                Poll::Pending => return quiet.as_mut().poll(cx).map(Ok),
                Poll::Ready(Ok(())) if !buffer.filled().is_empty() && Instant::now() < *end => {
                    quiet.as_mut().reset(Instant::now() + LINGER_QUIET);
                }
                Poll::Ready(_) => return Poll::Ready(Ok(())),
            }
        }
    }
}

//! The body of an HTTP/1.1 answer, and the return of its connection to the pool.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::v1::client::HttpSession;
use slimgate_model::headers::settle_length;
use slimgate_model::{Body, Refusal, Replica};

use super::duplex::Duplex;
use crate::broken_body;
use crate::pool::Pool;
use crate::read::poll_read;
use crate::upload::Upload;

/// What decides whether a connection can serve another call.
pub(super) struct Lease {
    /// Whose pool it goes back to. `None` if it must not.
    pub(super) replica: Option<Arc<Replica>>,
    pub(super) upload: Upload,
    /// The real connection, if the session reads through a shared handle.
    pub(super) duplex: Option<Duplex>,
}

impl Lease {
    /// Leaves the session, noting whether the function will keep the connection.
    fn leave(&mut self, mut session: Box<HttpSession>) -> Stream {
        session.respect_keepalive();
        self.replica.take_if(|_| !session.will_keepalive());
        session.into_inner()
    }

    /// Call this once the whole answer has been read.
    fn release(&mut self, stream: Stream) {
        self.upload.outlive_answer();
        // After an unfinished upload, the next caller's request would become this one's body.
        if let Some(replica) = self.replica.take().filter(|_| self.upload.is_complete())
            && let Some(stream) = self.duplex.take().map_or(Some(stream), Duplex::into_stream)
        {
            Pool::of(&replica).put(stream);
        }
    }
}

/// The body of the answer whose head `session` has read. `headers` are the caller's copy.
pub(super) fn body(
    mut session: Box<HttpSession>,
    headers: &mut HeaderMap,
    mut lease: Lease,
) -> Result<Body, Refusal> {
    let length = settle_length(headers);
    if session.is_body_done() {
        let stream = lease.leave(session);
        lease.release(stream);
        return Ok(Body::empty());
    }
    let Some(length) = length else {
        let source = Source::Framed(session);
        return Ok(Body::new(Download {
            first: Bytes::new(),
            source,
            lease,
        }));
    };
    // What the session has read with the head.
    let first = session
        .read_body_bytes()
        .now_or_never()
        .transpose()
        .map_err(|_| broken_body())?;
    let first = first.flatten().unwrap_or_default();
    let stream = lease.leave(session);
    let remaining = length - first.len() as u64;
    Ok(counted(first, remaining, stream, lease))
}

/// A body of known length, of which `first` has been read.
pub(super) fn counted(first: Bytes, remaining: u64, stream: Stream, mut lease: Lease) -> Body {
    // A small answer comes whole with its head, and there is nothing to stream.
    if remaining == 0 {
        lease.release(stream);
        return first.into();
    }
    let source = Source::Counted { stream, remaining };
    Body::new(Download {
        first,
        source,
        lease,
    })
}

struct Download {
    first: Bytes,
    source: Source,
    lease: Lease,
}

enum Source {
    /// A known length needs no parser, so it is read straight into the buffers that are sent on.
    Counted {
        stream: Stream,
        remaining: u64,
    },
    /// Chunked, or ended by the connection's close.
    Framed(Box<HttpSession>),
    Ended,
}

impl Download {
    fn poll_bytes(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Refusal>> {
        let (bytes, is_last) = match &mut self.source {
            Source::Counted { stream, remaining } => {
                let bytes = ready!(poll_read(stream, cx, *remaining)).ok_or_else(broken_body)?;
                *remaining -= bytes.len() as u64;
                (bytes, *remaining == 0)
            }
            Source::Framed(session) => {
                // The session keeps its place between polls, so the future need not be kept.
                let read = ready!(pin!(session.read_body_bytes()).poll(cx));
                let bytes = read.map_err(|_| broken_body())?;
                (bytes.unwrap_or_default(), session.is_body_done())
            }
            Source::Ended => (Bytes::new(), false),
        };
        if is_last {
            match std::mem::replace(&mut self.source, Source::Ended) {
                Source::Counted { stream, .. } => self.lease.release(stream),
                Source::Framed(session) => {
                    let stream = self.lease.leave(session);
                    self.lease.release(stream);
                }
                Source::Ended => {}
            }
        }
        Poll::Ready(Ok(bytes))
    }
}

impl http_body::Body for Download {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        self.lease.upload.check(cx)?;
        let mut bytes = std::mem::take(&mut self.first);
        while bytes.is_empty() {
            if matches!(self.source, Source::Ended) {
                return Poll::Ready(None);
            }
            bytes = ready!(self.poll_bytes(cx))?;
        }
        Poll::Ready(Some(Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.source, Source::Ended)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Counted { remaining, .. } => {
                SizeHint::with_exact(remaining + self.first.len() as u64)
            }
            Source::Framed(_) => SizeHint::new(),
            Source::Ended => SizeHint::with_exact(0),
        }
    }
}

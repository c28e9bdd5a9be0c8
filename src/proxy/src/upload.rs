//! A request's body on its way to the function.
//!
//! A small body that has already arrived goes out with its head, and can be sent again. Any other
//! is sent by a task of its own, because the server reads the response only while it can write to
//! the caller, and a function may answer before it has read everything.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use parking_lot::Mutex;
use slimgate_model::{Body, Cause, Refusal};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::Hop;

/// Socket buffers take this much without the function reading, so writing it cannot deadlock.
const SMALL_BODY: usize = 32 << 10;

/// Reads what has already arrived of a small body, and gives the bytes if that is all of it.
/// Either way `body` still yields everything.
pub(crate) fn small_body(body: &mut Body) -> Result<Option<Bytes>, Refusal> {
    if body.size_hint().lower() > SMALL_BODY as u64 {
        return Ok(None);
    } else if let Some(bytes) = body.as_bytes() {
        return Ok(Some(bytes.clone()));
    }
    let mut context = Context::from_waker(Waker::noop());
    let first = match Pin::new(&mut *body).poll_frame(&mut context) {
        Poll::Pending => return Ok(None),
        Poll::Ready(Some(frame)) => frame?,
        Poll::Ready(None) => {
            body.set_bytes(Bytes::new());
            return Ok(Some(Bytes::new()));
        }
    };
    match first.data_ref() {
        Some(bytes) if body.is_end_stream() && bytes.len() <= SMALL_BODY => {
            body.set_bytes(bytes.clone());
            Ok(Some(bytes.clone()))
        }
        _ => {
            let (first, rest) = (Some(first), std::mem::take(body));
            *body = Body::new(Resumed { first, rest });
            Ok(None)
        }
    }
}

/// A body whose first frame was read ahead.
struct Resumed {
    first: Option<Frame<Bytes>>,
    rest: Body,
}

impl http_body::Body for Resumed {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        match self.first.take() {
            Some(frame) => Poll::Ready(Some(Ok(frame))),
            None => Pin::new(&mut self.rest).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.rest.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let first = self
            .first
            .as_ref()
            .and_then(Frame::data_ref)
            .map_or(0, Bytes::len);
        self.rest.size_hint() + SizeHint::with_exact(first as u64)
    }
}

/// Where a body's frames are written. An error means that the function no longer reads.
pub(crate) trait Sink: Send + 'static {
    /// Sends what must go out before the caller's first bytes are there.
    fn begin(&mut self) -> impl Future<Output = Result<(), Closed>> + Send {
        async { Ok(()) }
    }

    /// Sends one frame. `last` says that no other follows.
    fn send(
        &mut self,
        frame: Frame<Bytes>,
        last: bool,
    ) -> impl Future<Output = Result<(), Closed>> + Send;
}

/// The function has stopped reading the request. It may still have answered.
pub(crate) struct Closed;

/// The sending of a body. Dropping it stops the sending, and leaves the body visibly unfinished.
pub(crate) enum Upload {
    Running {
        task: AbortOnDropHandle<Result<bool, Refusal>>,
        progressed: Arc<Mutex<Instant>>,
    },
    Ended {
        is_complete: bool,
        at: Option<Instant>,
    },
}

impl Upload {
    /// A body that went out with its head.
    pub(crate) fn ended(is_complete: bool) -> Self {
        Self::Ended {
            is_complete,
            at: None,
        }
    }

    pub(crate) fn start(mut body: Body, mut sink: impl Sink) -> Self {
        let progressed = Arc::new(Mutex::new(Instant::now()));
        let stamp = progressed.clone();
        let task = tokio::spawn(async move {
            if sink.begin().await.is_err() {
                return Ok(false);
            }
            loop {
                let frame = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx))
                    .await
                    .transpose()?;
                let last = frame.as_ref().is_none_or(Frame::is_trailers) || body.is_end_stream();
                let sent = sink
                    .send(frame.unwrap_or(Frame::data(Bytes::new())), last)
                    .await;
                *stamp.lock() = Instant::now();
                if last || sent.is_err() {
                    return Ok(sent.is_ok());
                }
            }
        });
        let task = AbortOnDropHandle::new(task);
        Self::Running { task, progressed }
    }

    /// Whether the function was sent the whole body. Only then can its connection be reused.
    pub(crate) fn is_complete(&self) -> bool {
        matches!(
            self,
            Self::Ended {
                is_complete: true,
                ..
            }
        )
    }

    /// Fails if the caller's body has broken off or passed its limit, and wakes `cx` when it does.
    pub(crate) fn check(&mut self, cx: &mut Context<'_>) -> Result<(), Refusal> {
        if let Self::Running { task, progressed } = self
            && let Poll::Ready(ended) = Pin::new(task).poll(cx)
        {
            let ended =
                ended.unwrap_or_else(|_| Err(Refusal::new(Cause::Internal, "The upload failed.")));
            let (is_complete, at) = (matches!(ended, Ok(true)), Some(*progressed.lock()));
            *self = Self::Ended { is_complete, at };
            ended?;
        }
        Ok(())
    }

    /// Waits for the head of the answer. The function's time starts anew whenever the upload moves.
    pub(crate) async fn answered<T>(
        &mut self,
        hop: &Hop,
        mut answer: Pin<&mut impl Future<Output = T>>,
    ) -> Result<T, Refusal> {
        let mut timer = pin!(tokio::time::sleep(hop.timeout));
        poll_fn(|cx| {
            self.check(cx)?;
            if let Poll::Ready(answer) = answer.as_mut().poll(cx) {
                return Poll::Ready(Ok(answer));
            }
            loop {
                ready!(timer.as_mut().poll(cx));
                let progressed = match self {
                    Self::Running { progressed, .. } => Some(*progressed.lock()),
                    Self::Ended { at, .. } => *at,
                };
                match progressed.map(|at| at + hop.timeout) {
                    Some(later) if later > timer.deadline() => timer.as_mut().reset(later),
                    _ => return Poll::Ready(Err(hop.timed_out())),
                }
            }
        })
        .await
    }
}

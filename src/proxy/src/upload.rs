//! A request's body on its way to the function.
//!
//! A small body that has already arrived goes out with its head, and can be sent again. Any other
//! is sent by a task of its own, because the server reads the response only while it can write to
//! the caller, and a function may answer before it has read everything.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::StatusCode;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use slimgate_model::{Body, Cause, Function, FunctionCall, Refusal, Request};
use tokio::time::{Instant, timeout_at};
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
pub(crate) struct Upload {
    /// `None` for a body that went out with its head.
    streamed: Option<Box<Streamed>>,
    is_complete: bool,
}

struct Streamed {
    /// `None` once it has ended. It gives whether the function took everything.
    task: Option<AbortOnDropHandle<Result<bool, Refusal>>>,
    progress: Arc<Mutex<Progress>>,
    function: Option<Arc<Function>>,
    timeout: Duration,
    is_accepted: bool,
}

#[derive(Clone, Copy)]
struct Progress {
    at: Instant,
    awaits_caller: bool,
}

impl Progress {
    fn now(awaits_caller: bool) -> Self {
        Self {
            at: Instant::now(),
            awaits_caller,
        }
    }
}

impl Upload {
    /// A body that went out with its head.
    pub(crate) fn ended(is_complete: bool) -> Self {
        Self {
            streamed: None,
            is_complete,
        }
    }

    /// Takes the request's body, and starts to send it.
    pub(crate) fn start(hop: &Hop, request: &mut Request, mut sink: impl Sink) -> Self {
        let mut body = std::mem::take(request.body_mut());
        let progress = Arc::new(Mutex::new(Progress::now(false)));
        let report = progress.clone();
        let task = tokio::spawn(async move {
            let mut sent = sink.begin().await;
            while sent.is_ok() {
                *report.lock() = Progress::now(true);
                let frame = body.frame().await.transpose()?;
                *report.lock() = Progress::now(false);
                let last = frame.as_ref().is_none_or(Frame::is_trailers) || body.is_end_stream();
                sent = sink
                    .send(frame.unwrap_or(Frame::data(Bytes::new())), last)
                    .await;
                if last {
                    break;
                }
            }
            *report.lock() = Progress::now(false);
            Ok(sent.is_ok())
        });
        let streamed = Streamed {
            task: Some(AbortOnDropHandle::new(task)),
            progress,
            function: FunctionCall::of(request).map(|call| call.function.clone()),
            timeout: hop.timeout,
            is_accepted: false,
        };
        Self {
            streamed: Some(Box::new(streamed)),
            is_complete: false,
        }
    }

    /// Whether the function was sent the whole body. Only then can its connection be reused.
    pub(crate) fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Fails if the caller's body has broken off or passed its limit, and wakes `cx` when it does.
    pub(crate) fn check(&mut self, cx: &mut Context<'_>) -> Result<(), Refusal> {
        if let Some(streamed) = &mut self.streamed
            && let Some(Poll::Ready(ended)) = streamed.task.as_mut().map(|task| task.poll_unpin(cx))
        {
            streamed.task = None;
            let panicked = |_| Refusal::new(Cause::Internal, "The upload failed.");
            self.is_complete = ended.map_err(panicked)??;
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
                match self.streamed.as_ref().map(|it| *it.progress.lock()) {
                    Some(Progress { at, .. }) if at + hop.timeout > timer.deadline() => {
                        timer.as_mut().reset(at + hop.timeout);
                    }
                    Some(Progress {
                        awaits_caller: true,
                        ..
                    }) => {
                        let seconds = hop.timeout.as_secs();
                        let detail = format!("No more of the body came for {seconds} s.");
                        return Poll::Ready(Err(Refusal::new(Cause::SlowBody, detail)));
                    }
                    _ => return Poll::Ready(Err(hop.timed_out())),
                }
            }
        })
        .await
    }

    /// A function that says yes before it has read the body still wants all of it.
    pub(crate) fn note_answer(&mut self, status: StatusCode) {
        if let Some(streamed) = &mut self.streamed {
            streamed.is_accepted = status.is_success();
        }
    }

    /// Call this when the answer has ended. An accepted body goes on for as long as it moves, and
    /// keeps the function awake.
    pub(crate) fn outlive_answer(&mut self) {
        let Some(mut streamed) = self.streamed.take_if(|it| it.is_accepted) else {
            return;
        };
        let Some(mut task) = streamed.task.take() else {
            return;
        };
        let activity = streamed.function.as_ref().map(Function::begin_call);
        tokio::spawn(async move {
            let deadline = || streamed.progress.lock().at + streamed.timeout;
            while timeout_at(deadline(), &mut task).await.is_err() && deadline() > Instant::now() {}
            drop(activity);
        });
    }
}

//! The task of each HTTP/2 stream, which ends if the caller stops taking its answer.
//!
//! A caller does that by granting no window, while its socket stays writable. hyper then holds a
//! frame and does not poll the body, so the body cannot keep the time. It tells the task instead.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use slimgate_model::{Body, Refusal};

use crate::server::conversation::Answering;
use crate::server::limits::Limits;
use crate::server::pace::Pace;

thread_local! {
    /// Whether the last poll of a body gave a frame. `None` if this turn of the task made none.
    static GAVE_FRAME: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Starts the streams' tasks for hyper.
#[derive(Clone, Copy)]
pub(in crate::server) struct Streams(pub(super) &'static Limits);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        tokio::spawn(Timed {
            stream,
            limits: self.0,
            stall: None,
        });
    }
}

pin_project_lite::pin_project! {
    struct Timed<F> {
        #[pin]
        stream: F,
        limits: &'static Limits,
        stall: Option<Box<Pace>>,
    }
}

impl<F: Future<Output = ()>> Future for Timed<F> {
    type Output = ();

    /// Ending early drops the stream, which resets it.
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        let ended = this.stream.poll(cx);
        let gave_frame = GAVE_FRAME.take();
        if ended.is_ready() {
            return ended;
        }
        if let Some(is_held) = gave_frame {
            *this.stall = is_held.then(|| Pace::of_reader(this.limits));
        }
        (this.stall.as_mut()).map_or(Poll::Pending, |stall| stall.poll_reader(cx))
    }
}

/// The body of an answer.
pub(super) struct Answer {
    pub(super) body: Body,
    pub(super) _answering: Option<Answering>,
}

impl http_body::Body for Answer {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        GAVE_FRAME.set(Some(frame.is_ready()));
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

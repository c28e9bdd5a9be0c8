//! The one body type of requests and responses.

use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::StreamExt;
use http_body::{Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, StreamBody};

use crate::{Cause, Refusal};

/// Bytes in memory or a stream, with the guards that last as long as it does.
#[derive(Default)]
pub struct Body {
    content: Content,
    guards: Option<Box<dyn Send>>,
}

enum Content {
    Bytes(Bytes),
    Stream(UnsyncBoxBody<Bytes, Refusal>),
}

impl Default for Content {
    fn default() -> Self {
        Self::Bytes(Bytes::new())
    }
}

impl Body {
    /// A body with no bytes.
    pub fn empty() -> Self {
        Self::default()
    }

    /// Wraps any other body. An error that is a [`Refusal`] stays one.
    pub fn new<B>(body: B) -> Self
    where
        B: http_body::Body<Data = Bytes> + Send + 'static,
        B::Error: Into<Box<dyn Error + Send + Sync>>,
    {
        if body.is_end_stream() {
            return Self::empty();
        }
        let stream = body.map_err(|error| match error.into().downcast::<Refusal>() {
            Ok(refusal) => *refusal,
            Err(error) => Refusal::new(Cause::BadRequest, format!("The body broke off: {error}.")),
        });
        Self {
            content: Content::Stream(stream.boxed_unsync()),
            guards: None,
        }
    }

    /// `first`, and then this body. It is in memory if nothing of this one is left.
    #[must_use]
    pub fn after(mut self, first: Bytes) -> Self {
        if http_body::Body::is_end_stream(&self) {
            self.set_bytes(first);
        } else if !first.is_empty() {
            let first = futures_util::stream::iter([Ok(Frame::data(first))]);
            return Self::new(StreamBody::new(first.chain(BodyStream::new(self))));
        }
        self
    }

    /// Keeps `guard` until the body is dropped: a stream occupies a function long after its head.
    pub fn hold(&mut self, guard: impl Send + 'static) {
        self.guards = Some(Box::new((guard, self.guards.take())));
    }

    /// The whole body, if it is in memory.
    pub fn as_bytes(&self) -> Option<&Bytes> {
        match &self.content {
            Content::Bytes(bytes) => Some(bytes),
            Content::Stream(_) => None,
        }
    }

    /// Replaces the content and keeps the guards.
    pub fn set_bytes(&mut self, bytes: Bytes) {
        self.content = Content::Bytes(bytes);
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self {
            content: Content::Bytes(bytes),
            guards: None,
        }
    }
}

impl From<&'static str> for Body {
    fn from(text: &'static str) -> Self {
        Bytes::from(text).into()
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        match &mut self.content {
            Content::Bytes(bytes) if bytes.is_empty() => Poll::Ready(None),
            Content::Bytes(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Content::Stream(stream) => Pin::new(stream).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Bytes(bytes) => bytes.is_empty(),
            Content::Stream(stream) => stream.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Bytes(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Content::Stream(stream) => stream.size_hint(),
        }
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Never the content: it may hold a secret.
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

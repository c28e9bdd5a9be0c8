//! Turns requests away while the node is overloaded, before any work is spent on them.
//!
//! - **Reads:** a flag that something else keeps current, and the path.
//! - **Waits:** while the event loop is behind, new requests stand in a line. Each service that the
//!   layer builds has its own, which its clones share, so build one for each event loop.
//! - **Refuses:** with 429 and `Retry-After`, while the flag is set or when that line stays long.
//!
//! The exempt paths neither wait nor are refused. Nor is an async call's callback: refusing it
//! would have finished work done again.

mod line;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::Either;
use slimgate_model::{Cause, Refusal, Request, Response};
use tower::{Layer, Service};

use self::line::Line;
use crate::resolve::strip_word;
use crate::{Inner, Waiting, take_ready};

/// Builds [`Shed`].
#[derive(Clone, Debug, Default)]
pub struct ShedLayer {
    /// Requests are refused while this is set.
    pub overloaded: Arc<AtomicBool>,
    /// When a refused caller may try again.
    pub retry_after: Duration,
    /// Whole paths, in any case, that are never refused.
    pub exempt_paths: Arc<[String]>,
}

impl ShedLayer {
    fn is_exempt(&self, path: &str) -> bool {
        (self.exempt_paths.iter()).any(|exempt| exempt.eq_ignore_ascii_case(path))
            || strip_word(path, "/async-function-callback/").is_some()
    }
}

impl<S> Layer<S> for ShedLayer {
    type Service = Shed<S>;

    fn layer(&self, inner: S) -> Shed<S> {
        let (layer, line) = (self.clone(), Line::default());
        Shed { layer, line, inner }
    }
}

/// The service that [`ShedLayer`] builds.
#[derive(Clone, Debug)]
pub struct Shed<S> {
    layer: ShedLayer,
    line: Line,
    inner: S,
}

impl<S: Inner> Service<Request> for Shed<S> {
    type Response = Response;
    type Error = Refusal;
    type Future = Either<S::Future, Waiting>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let retry_after = self.layer.retry_after;
        let refusal = move || {
            let detail = "Service temporarily overloaded. Please retry later.";
            Refusal::new(Cause::Overloaded, detail).with_retry_after(retry_after)
        };
        let turn = match self.layer.is_exempt(request.uri().path()) {
            true => None,
            false if self.layer.overloaded.load(Ordering::Relaxed) => {
                return Either::Right(Box::pin(async move { Err(refusal()) }));
            }
            false => self.line.join(),
        };
        let Some(turn) = turn else {
            return Either::Left(self.inner.call(request));
        };
        let mut inner = take_ready(&mut self.inner);
        Either::Right(Box::pin(async move {
            turn.await.map_err(|_| refusal())?;
            inner.call(request).await
        }))
    }
}

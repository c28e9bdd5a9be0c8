//! Queues an async call, and answers 202 once the queue has promised to run it.
//!
//! - **Reads:** the target, `SlimGate-Delay` and `Idempotency-Key`. A request for anything but an
//!   async call passes.
//! - **Answers:** 202, with the call's id in `SlimFaas-Element-Id` and its `Location`.
//! - **Refuses:** with 400 if either header is malformed, and as the [`Enqueue`] does.

use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::Either;
use http::header::LOCATION;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use slimgate_model::headers::{ELEMENT_ID, X_FORWARDED_PREFIX};
use slimgate_model::trace::SpanKind;
use slimgate_model::{
    Body, Caller, Cause, FunctionCall, Outcome, Refusal, Request, Response, Tags,
};
use tower::{Layer, Service};

use crate::{Inner, Waiting};

const DELAY: HeaderName = HeaderName::from_static("slimgate-delay");
const KEY: HeaderName = HeaderName::from_static("idempotency-key");

const MAX_DELAY: Duration = Duration::from_secs(366 * 24 * 3600);
const MAX_KEY_BYTES: usize = 255;

/// An async call that has passed its checks.
#[derive(Debug)]
pub struct AsyncCall {
    /// Whom it is for.
    pub call: FunctionCall,
    /// How long it waits before its first try.
    pub delay: Duration,
    /// Its `Idempotency-Key`.
    pub key: Option<HeaderValue>,
    /// The request, with its body unread.
    pub request: Request,
}

/// Stores calls. Any function from an [`AsyncCall`] to a future id is one.
pub trait Enqueue: Clone + Send + Sync + 'static {
    /// Gives the call's id once the call cannot be lost. The id must be safe in a path.
    fn enqueue(&self, call: AsyncCall) -> impl Future<Output = Result<String, Refusal>> + Send;
}

impl<F, Id> Enqueue for F
where
    F: Fn(AsyncCall) -> Id + Clone + Send + Sync + 'static,
    Id: Future<Output = Result<String, Refusal>> + Send,
{
    fn enqueue(&self, call: AsyncCall) -> impl Future<Output = Result<String, Refusal>> + Send {
        self(call)
    }
}

/// Builds [`Queue`].
#[derive(Clone, Debug)]
pub struct QueueLayer<Q>(pub Q);

impl<Q: Clone, S> Layer<S> for QueueLayer<Q> {
    type Service = Queue<Q, S>;

    fn layer(&self, inner: S) -> Queue<Q, S> {
        let queue = self.0.clone();
        Queue { queue, inner }
    }
}

/// The service that [`QueueLayer`] builds.
#[derive(Clone, Debug)]
pub struct Queue<Q, S> {
    queue: Q,
    inner: S,
}

impl<Q: Enqueue, S: Inner> Service<Request> for Queue<Q, S> {
    type Response = Response;
    type Error = Refusal;
    type Future = Either<S::Future, Waiting>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        match FunctionCall::async_of(&request).cloned() {
            None => Either::Left(self.inner.call(request)),
            Some(call) => Either::Right(Box::pin(accept(self.queue.clone(), call, request))),
        }
    }
}

async fn accept(queue: impl Enqueue, call: FunctionCall, mut request: Request) -> Outcome {
    let (delay, key) = (
        delay(request.headers())?,
        idempotency_key(request.headers())?,
    );
    request.headers_mut().remove(DELAY);
    let prefix = Caller::of(&request).reported(&request, &X_FORWARDED_PREFIX);
    let prefix = prefix.map_or(&[][..], |it| it.strip_suffix(b"/").unwrap_or(it));
    let name = call.function.name().as_str().as_bytes();
    let mut location = [prefix, b"/async-calls/", name, b"/"].concat();
    let span = &Tags::of(&request).span;
    let span = span.child(
        SpanKind::Producer,
        format_args!("send {}", call.function.name()),
    );
    span.set_messaging("send", call.function.name().as_str());
    // The headers are stored with the call, so its tries carry on from here.
    span.propagate(request.headers_mut());
    let call = AsyncCall {
        call,
        delay,
        key,
        request,
    };
    let id = queue
        .enqueue(call)
        .await
        .inspect_err(|it| span.refused(it))?;
    location.extend_from_slice(id.as_bytes());
    let accepted = http::Response::builder()
        .status(StatusCode::ACCEPTED)
        .header(&ELEMENT_ID, id)
        .header(LOCATION, location);
    let unfit = |_| Refusal::new(Cause::Internal, "The call's id does not fit in a header.");
    accepted.body(Body::empty()).map_err(unfit)
}

fn delay(headers: &HeaderMap) -> Result<Duration, Refusal> {
    let Some(given) = only(headers, &DELAY)? else {
        return Ok(Duration::ZERO);
    };
    let seconds = given.to_str().ok().and_then(|text| text.parse().ok());
    let delay = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    delay.filter(|&delay| delay <= MAX_DELAY).ok_or_else(|| {
        let most = MAX_DELAY.as_secs();
        let detail = format!("SlimGate-Delay must be a number of seconds from 0 to {most}.");
        Refusal::new(Cause::BadRequest, detail)
    })
}

/// A request's `Idempotency-Key`. One that is empty, too long or given twice is refused.
pub fn idempotency_key(headers: &HeaderMap) -> Result<Option<HeaderValue>, Refusal> {
    match only(headers, &KEY)? {
        Some(key) if key.is_empty() || key.len() > MAX_KEY_BYTES => {
            let detail = format!("Idempotency-Key must have 1 to {MAX_KEY_BYTES} bytes.");
            Err(Refusal::new(Cause::BadRequest, detail))
        }
        key => Ok(key.cloned()),
    }
}

fn only<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Result<Option<&'a HeaderValue>, Refusal> {
    let mut lines = headers.get_all(name).iter();
    match (lines.next(), lines.next()) {
        (first, None) => Ok(first),
        _ => Err(Refusal::new(
            Cause::BadRequest,
            format!("The header {name} is given twice."),
        )),
    }
}

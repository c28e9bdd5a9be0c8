//! Turns a [`Refusal`] into an HTTP answer. No other place does.
//!
//! - **Answers:** the refusal's status and headers, with an `application/problem+json` body.
//! - **Logs:** a warning for what the operator can act on, at most ten a second. A caller's own
//!   mistakes are logged at debug level.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use slimgate_model::headers::X_REQUEST_ID;
use slimgate_model::{Outcome, Refusal, Request, Response, Tags};
use tower::{Layer, Service};

use crate::Inner;

const WARNINGS_PER_SECOND: u32 = 10;

static BUDGET: Mutex<Budget> = Mutex::new(Budget::FRESH);

/// Builds [`Reply`].
#[derive(Clone, Copy, Debug, Default)]
pub struct ReplyLayer;

impl<S> Layer<S> for ReplyLayer {
    type Service = Reply<S>;

    fn layer(&self, inner: S) -> Reply<S> {
        Reply {
            inner,
            unready: None,
        }
    }
}

/// The service that [`ReplyLayer`] builds. It never fails, as servers want.
#[derive(Clone, Debug)]
pub struct Reply<S> {
    inner: S,
    /// What `poll_ready` failed with, which is the answer to the next request.
    unready: Option<Refusal>,
}

impl<S: Inner> Service<Request> for Reply<S> {
    type Response = Response;
    type Error = Infallible;
    type Future = ReplyFuture<futures_util::future::Either<S::Future, std::future::Ready<Outcome>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.unready = ready!(self.inner.poll_ready(cx)).err();
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        use futures_util::future::Either::{Left, Right};
        ReplyFuture {
            peer: Tags::of(&request).peer.map(|peer| peer.remote),
            id: request.headers().get(&X_REQUEST_ID).cloned(),
            inner: match self.unready.take() {
                None => Left(self.inner.call(request)),
                Some(refusal) => Right(std::future::ready(Err(refusal))),
            },
        }
    }
}

pin_project_lite::pin_project! {
    /// The future of [`Reply`].
    pub struct ReplyFuture<F> {
        #[pin]
        inner: F,
        peer: Option<IpAddr>,
        id: Option<HeaderValue>,
    }
}

impl<F: Future<Output = Outcome>> Future for ReplyFuture<F> {
    type Output = Result<Response, Infallible>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let response = ready!(this.inner.poll(cx)).unwrap_or_else(|refusal| {
            log(&refusal, *this.peer, this.id.as_ref());
            problem(&refusal)
        });
        Poll::Ready(Ok(response))
    }
}

/// The answer of RFC 9457. It depends on the refusal alone, so equal refusals look alike.
pub fn problem(refusal: &Refusal) -> Response {
    let (status, title) = refusal.cause().describe();
    let mut response = problem_with(status, title, refusal.detail());
    // For the span and the access log, which cannot otherwise tell this from a function's answer.
    response.extensions_mut().insert(refusal.cause());
    (response.headers_mut()).extend(refusal.headers().iter().cloned());
    response
}

/// The same form, for a failure that is no refusal of this request.
pub fn problem_with(status: StatusCode, title: &str, detail: &str) -> Response {
    let document = serde_json::json!({
        "type": format!("https://www.rfc-editor.org/rfc/rfc9110#status.{}", status.as_u16()),
        "title": title,
        "status": status.as_u16(),
        "detail": detail,
    });
    let mut response = Response::new(document.to_string().into());
    *response.status_mut() = status;
    let media_type = HeaderValue::from_static("application/problem+json");
    response.headers_mut().insert(CONTENT_TYPE, media_type);
    response
}

fn log(refusal: &Refusal, peer: Option<IpAddr>, id: Option<&HeaderValue>) {
    let status = refusal.status();
    let reason = refusal.note().unwrap_or(refusal.detail());
    let peer = peer.map(tracing::field::display);
    let request_id = id.and_then(|id| id.to_str().ok());
    let is_ours = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
    let status = status.as_u16();
    if !is_ours && refusal.note().is_none() {
        tracing::debug!(status, peer, request_id, reason, "refused");
        return;
    }
    let admitted = BUDGET.lock().admit(Instant::now());
    if let Some(skipped) = admitted {
        let not_logged = (skipped > 0).then_some(skipped);
        tracing::warn!(status, peer, request_id, not_logged, reason, "refused");
    }
}

/// Logs that a caller was turned away by other means than a [`Refusal`], within the same bound.
pub fn warn(peer: IpAddr, reason: &str) {
    let admitted = BUDGET.lock().admit(Instant::now());
    if let Some(skipped) = admitted {
        let not_logged = (skipped > 0).then_some(skipped);
        tracing::warn!(%peer, not_logged, reason, "refused");
    }
}

/// Keeps a flood of refusals from becoming a flood of log lines.
struct Budget {
    second: Option<Instant>,
    logged: u32,
    skipped: u64,
}

impl Budget {
    const FRESH: Self = Self {
        second: None,
        logged: 0,
        skipped: 0,
    };

    /// If a line may be written now, how many were skipped since the last.
    fn admit(&mut self, now: Instant) -> Option<u64> {
        if (self.second).is_none_or(|start| now - start >= Duration::from_secs(1)) {
            self.second = Some(now);
            self.logged = 0;
        }
        if self.logged == WARNINGS_PER_SECOND {
            self.skipped += 1;
            return None;
        }
        self.logged += 1;
        Some(std::mem::take(&mut self.skipped))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_to_ten_lines_a_second_and_the_rest_are_counted() {
        let (mut budget, now) = (Budget::FRESH, Instant::now());
        assert_eq!((0..100).filter_map(|_| budget.admit(now)).count(), 10);
        assert_eq!(budget.admit(now + Duration::from_secs(1)), Some(90));
    }
}

//! Lets pages from the allowed origins call the gateway.
//!
//! - **Reads:** `Origin` and the `Access-Control-Request-*` headers.
//! - **Answers:** a preflight, with 204, so that it wakes nothing. Any other `OPTIONS` passes.
//! - **Changes:** allows the origin on a response, with every method and header and without
//!   credentials, unless the function has set `Access-Control-Allow-Origin` itself.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::Either;
use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use slimgate_model::{Request, Response};
use tower::{Layer, Service};

const ANY: HeaderValue = HeaderValue::from_static("*");

/// Builds [`Cors`].
#[derive(Clone, Debug)]
pub struct CorsLayer {
    any_origin: bool,
    origins: Arc<[String]>,
}

impl CorsLayer {
    /// Allows these origins, such as `https://app.example.com`. `*` allows all.
    pub fn new(origins: &[String]) -> Self {
        Self {
            any_origin: origins.iter().any(|origin| origin == "*"),
            origins: origins.into(),
        }
    }

    fn verdict(&self, origin: Option<&HeaderValue>) -> Verdict {
        let listed = |origin: &&HeaderValue| {
            (self.origins.iter()).any(|it| it.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
        };
        Verdict {
            allow: match self.any_origin {
                true => origin.map(|_| ANY),
                false => origin.filter(listed).cloned(),
            },
            varies: !self.any_origin,
        }
    }
}

impl<S> Layer<S> for CorsLayer {
    type Service = Cors<S>;

    fn layer(&self, inner: S) -> Cors<S> {
        let layer = self.clone();
        Cors { layer, inner }
    }
}

/// The service that [`CorsLayer`] builds. It goes above the reply layer, so that a page can read
/// a refusal too.
#[derive(Clone, Debug)]
pub struct Cors<S> {
    layer: CorsLayer,
    inner: S,
}

impl<S: Service<Request, Response = Response, Error = Infallible>> Service<Request> for Cors<S> {
    type Response = Response;
    type Error = Infallible;
    type Future = Either<CorsFuture<S::Future>, Ready<Result<Response, Infallible>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let origin = request.headers().get(ORIGIN);
        let verdict = self.layer.verdict(origin);
        if origin.is_some()
            && request.method() == Method::OPTIONS
            && request
                .headers()
                .contains_key(ACCESS_CONTROL_REQUEST_METHOD)
        {
            return Either::Right(ready(Ok(preflight(request.headers(), verdict))));
        }
        let inner = self.inner.call(request);
        Either::Left(CorsFuture { inner, verdict })
    }
}

struct Verdict {
    allow: Option<HeaderValue>,
    /// Whether another origin would get another answer, which caches must be told.
    varies: bool,
}

impl Verdict {
    fn mark(&mut self, headers: &mut HeaderMap) {
        if self.varies {
            headers.append(VARY, HeaderValue::from_static("Origin"));
        }
        if let Some(origin) = self.allow.take()
            && !headers.contains_key(ACCESS_CONTROL_ALLOW_ORIGIN)
        {
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            headers.entry(ACCESS_CONTROL_EXPOSE_HEADERS).or_insert(ANY);
        }
    }
}

fn preflight(asked: &HeaderMap, mut verdict: Verdict) -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    if verdict.allow.is_some() {
        // Echoed, because `*` does not cover `Authorization`.
        for (request, allow) in [
            (ACCESS_CONTROL_REQUEST_METHOD, ACCESS_CONTROL_ALLOW_METHODS),
            (ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_ALLOW_HEADERS),
        ] {
            for value in asked.get_all(request) {
                headers.append(&allow, value.clone());
            }
        }
        headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
    }
    verdict.mark(headers);
    response
}

pin_project_lite::pin_project! {
    /// The future of [`Cors`].
    pub struct CorsFuture<F> {
        #[pin]
        inner: F,
        verdict: Verdict,
    }
}

impl<F: Future<Output = Result<Response, Infallible>>> Future for CorsFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let Ok(mut response) = ready!(this.inner.poll(cx));
        this.verdict.mark(response.headers_mut());
        Poll::Ready(Ok(response))
    }
}

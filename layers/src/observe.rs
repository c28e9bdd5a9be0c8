//! Names and measures every request.
//!
//! - **Changes:** keeps the caller's `X-Request-Id`, or makes one, and puts it on the response too.
//! - **Records:** `http_requests_received_total`, `http_request_duration_seconds` and
//!   `http_requests_in_progress`, by method and route template. A request lasts until its response
//!   body ends, and one whose caller left first counts as `4xx`.
//!
//! [`TraceLayer`] puts each request in a span, which [`describe`] completes. [`upstream()`] gives its
//! call to a replica another.

mod exchange;
mod meter;
mod trace;
mod upstream;

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::HeaderValue;
use http::header::Entry;
use slimgate_model::headers::X_REQUEST_ID;
use slimgate_model::{Catalog, Request, Response};
use tower::{Layer, Service};

use self::meter::{Meter, Shard, Timer};
pub use self::trace::{Trace, TraceLayer, describe};
pub use self::upstream::upstream;
use crate::RouteTable;

/// A caller's id that is longer than this is replaced, since it goes into logs.
const MAX_ID_BYTES: usize = 200;

/// Builds [`Observe`]. Each service built counts by itself, so give each thread its own.
#[derive(Clone)]
pub struct ObserveLayer {
    meter: Meter,
    hosts: Catalog,
}

impl ObserveLayer {
    /// Registers the metrics. A path that is not in `routes` has an empty `endpoint` label.
    pub fn new(registry: &prometheus::Registry, routes: RouteTable) -> prometheus::Result<Self> {
        let meter = Meter::register(registry, routes)?;
        Ok(Self {
            meter,
            hosts: Catalog::default(),
        })
    }

    /// Counts a request for one of this catalog's hosts under the route of a call by path.
    #[must_use]
    pub fn with_hosts(self, hosts: Catalog) -> Self {
        Self { hosts, ..self }
    }
}

impl<S> Layer<S> for ObserveLayer {
    type Service = Observe<S>;

    fn layer(&self, inner: S) -> Observe<S> {
        let shard = self.meter.shard();
        Observe {
            shard,
            hosts: self.hosts.clone(),
            inner,
        }
    }
}

/// The service that [`ObserveLayer`] builds. It goes above the reply layer, to see every status.
#[derive(Clone)]
pub struct Observe<S> {
    shard: Arc<Shard>,
    hosts: Catalog,
    inner: S,
}

impl<S: Service<Request, Response = Response, Error = Infallible>> Service<Request> for Observe<S> {
    type Response = Response;
    type Error = Infallible;
    type Future = ObserveFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        let path = match self.hosts.of_host(&request) {
            Some(_) => "/function/name",
            None => request.uri().path(),
        };
        let timer = self.shard.start(request.method(), path);
        let id = identify(&mut request);
        ObserveFuture {
            inner: self.inner.call(request),
            pending: Some((timer, id)),
        }
    }
}

pin_project_lite::pin_project! {
    /// The future of [`Observe`].
    pub struct ObserveFuture<F> {
        #[pin]
        inner: F,
        pending: Option<(Timer, HeaderValue)>,
    }
}

impl<F: Future<Output = Result<Response, Infallible>>> Future for ObserveFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let Ok(mut response) = ready!(this.inner.poll(cx));
        if let Some((mut timer, id)) = this.pending.take() {
            response.headers_mut().entry(&X_REQUEST_ID).or_insert(id);
            timer.answered(response.status());
            response.body_mut().hold(timer);
        }
        Poll::Ready(Ok(response))
    }
}

/// The request's id, which it is given if it has none that is fit.
#[inline]
fn identify(request: &mut Request) -> HeaderValue {
    match request.headers_mut().entry(&X_REQUEST_ID) {
        Entry::Vacant(entry) => entry.insert(new_id()).clone(),
        Entry::Occupied(mut entry) => {
            if !(1..=MAX_ID_BYTES).contains(&entry.get().len()) {
                entry.insert(new_id());
            }
            entry.get().clone()
        }
    }
}

fn new_id() -> HeaderValue {
    let random = fastrand::u128(..);
    let nibbles = [random, random >> 4].map(u128::to_ne_bytes);
    let digits =
        nibbles.map(|half| half.map(|it| (it & 15) + if it & 15 < 10 { b'0' } else { b'a' - 10 }));
    HeaderValue::from_bytes(digits.as_flattened()).expect("hex digits are a header value")
}

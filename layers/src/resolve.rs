//! Tags a request with its [`Target`]. It does not branch on it.
//!
//! - **Reads:** whatever the [`Resolver`] does, usually the host and the path.
//! - **Holds:** a request that the resolver cannot place yet, as before a node's first catalog.
//! - **Refuses:** with 503 if that takes over 30 seconds.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::Either;
use slimgate_model::{
    Catalog, FunctionCall, Refusal, Request, Response, Tags, Target, Visibility, headers, host_name,
};
use tower::{Layer, Service};

use crate::route_table::is_word;
use crate::{Inner, Waiting, take_ready};

/// Knows what a request is for.
pub trait Resolver: Clone + Send + Sync + 'static {
    /// The request's target, or `None` if it cannot be known before [`settled`](Self::settled).
    fn resolve(&self, request: &Request) -> Option<Target>;

    /// Waits, for a bounded time, until every request can be resolved.
    fn settled(&self) -> impl Future<Output = Result<(), Refusal>> + Send {
        async { Ok(()) }
    }
}

/// Sends every request to one target, as when the layers front a single application.
impl Resolver for Target {
    fn resolve(&self, _: &Request) -> Option<Target> {
        Some(self.clone())
    }
}

/// Resolves `/function/{name}`, `/async-function/{name}` and `/publish-event/{event}` in a catalog.
/// Every other path is a route. On a host that a function claims, every path is that function's.
#[derive(Clone, Debug)]
pub struct ByPath {
    /// Where names are looked up.
    pub catalog: Catalog,
    /// Routes are public, except under these prefixes, which match in any case.
    pub private_prefixes: Arc<[&'static str]>,
}

impl Resolver for ByPath {
    fn resolve(&self, request: &Request) -> Option<Target> {
        let path = request.uri().path();
        if !self.catalog.is_complete() && may_be_hosted(request) {
            None
        } else if let Some(function) = self.catalog.of_host(request) {
            Some(Target::Function(FunctionCall {
                function,
                prefix_len: 0,
            }))
        } else if let Some(named) = name_after(path, "/function/") {
            self.call(named, Target::Function)
        } else if let Some(named) = name_after(path, "/async-function/") {
            self.call(named, Target::Async)
        } else if let Some((_, prefix_len)) = name_after(path, "/publish-event/") {
            (self.catalog.is_complete()).then_some(Target::Event { prefix_len })
        } else {
            let mut private = self.private_prefixes.iter();
            Some(match private.any(|it| strip_word(path, it).is_some()) {
                true => Target::Route(Visibility::Private),
                false => Target::Route(Visibility::Public),
            })
        }
    }

    async fn settled(&self) -> Result<(), Refusal> {
        self.catalog.complete().await
    }
}

impl ByPath {
    fn call(
        &self,
        (name, prefix_len): (&str, usize),
        target: impl FnOnce(FunctionCall) -> Target,
    ) -> Option<Target> {
        // Read before the look-up: a function that is added in between must not be missed.
        let is_complete = self.catalog.is_complete();
        match self.catalog.get(name) {
            Some(function) => Some(target(FunctionCall {
                function,
                prefix_len,
            })),
            None => is_complete.then_some(Target::Route(Visibility::Public)),
        }
    }
}

/// Whether a function that is not listed yet could claim the request. A probe cannot wait for that.
fn may_be_hosted(request: &Request) -> bool {
    headers::host(request).and_then(host_name).is_some()
        && !matches!(request.uri().path(), "/health" | "/ready" | "/serving")
}

/// The segment that follows `word`, and where in `path` it ends.
fn name_after<'a>(path: &'a str, word: &str) -> Option<(&'a str, usize)> {
    let rest = strip_word(path, word)?;
    let name = &rest[..rest.bytes().position(|it| it == b'/').unwrap_or(rest.len())];
    Some((name, word.len() + name.len()))
}

pub(crate) fn strip_word<'a>(path: &'a str, word: &str) -> Option<&'a str> {
    let (start, rest) = path.split_at_checked(word.len())?;
    is_word(start.as_bytes(), word.as_bytes()).then_some(rest)
}

/// Builds [`Resolve`].
#[derive(Clone, Debug)]
pub struct ResolveLayer<R>(pub R);

impl<R: Clone, S> Layer<S> for ResolveLayer<R> {
    type Service = Resolve<R, S>;

    fn layer(&self, inner: S) -> Resolve<R, S> {
        let resolver = self.0.clone();
        Resolve { resolver, inner }
    }
}

/// The service that [`ResolveLayer`] builds.
#[derive(Clone, Debug)]
pub struct Resolve<R, S> {
    resolver: R,
    inner: S,
}

impl<R: Resolver, S: Inner> Service<Request> for Resolve<R, S> {
    type Response = Response;
    type Error = Refusal;
    type Future = Either<S::Future, Waiting>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        if let Some(target) = self.resolver.resolve(&request) {
            Tags::of_mut(&mut request).target = Some(target);
            return Either::Left(self.inner.call(request));
        }
        let (resolver, mut inner) = (self.resolver.clone(), take_ready(&mut self.inner));
        Either::Right(Box::pin(async move {
            resolver.settled().await?;
            let target = resolver.resolve(&request).ok_or_else(Refusal::not_found)?;
            Tags::of_mut(&mut request).target = Some(target);
            inner.call(request).await
        }))
    }
}

//! Holds a call that would be refused, while its address may turn out to be a trusted pod's.
//!
//! A pod can call before its orchestrator has reported its address.
//!
//! - **Reads:** the [`Caller`] and the [`Target`], and only while a trusted pod has no address.
//! - **Holds:** an unknown address's request for something private, for up to 2 seconds. One for an
//!   unknown name is held too, so that the time does not tell the two apart.
//! - **Changes:** the caller, if its address has become trusted by then.

use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::Either;
use http::header::AUTHORIZATION;
use slimgate_model::{
    Caller, Function, Refusal, Relay, Request, Response, Standing, Tags, Target, Visibility,
};
use tower::{Layer, Service};

use super::CallerLayer;
use crate::auth::Auth;
use crate::{Inner, Waiting, take_ready};

const PATIENCE: Duration = Duration::from_secs(2);
/// The routes whose second segment names a function.
const NAMING_ROUTES: [&str; 4] = [
    "function",
    "async-function",
    "status-function",
    "wake-function",
];

/// Builds [`Newcomer`]. It goes below the caller and grant layers, and above the visibility layer.
#[derive(Clone)]
pub struct NewcomerLayer {
    /// The layer that has identified the caller.
    pub caller: CallerLayer,
    /// Its rules may let internal callers pass without a token.
    pub auth: Auth,
}

impl<S> Layer<S> for NewcomerLayer {
    type Service = Newcomer<S>;

    fn layer(&self, inner: S) -> Newcomer<S> {
        let layer = self.clone();
        Newcomer { layer, inner }
    }
}

/// The service that [`NewcomerLayer`] builds.
#[derive(Clone)]
pub struct Newcomer<S> {
    layer: NewcomerLayer,
    inner: S,
}

impl<S: Inner> Service<Request> for Newcomer<S> {
    type Response = Response;
    type Error = Refusal;
    type Future = Either<S::Future, Waiting>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        if !(self.layer.caller.catalog.expects_trusted() && self.layer.holds(&request)) {
            return Either::Left(self.inner.call(request));
        }
        let (layer, mut inner) = (self.layer.caller.clone(), take_ready(&mut self.inner));
        Either::Right(Box::pin(async move {
            let (mut caller, peer) = (*Caller::of(&request), Tags::of(&request).peer);
            let _ = tokio::time::timeout(PATIENCE, layer.catalog.learn_of(caller.address)).await;
            if peer.is_some_and(|peer| layer.by_address(peer, request.headers()).is_internal()) {
                caller.outside_because = layer.foreign_page(&request, &caller);
                Tags::of_mut(&mut request).caller = Some(caller);
            }
            inner.call(request).await
        }))
    }
}

fn is_job_route(word: &str) -> bool {
    word.eq_ignore_ascii_case("job") || word.eq_ignore_ascii_case("job-schedules")
}

impl NewcomerLayer {
    #[cold]
    fn holds(&self, request: &Request) -> bool {
        let (tags, catalog, path) = (
            Tags::of(request),
            &self.caller.catalog,
            request.uri().path(),
        );
        if tags.caller().is_internal()
            || tags.peer.is_none_or(|it| it.relay != Relay::None)
            || catalog
                .standing(tags.caller().address)
                .is_some_and(|it| it != Standing::Trusted)
        {
            return false;
        }
        let is_private = |it: &Function| it.workload().spec.visibility == Visibility::Private;
        let mut segments = path.split('/').skip(1);
        let (route, name) = (segments.next().unwrap_or_default(), segments.next());
        match &tags.target {
            Some(Target::Function(call) | Target::Async(call)) => {
                let (_, path) = call.split(request.uri());
                let rule = self.auth.rule(&call.function);
                call.function.workload().spec.visibility_of(path) == Visibility::Private
                    || (rule.is_some_and(|it| it.allows_internal && !it.is_public(path))
                        && !request.headers().contains_key(AUTHORIZATION))
            }
            Some(Target::Event { .. }) => {
                let is_open = |function: &Function| {
                    let spec = &function.workload().spec;
                    let mut taken = spec
                        .subscriptions
                        .iter()
                        .filter(|it| Some(&*it.event) == name);
                    taken.any(|it| it.visibility.unwrap_or(spec.visibility) == Visibility::Public)
                };
                catalog.select(is_open).is_empty()
            }
            Some(Target::Route(Visibility::Public)) if is_job_route(route) => {
                // Of a public job too, only an internal caller may read logs.
                segments.nth(1).is_some()
                    || name.is_some_and(|it| !catalog.jobs().resolve(it).is_open_to(false))
            }
            Some(Target::Route(Visibility::Public)) => {
                NAMING_ROUTES
                    .iter()
                    .any(|it| it.eq_ignore_ascii_case(route))
                    && name
                        .and_then(|it| catalog.get(it))
                        .is_none_or(|it| is_private(&it))
            }
            Some(Target::Route(Visibility::Private)) | None => true,
        }
    }
}

//! Reads the body of a POST before the 404 that hides a function.

use std::task::{Context, Poll};

use futures_util::future::Either;
use http::Method;
use slimgate_model::{Budget, Cause, FunctionCall, Refusal, Request, Response};
use tower::{Layer, Service};

use super::MAX_BODY_BYTES;
use crate::{Check, Inner, Waiting};

/// Builds [`Hiding`]. [`McpMetaLayer::hiding`](super::McpMetaLayer::hiding) gives one.
#[derive(Clone, Debug)]
pub struct HidingLayer<C> {
    pub(super) budget: Budget,
    pub(super) check: C,
}

impl<C: Clone, S> Layer<S> for HidingLayer<C> {
    type Service = Hiding<C, S>;

    fn layer(&self, inner: S) -> Hiding<C, S> {
        let layer = self.clone();
        Hiding { layer, inner }
    }
}

/// The service that [`HidingLayer`] builds.
#[derive(Clone, Debug)]
pub struct Hiding<C, S> {
    layer: HidingLayer<C>,
    inner: S,
}

impl<C: Check, S: Inner> Service<Request> for Hiding<C, S> {
    type Response = Response;
    type Error = Refusal;
    type Future = Either<S::Future, Waiting>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        match self.layer.check.check(&mut request) {
            Ok(()) => Either::Left(self.inner.call(request)),
            Err(refusal) => Either::Right(refuse(self.layer.budget.clone(), request, refusal)),
        }
    }
}

#[cold]
fn refuse(budget: Budget, request: Request, refusal: Refusal) -> Waiting {
    let is_hidden = refusal.cause() == Cause::NotFound && FunctionCall::of(&request).is_some();
    Box::pin(async move {
        if is_hidden && request.method() == Method::POST {
            drop(
                budget
                    .read(request.into_body(), MAX_BODY_BYTES as u32)
                    .await,
            );
        }
        Err(refusal)
    })
}

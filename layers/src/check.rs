//! The shape of every layer that decides at once.

use std::future::{Ready, ready};
use std::task::{Context, Poll};

use futures_util::future::Either;
use slimgate_model::{Outcome, Refusal, Request, Response};
use tower::Service;

use crate::Inner;

/// A decision on a request that needs no waiting.
pub trait Check {
    /// Lets the request pass, perhaps changed, or refuses it.
    fn check(&self, request: &mut Request) -> Result<(), Refusal>;
}

/// Calls the inner service for the requests that a [`Check`] lets pass.
#[derive(Clone, Debug)]
pub struct Checked<C, S> {
    check: C,
    inner: S,
}

impl<C, S> Checked<C, S> {
    /// Puts `check` in front of `inner`.
    pub fn new(check: C, inner: S) -> Self {
        Self { check, inner }
    }
}

impl<C: Check, S: Inner> Service<Request> for Checked<C, S> {
    type Response = Response;
    type Error = Refusal;
    type Future = Either<S::Future, Ready<Outcome>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        match self.check.check(&mut request) {
            Ok(()) => Either::Left(self.inner.call(request)),
            Err(refusal) => Either::Right(ready(Err(refusal))),
        }
    }
}

/// Makes a [`Check`] a layer, and names the service that it builds.
macro_rules! check_layer {
    ($layer:ident builds $service:ident) => {
        #[doc = concat!("The service that [`", stringify!($layer), "`] builds.")]
        pub type $service<S> = $crate::Checked<$layer, S>;

        impl<S> tower::Layer<S> for $layer {
            type Service = $service<S>;

            fn layer(&self, inner: S) -> $service<S> {
                $crate::Checked::new(self.clone(), inner)
            }
        }
    };
}
pub(crate) use check_layer;

//! Joins the layers to an application that has body and error types of its own.
//!
//! At the top of a stack, [`Body::new`] wraps the server's bodies. [`App`] is the other end.

use std::convert::Infallible;
use std::error::Error;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::Map;
use slimgate_model::{Body, Outcome, Refusal, Request, Response};
use tower::Service;

/// An axum router, or a service like one, as the innermost service of a stack.
///
/// A handler may return a [`Refusal`]. It then travels up the stack as any layer's would.
#[derive(Clone, Debug)]
pub struct App<S>(pub S);

type Answer<B> = Result<http::Response<B>, Infallible>;

impl<S, B> Service<Request> for App<S>
where
    S: Service<Request, Response = http::Response<B>, Error = Infallible>,
    B: http_body::Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    type Response = Response;
    type Error = Refusal;
    type Future = Map<S::Future, fn(Answer<B>) -> Outcome>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.0.poll_ready(cx).map_err(|never| match never {})
    }

    fn call(&mut self, request: Request) -> Self::Future {
        self.0.call(request).map(|Ok(mut response)| {
            match response.extensions_mut().remove::<Refusal>() {
                Some(refusal) => Err(match response.headers_mut().remove(http::header::ALLOW) {
                    Some(methods) => refusal.with_header(http::header::ALLOW, methods),
                    None => refusal,
                }),
                None => Ok(response.map(Body::new)),
            }
        })
    }
}

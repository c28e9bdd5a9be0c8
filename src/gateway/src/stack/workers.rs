//! The two places where the stack treats WebSocket workers differently from other replicas.

use std::task::{Context, Poll};

use slimgate_layers::body_limit::BodyLimitLayer;
use slimgate_layers::{Check, Waiting, observe};
use slimgate_model::{FunctionCall, Refusal, Request, Response, Tags};
use slimgate_proxy::Proxy;
use slimgate_workers::Workers;
use tower::Service;

use crate::status;

/// Refuses an async call that its worker could never be sent, before a 202 promises that it runs.
#[derive(Clone)]
pub(super) struct FitsWorker(pub(super) &'static Workers);

impl Check for FitsWorker {
    fn check(&self, request: &mut Request) -> Result<(), Refusal> {
        match FunctionCall::async_of(request).is_some_and(|call| call.function.is_worker()) {
            true => BodyLimitLayer(self.0.body_room(request)).check(request),
            false => Ok(()),
        }
    }
}

/// The bottom of the stack: the proxy, or a worker's socket.
#[derive(Clone)]
pub(super) struct Transport {
    pub(super) proxy: Proxy,
    pub(super) workers: &'static Workers,
}

impl Service<Request> for Transport {
    type Response = Response;
    type Error = Refusal;
    type Future = Waiting;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.proxy.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Waiting {
        let tags = Tags::of(&request);
        let is_worker = tags.call().is_some_and(|call| call.function.is_worker());
        if tags.is_trailed {
            status::sending(&request);
        }
        let mut send = |request| match is_worker {
            true => self.workers.call(request),
            false => self.proxy.call(request),
        };
        match tags.span.is_on() {
            true => observe::upstream(request, send),
            false => send(request),
        }
    }
}

//! Copies keys of an MCP call's `params._meta` to request headers.
//!
//! - **Reads:** the whole body of a POST to a function's `SlimGate/Mcp` path. Other requests pass
//!   untouched, and so does a body that is not one JSON-RPC message.
//! - **Changes:** sets the headers of the [`Mapping`]. The body stays as it came.
//! - **Refuses:** a value that cannot be a header or JSON nested too deep (400), a body that is
//!   too slow (408) or too large (413), and any large one while the byte budget is spent (503).

mod mapping;

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::Either;
use http::Method;
use slimgate_model::{Budget, FunctionCall, Refusal, Request, Response, Tags};
use tower::{Layer, Service};

pub use self::mapping::{ForbiddenHeader, MAX_JSON_DEPTH, Mapping};
use crate::{Inner, Waiting, take_ready};

/// The largest MCP message.
pub const MAX_BODY_BYTES: usize = 16 << 20;
/// The most that all messages may hold in memory together.
pub const BUDGET_BYTES: usize = 64 << 20;

/// Builds [`McpMeta`]. All the services that it builds share one byte budget.
#[derive(Clone, Debug)]
pub struct McpMetaLayer {
    mapping: Arc<Mapping>,
    budget: Budget,
    defer: bool,
}

impl McpMetaLayer {
    /// Applies `mapping`.
    pub fn new(mapping: Mapping) -> Self {
        Self {
            mapping: Arc::new(mapping),
            budget: Budget::new("MCP message", BUDGET_BYTES),
            defer: false,
        }
    }

    /// Leaves refusing to a visibility layer below, so that no error betrays a private function.
    #[must_use]
    pub fn refuse_after_visibility(mut self) -> Self {
        self.defer = true;
        self
    }

    async fn map(&self, request: &mut Request) -> Result<(), Refusal> {
        let body = std::mem::take(request.body_mut());
        let body = self.budget.read(body, MAX_BODY_BYTES as u32).await?;
        if let Some(message) = body.as_bytes() {
            self.mapping.apply(message, request.headers_mut())?;
        }
        *request.body_mut() = body;
        Ok(())
    }
}

impl<S> Layer<S> for McpMetaLayer {
    type Service = McpMeta<S>;

    fn layer(&self, inner: S) -> McpMeta<S> {
        let layer = self.clone();
        McpMeta { layer, inner }
    }
}

/// The service that [`McpMetaLayer`] builds.
#[derive(Clone, Debug)]
pub struct McpMeta<S> {
    layer: McpMetaLayer,
    inner: S,
}

impl<S: Inner> Service<Request> for McpMeta<S> {
    type Response = Response;
    type Error = Refusal;
    type Future = Either<S::Future, Waiting>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        if !is_mcp_message(&request) {
            return Either::Left(self.inner.call(request));
        }
        let (layer, mut inner) = (self.layer.clone(), take_ready(&mut self.inner));
        Either::Right(Box::pin(async move {
            match layer.map(&mut request).await {
                Ok(()) => {}
                Err(refusal) if layer.defer => {
                    Tags::of_mut(&mut request).deferred = Some(Box::new(refusal));
                }
                Err(refusal) => return Err(refusal),
            }
            inner.call(request).await
        }))
    }
}

fn is_mcp_message(request: &Request) -> bool {
    request.method() == Method::POST
        && FunctionCall::of(request).is_some_and(|call| {
            let workload = call.function.workload();
            workload.spec.mcp_path.as_ref().is_some_and(|mcp_path| {
                let (_, path) = call.split(request.uri());
                (path.trim_end_matches('/')).eq_ignore_ascii_case(mcp_path.trim_end_matches('/'))
            })
        })
}

//! Copies keys of an MCP call's `params._meta` to request headers.
//!
//! - **Reads:** the whole body of a POST to a function's `SlimGate/Mcp` path, or to a route under
//!   `/mcp`. A body that is not one JSON-RPC message passes untouched. It also reads a POST to an
//!   unknown function, which could otherwise be told from a private one by its quicker 404.
//! - **Changes:** sets the headers of the [`Mapping`]. The body stays as it came.
//! - **Refuses:** a value that cannot be a header or JSON nested too deep (400), a body that is
//!   too slow (408) or too large (413), and any large one while the byte budget is spent (503).
//!   With 403, a message that would get round the function's `SlimGate/McpTools`.

mod hiding;
mod mapping;

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::Either;
use http::Method;
use slimgate_model::{Budget, Cause, Function, Refusal, Request, Response, Tags, Target, path};
use tower::{Layer, Service};

pub use self::hiding::{Hiding, HidingLayer};
pub use self::mapping::{ForbiddenHeader, MAX_JSON_DEPTH, Mapping};
use crate::resolve::strip_word;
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

    /// A layer that checks `visibility`. Its 404 for a POST comes when an unknown function's
    /// would: after the body, which may have held the token that opens the function.
    pub fn hiding<C>(&self, visibility: C) -> HidingLayer<C> {
        HidingLayer {
            budget: self.budget.clone(),
            check: visibility,
        }
    }

    async fn handle(&self, kind: Kind, request: &mut Request) -> Result<(), Refusal> {
        if let Kind::Bypass(refusal) = kind {
            return Err(refusal);
        }
        let body = std::mem::take(request.body_mut());
        let body = self.budget.read(body, MAX_BODY_BYTES as u32).await;
        if let Kind::Message = kind {
            let body = body?;
            if let Some(message) = body.as_bytes() {
                self.mapping.apply(message, request.headers_mut())?;
            }
            *request.body_mut() = body;
        }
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
        let Some(kind) = Kind::of(&request) else {
            return Either::Left(self.inner.call(request));
        };
        let (layer, mut inner) = (self.layer.clone(), take_ready(&mut self.inner));
        Either::Right(Box::pin(async move {
            match layer.handle(kind, &mut request).await {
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

/// What a request is to this layer.
enum Kind {
    Message,
    ForUnknownFunction,
    /// A message for a function whose tools are filtered only at `/mcp/{function}`.
    Bypass(Refusal),
}

impl Kind {
    fn of(request: &Request) -> Option<Self> {
        if request.method() != Method::POST {
            return None;
        }
        let path = request.uri().path();
        let (call, is_sync) = match Tags::of(request).target.as_ref()? {
            Target::Function(call) => (call, true),
            Target::Async(call) => (call, false),
            Target::Route(_) if name_under(path, "/mcp").is_some() => return Some(Self::Message),
            Target::Route(_) => {
                return strip_word(path, "/function/").map(|_| Self::ForUnknownFunction);
            }
            Target::Event { .. } => return None,
        };
        let spec = &call.function.workload().spec;
        let mcp_path = spec.mcp_path.as_ref()?.trim_end_matches('/');
        let (_, path) = call.split(request.uri());
        if let Err(refusal) = guard_tools(&call.function, path) {
            return Some(Self::Bypass(refusal));
        }
        (is_sync && path.trim_end_matches('/').eq_ignore_ascii_case(mcp_path))
            .then_some(Self::Message)
    }
}

/// Whether some server would take `path` for `mcp_path`, or for a path that is mounted under it.
fn may_reach(path: &str, mcp_path: &str) -> bool {
    let (Some(path), Some(mcp_path)) = (path::normalised(path), path::normalised(mcp_path)) else {
        return true;
    };
    let (path, mcp_path) = (
        String::from_utf8_lossy(&path),
        String::from_utf8_lossy(&mcp_path),
    );
    strip_word(&path, mcp_path.trim_end_matches('/'))
        .is_some_and(|it| it.is_empty() || it.starts_with('/'))
}

/// Refuses a message to `path` of `function` that would get round its `SlimGate/McpTools`.
pub fn guard_tools(function: &Function, path: &str) -> Result<(), Refusal> {
    let spec = &function.workload().spec;
    if spec.tool_rules.is_empty() || !spec.mcp_path.iter().any(|it| may_reach(path, it)) {
        return Ok(());
    }
    let name = function.name();
    let detail = format!("{name} has SlimGate/McpTools, so its tools are only at /mcp/{name}.");
    Err(Refusal::new(Cause::NotAllowed, detail))
}

/// Matches `{route}` and `{route}/{name}`, with the route in any case and one slash after either.
pub fn name_under<'a>(path: &'a str, route: &str) -> Option<Option<&'a str>> {
    let rest = strip_word(path, route)?;
    match rest.strip_suffix('/').unwrap_or(rest) {
        "" => Some(None),
        rest => (rest.strip_prefix('/').filter(|it| !it.contains('/'))).map(Some),
    }
}

//! What stands behind an MCP endpoint, and the ways to reach it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Uri};
use slimgate_model::trace::Span;
use slimgate_model::{
    Function, FunctionCall, FunctionName, Outcome, Request, Tags, Target, ToolRules, Visibility,
};

/// Proves that the caller holds the key that its token is bound to.
pub static DPOP: HeaderName = HeaderName::from_static("dpop");

/// A boxed service, for use on any thread. Dropping its future ends the call.
#[derive(Clone)]
pub struct Sender(Arc<dyn Fn(Request) -> BoxFuture<'static, Outcome> + Send + Sync>);

impl Sender {
    /// Boxes `send`.
    pub fn new(
        send: impl Fn(Request) -> BoxFuture<'static, Outcome> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(send))
    }

    /// Resolves when the head of the answer has come.
    pub fn send(&self, request: Request) -> BoxFuture<'static, Outcome> {
        (self.0)(request)
    }
}

/// The two ways out of an MCP endpoint.
#[derive(Clone)]
pub struct Upstreams {
    /// The stack from its checks of the caller down: visibility, tokens, rate limit, wake, proxy.
    pub admit: Sender,
    /// An HTTP client for absolute URLs. It verifies TLS, follows no redirect, and bounds only the
    /// time to connect.
    pub outside: Sender,
}

impl Upstreams {
    /// Calls `function` for the caller of `asker`, as if it had sent `request` itself. The URI is
    /// made by [`function_uri`].
    pub fn call_function(
        &self,
        function: &Arc<Function>,
        asker: &Parts,
        span: &Span,
        mut request: Request,
    ) -> BoxFuture<'static, Outcome> {
        let mut tags = Tags::within(&asker.extensions).clone();
        (tags.target, tags.span) = (Some(function_target(function)), span.clone());
        request.extensions_mut().insert(tags);
        self.admit.send(request)
    }
}

/// What a function is told as `X-Forwarded-Prefix`, so that the links that it writes work.
pub(crate) const FUNCTION_PREFIX: &str = "/function/";

/// The target of a request whose URI [`function_uri`] made.
pub(crate) fn function_target(function: &Arc<Function>) -> Target {
    Target::Function(FunctionCall {
        function: function.clone(),
        prefix_len: FUNCTION_PREFIX.len() + function.name().as_str().len(),
    })
}

/// The URI for [`Upstreams::call_function`]. The parts are joined to the function's path and query.
pub fn function_uri(function: &Function, parts: &[&str]) -> Option<Uri> {
    let name = function.name().as_str();
    let length = parts.iter().map(|it| it.len()).sum::<usize>();
    let mut uri = String::with_capacity(FUNCTION_PREFIX.len() + name.len() + length);
    uri.extend([FUNCTION_PREFIX, name].iter().chain(parts).copied());
    uri.try_into().ok()
}

/// An API or an MCP server that the settings name. It has no `Debug`, because it holds secrets.
#[derive(Clone, PartialEq)]
pub struct Remote {
    /// It is served at `/mcp/{name}`.
    pub name: FunctionName,
    /// A server's endpoint, or an API's document.
    pub url: url::Url,
    /// Its own credentials, sent with every request.
    pub headers: HeaderMap,
    /// Whether it asks for the caller's token.
    pub passes_token: bool,
    /// Who may use it.
    pub visibility: Visibility,
    /// Which of its tools they may use.
    pub tool_rules: ToolRules,
}

impl Remote {
    /// Takes the caller's credentials out of `headers`, unless it asks for them, and adds its own.
    pub fn authorize(&self, headers: &mut HeaderMap) {
        headers.remove(http::header::COOKIE);
        self.sign(headers);
    }

    /// The same for a request whose cookies are not the caller's, but a tool's arguments.
    pub(crate) fn sign(&self, headers: &mut HeaderMap) {
        if !self.passes_token {
            headers.remove(AUTHORIZATION);
            headers.remove(&DPOP);
        }
        for (name, value) in &self.headers {
            // The caller's token goes before a token of its own, which is for callers with none.
            if !(name == AUTHORIZATION && headers.contains_key(AUTHORIZATION)) {
                headers.insert(name, value.clone());
            }
        }
    }
}

/// Something that speaks MCP itself.
#[derive(Clone)]
pub enum Server {
    /// A function with `SlimGate/Mcp`.
    Function(Arc<Function>),
    /// A server that the settings name.
    Remote(Arc<Remote>),
}

impl Server {
    /// It is served at `/mcp/{name}`.
    pub fn name(&self) -> &FunctionName {
        match self {
            Self::Function(function) => function.name(),
            Self::Remote(remote) => &remote.name,
        }
    }
}

/// `SlimGate/McpTools`, for one caller.
#[derive(Clone, Debug, Default)]
pub struct ToolFilter {
    /// The function's or the remote's rules.
    pub rules: ToolRules,
    /// Those of the rules' scopes that the caller has.
    pub scopes: Vec<String>,
}

impl ToolFilter {
    /// Whether it hides nothing, so that a list can pass unread.
    pub fn is_open(&self) -> bool {
        self.rules.is_empty()
    }

    /// Whether the caller may list and call `tool`.
    pub fn allows(&self, tool: &str) -> bool {
        let is_granted = |scope: &&str| self.scopes.iter().any(|it| it == scope);
        (self.rules.scopes_for(tool)).is_some_and(|needed| needed.iter().all(is_granted))
    }
}

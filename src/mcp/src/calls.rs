//! Carries out a call of an OpenAPI tool.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, HOST, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, StatusCode};
use serde_json::value::RawValue;
use slimgate_layers::reply;
use slimgate_model::headers::{self, X_REQUEST_ID};
use slimgate_model::trace::Span;
use slimgate_model::{Budget, Cause, Function, Outcome, Refusal, Tags};
use tokio::sync::Semaphore;
use url::{Position, Url};

use crate::guard::is_same_origin;
use crate::metrics::Metrics;
use crate::openapi::ToolResult;
use crate::toolbox::{Toolbox, base_path};
use crate::upstream::{DPOP, Sender, Upstreams, function_uri};
use crate::{Guard, OutsideApi, fetch};

/// The largest answer of an API, and the most that all of them may hold in memory.
const MAX_ANSWER_BYTES: usize = 32 << 20;
const ANSWERS_BYTES: usize = 256 << 20;
/// The stack bounds the calls to functions. This bounds the others.
const MAX_OUTSIDE_CALLS: usize = 4096;
/// The `function` label of every call that a query names. No function can be named so.
const BY_QUERY: &str = "(openapi_url)";

/// Where a tool's request goes.
pub(crate) enum Destination {
    Function(Arc<Function>),
    Named(Arc<OutsideApi>),
    /// A document that the caller chose, and perhaps a base URL.
    Chosen {
        base: Option<Url>,
        passes_token: bool,
    },
}

pub(crate) struct Calls {
    pub(crate) upstreams: Upstreams,
    /// The client that checks where a name leads.
    pub(crate) guarded: Sender,
    pub(crate) guard: Guard,
    pub(crate) metrics: Metrics,
    /// The headers that `_meta` can set.
    mapped: Vec<HeaderName>,
    answers: Budget,
    outside_calls: Semaphore,
}

/// An API's failure is a result. Only a refusal that asks for another token is an error.
type Called = Result<ToolResult, Refusal>;

impl Calls {
    pub(crate) fn new(
        upstreams: Upstreams,
        guarded: Sender,
        guard: Guard,
        mapped: Vec<HeaderName>,
    ) -> prometheus::Result<Self> {
        Ok(Self {
            upstreams,
            guarded,
            guard,
            metrics: Metrics::new()?,
            mapped,
            answers: Budget::new("tool result", ANSWERS_BYTES),
            outside_calls: Semaphore::new(MAX_OUTSIDE_CALLS),
        })
    }

    /// Starts the call of the tool at `index`. Dropping it ends it.
    pub(crate) fn start(
        &'static self,
        (toolbox, index): (Arc<Toolbox>, usize),
        destination: &Destination,
        asker: &Parts,
        arguments: Option<&RawValue>,
    ) -> Call {
        let tool = &toolbox.api.tools()[index];
        let meter = toolbox.meters[index].get_or_init(|| {
            let function = match destination {
                Destination::Function(function) => function.name().as_str(),
                Destination::Named(api) => api.remote.name.as_str(),
                Destination::Chosen { .. } => BY_QUERY,
            };
            self.metrics.meter(function, tool.bare_name())
        });
        let tags = tags(asker);
        let (mut tally, peer) = (
            meter.begin(&tags.span, tool.bare_name()),
            tags.caller().peer,
        );
        let sent = (tool.request_from_json(arguments.map_or("null", RawValue::get)))
            .map_err(|error| Refusal::new(Cause::BadRequest, error.to_string()))
            .and_then(|request| {
                self.send(
                    request,
                    &toolbox.bases[index],
                    destination,
                    asker,
                    &tally.span,
                )
            });
        let is_sent = sent.is_ok();
        let call = async move {
            let answered = async {
                let mut response = sent?.await?;
                let body = fetch::whole(&mut response, &self.answers, MAX_ANSWER_BYTES).await?;
                let tool = &toolbox.api.tools()[index];
                Ok(tool.result(response.status(), response.headers(), &body))
            };
            let called = (answered.await).or_else(|refusal| as_result(refusal, peer));
            tally.end(called.as_ref().map_or(true, ToolResult::is_error));
            called
        };
        Call {
            running: Some(call.boxed()),
            is_sent,
            outlives_caller: false,
        }
    }

    fn send(
        &'static self,
        mut request: http::Request<Bytes>,
        own_base: &Url,
        destination: &Destination,
        asker: &Parts,
        span: &Span,
    ) -> Result<BoxFuture<'static, Outcome>, Refusal> {
        let target = std::mem::take(request.uri_mut());
        let target = target.path_and_query().map_or("/", |it| it.as_str());
        // Whoever gets a token that makes its holder internal could use it.
        let (headers, has_grant) = (request.headers_mut(), tags(asker).has_grant);
        let (base, sender, guard) = match destination {
            Destination::Function(function) => {
                self.pass_on(asker, headers, true);
                describe_caller(asker, headers);
                let uri = function_uri(function, &[base_path(own_base), target]);
                *request.uri_mut() = uri.ok_or_else(too_long)?;
                let request = request.map(Into::into);
                return Ok((self.upstreams).call_function(function, asker, span, request));
            }
            Destination::Named(api) => {
                self.pass_on(asker, headers, !has_grant);
                api.remote.sign(headers);
                let base = api.base_url.as_ref().unwrap_or(own_base);
                (base, &self.upstreams.outside, None)
            }
            Destination::Chosen { base, passes_token } => {
                self.pass_on(asker, headers, *passes_token && !has_grant);
                (
                    base.as_ref().unwrap_or(own_base),
                    &self.guarded,
                    Some(&self.guard),
                )
            }
        };
        span.propagate(headers);
        let url = joined(base, target)?;
        if guard.is_some_and(|it| !it.allows(&url)) {
            return Err(not_allowed("The operation's URL"));
        }
        let open = self.outside_calls.try_acquire().map_err(|_| {
            Refusal::new(Cause::NodeBusy, "Too many calls to outside APIs are open.")
        })?;
        Ok(Box::pin(async move {
            let first = url.clone();
            let may_go =
                |it: &Url| guard.map_or(is_same_origin(it, &first), |guard| guard.allows(it));
            let mut response = fetch::follow(sender, url, request, may_go).await?;
            response.body_mut().hold(open);
            Ok(response)
        }))
    }

    /// Copies the caller's credentials and what `_meta` can set. Nothing else of its own goes on.
    pub(crate) fn credentials(&self, asker: &Parts, to: &mut HeaderMap, with_token: bool) {
        copy(asker, to, |name| {
            match name == AUTHORIZATION || name == DPOP {
                true => with_token,
                false => self.mapped.contains(name),
            }
        });
    }

    /// The same, and what ties the call to the caller's logs and trace.
    pub(crate) fn pass_on(&self, asker: &Parts, to: &mut HeaderMap, with_token: bool) {
        self.credentials(asker, to, with_token);
        copy(asker, to, |name| {
            name == X_REQUEST_ID || matches!(name.as_str(), "traceparent" | "tracestate")
        });
    }
}

/// The result for a call that got no answer. The error is a challenge, which must reach the client.
pub(crate) fn as_result(refusal: Refusal, peer: IpAddr) -> Called {
    let status = refusal.status();
    if (refusal.headers().iter()).any(|it| it.0 == WWW_AUTHENTICATE) {
        return Err(refusal);
    } else if status.is_server_error() || refusal.note().is_some() {
        reply::warn(peer, refusal.note().unwrap_or(refusal.detail()));
    }
    Ok(match status {
        StatusCode::BAD_REQUEST => ToolResult::error(refusal),
        _ => ToolResult::error(format_args!("{status}: {refusal}")),
    })
}

fn copy(asker: &Parts, to: &mut HeaderMap, is_wanted: impl Fn(&HeaderName) -> bool) {
    for name in asker.headers.keys().filter(|it| is_wanted(it)) {
        to.remove(name);
        for value in asker.headers.get_all(name) {
            to.append(name, value.clone());
        }
    }
}

/// What the proxy makes its forwarding headers of.
fn describe_caller(asker: &Parts, to: &mut HeaderMap) {
    copy(asker, to, |name| {
        name == HOST || headers::is_forwarding(name)
    });
    if let Some(Ok(host)) = asker.uri.authority().map(|it| it.as_str().try_into()) {
        to.insert(HOST, host);
    }
}

pub(crate) fn tags(asker: &Parts) -> &Tags {
    Tags::within(&asker.extensions)
}

fn joined(base: &Url, target: &str) -> Result<Url, Refusal> {
    if !matches!(base.scheme(), "http" | "https") {
        let detail = "The document names no http or https server, so the API needs a BaseUrl.";
        return Err(Refusal::new(Cause::BadGateway, detail));
    }
    let mut url = [base[..Position::AfterPath].trim_end_matches('/'), target].concat();
    if let Some(query) = base.query() {
        url.extend([if target.contains('?') { "&" } else { "?" }, query]);
    }
    url.parse().map_err(|_| too_long())
}

fn too_long() -> Refusal {
    Refusal::new(Cause::BadRequest, "The arguments are too long for a URL.")
}

/// The refusal of a URL that a caller chose. It repeats none, since a URL can hold a key.
pub(crate) fn not_allowed(what: &str) -> Refusal {
    let detail = format!("{what} is not under one of SlimGate__Mcp__AllowedTargets.");
    Refusal::new(Cause::NotAllowed, detail)
}

/// A call that has started.
pub(crate) struct Call {
    running: Option<BoxFuture<'static, Called>>,
    /// False if its arguments made no request.
    pub(crate) is_sent: bool,
    /// Before 2026-07-28, a connection that breaks does not cancel its request.
    pub(crate) outlives_caller: bool,
}

impl Future for Call {
    type Output = Called;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Called> {
        let running = self.running.as_mut().expect("it has not ended");
        let called = ready!(running.poll_unpin(cx));
        self.running = None;
        Poll::Ready(called)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some(running) = self.running.take().filter(|_| self.outlives_caller)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(running);
        }
    }
}

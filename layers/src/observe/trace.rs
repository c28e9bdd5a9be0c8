//! The span of a request that comes in, named as OpenTelemetry's HTTP conventions ask.

use std::convert::Infallible;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::Version;
use http::header::USER_AGENT;
use http::uri::Authority;
use slimgate_model::trace::{Record, SpanKind, Tracer};
use slimgate_model::{Cause, Request, Response, Tags, Target, headers};
use tower::{Layer, Service};

use super::exchange::{answered, set_method};
use crate::RouteTable;

/// Builds [`Trace`]. Leave it out of a stack whose tracer is off.
#[derive(Clone)]
pub struct TraceLayer {
    /// Starts the spans.
    pub tracer: Tracer,
    /// Names them.
    pub routes: RouteTable,
}

impl<S> Layer<S> for TraceLayer {
    type Service = Trace<S>;

    fn layer(&self, inner: S) -> Trace<S> {
        let layer = self.clone();
        Trace { layer, inner }
    }
}

/// The service that [`TraceLayer`] builds. It goes above the reply layer, to see every status.
#[derive(Clone)]
pub struct Trace<S> {
    layer: TraceLayer,
    inner: S,
}

impl<S> Service<Request> for Trace<S>
where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send + 'static>,
{
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        let id = super::identify(&mut request);
        let span = self.layer.tracer.start(&request, SpanKind::Server, "");
        span.edit(|record| {
            let id = String::from_utf8_lossy(id.as_bytes());
            record.set("slimgate.request.id", &*id);
            self.layer.set_route(record, &request);
            set_origin(record, &request);
        });
        // Already here, so that a limit on a request's size counts the headers that it will have.
        span.propagate(request.headers_mut());
        Tags::of_mut(&mut request).span = span.clone();
        let answer = span.scope(self.inner.call(request));
        Box::pin(async move {
            let Ok(response) = answer.await;
            if let Some(cause) = response.extensions().get::<Cause>() {
                span.set("slimgate.refusal", cause.describe().1);
            }
            if response.status().is_server_error() {
                span.fail(response.status().as_str(), "");
            }
            Ok(answered(span, response))
        })
    }
}

impl TraceLayer {
    fn set_route(&self, record: &mut Record, request: &Request) {
        let (method, path) = (set_method(record, request), request.uri().path());
        let found = self.routes.find(path);
        let Some(template) = found.and_then(|at| self.routes.templates().nth(at)) else {
            record.name = method.into();
            return record.set("url.path", path);
        };
        record.name = format!("{method} {template}");
        record.set("http.route", template);
        record.set("http.route.template", template);
        // To know the id of a call, a value or a file is often all that it takes to read it.
        let mut wanted = template.split('/');
        let masked = path.split('/').map(|given| match wanted.next() {
            Some(id @ "{id}") => id,
            _ => given,
        });
        record.set("url.path", &*masked.collect::<Vec<_>>().join("/"));
    }
}

fn set_origin(record: &mut Record, request: &Request) {
    let peer = Tags::of(request).peer;
    let is_tls = peer.is_some_and(|it| it.is_tls);
    record.set("url.scheme", if is_tls { "https" } else { "http" });
    let version = match request.version() {
        Version::HTTP_2 => "2",
        Version::HTTP_10 => "1.0",
        _ => "1.1",
    };
    record.set("network.protocol.version", version);
    if let Some(peer) = peer {
        for key in ["client.address", "network.peer.address"] {
            record.set(key, format_args!("{}", peer.remote));
        }
    }
    if let Some(Ok(host)) = headers::host(request).map(Authority::try_from) {
        record.set("server.address", host.host());
        if let Some(port) = host.port_u16() {
            record.set("server.port", i64::from(port));
        }
    }
    if let Some(agent) = request.headers().get(USER_AGENT) {
        let agent = String::from_utf8_lossy(agent.as_bytes());
        record.set("user_agent.original", &*agent);
    }
}

/// Adds to a request's span what the resolve and caller layers have found out. Call it below them.
pub fn describe(request: &Request) {
    let tags = Tags::of(request);
    tags.span.edit(|record| {
        if let Some(caller) = &tags.caller {
            record.set("client.address", format_args!("{}", caller.address));
        }
        let (call, word) = match &tags.target {
            Some(Target::Function(call)) => (call, "function"),
            Some(Target::Async(call)) => (call, "async-function"),
            _ => return,
        };
        let (method, function) = (set_method(record, request), call.function.name());
        record.set("faas.invoked_name", function.as_str());
        // A function that has a host to itself has paths that only look like the gateway's.
        if call.prefix_len == 0 {
            record.name = format!("{method} {function}");
            record.set("url.path", request.uri().path());
            record.set("http.route", "/{*path}");
            record.set("http.route.template", "/{*path}");
        } else {
            let route = format!("/{word}/{function}/{{*path}}");
            record.name = format!("{method} {route}");
            record.set("http.route", &*route);
        }
    });
}

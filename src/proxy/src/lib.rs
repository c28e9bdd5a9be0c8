//! The service at the bottom of the stack: it carries one call to the replica that was chosen for
//! it, over pingora's connectors and client sessions. No other crate sees pingora.
//!
//! A request that cannot have had an effect comes back in its refusal, for the layers to try again.

mod bare;
mod connect;
mod head;
mod http1;
mod http2;
mod pool;
mod ramp;
mod read;
mod tunnel;
mod upload;

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Method;
use http::header::CONTENT_TYPE;
use http_body::Body as _;
use slimgate_model::{
    Caller, Cause, FunctionSpec, Outcome, Protocol, Refusal, Replica, Request, Response, Tags, path,
};

/// Sends a request to the replica in its [`Tags`].
///
/// The body of a 101 response has no bytes: it runs the tunnel, and ends when the tunnel does. So
/// the server must send such a response without it, and poll it elsewhere.
#[derive(Clone, Copy, Debug)]
pub struct Proxy {
    /// Whether the certificate of an `https` function is checked.
    pub verify_tls: bool,
}

impl tower::Service<Request> for Proxy {
    type Response = Response;
    type Error = Refusal;
    type Future = BoxFuture<'static, Outcome>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        match self.plan(&mut request) {
            Ok((hop, Version::Http1)) => Box::pin(http1::call(hop, request)),
            Ok((hop, Version::Http2)) => Box::pin(http2::call(hop, request)),
            Err(refusal) => Box::pin(std::future::ready(Err(refusal))),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Version {
    Http1,
    Http2,
}

/// Where one attempt goes, and on what terms.
struct Hop {
    replica: Arc<Replica>,
    /// How much of the request's path the function does not see.
    prefix_len: usize,
    /// How long the function may be silent once it has the whole request.
    timeout: Duration,
    /// Whether the connection must end with this call.
    is_last: bool,
    verify_tls: bool,
}

impl Proxy {
    fn plan(self, request: &mut Request) -> Result<(Hop, Version), Refusal> {
        let replica = Tags::of_mut(request).replica.take();
        let tags = Tags::of(request);
        let (Some(replica), Some(call)) = (replica, tags.call()) else {
            return Err(Refusal::new(
                Cause::Internal,
                "No replica was chosen for the call.",
            ));
        };
        if request.method() == Method::CONNECT {
            return Err(Refusal::new(
                Cause::MethodNotAllowed,
                "CONNECT is not proxied.",
            ));
        }
        let (_, path) = call.split(request.uri());
        if !replica.endpoint().base_path().is_empty() && path::normalised(path).is_none() {
            let detail = "The path has a dot segment or a hidden slash, which could leave the \
                          function's base path.";
            return Err(Refusal::new(Cause::BadRequest, detail));
        }
        let workload = call.function.workload();
        let version = match workload.spec.protocol {
            Protocol::Auto if is_grpc(request) => Version::Http2,
            Protocol::Http2 if !tunnel::is_asked(request) => Version::Http2,
            _ => Version::Http1,
        };
        let hop = Hop {
            replica,
            prefix_len: call.prefix_len,
            timeout: (tags.errand.as_ref()).map_or(workload.spec.http_timeout, |it| it.timeout),
            is_last: !request.body().is_end_stream()
                && may_smuggle(request, tags.caller(), &workload.spec),
            verify_tls: self.verify_tls,
        };
        Ok((hop, version))
    }
}

/// A server that answers without reading a body takes that body for the next request, which the
/// gateway has not judged. That is likely where a body is unusual, and grave where paths are private.
fn may_smuggle(request: &Request, caller: &Caller, spec: &FunctionSpec) -> bool {
    !matches!(
        *request.method(),
        Method::POST | Method::PUT | Method::PATCH
    ) || !(spec.path_rules.is_empty() || caller.is_internal())
}

/// Whether the request is a gRPC call, which needs HTTP/2. gRPC-Web, whose type starts the same,
/// does not.
pub fn is_grpc<B>(request: &http::Request<B>) -> bool {
    request.version() == http::Version::HTTP_2
        && (request.headers().get(CONTENT_TYPE))
            .and_then(|it| it.as_bytes().strip_prefix(b"application/grpc"))
            .is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
}

impl Hop {
    /// The refusal for a replica that was sent the call and broke off.
    fn no_answer(&self, error: &pingora_core::Error) -> Refusal {
        // Not the error's own text, which quotes the bytes read.
        let (endpoint, kind) = (self.replica.endpoint(), error.etype().as_str());
        Refusal::new(
            Cause::NoAnswer,
            "The function closed the connection or broke the protocol.",
        )
        .with_note(format!("{endpoint} gave no valid answer: {kind}"))
    }

    fn timed_out(&self) -> Refusal {
        let (endpoint, seconds) = (self.replica.endpoint(), self.timeout.as_secs());
        Refusal::new(
            Cause::NoAnswer,
            format!("The function did not answer within {seconds} s."),
        )
        .with_note(format!(
            "{endpoint} did not answer within its HttpTimeout of {seconds} s"
        ))
    }
}

/// The error of a response body that the function did not finish. The caller's transfer breaks.
fn broken_body() -> Refusal {
    Refusal::new(
        Cause::NoAnswer,
        "The function broke off in the middle of its answer.",
    )
}

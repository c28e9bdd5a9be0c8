//! Why the gateway itself answers a request with an error.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum_core::response::IntoResponse;
use http::header::RETRY_AFTER;
use http::{HeaderName, HeaderValue, StatusCode};
use parking_lot::Mutex;

use crate::Request;

/// The kind of a [`Refusal`], which decides its status and title.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The request came without TLS. `Location` says where to send it instead.
    HttpsOnly,
    /// The request cannot be understood.
    BadRequest,
    /// A bearer token is missing or is not valid.
    Unauthorized,
    /// The token is valid, but lacks a scope or a claim.
    Forbidden,
    /// A token cannot be checked, since its issuer's keys cannot be fetched.
    IssuerUnavailable,
    /// Calls come faster than the function's rate limit.
    RateLimited,
    /// There is no such thing, or the caller may not know of it.
    NotFound,
    /// A setting or an annotation rules the request out, whoever makes it.
    NotAllowed,
    /// The route needs the admin token, and the caller is internal only by its address.
    AdminOnly,
    /// The route exists, but not for this method.
    MethodNotAllowed,
    /// The caller took too long to send its body.
    SlowBody,
    /// A stored value does not allow the command. Nothing changed.
    CommandFailed,
    /// A restore needs an empty store.
    NotEmpty,
    /// An async call is not in a state that allows the request. Nothing changed.
    WrongState,
    /// An async call has ended without a result.
    Gone,
    /// A job's run has been removed, with its log.
    LogGone,
    /// The orchestrator did not do as it was asked.
    OrchestratorUnavailable,
    /// An `Idempotency-Key` was used before, for another request.
    KeyReused,
    /// The value is not as `If-Match` or `If-None-Match` requires. Nothing changed.
    PreconditionFailed,
    /// The body is over a limit.
    TooLarge,
    /// The `Range` is outside the file.
    BadRange,
    /// Too many writes are waiting for the store. Nothing was stored.
    StoreBusy,
    /// The store is at its quota, or its disk is full. Nothing was stored.
    StoreFull,
    /// The store cannot answer now.
    StoreUnavailable,
    /// The node is over its CPU limit.
    Overloaded,
    /// Too many calls are waiting for this function.
    FunctionBusy,
    /// Every WebSocket worker of the function is full. Nothing was sent.
    WorkersBusy,
    /// The node holds as much as it can.
    NodeBusy,
    /// No replica became ready in time.
    NotReady,
    /// No connection to a replica could be made. Nothing was sent.
    Unreachable,
    /// A replica was reached, but TLS failed, as with a bad certificate. Nothing was sent.
    Insecure,
    /// A replica was sent the call and gave no complete answer.
    NoAnswer,
    /// A document was answered with an error, or cannot be used.
    BadGateway,
    /// A query could not be evaluated.
    Evaluation,
    /// A fault in the gateway.
    Internal,
}

impl Cause {
    /// The HTTP status and the title of the problem document.
    pub fn describe(self) -> (StatusCode, &'static str) {
        use StatusCode as S;
        match self {
            Self::HttpsOnly => (S::PERMANENT_REDIRECT, "Use HTTPS"),
            Self::BadRequest => (S::BAD_REQUEST, "Bad request"),
            Self::Unauthorized => (S::UNAUTHORIZED, "Valid token needed"),
            Self::Forbidden => (S::FORBIDDEN, "Token does not allow this"),
            Self::IssuerUnavailable => (S::SERVICE_UNAVAILABLE, "Token issuer is unavailable"),
            Self::RateLimited => (S::TOO_MANY_REQUESTS, "Rate limit reached"),
            Self::NotFound => (S::NOT_FOUND, "Not found"),
            Self::NotAllowed => (S::FORBIDDEN, "Not allowed"),
            Self::AdminOnly => (S::FORBIDDEN, "Admin token needed"),
            Self::MethodNotAllowed => (S::METHOD_NOT_ALLOWED, "Method not allowed"),
            Self::SlowBody => (S::REQUEST_TIMEOUT, "Request timeout"),
            Self::CommandFailed => (S::CONFLICT, "Key/value command failed"),
            Self::NotEmpty => (S::CONFLICT, "SlimData is not empty"),
            Self::WrongState => (S::CONFLICT, "Call is in another state"),
            Self::Gone => (S::GONE, "Call has no result"),
            Self::LogGone => (S::GONE, "Run has no log"),
            Self::OrchestratorUnavailable => {
                (S::SERVICE_UNAVAILABLE, "Orchestrator is unavailable")
            }
            Self::KeyReused => (S::UNPROCESSABLE_ENTITY, "Idempotency key was reused"),
            Self::PreconditionFailed => (S::PRECONDITION_FAILED, "Precondition failed"),
            Self::TooLarge => (S::PAYLOAD_TOO_LARGE, "Payload too large"),
            Self::BadRange => (S::RANGE_NOT_SATISFIABLE, "Range not satisfiable"),
            Self::StoreBusy => (S::TOO_MANY_REQUESTS, "SlimData is busy"),
            Self::StoreFull => (S::INSUFFICIENT_STORAGE, "SlimData is full"),
            Self::StoreUnavailable => (S::SERVICE_UNAVAILABLE, "SlimData is unavailable"),
            Self::Overloaded => (S::TOO_MANY_REQUESTS, "Gateway is overloaded"),
            Self::FunctionBusy => (S::TOO_MANY_REQUESTS, "Function is busy"),
            Self::WorkersBusy => (S::SERVICE_UNAVAILABLE, "Function is busy"),
            Self::NodeBusy => (S::SERVICE_UNAVAILABLE, "Gateway is busy"),
            Self::NotReady => (S::SERVICE_UNAVAILABLE, "Function is not ready"),
            Self::Unreachable => (S::SERVICE_UNAVAILABLE, "Function is unreachable"),
            Self::Insecure => (S::SERVICE_UNAVAILABLE, "TLS to the function failed"),
            Self::NoAnswer => (S::SERVICE_UNAVAILABLE, "Function did not answer"),
            Self::BadGateway => (S::BAD_GATEWAY, "Bad gateway"),
            Self::Evaluation => (S::INTERNAL_SERVER_ERROR, "Evaluation error"),
            Self::Internal => (S::INTERNAL_SERVER_ERROR, "Internal error"),
        }
    }
}

/// The error of every layer. The reply layer turns it into an HTTP answer and a log line.
#[derive(Clone, Debug)]
pub struct Refusal(Box<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    cause: Cause,
    detail: Cow<'static, str>,
    note: Option<String>,
    headers: Vec<(HeaderName, HeaderValue)>,
    // Behind a lock because errors must be `Clone` and `Sync`, and a request is neither.
    unsent: Option<Arc<Mutex<Option<Request>>>>,
}

impl Refusal {
    /// A refusal whose `detail`, a sentence, is shown to the caller.
    pub fn new(cause: Cause, detail: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Inner {
            cause,
            detail: detail.into(),
            note: None,
            headers: Vec::new(),
            unsent: None,
        }))
    }

    /// The one 404 for what is unknown and for what is hidden, so that neither can be told apart.
    pub fn not_found() -> Self {
        Self::new(
            Cause::NotFound,
            "There is no such function, route or value for this caller.",
        )
    }

    /// The 413 for a body of over `limit` bytes.
    pub fn too_large(limit: u64) -> Self {
        Self::new(
            Cause::TooLarge,
            format!("Max allowed size is {limit} bytes."),
        )
    }

    /// Adds what only the operator may learn. It is logged as a warning and never sent.
    #[must_use]
    pub fn with_note(mut self, note: impl Into<String>) -> Self {
        self.0.note = Some(note.into());
        self
    }

    /// Tells the caller when to try again.
    #[must_use]
    pub fn with_retry_after(self, wait: Duration) -> Self {
        self.with_header(RETRY_AFTER, wait.as_secs().into())
    }

    /// Adds a header to the answer.
    #[must_use]
    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.headers.push((name, value));
        self
    }

    /// Hands back a request that has had no effect, so that a layer above can try it again.
    #[must_use]
    pub fn with_unsent(mut self, request: Request) -> Self {
        self.0.unsent = Some(Arc::new(Mutex::new(Some(request))));
        self
    }

    /// Takes the request that [`with_unsent`](Self::with_unsent) handed back.
    pub fn take_unsent(&mut self) -> Option<Request> {
        self.0.unsent.take()?.lock().take()
    }

    /// The kind of refusal.
    pub fn cause(&self) -> Cause {
        self.0.cause
    }

    /// The HTTP status that it is answered with.
    pub fn status(&self) -> StatusCode {
        self.0.cause.describe().0
    }

    /// What the caller is told.
    pub fn detail(&self) -> &str {
        &self.0.detail
    }

    /// What only the operator is told.
    pub fn note(&self) -> Option<&str> {
        self.0.note.as_deref()
    }

    /// The headers that the answer needs.
    pub fn headers(&self) -> &[(HeaderName, HeaderValue)] {
        &self.0.headers
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.detail())
    }
}

impl std::error::Error for Refusal {}

/// Lets an axum handler refuse. The refusal rides in the response's extensions, and the adapter
/// that puts a router under the layers takes it out again.
impl IntoResponse for Refusal {
    fn into_response(self) -> axum_core::response::Response {
        let mut response = self.status().into_response();
        response.extensions_mut().insert(self);
        response
    }
}

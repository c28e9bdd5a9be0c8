//! Requests that the gateway makes itself, after it has accepted an async call or an event.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::{FunctionCall, Outcome, Replica, Request, Tags, Target};

/// Marks a request as an async try, an event or a route's call. It was authorised when it was accepted.
#[derive(Clone, Debug)]
pub struct Errand {
    /// What is delivered.
    pub kind: ErrandKind,
    /// Takes the place of `DefaultSync.HttpTimeout`.
    pub timeout: Duration,
    /// The only replica that may take it. With none, it is balanced and wakes as a sync call does.
    pub replica: Option<Arc<Replica>>,
}

/// What an [`Errand`] delivers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ErrandKind {
    /// One try of an async call. A worker answers it with its callback's status, and never with 202.
    Try {
        /// The call's id.
        id: String,
        /// Counts from 1.
        number: u32,
        /// Whether no try will follow a failure.
        is_last: bool,
    },
    /// The event of this name.
    Event(String),
    /// A sync call that a route makes, such as an MCP request. The response has the [`Replica`]
    /// that gave it among its extensions.
    Call,
}

impl Errand {
    /// The errand that `request` is on, if any.
    pub fn of<B>(request: &http::Request<B>) -> Option<&Self> {
        Tags::of(request).errand.as_deref()
    }
}

/// The way into the stack below its checks of the caller: backpressure, wake, balance and proxy.
#[derive(Clone)]
pub struct Deliver(Arc<dyn Fn(Request) -> BoxFuture<'static, Outcome> + Send + Sync>);

impl Deliver {
    /// Boxes those layers.
    pub fn new(
        call: impl Fn(Request) -> BoxFuture<'static, Outcome> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(call))
    }

    /// Sends `request` to a function, from any thread. Its [`Caller`](crate::Caller) tag, if it has
    /// one, gives the `X-Forwarded-For`.
    ///
    /// Only after [`Cause::NoAnswer`](crate::Cause::NoAnswer), or a failure of the request's own
    /// body, may the function have seen a refused request. Dropping the future ends the call.
    pub fn send(
        &self,
        call: FunctionCall,
        errand: Errand,
        mut request: Request,
    ) -> BoxFuture<'static, Outcome> {
        let function = call.function.clone();
        let tags = Tags::of_mut(&mut request);
        tags.target = Some(Target::Function(call));
        tags.errand = Some(Box::new(errand));
        let sent = (self.0)(request);
        Box::pin(async move {
            let background = function.begin_background();
            let mut response = sent.await?;
            response.body_mut().hold(background);
            Ok(response)
        })
    }
}

impl fmt::Debug for Deliver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deliver").finish_non_exhaustive()
    }
}

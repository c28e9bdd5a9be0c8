//! The ways in which a request reaches a server, for one caller or for the gateway itself.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{ACCEPT_ENCODING, HOST, ORIGIN};
use http::request::Parts;
use http::{HeaderMap, HeaderName, Method};
use slimgate_model::{
    Cause, Errand, ErrandKind, Function, FunctionCall, Outcome, Refusal, Replica, Request, Tags,
    Target,
};
use tokio::time::{Instant, sleep};

use super::{Shared, remote};
use crate::upstream::{Server, Upstreams, function_uri};

/// Nothing announces that a replica has stopped draining, which it does within moments.
const DRAIN_RECHECK: Duration = Duration::from_millis(10);

/// What a request means to a function. A remote server is sent them all alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    /// The caller's own call. It is judged and counted like any, and wakes the function.
    Call,
    /// The same, but it follows one that was judged, or is the gateway's own.
    Errand,
    /// It neither waits, wakes nor counts as activity. Like a probe, it delays a stop for a moment.
    Quiet,
    /// The same, and it takes none of the replica's room, since it may never end.
    Listening,
}

/// A server, and who is asking it.
#[derive(Clone)]
pub(super) struct Link {
    pub(super) shared: Arc<Shared>,
    pub(super) server: Server,
    /// The caller's headers that go on to the server.
    pub(super) headers: HeaderMap,
    pub(super) query: Option<String>,
    pub(super) tags: Tags,
    /// `None` for the gateway itself, which calls only functions and never in [`Way::Call`].
    upstreams: Option<Upstreams>,
}

impl Link {
    pub(super) fn of_caller(
        shared: &Arc<Shared>,
        upstreams: &Upstreams,
        server: &Server,
        asker: &Parts,
        mut headers: HeaderMap,
    ) -> Self {
        // The gateway has judged the origin. A server would judge it against its own address.
        headers.remove(ORIGIN);
        headers.remove(HOST);
        Self {
            shared: shared.clone(),
            server: server.clone(),
            headers,
            query: None,
            tags: Tags::within(&asker.extensions).clone(),
            upstreams: Some(upstreams.clone()),
        }
    }

    /// With no credentials.
    pub(super) fn of_gateway(shared: &Arc<Shared>, function: &Arc<Function>) -> Self {
        Self {
            shared: shared.clone(),
            server: Server::Function(function.clone()),
            headers: HeaderMap::new(),
            query: None,
            tags: Tags::default(),
            upstreams: None,
        }
    }

    pub(super) fn function(&self) -> Option<&Arc<Function>> {
        match &self.server {
            Server::Function(function) => Some(function),
            Server::Remote(_) => None,
        }
    }

    /// Whether the caller shows anything by which a server might tell who it is.
    pub(super) fn has_credentials(&self) -> bool {
        self.query.is_some() || self.headers.keys().any(is_credential)
    }

    /// Counts a request that would go [`Way::Quiet`] against the function's rate limit.
    pub(super) fn is_within_limit(&self, function: &Function) -> bool {
        function.ready_replicas() == 0 || (self.shared.options.count)(function, &self.tags)
    }

    /// The caller's headers, for an answer that the gateway has to read.
    pub(super) fn headers_for_reading(&self) -> HeaderMap {
        let mut headers = self.headers.clone();
        headers.remove(ACCEPT_ENCODING);
        headers
    }

    /// Sends one request, to `replica` or else to any. A function's response has the replica that
    /// gave it among its extensions.
    pub(super) async fn send(
        &self,
        way: Way,
        replica: Option<&Arc<Replica>>,
        (method, headers, body): (Method, HeaderMap, Bytes),
    ) -> Outcome {
        let mut request = Request::new(body.into());
        (*request.method_mut(), *request.headers_mut()) = (method, headers);
        let function = match &self.server {
            Server::Function(function) => function,
            Server::Remote(server) => {
                let upstreams = self.upstreams.as_ref().ok_or_else(Refusal::not_found)?;
                return remote::send(&upstreams.outside, server, request).await;
            }
        };
        let (call, timeout) = self.address(function, &mut request)?;
        let tags = Tags::of_mut(&mut request);
        *tags = self.tags.clone();
        tags.target = Some(Target::Function(call.clone()));
        let errand = Errand {
            kind: ErrandKind::Call,
            timeout,
            replica: replica.cloned(),
        };
        match (way, &self.upstreams) {
            (Way::Call, Some(upstreams)) => {
                tags.errand = Some(Box::new(errand));
                upstreams.admit.send(request).await
            }
            (Way::Call | Way::Errand, _) => {
                (self.shared.options.deliver.send(call, errand, request)).await
            }
            (Way::Quiet | Way::Listening, _) => self.aside(function, way, replica, request).await,
        }
    }

    fn address(
        &self,
        function: &Arc<Function>,
        request: &mut Request,
    ) -> Result<(FunctionCall, Duration), Refusal> {
        let spec = &function.workload().spec;
        let path = spec.mcp_path.as_deref().ok_or_else(Refusal::not_found)?;
        let uri = match &self.query {
            Some(query) => function_uri(function, &[path, "?", query]),
            None => function_uri(function, &[path]),
        };
        *request.uri_mut() = uri.ok_or_else(no_url)?;
        let call = FunctionCall {
            function: function.clone(),
            prefix_len: request.uri().path().len() - path.len(),
        };
        Ok((call, spec.http_timeout))
    }

    async fn aside(
        &self,
        function: &Function,
        way: Way,
        replica: Option<&Arc<Replica>>,
        mut request: Request,
    ) -> Outcome {
        let asleep = || Refusal::new(Cause::NotReady, format!("{} sleeps.", function.name()));
        // A full replica gets it too: it may be the answer or the cancellation that frees the room.
        let slot = match replica {
            Some(replica) => function.claim_on(replica).now_or_never().flatten(),
            None => function.claim(&[]),
        };
        let replica = match &slot {
            Some(slot) => slot.replica().clone(),
            None => (function.routable_replicas().into_iter())
                .find(|it| replica.is_none_or(|wanted| Arc::ptr_eq(it, wanted)))
                .ok_or_else(asleep)?,
        };
        let slot = slot.filter(|_| way == Way::Quiet);
        Tags::of_mut(&mut request).replica = Some(replica.clone());
        let mut response = tokio::select! {
            biased;
            sent = self.shared.options.direct.send(request) => sent?,
            () = until_gone(function, &replica) => return Err(asleep()),
        };
        response.body_mut().hold(slot);
        response.extensions_mut().insert(replica);
        Ok(response)
    }

    /// Whether a call can go to `replica`. If that is about to be stopped for being idle, the call
    /// objects, and waits to see which of the two came first.
    pub(super) async fn reclaim(&self, function: &Arc<Function>, replica: &Arc<Replica>) -> bool {
        let deadline = Instant::now() + function.workload().spec.http_timeout;
        let mut activity = None;
        while !is_routable(function, replica) {
            if !is_ready(function, replica) || Instant::now() >= deadline {
                return false;
            }
            activity.get_or_insert_with(|| function.begin_call());
            (self.shared.options.wake)(function);
            sleep(DRAIN_RECHECK).await;
        }
        true
    }
}

/// Servers name their keys as they please, so this errs on the side of a credential.
pub(super) fn is_credential(name: &HeaderName) -> bool {
    let words = [
        "auth", "cookie", "dpop", "key", "password", "secret", "token",
    ];
    !name.as_str().starts_with("mcp-") && words.iter().any(|it| name.as_str().contains(it))
}

pub(super) fn no_url() -> Refusal {
    Refusal::new(
        Cause::BadRequest,
        "The server's path and the query make no URL.",
    )
}

/// Whether the orchestrator says that it is ready. It may be draining.
pub(super) fn is_ready(function: &Function, replica: &Replica) -> bool {
    let workload = function.workload();
    !function.is_removed() && (workload.replicas.iter()).any(|it| it.ready && it.id == replica.id())
}

pub(super) fn is_routable(function: &Function, replica: &Arc<Replica>) -> bool {
    (function.routable_replicas().iter()).any(|it| Arc::ptr_eq(it, replica))
}

pub(super) async fn until_gone(function: &Function, replica: &Replica) {
    let mut changes = function.subscribe();
    // The sender lives in the function, so the wait cannot fail.
    let _ = changes.wait_for(|()| !is_ready(function, replica)).await;
}

/// Waits, without waking it, until the orchestrator has a ready replica or the function is removed.
pub(super) async fn until_awake(function: &Function) {
    let is_over =
        |(): &()| function.is_removed() || function.workload().replicas.iter().any(|it| it.ready);
    let _ = function.subscribe().wait_for(is_over).await;
}

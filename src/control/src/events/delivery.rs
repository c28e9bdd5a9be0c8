//! One event's way to one subscriber's replicas.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, Limited};
use slimgate_model::trace::{Span, SpanKind};
use slimgate_model::{
    Body, Caller, Cause, Errand, ErrandKind, Function, FunctionCall, Refusal, Replica, Request,
    RetryPolicy, Tags,
};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Shared;

/// A stop that is called off makes replicas routable again without a word, so a wait looks again.
const WAKE_RECHECK: Duration = Duration::from_millis(100);
/// How long an event waits while its subscriber has too many open calls. It varies, so that events
/// which came together do not all ask again together.
const BUSY_PAUSE_MILLIS: Range<u64> = 50..1000;
/// An answer is read so that its connection can be used again, but only if that is cheap.
const ANSWER_BYTES: usize = 1 << 20;
const ANSWER_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Event {
    shared: Arc<Shared>,
    name: String,
    request: http::Request<Bytes>,
    caller: Caller,
    prefix_len: usize,
    published: Instant,
    span: Span,
}

impl Event {
    pub(super) fn new(
        shared: Arc<Shared>,
        name: String,
        request: &Request,
        prefix_len: usize,
        body: &Body,
    ) -> Self {
        let span = (Tags::of(request).span).child(SpanKind::Producer, format_args!("send {name}"));
        span.set_messaging("send", &name);
        Self {
            span,
            shared,
            name,
            request: copy(request, body.as_bytes().cloned().unwrap_or_default()),
            caller: *Caller::of(request),
            prefix_len,
            published: Instant::now(),
        }
    }

    /// The same event, with the headers that one subscriber gets.
    pub(super) fn with_headers(&self, headers: HeaderMap) -> Self {
        let mut event = self.clone();
        *event.request.headers_mut() = headers;
        event
    }

    pub(super) async fn send_to(&self, function: &Arc<Function>) {
        let (mut policy, wakes) = {
            let spec = &function.workload().spec;
            (spec.publish_policy.clone(), spec.wakes_on_event)
        };
        if function.is_worker() {
            // A worker does not acknowledge an event, so a second try could only repeat it.
            policy.pauses.clear();
        }
        let replicas = function.routable_replicas();
        if replicas.is_empty() && !wakes {
            return self.shared.tally.skipped(function);
        }
        if replicas.is_empty() {
            return self.wake_and_send(function, &policy).await;
        }
        let sent = replicas
            .into_iter()
            .map(|it| self.deliver(function, it, &policy));
        futures_util::future::join_all(sent).await;
    }

    /// Serves each replica that the wake starts, as it becomes ready.
    async fn wake_and_send(&self, function: &Arc<Function>, policy: &RetryPolicy) {
        let deadline = self.published + policy.timeout;
        let (mut served, mut sent) = (Vec::new(), FuturesUnordered::new());
        let mut changes = function.subscribe();
        // Not kept during the deliveries, which it could shut out by the limit on open calls.
        let name = function.name();
        let span = (self.span).child(SpanKind::Internal, format_args!("wake {name}"));
        let mut waking = Some((function.begin_call(), span));
        while Instant::now() < deadline && !function.is_removed() {
            for replica in function.routable_replicas() {
                if !served.iter().any(|it| Arc::ptr_eq(it, &replica)) {
                    drop(waking.take());
                    served.push(replica.clone());
                    sent.push(self.deliver(function, replica, policy));
                }
            }
            let expects_more = {
                let workload = function.workload();
                served.len() < workload.requested() && workload.failure.is_none()
            };
            if served.is_empty() {
                self.shared.scaler.wake(function);
            } else if expects_more {
                function.touch();
            } else {
                break;
            }
            tokio::select! {
                _ = timeout(WAKE_RECHECK, changes.changed()) => {}
                Some(()) = sent.next() => {}
            }
        }
        if served.is_empty() {
            self.failed(function, "no replica became ready in time");
        }
        sent.count().await;
    }

    async fn deliver(&self, function: &Arc<Function>, replica: Arc<Replica>, policy: &RetryPolicy) {
        match self.try_until_done(function, &replica, policy).await {
            Ok(()) => self.shared.tally.delivered(function),
            Err(why) => self.failed(function, &format!("{}: {why}", replica.endpoint())),
        }
    }

    fn failed(&self, function: &Function, why: &str) {
        self.span.fail("NotDelivered", why);
        self.shared.tally.failed(function, &self.name, why);
    }

    async fn try_until_done(
        &self,
        function: &Arc<Function>,
        replica: &Arc<Replica>,
        policy: &RetryPolicy,
    ) -> Result<(), String> {
        let deadline = self.published + policy.timeout;
        let mut pauses = policy.pauses.iter();
        loop {
            let tried = timeout_at(deadline, self.try_once(function, replica, policy)).await;
            let (status, why) = match tried.map_err(|_| "no answer within the HttpTimeout")? {
                // The gateway's own refusal uses up no try.
                Err(refusal) if refusal.cause() == Cause::FunctionBusy => {
                    let pause = Duration::from_millis(fastrand::u64(BUSY_PAUSE_MILLIS));
                    let paused = timeout_at(deadline, sleep(pause)).await;
                    paused.map_err(|_| refusal.detail())?;
                    continue;
                }
                Ok(status)
                    if status.as_u16() < 400 && !policy.statuses.contains(&status.as_u16()) =>
                {
                    return Ok(());
                }
                Ok(status) => (status, format!("it answered {status}")),
                Err(refusal) => {
                    let why = refusal.note().unwrap_or(refusal.detail());
                    (StatusCode::INTERNAL_SERVER_ERROR, why.to_owned())
                }
            };
            let is_listed = |it: &Arc<Replica>| Arc::ptr_eq(it, replica);
            let may_help = policy.statuses.contains(&status.as_u16())
                && function.replicas().iter().any(is_listed);
            match pauses.next() {
                Some(&pause) if may_help && Instant::now() + pause < deadline => {
                    // The layers count a try as activity, and the replica must outlast the pause too.
                    let _activity = function.begin_call();
                    sleep(pause).await;
                }
                _ => return Err(why),
            }
        }
    }

    async fn try_once(
        &self,
        function: &Arc<Function>,
        replica: &Arc<Replica>,
        policy: &RetryPolicy,
    ) -> Result<StatusCode, Refusal> {
        let mut request = copy(&self.request, self.request.body().clone().into());
        Tags::of_mut(&mut request).caller = Some(self.caller);
        Tags::of_mut(&mut request).span = self.span.clone();
        let call = FunctionCall {
            function: function.clone(),
            prefix_len: self.prefix_len,
        };
        let errand = Errand {
            kind: ErrandKind::Event(self.name.clone()),
            timeout: policy.timeout,
            replica: Some(replica.clone()),
        };
        let response = self.shared.deliver.send(call, errand, request).await?;
        let status = response.status();
        let mut answer = Limited::new(response.into_body(), ANSWER_BYTES);
        let discard = async { while let Some(Ok(_)) = answer.frame().await {} };
        let _ = timeout(ANSWER_TIME, discard).await;
        Ok(status)
    }
}

/// The same head with another body, and without the tags or an offer to upgrade.
fn copy<A, B>(request: &http::Request<A>, body: B) -> http::Request<B> {
    let mut copy = http::Request::new(body);
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.version_mut() = request.version();
    *copy.headers_mut() = request.headers().clone();
    copy.headers_mut().remove(http::header::UPGRADE);
    copy
}

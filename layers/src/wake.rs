//! Counts a call as activity, and holds it until a replica can take it.
//!
//! - **Reads:** the function of the request's target. A request for a route passes.
//! - **Holds:** in one first-come line a function, for a cold start and for
//!   `SlimGate/MaxConcurrency` alike. A call that comes back unsent keeps its place. An
//!   [`Errand`] that is pinned to a replica is only counted.
//! - **Changes:** the response body keeps the function awake until it ends.
//! - **Answers:** a probe path with 200 while the function sleeps. With `SlimGate/WaitingPage`, a
//!   browser's navigation with a page that reloads when a replica is ready.
//! - **Refuses:** with 503 once the function's `HttpTimeout` has passed, or after 3 s if it
//!   crashes as it starts.

mod waiting_page;

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{Either, TryFutureExt, ready};
use slimgate_model::trace::{Span, SpanKind};
use slimgate_model::{Cause, Errand, Function, Outcome, Place, Refusal, Request, Response, Tags};
use tokio::time::{Instant, timeout_at};
use tower::{Layer, Service, ServiceExt};

use crate::{Inner, Waiting};

/// How long a call waits for a fixed address that cannot be reached. That covers a restart, and
/// nothing says that more waiting would help.
const FIXED_ADDRESS_PATIENCE: Duration = Duration::from_secs(5);
/// How long a call waits for a function that crashes as it starts. That covers one more try, by
/// when a database that was started with it may have opened its port.
const CRASH_PATIENCE: Duration = Duration::from_secs(3);

/// Starts functions. Any `Fn(&Arc<Function>)` is one.
pub trait Waker: Clone + Send + Sync + 'static {
    /// Asks for a replica, and returns at once. It is called again and again while calls wait with
    /// none ready, so it must be cheap. Readiness is reported through the catalog.
    fn wake(&self, function: &Arc<Function>);
}

impl<F: Fn(&Arc<Function>) + Clone + Send + Sync + 'static> Waker for F {
    fn wake(&self, function: &Arc<Function>) {
        self(function);
    }
}

/// Builds [`Wake`].
#[derive(Clone, Debug)]
pub struct WakeLayer<W>(pub W);

impl<W: Clone, S> Layer<S> for WakeLayer<W> {
    type Service = Wake<W, S>;

    fn layer(&self, inner: S) -> Wake<W, S> {
        let waker = self.0.clone();
        Wake { waker, inner }
    }
}

/// The service that [`WakeLayer`] builds.
#[derive(Clone, Debug)]
pub struct Wake<W, S> {
    waker: W,
    inner: S,
}

impl<W: Waker, S: Inner> Service<Request> for Wake<W, S> {
    type Response = Response;
    type Error = Refusal;
    type Future = Waiting;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Waiting {
        let tags = Tags::of(&request);
        let Some(call) = tags.call() else {
            return Box::pin(self.inner.call(request));
        };
        if call.is_probe(&request) {
            return self.probe(call.function.clone(), request);
        }
        if waiting_page::is_asking(&call.function, &request) {
            return self.tell_when_ready(&call.function);
        }
        let activity = call.function.begin_call();
        let stopwatch = call.function.load().map(|load| match tags.errand {
            None => load.begin_call(call.function.sync_calls()),
            Some(_) => load.begin_errand(),
        });
        let is_pinned = tags.pin().is_some();
        // Decided here and not in the future, so that the next call sees this one counted.
        let start = match !is_pinned && call.function.would_wait() {
            false => Either::Left(self.inner.call(request)),
            true if waiting_page::is_due(&call.function, &request) => {
                self.waker.wake(&call.function);
                return Box::pin(ready(Ok(waiting_page::page())));
            }
            true => Either::Right(Box::new((call.function.join_line(), request))),
        };
        let service = self.clone();
        let answer: Waiting = Box::pin(async move {
            let function = activity.function();
            let outcome = 'call: {
                let (waiter, failure) = match start {
                    Either::Right(waiter) => (waiter, None),
                    Either::Left(sent) => match unsent(sent.await) {
                        Ok((request, failure)) if is_pinned => {
                            break 'call Err(failure.with_unsent(request));
                        }
                        Ok((request, failure)) => {
                            (Box::new((function.join_line(), request)), Some(failure))
                        }
                        Err(outcome) => break 'call outcome,
                    },
                };
                Box::pin(service.hold(function, *waiter, failure)).await
            };
            let status = outcome
                .as_ref()
                .map_or_else(Refusal::status, Response::status);
            function.answers().add(status);
            outcome.map(|mut response| {
                response.body_mut().hold(activity);
                response
            })
        });
        // Wrapped here, so that the future of a call that is not timed is no larger for it.
        match stopwatch {
            None => answer,
            Some(stopwatch) => Box::pin(answer.map_ok(|mut response| {
                response.body_mut().hold(stopwatch);
                response
            })),
        }
    }
}

impl<W: Waker, S: Inner> Wake<W, S> {
    /// A probe never waits, wakes or counts. The function answers it only if it can do so now.
    fn probe(&mut self, function: Arc<Function>, request: Request) -> Waiting {
        let stand_in = |function: &Function| match function.workload().failure {
            None => Ok(Response::new("OK".into())),
            Some(_) => Err(not_ready(function, "is failing to start")),
        };
        let is_down = function.ready_replicas() > 0 && function.is_unreachable();
        if !function.has_room() && !is_down {
            return Box::pin(ready(stand_in(&function)));
        }
        let sent = self.inner.call(request);
        Box::pin(async move {
            match sent.await {
                // It fell asleep, or filled up, in between.
                Err(refusal) if refusal.cause() == Cause::NotReady => match function.next_trial() {
                    None => stand_in(&function),
                    Some(_) => Err(refusal),
                },
                outcome => outcome,
            }
        })
    }

    fn tell_when_ready(&self, function: &Arc<Function>) -> Waiting {
        let (service, activity, place) =
            (self.clone(), function.begin_call(), function.join_line());
        let timeout = function.workload().spec.http_timeout;
        Box::pin(async move {
            let (function, wait) = (activity.function(), Span::OFF);
            let turn = service.turn(function, &place, &wait, Instant::now(), timeout);
            turn.await.map(|()| waiting_page::ready())
        })
    }

    async fn hold(
        mut self,
        function: &Arc<Function>,
        (mut place, mut request): (Place, Request),
        mut failure: Option<Refusal>,
    ) -> Outcome {
        let since = Instant::now();
        let timeout = Errand::of(&request)
            .map_or_else(|| function.workload().spec.http_timeout, |it| it.timeout);
        let span = &Tags::of(&request).span;
        if span.is_on() && function.ready_replicas() == 0 {
            span.set("faas.coldstart", true);
        }
        let wait = span.child(SpanKind::Internal, format_args!("wait {}", function.name()));
        loop {
            let turn = self.turn(function, &place, &wait, since, timeout).await;
            wait.end();
            if let Err(refusal) = turn {
                wait.refused(&refusal);
                // A failure to connect says more than that time ran out.
                let is_telling = |it: &Refusal| it.cause() == refusal.cause();
                return Err(failure.filter(is_telling).unwrap_or(refusal));
            }
            let sent = self.inner.ready().await?.call(request);
            place.step_out();
            match unsent(sent.await) {
                Ok((again, refusal)) => (request, failure) = (again, Some(refusal)),
                Err(outcome) => return outcome,
            }
            place.step_back_in();
        }
    }

    /// Waits until `place` is the first in line and a replica has room.
    fn turn<'a>(
        &self,
        function: &'a Arc<Function>,
        place: &'a Place,
        wait: &'a Span,
        since: Instant,
        timeout: Duration,
    ) -> impl Future<Output = Result<(), Refusal>> + use<'a, W, S> {
        let waker = self.waker.clone();
        let is_fixed = function.workload().scale.is_none();
        let deadline = since + timeout;
        let patience = match is_fixed {
            true => deadline.min(since + FIXED_ADDRESS_PATIENCE),
            false => deadline,
        };
        async move {
            let mut waking = Span::OFF;
            loop {
                let now = Instant::now();
                let has_replicas = function.ready_replicas() > 0;
                if has_replicas {
                    waking = Span::OFF;
                } else if !waking.is_on() {
                    let name = function.name();
                    waking = wait.child(SpanKind::Internal, format_args!("wake {name}"));
                }
                let is_crashing = !has_replicas && function.is_crashing();
                if function.is_removed() {
                    return Err(Refusal::not_found());
                } else if function.workload().is_closed {
                    return Err(not_ready(function, "is shutting down"));
                } else if now >= patience && has_replicas && function.is_unreachable() {
                    let detail = format!("{} does not accept connections.", function.name());
                    return Err(Refusal::new(Cause::Unreachable, detail));
                } else if now >= deadline {
                    let what = format!("had no replica free within {} s", timeout.as_secs());
                    return Err(not_ready(function, &what));
                } else if is_crashing && now >= since + CRASH_PATIENCE {
                    return Err(not_ready(function, "is failing to start"));
                }
                let mut until = if now < patience { patience } else { deadline };
                if is_crashing {
                    until = until.min(since + CRASH_PATIENCE);
                }
                if place.is_first() {
                    // Asked first: a rest that ends between the two questions must not be missed.
                    until = function
                        .next_trial()
                        .map_or(until, |trial| trial.min(until));
                    if function.has_room() {
                        return Ok(());
                    } else if !has_replicas {
                        waker.wake(function);
                    }
                }
                // Either way, the next pass looks again.
                let _ = timeout_at(until, place.nudged()).await;
            }
        }
    }
}

/// The request and why it came back, if waiting may help it. Otherwise the outcome is final.
fn unsent(outcome: Outcome) -> Result<(Request, Refusal), Outcome> {
    match outcome {
        Err(mut refusal) if matches!(refusal.cause(), Cause::NotReady | Cause::Unreachable) => {
            match refusal.take_unsent() {
                Some(request) => Ok((request, refusal)),
                None => Err(Err(refusal)),
            }
        }
        outcome => Err(outcome),
    }
}

fn not_ready(function: &Function, what: &str) -> Refusal {
    let name = function.name();
    let refusal = Refusal::new(Cause::NotReady, format!("{name} {what}."));
    let awaited = function
        .awaited()
        .map(|it| format!("it waits for {}", it.name));
    match awaited.or_else(|| function.workload().failure.clone()) {
        Some(failure) => refusal.with_note(format!("{name} {what}: {failure}")),
        None => refusal,
    }
}

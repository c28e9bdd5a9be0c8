//! The hooks on a call's way. While nobody watches, each only tests a flag.

use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use slimgate_layers::{Inner, Waiting};
use slimgate_model::{
    Caller, Cause, ErrandKind, Function, Outcome, Refusal, Replica, Request, Response, Tags,
};
use tokio::time::Instant;
use tower::Service;

use super::Recorder;
use super::event::{EXTERNAL, Entry, Event, GATEWAY, Reach, Step};
use super::function::pod_name;
use super::tally::Kind;

const CALLER_LEFT: u16 = 499;

/// Follows the calls that pass it. It goes right above the wake layer, whose future it passes on.
#[derive(Clone)]
pub(crate) struct Trailed<S> {
    pub(crate) recorder: &'static Recorder,
    pub(crate) inner: S,
}

impl<S: Inner<Future = Waiting>> Service<Request> for Trailed<S> {
    type Response = Response;
    type Error = Refusal;
    type Future = Waiting;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request) -> Waiting {
        match self.recorder.is_on() {
            false => self.inner.call(request),
            true => follow(self.recorder, request, &mut |it| self.inner.call(it)),
        }
    }
}

#[cold]
fn follow(
    recorder: &'static Recorder,
    mut request: Request,
    send: &mut dyn FnMut(Request) -> Waiting,
) -> Waiting {
    let tags = Tags::of(&request);
    let Some(call) = tags.call().filter(|it| !it.is_probe(&request)) else {
        return send(request);
    };
    let kind = match tags.errand.as_ref().map(|it| &it.kind) {
        None | Some(ErrandKind::Call) => Kind::Sync,
        Some(ErrandKind::Try { .. }) => Kind::Async,
        Some(ErrandKind::Event(_)) => Kind::Event,
    };
    let mut trail = Trail::new(recorder, &call.function, kind);
    match kind {
        Kind::Async => trail.begin(Step::Dequeue, || None),
        Kind::Sync | Kind::Event => trail.arrive(tags.caller.as_ref()),
    }
    if tags.pin().is_none() && call.function.would_wait() {
        trail.state.get_mut().is_waiting = true;
        trail.add(Step::RequestWaiting, None);
    }
    let trail = Arc::new(trail);
    Tags::of_mut(&mut request).is_trailed = true;
    // Weak, since a request that was not sent may be kept long after its try.
    request.extensions_mut().insert(Arc::downgrade(&trail));
    let (mut timer, sent) = (Timer(trail.clone(), Some(CALLER_LEFT)), send(request));
    Box::pin(async move {
        let outcome = sent.await;
        timer.1 = trail.answered(&outcome);
        drop(timer);
        outcome.map(|mut response| {
            response.body_mut().hold(trail);
            response
        })
    })
}

/// Notes the replica that a request goes to. Call it if its tags say that it is trailed.
#[cold]
pub(crate) fn sending(request: &Request) {
    let trail = request.extensions().get::<std::sync::Weak<Trail>>();
    if let Some(trail) = trail.and_then(std::sync::Weak::upgrade)
        && let Some(replica) = &Tags::of(request).replica
    {
        trail.send_to(replica);
    }
}

/// Notes an async call that has been stored.
pub(crate) fn enqueued(recorder: &'static Recorder, function: &Arc<Function>, caller: &Caller) {
    if recorder.is_on() {
        let mut trail = Trail::new(recorder, function, Kind::Async);
        trail.arrive(Some(caller));
        trail.add(Step::Enqueue, None);
        trail.state.get_mut().status = 202;
    }
}

/// One call. It ends when it is dropped.
struct Trail {
    recorder: &'static Recorder,
    function: Arc<Function>,
    kind: Kind,
    began: Instant,
    /// `None` if nobody wanted events when it began.
    first: Option<Arc<Entry>>,
    state: Mutex<State>,
}

struct State {
    is_waiting: bool,
    /// The replica that it went to last, and the event that said so.
    sent: Option<(Arc<Replica>, Option<Arc<Entry>>)>,
    status: u16,
}

/// Counts a call when it is dropped, if it has a status.
struct Timer(Arc<Trail>, Option<u16>);

impl Drop for Timer {
    fn drop(&mut self) {
        if let (trail, Some(status)) = (&self.0, self.1) {
            let took = trail.began.elapsed();
            (trail.recorder).count(trail.function.name(), |it| it.answer(status, took));
        }
    }
}

impl Trail {
    fn new(recorder: &'static Recorder, function: &Arc<Function>, kind: Kind) -> Self {
        Self {
            recorder,
            function: function.clone(),
            kind,
            began: Instant::now(),
            first: None,
            state: Mutex::new(State {
                is_waiting: false,
                sent: None,
                status: CALLER_LEFT,
            }),
        }
    }

    fn arrive(&mut self, caller: Option<&Caller>) {
        let recorder = self.recorder;
        let known = caller.and_then(|it| recorder.sources.find(&recorder.catalog, it.address));
        let (source, pod) = known.unzip();
        let source = source.unwrap_or_else(|| EXTERNAL.into());
        recorder.count(self.function.name(), |it| it.arrive(&source, self.kind, 1));
        self.begin(Step::RequestIn, || {
            let pod = pod.or_else(|| Some(caller?.address.to_string().into()));
            Some((source, pod))
        });
    }

    /// With no `source`, the gateway itself begins the call.
    fn begin(&mut self, step: Step, source: impl FnOnce() -> Option<(Arc<str>, Option<Arc<str>>)>) {
        let recorder = self.recorder;
        let Some(reach) = recorder.reach(&self.function, self.began) else {
            return;
        };
        let function: Arc<str> = self.function.name().as_str().into();
        let ((source, source_pod), target) = match source() {
            Some(source) => (source, GATEWAY.into()),
            None => ((GATEWAY.into(), None), function.clone()),
        };
        let event = Event {
            id: recorder.next_id(),
            step,
            source,
            target,
            queue_name: (self.kind == Kind::Async).then(|| function.clone()),
            timestamp_ms: super::now(),
            node_id: recorder.node.clone(),
            source_pod,
            target_pod: None,
            correlation_id: None,
            function,
            status: None,
        };
        self.first = Some(self.keep(event, reach));
    }

    /// Records a step from the gateway towards the function.
    fn add(&self, step: Step, replica: Option<&Replica>) -> Option<Arc<Entry>> {
        let first = self.first.as_ref()?;
        let event = Event {
            source: GATEWAY.into(),
            target: first.event.function.clone(),
            target_pod: replica.map(|it| pod_name(&self.function.workload(), it.id()).into()),
            ..self.after(&first.event, step)
        };
        Some(self.keep(event, first.reach))
    }

    fn send_to(&self, replica: &Arc<Replica>) {
        let mut state = self.state.lock();
        // A port that is about to open is tried dozens of times.
        if (state.sent.as_ref()).is_some_and(|it| Arc::ptr_eq(&it.0, replica)) {
            return;
        }
        if std::mem::take(&mut state.is_waiting) {
            self.add(Step::RequestStarted, Some(replica));
        }
        if let Some((_, Some(unsent))) = &state.sent {
            self.end(unsent, 503);
        }
        let step = match self.kind {
            Kind::Event => Step::EventPublish,
            Kind::Sync | Kind::Async => Step::RequestOut,
        };
        state.sent = Some((replica.clone(), self.add(step, Some(replica))));
    }

    /// Gives the status to count, unless the outcome says nothing of the function.
    fn answered(&self, outcome: &Outcome) -> Option<u16> {
        let mut state = self.state.lock();
        let status = (outcome.as_ref()).map_or_else(Refusal::status, Response::status);
        state.status = status.as_u16();
        let counts = match outcome {
            // Otherwise it is the waiting page.
            Ok(_) => state.sent.is_some(),
            // A try that was not sent is taken back.
            Err(it) if self.kind == Kind::Async => {
                !matches!(it.cause(), Cause::NotReady | Cause::Unreachable)
            }
            Err(_) => true,
        };
        counts.then_some(state.status)
    }

    fn end(&self, begun: &Entry, status: u16) {
        let event = Event {
            status: Some(status),
            ..self.after(&begun.event, Step::RequestEnd)
        };
        self.keep(event, begun.reach);
    }

    fn after(&self, earlier: &Event, step: Step) -> Event {
        Event {
            id: self.recorder.next_id(),
            step,
            timestamp_ms: super::now(),
            correlation_id: Some(earlier.id.clone()),
            ..earlier.clone()
        }
    }

    fn keep(&self, event: Event, reach: Reach) -> Arc<Entry> {
        let entry = Arc::new(Entry {
            event,
            reach,
            is_own: true,
        });
        self.recorder.keep(entry.clone());
        entry
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        let state = self.state.lock();
        let sent = state.sent.as_ref().and_then(|it| it.1.as_ref());
        for begun in sent.into_iter().chain(&self.first) {
            self.end(begun, state.status);
        }
    }
}

//! Async calls: puts them in the store's queues, and delivers them from there.
//!
//! Each queue has a `lane`, a task that the commit of an entry wakes. While the node leads, the lane
//! keeps its function awake and offers its replicas for claims. Leading or not, it runs an `attempt`
//! for each claim that the log has given this node, and settles it.

mod attempt;
mod bodies;
mod decide;
mod heads;
mod lane;
mod metrics;
mod rests;
mod spans;

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode};
use prometheus::Registry;
use slimgate_model::trace::Tracer;
use slimgate_model::{
    Body, Catalog, Cause, Deliver, Function, FunctionCall, Nodes, Refusal, Request, Response, Tags,
    Visibility,
};
use slimgate_store::calls::{
    Acceptance, CallId, Offer, Order, Payload, Queues, Retries, Settlement, Stage, State,
};
use slimgate_store::{Error, Store};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use self::bodies::Bodies;
pub(crate) use self::decide::place;
pub use self::decide::{Stall, stall, status_of};
pub(crate) use self::heads::digest;
use self::heads::{RequestHead, ResultHead};
use self::lane::Lane;
use self::metrics::Metrics;
pub use self::metrics::{QUEUE_GAUGES, queue_events};
use crate::Scaler;

/// A claim rides with the accept while fewer tries than this are open. A busier queue is better
/// served by its lane's batches.
const QUIET_TRIES: u64 = 4;

/// What a [`Dispatcher`] works with.
pub struct DispatchOptions {
    /// Holds the queues, and large bodies.
    pub store: Store,
    /// The functions.
    pub catalog: Catalog,
    /// Wakes them.
    pub scaler: Scaler,
    /// Calls them.
    pub deliver: Deliver,
    /// Carries each call's trace on.
    pub tracer: Tracer,
    /// The largest result that is kept.
    pub max_result_bytes: u64,
}

/// A cheap handle on the async calls of a node.
#[derive(Clone)]
pub struct Dispatcher(Arc<Shared>);

struct Shared {
    queues: Queues,
    catalog: Catalog,
    scaler: Scaler,
    deliver: Deliver,
    tracer: Tracer,
    bodies: Bodies,
    max_result_bytes: u64,
    leadership: watch::Receiver<bool>,
    /// Each lane holds a receiver until it has drained.
    phase: watch::Sender<Phase>,
    metrics: Metrics,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Serving,
    /// No new claim is asked for.
    Leaving,
    /// A lane ends once it has nothing open.
    Draining,
}

impl Shared {
    fn dispatches(&self) -> bool {
        *self.leadership.borrow() && *self.phase.borrow() == Phase::Serving
    }
}

impl Dispatcher {
    /// A dispatcher that accepts calls, and delivers none until it is [run](Self::run).
    pub fn new(options: DispatchOptions, registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self(Arc::new(Shared {
            queues: options.store.queues(),
            leadership: options.store.leadership(),
            bodies: Bodies::new(options.store),
            catalog: options.catalog,
            scaler: options.scaler,
            deliver: options.deliver,
            tracer: options.tracer,
            max_result_bytes: options.max_result_bytes,
            phase: watch::Sender::new(Phase::Serving),
            metrics: Metrics::register(registry)?,
        })))
    }

    /// Delivers calls until it is dropped.
    pub async fn run(self) -> Infallible {
        let mut additions = self.0.queues.additions();
        let (mut known, mut lanes) = (HashSet::new(), JoinSet::new());
        loop {
            for (queue, _) in self.0.queues.all() {
                if known.insert(queue.clone())
                    && let Some(summaries) = self.0.queues.watch(&queue)
                {
                    lanes.spawn(Lane::new(self.0.clone(), queue, summaries).run());
                }
            }
            let added = additions.changed().await;
            added.expect("the dispatcher holds the store");
        }
    }

    /// Stops claiming calls, and lets go of those who wait for one.
    pub fn leave(&self) {
        self.0.phase.send_replace(Phase::Leaving);
    }

    /// Waits until this node's tries have ended and been recorded.
    pub async fn drain(&self) {
        self.0.phase.send_replace(Phase::Draining);
        self.0.phase.closed().await;
    }

    /// Queues `request`, and returns once a majority has synced it.
    pub async fn accept(
        &self,
        call: FunctionCall,
        request: Request,
        delay: Duration,
        key: Option<HeaderValue>,
    ) -> Result<CallId, Refusal> {
        let (shared, function) = (&self.0, &call.function);
        let name = function.name().as_str();
        let full = |share: u64| {
            let detail = format!(
                "With this call, those that wait for {name} would pass its share of {share} bytes \
                 (SlimGate__QueueQuotaBytes). Nothing was queued."
            );
            Refusal::new(Cause::FunctionBusy, detail).with_retry_after(Duration::from_secs(1))
        };
        let (head, retries, is_private) = {
            let spec = &function.workload().spec;
            let (policy, path) = (&spec.async_policy, call.split(request.uri()).1);
            let retries = Retries {
                timeout: milliseconds(policy.timeout),
                pauses: policy.pauses.iter().copied().map(milliseconds).collect(),
            };
            let head = RequestHead::of(&request, call.prefix_len, &policy.statuses);
            (
                head,
                retries,
                spec.visibility_of(path) == Visibility::Private,
            )
        };
        let Tags {
            is_guarded, token, ..
        } = Tags::of(&request);
        let (is_guarded, token) = (*is_guarded, token.clone());
        let (body, too_large) = (request.into_body(), |size| match key {
            // A repeat needs no room.
            Some(_) => None,
            None => shared.queues.admits(name, size).err().map(full),
        });
        let (body, pinned) = shared.bodies.store(body, too_large).await?;
        let idempotency = key.map(|key| head.idempotency(name, &key, token.as_deref(), &body));
        let order = Order {
            is_private,
            is_guarded,
            delay: milliseconds(delay),
            retries,
            input: Payload {
                head: head.encode(),
                body,
            },
        };
        let may_repeat = idempotency.is_some();
        let accepted = shared
            .queues
            .accept(name.into(), order, idempotency, self.ride(function));
        match accepted.await? {
            Acceptance::Queued(id) => {
                pinned
                    .filter(|_| !may_repeat)
                    .into_iter()
                    .for_each(|it| it.adopted());
                Ok(id)
            }
            Acceptance::KeyReused => Err(Refusal::new(
                Cause::KeyReused,
                "This Idempotency-Key was used for another method, path, query or body.",
            )),
            Acceptance::ShareFull(share) => Err(full(share)),
            Acceptance::BlobGone => Err(Error::Unavailable.into()),
        }
    }

    /// The offer that goes with an accept, if the queue is all but idle.
    fn ride(&self, function: &Function) -> Option<Offer> {
        let summary = self.0.queues.summary(function.name().as_str())?;
        let is_quiet = summary.ready() == 0 && summary.count(&[Stage::Open]) < QUIET_TRIES;
        (is_quiet && !summary.is_refused() && self.0.dispatches()).then(|| decide::offer(function))
    }

    /// Ends the running try of a call as if the function had answered so. Without such a try, or if
    /// `try_number` names another, it does nothing.
    pub async fn call_back(
        &self,
        function: &str,
        id: CallId,
        try_number: Option<u32>,
        answer: Response,
    ) -> Result<(), Refusal> {
        let queues = &self.0.queues;
        let Some((status, _)) = queues.get(function, id).await?.filter(|(status, _)| {
            status.state() == State::Running && try_number.is_none_or(|it| it == status.tries)
        }) else {
            return Ok(());
        };
        let Some((_, order)) = queues.order(function, id.number)? else {
            return Ok(());
        };
        let statuses = RequestHead::decode(&order.input.head)?.retry_statuses;
        let is_last = status.next_pause(&order.retries.pauses).is_none();
        let (ending, _pinned) = attempt::judge(&self.0, answer, &statuses, is_last).await?;
        let settlement = Settlement {
            number: id.number,
            ticket: status.ticket,
            ending,
        };
        queues.step(function.into(), vec![settlement], None).await?;
        Ok(())
    }

    /// Returns when the call has ended or is gone, when `patience` is over, or when the node stops.
    pub async fn until_ended(&self, function: &str, id: CallId, patience: Duration) {
        let Some(mut summaries) = self.0.queues.watch(function) else {
            return;
        };
        let (began, mut phase) = (Instant::now(), self.0.phase.subscribe());
        let ended = async {
            while let Ok(Some(status)) = self.0.queues.peek(function, id.number)
                && !status.state().has_ended()
            {
                let looked = Instant::now();
                let _ = summaries.changed().await;
                // A busy queue changes at every entry, and many may be waiting.
                let rest = (began.elapsed() / 16).min(Duration::from_millis(100));
                if rest >= looked.elapsed() + Duration::from_millis(1) {
                    sleep(rest).await;
                }
            }
        };
        tokio::select! {
            _ = timeout_at(began + patience, ended) => {}
            _ = phase.wait_for(|&phase| phase > Phase::Serving) => {}
        }
    }

    /// A stored result, as the function gave it.
    pub async fn answer(&self, status: StatusCode, result: Payload) -> Result<Response, Refusal> {
        let headers: HeaderMap = ResultHead::decode(&result.head)?.headers();
        let body: Body = self.0.bodies.load(result.body).await?;
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }
}

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

//! The decisions of dispatch, as plain functions.

use http::StatusCode;
use slimgate_model::{Function, Replica};
use slimgate_store::calls::{Ending, LAPSED, Offer, Payload, Place, Stage, Summary};

/// Why the calls of a queue are not being delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Stall {
    /// It has been paused.
    Paused,
    /// No function or worker has its name.
    UnknownFunction,
    /// Its function has no ready replica.
    NoReplica,
    /// The last try could not be sent.
    Unreachable,
    /// As many tries are running as the function allows.
    AtLimit,
    /// Every call is waiting for its next try, or for its delay to end.
    NotDue,
}

impl Stall {
    /// The same, in a sentence.
    pub fn detail(self) -> &'static str {
        match self {
            Self::Paused => "The queue is paused.",
            Self::UnknownFunction => "The function does not exist. Its calls wait for its return.",
            Self::NoReplica => "The function has no ready replica.",
            Self::Unreachable => "The function's replicas do not take connections.",
            Self::AtLimit => {
                "As many calls are running as NumberParallelRequest and \
                 NumberParallelRequestPerPod allow."
            }
            Self::NotDue => "Every waiting call is delayed, or between two tries.",
        }
    }
}

/// Why a queue is not moving. `None` if it is, or has nothing to move.
pub fn stall(queue: &Summary, function: Option<&Function>) -> Option<Stall> {
    let running = queue.count(&[Stage::Open, Stage::Deferred]);
    let timed = queue.count(&[Stage::Delayed, Stage::Resting]);
    match function {
        _ if queue.is_paused() => Some(Stall::Paused),
        _ if queue.ready() + running + timed == 0 => None,
        None => Some(Stall::UnknownFunction),
        Some(_) if queue.ready() + running == 0 => Some(Stall::NotDue),
        Some(function) if function.ready_replicas() == 0 && queue.ready() > 0 => {
            Some(Stall::NoReplica)
        }
        Some(_) if queue.is_refused() => Some(Stall::Unreachable),
        Some(function) if queue.ready() > 0 && !queue.has_room(&offer(function)) => {
            Some(Stall::AtLimit)
        }
        Some(_) => None,
    }
}

/// Whether the queue's function must be awake. A delayed call or a paused queue lets it sleep.
pub(super) fn needs_function(queue: &Summary) -> bool {
    queue.count(&[Stage::Open, Stage::Deferred]) > 0
        || (!queue.is_paused() && queue.ready() + queue.count(&[Stage::Resting]) > 0)
}

/// What the function's replicas may run.
pub(super) fn offer(function: &Function) -> Offer {
    let spec = &function.workload().spec;
    let limit = (spec.parallel_calls_per_replica).min(spec.max_concurrency.unwrap_or(u32::MAX));
    let replicas = function.routable_replicas();
    let places = replicas.iter().map(|it| Place {
        id: place(it),
        limit,
    });
    Offer {
        limit: spec.parallel_calls,
        places: places.collect(),
    }
}

/// A replica's name in the log.
pub(crate) fn place(replica: &Replica) -> u64 {
    let hash = blake3::hash(replica.id().as_bytes());
    u64::from_be_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))
}

/// What a try's final status means for its call.
pub(super) fn ending(status: u16, retry_statuses: &[u16], result: Option<Payload>) -> Ending {
    match status {
        _ if retry_statuses.contains(&status) => Ending::Retry(status, result),
        ..400 => Ending::Succeeded(status, result),
        _ => Ending::Failed(status, result),
    }
}

/// The status that a try's code stands for.
pub fn status_of(code: u16) -> StatusCode {
    match code {
        LAPSED => StatusCode::GATEWAY_TIMEOUT,
        code => StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_GATEWAY),
    }
}

//! What size a function should have. Nothing here reads a clock or has an effect.
//!
//! The first tier goes by calls and schedules, and alone can wake a function. The second is the
//! [`Advice`] of its `triggers`, slowed by its `pace`. [`decide`] joins them.

mod pace;
#[cfg(test)]
mod tests;
mod triggers;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use slimgate_model::{FunctionSpec, Workload};
use tokio::time::Instant;

pub(crate) use self::pace::{Advice, History, Restraint, advise, most_replicas};
pub(crate) use self::triggers::{Reading, Verdict};

/// While calls are open, their end is looked for no more often than this.
pub(crate) const SHORTEST_RECHECK: Duration = Duration::from_millis(100);
/// A function is idle only once its timeout has been passed, not when it is reached.
const TICK: Duration = Duration::from_millis(1);
/// A wake-up that is noticed this late still counts, however short the idle timeout.
const WAKE_UP_GRACE: Duration = Duration::from_secs(2);

/// What is known of a function at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Seen {
    pub(crate) requested: u32,
    /// Whether replicas are asked for, none is ready, and none has failed.
    pub(crate) is_starting: bool,
    /// Whether a replica cannot start, so that more would not either.
    pub(crate) has_failure: bool,
    /// Whether a call is open, or someone has asked for a wake that has not been acted on.
    pub(crate) is_wanted: bool,
    /// The latest of the last call's end, the function's becoming ready, and this node's leading.
    pub(crate) quiet_since: Option<Instant>,
    /// The one that its schedule gives now.
    pub(crate) idle_timeout: Duration,
    /// The second tier's answer, if it has triggers and runs.
    pub(crate) advised: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    /// Nothing to do before then, unless something changes.
    Hold {
        until: Option<Instant>,
    },
    Resize {
        replicas: u32,
        why: Reason,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ResizeReason)]
pub(crate) enum Reason {
    Called,
    /// A wake-up counts as a call, so [`decide`] itself never gives this.
    Scheduled,
    /// So does the lag of a Kafka binding.
    Kafka,
    Idle,
    BelowMinimum,
    Triggers,
}

/// The earliest time at which the function could be idle. `None` if it is.
pub(crate) fn active_until(spec: &FunctionSpec, seen: Seen, now: Instant) -> Option<Instant> {
    // A start is given as long as a call would wait for it, however short the idle timeout.
    let patience = match seen.is_starting {
        true => seen.idle_timeout.max(spec.http_timeout),
        false => seen.idle_timeout,
    };
    // A call that is open now ends later than now, so looking again then is never late.
    match seen.is_wanted {
        true => Some(now + seen.idle_timeout.max(SHORTEST_RECHECK)),
        false => (seen.quiet_since.map(|since| since + patience + TICK)).filter(|&end| end > now),
    }
}

pub(crate) fn decide(spec: &FunctionSpec, seen: Seen, now: Instant) -> Decision {
    let (size, least, awake) = (seen.requested, spec.replicas_min, spec.awake_replicas());
    let active_until = active_until(spec, seen, now);
    let (replicas, why) = match (active_until, seen.advised.filter(|_| size > 0)) {
        (Some(_), _) if size == 0 || size < least => (awake, Reason::Called),
        (Some(_), Some(advised)) if advised.max(size) < awake => (awake, Reason::Called),
        (Some(_), Some(advised)) => (advised.max(awake), Reason::Triggers),
        (Some(_), None) => (size, Reason::Called),
        // The veto: an idle function keeps what its triggers ask for.
        (None, Some(advised)) if advised > least => (advised, Reason::Triggers),
        (None, _) if size < least => (least, Reason::BelowMinimum),
        (None, _) => (least, Reason::Idle),
    };
    match replicas == size || (replicas > size && size > 0 && seen.has_failure) {
        true => Decision::Hold {
            until: active_until.filter(|_| size > least),
        },
        false => Decision::Resize { replicas, why },
    }
}

/// The scheduled wake-up that still keeps the function awake at `now`, if any.
pub(crate) fn due_wake_up(spec: &FunctionSpec, now: Timestamp) -> Option<Timestamp> {
    let last = spec.schedule.as_ref()?.last_wake_up(now)?;
    let patience = spec.idle_timeout_at(now).max(WAKE_UP_GRACE);
    (now.duration_since(last).unsigned_abs() <= patience).then_some(last)
}

/// Whether a function with `ready` replicas lets those that depend on it start. One that rests at
/// a minimum below its start size is not raised by a call, so no more than that is asked of it.
pub(crate) fn serves_dependants(workload: &Workload, ready: usize) -> bool {
    let start = workload.spec.replicas_at_start as usize;
    ready >= start.min(workload.requested()).max(1)
}

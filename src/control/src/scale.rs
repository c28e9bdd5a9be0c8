//! What size a function should have, given its calls.

use std::time::Duration;

use slimgate_model::{FunctionSpec, Workload};
use tokio::time::Instant;

/// While calls are open, their end is looked for no more often than this.
pub(crate) const SHORTEST_RECHECK: Duration = Duration::from_millis(100);

/// What is known of a function at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Seen {
    pub(crate) requested: u32,
    /// Whether replicas are asked for, none is ready, and none has failed.
    pub(crate) is_starting: bool,
    /// Whether a call is open, or someone has asked for a wake that has not been acted on.
    pub(crate) is_wanted: bool,
    /// The latest of the last call's end, the function's becoming ready, and this node's leading.
    pub(crate) quiet_since: Option<Instant>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Called,
    Idle,
    BelowMinimum,
}

pub(crate) fn decide(spec: &FunctionSpec, seen: Seen, now: Instant) -> Decision {
    // A start is given as long as a call would wait for it, however short the idle timeout.
    let patience = match seen.is_starting {
        true => spec.idle_timeout.max(spec.http_timeout),
        false => spec.idle_timeout,
    };
    // A call that is open now ends later than now, so looking again then is never late.
    let active_until = match seen.is_wanted {
        true => Some(now + spec.idle_timeout.max(SHORTEST_RECHECK)),
        false => seen
            .quiet_since
            .map(|since| since + patience)
            .filter(|&end| end > now),
    };
    let (size, least) = (seen.requested, spec.replicas_min);
    let resize = |replicas, why| Decision::Resize { replicas, why };
    match active_until {
        Some(_) if size == 0 || size < least => resize(spec.awake_replicas(), Reason::Called),
        Some(until) if size > least => Decision::Hold { until: Some(until) },
        None if size > least => resize(least, Reason::Idle),
        None if size < least => resize(least, Reason::BelowMinimum),
        _ => Decision::Hold { until: None },
    }
}

/// Whether a function with `ready` replicas lets those that depend on it start. One that rests at
/// a minimum below its start size is not raised by a call, so no more than that is asked of it.
pub(crate) fn serves_dependants(workload: &Workload, ready: usize) -> bool {
    let start = workload.spec.replicas_at_start as usize;
    ready >= start.min(workload.requested()).max(1)
}

#[cfg(test)]
mod tests {
    use super::Reason::{BelowMinimum, Called, Idle};
    use super::*;

    #[test]
    fn sizes_follow_calls_and_bounds() {
        let now = Instant::now() + Duration::from_secs(1000);
        let secs = Duration::from_secs;
        let to = |replicas, why| Decision::Resize { replicas, why };
        let hold = |left: Option<u64>| Decision::Hold {
            until: left.map(|it| now + secs(it)),
        };
        // (minimum, at start), requested, starting, wanted, seconds since the last call
        let cases = [
            ((0, 2), 0, false, false, None, hold(None)),
            ((0, 2), 0, false, true, None, to(2, Called)),
            ((0, 2), 0, false, false, Some(4), to(2, Called)),
            ((0, 0), 0, false, true, None, to(1, Called)),
            ((3, 1), 1, false, true, None, to(3, Called)),
            ((2, 3), 0, false, false, None, to(2, BelowMinimum)),
            ((1, 3), 1, false, true, None, hold(None)),
            ((0, 1), 3, false, false, Some(9), hold(Some(1))),
            ((0, 1), 3, false, false, Some(10), to(0, Idle)),
            ((1, 3), 3, false, false, Some(11), to(1, Idle)),
            ((0, 1), 1, false, true, Some(99), hold(Some(10))),
            ((0, 1), 1, true, false, Some(20), hold(Some(100))),
            ((0, 1), 1, true, false, Some(120), to(0, Idle)),
            ((0, 1), 0, false, false, Some(20), hold(None)),
        ];
        for ((replicas_min, replicas_at_start), requested, is_starting, is_wanted, ago, expected) in
            cases
        {
            let spec = FunctionSpec {
                replicas_min,
                replicas_at_start,
                idle_timeout: secs(10),
                ..FunctionSpec::default()
            };
            let quiet_since = ago.map(|ago| now - secs(ago));
            let seen = Seen {
                requested,
                is_starting,
                is_wanted,
                quiet_since,
            };
            assert_eq!(
                decide(&spec, seen, now),
                expected,
                "{replicas_min} {seen:?}"
            );
        }
    }
}

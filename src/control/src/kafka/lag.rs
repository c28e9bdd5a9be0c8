//! Offsets to a decision. No I/O.

use std::collections::HashMap;
use std::time::Duration;

use slimgate_model::KafkaBinding;
use tokio::time::Instant;

/// Why a function is kept awake: for its lag, for its group's progress, or for both.
pub(super) const REASONS: [&str; 3] = ["pending", "activity", "pending_and_activity"];
/// How long a partition's lag is remembered while it cannot be read. That outlasts the election of
/// a leader or a coordinator, and a right that is withdrawn still lets the function sleep.
const LAG_MEMORY: Duration = Duration::from_secs(60);

/// What the brokers said of one binding.
pub(super) struct Reading {
    /// Those that answered. There are none only if the topic does not exist.
    pub(super) partitions: Vec<Partition>,
    /// False if the group's offsets could not be read, as without the right to.
    pub(super) has_commits: bool,
    /// Why something is missing.
    pub(super) problem: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Partition {
    pub(super) id: i32,
    /// The first offset that is still kept.
    pub(super) low: i64,
    /// The offset that the next message will have.
    pub(super) high: i64,
    pub(super) committed: Option<i64>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Verdict {
    pub(super) pending: u64,
    /// Whether the group has just been seen to make progress.
    pub(super) has_advanced: bool,
    /// Why the function is to be awake, if it is.
    pub(super) reason: Option<&'static str>,
    /// Whether this pass counts as a wake-up.
    pub(super) is_wake_up: bool,
}

/// What one binding remembers between passes.
pub(super) struct Tracker {
    binding: KafkaBinding,
    /// Each partition as last seen. By partition, so that one which is silent for a pass, or has
    /// its offset reset, neither looks like progress nor hides another's.
    seen: HashMap<i32, Partition>,
    /// The last lag of each partition that was worked out from its commit, and when.
    lags: HashMap<i32, (u64, Instant)>,
    /// Progress that has not been enough to count yet.
    advance: u64,
    last_activity: Option<Instant>,
    last_wake_up: Option<Instant>,
}

impl Tracker {
    pub(super) fn new(binding: KafkaBinding) -> Self {
        Self {
            binding,
            seen: HashMap::new(),
            lags: HashMap::new(),
            advance: 0,
            last_activity: None,
            last_wake_up: None,
        }
    }

    pub(super) fn judge(&mut self, reading: &Reading, is_asleep: bool, now: Instant) -> Verdict {
        let pending = self.take_in(reading, now);
        let binding = &self.binding;
        let has_advanced = self.advance >= binding.min_consumed_delta_for_activity.max(1);
        if has_advanced {
            (self.advance, self.last_activity) = (0, Some(now));
        }
        let keep_alive = seconds(binding.activity_keep_alive_seconds);
        let is_active =
            !keep_alive.is_zero() && self.last_activity.is_some_and(|at| now - at <= keep_alive);
        let [lag, progress, both] = REASONS;
        let reason = match (pending >= binding.min_pending_messages, is_active) {
            (true, true) => Some(both),
            (true, false) => Some(lag),
            (false, true) => Some(progress),
            (false, false) => None,
        };
        let cooldown = seconds(binding.cooldown_seconds);
        let is_wake_up = reason.is_some()
            && (is_asleep || self.last_wake_up.is_none_or(|at| now - at >= cooldown));
        if is_wake_up {
            self.last_wake_up = Some(now);
        }
        Verdict {
            pending,
            has_advanced,
            reason,
            is_wake_up,
        }
    }

    /// Notes the progress since the last pass, and gives the lag.
    fn take_in(&mut self, reading: &Reading, time: Instant) -> u64 {
        let exists = !reading.partitions.is_empty();
        (self.lags).retain(|_, &mut (_, at)| exists && time - at <= LAG_MEMORY);
        let mut pending = 0_u64;
        for &now in &reading.partitions {
            let before = self.seen.get(&now.id).copied();
            let (lag, advance, committed) = if reading.has_commits {
                // A commit past the end is from an earlier topic of the same name.
                let valid = now.committed.filter(|&it| it <= now.high);
                let from = |it: Partition| it.committed.unwrap_or(it.low);
                let advance = valid.zip(before).map_or(0, |(to, it)| rise(from(it), to));
                (
                    rise(from(now).max(now.low), now.high),
                    advance,
                    now.committed,
                )
            } else {
                // All that can be known is what has arrived. It counts as being worked on.
                let arrived = before.map_or(0, |it| rise(it.high, now.high));
                (
                    arrived,
                    arrived,
                    before.map_or(Some(now.high), |it| it.committed),
                )
            };
            if reading.has_commits {
                self.lags.insert(now.id, (lag, time));
            } else {
                pending = pending.saturating_add(lag);
            }
            self.advance = self.advance.saturating_add(advance);
            self.seen.insert(now.id, Partition { committed, ..now });
        }
        (self.lags.values()).fold(pending, |sum, it| sum.saturating_add(it.0))
    }
}

fn rise(from: i64, to: i64) -> u64 {
    to.saturating_sub(from).try_into().unwrap_or(0)
}

fn seconds(count: i32) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Topic(Tracker, Instant);

    impl Topic {
        fn new(binding: KafkaBinding) -> Self {
            Self(Tracker::new(binding), Instant::now())
        }

        /// A pass at `second` over one partition. A commit of -1 is none, and of -2 unreadable.
        fn pass(&mut self, second: u64, [low, high, commit]: [i64; 3], is_asleep: bool) -> Verdict {
            let committed = (commit >= 0).then_some(commit);
            let reading = Reading {
                partitions: vec![Partition {
                    id: 0,
                    low,
                    high,
                    committed,
                }],
                has_commits: commit != -2,
                problem: None,
            };
            (self.0).judge(&reading, is_asleep, self.1 + Duration::from_secs(second))
        }
    }

    #[test]
    fn lag_and_then_progress_keep_a_function_awake() {
        let mut topic = Topic::new(KafkaBinding::default());
        for (second, offsets, reason, is_wake_up) in [
            (0, [0, 0, -1], None, false),
            (5, [0, 7, -1], Some("pending"), true),
            (15, [0, 7, 7], Some("activity"), false),
            (35, [0, 7, 7], Some("activity"), true),
            (65, [0, 9, 7], Some("pending_and_activity"), true),
            (70, [0, 9, 9], Some("activity"), false),
            (95, [0, 9, 9], Some("activity"), true),
            (125, [0, 9, 9], Some("activity"), true),
            (155, [0, 9, 9], None, false),
        ] {
            let verdict = topic.pass(second, offsets, false);
            assert_eq!(
                (verdict.reason, verdict.is_wake_up),
                (reason, is_wake_up),
                "at {second}"
            );
        }
    }

    #[test]
    fn a_sleeping_function_does_not_wait_for_the_cooldown() {
        let mut topic = Topic::new(KafkaBinding::default());
        assert!(topic.pass(0, [0, 1, 0], true).is_wake_up);
        assert!(topic.pass(5, [0, 2, 0], true).is_wake_up);
    }

    #[test]
    fn expired_messages_and_commits_past_the_end_are_no_lag() {
        for (offsets, pending) in [
            ([40, 50, -1], 10),
            ([40, 50, 5], 10),
            ([50, 50, 5], 0),
            ([0, 50, 70], 0),
        ] {
            let verdict = Topic::new(KafkaBinding::default()).pass(0, offsets, true);
            assert_eq!(verdict.pending, pending, "{offsets:?}");
        }
    }

    #[test]
    fn progress_counts_from_the_first_pass_and_again_after_a_reset() {
        let mut topic = Topic::new(KafkaBinding {
            min_consumed_delta_for_activity: 5,
            ..KafkaBinding::default()
        });
        for (commit, counts) in [
            (900, false),
            (903, false),
            (905, true),
            (10, false),
            (15, true),
        ] {
            assert_eq!(
                topic.pass(0, [0, 1000, commit], false).has_advanced,
                counts,
                "{commit}"
            );
        }
    }

    #[test]
    fn a_lag_that_cannot_be_read_is_remembered_for_a_minute() {
        let mut topic = Topic::new(KafkaBinding::default());
        assert_eq!(topic.pass(0, [0, 500, 100], false).pending, 400);
        assert_eq!(topic.pass(5, [0, 500, -2], false).pending, 400);
        assert_eq!(topic.pass(10, [0, 500, 200], false).pending, 300);
        assert_eq!(topic.pass(70, [0, 500, -2], false).pending, 300);
        assert_eq!(topic.pass(75, [0, 500, -2], false).pending, 0);
    }

    #[test]
    fn without_the_groups_offsets_only_new_messages_wake() {
        let mut topic = Topic::new(KafkaBinding::default());
        assert_eq!(topic.pass(0, [0, 500, -2], true).reason, None);
        assert_eq!(topic.pass(5, [0, 502, -2], true).pending, 2);
        assert_eq!(topic.pass(65, [0, 502, -2], false).reason, Some("activity"));
        assert_eq!(topic.pass(70, [0, 502, -2], false).reason, None);
    }
}

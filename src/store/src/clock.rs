//! The store's time, in milliseconds since the Unix epoch.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Instant, SystemTime};

/// Alone, it follows the wall clock but never goes back: when the wall clock does, this one
/// carries on. In a cluster it follows the leader's, so a change of leader does not move it.
#[derive(Debug)]
pub(crate) struct Clock {
    started: Instant,
    /// The store's time at `started`.
    offset: AtomicU64,
    /// Whether it runs on a cluster's time, and ignores the wall clock.
    is_agreed: AtomicBool,
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self {
            started: Instant::now(),
            offset: AtomicU64::new(0),
            is_agreed: AtomicBool::new(false),
        }
    }

    pub(crate) fn now(&self) -> u64 {
        self.agreed().unwrap_or_else(|| {
            let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            self.at_least(wall.as_millis() as u64)
        })
    }

    /// The cluster's time, if this node has it.
    pub(crate) fn agreed(&self) -> Option<u64> {
        let is_agreed = self.is_agreed.load(Ordering::SeqCst);
        is_agreed.then(|| self.at_least(0))
    }

    /// Reads the clock for the followers, which makes it the cluster's.
    pub(crate) fn lead(&self) -> u64 {
        let now = self.now();
        self.is_agreed.store(true, Ordering::SeqCst);
        now
    }

    /// Takes the cluster's time. Only the first may set the clock back: later ones were delayed.
    pub(crate) fn follow(&self, time: u64) {
        if !self.is_agreed.swap(true, Ordering::SeqCst) {
            let elapsed = self.started.elapsed().as_millis() as u64;
            self.offset
                .store(time.saturating_sub(elapsed), Ordering::SeqCst);
        }
        // Both clocks round down, and the difference must not build up from leader to leader.
        self.at_least(time.saturating_sub(1));
    }

    /// Moves the clock up to `time` if it is behind, and reads it.
    pub(crate) fn at_least(&self, time: u64) -> u64 {
        let elapsed = self.started.elapsed().as_millis() as u64;
        let offset = time.saturating_sub(elapsed);
        elapsed + self.offset.fetch_max(offset, Ordering::Relaxed).max(offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_leader_carries_on_from_the_last_whatever_its_wall_clock_says() {
        for shift in [-3_600_000, 3_600_000] {
            let clock = Clock::new();
            let leaders = clock.now().strict_add_signed(shift);
            clock.follow(leaders);
            clock.follow(leaders - 60_000);
            assert!((leaders..leaders + 600_000).contains(&clock.lead()));
        }
    }

    #[test]
    fn carries_on_from_a_time_that_the_wall_clock_has_not_reached() {
        let clock = Clock::new();
        let ahead = clock.now() + 3_600_000;
        assert_eq!(clock.at_least(ahead), ahead);
        assert!(clock.at_least(0) >= ahead);
        std::thread::sleep(std::time::Duration::from_millis(3));
        assert!(clock.now() > ahead, "it must not stand still");
    }
}

//! The store's time, in milliseconds since the Unix epoch.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Instant, SystemTime};

/// Follows the wall clock, but never goes back: when the wall clock does, this one carries on.
#[derive(Debug)]
pub(crate) struct Clock {
    started: Instant,
    /// The store's time at `started`.
    offset: AtomicU64,
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self {
            started: Instant::now(),
            offset: AtomicU64::new(0),
        }
    }

    pub(crate) fn now(&self) -> u64 {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.at_least(wall.as_millis() as u64)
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
    fn carries_on_from_a_time_that_the_wall_clock_has_not_reached() {
        let clock = Clock::new();
        let ahead = clock.now() + 3_600_000;
        assert_eq!(clock.at_least(ahead), ahead);
        assert!(clock.at_least(0) >= ahead);
        std::thread::sleep(std::time::Duration::from_millis(3));
        assert!(clock.now() > ahead, "it must not stand still");
    }
}

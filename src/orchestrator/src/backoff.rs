//! The pauses before a command that keeps ending is started again.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(30);
/// A process that ran for this long had started properly.
const SETTLED: Duration = Duration::from_secs(30);

/// Gives 1, 2, 4, 8 and 16 seconds, and then 30.
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub(crate) const FIRST: Duration = Duration::from_secs(1);

    pub(crate) fn new() -> Self {
        Self(Self::FIRST)
    }

    pub(crate) fn pause(&mut self) -> Duration {
        let next = LONGEST.min(self.0 * 2);
        std::mem::replace(&mut self.0, next)
    }

    /// For a command that is not probed, so that only a long run can start the pauses over.
    pub(crate) fn pause_after(&mut self, run: Duration) -> Duration {
        if run >= SETTLED {
            *self = Self::new();
        }
        self.pause()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_thirty_seconds() {
        let mut backoff = Backoff::new();
        let pauses = [(); 7].map(|()| backoff.pause().as_secs());
        assert_eq!(pauses, [1, 2, 4, 8, 16, 30, 30]);
    }

    #[test]
    fn a_run_of_thirty_seconds_starts_the_pauses_over() {
        let mut backoff = Backoff::new();
        let runs = [0, 29, 29, 30, 0].map(Duration::from_secs);
        let pauses = runs.map(|run| backoff.pause_after(run).as_secs());
        assert_eq!(pauses, [1, 2, 4, 1, 2]);
    }
}

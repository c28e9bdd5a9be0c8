//! What one evaluation may still spend.

use std::time::{Duration, Instant};

use super::Result;
use crate::{EvalError, Scope};

/// The clock is read once in this much work, so a small query never fails for a stalled thread.
const WORK_BETWEEN_CHECKS: usize = 4096;

pub(super) struct Budget {
    samples: usize,
    max_samples: usize,
    unchecked_work: usize,
    started: Instant,
    timeout: Duration,
}

impl Budget {
    pub(super) fn new(scope: &Scope<'_>) -> Self {
        Self {
            samples: 0,
            max_samples: scope.max_samples,
            unchecked_work: 0,
            started: Instant::now(),
            timeout: scope.timeout,
        }
    }

    pub(super) fn spend(&mut self, samples: usize) -> Result<()> {
        self.samples = self.samples.saturating_add(samples);
        if self.samples > self.max_samples {
            return Err(EvalError::TooManySamples(self.max_samples));
        }
        self.work(samples)
    }

    /// Pays for new text by the samples that would take as much memory.
    pub(super) fn allocate(&mut self, bytes: usize) -> Result<()> {
        self.spend(bytes / size_of::<crate::Point>())
    }

    /// Accounts for work that takes time but no memory.
    pub(super) fn work(&mut self, amount: usize) -> Result<()> {
        self.unchecked_work = self.unchecked_work.saturating_add(amount);
        if self.unchecked_work >= WORK_BETWEEN_CHECKS {
            self.unchecked_work = 0;
            if self.started.elapsed() >= self.timeout {
                return Err(EvalError::TimedOut(self.timeout));
            }
        }
        Ok(())
    }
}

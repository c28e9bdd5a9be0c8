//! A bound on transfers, with a bounded wait for a turn.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::FileOptions;
use crate::Error;

pub(super) type Turn = OwnedSemaphorePermit;

pub(super) struct Line {
    running: Arc<Semaphore>,
    waiting: Semaphore,
    patience: Duration,
}

impl Line {
    pub(super) fn new(at_once: usize, options: &FileOptions) -> Self {
        let semaphore = |count: usize| Semaphore::new(count.min(Semaphore::MAX_PERMITS));
        Self {
            running: Arc::new(semaphore(at_once)),
            waiting: semaphore(options.max_pending_transfers),
            patience: options.queue_wait_timeout,
        }
    }

    pub(super) async fn turn(&self) -> Result<Turn, Error> {
        if let Ok(turn) = Arc::clone(&self.running).try_acquire_owned() {
            return Ok(turn);
        }
        let _place = self.waiting.try_acquire().map_err(|_| Error::Busy)?;
        let turn = timeout(self.patience, Arc::clone(&self.running).acquire_owned()).await;
        turn.ok().and_then(Result::ok).ok_or(Error::Busy)
    }
}

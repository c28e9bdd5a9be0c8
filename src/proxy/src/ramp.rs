//! Paces the first connections to a replica.
//!
//! A cold start releases a whole line of calls at once. Small servers have a backlog of five, and a
//! connection that overflows it is retried by the kernel after seconds, then tens of seconds.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::AbortOnDropHandle;

const DURATION: Duration = Duration::from_secs(3);
const UNANSWERED_CONNECTIONS: usize = 4;
/// After this, a connection is taken to have been accepted by a function that is slow to answer.
const ACCEPT_TIME: Duration = Duration::from_millis(10);

/// Starts when the replica is first called.
pub(crate) struct Ramp {
    end: Instant,
    turns: Arc<Semaphore>,
}

impl Default for Ramp {
    fn default() -> Self {
        Self {
            end: Instant::now() + DURATION,
            turns: Arc::new(Semaphore::new(UNANSWERED_CONNECTIONS)),
        }
    }
}

impl Ramp {
    /// Waits for a turn to connect. Drop it at the answer.
    pub(crate) async fn turn(&self) -> Option<AbortOnDropHandle<()>> {
        if Instant::now() >= self.end {
            return None;
        }
        let turn = timeout_at(self.end, self.turns.clone().acquire_owned())
            .await
            .ok()?;
        Some(AbortOnDropHandle::new(tokio::spawn(async move {
            sleep(ACCEPT_TIME).await;
            drop(turn);
        })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn turns_come_with_answers_or_with_time_until_the_ramp_ends() {
        let (ramp, start) = (Ramp::default(), Instant::now());
        for _answered_at_once in 0..100 {
            drop(ramp.turn().await);
        }
        assert_eq!(start.elapsed(), Duration::ZERO);

        let mut unanswered = Vec::new();
        for _ in 0..=2 * UNANSWERED_CONNECTIONS {
            unanswered.push(ramp.turn().await);
        }
        assert_eq!(start.elapsed(), 2 * ACCEPT_TIME);

        sleep(DURATION).await;
        assert!(ramp.turn().await.is_none());
    }
}

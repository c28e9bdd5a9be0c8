//! Sends this node's writes to the log, one numbered batch at a time.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::command::{Batch, Mutation, Outcome, Verdict};
use crate::envelope;
use crate::key::random;
use crate::opened::Opened;
use crate::queue::{self, Queue};

const RETRY_PAUSE: Duration = Duration::from_millis(20);
const MAX_GATHERING: Duration = Duration::from_millis(1);
const MAX_LULL: Duration = Duration::from_micros(150);

pub(crate) struct Producer {
    opened: Arc<Opened>,
    sequence: u64,
    first_request: u64,
}

impl Producer {
    pub(crate) fn new(opened: Arc<Opened>) -> Self {
        Self {
            opened,
            sequence: 0,
            first_request: random(),
        }
    }

    /// Serves the queue.
    pub(crate) async fn run(mut self) -> io::Result<Infallible> {
        let shared = Arc::clone(&self.opened.shared);
        loop {
            shared.queue.filled().await;
            // Writes that stay in the queue can still be refused for certain.
            if !shared.has_consensus() && !self.opened.reads.is_fresh() {
                tokio::time::sleep(RETRY_PAUSE).await;
                continue;
            }
            let (mutations, callers) = shared.queue.take_batch();
            if mutations.is_empty() {
                continue;
            }
            let sent = Instant::now();
            let outcomes = self.send(mutations).await?;
            let took = sent.elapsed();
            shared.metrics.batch_seconds.set(took.as_secs_f64());
            shared.queue.took(took);
            let expected = callers.len() + shared.queue.len();
            queue::answer(callers, outcomes);
            if !self.opened.is_alone && expected > 1 {
                gather(&shared.queue, expected, sent.elapsed().min(MAX_GATHERING)).await;
            }
        }
    }

    /// Proposes the same bytes until they are answered. Giving up would leave a gap.
    pub(crate) async fn send(&mut self, mutations: Vec<Mutation>) -> io::Result<Vec<Outcome>> {
        self.sequence += 1;
        let envelope = envelope::seal(&Batch {
            producer: self.opened.identity.node,
            generation: self.opened.identity.generation,
            sequence: self.sequence,
            request: self.first_request.wrapping_add(self.sequence),
            mutations,
            seen: self
                .opened
                .state
                .view()
                .progress()?
                .applied
                .map_or(0, |id| id.index),
        });
        loop {
            match self.opened.propose(envelope.clone()).await {
                Some(Verdict::Applied(outcomes) | Verdict::Replayed(outcomes)) => {
                    return Ok(outcomes);
                }
                Some(verdict) => {
                    let refused = format!("this node's own batch was refused: {verdict:?}");
                    return Err(io::Error::other(refused));
                }
                None => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
    }
}

/// Yields while the callers that were just answered come back with their next writes. Otherwise
/// they split into two groups that take turns, and every node syncs twice as often. A timer could
/// not do this: its shortest wait is longer than a whole round.
async fn gather(queue: &Queue, expected: usize, limit: Duration) {
    let started = Instant::now();
    let (mut queued, mut last_arrival) = (queue.len(), started);
    while queued < expected && started.elapsed() < limit && last_arrival.elapsed() < MAX_LULL {
        std::thread::yield_now();
        tokio::task::yield_now().await;
        if std::mem::replace(&mut queued, queue.len()) < queued {
            last_arrival = Instant::now();
        }
    }
}

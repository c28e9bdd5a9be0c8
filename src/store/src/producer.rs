//! Sends this node's writes to the log, one numbered batch at a time.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::command::{Batch, Mutation, Outcome, Verdict};
use crate::envelope;
use crate::key::random;
use crate::opened::Opened;

const RETRY_PAUSE: Duration = Duration::from_millis(20);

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
            if !shared.has_consensus() && !shared.reads.is_fresh() {
                tokio::time::sleep(RETRY_PAUSE).await;
                continue;
            }
            let (mutations, callers) = shared.queue.take_batch();
            if mutations.is_empty() {
                continue;
            }
            let outcomes = self.send(mutations).await?;
            for (caller, outcome) in callers.into_iter().zip(outcomes) {
                // A caller that has left needs no answer.
                let _ = caller.send(outcome);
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

//! Sends this node's writes to the log, one numbered batch at a time.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use openraft::errors::RaftError;

use crate::clock::Clock;
use crate::command::{Batch, Mutation, Outcome, Verdict};
use crate::envelope;
use crate::key::random;
use crate::log::Identity;
use crate::queue::Queue;
use crate::raft::{Proposal, Raft};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Producer<'a> {
    raft: &'a Raft,
    clock: &'a Clock,
    identity: Identity,
    sequence: u64,
    first_request: u64,
}

impl<'a> Producer<'a> {
    pub(crate) fn new(raft: &'a Raft, clock: &'a Clock, identity: Identity) -> Self {
        Self {
            raft,
            clock,
            identity,
            sequence: 0,
            first_request: random(),
        }
    }

    /// Serves the queue until Raft stops.
    pub(crate) async fn run(mut self, queue: &Queue) -> io::Result<Infallible> {
        loop {
            let (mutations, callers) = queue.next_batch().await;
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
            producer: self.identity.node,
            generation: self.identity.generation,
            sequence: self.sequence,
            request: self.first_request.wrapping_add(self.sequence),
            mutations,
        });
        loop {
            let proposal = Proposal {
                time: self.clock.now(),
                envelope: envelope.clone(),
            };
            match self.raft.client_write(proposal).await.map(|sent| sent.data) {
                Ok(Verdict::Applied(outcomes) | Verdict::Replayed(outcomes)) => {
                    return Ok(outcomes);
                }
                Ok(verdict) => {
                    let refused = format!("this node's own batch was refused: {verdict:?}");
                    return Err(io::Error::other(refused));
                }
                Err(RaftError::Fatal(error)) => return Err(io::Error::other(error)),
                Err(RaftError::APIError(_)) => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
    }
}

//! What the log carries for the queues. These types are a disk and wire format.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{CallId, QueueName, Secret, State};
use crate::Blob;
use crate::raft::NodeId;

/// A call's input or result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payload {
    /// What the queue's user needs beside the body.
    pub head: Bytes,
    /// The bulk.
    pub body: Content,
}

/// Where a body is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// Up to [`MAX_INLINE_BYTES`](super::MAX_INLINE_BYTES), in the log and the state.
    Inline(Bytes),
    /// In the file store, where it must still be pinned when the command is applied.
    Blob(crate::Claim),
}

impl Payload {
    /// The bytes that it takes in a command or a row.
    pub fn inline_size(&self) -> usize {
        self.head.len()
            + match &self.body {
                Content::Inline(bytes) => bytes.len(),
                Content::Blob(_) => 80,
            }
    }

    pub(crate) fn blob(&self) -> Option<Blob> {
        match self.body {
            Content::Inline(_) => None,
            Content::Blob(claim) => Some(claim.blob),
        }
    }
}

/// How a call is tried.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retries {
    /// How long one try may take. With `u64::MAX`, its claim outlasts even its node.
    pub timeout: u64,
    /// The pause after each try but the last.
    pub pauses: Vec<u64>,
}

/// A call to be queued.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// Whether only an internal caller may follow it.
    pub is_private: bool,
    /// Whether following it needs a token, as queueing it did.
    pub is_guarded: bool,
    /// How long it waits before its first try.
    pub delay: u64,
    /// How it is tried.
    pub retries: Retries,
    /// What each try is given.
    pub input: Payload,
}

/// Makes a repeated order harmless.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Idempotency {
    /// A digest of the queue, the caller and its key.
    pub key: Bytes,
    /// A digest of what must be the same in a repeat.
    pub request: Bytes,
}

/// What became of an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Acceptance {
    /// It is queued, or an earlier one with its key was.
    Queued(CallId),
    /// Its key was used for another request.
    KeyReused,
    /// The queue's unfinished calls fill its share, of this many bytes.
    ShareFull(u64),
    /// Its blob is no longer pinned.
    BlobGone,
}

/// The tries that a node will take on. The limits count every node's claims.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// The most open claims. Deferred ones do not count.
    pub limit: u32,
    /// Where they can run. Each goes to the least loaded.
    pub places: Vec<Place>,
}

/// Something that runs tries, such as a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The same on every node.
    pub id: u64,
    /// The most claims there, open or deferred.
    pub limit: u32,
}

/// The end of one claim. It has no effect if the claim has ended already.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settlement {
    /// The call's number.
    pub number: u64,
    /// The claim's ticket.
    pub ticket: u64,
    /// How it ended.
    pub ending: Ending,
}

/// How a claim ended, with the try's code and result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The call is done.
    Succeeded(u16, Option<Payload>),
    /// The call is a dead letter.
    Failed(u16, Option<Payload>),
    /// The call is tried again. If it has no try left, it is a dead letter with this result.
    Retry(u16, Option<Payload>),
    /// The try goes on without its node, until it is settled again or times out.
    Deferred(u16),
    /// The try never began, and is not counted.
    Unsent,
    /// The claim stays open, and the call keeps this as its result so far.
    Noted(Payload),
}

impl Settlement {
    /// No less than the bytes that it takes in a command.
    pub fn size(&self) -> usize {
        64 + match &self.ending {
            Ending::Succeeded(_, result) | Ending::Failed(_, result) | Ending::Retry(_, result) => {
                result.as_ref().map_or(0, Payload::inline_size)
            }
            Ending::Noted(note) => note.inline_size(),
            Ending::Deferred(_) | Ending::Unsent => 0,
        }
    }
}

/// The longest that things are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    /// Calls that succeeded or were cancelled.
    pub results: u64,
    /// Calls that failed.
    pub dead_letters: u64,
    /// Idempotency keys.
    pub keys: u64,
    /// Runs of jobs, however they ended.
    pub runs: u64,
}

impl Retention {
    pub(crate) fn by_shelf(self) -> [u64; 4] {
        [self.results, self.dead_letters, self.keys, self.runs]
    }
}

impl Default for Retention {
    fn default() -> Self {
        const HOUR: u64 = 3_600_000;
        Self {
            results: HOUR,
            dead_letters: 14 * 24 * HOUR,
            keys: 24 * HOUR,
            runs: 7 * 24 * HOUR,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Command {
    On(QueueName, Change),
    /// Removes some of what has been kept for long enough.
    Expire(Retention),
}

/// An offer's claims go to the batch's producer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Change {
    Accept {
        secret: Secret,
        order: Box<Order>,
        idempotency: Option<Idempotency>,
        offer: Option<Offer>,
    },
    Step {
        settlements: Vec<Settlement>,
        offer: Option<Offer>,
    },
    /// Acts on timers that are due. Ends the claims that have run out, those of the `silent` nodes,
    /// and those of the producer's earlier generations.
    Tend {
        silent: Vec<NodeId>,
    },
    Cancel(u64),
    /// Queues those of the calls that are dead letters again.
    Revive(Vec<u64>),
    /// Removes those of the calls that are in this state.
    Purge(Vec<u64>, State),
    Pause(bool),
    /// Claims no call after the one numbered `last`.
    ClaimUpTo {
        limit: u32,
        last: u64,
    },
}

impl Command {
    /// No less than the bytes that it takes in a batch, with a mutation's framing.
    pub(crate) fn size(&self) -> usize {
        let Self::On(queue, change) = self else {
            return 0;
        };
        let of_offer = |offer: &Option<Offer>| offer.as_ref().map_or(0, |it| 16 * it.places.len());
        queue.len()
            + match change {
                Change::Accept {
                    order,
                    idempotency,
                    offer,
                    ..
                } => {
                    let digests = idempotency.iter().map(|it| it.key.len() + it.request.len());
                    let pauses = 9 * order.retries.pauses.len();
                    64 + order.input.inline_size()
                        + pauses
                        + digests.sum::<usize>()
                        + of_offer(offer)
                }
                Change::Step { settlements, offer } => {
                    settlements.iter().map(Settlement::size).sum::<usize>() + of_offer(offer)
                }
                Change::Tend { silent: numbers }
                | Change::Revive(numbers)
                | Change::Purge(numbers, _) => 9 * numbers.len(),
                Change::Cancel(_) | Change::Pause(_) | Change::ClaimUpTo { .. } => 0,
            }
    }
}
